"""`sp.scanpy.pca` against NumPy on the densified matrix, and against scanpy on a data set that it ships."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, gaussian

import seraplot as sp
from seraplot._input import blocks

anndata = pytest.importorskip("anndata")


def expression(n=400, p=30):
    """Sparse counts, with genes that are never seen, constant, seen once, and missing from one cell."""
    rates = np.exp(gaussian(0, n, 4) * [1, 0.8, 0.6, 0.4] @ gaussian(1, 4, p) / 2 - 1)
    X = np.random.RandomState(2).poisson(rates).astype(np.float32)
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 0, 0.1, 0, 20
    X[5, 2], X[6, 3] = 9, 0
    return X


X = expression()
MASK = np.arange(30) % 5 != 4


def cells(matrix):
    var = pd.DataFrame({"highly_variable": MASK}, index=[f"gene{j}" for j in range(30)])
    return anndata.AnnData(matrix, var=var)


def assert_as_numpy(adata, values, mask=MASK, scale=False, max_value=None, zero_center=True):
    A = values[:, mask].astype(float)
    if scale:
        std = np.where(np.ptp(A, axis=0) == 0, 1, A.std(axis=0, ddof=1))
        limit = max_value or np.inf
        A = np.clip((A - A.mean(axis=0)) / std, -limit, limit) if zero_center else np.minimum(A / std, limit)
    A -= zero_center * A.mean(axis=0)
    axes = np.linalg.svd(A, full_matrices=False)[2][:4].T
    axes *= np.sign(np.sum(axes * adata.varm["PCs"][mask], axis=0))
    assert_close(adata.varm["PCs"][mask], axes, 1e-3)
    assert not adata.varm["PCs"][~mask].any()
    assert_close(np.asarray(adata.obsm["X_pca"]), A @ axes, 1e-3)
    variance = (A @ axes).var(axis=0, ddof=zero_center)
    assert_allclose(adata.uns["pca"]["variance"], variance, rtol=1e-4)
    total = A.var(axis=0, ddof=zero_center).sum()
    assert_allclose(adata.uns["pca"]["variance_ratio"], variance / total, rtol=1e-4)


def shuffled_halves(values):
    """CSR with each entry split in two, and 64-bit indices that are out of order."""
    rows, columns = np.nonzero(values)
    order = np.lexsort((gaussian(0, 2 * len(rows)), np.tile(rows, 2)))
    starts = 2 * np.searchsorted(rows, np.arange(len(values) + 1))
    entries = np.tile(values[rows, columns] / 2, 2)[order]
    return scipy.sparse.csr_array((entries, np.tile(columns, 2)[order], starts), values.shape)


FORMS = {"dense": np.copy, "csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}
OTHER_FORMS = {
    "float64": lambda X: scipy.sparse.csr_matrix(X, dtype=float),
    "repeats": shuffled_halves,
    "dask": lambda X: da.from_array(X, (150, 20)),
    "sparse dask": lambda X: da.from_array(X, (150, 30)).map_blocks(scipy.sparse.csr_matrix),
}
every_option = pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": True},
        {"scale": True, "max_value": 1.5},
        {"scale": True, "max_value": 3, "zero_center": False},
    ],
    ids=str,
)


@every_option
@pytest.mark.parametrize("form", FORMS | OTHER_FORMS)
def test_it_is_the_pca_of_the_scaled_and_clipped_genes(form, options):
    adata = cells((FORMS | OTHER_FORMS)[form](X))
    assert sp.scanpy.pca(adata, 4, **options) is None
    assert_as_numpy(adata, X, **options)
    assert adata.obsm["X_pca"].dtype == np.float32
    after = adata.X.compute() if "dask" in form else adata.X
    assert_array_equal(scipy.sparse.csr_array(after).toarray(), X)


@every_option
@pytest.mark.parametrize("form", FORMS)
def test_backed(form, options, tmp_path, monkeypatch):
    for name, value in {"BLOCK_BYTES": 2000, "SMALL_BLOCK_BYTES": 1, "LEAST_ROWS": 70}.items():
        monkeypatch.setattr(blocks, name, value)
    monkeypatch.setattr(blocks, "LARGEST_BAND_BYTES", 10_000)
    cells(FORMS[form](X)).write_h5ad(tmp_path / "cells.h5ad")
    adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    sp.scanpy.pca(adata, 4, **options)
    assert adata.isbacked
    assert_as_numpy(adata, X, **options)
    adata.file.close()


@pytest.mark.parametrize("form", FORMS)
def test_integer_counts_in_a_layer_without_a_mask(form, tmp_path):
    adata = anndata.AnnData(var=cells(X).var, layers={"counts": FORMS[form](X.astype(np.int32))})
    result = sp.scanpy.pca(adata, 4, layer="counts", mask_var=None, scale=True, max_value=4, copy=True)
    assert not adata.obsm
    assert_as_numpy(result, X.astype(np.int32), np.ones(30, bool), True, 4)
    result.write_h5ad(tmp_path / "cells.h5ad")
    assert anndata.read_h5ad(tmp_path / "cells.h5ad").uns["pca"]["params"]["max_value"] == 4


def test_a_gene_outside_the_mask_may_hold_anything_and_one_inside_is_named():
    values = X.copy()
    values[7, 4] = np.nan
    adata = cells(scipy.sparse.csr_matrix(values))
    sp.scanpy.pca(adata, 4, scale=True)
    assert_as_numpy(adata, X, scale=True)
    for scale in (False, True):
        with pytest.raises(ValueError, match=r"NaN at row 7.*'gene4'"):
            sp.scanpy.pca(adata, 4, mask_var=np.arange(30) > 1, scale=scale)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_value": 10}, "needs scale=True"),
        ({"scale": True, "max_value": -1}, "positive"),
        ({"mask_var": "absent"}, "not a column"),
        ({"mask_var": MASK[1:]}, "each of the 30 genes"),
        ({"mask_var": MASK.astype(int)}, "True or False"),
        ({"mask_var": MASK & False}, "no gene"),
        ({"mask_var": cells(X).var["highly_variable"][::-1]}, "index of mask_var differs"),
        ({"layer": "absent"}, "no layer"),
        ({"n_comps": 25}, "n_components=25"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(options, message):
    adata = cells(X)
    with pytest.raises((ValueError, KeyError), match=message):
        sp.scanpy.pca(adata, **options)
    assert [*adata.obsm, *adata.varm, *adata.uns] == []


def test_sparse_genes_are_not_densified():
    adata = anndata.AnnData(scipy.sparse.random_array((20_000, 500), density=0.005, format="csr"))
    tracemalloc.start()
    try:
        sp.scanpy.pca(
            adata, 2, mask_var=np.arange(500) > 9, scale=True, max_value=10, svd_solver="covariance"
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20_000 * 500 / 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("options", [{}, {"n_comps": 7, "key_added": "mine", "mask_var": None}], ids=str)
def test_it_matches_scanpy_on_blood_cells(options, scale):
    scanpy = pytest.importorskip("scanpy", "1.11" if "key_added" in options else None)
    ours = scanpy.datasets.pbmc68k_reduced().raw.to_adata()
    ours = anndata.AnnData(ours.X, var=ours.var[[]].assign(highly_variable=np.arange(ours.n_vars) % 3 > 0))
    assert scipy.sparse.issparse(ours.X)
    theirs = ours.copy()
    theirs.X = theirs.X.toarray().astype(float)
    if scale:
        scanpy.pp.scale(theirs, max_value=10)
    scanpy.pp.pca(theirs, **options)
    sp.scanpy.pca(ours, **options, **({"scale": True, "max_value": 10} if scale else {}))
    for part in ("obsm", "varm", "uns"):
        assert set(getattr(ours, part)) == set(getattr(theirs, part))
    (scores,), (axes,), (key,) = theirs.obsm, theirs.varm, theirs.uns
    assert ours.obsm[scores].dtype == theirs.obsm[scores].dtype
    assert ours.varm[axes].shape == theirs.varm[axes].shape
    # The later variances are close to each other, so their axes are less well defined.
    assert_close(ours.obsm[scores][:, :7], theirs.obsm[scores][:, :7], 1e-3)
    assert_close(ours.varm[axes][:, :7], theirs.varm[axes][:, :7], 1e-3)
    for name in ("variance", "variance_ratio"):
        assert_allclose(ours.uns[key][name], theirs.uns[key][name], rtol=1e-4)
    assert ours.uns[key]["params"].items() >= theirs.uns[key]["params"].items()


def test_what_only_the_estimator_takes_is_neither_accepted_nor_advised():
    adata = anndata.AnnData(expression())
    for scale in ("patterson", np.ones(30)):
        with pytest.raises(TypeError, match="scale must be True or False"):
            sp.scanpy.pca(adata, scale=scale)
    adata.X[3, 5] = np.nan
    with pytest.raises(ValueError, match=r"row 3, column 5 \('5'\), the only missing cell. Fill the gaps"):
        sp.scanpy.pca(adata)
