"""Floats narrower than float32 give a float32 model of their exact values."""

import pickle
import re
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, assert_fitted, assert_scores, decaying, gaussian

import seraplot as sp

TYPES = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def rounded(X, name, library="numpy"):
    """X in a narrow type, and the values that it then holds."""
    if library == "torch":
        torch = pytest.importorskip("torch")
        tensor = torch.from_numpy(X).to(getattr(torch, name))
        return tensor, tensor.float().numpy()
    array = X.astype(np.float16 if name == "float16" else getattr(pytest.importorskip("ml_dtypes"), name))
    return array, array.astype(np.float32)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(
    "view", [lambda X: X, lambda X: X.T, lambda X: X[::2, 1::3]], ids=["C", "T", "steps"]
)
def test_the_model_is_that_of_the_values_in_float32(name, library, view, device):
    X, values = map(view, rounded(decaying(300, 40), name, library))
    for solver in ("covariance", "krylov", "full"):
        model = sp.PCA(3, svd_solver=solver, device=device)
        scores = model.fit_transform(X)
        assert_scores(scores, model, assert_fitted(model, values, 3))
    for method in (model.transform, model.hotelling_t2, model.reconstruction_error):
        assert method(X).dtype == np.float32
        assert_close(method(X), method(values), 1e-5)
    assert {factor.dtype.name for factor in sp.svd(X, 2, device=device)} == {"float32"}


@pytest.mark.parametrize("name", TYPES)
def test_batches_and_dask(name):
    X, values = rounded(decaying(3000, 8), name)
    stream = sp.IncrementalPCA(3).partial_fit(X[:1]).partial_fit(X[1:2000])
    stream = pickle.loads(pickle.dumps(stream)).partial_fit(values[2000:])
    lazy = da.from_array(X, (1000, 8))
    for model in (stream, sp.PCA(3).fit(lazy), sp.PCA(3).fit(list(X))):
        assert model.components_.dtype == model.transform(lazy).compute().dtype == np.float32
        assert_close(model.transform(X), sp.PCA(3).fit_transform(values), 1e-4)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA])
def test_a_dependence_is_null_to_the_rounding_of_its_own_type(kind, name, library, device):
    # The third column is the sum of the others, but for a rounding that only a narrow type explains.
    free = rounded(gaussian(0, 2000, 2), name)[1] * np.float32([1, 2.0**-8])
    X, values = rounded(np.c_[free, free.sum(axis=1)], name, library)
    assert kind(3, device=device).fit(X).explained_variance_[2] == 0
    assert kind(3, device=device).fit(values).explained_variance_[2] > 0


def test_every_bfloat16_is_read_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(pytest.importorskip("ml_dtypes").bfloat16)
    values = every.astype(np.float32)
    finite = np.isfinite(values)
    identity = sp.PCA(1).fit([[-1.0], [1.0]])
    assert_array_equal(identity.transform(every[finite, None])[:, 0], values[finite])
    with pytest.raises(ValueError, match=r"inf.* at row 32640, column 0"):
        identity.transform(every[:, None])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_bfloat16_has_the_range_of_float32(size):
    X, values = rounded(size * decaying(200, 6), "bfloat16")
    assert_allclose(sp.svd(X)[1], np.linalg.svd(values.astype(float), compute_uv=False), rtol=1e-4)


def test_bfloat16_is_not_copied():
    X, _ = rounded(gaussian(0, 20_000, 24), "bfloat16")
    model = sp.PCA(2).fit(X[:50])
    tracemalloc.start()
    try:
        model.fit(X[::-1])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("last", ["float16", "float32"])
@pytest.mark.parametrize(
    "table", [lambda frame: frame, pa.table, pl.from_pandas, lambda frame: frame.to_records(index=False)]
)
def test_tables_of_narrow_columns(table, last):
    X, values = rounded(decaying(100, 3), "float16")
    frame = pd.DataFrame(X, columns=list("abc")).astype({"c": last})
    assert_fitted(sp.PCA(2).fit(table(frame)), values, 2)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_a_tensor_leaves_its_device_before_it_is_converted(name):
    torch = pytest.importorskip("torch")
    tensor, values = rounded(decaying(50, 4), name, "torch")

    class Elsewhere(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def refuse(self, *_, **__):
            raise TypeError("this device lacks that type")

        float = double = bfloat16 = to = numpy = refuse

    elsewhere = tensor.as_subclass(Elsewhere)
    assert_fitted(sp.PCA(2).fit(elsewhere), values, 2)
    assert_allclose(sp.ridge(values, elsewhere[:, 0], 0), [1, 0, 0, 0], atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["sparse", "nested", "jagged", "quantized", "masked", "masked integers"])
def test_the_advice_for_a_refused_tensor_works(kind):
    torch = pytest.importorskip("torch")
    dense = torch.tensor([[1.0, 0], [2, 5], [6, 1]])
    X = {
        "sparse": dense.to_sparse,
        "nested": lambda: torch.nested.nested_tensor(list(dense)),
        "jagged": lambda: torch.nested.nested_tensor(list(dense), layout=torch.jagged),
        "quantized": lambda: torch.quantize_per_tensor(dense, 1.0, 0, torch.qint8),
        "masked": lambda: torch.masked.masked_tensor(dense, dense > 0),
        "masked integers": lambda: torch.masked.masked_tensor(dense.long(), dense > 0),
    }[kind]()
    with pytest.raises(TypeError, match=r"X is a .*[tT]ensor; pass ") as refusal:
        sp.PCA(1).fit(X)
    advice = re.search(r"; pass (.*\))", str(refusal.value))[1]
    pca = sp.PCA(1, missing="mean").fit(eval(advice, {"X": X, "torch": torch}))
    assert_allclose(pca.mean_, [3, 3 if "masked" in kind else 2])


def test_batches_are_sent_to_an_iterator():
    torch = pytest.importorskip("torch")
    X = torch.arange(16.0).view(8, 2)
    for batches in (X.split(4), torch.utils.data.DataLoader(X, 4)):
        with pytest.raises(ValueError, match=r"pass iter\(X\) to IncrementalPCA.fit"):
            sp.IncrementalPCA(1).fit(batches)
        assert_allclose(sp.IncrementalPCA(1).fit(iter(batches)).mean_, [7, 8])
