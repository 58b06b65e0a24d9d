"""Under a half-life, a column that stops varying becomes constant, and counts again once it moves."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from graded import in_batches, sensors
from numpy.testing import assert_allclose
from weighted import weighted_pca

import seraplot as sp

HALFLIFE, STUCK_FROM = 10, 1000

each_solver = pytest.mark.parametrize("solver", ["auto", "covariance", "full"])


def stuck(rows, value, dtype):
    """The last column holds the value for this many rows."""
    X = sensors(STUCK_FROM + rows, 4).astype(dtype)
    X[STUCK_FROM:, 3] = value
    return X


def forgetting(**parameters):
    return sp.IncrementalPCA(2, halflife=HALFLIFE, **{"scale": True} | parameters)


def assert_statistics(model, X, columns):
    """The variances, and the scores, T² and Q of the last rows, are those of these columns alone."""
    recent = X[-2000:, :columns]
    expected = weighted_pca(recent, 2, 0.5 ** (np.arange(len(recent))[::-1] / HALFLIFE), scale=True)
    rows = (recent[-20:] - expected.mean) * expected.gain
    scores = rows @ expected.axes.T
    tolerance = {"rtol": 1e-3, "atol": 1e-4} if X.dtype == np.float32 else {"rtol": 1e-7, "atol": 1e-9}
    assert_allclose(model.explained_variance_, expected.variances, **tolerance)
    assert_allclose(abs(model.transform(X[-20:])), abs(scores), **tolerance)
    assert_allclose(model.hotelling_t2(X[-20:]), (scores**2 / expected.variances).sum(axis=1), **tolerance)
    residuals = rows - scores @ expected.axes
    assert_allclose(model.reconstruction_error(X[-20:]), (residuals**2).sum(axis=1), **tolerance)


@each_solver
@pytest.mark.parametrize("value", [0, 1e-30, 5, 1e4])
@pytest.mark.parametrize("batches", [1, 25, 250])
def test_a_column_that_sticks_for_long_and_moves_again(batches, value, solver, dtype):
    X = stuck(24_000, value, dtype)
    model = in_batches(forgetting(svd_solver=solver), X, batches)
    assert (model.mean_[3], model.scale_[3]) == (X[-1, 3], 1)
    assert_statistics(model, X, columns=3)
    assert_statistics(model.partial_fit(X[:30]), np.r_[X, X[:30]], columns=4)


@each_solver
@pytest.mark.parametrize("held_as", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("parameters", [{}, {"scale": False, "whiten": True, "n_components": 4}], ids=str)
def test_results_are_finite_all_the_while(parameters, held_as, solver, dtype):
    X, model = stuck(12_000, 0, dtype), forgetting(svd_solver=solver).set_params(**parameters)
    stuck_and_moving = X[[-1, 0]]
    for batch in np.split(X, 130):
        model = pickle.loads(pickle.dumps(model.partial_fit(held_as(batch))))
        for method in (model.transform, model.hotelling_t2, model.reconstruction_error):
            assert np.isfinite(method(stuck_and_moving)).all()


@pytest.mark.parametrize("batches", [1, 2, 300])
@pytest.mark.parametrize("unit", [1e-20, 1, 1e10])
def test_a_column_counts_until_its_old_rows_weigh_eps_squared(unit, batches, dtype):
    halflives = -2 * int(np.log2(np.finfo(dtype).eps))
    for later, columns in [(-3, 4), (3, 3)]:
        X = stuck(HALFLIFE * (halflives + later), 0, dtype) * dtype(unit)
        assert_statistics(in_batches(forgetting(), X, batches), X, columns)


@each_solver
def test_a_column_that_depended_on_others(solver):
    X = stuck(3000, 0, np.float64)
    X[:STUCK_FROM, 3] = X[:STUCK_FROM, 0] + X[:STUCK_FROM, 1]
    X[:, 2] = X[:, 0] - X[:, 1]
    assert_statistics(in_batches(forgetting(svd_solver=solver), X, 7), X, columns=3)


@each_solver
@pytest.mark.parametrize("scale", [False, True])
def test_a_plant_that_has_stopped(scale, solver):
    X = np.r_[sensors(STUCK_FROM, 4), np.tile([0, 0, 1, 7], (20_000, 1))]
    model = in_batches(forgetting(svd_solver=solver, scale=scale), X, 30)
    assert (model.explained_variance_.tolist(), model.mean_.tolist()) == ([0, 0], [0, 0, 1, 7])


@pytest.mark.parametrize("rows", [300, 600, 900, 1500])
def test_a_column_that_recovers_from_a_wild_value_is_not_stuck(rows):
    X = sensors(STUCK_FROM + rows, 4).astype(np.float32)
    X[STUCK_FROM, 3] = 1e20
    assert_statistics(in_batches(forgetting(), X), X, columns=4)
