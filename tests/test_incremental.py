"""IncrementalPCA gives what PCA gives on all the rows, however they arrive."""

import copy
import pickle
import pickletools
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import (
    ROUNDING,
    Oracle,
    assert_close,
    assert_right_vectors,
    assert_same_model,
    decaying,
    gaussian,
    planted,
    sparse_gaussian,
)
from sklearn.base import clone
from sklearn.utils import estimator_checks

import seraplot as sp

each_solver = pytest.mark.parametrize("solver", ["auto", "covariance", "full"])


def streamed(X, size, k=5, **parameters):
    model = sp.IncrementalPCA(k, **parameters)
    for start in range(0, X.shape[0], size):
        model.partial_fit(X[start : start + size])
    return model


def assert_like_pca(model, X, tolerance=1e-9):
    whole = sp.PCA(model.n_components, model.whiten, scale=model.scale, svd_solver="full").fit(X)
    assert model.n_samples_seen_ == model.n_samples_ == X.shape[0]
    assert model.components_.dtype == whole.components_.dtype
    assert_same_model(model, whole, tolerance)
    assert_close(model.mean_, whole.mean_, tolerance)
    assert_close(model.scale_, whole.scale_, tolerance)
    assert_allclose(model.noise_variance_, whole.noise_variance_, rtol=100 * tolerance)
    return whole


@each_solver
@pytest.mark.parametrize("size", [1, 7, 511, 512, 1500, 2600])
def test_any_batch_size_gives_lapacks_answer(solver, size, dtype):
    X = decaying(2600, 24, dtype)
    model = streamed(X, size, svd_solver=solver)
    assert_right_vectors(model.singular_values_, model.components_, Oracle(X), 5)
    assert_like_pca(model, X, ROUNDING[X.dtype.name])
    assert model.solver_ == solver.replace("auto", "covariance")


@each_solver
@pytest.mark.parametrize("k", [0, 3, 0.9, "mle", None])
@pytest.mark.parametrize("scale", [False, True])
def test_every_kind_of_rank(solver, k, scale):
    X = decaying(1400, 12) * np.geomspace(1, 5, 12)
    assert_like_pca(streamed(X, 600, k, svd_solver=solver, scale=scale), X)


STREAMS = {
    "flat": lambda: gaussian(0, 3000, 16),
    "sorted": lambda: np.sort(decaying(3000, 16), axis=0),
    "drifting": lambda: decaying(3000, 16) + np.linspace(0, 300, 3000)[:, None] * gaussian(1, 16),
    "huge means": lambda: decaying(3000, 16) + 1e11,
    "constant at first": lambda: decaying(3000, 16) * (np.arange(3000) > 2000)[:, None],
    "tiny column": lambda: decaying(3000, 16) * np.r_[1e-200, np.ones(15)],
    "huge": lambda: decaying(3000, 16) * 1e110,
    "tiny": lambda: decaying(3000, 16) * 1e-110,
}


@each_solver
@pytest.mark.parametrize("size", [1, 700])
@pytest.mark.parametrize("name", STREAMS)
def test_hard_streams(name, size, solver):
    X = STREAMS[name]()
    model = streamed(X, size, svd_solver=solver)
    assert_allclose(model.singular_values_, Oracle(X).s[:5], rtol=1e-8)


def test_a_wild_first_batch_does_not_hide_small_components():
    X = gaussian(0, 100_000, 4)
    X[0, 0] = 3e8
    model = sp.IncrementalPCA(4).merge(sp.IncrementalPCA(1).fit(X[:1])).partial_fit(X[1:])
    assert_allclose(model.singular_values_, Oracle(X).s, rtol=1e-3)


def test_full_solver_resolves_what_the_covariance_cannot():
    X = planted(2000, 8, np.geomspace(1, 1e-11, 8))
    assert_allclose(streamed(X, 600, 8, svd_solver="full").singular_values_, Oracle(X).s, rtol=1e-4)
    assert_allclose(streamed(X, 600, 8).singular_values_, Oracle(X).s, rtol=1e-4)
    assert streamed(X, 600, 8, svd_solver="covariance").singular_values_[-1] == 0


@each_solver
def test_constant_and_wide_streams_are_finite(solver):
    constant = streamed(np.full((1300, 4), 0.1), 600, 2, svd_solver=solver, scale=True)
    assert_array_equal(constant.explained_variance_ratio_, [0, 0])
    assert_array_equal(constant.scale_, np.ones(4))
    X = decaying(10, 40)
    wide = streamed(X, 3, None, svd_solver=solver)
    assert_close(wide.singular_values_, Oracle(X).s, 1e-9)
    assert (wide.singular_values_[-1], wide.noise_variance_) == (0, 0)


@each_solver
def test_batches_of_mixed_kinds(solver):
    X = np.round(8 * sparse_gaussian(0, 2400, 15, 0.3).toarray() * np.arange(1, 16))
    kinds = [scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array, pd.DataFrame]
    kinds += [np.ndarray.tolist, np.asfortranarray, np.int16, scipy.sparse.csc_array]
    model = sp.IncrementalPCA(4, svd_solver=solver)
    for kind, (start, stop) in zip(kinds, pairwise([0, 1, 30, 700, 900, 905, 1600, 1700, 2400]), strict=True):
        model.partial_fit(kind(X[start:stop]))
    assert_like_pca(model, X)


def test_the_model_is_float32_only_if_every_batch_is():
    X = decaying(40, 6, np.float32)
    model = streamed(X, 10)
    assert model.components_.dtype == np.float32
    assert model.partial_fit(X.astype(np.float64)).components_.dtype == np.float64


def test_a_batch_may_be_overwritten_afterwards():
    X, model, batch = decaying(60, 6), sp.IncrementalPCA(3), np.empty((20, 6))
    for part in np.split(X, 3):
        batch[:] = part
        model.partial_fit(batch)
    assert_like_pca(model, X)


def test_fitted_methods_are_those_of_pca():
    X = decaying(900, 10)
    model = streamed(X, 100, 3, whiten=True, scale=True)
    whole = assert_like_pca(model, X)
    for method in ("transform", "score_samples", "score", "hotelling_t2", "reconstruction_error"):
        assert_close(getattr(model, method)(X), getattr(whole, method)(X), 1e-8)
    assert_close(model.control_limits(X), whole.control_limits(X), 1e-8)
    assert_close(model.inverse_transform(X[:, :3]), whole.inverse_transform(X[:, :3]), 1e-8)
    assert_close(model.get_precision(), whole.get_precision(), 1e-8)
    assert_close(model.loadings_, whole.loadings_, 1e-8)
    assert repr(model.summary()) == repr(whole.summary())


def test_fit_starts_again_and_partial_fit_goes_on():
    X = decaying(900, 10)
    model = sp.IncrementalPCA(3).partial_fit(gaussian(0, 5, 4))
    assert_array_equal(model.fit_transform(X[:600]), model.transform(X[:600]))
    assert_like_pca(model.partial_fit(X[600:]), X)


def test_a_result_is_solved_once_and_only_when_needed():
    X = decaying(50, 8)
    model = sp.IncrementalPCA(5).partial_fit(X[:2])
    first = model.partial_fit(X[2:]).components_
    assert model.components_ is first
    assert_like_pca(model.set_params(n_components=2, scale=True), X)


@pytest.mark.parametrize(("k", "needed"), [(5, 5), ("mle", 8)])
def test_a_model_with_too_few_rows_is_not_fitted_yet(k, needed):
    X = decaying(50, 8)
    model = sp.IncrementalPCA(k).partial_fit(X[:2])
    assert not hasattr(model, "components_")
    assert not hasattr(model, "loadings_")
    with pytest.raises(ValueError, match=rf"not fitted.* seen 2 row.* n_components={k!r} needs {needed}"):
        model.transform(X)
    assert hasattr(model.partial_fit(X[2:needed]), "components_")


def test_an_unfitted_model_has_no_results():
    model = sp.IncrementalPCA()
    assert not any(hasattr(model, name) for name in ("components_", "n_samples_seen_", "loadings_", "other"))
    with pytest.raises(ValueError, match="not fitted"):
        model.transform([[1, 2]])


@each_solver
@pytest.mark.parametrize("rows", [6, 600])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "NaN at row 4, column 2"),
        (-np.inf, "infinity at row 4, column 2"),
        (1e200, "1e200 in column 2"),
    ],
)
def test_a_bad_batch_changes_nothing(solver, rows, kind, value, message):
    model, bad = streamed(decaying(1000, 6), 550, svd_solver=solver), gaussian(0, rows, 6)
    bad[4, 2] = value
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(kind(bad))
    with pytest.raises(ValueError, match=message):
        model.fit(kind(bad))
    assert pickle.dumps(model) == before


def test_a_bad_first_batch_leaves_the_model_unfitted():
    model = sp.IncrementalPCA()
    with pytest.raises(ValueError, match=r"NaN at row 0, column 1 \('b'\)"):
        model.partial_fit(pd.DataFrame({"a": [1.0], "b": [np.nan]}))
    assert pickle.dumps(model) == pickle.dumps(sp.IncrementalPCA())


def test_batches_must_match():
    frame = pd.DataFrame(decaying(20, 3), columns=list("abc"))
    model = sp.IncrementalPCA().partial_fit(frame).partial_fit(frame)
    assert model.feature_names_in_.tolist() == list("abc")
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(frame[list("bac")])
    with pytest.raises(ValueError, match="X has 2 features, but IncrementalPCA is expecting 3"):
        model.partial_fit(np.ones((4, 2)))
    with pytest.raises(ValueError, match="0 sample"):
        model.partial_fit(frame[:0])
    with pytest.raises(ValueError, match="svd_solver='auto' cannot be joined"):
        model.set_params(svd_solver="full").partial_fit(frame)
    assert model.n_samples_seen_ == 40


def by_partial_fit(batches):
    model = sp.IncrementalPCA()
    for batch in batches:
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    return model


def by_merge(batches):
    return reduce(sp.IncrementalPCA.merge, (sp.IncrementalPCA().fit(batch) for batch in batches))


@pytest.mark.parametrize("fit", [by_partial_fit, by_merge, lambda rows: sp.IncrementalPCA().fit(iter(rows))])
@pytest.mark.parametrize("unnamed", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("names", [["a", "b", "c"], [400, 500, 600]])
def test_the_first_names_of_a_stream_hold_for_later_rows(fit, unnamed, names):
    X = decaying(20, 3)
    frame = pd.DataFrame(X, columns=names)
    with pytest.warns(UserWarning, match="feature names"):
        model = fit([unnamed(X), frame, X, frame])
    assert_allclose(model.mean_, X.mean(axis=0))
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[names[::-1]])
    with pytest.warns(UserWarning, match="feature names"), pytest.raises(ValueError, match="same order"):
        fit([unnamed(X), frame, frame[names[::-1]]])


def test_a_refused_batch_leaves_no_names():
    model = sp.IncrementalPCA().partial_fit(decaying(20, 2))
    with pytest.warns(UserWarning, match="feature names"), pytest.raises(ValueError, match="NaN"):
        model.partial_fit(pd.DataFrame({"a": [1.0], "b": [np.nan]}))
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"n_components": 4}, ValueError, "n_components=4 must be between 0 and n_features=3"),
        ({"n_components": 1.5}, ValueError, "fraction"),
        ({"svd_solver": "krylov"}, ValueError, "'covariance' or 'full'"),
        ({"svd_solver": "foo"}, ValueError, "must be 'auto', 'covariance' or 'full' .* not 'foo'$"),
        ({"scale": "yes"}, TypeError, "scale"),
        ({"whiten": "yes"}, TypeError, "whiten must be True or False"),
        ({"batch_size": 0}, ValueError, "batch_size=0"),
        ({"batch_size": 2.5}, TypeError, "batch_size"),
    ],
)
def test_bad_parameters_are_refused_by_the_first_batch(parameters, error, message):
    with pytest.raises(error, match=message):
        sp.IncrementalPCA(**parameters).partial_fit([[1, 2, 3]])


def test_too_wide_a_stream_is_refused_at_once():
    with pytest.raises(ValueError, match=r"16385 features.*at most 16384; give PCA\.fit"):
        sp.IncrementalPCA().partial_fit(scipy.sparse.csr_array((1, 16_385)))


@pytest.mark.parametrize(("units", "scale"), [(1e-200, False), ([1, 1, 1e-200], True)])
def test_a_spread_whose_squares_vanish_is_refused(units, scale):
    with pytest.raises(ValueError, match="vary by less than 1e-120"):
        sp.IncrementalPCA(scale=scale).fit(decaying(20, 3) * units)


@each_solver
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_same_bits_and_resumes(solver, duplicate):
    X = decaying(2000, 9)
    original = streamed(X[:1300], 100, svd_solver=solver)
    resumed = duplicate(original)
    assert_array_equal(resumed.components_, original.components_)
    for start in range(1300, 2000, 100):
        resumed.partial_fit(X[start : start + 100])
    assert_like_pca(resumed, X)
    assert_like_pca(original, X[:1300])


def test_a_pickle_names_nothing_but_the_class_and_numpy():
    stored = pickle.dumps(streamed(decaying(1300, 9), 600), protocol=3)
    names = {name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
    assert {name for name in names if not name.startswith("numpy")} == {
        "seraplot._incremental IncrementalPCA"
    }


def test_a_stored_state_need_not_be_aligned():
    X, model = decaying(40, 6), sp.IncrementalPCA()
    state = streamed(X, 10).__getstate__()
    records = np.zeros((6, 6), [("flag", np.uint8), ("value", X.dtype)])
    records["value"] = state["_stream"]["rows"]["gram"]
    state["_stream"]["rows"]["gram"] = records["value"]
    model.__setstate__(state)
    assert_like_pca(model, X)


def test_the_first_stored_format_loads():
    """The rows (2, 1) and (4, 2) in the summary, and (6, 3) waiting."""
    moments = (2, np.array([2.0, 1]), np.array([1, 0.5]), np.array([[2, 1], [1, 0.5]]))
    rows = {"svd_solver": "covariance", "summary": (moments, None, np.array([1.5, 0.75]))}
    rows |= {"waiting": np.array([[6.0, 3]]), "float_bytes": 8, "all_single": False}
    seen = {"n_samples_seen_": 3, "n_features_in_": 2, "_column_labels": None, "_format_version": 1}
    model = sp.IncrementalPCA(1)
    model.__setstate__(seen | {"_stream": {"rows": rows, "last": ("", {})}})
    assert_allclose(model.explained_variance_, [5])
    assert_allclose(model.mean_, [4, 2])


@each_solver
def test_merge_joins_different_rows(solver):
    X = np.sort(decaying(2000, 9), axis=0)
    parts = [streamed(part, 250, svd_solver=solver) for part in np.split(X, [3, 1400])]
    total = sp.IncrementalPCA(5, svd_solver=solver)
    for part in [*parts, sp.IncrementalPCA()]:
        assert total.merge(part) is total
    assert_like_pca(total, X)
    assert_like_pca(parts[1], X[3:1400])


def test_merge_refuses_what_does_not_match():
    frame = pd.DataFrame(decaying(20, 3), columns=list("abc"))
    model = sp.IncrementalPCA().fit(frame)
    for other, message in [
        (model, "itself"),
        (sp.IncrementalPCA().fit(frame[list("cba")]), "same order"),
        (sp.IncrementalPCA().fit(decaying(20, 4)), "4 features"),
        (sp.IncrementalPCA(svd_solver="full").fit(frame), "cannot be joined"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.merge(other)
    with pytest.raises(TypeError, match="not PCA"):
        model.merge(sp.PCA().fit(frame))
    assert model.n_samples_seen_ == 20


@pytest.mark.parametrize("method", ["partial_fit", "merge"])
def test_threads_may_feed_a_model_from_its_first_batch(method):
    X = decaying(24_000, 30)
    batches, together = np.split(X, 8), threading.Barrier(8)
    if method == "merge":
        batches = [sp.IncrementalPCA().fit(batch) for batch in batches]

    def feed(model, batch):
        together.wait()
        getattr(model, method)(batch)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(20):
            model = sp.IncrementalPCA(5)
            list(pool.map(feed, [model] * 8, batches))
            assert model.n_samples_seen_ == len(X)
    assert_like_pca(pickle.loads(pickle.dumps(model)), X)
    assert vars(clone(model)) == vars(sp.IncrementalPCA(5))


@each_solver
def test_check_estimator(solver):
    model = sp.IncrementalPCA(svd_solver=solver)
    results = estimator_checks.check_estimator(model, on_skip=None, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    estimator_checks.check_dataframe_column_names_consistency("IncrementalPCA", model)
