"""Scaling, the probabilistic model and the outlier scores, against SciPy and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import (
    CONVERGED_SOLVERS,
    PROMISE,
    as_float64,
    assert_close,
    decaying,
    gaussian,
    sparse_gaussian,
)
from scipy import stats
from sklearn import decomposition
from sklearn.datasets import load_wine
from sklearn.linear_model import Ridge
from subprocesses import linux_only, run_python

import seraplot as sp

WINE = load_wine().data
LAYOUTS = {
    "dense": np.asarray,
    "fortran": np.asfortranarray,
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


def mixed_units(seed, n, p, dtype=np.float64):
    return (sparse_gaussian(seed, n, p, 0.6).toarray() * np.geomspace(0.5, 8, p)).astype(dtype)


class Reference:
    """The model from its definition, with every p x p matrix written out."""

    def __init__(self, X, k, scale):
        X = as_float64(X)
        self.mean, self.scale = X.mean(axis=0), X.std(axis=0, ddof=1) if scale else np.ones(X.shape[1])
        values, vectors = np.linalg.eigh(np.cov(X / self.scale, rowvar=False))
        values, vectors = values[::-1], vectors[:, ::-1]
        self.variances, self.axes = values[:k], vectors[:, :k]
        self.noise = values[k:].mean() if k < len(values) else 0
        spectrum = np.r_[self.variances, np.full(len(values) - k, self.noise)]
        self.covariance = (vectors * spectrum) @ vectors.T * np.outer(self.scale, self.scale)

    def t2_and_q(self, X):
        scaled = (as_float64(X) - self.mean) / self.scale
        scores = scaled @ self.axes
        return (scores**2 / self.variances).sum(axis=1), ((scaled - scores @ self.axes.T) ** 2).sum(axis=1)


@pytest.mark.parametrize("solver", CONVERGED_SOLVERS)
def test_scaled_wine(solver, layout, dtype, device):
    X, tolerance = layout(WINE.astype(dtype)), PROMISE[np.dtype(dtype).name]
    model = sp.PCA(3, svd_solver=solver, scale=True, device=device)
    scores = model.fit_transform(X)
    assert_allclose(model.explained_variance_, [4.705850, 2.496974, 1.446072], rtol=tolerance, atol=1e-6)
    assert_allclose(model.scale_, WINE.std(axis=0, ddof=1), rtol=tolerance)
    assert_close(scores, decomposition.PCA(3).fit_transform(stats.zscore(WINE, ddof=1)), 10 * tolerance)


def test_scaling_is_undone_and_spares_constant_columns(layout, device):
    X = np.c_[WINE, np.full(178, 0.1), np.zeros(178)]
    model = sp.PCA(13, whiten=True, scale=True, device=device).fit(layout(X))
    assert_array_equal(model.scale_[-2:], 1)
    assert_allclose(model.explained_variance_.sum(), 13)
    assert_allclose(model.inverse_transform(model.transform(layout(X))), X, atol=1e-9)


def test_scaled_loadings_are_correlations():
    model = sp.PCA(3, scale=True)
    correlations = np.corrcoef(WINE.T, model.fit_transform(WINE).T)[:13, 13:]
    assert_allclose(model.loadings_, correlations, atol=1e-10)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "p", "k"), [(200, 12, 0), (200, 12, 4), (200, 12, 12), (15, 40, 4)])
def test_the_model_follows_its_definition(n, p, k, scale, layout, dtype, device):
    X, new = mixed_units(0, n, p, dtype), mixed_units(1, 33, p, dtype)
    # Whitening must change none of this.
    model = sp.PCA(k, whiten=True, scale=scale, device=device).fit(layout(X))
    reference, tolerance = Reference(X, k, scale), 10 * PROMISE[np.dtype(dtype).name]
    assert_allclose(model.noise_variance_, reference.noise, rtol=tolerance)
    assert_close(model.get_covariance(), reference.covariance, tolerance)
    assert_close(model.get_precision(), np.linalg.inv(reference.covariance), tolerance)
    assert_close(np.abs(model.loadings_), np.abs(reference.axes) * np.sqrt(reference.variances), tolerance)

    density = stats.multivariate_normal(reference.mean, reference.covariance).logpdf(new)
    t2, q = reference.t2_and_q(new)
    assert model.score_samples(layout(new)).dtype == dtype
    assert_allclose(model.score_samples(layout(new)), density, rtol=tolerance)
    assert_allclose(model.score(layout(new)), density.mean(), rtol=tolerance)
    assert_close(model.hotelling_t2(layout(new)), t2, tolerance)
    assert_allclose(model.reconstruction_error(layout(new)), q, rtol=tolerance, atol=tolerance)


def test_the_model_is_scikit_learns(device):
    X = decaying(300, 10)
    ours, theirs = sp.PCA(3, device=device).fit(X), decomposition.PCA(3, svd_solver="full").fit(X)
    assert_allclose(ours.noise_variance_, theirs.noise_variance_)
    assert_close(ours.get_covariance(), theirs.get_covariance(), 1e-9)
    assert_close(ours.get_precision(), theirs.get_precision(), 1e-9)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))


def test_a_small_residual_keeps_its_digits(layout, device):
    X = gaussian(0, 100, 3) @ gaussian(1, 3, 20) + 1e-7 * gaussian(2, 100, 20)
    model = sp.PCA(3, device=device).fit(layout(X))
    centred = X - model.mean_
    residuals = centred - centred @ model.components_.T @ model.components_
    assert_allclose(model.reconstruction_error(layout(X)), (residuals**2).sum(axis=1), rtol=1e-5)
    assert_allclose(model.noise_variance_, (residuals**2).sum() / 99 / 17, rtol=1e-5)


def test_a_singular_model_has_outlier_scores_but_no_density():
    X = gaussian(0, 50, 2) @ gaussian(1, 2, 6)
    model = sp.PCA(4).fit(X)
    assert_allclose(model.hotelling_t2(X), sp.PCA(2).fit(X).hotelling_t2(X))
    assert_allclose(model.control_limits(X), sp.PCA(2).fit(X).control_limits(X), atol=1e-20)
    for call in (model.get_precision, lambda: model.score(X)):
        with pytest.raises(ValueError, match="singular"):
            call()


@pytest.mark.parametrize("k", [0, 2])
def test_constant_data_has_no_density_at_any_rank(k):
    with pytest.raises(ValueError, match=r"the data is constant, so it has no density or precision$"):
        sp.PCA(k).fit(np.ones((9, 3))).get_precision()


def test_no_rows_have_no_mean_likelihood():
    with pytest.raises(ValueError, match="X is empty"):
        sp.PCA().fit(WINE).score(WINE[:0])


@pytest.mark.parametrize("seed", range(12))
def test_mle_chooses_as_scikit_learn_does(seed, layout, device):
    n, p, rank = 40 + 30 * seed, 6 + seed, 1 + seed // 2
    signal = gaussian(seed, n, rank) * np.geomspace(2, 0.1, rank) @ gaussian(seed + 20, rank, p)
    X = signal + 0.7 * gaussian(seed + 40, n, p)
    ours, theirs = sp.PCA("mle", device=device).fit(layout(X)), decomposition.PCA("mle").fit(X)
    assert ours.n_components_ == theirs.n_components_
    assert_allclose(ours.noise_variance_, theirs.noise_variance_)


def test_mle_needs_as_many_rows_as_columns():
    with pytest.raises(ValueError, match="n_samples=5"):
        sp.PCA("mle").fit(gaussian(0, 5, 8))


@pytest.mark.parametrize("confidence", [0.5, 0.99, 0.999999])
@pytest.mark.parametrize("k", [1, 5, 50])
@pytest.mark.parametrize("n", [52, 1000, 10**5, 10**7, 10**9])
def test_the_limit_of_t2_is_scipys_quantile(n, k, confidence):
    model, reference = sp.PCA(k).fit(decaying(80, 60)), decaying(80, 60, seed=2)
    # The limit of T² depends on the rows only through their number.
    model.n_samples_ = n
    expected = k * (n * n - 1) / (n * (n - k)) * stats.f.ppf(confidence, k, n - k)
    assert_allclose(model.control_limits(reference, confidence).t2, expected, rtol=1e-5)


@pytest.mark.parametrize("confidence", [0, 1, 99, np.nan])
def test_confidence_is_a_probability(confidence):
    with pytest.raises(ValueError, match="confidence"):
        sp.PCA().fit(WINE).control_limits(WINE, confidence)


@linux_only
def test_scoring_makes_no_large_temporary():
    growth = run_python("""
        X = np.random.default_rng(0).standard_normal((1000, 8000))
        model = sp.PCA(3, scale=True, n_jobs=2).fit(X[:20])
        calls = [model.score, model.hotelling_t2, model.reconstruction_error]
        report([peak_growth(lambda: call(X)) / X.nbytes for call in calls])
    """)
    assert max(growth) < 0.25


@pytest.mark.parametrize("shape", [(60, 8), (8, 60)])
def test_ridge_path_is_scikit_learns(shape, layout, dtype):
    X, y, alphas = mixed_units(0, *shape, dtype), gaussian(1, shape[0]), [1e-3, 1, 1e4]
    expected = [
        Ridge(alpha, fit_intercept=False, solver="svd").fit(as_float64(X), y).coef_ for alpha in alphas
    ]
    path = sp.ridge(layout(X), y, alphas)
    assert path.dtype == dtype
    for ours, theirs in zip(path.T, expected, strict=True):
        assert_close(ours, theirs, PROMISE[np.dtype(dtype).name])


@pytest.mark.parametrize(
    ("y", "alphas", "cause"),
    [
        ([1, 2], 0, "2 values"),
        ([1, np.nan, 3], 0, "y holds NaN at row 1"),
        (np.ones((3, 2)), 0, "y"),
        ([1, 2, 3], -1, "alphas"),
        ([1, 2, 3], [[1, 2]], "alphas"),
    ],
)
def test_ridge_names_bad_input(y, alphas, cause):
    with pytest.raises((ValueError, TypeError), match=rf"\b{cause}\b"):
        sp.ridge(gaussian(0, 3, 2), y, alphas)
