"""LAPACK's answer for any input, matrices with a chosen spectrum, and the checks that compare the two."""

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_less

import seraplot as sp

CONVERGED_SOLVERS = ["auto", "covariance", "full", "krylov"]
SOLVERS = [*CONVERGED_SOLVERS, "randomized"]
ESTIMATORS = [sp.PCA, sp.TruncatedSVD]

# The relative error allowed in a squared singular value.
PROMISE = {"float32": 1e-4, "float64": 1e-7}
# What rounding alone explains, as a share of the largest quantity of the same kind.
ROUNDING = {"float32": 1e-4, "float64": 1e-9}
# A backward-stable SVD is off by this many eps times the first singular value, at most.
STABLE_EPS_MULTIPLE = 20


def estimator(kind, k, solver="auto", **parameters):
    return kind(k, **{"svd_solver" if kind is sp.PCA else "algorithm": solver}, **parameters)


def as_float64(X):
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, dtype=np.float64)


def precision(X):
    """The name of the dtype of a model fitted on X."""
    return "float32" if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else "float64"


def gaussian(seed, *shape):
    # RandomState, unlike Generator, gives the same numbers in every NumPy release.
    return np.random.RandomState(seed).standard_normal(shape)


def sparse_gaussian(seed, n, p, density):
    rng = np.random.RandomState(seed)
    values = rng.standard_normal((n, p))
    return scipy.sparse.csr_matrix(np.where(rng.random_sample((n, p)) < density, values, 0))


def planted(n, p, s, seed=0):
    """An n x p matrix with zero column means and singular values s, of which there are fewer than n."""
    left = gaussian(seed, n, len(s))
    left, _ = np.linalg.qr(left - left.mean(axis=0))
    right, _ = np.linalg.qr(gaussian(seed + 1, p, len(s)))
    return (left * s) @ right.T


def decaying(n, p, dtype=np.float64, seed=0):
    """Full rank, distinct singular values that fall as 1 / i, and column means that are not zero."""
    s = np.sqrt(n * p) / np.arange(1, min(n - 1, p) + 1)
    return (planted(n, p, s, seed) + np.linspace(-1, 2, p)).astype(dtype)


class Oracle:
    """The decomposition of the values that X really holds, so rounding the input is not counted as error."""

    def __init__(self, X, centre=True):
        values = as_float64(X)
        self.n, self.p = values.shape
        self.precision = precision(X)
        # Column-major, so that NumPy sums pairwise; twice, to remove the rounding of the first mean.
        centred = np.array(values, dtype=np.longdouble, order="F")
        mean = centred.mean(axis=0)
        centred -= mean
        centred -= centred.mean(axis=0)
        self.mean, self.centred = as_float64(mean), as_float64(centred)
        self.matrix = self.centred if centre else values
        self.s = scipy.linalg.svd(self.matrix, compute_uv=False, lapack_driver="gesvd")
        self.variances = self.s**2 / max(self.n - 1, 1)
        self.total = np.sum(self.centred**2)

    def components_for(self, fraction):
        return 1 + int(np.sum(np.cumsum(self.s**2) <= fraction * np.sum(self.s**2)))

    def allowed_error(self):
        """In each singular value, under the accuracy promise."""
        floor = STABLE_EPS_MULTIPLE * np.finfo(self.precision).eps * self.s[0]
        return PROMISE[self.precision] / 2 * self.s + floor


def assert_close(actual, expected, tolerance):
    """Equal in shape, and in value to `tolerance` times the largest expected magnitude."""
    actual, expected = as_float64(actual), as_float64(expected)
    assert actual.shape == expected.shape
    limit = tolerance * np.abs(expected).max(initial=0)
    assert_allclose(actual, expected, rtol=0, atol=limit, equal_nan=False)


def assert_orthonormal(rows, tolerance=None):
    V = as_float64(rows)
    assert_close(V @ V.T, np.eye(len(V)), tolerance or ROUNDING[precision(rows)])


def assert_sign_rule(rows):
    # An entry tied with the largest may be the positive one, so compare the two extremes.
    assert (rows.max(axis=1) >= -rows.min(axis=1) * (1 - 1e-3)).all()


def assert_right_vectors(s, Vt, oracle, k):
    """Holds for any basis of a repeated singular value."""
    assert s.shape == (k,)
    assert Vt.shape == (k, oracle.p)
    assert (np.diff(s) <= 0).all()
    assert_orthonormal(Vt)
    assert_sign_rule(Vt)
    A, V, expected, allowed = oracle.matrix, as_float64(Vt).T, oracle.s[:k], oracle.allowed_error()[:k]
    assert_array_less(np.abs(s - expected), allowed, "singular values")
    scores = A @ V
    assert_array_less(np.abs(np.linalg.norm(scores, axis=0) - expected), 2 * allowed, "norms of the scores")
    residuals = np.linalg.norm(A.T @ scores - V * expected**2, axis=0)
    assert_array_less(residuals, 2 * PROMISE[oracle.precision] * oracle.s[0] ** 2, "residuals")


def assert_fitted(model, X, k, oracle=None):
    """Every fitted attribute of a PCA or TruncatedSVD agrees with LAPACK."""
    is_pca = isinstance(model, sp.PCA)
    oracle = oracle or Oracle(X, centre=is_pca)
    tolerance = 2 * PROMISE[oracle.precision]
    assert (model.n_components_, model.n_features_in_) == (k, oracle.p)
    assert model.components_.dtype == model.singular_values_.dtype == oracle.precision
    assert_right_vectors(model.singular_values_, model.components_, oracle, k)
    if is_pca:
        explained, divisor = oracle.s[:k] ** 2, oracle.n - 1
        slack = 200 * np.finfo(oracle.precision).eps * np.abs(as_float64(X)).max()
        assert_allclose(model.mean_, oracle.mean, rtol=0, atol=slack)
        assert model.n_samples_ == oracle.n
    else:
        explained = np.sum((oracle.centred @ as_float64(model.components_).T) ** 2, axis=0)
        divisor = oracle.n
    assert_close(model.explained_variance_, explained / divisor, tolerance)
    assert_close(model.explained_variance_ratio_, explained / oracle.total, tolerance)
    return oracle


def assert_scores(scores, model, oracle):
    assert_close(scores, oracle.matrix @ as_float64(model.components_).T, ROUNDING[oracle.precision])


def assert_same_model(model, other, tolerance):
    assert_close(model.singular_values_, other.singular_values_, tolerance)
    assert_close(model.explained_variance_ratio_, other.explained_variance_ratio_, tolerance)
    # An axis moves by the residual over the gap to the next value.
    assert_close(model.components_, other.components_, 100 * tolerance)
