"""The rules "cv" and "parallel" for the number of components."""

import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import gaussian
from sklearn.datasets import load_digits, load_wine

import seraplot as sp

WINE, DIGITS = load_wine().data, load_digits().data
both_rules = pytest.mark.parametrize("rule", ["cv", "parallel"])


def factors(seed, n, p, rank, noise=1.0):
    """Factors of about unit variance in each column, and noise of this deviation, or one for each column."""
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, p))
    return signal + noise * rng.standard_normal((n, p))


def chosen(rule, X, **parameters):
    return sp.PCA(rule, **parameters).fit(X).n_components_


def assert_same_curve(curve, other, tolerance=0):
    assert curve.rank == other.rank
    for ours, theirs in zip(curve[2:], other[2:], strict=True):
        if theirs is not None:
            assert_allclose(ours, theirs, rtol=tolerance)


@both_rules
@pytest.mark.parametrize("shape", [(400, 40), (60, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("setting", ["equal noise", "unequal noise", "scaled"])
def test_how_often_a_planted_rank_is_found(rule, shape, setting, dtype):
    noise = 1 if setting == "equal noise" else np.linspace(0.5, 1.5, shape[1])
    units = np.logspace(-3, 3, shape[1]) if setting == "scaled" else 1
    tables = [(factors(seed, *shape, 5, noise) * units).astype(dtype) for seed in range(10)]
    found = [chosen(rule, X, scale=setting == "scaled") for X in tables]
    assert found.count(5) >= 9, found


def test_only_mle_is_misled_by_unequal_noise_in_many_rows():
    tables = [factors(seed, 2000, 50, 5, np.linspace(0.5, 1.5, 50)) for seed in range(10)]
    found = {rule: [chosen(rule, X, scale=True) for X in tables] for rule in ("cv", "parallel", "mle")}
    assert min(found["cv"].count(5), found["parallel"].count(5)) >= 8, found
    assert min(found["mle"]) > 20


@pytest.mark.parametrize("seed", range(3))
def test_real_tables(seed):
    assert chosen("cv", WINE, scale=True, random_state=seed) in (6, 7)
    assert chosen("parallel", WINE, scale=True, random_state=seed) == 3
    assert 50 <= chosen("cv", DIGITS, random_state=seed) <= 56
    assert chosen("parallel", DIGITS, random_state=seed) in (9, 10)


@pytest.mark.parametrize("p", [3, 9])
def test_errors_are_those_of_the_conditional_mean(p):
    # With five rows each is a fold, whatever the seed.
    X = factors(0, 5, p, 1, 0.3)
    curve = sp.PCA("cv").fit(X).rank_curve_
    losses = np.zeros((5, len(curve.errors) + 1))
    for row, k in np.ndindex(losses.shape):
        training = np.delete(X, row, axis=0)
        x = X[row] - training.mean(axis=0)
        values, vectors = np.linalg.eigh(np.cov(training.T))
        values[: p - k] = max(values[: p - k].mean(), 1e-7 * values[-min(p, 3)])
        covariance = vectors * values @ vectors.T
        for j in range(p):
            rest = np.arange(p) != j
            predicted = covariance[j, rest] @ np.linalg.solve(covariance[np.ix_(rest, rest)], x[rest])
            losses[row, k] += (x[j] - predicted) ** 2
    means = losses.mean(axis=0)
    thresholds = means.min() + (losses - losses[:, [means.argmin()]]).std(axis=0, ddof=1) / np.sqrt(5)
    assert_allclose(curve.errors, means[1:] / means[0], rtol=1e-6)
    assert_allclose(curve.thresholds, thresholds[1:] / means[0], rtol=1e-6)
    assert curve.rank == (means <= thresholds).argmax()


def test_thresholds_are_the_greatest_shares_of_permuted_copies():
    curve, rng = sp.PCA("parallel").fit(DIGITS).rank_curve_, np.random.default_rng(0)
    copies = (rng.permuted(DIGITS, axis=0) for _ in range(19))
    values = np.array([sp.PCA(None).fit(copy).explained_variance_ for copy in copies])
    count = len(curve.shares)
    assert_allclose(curve.thresholds, values.max(axis=0)[:count] / values[0].sum(), rtol=0.03)
    assert_allclose(curve.shares, sp.PCA(count).fit(DIGITS).explained_variance_ratio_)
    assert curve.rank == (curve.shares <= curve.thresholds).argmax()


@both_rules
def test_the_candidates_grow_only_as_needed(rule):
    few, many = (sp.PCA(rule).fit(factors(0, 1200, 300, rank)).rank_curve_ for rank in (3, 40))
    assert (few.rank, many.rank) == (3, 40)
    assert len(few.shares) <= 32 < 40 < len(many.shares) <= 128


@both_rules
def test_independent_columns_have_no_components(rule):
    found = [chosen(rule, gaussian(seed, 200, 12), scale=True) for seed in range(20)]
    assert found.count(0) >= 17, found


@both_rules
@pytest.mark.parametrize("X", [np.ones((20, 4)), gaussian(0, 20, 1)], ids=["constant", "one column"])
def test_nothing_to_choose(rule, X, dtype):
    assert sp.PCA(rule).fit_transform(X.astype(dtype)).shape == (20, 0)


@both_rules
@pytest.mark.parametrize("shape", [(200, 30), (40, 200)], ids=["tall", "wide"])
@pytest.mark.parametrize("noise", [0, 1e-4])
def test_little_or_no_noise(rule, shape, noise, dtype):
    assert chosen(rule, (factors(0, *shape, 3, noise) + 10).astype(dtype)) == 3


@both_rules
@pytest.mark.parametrize("scale", [False, True])
def test_the_same_table_in_other_forms(rule, scale):
    def curve(X):
        return sp.PCA(rule, scale=scale).fit(X).rank_curve_

    X = np.round(8 * factors(0, 150, 12, 3))
    plain = curve(X)
    for same in (X * 1e-200, X * 1e150, X + 1e12, pd.DataFrame(X), np.insert(X, [0, 5], 7.0, axis=1)):
        assert_same_curve(curve(same), plain, 1e-6)
    for narrow in (np.int16, np.float32):
        assert_same_curve(curve(X.astype(narrow)), plain, 1e-3)


@both_rules
@pytest.mark.parametrize("shape", [(200, 50), (60, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("rank", [0, 3])
@pytest.mark.parametrize("copies", ["twice", "shuffled", "bootstrap", "one row"])
def test_copies_of_a_row_count_once(rule, shape, rank, copies, dtype):
    X, rng = factors(1, *shape, rank).astype(dtype), np.random.default_rng(0)
    once = np.arange(len(X))
    rows = {
        "twice": np.r_[once, once],
        "shuffled": rng.permutation(once.repeat(rng.integers(1, 6, len(X)))),
        "bootstrap": rng.choice(once, len(X)),
        "one row": np.r_[once, [7] * 300],
    }[copies]
    curve = sp.PCA(rule, n_jobs=3).fit(X[rows]).rank_curve_
    assert curve.rank == rank
    assert_same_curve(curve, sp.PCA(rule, n_jobs=1).fit(X[list(dict.fromkeys(rows))]).rank_curve_)


@both_rules
def test_copies_are_found_by_value_in_any_layout_and_type(rule):
    counts = np.round(factors(0, 200, 50, 3)) + 0.0
    twice = np.r_[counts, np.where(counts == 0, -0.0, counts)]
    for X in (twice, np.asfortranarray(twice), twice.astype(np.int8), twice.astype(np.float16), twice > 0):
        curve = sp.PCA(rule, scale=True).fit(X).rank_curve_
        assert_same_curve(curve, sp.PCA(rule, scale=True).fit(X[:200]).rank_curve_, 1e-3)


@both_rules
@pytest.mark.parametrize("traits", [0, 3])
@pytest.mark.parametrize("copies", [1, 2, 5, "bootstrap"])
def test_copies_among_rows_of_mostly_zeros(rule, traits, copies):
    """Chance repeats the rows with few ones, and not the others."""
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((2000, traits)).repeat(12, axis=1) if traits else 0
    X = signal + rng.standard_normal((2000, 36)) > (1.8 if traits else 1.3)
    assert (
        chosen(rule, rng.choice(X, len(X)) if copies == "bootstrap" else X.repeat(copies, axis=0)) == traits
    )


@both_rules
@pytest.mark.parametrize("levels", [2, 3])
def test_answers_that_are_equal_by_chance_all_count(rule, levels):
    """Every pattern of five answers occurs, so only how often shows the trait behind them."""
    rng = np.random.default_rng(0)
    answers = np.digitize(
        rng.standard_normal((5000, 1)) + rng.standard_normal((5000, 5)), [-0.5, 0.5][: levels - 1]
    )
    curve = sp.PCA(rule).fit(answers).rank_curve_
    assert curve.rank == 1
    assert_allclose(curve.shares[0], sp.PCA(1).fit(answers).explained_variance_ratio_[0])


@both_rules
def test_a_gap_after_copies_is_named_by_its_own_row(rule):
    X = np.r_[WINE, WINE]
    X[300, 2] = np.nan
    with pytest.raises(ValueError, match="row 300, column 2"):
        sp.PCA(rule).fit(X)


def test_a_column_that_one_row_moves():
    X = np.column_stack([factors(0, 200, 20, 3), np.arange(200) == 7])
    assert chosen("cv", X, scale=True) == 3


@both_rules
@pytest.mark.parametrize("shape", [(3000, 60), (80, 2000)], ids=["tall", "wide"])
def test_the_seed_alone_decides_the_bits(rule, shape, dtype):
    X = factors(0, *shape, 4).astype(dtype)
    one, three = (sp.PCA(rule, n_jobs=n_jobs, random_state=1).fit(X) for n_jobs in (1, 3))
    assert_same_curve(one.rank_curve_, three.rank_curve_)
    assert_array_equal(three.components_, sp.PCA(4, random_state=1).fit(X).components_)
    assert (
        sp.PCA(rule, random_state=2).fit(X).rank_curve_.thresholds[:4] != one.rank_curve_.thresholds[:4]
    ).all()


@both_rules
def test_the_curve_belongs_to_its_fit(rule, tmp_path):
    pca = sp.PCA(rule, scale=True).fit(WINE)
    assert pca.rank_curve_.rule == rule
    assert_same_curve(pickle.loads(pickle.dumps(pca)).rank_curve_, pca.rank_curve_)
    pca.save(tmp_path / "model")
    assert_same_curve(sp.load(tmp_path / "model").rank_curve_, pca.rank_curve_)
    assert not hasattr(pca.truncate(2), "rank_curve_")
    assert not hasattr(pca.set_params(n_components=pca.n_components_).fit(WINE), "rank_curve_")


@both_rules
def test_refusals_name_their_cause(rule):
    for model, X, cause in [
        (sp.PCA(rule), scipy.sparse.csr_array(WINE), "X is sparse"),
        (sp.PCA(rule), dask.array.from_array(WINE, chunks=(50, 13)), "Dask"),
        (sp.IncrementalPCA(rule), WINE, "IncrementalPCA"),
        (sp.TruncatedSVD(rule), WINE, "TruncatedSVD"),
    ]:
        with pytest.raises(ValueError, match=f"n_components='{rule}'.*{cause}"):
            model.fit(X)
    frame = pd.DataFrame(WINE).add_prefix("c")
    frame.iloc[100, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 100, column 2 \('c2'\)"):
        sp.PCA(rule).fit(frame)
    with pytest.raises(ValueError, match="X is empty"):
        sp.PCA(rule).fit(WINE[:0])


def test_cuda_is_refused(gpu):
    with pytest.raises(ValueError, match=r"n_components='cv'.*CUDA"):
        sp.PCA("cv", device="cuda").fit(WINE)


@pytest.mark.parametrize("copies", [1, 10])
def test_cv_needs_a_row_for_each_fold(copies):
    with pytest.raises(ValueError, match=r"at least 5 rows.*n_samples=4 without copies"):
        sp.PCA("cv").fit(WINE[:4].repeat(copies, axis=0))
