"""What `verbose=True` shows."""

import re
import sys

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import tqdm.auto
from numpy.testing import assert_array_equal
from reference import decaying

import seraplot as sp
from seraplot._input import blocks, files


def as_zarr(X):
    return pytest.importorskip("zarr", minversion="3").create_array({}, data=X, chunks=(100, X.shape[1]))


SOURCES = {
    "dense": np.asarray,
    "sparse": scipy.sparse.csr_array,
    "file": as_zarr,
    "dask": lambda X: da.from_array(X, chunks=(100, -1)),
}


@pytest.fixture
def shown(monkeypatch):
    """Every `(count, total, unit)` that a bar is moved to."""
    states = []

    class Recording(tqdm.auto.tqdm):
        def update(self, n=1):
            super().update(n)
            states.append((self.n, self.total, self.unit))

    monkeypatch.setattr(tqdm.auto, "tqdm", Recording)
    return states


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("kind", [sp.PCA, sp.TruncatedSVD, sp.IncrementalPCA])
def test_a_bar_of_rows_changes_no_result(source, kind, capsys):
    X = source(decaying(400, 10))
    quiet = kind().fit(X)
    assert capsys.readouterr() == ("", "")
    assert_array_equal(kind(verbose=True).fit(X).components_, quiet.components_)
    assert re.search(r"100%.* 400/400 .* rows", capsys.readouterr().err)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_krylov_shows_its_steps_and_residual(source, capsys):
    sp.PCA(3, svd_solver="krylov", verbose=True).fit(source(decaying(400, 200)))
    *_, residual = re.findall(r"step \d+, residual ([\d.e+-]+)", capsys.readouterr().err)
    assert float(residual) <= 1e-7


@pytest.mark.parametrize("source", ["file", "dask"])
def test_the_bar_moves_with_each_block(source, shown, monkeypatch):
    for name in ("BLOCK_BYTES", "SMALL_BLOCK_BYTES", "LEAST_ROWS"):
        monkeypatch.setattr(files if name == "CACHED_MAP_BYTES" else blocks, name, 1)
    sp.PCA(verbose=True).fit(SOURCES[source](decaying(400, 10)))
    assert shown[:4] == [(done, 400, " rows") for done in (100, 200, 300, 400)]


def test_chunks_are_counted_while_the_rows_are_unknown(shown):
    X = SOURCES["dask"](decaying(400, 10))
    sp.PCA(verbose=True).fit(X[X[:, 0] > -1])
    assert shown[:4] == [(done, 4, " chunks") for done in (1, 2, 3, 4)]


def test_without_tqdm_the_error_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="pip install tqdm"):
        sp.PCA(verbose=True).fit(decaying(20, 3))
