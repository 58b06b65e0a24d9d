"""What `IncrementalPCA` keeps of its rows: moments where they are enough, and nothing that is damaged."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from graded import exact_variances, in_batches, sensors
from numpy.testing import assert_allclose, assert_array_equal
from reference import gaussian, planted

import seraplot as sp


def state_of(model):
    return model.__getstate__()["_stream"]["rows"]


def one_hot(n=6000):
    return np.c_[np.eye(5)[np.arange(n) % 5], sensors(n), np.eye(3)[np.arange(n) // 7 % 3]]


def test_ordinary_rows_take_moments_alone():
    state = state_of(in_batches(sp.IncrementalPCA(), sensors(6000) * np.logspace(-6, 9, 10)))
    assert "factor" not in state
    assert state["replaced_columns"] == []


@pytest.mark.parametrize("held_as", [np.asarray, scipy.sparse.csr_array])
def test_dependent_columns_need_no_factor(held_as):
    X, model = one_hot(), sp.IncrementalPCA(None)
    for batch in np.split(X, 4):
        model.partial_fit(held_as(batch))
    assert "factor" not in state_of(model)
    assert state_of(model)["replaced_columns"] == [4, 17]
    assert_allclose(model.explained_variance_, [*exact_variances(X)[:16], 0, 0], rtol=1e-7)


def test_many_nearly_equal_columns_need_no_factor():
    X = gaussian(0, 6000, 1) + gaussian(1, 6000, 200) * np.logspace(-1, -3, 200)
    model = in_batches(sp.IncrementalPCA(None), X)
    assert "factor" not in state_of(model)
    assert_allclose(model.explained_variance_, exact_variances(X), rtol=1e-7)


@pytest.mark.parametrize("size", [1e-11, 1e-7, 1e-3, 10])
def test_a_later_batch_may_break_a_dependence(size):
    X = one_hot()
    X[4500:, 2] += size * gaussian(3, 1500)
    found = in_batches(sp.IncrementalPCA(17), X).explained_variance_
    assert_allclose(found, exact_variances(X)[:17], rtol=max(1e-7, 1e-14 / size))


@pytest.mark.parametrize("seed", range(12))
def test_a_stream_whose_nature_changes_keeps_the_promise(seed):
    rng = np.random.RandomState(seed)
    kinds = [
        lambda n: gaussian(seed, n, 8),
        lambda n: planted(n, 8, np.logspace(3, -4, 8), seed),
        lambda n: 1e5 * planted(n, 8, [1, 1], seed),
        lambda n: gaussian(seed, n, 8) + 1e6,
        lambda n: np.zeros((n, 8)),
    ]
    batches = [kinds[kind](rng.choice([20, 600, 1500])) for kind in (1, *rng.randint(5, size=4))]
    model = sp.IncrementalPCA(None)
    for batch in batches:
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    expected = np.sqrt(exact_variances(np.vstack(batches)))
    assert_allclose(np.sqrt(model.explained_variance_), expected, rtol=5e-8, atol=1e-14 * expected[0])


@pytest.mark.parametrize("look", [lambda model: model.explained_variance_, pickle.dumps])
def test_a_result_or_a_pickle_in_between_changes_no_later_bit(look):
    watched = sp.IncrementalPCA(3)
    for batch in np.array_split(one_hot(), 20):
        look(watched.partial_fit(batch))
    assert_array_equal(watched.components_, in_batches(sp.IncrementalPCA(3), one_hot(), 20).components_)


@pytest.mark.parametrize("rows", [1, 2, 10])
def test_a_stream_that_was_stored_after_a_few_rows_takes_moments_alone(rows):
    X = sensors(6000)
    model = in_batches(pickle.loads(pickle.dumps(sp.IncrementalPCA(None).partial_fit(X[:rows]))), X[rows:])
    assert "factor" not in state_of(model)
    assert state_of(model)["replaced_columns"] == []
    assert_allclose(model.explained_variance_, exact_variances(X), rtol=1e-7)


def assert_error_is_bounded(model, expected):
    assert np.abs(model.explained_variance_ / expected - 1).max() <= model.report_.error


MEANS = {
    "jump": lambda time: time > 0.4,
    "drift": lambda time: time,
    "there and back": lambda time: abs(time - 0.5) < 0.1,
    "wild first row": lambda time: time == 0,
}


@pytest.mark.parametrize("solver", ["auto", "full"])
@pytest.mark.parametrize("size", [1e3, 1e7])
@pytest.mark.parametrize("mean", MEANS)
def test_the_error_counts_the_gaps_between_the_means_of_batches(mean, size, solver):
    X = sensors(6000, 4) + size * MEANS[mean](np.linspace(0, 1, 6000))[:, None] * gaussian(5, 4) + 1e9
    model = in_batches(sp.IncrementalPCA(None, svd_solver=solver), X, 10)
    assert_error_is_bounded(model, exact_variances(X))
    assert_allclose(model.explained_variance_, exact_variances(X), rtol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "covariance", "full"])
@pytest.mark.parametrize("scale", [False, True])
def test_the_error_counts_the_rounding_of_many_joins(solver, scale):
    """The same term rounds the same way each time."""
    X, times = gaussian(0, 4, 2) + 3, 30_000
    part, model = (sp.IncrementalPCA(svd_solver=solver, scale=scale) for _ in range(2))
    part.fit(X)
    for _ in range(times):
        model.merge(part)
    assert_error_is_bounded(model, exact_variances(X, scale) * (1 if scale else 3 * times / (4 * times - 1)))


DAMAGE = {
    "shorter": lambda value: value[:-1],
    "narrower": lambda value: np.asarray(value)[..., :-1],
    "nan": lambda value: np.asarray(value) * np.nan,
    "text": lambda value: "x",
    "nothing": lambda value: None,
}


@pytest.mark.parametrize("solver", ["auto", "covariance", "full"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_state_is_refused_as_it_loads(solver, damage):
    X = one_hot()
    stored = sp.IncrementalPCA(svd_solver=solver).partial_fit(X[:-5]).partial_fit(X[-5:]).__getstate__()
    rows = stored["_stream"]["rows"]
    for key in {key for key in rows if np.ndim(rows[key]) and np.size(rows[key])}:
        damaged = stored | {"_stream": stored["_stream"] | {"rows": rows | {key: DAMAGE[damage](rows[key])}}}
        with pytest.raises(ValueError, match="damaged"):
            sp.IncrementalPCA().__setstate__(damaged)


@pytest.mark.parametrize(
    "change",
    [
        {"rows": 0},
        {"rows": -1},
        {"features": 3},
        {"halflife": 5.0},
        {"longest_sum": np.nan},
        {"svd_solver": "full"},
        {"replaced_columns": [4, 99]},
    ],
)
def test_an_inconsistent_state_is_refused(change):
    stored = sp.IncrementalPCA().fit(one_hot()).__getstate__()
    stored["_stream"]["rows"] |= change
    with pytest.raises(ValueError, match="damaged"):
        sp.IncrementalPCA().__setstate__(stored)
