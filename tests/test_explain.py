"""Contributions of cells, and the table of variables."""

from fractions import Fraction

import dask.array as da
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine

import seraplot as sp

WINE = load_wine(as_frame=True).data
KINDS = ["q", "t2", "z"]


def correlated(n, p):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, 3)) @ rng.standard_normal((3, p)) + 0.3 * rng.standard_normal((n, p))


def z_by_regression(covariance, centred):
    z = np.empty_like(centred)
    for j in range(len(covariance)):
        rest = np.arange(len(covariance)) != j
        slopes = np.linalg.solve(covariance[rest][:, rest], covariance[rest, j])
        z[:, j] = (centred[:, j] - centred[:, rest] @ slopes) / np.sqrt(
            covariance[j, j] - covariance[j, rest] @ slopes
        )
    return z


@pytest.mark.parametrize("k", [0, 1, 4, 9])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("dtype", "atol"), [("f8", 1e-9), ("f4", 2e-3)])
def test_the_definitions(k, scale, dtype, atol):
    X = (correlated(700, 9) * np.arange(1, 10) + 50).astype(dtype)
    pca = sp.PCA(k, scale=scale, whiten=True).fit(X)
    q, t2, z = (pca.contributions(X, kind) for kind in KINDS)
    centred, V = X.astype(float) - pca.mean_, pca.components_
    x = centred / pca.scale_
    assert q.dtype == t2.dtype == z.dtype == dtype
    assert_allclose(q, (x - x @ V.T @ V) ** 2, atol=atol)
    assert_allclose(t2, x * (x @ V.T / pca.explained_variance_ @ V), atol=atol)
    assert_allclose(z, z_by_regression(pca.get_covariance().astype(float), centred), atol=atol)
    assert_allclose(q.sum(axis=1), pca.reconstruction_error(X), atol=atol)
    assert_allclose(t2.sum(axis=1), pca.hotelling_t2(X), atol=atol)


@pytest.mark.parametrize(("dtype", "unit"), [("f4", 1e5), ("f8", 1e10)])
def test_a_column_in_huge_units_is_not_blamed(dtype, unit):
    X = (correlated(500, 6) * [unit, 1, 1, 1, 1, 1]).astype(dtype)
    pca = sp.PCA(3, svd_solver="full").fit(X)
    # C = σ² I + Vᵀ (Λ - σ²) V and its inverse, in exact arithmetic.
    exact = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    V, noise, eye = exact(pca.components_), Fraction(pca.noise_variance_), exact(np.eye(6))
    both = np.hstack([noise * eye + V.T * (exact(pca.explained_variance_) - noise) @ V, eye])
    for j in range(6):
        both[j] /= both[j, j]
        both -= np.outer(both[:, j] - eye[j], both[j])
    precision = both[:, 6:].astype(float)
    expected = (X - pca.mean_) @ precision / np.sqrt(np.diag(precision))
    assert_allclose(pca.contributions(X, "z"), expected, atol=1e-3 if dtype == "f4" else 1e-5)


def test_z_finds_a_faulty_column_among_very_many():
    X = correlated(40, 100_000).astype(np.float32)
    pca = sp.PCA(3).fit(X[:30])
    X[30:, 77] += 5
    assert (abs(pca.contributions(X[30:], "z")).argmax(axis=1) == 77).all()


@pytest.mark.parametrize("kind", KINDS)
def test_other_inputs(kind, tmp_path):
    X = correlated(3000, 20).clip(0)
    pca = sp.PCA(3, scale=True).fit(X)
    expected = pca.contributions(X, kind)
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for same in (np.asfortranarray(X), scipy.sparse.csr_array(X), scipy.sparse.csc_array(X), mapped):
        assert_allclose(pca.contributions(same, kind), expected, atol=1e-12)
    assert_allclose(pca.contributions(da.from_array(X, (700, 20)), kind).compute(), expected, atol=1e-12)
    assert pca.contributions(X[:0], kind).shape == (0, 20)
    for n_jobs in (1, 5):
        assert (pca.set_params(n_jobs=n_jobs).contributions(X, kind) == expected).all()


def test_the_result_is_labelled_like_x():
    pca = sp.PCA(3, scale=True).fit(WINE)
    rows = WINE.iloc[[9, 2, 5]]
    z = pca.contributions(rows, "z")
    assert z.index.equals(rows.index)
    assert z.columns.equals(rows.columns)
    assert pca.contributions(pl.from_pandas(rows), "z").equals(pl.from_pandas(z))
    assert pca.contributions(pa.table(rows), "z").equals(pa.table(z).select(list(z)))
    assert pca.contributions(xr.DataArray(rows), "z").equals(xr.DataArray(z))
    with pytest.raises(ValueError, match="same order"):
        pca.contributions(rows.iloc[:, ::-1], "z")


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_cell_is_named(kind):
    bad = WINE.copy()
    bad.iloc[150, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN at row 150, column 2 \('ash'\)"):
        sp.PCA(3).fit(WINE).contributions(bad, kind)
    pca = sp.PCA(3).fit(WINE.to_numpy())
    for X in (scipy.sparse.csr_array(bad.to_numpy()), da.from_array(bad.to_numpy(), (50, 13))):
        with pytest.raises(ValueError, match="NaN at row 150, column 2"):
            np.asarray(pca.contributions(X, kind))


def test_refusals():
    with pytest.raises(ValueError, match="'q', 't2' or 'z', not 'spe'"):
        sp.PCA(3).fit(WINE).contributions(WINE, "spe")
    with pytest.raises(ValueError, match="singular"):
        sp.PCA(2).fit(WINE[:3]).contributions(WINE, "z")


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    "estimator", [sp.PCA(3), sp.PCA(3, svd_solver="krylov"), sp.IncrementalPCA(3)], ids=repr
)
@pytest.mark.parametrize("shape", [(200, 8), (20, 60), (6000, 200)], ids=str)
def test_cos2_is_the_squared_correlation_with_the_scores(shape, estimator, scale):
    X = correlated(*shape) * np.linspace(1, 5, shape[1])
    table = estimator.set_params(scale=scale).fit(X).variables()
    correlations = np.corrcoef(X.T, estimator.transform(X).T)[:-3, -3:]
    assert_allclose(table.cos2, correlations**2, atol=1e-7)
    assert_allclose(
        table.loadings, correlations * (1 if scale else X.std(axis=0, ddof=1)[:, None]), atol=1e-6
    )
    assert_allclose(table.contributions, 100 * table.loadings**2 / np.sum(table.loadings**2, axis=0))


def test_wine_equals_prince():
    frame = sp.PCA(3, scale=True).fit(WINE).variables().to_pandas()
    assert list(frame["cos2"].columns) == ["PC1", "PC2", "PC3"]
    # From prince 0.23.0, with our signs and in per cent.
    expected = [0.313093, 0.764257, -0.249383, 0.098027, 0.584089, 0.062192, 2.083097, 23.391882, 4.300755]
    assert_allclose(frame.loc["alcohol"], expected, atol=1e-6)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_a_constant_column_and_a_null_component(scale, container):
    X = correlated(30, 3) * [1, 0, 1]
    table = sp.PCA(3, scale=scale).fit(container(X)).variables()
    assert list(table.features) == ["x0", "x1", "x2"]
    assert_allclose(table.cos2.sum(axis=1), [1, 0, 1])
    assert_allclose(table.contributions.sum(axis=0), [100, 100, 0])
