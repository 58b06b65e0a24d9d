"""Control limits are passed by the stated share of normal new rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import stats

import seraplot as sp

WIDE = np.r_[9, 8, 7, 6, 5, np.ones(495)]
SPECTRA = {
    "flat noise": (np.r_[9, 8, 7, np.ones(27)], 3),
    "decaying": (1 / np.arange(1, 41), 5),
    "one left out": (np.r_[30, 20, 4, np.ones(57)], 2),
    "wide": (WIDE[:300], 5),
}


def rows(seed, n, deviations):
    """The first columns are spread over all, so that scaling keeps them apart from the noise."""
    rotation = stats.ortho_group.rvs(len(deviations), random_state=0)
    return np.random.default_rng(seed).standard_normal((n, len(deviations))) * deviations @ rotation + 5


def false_alarms(deviations, k, n, held_out, confidence, fits, **parameters):
    """The shares of new rows above the limits of T² and Q, over several fits."""
    pool, shares = rows(0, 20_000 if len(deviations) < 100 else 5000, deviations), []
    for seed in range(fits):
        train, reference, new = np.split(np.random.default_rng(seed).permutation(pool), [n, n + held_out])
        model = sp.PCA(k, **parameters).fit(train)
        t2, q = model.control_limits(reference if held_out else train, confidence)
        shares.append([np.mean(model.hotelling_t2(new) > t2), np.mean(model.reconstruction_error(new) > q)])
    return np.mean(shares, axis=0)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("held_out", [0, 150])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_false_alarm_rate(spectrum, held_out, scale):
    t2, q = false_alarms(*SPECTRA[spectrum], 150, held_out, 0.95, fits=12, scale=scale)
    assert 0.035 < q < 0.065
    # Noise inflates the fitted variances of wide data, so T² errs on the safe side there.
    assert (0.015 if spectrum == "wide" else 0.035) < t2 < 0.06


@pytest.mark.parametrize("solver", ["auto", "krylov", "randomized"])
def test_false_alarm_rate_from_a_few_wide_rows_of_the_fit(solver):
    t2, q = false_alarms(WIDE, 5, 60, 0, 0.99, fits=8, svd_solver=solver)
    assert 0.002 < q < 0.025
    assert t2 < 0.01


@pytest.mark.parametrize("held_out", [400, 4000])
def test_false_alarm_rate_far_in_the_tail(held_out):
    t2, q = false_alarms(*SPECTRA["one left out"], 1000, held_out, 0.999, fits=12)
    assert 0.0005 < q < 0.002
    assert 0.0005 < t2 < 0.002


def lazy(X):
    return pytest.importorskip("dask.array").from_array(X, chunks=(25, -1))


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("estimator", [sp.PCA, sp.IncrementalPCA])
@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.random.default_rng(0).permutation,
        np.float32,
        pd.DataFrame,
        scipy.sparse.csr_array,
        lazy,
    ],
    ids=["array", "shuffled", "float32", "frame", "sparse", "dask"],
)
def test_the_fitted_rows_are_known_in_any_form(form, estimator):
    X = rows(0, 60, WIDE[:200])
    U, s, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    leverage = 1 / 60 + (U[:, :5] ** 2).sum(axis=1)
    left_out = ((U[:, 5:] * s[5:]) ** 2).sum(axis=1) / (1 - leverage) ** 2
    limit = estimator(5).fit(X).control_limits(form(X), 0.9).q
    assert_allclose(limit, np.quantile(left_out, 0.9, method="weibull"), rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_as_many_other_rows_are_not_taken_for_the_fitted_ones(seed):
    train, reference = np.split(rows(seed, 800, np.r_[5 * WIDE[:3], np.ones(197)]), 2)
    model = sp.PCA(3).fit(train)
    expected = np.quantile(model.reconstruction_error(reference), 0.99, method="weibull")
    assert_allclose(model.control_limits(reference).q, expected)


def test_the_fitted_rows_are_known_after_components_are_dropped():
    X = rows(0, 60, WIDE[:200])
    model = sp.PCA(8).fit(X)
    model.components_, model.explained_variance_ = model.components_[:5], model.explained_variance_[:5]
    assert_allclose(model.control_limits(X), sp.PCA(5).fit(X).control_limits(X))


@pytest.mark.parametrize("confidence", [0.001, 0.5, 0.9, 60 / 61, 0.99, 0.99999])
def test_the_limit_from_other_rows_follows_its_definition(confidence):
    train, reference = np.split(rows(0, 120, SPECTRA["decaying"][0]), 2)
    model = sp.PCA(5).fit(train)
    q = model.reconstruction_error(reference)
    expected = np.quantile(q, confidence, method="weibull")
    if confidence > 60 / 61:
        mean, variance = q.mean(), q.var(ddof=1)
        skew = max(stats.kstat(q, 3), 2 * variance**2 / mean) / variance**1.5
        expected = max(expected, stats.pearson3.ppf(confidence, skew, mean, np.sqrt(variance)))
    assert_allclose(model.control_limits(reference, confidence).q, expected, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_limits_follow_the_units(unit):
    X = rows(0, 60, WIDE[:20])
    t2, q = sp.PCA(5).fit(X).control_limits(X)
    assert_allclose(sp.PCA(5).fit(X * unit).control_limits(X * unit), [t2, q * unit**2])


def test_rows_that_are_fitted_exactly_give_no_limit():
    X = rows(0, 6, WIDE[:20])
    with pytest.raises(ValueError, match="fit these 6 rows exactly"):
        sp.PCA(5).fit(X).control_limits(X)


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("kept", [59, 50, 20])
def test_a_part_of_the_fitted_rows_is_corrected_for_its_leverage(kept, k):
    X = np.random.default_rng(0).standard_normal((60, 500)) * np.r_[9, 8, 7, np.ones(497)]
    U, s, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    left_out = ((U[:, k:] * s[k:]) ** 2).sum(axis=1) / (1 - 1 / 60 - (U[:, :k] ** 2).sum(axis=1)) ** 2
    limit = sp.PCA(k).fit(X).control_limits(X[:kept], 0.9).q
    assert_allclose(limit, np.quantile(left_out[:kept], 0.9, method="weibull"), rtol=0.01)


@pytest.mark.parametrize("k", [3, 10])
@pytest.mark.parametrize(("first", "last"), [(1, 60), (0, 65), (30, 90), (0, 120), (50, 120), (60, 119)])
def test_false_alarm_rate_from_fitted_and_new_rows_together(first, last, k):
    pool = np.random.default_rng(0).standard_normal((1000, 500)) * np.r_[np.full(k, 20), np.ones(500 - k)]
    shares = []
    for seed in range(10):
        X = np.random.default_rng(seed).permutation(pool)
        model = sp.PCA(k).fit(X[:60])
        shares.append(np.mean(model.reconstruction_error(X[120:]) > model.control_limits(X[first:last]).q))
    assert 0.002 < np.mean(shares) < 0.03


def test_a_part_of_the_rows_that_are_fitted_exactly_gives_no_limit():
    X = rows(0, 6, WIDE[:20])
    with pytest.raises(ValueError, match="fit these 5 rows exactly"):
        sp.PCA(5).fit(X).control_limits(X[1:])
