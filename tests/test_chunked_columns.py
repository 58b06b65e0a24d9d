"""A column of vectors in many chunks is one matrix: it gives the bits of the same values in one array."""

import gc
import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from reference import assert_close, decaying

import seraplot as sp
from seraplot import _native
from seraplot._types import Call


def scattered(X, count, seed=0):
    """X as chunks of random heights, some of them empty, each in memory of its own."""
    cuts = np.sort(np.random.RandomState(seed).randint(0, len(X) + 1, count))
    parts = np.split(X, [1, 1, *np.maximum(cuts, 1)])
    return pa.chunked_array([pa.FixedSizeListArray.from_arrays(part.flatten(), X.shape[1]) for part in parts])


@pytest.mark.parametrize("count", [2, 200])
@pytest.mark.parametrize("shape", [(5001, 1), (5001, 3), (3000, 70), (40, 900)], ids=str)
@pytest.mark.parametrize("stored", [np.float64, np.float32, np.float16, np.int8])
def test_chunks_give_the_model_of_one_array(stored, shape, count, device):
    X = (10 * decaying(*shape)).astype(stored, order="C")
    column, k = scattered(X, count), min(3, shape[1])
    for solver in ("covariance", "full", "krylov"):
        model, whole = (sp.PCA(k, svd_solver=solver, device=device).fit(rows) for rows in (column, X))
        # Krylov's thin products read one array in place, and sum in another order.
        assert_close(model.components_, whole.components_, 1e-3 if solver == "krylov" else 0)
    for method in (model.transform, model.reconstruction_error):
        assert_array_equal(method(column), method(X))
    stream, whole = (sp.IncrementalPCA(k, device=device).partial_fit(rows) for rows in (column, X))
    assert_array_equal(stream.singular_values_, whole.singular_values_)


@pytest.mark.parametrize("wrap", [lambda column: column, lambda column: pl.from_arrow(column, rechunk=False)])
def test_chunks_are_not_copied(wrap):
    X = decaying(20_000, 24)
    column = wrap(scattered(X, 50))
    model = sp.PCA(2).fit(column[:50])
    tracemalloc.start()
    try:
        model.fit(column)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 20


def test_a_bad_cell_is_counted_from_the_top():
    X = decaying(900, 5)
    X[777, 3] = np.inf
    with pytest.raises(ValueError, match="row 777, column 3"):
        sp.PCA(2).fit(scattered(X, 30))
    with pytest.raises(ValueError, match="row 2, column 1"):
        sp.PCA(1).fit(pa.chunked_array([[[1, 2], [3, 5]], [[1, None]]]))


def test_the_native_matrix_keeps_its_chunks_and_checks_them():
    rows = _native.ChunkedRows([np.full((count, 2), float(count)) for count in (3, 0, 5)])
    gc.collect()
    assert_array_equal(_native.run_pass({"pass": "extent"}, [(0, rows)], Call())["high"], [5, 5])
    first = np.ones((4, 2))
    for bad in ([], [first, np.ones((4, 3))], [first, first.astype("f4")], [first, first[::2]]):
        with pytest.raises(ValueError, match="chunk"):
            _native.ChunkedRows(bad)
