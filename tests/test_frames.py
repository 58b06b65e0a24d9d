"""Frames, tables, tensors and masked arrays."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import ESTIMATORS, decaying

import seraplot as sp
from seraplot._input import read

pytestmark = pytest.mark.filterwarnings("error")

X = decaying(40, 4)
NAMES = list("abcd")
MIXED = {
    "real": X[:, 0],
    "single": X[:, 1].astype(np.float32),
    "count": (2**24 + 1 + 100 * X[:, 2]).astype(np.int64),
    "small": np.arange(40, dtype=np.uint8),
    "flag": X[:, 3] > 2,
}
CLEAN = np.column_stack(list(MIXED.values()))


def chunked_table(columns):
    table = pa.table(columns)
    return pa.concat_tables([table.slice(0, 1), table.slice(1)])


def nullable_frame(columns):
    # pandas 2 warns as it tries an infinity as an integer.
    with np.errstate(invalid="ignore"):
        return pd.DataFrame(columns).convert_dtypes()


FRAMES = {
    "pandas": pd.DataFrame,
    "nullable": nullable_frame,
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "table": chunked_table,
    "batch": pa.record_batch,
}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def assert_read_as(data, array):
    scores, expected = sp.PCA().fit_transform(data), sp.PCA().fit_transform(array)
    assert (type(scores), scores.dtype) == (np.ndarray, expected.dtype)
    assert_allclose(scores, expected, atol=1e4 * np.finfo(expected.dtype).eps)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_mixed_columns_equal_a_clean_array(frame, kind, device):
    model = kind(3, device=device)
    assert_allclose(model.fit_transform(frame(MIXED)), kind(3).fit_transform(CLEAN), atol=1e-5)
    assert model.feature_names_in_.tolist() == list(MIXED)


def test_only_all_float32_gives_float32(frame):
    single = X.astype(np.float32)
    columns = dict(zip(NAMES, single.T.copy(), strict=True))
    assert_read_as(frame(columns), single)
    assert_read_as(frame(columns | {"e": MIXED["small"]}), np.c_[single, np.arange(40.0)])


def test_large_integers_beside_floats_keep_their_digits(frame):
    columns = {name: MIXED[name] for name in ("single", "count", "real")}
    assert_array_equal(read(frame(columns)).native, np.column_stack(list(columns.values())))


def test_only_booleans(frame):
    flags = np.median(X, axis=0) < X
    assert_read_as(frame(dict(zip(NAMES, flags.T.copy(), strict=True))), flags)


def test_decimals(frame):
    prices = [Decimal(i * i) / 4 for i in range(40)]
    assert_read_as(frame({"a": X[:, 0], "price": prices}), np.c_[X[:, 0], np.arange(40) ** 2 / 4])


def test_pandas_objects_and_categories_that_are_numbers():
    data = pd.DataFrame(MIXED).astype({"real": object, "flag": object, "small": "category"})
    before = data.copy()
    assert_read_as(data, CLEAN)
    pd.testing.assert_frame_equal(data, before)


def test_sparse_pandas_columns_stay_sparse():
    dummies = pd.get_dummies(np.arange(40) ** 2 % 7, sparse=True)
    assert not isinstance(read(dummies).native, np.ndarray)
    assert_read_as(dummies, dummies.sparse.to_dense().to_numpy())
    assert_read_as(pd.DataFrame(X.round()).astype(pd.SparseDtype(float, 1.0)), X.round())


@pytest.mark.parametrize("stored", [np.float32, np.float64, np.int16])
def test_one_block_is_not_copied(stored):
    block = np.asfortranarray(X, stored)
    for data in (pd.DataFrame(block, copy=False), pl.from_numpy(block)):
        assert np.shares_memory(read(data).native, block)


@pytest.mark.parametrize(
    "values",
    [
        ["1.5", "2", "3"],
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [datetime.datetime(2020, 1, day) for day in (1, 2, 3)],
        [datetime.timedelta(day) for day in (1, 2, 3)],
        [[1], [2], [3]],
    ],
    ids=["text", "date", "time", "duration", "list"],
)
def test_a_column_without_numbers_is_named(frame, values):
    with pytest.raises(ValueError, match=r"column 'odd' of X .* must hold numbers"):
        sp.PCA(1).fit(frame({"a": [1.0, 2.5, 4.0], "odd": values}))


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ([1, None, 3], "NaN"),
        ([True, None, False], "NaN"),
        ([1.5, np.nan, 3.0], "NaN"),
        ([1.5, -np.inf, 3.0], "infinity"),
    ],
)
def test_a_missing_value_is_named(frame, values, word):
    good, bad = (frame({"a": [1.0, 2.5, 4.0], "gap": column}) for column in ([1, 5, 2], values))
    model = sp.PCA(1).fit(good)
    calls = [sp.PCA(1).fit, model.transform, model.hotelling_t2, sp.svd, lambda X: sp.ridge(X, [1, 2, 3], 0)]
    for call in calls:
        with pytest.raises(ValueError, match=rf"^X holds {word} at row 1, column 1 \('gap'\)"):
            call(bad)


def test_an_empty_frame(frame):
    with pytest.raises(ValueError, match="empty"):
        sp.PCA(1).fit(frame({"a": X[:0, 0], "b": X[:0, 1]}))


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="collect"):
        sp.PCA().fit(pl.LazyFrame(MIXED))


@pytest.mark.parametrize("method", ["transform", "score", "hotelling_t2", "control_limits"])
def test_names_are_checked_across_libraries(frame, method):
    call = getattr(sp.PCA().fit(pd.DataFrame(MIXED)), method)
    call(frame(MIXED))
    with pytest.raises(ValueError, match="same order"):
        call(frame(dict(reversed(MIXED.items()))))
    with pytest.raises(ValueError, match=r"(?s)unseen at fit time:\n- FLAG.*missing:\n- flag"):
        call(frame({name.replace("flag", "FLAG"): column for name, column in MIXED.items()}))


@pytest.mark.parametrize(
    "labels",
    [
        None,
        [450.5, 451.0, np.nan, 452.0],
        ["a", 1, None, 2.5],
        pd.date_range("2020", periods=4),
        pd.MultiIndex.from_product([["x", "y"], [1, 2]]),
    ],
    ids=["default", "floats", "mixed", "dates", "tuples"],
)
def test_labels_that_are_not_strings_are_checked(labels):
    data = pd.DataFrame(X, columns=labels)
    model = sp.PCA().fit(data)
    assert not hasattr(model, "feature_names_in_")
    assert_allclose(model.transform(data.copy()), model.transform(X))
    with pytest.raises(ValueError, match="same order"):
        model.transform(data.iloc[:, ::-1])


def test_names_on_one_side_only_give_a_warning():
    data = pd.DataFrame(X, columns=NAMES)
    with pytest.warns(UserWarning, match="X does not have valid feature names") as caught:
        sp.PCA().fit(data).transform(X)
    assert caught[0].filename == __file__
    for labelled in (data, pd.DataFrame(X).iloc[:, ::-1]):
        with pytest.warns(UserWarning, match="fitted without feature names"):
            sp.PCA().fit(X).transform(labelled)
    sp.PCA().fit(X).transform(pd.DataFrame(X))


@pytest.mark.parametrize("method", ["transform", "score", "hotelling_t2", "control_limits", "partial_fit"])
def test_a_warning_about_names_points_at_the_caller(method):
    model = sp.IncrementalPCA().fit(pd.DataFrame(X, columns=NAMES))
    with pytest.warns(UserWarning, match="feature names") as caught:
        getattr(model, method)(X)
    assert caught[0].filename == __file__


def test_a_refit_replaces_the_names_unless_it_fails():
    model = sp.PCA().fit(pd.DataFrame(X, columns=NAMES))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan)
    assert model.feature_names_in_.tolist() == NAMES
    assert not hasattr(model.fit(X), "feature_names_in_")
    assert_array_equal(model.transform(X), sp.PCA().fit_transform(X))


def test_reordered_scores_are_refused():
    model = sp.PCA(4).set_output(transform="polars")
    scores = model.fit_transform(X)
    assert_allclose(model.inverse_transform(scores), X)
    with pytest.raises(ValueError, match="same order"):
        model.inverse_transform(scores.select(scores.columns[::-1]))


def test_masked_cells_are_refused():
    masked = np.ma.array(X, mask=False)
    assert_read_as(masked, X)
    masked[5, 2] = np.ma.masked
    for call in (sp.PCA().fit, sp.PCA().fit(X).transform, sp.svd):
        with pytest.raises(ValueError, match="NaN at row 5, column 2"):
            call(masked)
    with pytest.raises(ValueError, match="y has a masked value at row 5"):
        sp.ridge(X, masked[:, 2], 0)


@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_torch_tensors(name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, dtype=getattr(torch, name), requires_grad=True)
    values = tensor.detach().double().numpy()
    assert_read_as(tensor, values if name == "float64" else values.astype(np.float32))
    assert_allclose(sp.ridge(values, tensor[:, 0], 0), [1, 0, 0, 0], atol=1e-12)
    if name != "float8_e4m3fn":
        assert read(tensor.T).native.ctypes.data == tensor.data_ptr()
