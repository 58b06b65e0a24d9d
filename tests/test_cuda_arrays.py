"""Arrays that are already on a GPU: read in place, in stream order, and answered in kind."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from reference import (
    CONVERGED_SOLVERS,
    ROUNDING,
    assert_close,
    assert_fitted,
    assert_scores,
    decaying,
    gaussian,
)

import seraplot as sp

pytestmark = pytest.mark.usefixtures("gpu")

VIEWS = {
    "whole": lambda X: X,
    "transposed": lambda X: X.T,
    "gaps": lambda X: X[::2, ::3],
    "inner block": lambda X: X[1:-2, 3:-1],
    "one column": lambda X: X[:, 5:6],
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["torch", "cupy"])
def to_gpu(request):
    library = request.getfixturevalue(request.param)
    return library.asarray if request.param == "cupy" else lambda X: library.from_numpy(X).cuda()


def to_host(array):
    return array.get() if hasattr(array, "get") else array.cpu().numpy()


@pytest.mark.parametrize("route", ["cublas", "fused"])
@pytest.mark.parametrize("solver", CONVERGED_SOLVERS)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_strides_are_read_and_never_written(view, solver, route, to_gpu, dtype, monkeypatch):
    monkeypatch.setenv("SERAPLOT_CUDA_PRODUCTS", route)
    X = decaying(700, 48, dtype)
    whole, k = to_gpu(X), min(4, view(X).shape[1])
    model = sp.PCA(k, svd_solver=solver)
    scores = model.fit_transform(view(whole))
    assert (type(scores), scores.device, scores.dtype) == (type(whole), whole.device, whole.dtype)
    assert type(model.components_) is np.ndarray
    assert_scores(to_host(scores), model, assert_fitted(model, view(X), k))
    assert_array_equal(to_host(whole), X)


@pytest.mark.parametrize("route", ["cublas", "fused"])
def test_negative_and_zero_strides(route, cupy, monkeypatch):
    monkeypatch.setenv("SERAPLOT_CUDA_PRODUCTS", route)
    X = decaying(300, 20)
    assert_fitted(sp.PCA(4).fit(cupy.asarray(X)[::-1, ::-1]), X[::-1, ::-1], 4)
    repeated = cupy.broadcast_to(cupy.asarray(X[:, :1]), (300, 6))
    assert_fitted(sp.PCA(1).fit(repeated), repeated.get(), 1)


@pytest.mark.parametrize("stored", [np.bool_, np.uint8, np.int16, np.int64, np.float16])
def test_other_stored_types(stored, to_gpu):
    X = np.maximum(9 * gaussian(0, 200, 10), 0).astype(stored)
    model = sp.PCA(3)
    assert_scores(to_host(model.fit_transform(to_gpu(X))), model, assert_fitted(model, X, 3))


def test_every_method_answers_in_kind(to_gpu, dtype):
    X = decaying(400, 15, dtype)
    model, on_gpu, tolerance = sp.PCA(4, True, scale=True).fit(X), to_gpu(X), ROUNDING[X.dtype.name]
    for method in (model.transform, model.hotelling_t2, model.reconstruction_error, model.score_samples):
        assert type(method(on_gpu)) is type(on_gpu)
        assert_close(to_host(method(on_gpu)), method(X), tolerance)
    rebuilt = model.inverse_transform(model.transform(on_gpu))
    assert_close(to_host(rebuilt), model.inverse_transform(model.transform(X)), tolerance)
    assert_close(model.score(on_gpu), model.score(X), tolerance)
    assert_close(model.control_limits(on_gpu), model.control_limits(X), tolerance)
    for ours, expected in zip(sp.svd(on_gpu, 3), sp.svd(X, 3), strict=True):
        assert_close(to_host(ours), expected, 10 * tolerance)
    assert model.transform(on_gpu[:0]).shape == (0, 4)
    assert sp.PCA(0).fit_transform(on_gpu).shape == (400, 0)


def test_batches_on_the_gpu(to_gpu):
    X, model = decaying(900, 12), sp.IncrementalPCA(3)
    for batch in np.split(X, [2, 100]):
        model.partial_fit(to_gpu(batch))
    for fitted in (model, sp.IncrementalPCA(3).fit(to_gpu(X))):
        assert_close(to_host(fitted.transform(to_gpu(X))), sp.PCA(3).fit_transform(X), 1e-7)


def test_bad_arrays_are_refused(to_gpu):
    X = decaying(30, 5)
    X[7, 3] = np.nan
    cases = {"NaN at row 7, column 3": X, "2-D": X[0], "Complex": X.astype(complex), "sample|row": X[:0]}
    for message, bad in cases.items():
        with pytest.raises(ValueError, match=message):
            sp.PCA(2).fit(to_gpu(bad))
    with pytest.raises(ValueError, match="X is on cuda:0"):
        sp.PCA(2, device="cuda:7").fit(to_gpu(X))


def test_device_cpu_copies_to_the_host(to_gpu):
    X = decaying(60, 8)
    assert_array_equal(sp.PCA(3, device="cpu").fit_transform(to_gpu(X)), sp.PCA(3).fit_transform(X))


def test_device_torch_gives_tensors_for_any_input(torch, to_gpu):
    X = decaying(60, 8)
    for given in (X, X.tolist(), scipy.sparse.csr_matrix(X), torch.from_numpy(X), to_gpu(X)):
        scores = sp.PCA(3, device="torch").fit_transform(given)
        assert scores.is_cuda
        assert_close(scores.cpu().numpy(), sp.PCA(3).fit_transform(X), 1e-7)
        assert all(factor.is_cuda for factor in sp.svd(given, 2, device="torch"))


def test_tensors_with_gradients_or_in_bfloat16(torch):
    X = torch.from_numpy(decaying(200, 8)).to("cuda", torch.bfloat16).requires_grad_()
    assert_fitted(sp.PCA(3).fit(X), X.detach().float().cpu().numpy(), 3)


@pytest.mark.parametrize(("name", "device"), [("float8_e4m3fn", "auto"), ("bfloat16", "cpu")])
def test_other_floats_of_torch_give_a_float32_model(name, device, torch):
    X = torch.from_numpy(decaying(200, 8)).to("cuda", getattr(torch, name))
    assert_fitted(sp.PCA(3, device=device).fit(X), X.float().cpu().numpy(), 3)


def test_any_array_interface_is_read(cupy):
    X = decaying(60, 8)
    owner = cupy.asarray(X)
    model = sp.PCA(3)
    scores = model.fit_transform(SimpleNamespace(__cuda_array_interface__=owner.__cuda_array_interface__))
    assert_scores(scores, model, assert_fitted(model, X, 3))


@pytest.mark.parametrize("own_stream", [False, True])
def test_queued_torch_work_is_waited_for(own_stream, torch):
    X = decaying(500, 12)
    source, late = torch.from_numpy(X).cuda(), torch.zeros(X.shape, dtype=torch.float64, device="cuda")
    sp.PCA(3).fit(source)  # compiling the kernels would hide a race
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        torch.cuda._sleep(300_000_000)
        late.copy_(source)
        model = sp.PCA(3).fit(late)
    assert_fitted(model, X, 3)


def test_queued_cupy_work_is_waited_for(cupy):
    X = decaying(500, 12)
    source, late = cupy.asarray(X), cupy.zeros(X.shape)
    code = 'extern "C" __global__ void stall() { for (long long t = clock64(); clock64() - t < 3e8;); }'
    stall = cupy.RawKernel(code, "stall")
    sp.PCA(3).fit(source)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True):
        stall((1,), (1,), ())
        late[...] = source
        model = sp.PCA(3).fit(late)
    assert_fitted(model, X, 3)
