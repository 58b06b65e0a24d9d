"""Every kind of dense input gets the right answer or an error that names the cause."""

import re
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import (
    ESTIMATORS,
    PROMISE,
    ROUNDING,
    SOLVERS,
    Oracle,
    as_float64,
    assert_close,
    assert_fitted,
    assert_orthonormal,
    assert_same_model,
    assert_scores,
    decaying,
    estimator,
    gaussian,
)

import seraplot as sp

BAD_INPUT = (ValueError, TypeError)
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]

every_estimator = pytest.mark.parametrize("kind", ESTIMATORS)
every_solver = pytest.mark.parametrize("solver", SOLVERS)
tall_and_wide = pytest.mark.parametrize("shape", [(211, 19), (19, 211)], ids=["tall", "wide"])


def unaligned(X):
    view = np.ndarray(X.shape, X.dtype, buffer=np.zeros(X.nbytes + 1, np.uint8), offset=1)
    view[...] = X
    return view


def packed_field(X):
    """Strides that are not a multiple of the item size."""
    records = np.zeros(X.shape, [("flag", np.uint8), ("value", X.dtype)])
    records["value"] = X
    return records["value"]


def read_only(X):
    view = X.view()
    view.setflags(write=False)
    return view


VIEWS = {
    "unaligned": unaligned,
    "packed field": packed_field,
    "read-only": read_only,
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "rows reversed": lambda X: X[::-1],
    "columns reversed": lambda X: X[:, ::-1],
    "Fortran reversed": lambda X: np.asfortranarray(X)[::-1, ::-1],
    "inner block": lambda X: X[1:-2, 3:-1],
    "overlapping rows": lambda X: np.lib.stride_tricks.sliding_window_view(X.ravel(), X.shape[1])[: len(X)],
}


def assert_decomposed(kind, X, k, device):
    model = kind(k, device=device)
    scores = model.fit_transform(X)
    oracle = assert_fitted(model, X, k)
    assert_scores(scores, model, oracle)
    assert_scores(model.transform(X), model, oracle)


@every_estimator
def test_nested_lists_and_tuples(kind, device):
    X = decaying(20, 5)
    expected = kind(3, device=device).fit_transform(X)
    assert_array_equal(kind(3, device=device).fit_transform(X.tolist()), expected)
    assert_array_equal(kind(3, device=device).fit_transform(tuple(map(tuple, X))), expected)


@tall_and_wide
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("integer", INTEGERS)
def test_integers_over_their_whole_range(integer, order, shape, device):
    limits = np.iinfo(integer)
    X = np.random.RandomState(0).randint(limits.min, limits.max, shape, integer)
    assert_decomposed(sp.PCA, np.asarray(X, order=order), 4, device)


@tall_and_wide
@every_estimator
def test_booleans(kind, shape, device):
    assert_decomposed(kind, gaussian(0, *shape) > 0.3, 4, device)


@tall_and_wide
@every_estimator
def test_float16(kind, shape, device):
    X = decaying(*shape, np.float16)
    X[0, :3] = [6e-8, -3e-5, -0.0]
    assert_decomposed(kind, X, 4, device)


def test_float16_subnormals(device):
    assert_decomposed(sp.PCA, (1e-5 * gaussian(0, 200, 5)).astype(np.float16), 3, device)


@tall_and_wide
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("stored", [np.float32, np.float64, np.int16])
def test_unusual_memory_layouts(stored, view, shape, device):
    X = VIEWS[view]((100 * decaying(*shape)).astype(stored))
    before = X.copy()
    assert_decomposed(sp.PCA, X, 4, device)
    assert_array_equal(X, before)


@pytest.mark.parametrize("view", VIEWS)
def test_inverse_transform_of_unusual_memory_layouts(view, device):
    scores = VIEWS[view](gaussian(0, 50, 8))
    model = sp.PCA(scores.shape[1], device=device).fit(decaying(60, 12))
    assert_close(model.inverse_transform(scores), as_float64(scores) @ model.components_ + model.mean_, 1e-12)


def test_zero_strides(dtype, device):
    line = gaussian(0, 40).astype(dtype)
    same_columns = np.broadcast_to(line[:, None], (40, 9))
    assert_decomposed(sp.PCA, same_columns, 1, device)
    model = sp.PCA(2, device=device).fit(same_columns.T)
    assert_array_equal(model.explained_variance_, 0)
    assert_allclose(model.mean_, line, rtol=1e-6)


def test_read_only_memory_map(tmp_path, dtype, device):
    np.save(tmp_path / "X.npy", decaying(300, 10, dtype))
    assert_decomposed(sp.PCA, np.load(tmp_path / "X.npy", mmap_mode="r"), 3, device)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("stored", [np.float64, np.float32, np.float16, np.int32, np.uint8, np.bool_])
def test_numpy_makes_no_copy_of_the_input(stored, view):
    X = VIEWS[view](np.random.RandomState(0).randint(0, 2, (20_000, 24)).astype(stored))
    model = sp.PCA(2).fit(X[:50])
    tracemalloc.start()
    try:
        model.fit(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("given", [np.float16, np.float32, np.float64, np.int32])
@every_estimator
def test_results_are_float32_only_when_model_and_input_both_are(kind, given, dtype, device):
    model = kind(3, device=device).fit(decaying(50, 6, dtype))
    expected = np.float32 if dtype is np.float32 and given in (np.float16, np.float32) else np.float64
    assert model.transform(np.ones((4, 6), given)).dtype == expected
    assert model.inverse_transform(np.ones((4, 3), given)).dtype == expected


def assert_scales_with_the_unit(model, X, exponent):
    """`model` was fitted on X times 2 ** exponent, which is out of the range of the oracle."""
    oracle, tolerance = Oracle(X), PROMISE[X.dtype.name]
    k = model.n_components_
    assert_close(np.ldexp(as_float64(model.singular_values_), -exponent), oracle.s[:k], tolerance)
    assert_close(np.ldexp(as_float64(model.mean_), -exponent), oracle.mean, tolerance)
    assert_close(model.explained_variance_ratio_, oracle.s[:k] ** 2 / oracle.total, tolerance)
    assert_orthonormal(model.components_)
    scores = np.ldexp(as_float64(model.transform(np.ldexp(X, exponent))), -exponent)
    assert_close(scores, oracle.centred @ as_float64(model.components_).T, tolerance)
    assert_close(np.linalg.norm(scores, axis=0), oracle.s[:k], tolerance)


@tall_and_wide
@every_solver
def test_variance_that_overflows_is_infinite_with_a_warning(solver, shape, dtype, device):
    X, exponent = decaying(*shape, dtype), np.finfo(dtype).maxexp - 12
    with pytest.warns(RuntimeWarning):
        model = sp.PCA(3, svd_solver=solver, device=device).fit(np.ldexp(X, exponent))
    assert np.isposinf(model.explained_variance_).all()
    assert_scales_with_the_unit(model, X, exponent)


@pytest.mark.parametrize(
    ("model", "X", "names"),
    [
        (sp.PCA(2), 1e200 * decaying(50, 4), "explained_variance_ and noise_variance_"),
        (sp.PCA(0), 1e200 * decaying(50, 4), "noise_variance_"),
        (sp.TruncatedSVD(2), 1e200 * decaying(50, 4), "explained_variance_"),
        (sp.IncrementalPCA(2), 1e25 * decaying(50, 4, np.float32), "explained_variance_"),
    ],
)
def test_the_overflow_warning_names_what_is_infinite_and_the_callers_line(model, X, names):
    for call in (model.fit, model.fit_transform):
        with pytest.warns(RuntimeWarning, match=f"leaves inf in {names};") as caught:
            call(X)
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("ignore:the variance of X overflows")
@pytest.mark.parametrize(
    ("matrix", "k", "unit"),
    [
        ("covariance", 2, np.float64(1e200)),
        ("covariance", 4, np.float64(1e200)),
        ("covariance", 2, np.float32(1e25)),
        ("precision", 4, np.float64(1e-170)),
        ("precision", 2, np.float32(1e-25)),
    ],
)
@pytest.mark.parametrize("scale", [False, True])
def test_a_model_matrix_beyond_the_float_type_is_refused(matrix, k, unit, scale):
    model = sp.PCA(k, scale=scale).fit(decaying(50, 4, unit.dtype) * unit)
    with pytest.raises(ValueError, match=f"entries of the {matrix} exceed .* rescale X"):
        getattr(model, f"get_{matrix}")()


def test_results_of_functions_beyond_float32_are_refused():
    with pytest.raises(ValueError, match=r"ridge coefficients exceed 3\.4e38"):
        sp.ridge(1e-30 * np.eye(2, dtype=np.float32), [1e30, 1], 0)
    with pytest.raises(ValueError, match=r"singular values of X exceed 3\.4e38"):
        sp.svd(np.full((4, 4), 3e38, np.float32))


@tall_and_wide
@every_solver
def test_values_whose_squares_underflow(solver, shape, dtype, device):
    X, exponent = decaying(*shape, dtype), np.finfo(dtype).minexp + 26
    model = sp.PCA(3, svd_solver=solver, device=device).fit(np.ldexp(X, exponent))
    assert_scales_with_the_unit(model, X, exponent)


@tall_and_wide
def test_subnormal_values(shape, dtype, device):
    exponent = np.finfo(dtype).minexp - 5
    tiny = np.ldexp(decaying(*shape, dtype), exponent)
    model = sp.PCA(3, device=device).fit(tiny)
    assert_scales_with_the_unit(model, np.ldexp(tiny, -exponent), exponent)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("large", [True, False], ids=["overflow", "underflow"])
def test_whitening_when_the_variance_is_out_of_range(large, dtype, device):
    limits = np.finfo(dtype)
    X = np.ldexp(decaying(200, 6, dtype), limits.maxexp - 12 if large else limits.minexp + 26)
    scores = as_float64(sp.PCA(3, whiten=True, device=device).fit_transform(X))
    assert_close(np.cov(scores.T), np.eye(3), 10 * ROUNDING[X.dtype.name])


@pytest.mark.parametrize(
    ("option", "unit"),
    [("whiten", np.float64(1e-310)), ("whiten", np.float32(1e-41)), ("scale", np.float32(1e-41))],
)
def test_a_spread_too_small_to_divide_by_is_named(option, unit):
    X = decaying(50, 4, unit.dtype) * unit
    model = sp.PCA(2, **{option: True}).fit(X)
    for call in (model.transform, model.hotelling_t2):
        with pytest.raises(ValueError, match=r"X varies too little.* below (5\.6e-309|2\.9e-39)"):
            call(X)


def test_pca_of_one_row_has_no_variance(device):
    model = sp.PCA(1, device=device).fit([[3.0, 4.0]])
    assert_array_equal(model.explained_variance_, [0])
    assert_array_equal(model.mean_, [3, 4])


@every_solver
def test_svd_of_one_row(solver, device):
    U, s, Vt = sp.svd([[3.0, -4.0]], solver=solver, device=device)
    assert_allclose(U, [[-1]])
    assert_allclose(s, [5])
    assert_allclose(Vt, [[-0.6, 0.8]])


@every_solver
@every_estimator
def test_one_column(kind, solver, dtype, device):
    X = decaying(50, 1, dtype)
    assert_fitted(estimator(kind, 1, solver, device=device).fit(X), X, 1)


def test_zero_components_is_the_pure_noise_model(device):
    X, model = decaying(50, 6), sp.PCA(0, device=device)
    scores = model.fit_transform(X)
    assert scores.shape == (50, 0)
    assert_allclose(model.noise_variance_, X.var(axis=0, ddof=1).mean())
    assert_close(model.inverse_transform(scores), np.tile(X.mean(axis=0), (50, 1)), 1e-12)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0, 0), (), (6,), (3, 4, 5)], ids=str)
@every_estimator
def test_empty_input_and_other_than_two_dimensions(kind, shape):
    with pytest.raises(ValueError, match=r"(?i)sample|feature|row|column|empty|dimension|2-?D"):
        kind(1).fit(np.ones(shape))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (None, "not an object of type NoneType"),
        ("data.csv", "not an object of type str"),
        ({"a": 1}, "not an object of type dict"),
        ((row for row in np.eye(3)), "not an object of type generator"),
        ([[1, 2], [3]], "inhomogeneous shape"),
        (np.ones((4, 3), complex), "Complex data not supported"),
        (np.zeros((4, 3), "datetime64[D]"), r"dtype datetime64\[D\], which does not hold numbers"),
    ],
    ids=["None", "string", "dict", "generator", "ragged", "complex", "dates"],
)
def test_input_that_is_not_a_real_matrix(X, message):
    with pytest.raises(BAD_INPUT, match=message):
        sp.PCA(1).fit(X)


@pytest.mark.parametrize(
    "value", [np.datetime64("2020-01-01"), np.timedelta64(3, "D"), np.complex128(1j), 1j], ids=repr
)
def test_an_object_that_is_no_real_number_is_named(value):
    X = decaying(5, 3).astype(object)
    X[3, 1] = value
    with pytest.raises(TypeError, match=re.escape(f"X holds {value!r} at row 3, column 1")):
        sp.PCA(1).fit(X)


def test_objects_that_are_numbers_are_read():
    X = np.array([[Decimal("0.5"), Fraction(1, 4), np.True_], [2, np.float32(3), False]], dtype=object)
    assert_array_equal(sp.PCA(1).fit(X).mean_, [1.25, 1.625, 0.5])
    X[1, 2] = None
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        sp.PCA(1).fit(X)


def test_text_error_names_the_column():
    with pytest.raises(BAD_INPUT, match="column 1"):
        sp.PCA(1).fit(np.array([[1.0, "red", 2.0], [3.0, "blue", 4.0]], dtype=object))


@tall_and_wide
@pytest.mark.parametrize("order", "CF")
@every_solver
@every_estimator
def test_nan_error_names_the_cell(kind, solver, order, shape, dtype, device):
    X = np.asarray(decaying(*shape, dtype), order=order)
    X[3, 2] = np.nan
    with pytest.raises(ValueError, match="X holds NaN at row 3, column 2"):
        estimator(kind, 2, solver, device=device).fit(X)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
@pytest.mark.parametrize("stored", [np.float16, np.float32, np.float64])
def test_every_call_finds_a_bad_last_cell(stored, value, word, device):
    X = decaying(5001, 7, stored)
    model = sp.PCA(7, device=device).fit(X)
    X[-1, -1] = value
    for call in (model.fit, model.transform, model.inverse_transform, lambda X: sp.svd(X, device=device)):
        with pytest.raises(ValueError, match=f"{word}.* at row 5000, column 6"):
            call(X)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *[(kind, "n_components", bad) for kind in ESTIMATORS for bad in (-1, 1.5, -0.5, np.nan, "all", [2])],
        *[(kind, "tol", bad) for kind in ESTIMATORS for bad in (-1e-3, np.nan, "small")],
        (sp.TruncatedSVD, "n_components", 0),
        (sp.TruncatedSVD, "n_components", "mle"),
        (sp.TruncatedSVD, "algorithm", "fastest"),
        (sp.TruncatedSVD, "n_iter", -1),
        (sp.PCA, "n_components", 2**70),
        (sp.PCA, "whiten", "yes"),
        (sp.PCA, "whiten", 1),
        (sp.PCA, "svd_solver", "fastest"),
        (sp.PCA, "iterated_power", -1),
        (sp.PCA, "iterated_power", "many"),
        (sp.PCA, "n_oversamples", -1),
        (sp.PCA, "random_state", "seed"),
        (sp.PCA, "device", "abacus"),
        (sp.PCA, "n_jobs", 0),
    ],
)
def test_bad_parameter_is_named_when_fitting(kind, name, value):
    model = kind(**{name: value})
    with pytest.raises(BAD_INPUT, match=name):
        model.fit(decaying(30, 6))


def test_errors_say_what_a_parameter_may_be():
    with pytest.raises(TypeError, match="iterated_power must be an integer or 'auto', not 'many'"):
        sp.PCA(iterated_power="many").fit(decaying(30, 6))
    with pytest.raises(ValueError, match=r"n_components=3\.0 is a fraction.* pass an int"):
        sp.PCA(3.0).fit(decaying(30, 6))


def test_unknown_parameter():
    with pytest.raises(ValueError, match="colour"):
        sp.PCA().set_params(colour="red")


@every_estimator
def test_too_many_components_gives_the_value_and_its_limit(kind):
    with pytest.raises(ValueError, match=r"(?s)(?=.*\b17\b)(?=.*\b13\b)"):
        kind(17).fit(decaying(30, 13))


@pytest.mark.parametrize(("method", "expected"), [("transform", 13), ("inverse_transform", 4)])
@every_estimator
def test_wrong_width_gives_both_widths(kind, method, expected):
    model = kind(4).fit(decaying(30, 13))
    with pytest.raises(ValueError, match=rf"(?s)(?=.*\b11\b)(?=.*\b{expected}\b)"):
        getattr(model, method)(np.ones((2, 11)))


@pytest.mark.parametrize("method", ["transform", "inverse_transform"])
@every_estimator
def test_use_before_fit(kind, method):
    with pytest.raises(ValueError, match="fit"):
        getattr(kind(), method)(np.ones((3, 2)))


@pytest.mark.parametrize("bad", [np.full((9, 4), np.nan), np.ones((9, 2))], ids=["NaN", "too narrow"])
@every_estimator
def test_failed_fit_keeps_the_earlier_model(kind, bad, device):
    X = decaying(40, 6)
    model = kind(3, device=device).fit(X)
    scores = model.transform(X)
    with pytest.raises(ValueError, match=r"NaN|n_components"):
        model.fit(bad)
    assert_fitted(model, X, 3)
    assert_array_equal(model.transform(X), scores)


@pytest.mark.parametrize("method", ["transform", "inverse_transform"])
@pytest.mark.parametrize(
    ("attribute", "shape"),
    [
        ("components_", (3, 5)),
        ("components_", (4, 6)),
        ("components_", (18,)),
        ("mean_", (5,)),
        ("mean_", (7,)),
    ],
    ids=str,
)
def test_fitted_attribute_of_the_wrong_shape(attribute, shape, method):
    model = sp.PCA(3, whiten=True).fit(decaying(40, 6))
    setattr(model, attribute, np.ones(shape))
    with pytest.raises(ValueError, match=f"{attribute} (has|of shape|must have 2 dimensions)"):
        getattr(model, method)(np.ones((2, 6 if method == "transform" else 3)))


def test_variances_of_the_wrong_length_are_refused_when_whitening():
    model = sp.PCA(3, whiten=True).fit(decaying(40, 6))
    model.explained_variance_ = model.singular_values_ = np.ones(2)
    with pytest.raises(ValueError, match=r"explained_variance_ has 2 values, but components_ .* needs 3"):
        model.transform(np.ones((2, 6)))


@pytest.mark.parametrize(
    ("attribute", "value", "wanted"),
    [
        ("noise_variance_", None, "a number"),
        ("noise_variance_", np.ones(3), "a number"),
        ("n_samples_", 200.0, "an integer"),
    ],
)
def test_fitted_attribute_of_the_wrong_type_is_named(attribute, value, wanted):
    X = decaying(40, 6)
    model = sp.PCA(3).fit(X)
    setattr(model, attribute, value)
    with pytest.raises(TypeError, match=f"{attribute} must be {wanted}"):
        model.score(X)


def test_dropping_components_drops_their_scores_and_names():
    pytest.importorskip("pandas")
    X = decaying(40, 6)
    model = sp.PCA(3).fit(X)
    expected, model.components_ = model.transform(X)[:, :2], model.components_[:2]
    scores = model.set_output(transform="pandas").transform(X)
    assert list(scores.columns) == list(model.get_feature_names_out()) == ["pca0", "pca1"]
    assert_close(scores.to_numpy(), expected, 1e-12)
    with pytest.raises(ValueError, match="explained_variance_ has 3 values, but components_ has 2 rows"):
        model.summary()


def test_more_components_than_features_have_no_likelihood():
    X = decaying(40, 3)
    model = sp.PCA(3).fit(X)
    model.components_, model.singular_values_ = gaussian(0, 4, 3), np.ones(4)
    with pytest.raises(ValueError, match=r"components_ has shape \(4, 3\), but 3 features have at most 3"):
        model.score(X)


def test_fitted_attributes_replaced_with_the_right_shape_are_used():
    X = decaying(40, 6)
    model = sp.PCA(3).fit(X)
    model.components_, model.mean_ = gaussian(0, 6, 3).T, gaussian(1, 12)[::2]
    assert_close(model.transform(X), (X - model.mean_) @ model.components_.T, 1e-12)


@pytest.mark.parametrize("seed", [int, np.int64, np.random.RandomState, np.random.default_rng])
def test_kinds_of_random_state(seed):
    X = gaussian(0, 200, 80)
    first, same, other = (
        sp.PCA(3, svd_solver="randomized", random_state=seed(value)).fit(X) for value in (1, 1, 2)
    )
    assert_same_model(first, same, 0)
    assert not np.array_equal(first.components_, other.components_)


def test_numpy_scalars_as_n_components():
    X = decaying(40, 6)
    assert sp.PCA(np.int32(3)).fit(X).n_components_ == 3
    assert sp.PCA(np.float32(0.9)).fit(X).n_components_ == Oracle(X).components_for(0.9)
