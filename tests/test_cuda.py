"""What is particular to a GPU, for data on the host. The `device` fixture covers the rest."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from reference import (
    CONVERGED_SOLVERS,
    PROMISE,
    ROUNDING,
    Oracle,
    assert_close,
    assert_fitted,
    assert_orthonormal,
    assert_same_model,
    assert_scores,
    decaying,
    gaussian,
    planted,
    sparse_gaussian,
)
from subprocesses import linux_only, run_python

import seraplot as sp
from seraplot import _native

pytestmark = pytest.mark.usefixtures("gpu")

both_routes = pytest.mark.parametrize("route", ["cublas", "fused"])
tall_and_wide = pytest.mark.parametrize("shape", [(1501, 70), (70, 1501)], ids=["tall", "wide"])


def assert_decomposed(X, k, **parameters):
    model = sp.PCA(k, device="cuda", **parameters)
    scores = model.fit_transform(X)
    assert_scores(scores, model, assert_fitted(model, X, k))


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("n", "p", "k"), [(2600, 20, 3), (1203, 61, 17), (1200, 100, 40), (1100, 300, 140), (131, 1030, 70)]
)
def test_every_tiling_of_the_product_kernel(n, p, k, order, solver, dtype, monkeypatch):
    monkeypatch.setenv("SERAPLOT_CUDA_PRODUCTS", "fused")
    assert_decomposed(np.asarray(decaying(n, p, dtype), order=order), k, svd_solver=solver)


@both_routes
@pytest.mark.parametrize("rows", [300, 40_000, 1_000_000])
def test_float32_gram_matrix_rounds_within_what_the_covariance_solver_assumes(rows, route, monkeypatch):
    monkeypatch.setenv("SERAPLOT_CUDA_PRODUCTS", route)
    # Columns that are nearly equal make every product positive, so truncated sums would show as a bias.
    p = 24
    X = (gaussian(0, rows, 1) + 0.7 * gaussian(1, rows, p)).astype(np.float32)
    model = sp.PCA(None, svd_solver="covariance", device="cuda").fit(X)
    centred = X - X.mean(axis=0, dtype=np.float64)
    gram = centred.T @ centred
    values, eps = np.linalg.eigvalsh(gram)[::-1], np.finfo(np.float32).eps
    allowed = eps * (16 + 2 * np.sqrt(p)) * gram.diagonal().max() + 2 * eps * values
    assert (np.abs(model.singular_values_.astype(np.float64) ** 2 - values) <= allowed).all()


@both_routes
@tall_and_wide
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("solver", CONVERGED_SOLVERS)
def test_matrix_larger_than_the_free_memory_is_streamed(solver, order, shape, route, dtype, monkeypatch):
    X = np.asarray(decaying(*shape, dtype), order=order)
    monkeypatch.setenv("SERAPLOT_CUDA_PRODUCTS", route)
    monkeypatch.setenv("SERAPLOT_CUDA_MEMORY", str(X.nbytes))
    assert_decomposed(X, 5, svd_solver=solver)


@pytest.mark.parametrize("memory", [10**6, 10**8, 10**12], ids=["streamed", "in slabs", "at once"])
@pytest.mark.parametrize(
    "view", [np.asarray, np.asfortranarray, lambda X: X[::-1, ::2]], ids=["C", "F", "gaps"]
)
def test_copies_that_need_many_pinned_buffers(view, memory, monkeypatch):
    X = view(decaying(60_000, 50))
    monkeypatch.setenv("SERAPLOT_CUDA_MEMORY", str(memory))
    model = sp.PCA(None, device="cuda", n_jobs=4)
    assert_close(model.inverse_transform(model.fit_transform(X)), X, 1e-9)
    assert_same_model(model, sp.PCA(None).fit(X), 1e-7)
    X = X.copy()
    X[[51_234, 59_000], [7, 2]] = np.inf, np.nan
    with pytest.raises(ValueError, match="infinity at row 51234, column 7"):
        model.fit(X)


@both_routes
@pytest.mark.parametrize("noise", [0.01, 0.03, 0.07, 0.1, 0.3])
def test_float32_noise_variance_keeps_the_promise_where_it_is_found_by_subtraction(noise, route, monkeypatch):
    monkeypatch.setenv("SERAPLOT_CUDA_PRODUCTS", route)
    n, p = 8000, 400
    X = (gaussian(0, n, 3) @ gaussian(1, 3, p) / np.sqrt(3) + noise * gaussian(2, n, p)).astype(np.float32)
    model = sp.PCA(3, svd_solver="covariance", device="cuda").fit(X)
    assert model.noise_variance_ == pytest.approx(Oracle(X).variances[3:].mean(), rel=PROMISE["float32"])


SPECTRA = {
    "distinct": lambda i: 1 / i,
    "close pairs": lambda i: 1 / np.ceil(i / 2) - 1e-7 * i / len(i),
    "clusters": lambda i: 1 / np.ceil(i / 7),
}


@pytest.mark.parametrize("spectrum", SPECTRA.values(), ids=SPECTRA)
@pytest.mark.parametrize("p", [97, 264, 1024, 1025])
def test_eigensolvers_on_the_device_reach_rounding_level(p, spectrum):
    s = spectrum(np.arange(1.0, p + 1))
    X = 1e-20 * planted(p + 50, p, s)
    for k in (p // 3, p):
        model = sp.PCA(k, svd_solver="covariance", device="cuda").fit(X)
        V, values = model.components_.T, model.singular_values_**2
        assert_close(values, (1e-20 * s[:k]) ** 2, 1e-13)
        assert_close(X.T @ (X @ V), V * values, 1e-12)
        assert_orthonormal(V.T, 1e-12)


@pytest.mark.parametrize("memory", [10**6, 10**12], ids=["in slabs", "at once"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("solver", CONVERGED_SOLVERS)
@tall_and_wide
def test_scaling_and_outlier_scores_equal_those_of_the_cpu(shape, solver, form, memory, dtype, monkeypatch):
    monkeypatch.setenv("SERAPLOT_CUDA_MEMORY", str(memory))
    values = abs(sparse_gaussian(0, *shape, 0.3)).toarray() * np.geomspace(1e-2, 1e2, shape[1])
    X, name = form(values.astype(dtype)), np.dtype(dtype).name
    model = sp.PCA(4, True, svd_solver=solver, scale=True, device="cuda").fit(X)
    on_cpu = sp.PCA(4, True, svd_solver="full", scale=True).fit(X)
    assert_close(model.singular_values_, on_cpu.singular_values_, PROMISE[name])
    assert_close(model.scale_, on_cpu.scale_, ROUNDING[name])
    on_cpu = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    for method in ("transform", "hotelling_t2", "reconstruction_error", "score_samples", "control_limits"):
        assert_close(getattr(model, method)(X), getattr(on_cpu, method)(X), ROUNDING[name])


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_sparse_fits_repeat_bit_for_bit(solver):
    X = sparse_gaussian(0, 4000, 500, 0.1)
    first, second = (sp.PCA(5, svd_solver=solver, device="cuda").fit_transform(X) for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize("solver", ["covariance", "full"])
def test_batches_equal_the_whole(solver, dtype):
    X, model = decaying(9000, 40, dtype), sp.IncrementalPCA(4, svd_solver=solver, device="cuda")
    for batch in np.split(X, [1, 30, 4000]):
        model.partial_fit(scipy.sparse.csr_matrix(batch) if len(batch) == 29 else batch)
    whole = sp.PCA(4).fit(X)
    assert_same_model(model, whole, PROMISE[X.dtype.name])
    assert_close(model.transform(X), whole.transform(X), 100 * PROMISE[X.dtype.name])


@tall_and_wide
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize("solver", [*CONVERGED_SOLVERS, "randomized"])
def test_the_same_bits_on_any_number_of_threads(solver, form, shape, dtype):
    X = form(decaying(*(3 * length for length in shape), dtype))
    models = [sp.PCA(6, svd_solver=solver, scale=True, device="cuda", n_jobs=count) for count in (1, 3, 16)]
    first, *others = ((model.fit_transform(X), model.components_, model.singular_values_) for model in models)
    for results in others:
        for result, expected in zip(results, first, strict=True):
            assert_array_equal(result, expected)


def test_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match="no GPU cuda:99"):
        sp.PCA(2, device="cuda:99").fit(decaying(20, 5))


def test_running_out_of_device_memory_leaves_the_estimator_usable():
    X = decaying(50, 6)
    model = sp.PCA(3, svd_solver="randomized", device="cuda").fit(X)
    scores = model.transform(X)
    # Each block of images of this matrix would take 640 GB.
    with pytest.raises(MemoryError):
        model.set_params(n_components=2000).fit(scipy.sparse.eye(40_000_000, 2000, format="csc"))
    assert_array_equal(model.transform(X), scores)
    assert_array_equal(model.set_params(n_components=3).fit_transform(X), scores)


def test_a_thousand_fits_leave_no_device_memory_behind():
    dense = decaying(200, 12)
    bad = np.where(dense > 2, np.nan, dense)
    inputs = dense, scipy.sparse.csr_matrix(dense), dense.T
    for index in range(1000):
        model = sp.PCA(3, svd_solver=CONVERGED_SOLVERS[index % 4], device="cuda")
        model.fit_transform(inputs[index % 3])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(bad)
    assert _native.cuda_memory_in_use(0) == 0


@linux_only
def test_use_after_fork_is_an_error_and_the_cpu_still_works():
    message, child_value, parent_value = run_python("""
        X = np.random.default_rng(0).random((50, 4))
        model = sp.PCA(2, device="cuda").fit(X)
        reader, writer = os.pipe()
        if os.fork() == 0:
            try:
                model.fit(X)
            except RuntimeError as error:
                value = model.set_params(device="cpu").transform(X)[0, 0]
                os.write(writer, json.dumps([str(error), value]).encode())
            os._exit(0)
        os.close(writer)
        report([*json.loads(os.read(reader, 4096)), model.fit_transform(X)[0, 0]])
    """)
    assert "spawn" in message
    assert child_value == pytest.approx(parent_value)
