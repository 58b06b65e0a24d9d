"""The bound for each vector, and a measured error, must hold on data that is made to defeat them."""

import numpy as np
import pytest
from fuzz.checks import Judge
from fuzz.exact import Exact, needs_long_double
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
    """Holds a fit against float64, and gives its last step."""
    model = sp.PCA(k, **parameters).fit(X)
    A, k = X - X.mean(axis=0, dtype=np.float64), model.n_components_
    exact = np.linalg.eigvalsh(A.T @ A if len(A) > A.shape[1] else A @ A.T)[::-1] / (len(X) - 1)
    along_axes = (A @ model.components_.T).var(axis=0, ddof=1)
    assert abs(model.explained_variance_ / exact[:k] - 1).max() <= model.report_.error
    assert_allclose(model.explained_variance_, exact[:k], rtol=1e-4)
    assert_allclose(model.explained_variance_, along_axes, rtol=1e-4)
    assert_allclose(model.noise_variance_, exact[k:].sum() / max(1, X.shape[1] - k), rtol=1e-4)
    return [step for step in model.report_.steps if step != "axes"][-1]


@pytest.mark.parametrize("trap", TRAPS)
@pytest.mark.parametrize("k", [12, 80, 0.9999, None])
def test_huge_columns_keep_the_promise_mostly_without_float64_products(trap, k):
    steps = {check(loud(seed, trap), k, svd_solver="covariance") for seed in range(3)}
    if trap in ("none", "loud rows", "large means") or k == 80:
        assert steps & {"gram int16", "gram float32", "measurement"} or trap == "low rank"


def near_dependences(seed, count):
    """Noise, with some columns that others almost explain. Two of the small variances are almost equal."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((12_000, 256))
    sizes = np.r_[0.04, 0.04, rng.uniform(0.03, 0.1, count - 2)]
    X[:, :count] = X[:, count : 2 * count] + sizes * X[:, :count]
    return X.astype(np.float32)


@pytest.mark.parametrize("count", [2, 5, 12])
def test_a_few_small_variances_are_measured(count):
    assert check(near_dependences(count, count), None) == "measurement"


def test_a_measurement_is_one_pass_and_keeps_equal_bits():
    one, many = (sp.PCA(None, n_jobs=jobs).fit(near_dependences(0, 4)) for jobs in (1, 5))
    assert one.report_.steps[1:] == ("measurement",)
    assert one.report_.passes == 2
    assert_array_equal(one.components_, many.components_)


@pytest.mark.parametrize("size", [100, 200, 300, 500, 1000])
def test_a_wild_row_absorbs_none_of_the_discarded_variance(size):
    """After a huge term, a float32 sum drops small squares more often than it rounds them up."""
    X = np.random.default_rng(0).standard_normal((900, 240))
    X[0] *= size
    check(X.astype(np.float32), 1, svd_solver="covariance")


def test_the_report_covers_entries_that_all_round_alike():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.integers(4, 8, (2, 40)).repeat(330, axis=0) + (rng.random((660, 40)) < 0.02)
        check((X / 255).astype(np.float32), 1)


@needs_long_double
@pytest.mark.parametrize("kind", ["layer norm", "total", "total and a constant", "almost a copy"])
def test_a_dependence_costs_no_second_gram_matrix(kind):
    X = np.random.default_rng(0).standard_normal((5_000, 300), np.float32)
    if kind == "layer norm":
        X = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    else:
        X[:, 0] = X[:, 1] + X[:, 2] * (1e-4 if kind == "almost a copy" else 1)
        X[:, 2] = X[::-1, 3] if kind == "almost a copy" else X[:, 2]
        X[:, 9] = 0.1 if "constant" in kind else X[:, 9]
    model, judge = sp.PCA(None).fit(X), Judge(Exact(X, centre=True))
    assert sum(step.startswith("gram") for step in model.report_.steps) == 1
    judge.axes(model.components_, judge.singular_values(model.singular_values_, model.report_))


@pytest.mark.parametrize("seed", range(10))
def test_null_directions_of_wide_data_couple_to_the_real_ones(seed):
    rng = np.random.default_rng(seed)
    X = np.full((50, 2_400), 0.1, np.float32)
    X[:, :5] += 0.1 * (rng.random((50, 5)) < 0.5)
    X[28, 0] = 1e4
    model = sp.PCA(5).fit(X)
    exact = np.linalg.svd(X - X.mean(axis=0, dtype=np.float64), compute_uv=False)[:5]
    assert_allclose(model.singular_values_.astype(np.float64) ** 2, exact**2, rtol=model.report_.error)
    assert model.report_.error < 1e-4
