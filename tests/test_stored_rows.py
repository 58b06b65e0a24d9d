"""Neither a pickle nor a file holds training rows."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from graded import in_batches, merged, sensors
from numpy.testing import assert_allclose
from pickles.make import ROWS_SEEN, rows
from reference import gaussian, planted

import seraplot as sp

TESTS = Path(__file__).parent
FIXTURES = sorted(
    [*TESTS.glob("pickles/*/incremental_*.pkl"), *TESTS.glob("saved/*/incremental_*.safetensors")]
)

each_solver = pytest.mark.parametrize("solver", ["auto", "covariance", "full"])


def assert_holds_no_value_of(X, model, folder):
    model.save(folder / "model")
    stored = pickle.dumps(model) + (folder / "model").read_bytes()
    at_any_offset = np.ndarray(len(stored) - 7, np.uint64, stored, strides=1)
    assert not np.isin(X.astype(np.float64).view(np.uint64), at_any_offset).any()


def state_of(model):
    return model.__getstate__()["_stream"]["rows"]


@each_solver
@pytest.mark.parametrize("halflife", [None, 100])
@pytest.mark.parametrize("held_as", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("n", "batches"), [(3, 3), (40, 1), (900, 1), (900, 30), (2500, 50)])
def test_a_stream(n, batches, held_as, halflife, solver, dtype, tmp_path):
    X, model = sensors(n, 6).astype(dtype), sp.IncrementalPCA(svd_solver=solver, halflife=halflife)
    for batch in np.split(X, batches):
        model.partial_fit(held_as(batch))
    assert_holds_no_value_of(X, model, tmp_path)


@each_solver
@pytest.mark.parametrize("first", [1, 10, 99])
def test_a_result_for_fewer_rows_is_not_stored(first, solver, tmp_path):
    """The mean of one row is that row, and two means that are one row apart give it away."""
    X, model = sensors(100, 6), sp.IncrementalPCA(1, svd_solver=solver)
    earlier_mean = model.partial_fit(X[:first]).mean_
    assert_holds_no_value_of(earlier_mean, model.partial_fit(X[first:]), tmp_path)
    assert_allclose(pickle.loads(pickle.dumps(model)).mean_, X.mean(axis=0))


@each_solver
@pytest.mark.parametrize(
    "derive",
    [
        lambda model: model.truncate(1),
        copy.copy,
        copy.deepcopy,
        lambda model: sp.IncrementalPCA(svd_solver=model.svd_solver).merge(model),
    ],
    ids=["truncate", "copy", "deepcopy", "merge"],
)
def test_a_model_that_is_made_from_a_stream(derive, solver, tmp_path):
    X = sensors(1300, 6)
    assert_holds_no_value_of(X, derive(in_batches(sp.IncrementalPCA(svd_solver=solver), X, 13)), tmp_path)


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}-{file.name}")
def test_a_model_of_any_release_that_is_stored_again(file, tmp_path):
    model = pickle.loads(file.read_bytes()) if file.suffix == ".pkl" else sp.load(file)
    assert_holds_no_value_of(rows()[:ROWS_SEEN], model, tmp_path)


@pytest.mark.parametrize("kind", [sp.PCA, sp.TruncatedSVD])
@pytest.mark.parametrize("n", [3, 900])
def test_the_other_estimators(kind, n, dtype, tmp_path):
    X = sensors(n, 6).astype(dtype)
    assert_holds_no_value_of(X, kind().fit(X), tmp_path)


@pytest.mark.parametrize("n", [40, 900])
def test_the_state_does_not_tell_which_row_the_sums_were_taken_about(n):
    """In sorted data that origin is a whole row, and `n (origin - mean)²` adds to the exposure."""
    X = np.sort(sensors(n, 6), axis=0)
    state = state_of(sp.IncrementalPCA().fit(X))
    distances = np.sqrt((state["exposure"] - state["squares"]) / n)
    assert not np.isclose(abs(X - X.mean(axis=0)), distances, rtol=1e-7, atol=0).any()


def test_a_last_row_has_no_matrix_of_its_own():
    X = planted(2000, 8, np.logspace(3, -9, 8))
    model = merged(2, X)
    assert "gram" not in state_of(model)
    state = state_of(model.partial_fit(row := gaussian(0, 1, 8)))
    assert "gram" not in state
    assert_allclose(state["factor"].T @ state["factor"], 2000 * np.cov(np.r_[X, row].T), atol=1e-8)
