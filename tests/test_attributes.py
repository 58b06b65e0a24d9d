"""The attributes are the model: methods use them as they stand."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import as_float64, assert_close, decaying, gaussian
from sklearn import decomposition

import seraplot as sp

X = decaying(80, 6)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
both_pcas = pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA])
all_kinds = pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA, sp.TruncatedSVD])

# Each use of a model that whitens, and the attributes that it needs beside `components_`.
USES = {
    "transform": (lambda m: m.transform(X), "mean_ explained_variance_"),
    "inverse": (lambda m: m.inverse_transform(X[:, :3]), "mean_ explained_variance_"),
    "likelihood": (lambda m: m.score_samples(X), "mean_ explained_variance_ noise_variance_"),
    "covariance": (lambda m: m.get_covariance(), "explained_variance_ noise_variance_"),
    "precision": (lambda m: m.get_precision(), "explained_variance_ noise_variance_"),
    "t2": (lambda m: m.hotelling_t2(X), "mean_ explained_variance_"),
    "q": (lambda m: m.reconstruction_error(X), "mean_"),
    "limits": (lambda m: m.control_limits(X), "mean_ explained_variance_ n_samples_"),
    "loadings": (lambda m: m.loadings_, "explained_variance_"),
    "summary": (
        lambda m: [row[1:4] for row in m.summary().rows],
        "explained_variance_ explained_variance_ratio_",
    ),
    "names": (lambda m: [len(m.get_feature_names_out(list("abcdef")))], ""),
}


def rebuilt(model, source, names):
    for name in names:
        setattr(model, name, np.asarray(getattr(source, name)).tolist())
    return model


@both_pcas
@pytest.mark.parametrize("use", USES)
def test_a_model_rebuilt_from_lists_needs_only_what_it_uses(use, kind):
    (call, needs), fitted = USES[use], kind(3, whiten=True).fit(X)
    names = {"components_", *needs.split()}
    model = pickle.loads(pickle.dumps(rebuilt(kind(whiten=True), fitted, names)))
    assert_allclose(call(model), call(fitted), rtol=1e-12)
    for name in names:
        with pytest.raises(AttributeError, match=rf"\b{name}\b"):
            call(rebuilt(kind(whiten=True), fitted, names - {name}))


@all_kinds
def test_sliced_attributes_are_the_smaller_model(kind):
    model, smaller = kind(4).fit(X), kind(2).fit(X)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_"):
        setattr(model, name, getattr(model, name)[:2].tolist())
    assert_close(model.transform(X), smaller.transform(X), 1e-9)
    assert_close(model.inverse_transform(X[:, :2]), smaller.inverse_transform(X[:, :2]), 1e-9)
    assert repr(model.summary()) == repr(smaller.summary())
    assert_array_equal(model.get_feature_names_out(), smaller.get_feature_names_out())


def test_sliced_columns():
    model = sp.PCA(2).fit(FRAME)
    model.components_, model.mean_ = model.components_[:, :4], model.mean_[:4]
    with pytest.raises(ValueError, match="feature_names_in_ has 6 values, but components_ has 4 columns"):
        model.transform(FRAME.iloc[:, :4])
    model.feature_names_in_ = model.feature_names_in_[:4]
    assert_close(model.transform(FRAME.iloc[:, :4]), (X[:, :4] - model.mean_) @ model.components_.T, 1e-12)


@both_pcas
def test_assigned_attributes_act_as_in_scikit_learn(kind):
    ours, theirs = kind(3).fit(X), decomposition.PCA(3).fit(X)
    for model in (ours, theirs):
        model.components_ = np.linalg.qr(gaussian(0, 6, 3))[0].T
        model.mean_, model.explained_variance_, model.noise_variance_ = X[0], np.array([2.0, 9, 4]), 0.5
    for use in ("likelihood", "covariance", "precision"):
        assert_close(USES[use][0](ours), USES[use][0](theirs), 1e-10)
    ours.whiten = theirs.whiten = True
    for use in ("transform", "inverse"):
        assert_close(USES[use][0](ours), USES[use][0](theirs), 1e-10)
    assert_close(ours.hotelling_t2(X), (theirs.transform(X) ** 2).sum(axis=1), 1e-10)
    assert_close(ours.loadings_, theirs.components_.T * np.sqrt([2, 9, 4]), 1e-12)


@both_pcas
def test_scale_can_be_assigned_or_deleted(kind):
    model = kind(3, scale=True).fit(X)
    model.scale_ = [1, 2, 3, 4, 5, 6]
    assert_close(model.transform(X), (X - model.mean_) / model.scale_ @ model.components_.T, 1e-12)
    del model.scale_
    assert_close(model.transform(X), (X - model.mean_) @ model.components_.T, 1e-12)
    del model.mean_
    with pytest.raises(AttributeError, match="needs mean_"):
        model.transform(X)
    assert_allclose(model.fit(X).scale_, X.std(axis=0, ddof=1))


@pytest.mark.filterwarnings("ignore:the variance of X overflows")
@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("float32", unit) for unit in (1e25, 1e-21, 1e-25)]
    + [("float64", unit) for unit in (1e170, 1e-160, 1e-170)],
)
def test_whitening_where_the_variances_leave_the_float_type(dtype, unit):
    rows = (X * unit).astype(dtype)
    model = sp.PCA(3, whiten=True).fit(rows)
    assert_allclose(as_float64(model.transform(rows)).std(axis=0, ddof=1), 1, rtol=1e-4)
    model.explained_variance_ = np.ones(3)
    assert_allclose(
        (as_float64(model.transform(rows)) / unit).var(axis=0, ddof=1),
        sp.PCA(3).fit(X).explained_variance_,
        rtol=1e-4,
    )


def test_a_variance_set_to_zero_is_a_null_direction():
    model = sp.PCA(3, whiten=True).fit(X)
    model.explained_variance_[1] = 0
    assert_allclose(model.transform(X).std(axis=0, ddof=1), [1, 0, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("explained_variance_", [1, -1, 1]),
        ("explained_variance_", [1, np.nan, 1]),
        ("explained_variance_", [1, np.inf, 1]),
        ("mean_", [np.nan] * 6),
        ("mean_", list("abcdef")),
        ("scale_", [0] * 6),
        ("noise_variance_", -1),
        ("components_", gaussian(0, 3, 6)),
    ],
)
def test_an_unusable_attribute_is_named(name, value):
    model = sp.PCA(3).fit(X)
    setattr(model, name, value)
    with pytest.raises((ValueError, TypeError), match=name):
        model.score(X)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_q_needs_axes_that_project(layout):
    model = sp.PCA(3).fit(X)
    model.components_[2] = 0
    assert_allclose(model.reconstruction_error(layout(X)), sp.PCA(2).fit(X).reconstruction_error(X))
    model.components_ *= 2
    with pytest.raises(ValueError, match="components_ must be orthonormal"):
        model.reconstruction_error(layout(X))


@all_kinds
@pytest.mark.parametrize("rows", [X, FRAME], ids=["array", "frame"])
def test_feature_names_can_be_assigned_and_deleted(kind, rows):
    model, renamed = kind().fit(rows), FRAME.rename(columns=str.upper)
    expected = model.transform(rows)
    model.feature_names_in_ = list(renamed)
    assert_close(model.transform(renamed), expected, 1e-12)
    assert {name for name, _ in model.summary(6).rows[0].features} == set(renamed)
    with pytest.raises(ValueError, match="should match"):
        model.transform(FRAME)
    del model.feature_names_in_
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.transform(FRAME)


def test_later_batches_follow_assigned_names():
    model, renamed = sp.IncrementalPCA().fit(FRAME), FRAME.rename(columns=str.upper)
    model.feature_names_in_ = list(renamed)
    assert list(model.partial_fit(renamed).feature_names_in_) == list(renamed)
    with pytest.raises(ValueError, match="should match"):
        model.merge(sp.IncrementalPCA().fit(FRAME))


def test_a_rebuilt_stream_is_not_dropped_for_the_next_batch():
    model = rebuilt(sp.IncrementalPCA(), sp.PCA().fit(X), ["components_", "mean_"])
    for call in (lambda: model.partial_fit(X), lambda: sp.IncrementalPCA().merge(model)):
        with pytest.raises(ValueError, match="has seen no rows"):
            call()
    assert model.fit(X).n_samples_seen_ == len(X)


@all_kinds
def test_plots_of_a_rebuilt_model(kind):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    fitted = kind().fit(X)
    names = ["components_", "explained_variance_", "explained_variance_ratio_"]
    model = rebuilt(kind(), fitted, names)
    bars = [sp.plot.loadings(source, ax=figure.add_subplot()).patches for source in (model, fitted)]
    assert_allclose(*([bar.get_width() for bar in group] for group in bars))
    with pytest.raises(AttributeError, match="explained_variance_ratio_"):
        sp.plot.scree(rebuilt(kind(), fitted, names[:2]), ax=figure.add_subplot())


@both_pcas
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("dtype", "mean", "promise"), [("float32", 3e5, 1e-4), ("float64", 1e13, 1e-7)])
def test_scores_are_centred_though_the_mean_is_rounded(dtype, mean, promise, scale, layout, kind):
    rows = (gaussian(0, 500, 4) * [4, 3, 2, 1] + mean).astype(dtype)
    model = kind(3, whiten=True, scale=scale).fit(layout(rows))
    scores = as_float64(model.transform(layout(rows)))
    assert_allclose(scores.mean(axis=0), 0, atol=promise)
    assert_allclose(as_float64(model.hotelling_t2(layout(rows))), (scores**2).sum(axis=1), atol=30 * promise)
    model.mean_ = rows[0]
    assert_allclose(model.transform(rows[:1]), 0, atol=promise)


def from_format_1(model, **assigned):
    """The model as format 1 stored it, after assignments."""
    state = model.__getstate__() | {"_format_version": 1, "_column_labels": list(FRAME)} | assigned
    state.pop("_exact_mean", None)
    if stream := state.get("_stream"):
        rows = {"svd_solver": "auto", "summary": None, "waiting": FRAME.to_numpy()}
        state["_stream"] = stream | {"rows": rows | {"float_bytes": 8, "all_single": False}}
    loaded = type(model).__new__(type(model))
    loaded.__setstate__(state)
    return loaded


@both_pcas
def test_format_1_keeps_its_scores_whatever_was_assigned(kind):
    model = kind(3, whiten=True).fit(FRAME)
    scores = model.transform(FRAME)
    with pytest.warns(UserWarning, match="assigned explained_variance_ and feature_names_in_"):
        loaded = from_format_1(model, explained_variance_=np.ones(3), feature_names_in_=list("uvwxyz"))
    assert_array_equal(loaded.transform(FRAME), scores)
    doubled = 2 * model.singular_values_
    loaded = from_format_1(model, singular_values_=doubled, explained_variance_=doubled**2 / 79)
    assert_allclose(loaded.transform(FRAME), scores / 2)


@pytest.mark.filterwarnings("ignore:the variance of X overflows")
@pytest.mark.parametrize("unit", [1, 1e25, 1e-21])
def test_format_1_keeps_fitted_variances_to_the_bit(unit):
    model = sp.PCA(3).fit((FRAME * unit).astype("float32"))
    assert from_format_1(model).explained_variance_ is model.explained_variance_
