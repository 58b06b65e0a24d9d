"""A measured error must bound the true one, on data that is made to defeat the measurement."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seraplot as sp

TRAPS = ["none", "near copies", "loud rows", "cluster", "repeated rows", "large means", "low rank"]


def loud(seed, trap, shape=(8_192, 160), k=12):
    """A decaying spectrum beside a few columns with up to 10,000 times the k-th variance."""
    rng = np.random.default_rng(seed)
    n, p = shape
    rank = min(shape)
    strengths = (np.arange(1, rank + 1) / k) ** -rng.uniform(0.3, 0.8)
    if trap == "cluster":
        strengths[k - 3 : k + rng.integers(1, 20)] = 1
    if trap == "low rank":
        strengths[k + rng.integers(0, 4) :] *= 10 ** rng.uniform(-3, -0.5)
    left = np.linalg.qr(rng.standard_normal((n, rank)))[0] * n**0.5
    X = left * strengths @ np.linalg.qr(rng.standard_normal((p, rank)))[0].T
    size = 10 ** rng.uniform(0.7, 2)
    columns = rng.choice(p, rng.integers(2, 30) if trap == "near copies" else 2, replace=False)
    signal = size * rng.standard_normal((n, 1))
    if trap == "near copies":
        X[:, columns] = (signal + 10 ** rng.uniform(-4, 0) * X[:, columns]) / len(columns) ** 0.5
    elif trap == "loud rows":
        X[::128] *= 10 ** rng.uniform(0, 1.5)
        X[::128, columns] += 10 * size
    else:
        X[:, columns] += signal * [1, -0.3]
    if trap == "repeated rows":
        X = X[np.arange(n) % min(2 * p, n // 2)]
    return (X + (1e3 * rng.random(p) if trap == "large means" else 0)).astype(np.float32)


def check(X, k, **parameters):
    """Holds a fit against float64, and says whether a measurement ended it."""
    model = sp.PCA(k, **parameters).fit(X)
    A = X - X.mean(axis=0, dtype=np.float64)
    exact = np.linalg.eigvalsh(A.T @ A if len(A) > A.shape[1] else A @ A.T)[::-1] / (len(X) - 1)
    along_axes = (A @ model.components_.T).var(axis=0, ddof=1)
    assert abs(model.explained_variance_ / exact[:k] - 1).max() <= model.report_.error
    assert_allclose(model.explained_variance_, exact[:k], rtol=1e-4)
    assert_allclose(model.explained_variance_, along_axes, rtol=1e-4)
    assert_allclose(model.noise_variance_, exact[k:].sum() / (X.shape[1] - k), rtol=1e-4)
    return [step for step in model.report_.steps if step != "axes"][-1] == "measurement"


@pytest.mark.parametrize("trap", TRAPS)
def test_the_measured_error_is_a_bound(trap):
    measured = [check(loud(seed, trap), 12, svd_solver="covariance") for seed in range(5)]
    assert any(measured) or trap in ("cluster", "low rank")


def test_huge_columns_cost_one_thin_pass_and_keep_equal_bits():
    X = loud(2, "none", (12_288, 256))
    one, many = (sp.PCA(12, svd_solver="covariance", n_jobs=jobs).fit(X) for jobs in (1, 5))
    assert one.report_.steps[1:] == ("measurement",)
    assert one.report_.passes == 2
    assert_array_equal(one.components_, many.components_)
