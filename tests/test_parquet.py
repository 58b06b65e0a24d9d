"""Parquet gives the values that its files hold, under the caller's options."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_fitted, decaying

import seraplot as sp
from seraplot._input import blocks

X = decaying(200, 3)
# Values that no other of these types holds.
COLUMNS = {
    "null": pa.nulls(100),
    "bool": pa.array(np.arange(100) % 3 == 0),
    "int8": pa.array(np.arange(-50, 50, dtype=np.int8)),
    "uint64": pa.array(np.arange(100, dtype=np.uint64) * 1000),
    "float32": pa.array(np.linspace(0, 1, 100, dtype=np.float32)),
    "float64": pa.array(np.linspace(0, 1, 100) + 1e8),
    "decimal": pa.array([Decimal(n) / 8 for n in range(100)]),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in {"BLOCK_BYTES": 1, "SMALL_BLOCK_BYTES": 1, "LEAST_ROWS": 70}.items():
        monkeypatch.setattr(blocks, name, value)


@pytest.fixture
def shards(tmp_path):
    def write(*tables, **options):
        for number, part in enumerate(tables):
            pq.write_table(part, tmp_path / f"{number}.parquet", row_group_size=30)
        return ds.dataset(tmp_path, **options)

    return write


def table(values, names="abc"):
    return pa.table(list(values.T), names=list(names))


def vectors(values):
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])})


@pytest.mark.parametrize("first", COLUMNS)
@pytest.mark.parametrize("second", list(COLUMNS)[1:])
def test_each_file_keeps_its_types(shards, first, second):
    source = shards(*(table(X[:100]).set_column(0, "a", COLUMNS[kind]) for kind in (first, second)))
    values = np.tile(X[:100], (2, 1))
    values[:, 0] = np.array(COLUMNS[first].to_pylist() + COLUMNS[second].to_pylist(), float)
    middle = np.median(values[:, 1])
    for rows, expected in [
        (source, values),
        (source.filter(ds.field("b") > middle), values[values[:, 1] > middle]),
    ]:
        ours, theirs = (sp.PCA(2, missing="mean").fit(each) for each in (rows, expected))
        assert_allclose(ours.mean_, theirs.mean_, rtol=1e-12, atol=1e-12)
        assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-7)


def test_a_filter_sees_the_values_of_each_file(shards):
    kinds = ("int8", "float32", "null", "uint64")
    source = shards(*(table(X[:100]).set_column(0, "a", COLUMNS[kind]) for kind in kinds))
    column = np.concatenate([np.array(COLUMNS[kind].to_pylist(), float) for kind in kinds])
    values = np.column_stack([column, np.tile(X[:100, 1:], (4, 1))])
    assert_fitted(sp.PCA(2).fit(source.filter(ds.field("a") > 0.5)), values[column > 0.5], 2)


@pytest.mark.parametrize("form", [table, vectors])
@pytest.mark.parametrize("narrow", [np.float32, np.int16])
def test_the_widest_type_decides_that_of_the_model(shards, form, narrow):
    values = X * 10 + (1e7 if narrow is np.float32 else 0)
    values[:100] = values[:100].astype(narrow)
    model = sp.PCA(3).fit(shards(form(values[:100].astype(narrow)), form(values[100:])))
    assert model.components_.dtype == np.float64
    assert_fitted(model, values, 3)


@pytest.mark.parametrize("first", [table(X[:0]), pa.table(dict.fromkeys("abc", pa.nulls(5)))])
def test_a_file_without_values_does_not_decide_the_type(shards, first):
    source = shards(first, table(X.astype(np.float32)))
    assert sp.PCA(2, missing="mean").fit(source).components_.dtype == np.float32


def test_a_marker_is_found_in_files_of_either_precision(shards):
    values = X.astype(np.float32).astype(float)
    values[[3, 150], 1] = -999.9
    source = shards(table(values[:100].astype(np.float32)), table(values[100:]))
    model = sp.PCA(2, missing="mean", missing_values=-999.9).fit(source)
    assert_allclose(model.mean_[1], np.delete(values[:, 1], [3, 150]).mean())


def test_the_callers_schema_is_kept(shards):
    schema = pa.schema({"c": pa.float32(), "a": pa.float32()})
    model = sp.PCA(2).fit(shards(table(X[:100]), table(X[100:]), schema=schema))
    assert_array_equal(model.feature_names_in_, ["c", "a"])
    assert_fitted(model, X[:, [2, 0]].astype(np.float32), 2)


def test_a_filter_on_a_partition_key_opens_no_other_file(tmp_path):
    for year in (1, 2, 3):
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(table(X + year), tmp_path / f"year={year}" / "rows.parquet")
    source = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("year") == 2)
    (tmp_path / "year=3" / "rows.parquet").write_bytes(b"damaged")
    assert_allclose(sp.PCA(2).fit(source).mean_, [*X.mean(0) + 2, 2])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([table(X), table(X).set_column(1, "b", [["1.5"] * 200])], "column 'b' of X has type string"),
        ([vectors(X), vectors(X[:, :2])], "row 200 has 2 values, and the first has 3"),
        ([vectors(X), table(X[:, :1], "v")], "in one file, and double in another"),
    ],
)
def test_files_that_do_not_fit_together(shards, tables, message):
    with pytest.raises(ValueError, match=message):
        sp.PCA(1).fit(shards(*tables))


def test_repeated_names_keep_their_places(tmp_path):
    pq.write_table(table(X, "aba"), tmp_path / "rows.parquet")
    assert_fitted(sp.PCA(2).fit(pq.ParquetFile(tmp_path / "rows.parquet")), X, 2)


def test_checksums_are_verified_if_the_caller_asks(tmp_path):
    path = tmp_path / "rows.parquet"
    pq.write_table(table(X), path, compression="none", use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(X[7:9, 1].tobytes(), bytes(16)))
    form = ds.ParquetFileFormat(page_checksum_verification=True)
    source = ds.dataset(path, format=form)
    for rows in (
        source,
        source.filter(ds.field("a") < np.inf),
        ds.dataset([source, source]),
        pq.ParquetFile(path, page_checksum_verification=True),
    ):
        with pytest.raises(OSError, match="CRC"):
            sp.PCA(2).fit(rows)
    assert form.equals(ds.ParquetFileFormat(page_checksum_verification=True))


def test_an_encrypted_data_set(tmp_path):
    encryption, key = pytest.importorskip("pyarrow.parquet.encryption"), bytes(range(16))
    if not hasattr(encryption, "create_encryption_properties"):
        pytest.skip("this pyarrow takes keys only from a key service")
    properties = encryption.create_encryption_properties(key)
    pq.write_table(table(X), tmp_path / "rows.parquet", 30, encryption_properties=properties)
    form = ds.ParquetFileFormat(decryption_properties=encryption.create_decryption_properties(key))
    source = ds.dataset(tmp_path, format=form)
    assert_fitted(sp.PCA(2).fit(source), X, 2)
    assert_fitted(sp.PCA(2).fit(source.filter(ds.field("a") < np.inf)), X, 2)
