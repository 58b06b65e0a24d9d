"""Labels, masks and orders are never dropped, whatever holds them."""

from collections import UserList, namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_fitted, decaying

import seraplot as sp
from seraplot._input import read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = decaying(40, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
SHUFFLED = FRAME.sample(frac=1, random_state=0)


def labelled(*labels):
    return pd.DataFrame(X, columns=list(labels))


def xarray_row(row):
    return pytest.importorskip("xarray").DataArray(row.to_numpy(), coords={"feature": row.index.tolist()})


ROWS = {
    "Series": lambda row: row,
    "dict": dict,
    "named tuple": lambda row: namedtuple("Row", row.index)(*row),
    "record": lambda row: row.to_frame().T.to_records(index=False)[0],
    "xarray": xarray_row,
}


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("container", [list, tuple, UserList])
def test_rows_are_matched_by_label(kind, container):
    rows = container(ROWS[kind](row[::-1] if i % 2 else row) for i, row in FRAME.iterrows())
    model = sp.PCA(2).fit(rows)
    assert_fitted(model, X, 2)
    assert model.feature_names_in_.tolist() == list("abc")
    with pytest.raises(ValueError, match="order"):
        model.transform(rows[1:])


def test_rows_that_cannot_be_matched_are_named():
    with pytest.raises(ValueError, match=r"(?s)row 1 of X has other labels.*- c.*- b"):
        sp.PCA(1).fit([{"a": 1, "b": 2}, {"a": 1, "c": 2}])
    with pytest.raises(ValueError, match="repeated"):
        sp.PCA(1).fit([pd.Series([1, 2, 3], list(labels)) for labels in ("aab", "aba")])


def test_dask_partitions_are_matched_by_label(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    parts = [FRAME[:20], FRAME[20:][list("cab")]]
    lazy = dd.from_map(lambda i: parts[i], [0, 1], meta=FRAME[:0], enforce_metadata=False)
    model = sp.PCA(2).fit(lazy)
    assert_fitted(model, X, 2)
    assert_allclose(model.transform(lazy).compute(), model.transform(FRAME))
    FRAME.to_csv(tmp_path / "0.csv", index=False)
    labelled("a", "b", "d").to_csv(tmp_path / "1.csv", index=False)
    with pytest.raises(ValueError, match="partition 1 of X has other labels"):
        sp.PCA(2).fit(dd.read_csv(str(tmp_path / "*.csv")))


@pytest.mark.parametrize(
    "index", [SHUFFLED.index, SHUFFLED.index.rename("id"), [SHUFFLED.index, SHUFFLED.index.astype(str)]]
)
def test_a_stored_pandas_index_is_not_a_feature(index):
    table = pa.Table.from_pandas(FRAME.set_index(index))
    sources = [table, table.to_batches()[0]] + [pl.from_arrow(table)] * ("id" not in table.schema.names)
    for source in sources:
        assert_fitted(sp.PCA(2).fit(source), X, 2)


def test_the_index_of_itertuples_is_not_a_feature():
    for index in (True, False):
        assert_fitted(sp.PCA(2).fit(list(FRAME.itertuples(index))), X, 2)


def test_a_null_in_an_encoded_target_is_not_a_value():
    y = pa.chunked_array([pa.array([5.0, None, 7.0]).dictionary_encode()])
    with pytest.raises(ValueError, match="y "):
        sp.ridge(X[:3], y, 1)


def test_encoded_arrow_columns_give_their_values():
    table = pa.Table.from_pandas(FRAME)
    table = table.set_column(0, "a", table["a"].dictionary_encode())
    assert_fitted(sp.PCA(2).fit(table), X, 2)
    with pytest.raises(ValueError, match="row 1, column 0"):
        sp.PCA(1).fit(pa.table({"a": pa.array([1, None, 1]).dictionary_encode(), "b": [1, 2, 3]}))
    with pytest.raises(ValueError, match="column 'a'"):
        sp.PCA(1).fit(pa.table({"a": pa.array(["1", "2"]).dictionary_encode(), "b": [1, 2]}))


class MaskedSource:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


MASKED = {
    "list": list,
    "some rows": lambda masked: [row if row.mask.any() else row.tolist() for row in masked],
    "column of rows": lambda masked: pd.Series(list(masked)),
    "protocol": MaskedSource,
    "records": lambda masked: masked.view([(name, "f8") for name in "abc"])[:, 0],
    "dask": lambda masked: pytest.importorskip("dask.array").from_array(masked, (20, 2), asarray=False),
}


@pytest.mark.parametrize("kind", MASKED)
def test_no_mask_is_read_through(kind):
    masked = np.ma.MaskedArray(np.ascontiguousarray(X), np.zeros(X.shape, bool))
    assert_fitted(sp.PCA(2).fit(MASKED[kind](masked)), X, 2)
    masked[7, 2] = np.ma.masked
    for call in (
        sp.PCA(2).fit,
        sp.IncrementalPCA(2).partial_fit,
        sp.svd,
        lambda rows: sp.ridge(rows, X[:, 0], 1),
    ):
        with pytest.raises(ValueError, match="NaN at row 7, column 2"):
            call(MASKED[kind](masked))


def test_other_arguments_keep_their_masks():
    masked = np.ma.masked_equal(X, X[7, 0])
    with pytest.raises(ValueError, match="y has a masked value at row 7"):
        sp.ridge(X, masked[:, 0], 1)
    with pytest.raises(ValueError, match="u has a masked value at row 7"):
        sp.svd_flip(list(masked), np.eye(3))


def test_arguments_paired_by_position_must_agree_in_their_labels():
    expected = sp.ridge(X, X[:, 0], 1)
    for rows, y in [(SHUFFLED, FRAME["a"]), (FRAME, SHUFFLED["a"])]:
        with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
            sp.ridge(rows, y, 1)
        assert_allclose(sp.ridge(rows, y.loc[rows.index], 1), expected)
    assert_allclose(sp.ridge(FRAME.set_index(FRAME.index + 100), FRAME["a"], 1), expected)
    with pytest.raises(ValueError, match="index of vt"):
        sp.svd_flip(FRAME, pd.DataFrame(np.eye(3), index=list("cba")))
    with pytest.raises(ValueError, match="index of labels"):
        sp.plot.scores(sp.PCA(2).fit(FRAME), FRAME, SHUFFLED["a"])


TIMES = pd.date_range("2020", periods=3, tz="UTC")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2, 3], [1.0, 2.0, 3.0]),
        ([0, 1, 2], [0.0, 1.0, 2.0]),
        ([("a", 1), ("a", 2), ("b", 1)], [("a", 1.0), ("a", 2.0), ("b", 1.0)]),
        (TIMES, TIMES.tz_convert("Asia/Tokyo")),
    ],
)
def test_labels_that_compare_equal_match(first, second):
    for ours, theirs in [(first, second), (second, first)]:
        model = sp.IncrementalPCA(2).fit(labelled(*ours))
        assert_allclose(model.transform(labelled(*theirs)), model.transform(X))
        assert model.merge(sp.IncrementalPCA(2).fit(labelled(*theirs))).n_samples_seen_ == 80
        with pytest.raises(ValueError, match="order"):
            model.transform(labelled(*theirs[::-1]))
        with pytest.raises(ValueError, match="order"):
            model.merge(sp.IncrementalPCA(2).fit(labelled(*theirs[::-1])))


def test_text_is_not_compared_as_numbers():
    with pytest.raises(ValueError, match="order"):
        sp.PCA(2).fit(labelled("1.1", "1.10", "2")).transform(labelled("1.10", "1.1", "2"))


def test_a_default_range_is_no_names():
    default = pd.DataFrame(X)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        sp.PCA(2).fit(default).transform(FRAME)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        sp.PCA(2).fit(FRAME).transform(default)
    assert "x0" in str(sp.PCA(2).fit(default).summary())
    for ours, theirs in [(default, default[[2, 1, 0]]), (default[[2, 1, 0]], default)]:
        with pytest.raises(ValueError, match="order"):
            sp.PCA(2).fit(ours).transform(theirs)


def test_another_librarys_frame_keeps_its_labels():
    frame = MaskedSource(X)
    frame.columns = list("cba")
    with pytest.raises(ValueError, match="order"):
        sp.PCA(2).fit(FRAME).transform(frame)


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr"])
def test_true_twice_is_true(form):
    true, columns = np.ones(4, bool), [0, 0, 1, 0]
    matrix = {
        "coo": lambda: scipy.sparse.coo_array((true, ([0, 0, 1, 2], columns)), (4, 2)),
        "csr": lambda: scipy.sparse.csr_array((true, columns, [0, 2, 3, 4, 4]), (4, 2)),
        "csc": lambda: scipy.sparse.csc_array((true, [0, 0, 2, 1], [0, 3, 4]), (4, 2)),
        "bsr": lambda: scipy.sparse.bsr_array((true.reshape(4, 1, 1), columns, [0, 2, 3, 4, 4]), (4, 2)),
    }[form]()
    assert_allclose(sp.PCA(1).fit(matrix).mean_, [0.5, 0.25])
    assert matrix.nnz == 4


@pytest.mark.parametrize("fill", [0, 1.5, np.nan, pd.NA, None])
def test_sparse_frames_of_mixed_columns(fill):
    frame = pd.get_dummies(pd.Series(np.arange(40) % 4).astype(str), sparse=True)
    amount = np.where(X[:, 0] > X[0, 0], X[:, 0], 1.5)
    frame["amount"] = amount if fill is None else pd.arrays.SparseArray(amount, fill_value=fill)
    dense = np.c_[np.eye(4)[np.arange(40) % 4], amount]
    assert isinstance(read(frame).native, tuple)
    assert_allclose(sp.PCA(None).fit(frame).get_covariance(), np.cov(dense.T), atol=1e-10)
    assert_array_equal(read(frame[["0", "amount"]].assign(a=1, b=2)).native[:, :2], dense[:, [0, 4]])


def test_a_cell_left_out_as_missing_is_reported():
    column = pd.arrays.SparseArray([1.0, np.nan, 2.0], fill_value=pd.NA)
    with pytest.raises(ValueError, match="row 1, column 0"):
        sp.PCA(1).fit(pd.DataFrame({"a": column, "b": pd.arrays.SparseArray([1, 0, 0])}))
