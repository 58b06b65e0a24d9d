"""Varimax and promax."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ortho_group
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

import seraplot as sp

WINE = load_wine(as_frame=True).data
METHODS = ["varimax", "promax"]


def with_loadings(loadings):
    pca = sp.PCA()
    lengths = np.linalg.norm(loadings, axis=0)
    pca.components_, pca.explained_variance_ = (loadings / lengths).T, lengths**2
    pca.explained_variance_ratio_ = lengths**2 / np.sum(lengths**2)
    return pca


def unit_rows(loadings):
    return loadings / np.linalg.norm(loadings, axis=1, keepdims=True)


def gradient(B):
    return B**3 - B * np.mean(B**2, axis=0)


def test_wine_equals_r():
    """R 4.3.3, with `eps = 1e-15`."""
    pca = sp.PCA(3, scale=True).fit(WINE)
    varimax, promax = map(pca.rotate, METHODS)
    assert_allclose(varimax.explained_variance_, [4.343001, 2.671391, 1.634504], atol=1e-6)
    assert_allclose(varimax.to_pandas().loc["alcohol"], [0.030350, 0.856755, -0.096737], atol=1e-6)
    assert_allclose(promax.to_pandas().loc["alcohol"], [-0.042571, 0.879175, -0.120864], atol=1e-6)
    assert_allclose(promax.correlations_[np.triu_indices(3, 1)], [0.189614, -0.313858, 0.130041], atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [1, 2, 5, 13])
@pytest.mark.parametrize("estimator", [sp.PCA, sp.IncrementalPCA])
def test_the_defining_equations(method, k, estimator):
    pca = estimator(k, scale=True).fit(WINE)
    factors = pca.rotate(method)
    pattern, scores = factors.loadings_, factors.transform(WINE)
    assert_allclose(pattern, pca.loadings_ @ factors.rotation_matrix_, atol=1e-12)
    assert_allclose(np.cov(scores.T), factors.correlations_.squeeze(), atol=1e-10)
    assert_allclose(np.diag(factors.correlations_), 1)
    assert_allclose(scores @ pattern.T, pca.transform(WINE) @ pca.components_, atol=1e-10)
    assert_allclose(factors.explained_variance_, np.diag(factors.correlations_ @ pattern.T @ pattern))
    assert_allclose(factors.explained_variance_ratio_, factors.explained_variance_ / 13)
    assert (np.diff(factors.explained_variance_) <= 0).all()
    assert_array_equal(pattern.max(axis=0), abs(pattern).max(axis=0))
    assert not pca.whiten


@pytest.mark.parametrize("shape", [(12, 4), (61, 7), (3000, 5)], ids=str)
def test_varimax_reaches_a_maximum_on_loadings_without_structure(shape):
    loadings = np.random.default_rng(0).standard_normal(shape)
    B = unit_rows(with_loadings(loadings).rotate().loadings_)
    assert_allclose(B.T @ gradient(B), gradient(B).T @ B, atol=1e-9 * len(B))
    # The usual iteration, from the identity.
    theirs = start = unit_rows(loadings)
    for _ in range(300):
        u, _, vt = np.linalg.svd(start.T @ gradient(theirs))
        theirs = start @ u @ vt
    assert np.var(B**2, axis=0).sum() >= np.var(theirs**2, axis=0).sum() - 1e-9


@pytest.mark.parametrize("p", [24, 2400])
def test_simple_structure_is_recovered_beside_a_null_row(p):
    simple = np.tile(np.diag([4.0, 3, 2, 1]), (p // 4, 1))
    simple[0] = 0
    for method in METHODS:
        factors = with_loadings(simple @ ortho_group.rvs(4, random_state=0)).rotate(method)
        assert_allclose(factors.loadings_, simple, atol=1e-8)


def test_a_start_at_the_minimum_is_left():
    loadings = with_loadings(np.repeat([[0.8, 0.4], [0.8, -0.4]], 3, axis=0)).rotate().loadings_
    assert_allclose(np.sort(abs(loadings)), np.tile([0.4, 1.2], (6, 1)) / 2**0.5)


def test_a_flat_criterion_leaves_the_loadings():
    angles = np.arange(8) * np.pi / 8
    loadings = np.transpose([np.cos(angles), np.sin(angles)])
    assert_allclose(np.sort(abs(with_loadings(loadings).rotate().rotation_matrix_)), [[0, 1], [0, 1]])


@pytest.mark.parametrize("method", METHODS)
def test_scale_float_type_and_threads(method):
    X = np.random.default_rng(0).standard_normal((40, 1500))
    factors = sp.PCA(4, n_jobs=1).fit(X).rotate(method)
    shared = sp.PCA(4, n_jobs=1).fit(X).set_params(n_jobs=5).rotate(method)
    assert_array_equal(shared.loadings_, factors.loadings_)
    for unit in (1e-120, 1e120):
        assert_allclose(sp.PCA(4).fit(X * unit).rotate(method).loadings_ / unit, factors.loadings_, atol=1e-6)
    single = sp.PCA(4).fit(X.astype("f4")).rotate(method)
    assert single.loadings_.dtype == single.transform(X.astype("f4")).dtype == np.float32


def test_labels_pickles_and_later_changes():
    pca = sp.PCA(3, scale=True).set_output(transform="pandas").fit(WINE)
    factors = pca.rotate()
    rows = WINE[5:9]
    scores = factors.transform(rows)
    assert (list(scores.index), list(scores.columns)) == ([5, 6, 7, 8], ["RC1", "RC2", "RC3"])
    heading, first, *_ = str(factors.summary(top=1)).splitlines()
    assert heading.endswith("top loadings (loadings_)")
    assert first.split() == ["RC1", "4.343", "33.4%", "33.4%", "flavanoids", "(+0.90)"]
    pca.mean_[:] = 0
    assert pickle.loads(pickle.dumps(factors)).transform(rows).equals(scores)
    with pytest.raises(ValueError, match="same order"):
        factors.transform(rows.iloc[:, ::-1])


def test_sparse_and_lazy_rows():
    X = WINE.to_numpy()
    factors = sp.PCA(3, scale=True).fit(X).rotate("promax")
    assert_allclose(factors.transform(scipy.sparse.csr_array(X)), factors.transform(X), atol=1e-10)
    assert_allclose(factors.transform(da.from_array(X, (50, 13))).compute(), factors.transform(X), atol=1e-12)


def test_refusals():
    X = WINE.to_numpy()
    with pytest.raises(ValueError, match="'varimax' or 'promax', not 'oblimin'"):
        sp.PCA().fit(X).rotate("oblimin")
    with pytest.raises(ValueError, match="component 3 has no variance to rotate; keep only the first 2"):
        sp.PCA(3).fit(X[:3]).rotate()
    with pytest.raises(ValueError, match="no components"):
        sp.PCA(0).fit(X).rotate()
    with pytest.raises(ValueError, match="fit"):
        sp.PCA().rotate()


@pytest.mark.parametrize(("load", "k"), [(load_wine, 2), (load_breast_cancer, 4)])
def test_promax_refuses_factors_that_cancel(load, k):
    with pytest.raises(ValueError, match="merge two factors"):
        sp.PCA(k).fit(load().data).rotate("promax")


def mixed_units(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((50, 3)) @ rng.standard_normal((3, 8)) + rng.standard_normal((50, 8))
    return X * [3000, 200, 20, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(("X", "k"), [(load_iris().data, 2), (load_iris().data, 3), (mixed_units(54), 3)])
def test_promax_takes_distinct_factors_even_if_one_has_a_negative_variance(X, k):
    pca = sp.PCA(k).fit(X)
    varimax, factors = pca.rotate().loadings_, pca.rotate("promax")
    turn = np.linalg.lstsq(varimax, varimax * abs(varimax) ** 3, rcond=None)[0]
    pattern = varimax @ turn * np.linalg.norm(np.linalg.inv(turn), axis=1)
    assert_allclose(np.sort(abs(factors.loadings_)), np.sort(abs(pattern)), rtol=1e-6)
    assert factors.explained_variance_[-1] < 0
    assert_allclose(factors.explained_variance_.sum(), pca.explained_variance_.sum())
    assert len(factors.summary().rows) == k


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("estimator", [sp.PCA, sp.IncrementalPCA])
def test_scores_lead_back_to_the_rows_that_the_models_own_do(method, whiten, estimator, dtype):
    X = WINE.to_numpy(dtype)
    pca = estimator(4, whiten, scale=True).fit(X, None, np.linspace(0, 2, 178), np.linspace(0, 2, 13))
    factors, expected = pca.rotate(method), pca.inverse_transform(pca.transform(X))
    scores = factors.transform(X)
    rows = factors.inverse_transform(scores)
    assert rows.dtype == dtype
    assert_allclose(rows, expected, rtol=1e-4 if dtype == np.float32 else 1e-11)
    assert_allclose(factors.inverse_transform(da.from_array(scores, (50, 4))).compute(), rows, rtol=1e-4)
    with pytest.raises(ValueError, match="X has 3 columns, but the model expects 4"):
        factors.inverse_transform(scores[:, :3])


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("estimator", [sp.PCA, sp.IncrementalPCA])
def test_named_scores_go_back_only_the_way_they_came(container, estimator):
    pca = estimator(3, scale=True).set_output(transform=container).fit(WINE)
    factors = pca.rotate("promax")
    own, rotated = pca.transform(WINE[5:9]), factors.transform(WINE[5:9])
    rows = factors.inverse_transform(rotated)
    assert type(rows) is type(rotated)
    assert list(rows.columns) == list(WINE.columns)
    assert container == "polars" or list(rows.index) == [5, 6, 7, 8]
    assert_allclose(rows, pca.inverse_transform(own))
    with pytest.raises(ValueError, match=r"rotated scores.*'RC1'.*inverse_transform of the rotation"):
        pca.inverse_transform(rotated)
    with pytest.raises(ValueError, match=r"not rotated.*pca0'.*inverse_transform of the model"):
        factors.inverse_transform(own)
    with pytest.raises(ValueError, match="same order"):
        factors.inverse_transform(rotated[["RC2", "RC1", "RC3"]])
    rotated.columns = ["body", "colour", "minerals"]
    assert_array_equal(factors.inverse_transform(rotated), rows)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("solver", ["covariance", "full", "krylov"])
def test_constant_columns_change_no_factor(method, scale, dtype, solver):
    X = (WINE / WINE.std()).to_numpy(dtype)
    padded = np.c_[np.zeros((178, 3)), X, np.full((178, 2), 0.1)].astype(dtype)
    loadings = sp.PCA(4, scale=scale, svd_solver=solver).fit(padded).rotate(method).loadings_
    assert_allclose(loadings[3:-2], sp.PCA(4).fit(X).rotate(method).loadings_, atol=1e-3)


def test_the_advice_for_gaps_works():
    pca, X = sp.PCA(2, scale=True).fit(WINE), WINE.assign(ash=np.nan)
    with pytest.raises(ValueError, match=r"column 2 \('ash'\).* on the model, and rotate it again$"):
        pca.rotate().transform(X)
    factors = pca.set_params(missing="fit").rotate()
    assert_allclose(factors.transform(X), factors.transform(pca.impute(X)), atol=1e-10)
