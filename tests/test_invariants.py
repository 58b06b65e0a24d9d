"""What holds for any table, and the bound in `report_` against the true error, on seeded untidy tables."""

import numpy as np
import pytest
from graded import CONVERGED_FITS, FITS, centred, exact_variances
from numpy.testing import assert_allclose, assert_array_less
from reference import PROMISE

import seraplot as sp


def untidy_table(seed):
    """Correlated columns in mixed units, with offsets, counts, constants and rare values."""
    rng = np.random.RandomState(seed)
    n, p = [(300, 6), (1500, 25), (700, 90), (30, 120)][seed % 4]
    X = rng.standard_normal((n, 4)) @ rng.standard_normal((4, p)) + 10.0 ** rng.uniform(
        -2, 0
    ) * rng.standard_normal((n, p))
    X += rng.choice([0, 3, 1000], p)
    for j in rng.choice(p, 3, replace=False):
        X[:, j] = [np.full(n, 0.1), rng.poisson(2, n), np.arange(n) % 29 == j % 29, X[:, j]][rng.randint(4)]
    X *= 10.0 ** (rng.uniform(-1, 1, p) * rng.choice([0, 1, 4]))
    return X.astype(rng.choice([np.float32, np.float64]))


@pytest.fixture(params=range(48))
def case(request):
    """A function that fits k components, a table, whether it is scaled, and the promise."""
    seed = request.param
    how, X, scale = CONVERGED_FITS[seed % len(CONVERGED_FITS)], untidy_table(seed), seed % 3 == 0
    return lambda k, rows=X: FITS[how](k, rows, scale=scale), X, scale, PROMISE[X.dtype.name]


@pytest.mark.parametrize("k", [2, 5, None])
def test_the_reported_bound_holds(case, k):
    fit, X, scale, _ = case
    model = fit(k)
    real = np.count_nonzero(model.explained_variance_)
    expected = exact_variances(X, scale)
    assert real == min(model.n_components_, np.count_nonzero(np.ptp(X, axis=0)), len(X) - 1)
    error = np.abs(model.explained_variance_[:real] / expected[:real] - 1).max()
    assert error <= model.report_.error + 1e-14, model.report_
    assert error <= PROMISE[X.dtype.name]


def test_each_variance_is_that_of_its_scores(case):
    fit, X, _, promise = case
    model = fit(4)
    scores = centred(X) / model.scale_ @ model.components_.T
    real = model.explained_variance_ > 0
    assert_allclose(scores.var(axis=0, ddof=1)[real], model.explained_variance_[real], rtol=2 * promise)
    assert_array_less(scores.var(axis=0)[~real], promise * model.explained_variance_[real].min())


def test_one_more_column_lowers_no_variance(case):
    fit, X, _, promise = case
    rng = np.random.RandomState(X.size)
    before = fit(4).explained_variance_
    last_bit = np.nextafter(X.dtype.type(0.3), rng.choice([0, 1], len(X)).astype(X.dtype))
    for column in (last_bit, 1.7e9 + rng.uniform(0, 900, len(X)), 1e14 * rng.standard_normal(len(X))):
        after = fit(4, np.c_[X, column.astype(X.dtype)]).explained_variance_
        assert_array_less(before * (1 - 2 * promise), after)


def test_a_fraction_is_reached_and_a_tie_keeps_one_more(case):
    fit, _, _, promise = case
    sums = np.cumsum(fit(None).explained_variance_ratio_)
    for share in (0.5, 0.9, 0.99):
        kept = fit(share).explained_variance_ratio_
        assert kept.sum() > share >= kept[:-1].sum() - promise
    for count in np.flatnonzero(sums[:4] < 1 - promise) + 1:
        assert fit(float(sums[count - 1])).n_components_ == count + 1


def test_all_components_hold_everything(case):
    fit, X, _, promise = case
    model = fit(None)
    assert_allclose(model.explained_variance_ratio_.sum(), 1, rtol=promise)
    restored = model.inverse_transform(model.transform(X))
    assert_array_less(
        np.abs(restored - X).max(axis=0),
        promise * np.abs(X).max(axis=0)
        + 100 * np.finfo(X.dtype).eps * np.sqrt(model.explained_variance_[0]) * model.scale_,
    )


def test_a_report_reads_as_a_few_lines():
    X = untidy_table(1)
    report = sp.PCA(2, svd_solver="randomized", iterated_power=2).fit(X[:, :20] / X[:, :20].max(0)).report_
    assert np.isnan(report.error)
    assert repr(report).splitlines()[::2] == [f"steps:  {', '.join(report.steps)}", "error:  not bounded"]
    assert report.steps[:2] == ("survey", "randomized")
    assert sp.TruncatedSVD(1).fit(X).report_.passes >= 1
    assert not hasattr(sp.PCA(), "report_")
