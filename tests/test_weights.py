"""Weights of rows and columns, and divisors, against NumPy and by their identities."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from weighted import HOLDERS, assert_model, some_weights, table, weighted_pca

import seraplot as sp

ESTIMATORS = [sp.PCA, sp.TruncatedSVD, sp.IncrementalPCA]
SOLVERS = ["auto", "covariance", "full", "krylov"]
SHAPES = [(300, 20), (30, 150)]


def spoiled(X, w, feature_weight):
    """What must never be looked at holds the worst values."""
    X = X.copy()
    X[w == 0] = np.resize([np.nan, np.inf, -1e30], X.shape[1])
    X[:, feature_weight == 0] = np.resize([np.inf, np.nan, 1e30], (len(X), 1))
    return X


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("zeros", [False, True])
def test_every_solver_and_input_gives_numpys_answer(holder, shape, zeros, dtype, tmp_path):
    w, columns = some_weights(shape[0], zeros), some_weights(shape[1], zeros, seed=2)
    X = spoiled(table(*shape, dtype), w, columns)
    data = HOLDERS[holder](X, tmp_path)
    for solver, scale in zip(SOLVERS, [True, False, True, False], strict=True):
        model = sp.PCA(3, svd_solver=solver, scale=scale).fit(data, None, w, columns)
        assert_model(model, weighted_pca(X, 3, w, columns, scale))
    assert_model(
        sp.PCA(3, svd_solver="krylov").fit(data, None, w, columns > 0), weighted_pca(X, 3, w, columns > 0)
    )
    assert_model(sp.IncrementalPCA(3).fit(data, None, w, columns), weighted_pca(X, 3, w, columns))
    rough = sp.PCA(3, svd_solver="randomized").fit(data, None, w, columns)
    assert_allclose(rough.explained_variance_, weighted_pca(X, 3, w, columns).variances, 1e-3)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(9000, 3), (3000, 300), (150, 3000)])
@pytest.mark.parametrize("solver", ["auto", "covariance", "krylov"])
def test_row_weights_alone(order, shape, solver, dtype):
    X, w = np.asarray(table(*shape, dtype) - 3, order=order), some_weights(shape[0], zeros=False)
    assert_model(sp.PCA(2, svd_solver=solver).fit(X, sample_weight=w), weighted_pca(X, 2, w))


def test_int16_products_take_weights_and_give_the_same_bits_on_any_threads():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(40_000, 200)).astype(np.float32) * np.linspace(1, 2, 200, dtype=np.float32)
    w = some_weights(len(X)) * X[:, -1]
    one, many = (sp.PCA(5, svd_solver="covariance", n_jobs=jobs).fit(X, sample_weight=w) for jobs in (1, 5))
    expected = np.linalg.eigvalsh(np.cov(X.T, aweights=w, ddof=0) * w.sum() / (w.sum() - 1))[::-1]
    assert_allclose(one.explained_variance_, expected[:5], 1e-4)
    assert_array_equal(one.components_, many.components_)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_on_a_gpu(shape, solver, dtype, gpu):
    w, columns = some_weights(shape[0]), some_weights(shape[1], seed=2)
    X = spoiled(table(*shape, dtype), w, columns)
    for data, scale in [(X, False), (np.asfortranarray(X), True)]:
        model = sp.PCA(3, svd_solver=solver, scale=scale, device="cuda").fit(data, None, w, columns)
        assert_model(model, weighted_pca(X, 3, w, columns, scale))
    scores = model.transform(X[w > 0])
    assert_allclose(scores, model.set_params(device="cpu").transform(X[w > 0]), atol=1e-4)
    with pytest.raises(ValueError, match="sparse X on a GPU cannot have sample_weight"):
        sp.PCA(device="cuda").fit(scipy.sparse.csr_array(X), sample_weight=w)
    X[1, 1] = np.nan
    with pytest.raises(ValueError, match="row 1, column 1"):
        sp.PCA(device="cuda").fit(X, None, w, columns)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("holder", ["rows", "csr"])
def test_whole_numbers_repeat_rows(kind, holder):
    X, counts = table(40, 6), np.random.default_rng(0).integers(0, 4, 40)
    weighted = kind(3).fit(HOLDERS[holder](X, None), sample_weight=counts)
    repeated = kind(3).fit(X.repeat(counts, axis=0))
    for name in ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-9)
    if kind is not sp.TruncatedSVD:
        assert weighted.n_samples_ == counts.sum()
        assert_allclose(weighted.control_limits(X), repeated.control_limits(X))
        assert_allclose(kind(6).fit(X, sample_weight=counts).get_covariance(), np.cov(X.T, fweights=counts))


@pytest.mark.parametrize("size", [1, 1e-3, 1e-200])
def test_weights_up_to_one_are_relative(size, dtype):
    X, w = table(50, 4, dtype), some_weights(50) / 3
    model = sp.PCA(4).fit(X, sample_weight=w * max(size, 1e-200 if dtype == np.float64 else 1e-60))
    assert_allclose(model.get_covariance(), np.cov(X.T, aweights=w), 1e-4)
    assert model.n_samples_ == round(w.sum() ** 2 / (w @ w))


def test_one_dominant_weight_keeps_the_divisor():
    model = sp.PCA(1).fit([[0.0], [2.0]], sample_weight=[1, 1e-20])
    assert_allclose(model.explained_variance_, 2)


@pytest.mark.parametrize("holder", ["rows", "csr", "dask"])
def test_a_huge_mean_and_a_constant_column_among_rows_of_weight_zero(holder):
    X, w = table(200, 5), some_weights(200)
    w[:150] = 0
    X[:, 0] += 1e9
    X[:, 1] = 0.1
    X[w == 0] = 0
    model = sp.PCA(5, scale=True).fit(HOLDERS[holder](X, None), sample_weight=w)
    expected = weighted_pca(np.delete(X - [1e9, 0, 0, 0, 0], 1, axis=1), 4, w, scale=True)
    assert_allclose(model.explained_variance_, [*expected.variances, 0], 1e-7)
    assert model.scale_[1] == 1


@pytest.mark.parametrize("size", [1e-100, 1e100])
@pytest.mark.parametrize("scale", [False, True])
def test_column_weights_of_any_size(size, scale):
    X, columns = table(60, 5), some_weights(5) * size
    assert_model(
        sp.PCA(2, scale=scale).fit(X, feature_weight=columns), weighted_pca(X, 2, None, columns, scale)
    )


def test_a_full_sparse_column_of_weight_zero_leaves_no_trace():
    X = table(50, 4) + np.array([1e6, 0, 0, 0])
    assert sp.PCA().fit(scipy.sparse.csr_array(X), feature_weight=[0, 1, 1, 1]).mean_[0] == 0


def test_weights_of_one_give_the_usual_bits():
    X = table(100, 8)
    assert_array_equal(sp.PCA().fit(X, sample_weight=np.ones(100)).components_, sp.PCA().fit(X).components_)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_rank_is_limited_by_what_has_weight(kind):
    X = table(10, 6)
    assert kind(None).fit(X, sample_weight=np.arange(10) < 3).n_components_ == 3
    assert kind(None).fit(X, feature_weight=np.arange(6) < 4).n_components_ == 4
    with pytest.raises(ValueError, match="n_components=4"):
        kind(4).fit(X, sample_weight=np.arange(10) < 3)


def test_sparse_columns_that_are_empty_keep_their_weights():
    X = np.zeros((50, 40))
    X[:, 3::8] = table(50, 5)
    columns, divisors = some_weights(40), some_weights(40, zeros=False, seed=3)
    model = sp.PCA(2, scale=divisors).fit(scipy.sparse.csr_array(X), feature_weight=columns)
    assert_model(model, weighted_pca(X, 2, None, columns, divisors))


@pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA])
@pytest.mark.parametrize("holder", ["rows", "csr"])
def test_every_method_is_that_of_the_columns_that_count(kind, holder, tmp_path):
    X, w, columns = table(80, 9), some_weights(80), some_weights(9, seed=2)
    kept = columns > 0
    narrow = X[:, kept]
    expected = kind(3, whiten=True, scale=1 / np.sqrt(columns[kept])).fit(narrow, sample_weight=w)
    X[:, ~kept] = np.nan
    fitted = kind(3, whiten=True).fit(X, None, w, columns)
    fitted.save(tmp_path / "model")
    data = HOLDERS[holder](X, None)
    for model in (fitted, sp.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        for method in (
            "transform",
            "score_samples",
            "hotelling_t2",
            "reconstruction_error",
            "control_limits",
        ):
            assert_allclose(getattr(model, method)(data), getattr(expected, method)(narrow), 1e-7)
        for what in ("q", "t2", "z"):
            found = model.contributions(data, what)
            assert_allclose(found[:, kept], expected.contributions(narrow, what), atol=1e-8)
            assert not found[:, ~kept].any()
        scores = model.transform(data)
        assert_allclose(model.inverse_transform(scores)[:, kept], expected.inverse_transform(scores))
        assert_allclose(model.get_covariance()[kept][:, kept], expected.get_covariance())
        assert_allclose(model.get_precision()[kept][:, kept], expected.get_precision())
        assert_allclose(model.truncate(2).noise_variance_, expected.truncate(2).noise_variance_)
        weight, bias = model.to_affine()
        assert_allclose(np.nan_to_num(X) @ weight.T + bias, scores, atol=1e-10)
    X[3, 1] = np.inf
    with pytest.raises(ValueError, match="row 3, column 1"):
        fitted.transform(HOLDERS[holder](X, None))


def test_truncated_svd_keeps_its_column_weights_until_the_next_fit(tmp_path):
    X, w, columns = table(60, 7), some_weights(60), some_weights(7, seed=2)
    model = sp.TruncatedSVD(3).fit(spoiled(X, w, columns), None, w, columns)
    _, s, vt = np.linalg.svd(np.sqrt(w)[:, None] * X * np.sqrt(columns))
    assert_allclose(model.singular_values_, s[:3])
    model.save(tmp_path / "model")
    assert_allclose(abs(sp.load(tmp_path / "model").transform(X)), abs(X * np.sqrt(columns) @ vt[:3].T))
    assert_array_equal(model.fit(X).transform(X), sp.TruncatedSVD(3).fit(X).transform(X))


@pytest.mark.parametrize("holder", ["rows", "csr", "dask"])
@pytest.mark.parametrize("shape", SHAPES)
def test_pattersons_scaling(holder, shape):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, rng.uniform(0.2, 0.8, shape[1]), shape).astype(np.int8)
    X[:, :2] = 0, 2
    f = X.mean(axis=0) / 2
    divisors = np.where(f % 1 == 0, 1, np.sqrt(f * (1 - f)))
    model = sp.PCA(3, scale="patterson").fit(HOLDERS[holder](X, None))
    assert_model(model, weighted_pca(X, 3, scale=divisors))
    X[4, 5] = -1
    with pytest.raises(ValueError, match="holds -1 in column 5"):
        model.fit(HOLDERS[holder](X, None))


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"sample_weight": [1, 1, -2, 1]}, "sample_weight holds -2.0 at position 2"),
        (
            {"sample_weight": pd.Series([1, None, 1, 1], dtype="Int64")},
            "sample_weight holds NaN at position 1",
        ),
        ({"sample_weight": [1, -4e-8, -1e-5, 1]}, "sample_weight holds -1e-5 at position 2"),
        ({"feature_weight": [1e-8, -4e-8, 1e-8]}, "feature_weight holds -4e-8 at position 1"),
        ({"sample_weight": [-4e-8] * 4}, "sample_weight is zero for all rows"),
        ({"sample_weight": [0] * 4}, "sample_weight is zero for all rows"),
        ({"sample_weight": [1] * 3}, "sample_weight has 3 values, but X has 4 rows"),
        ({"sample_weight": np.ones((4, 1))}, "sample_weight must be a vector"),
        ({"sample_weight": pd.Series([1, 2, 3, 4], [3, 2, 1, 0])}, "index of sample_weight differs"),
        ({"feature_weight": [1, np.inf, 1]}, "feature_weight holds inf at position 1"),
        ({"feature_weight": [0] * 3}, "feature_weight is zero for all columns"),
        ({"feature_weight": [1] * 4}, "feature_weight has 4 values, but X has 3 columns"),
        ({"feature_weight": pd.Series([1, 2, 3], list("bac"))}, "index of feature_weight differs"),
    ],
)
def test_bad_weights_are_named_and_change_nothing(kind, weights, message):
    X = pd.DataFrame(table(4, 3), columns=list("abc"))
    model = kind(1).fit(X)
    before = model.transform(X)
    with pytest.raises(ValueError, match=message):
        model.fit(2 * X, **weights)
    assert_array_equal(model.transform(X), before)


def areas(count, unit=1):
    """From pole to pole in float32, where the first two and the last two are negative."""
    latitudes = np.linspace(-90, 90, count // 2, dtype=np.float32).repeat(2)
    weights = unit * np.cos(np.radians(latitudes))
    assert weights[0] < 0
    return weights


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("unit", [1e-6, 1, 1e10])
def test_weights_that_are_negative_by_rounding_are_zero(holder, unit, dtype, tmp_path):
    rows, columns = areas(60, unit).astype(dtype), areas(14, unit).astype(dtype)
    X = HOLDERS[holder](spoiled(table(60, 14), rows.clip(0), columns.clip(0)), tmp_path)
    for model in [kind(2) for kind in ESTIMATORS] + [sp.PCA(2, missing="mean", scale=True)]:
        expected = clone(model).fit(X, None, rows.clip(0), columns.clip(0))
        model.fit(X, None, rows, columns)
        assert_array_equal(model.components_, expected.components_)
        assert_array_equal(model.scale_, expected.scale_)


def test_rounded_weights_of_rows_with_gaps():
    X, rows, columns = table(60, 14), areas(60), areas(14)
    X[::7, 5] = np.nan
    model, expected = (
        sp.PCA(2, missing="fit").fit(X, None, rows.clip(least), columns.clip(least)) for least in (-1, 0)
    )
    assert_array_equal(model.components_, expected.components_)


def test_a_batch_may_hold_only_rounded_weights():
    rows, columns = areas(60), areas(14)
    X = spoiled(table(60, 14), rows.clip(0), columns.clip(0))
    expected = sp.PCA(2).fit(X, None, rows, columns).components_
    model = sp.IncrementalPCA(2)
    for batch, weights in zip(np.split(X, 30), np.split(rows, 30), strict=True):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch, None, weights, columns)))
    assert model.n_samples_seen_ == 56
    assert_allclose(model.components_, expected, atol=1e-7)
    assert_allclose(
        model.fit(iter(np.split(X, 30)), None, 1e10 * rows, columns).components_, expected, atol=1e-5
    )


@pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA])
@pytest.mark.parametrize(("scale", "message"), [([1, 0, 1], "0.0 at position 1"), ([1, 1], "has 2 values")])
def test_bad_divisors_are_named(kind, scale, message):
    with pytest.raises(ValueError, match=message):
        kind(scale=scale).fit(table(5, 3))


def test_rules_that_resample_refuse_weights():
    with pytest.raises(ValueError, match="n_components='cv' cannot be used with sample_weight"):
        sp.PCA("cv").fit(table(50, 5), sample_weight=some_weights(50))


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("data", ["dense", "sparse"])
def test_scikit_learns_equivalence_check(kind, data):
    model = kind() if kind is sp.TruncatedSVD else kind(whiten=True, scale=True)
    getattr(estimator_checks, f"check_sample_weight_equivalence_on_{data}_data")(kind.__name__, model)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_weights_reach_the_fit_through_scikit_learn(kind, tmp_path):
    X, w = table(60, 5), some_weights(60)
    expected = kind().fit(X, sample_weight=w).components_
    pipeline = make_pipeline(kind(), Ridge()).fit(
        X, X[:, 0], **{f"{kind.__name__.lower()}__sample_weight": w}
    )
    assert_array_equal(pipeline[0].components_, expected)
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=False).set_score_request(sample_weight=False)
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            make_pipeline(kind(), ridge).fit(X, X[:, 0], sample_weight=w)
        pipeline = clone(make_pipeline(kind().set_fit_request(sample_weight="area"), ridge))
        search = GridSearchCV(pipeline, {"ridge__alpha": [1]}, cv=2, scoring="r2").fit(X, X[:, 0], area=w)
    assert_array_equal(search.best_estimator_[0].components_, expected)
    search.best_estimator_[0].save(tmp_path / "model")


@pytest.mark.parametrize("solver", ["auto", "covariance", "full"])
@pytest.mark.parametrize("size", [1, 70, 900])
def test_a_halflife_is_pandas_ewm_at_any_batch_size(solver, size):
    X = table(2300, 4) + np.linspace(0, 5, 2300)[:, None]
    model = sp.IncrementalPCA(4, svd_solver=solver, halflife=400)
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
        if start == 900:
            model = pickle.loads(pickle.dumps(model))
    recent = pd.DataFrame(X).ewm(halflife=400)
    assert_allclose(model.get_covariance(), recent.cov().to_numpy()[-4:], 1e-9)
    assert_allclose(model.mean_, recent.mean().iloc[-1])
    assert model.n_samples_seen_ == len(X)
    with pytest.raises(ValueError, match="halflife cannot be merged"):
        sp.IncrementalPCA(4, svd_solver=solver).merge(model)
    with pytest.raises(ValueError, match="halflife has changed"):
        model.set_params(halflife=3).partial_fit(X)


@pytest.mark.parametrize("halflife", [None, 300])
def test_batches_of_any_size_and_kind_take_weights(halflife, tmp_path):
    w, columns = some_weights(2000), some_weights(6, seed=2)
    w[10:20] = 0
    X = spoiled(table(2000, 6), w, columns)
    later = np.cumsum(w[::-1] > 0)[::-1] - 1
    expected = weighted_pca(X, 2, w * 0.5 ** (later / (halflife or np.inf)), columns, scale=True)
    cuts = [10, 20, 700, 730, 760, 1400, 1900]
    holders = ["rows", "rows", "columns", "csr", "dask", "csr", "hdf5", "rows"]
    model = sp.IncrementalPCA(scale=True, halflife=halflife)
    for batch, weights, holder in zip(np.split(X, cuts), np.split(w, cuts), holders, strict=True):
        first = None if hasattr(model, "n_samples_seen_") else columns
        model.partial_fit(HOLDERS[holder](batch, tmp_path), None, weights, first).save(tmp_path / "model")
        model = sp.load(tmp_path / "model")
    assert_model(model, expected)
    with pytest.raises(ValueError, match="feature_weight differs"):
        model.partial_fit(X, None, w, 2 * columns)
    assert_model(model.fit(iter(np.split(X, cuts)), None, w, columns), expected)
    with pytest.raises(ValueError, match="2001 values, but X has 2000 rows"):
        model.fit(iter(np.split(X, cuts)), None, [*w, 1], columns)


def test_weighted_streams_merge():
    X, w, columns = table(1500, 6), some_weights(1500) / 3, some_weights(6, seed=2)
    total = sp.IncrementalPCA()
    for rows in (slice(0, 40), slice(40, 800), slice(800, None)):
        total.merge(sp.IncrementalPCA().fit(X[rows], None, w[rows], columns))
    assert_model(total, weighted_pca(X, 2, w, columns))
    with pytest.raises(ValueError, match="feature_weight"):
        total.merge(sp.IncrementalPCA().fit(X))


def test_a_halflife_forgets_a_wild_past_and_a_sensor_that_has_stopped():
    X = table(6000, 3)
    X[:1000, 0] += 1e15
    X[600:, 2] = 0
    model = sp.IncrementalPCA(2, scale=True, halflife=5)
    for batch in np.split(X, 10):
        model.partial_fit(batch)
    expected = weighted_pca(X[-500:, :2], 2, 0.5 ** (np.arange(500)[::-1] / 5), scale=True)
    assert_allclose(model.explained_variance_, expected.variances, 1e-7)
    assert_allclose(model.mean_, [*expected.mean, 0])


@pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA])
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_divisors_can_be_any_tensor(kind, name, tmp_path):
    torch = pytest.importorskip("torch")
    divisors = 2 * torch.tensor([1.0, 2, 4], dtype=getattr(torch, name), requires_grad=True)
    pca = kind(scale=divisors).fit(np.random.default_rng(0).standard_normal((9, 3)))
    pca.save(tmp_path / "model")
    for model in (pca, pca.truncate(1), sp.load(tmp_path / "model")):
        assert model.scale_.tolist() == [2, 4, 8]


def test_masked_divisors_and_weights_as_text_are_refused():
    with pytest.raises(ValueError, match="scale has a masked value"):
        sp.PCA(scale=np.ma.array([1, 2, 3], mask=[0, 1, 0])).fit(np.eye(3))
    with pytest.raises(TypeError, match="sample_weight holds the text '2' at row 1"):
        sp.PCA().fit(np.eye(3), sample_weight=np.array([1, "2", 3], object))
