"""Each container gives the model of its values, and any other object is refused by its type."""

import os
import time
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_fitted, assert_scores, decaying
from subprocesses import run_python

import seraplot as sp
from seraplot._input import blocks, read

X = np.ascontiguousarray(decaying(300, 6, np.float32))
FRAME = pd.DataFrame(X, columns=list("abcdef"))
FIXED = pa.FixedSizeListArray.from_arrays(X.ravel(), 6)
CHUNKED = pa.chunked_array([FIXED[:5], FIXED[5:9], FIXED[9:9], FIXED[9:290], FIXED[290:]])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in {"BLOCK_BYTES": 1, "SMALL_BLOCK_BYTES": 1, "LEAST_ROWS": 70}.items():
        monkeypatch.setattr(blocks, name, value)


def assert_read_as(source, values):
    for solver in ("covariance", "krylov"):
        model = sp.PCA(3, svd_solver=solver)
        scores = np.asarray(model.fit_transform(source))
        assert scores.dtype == values.dtype
        assert_scores(scores, model, assert_fitted(model, values, 3))
    return model


class OnlyDLPack:
    def __dlpack__(self, **options):
        return X.__dlpack__(**options)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


IN_PLACE = {
    "fixed": lambda: FIXED,
    "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(-1, 2, 3)),
    "list": lambda: pa.ListArray.from_arrays(np.arange(301, dtype=np.int32) * 6, X.ravel()),
    "table": lambda: pa.table({"embedding": FIXED}),
    "polars Array": lambda: pl.Series(FIXED),
    "polars frame": lambda: pl.DataFrame({"embedding": pl.Series(FIXED)}),
    "pandas over Arrow": lambda: pa.table({"embedding": FIXED}).to_pandas(types_mapper=pd.ArrowDtype),
    "record of a vector": lambda: X.view([("embedding", "f4", 6)])[:, 0],
    "DLPack": OnlyDLPack,
    "xarray": lambda: pytest.importorskip("xarray").DataArray(X),
}
COPIED = {
    "chunked": lambda: CHUNKED,
    "polars chunks": lambda: pl.from_arrow(CHUNKED, rechunk=False),
    "polars List": lambda: pl.Series(FIXED).arr.to_list(),
    "pandas column": lambda: pd.Series(list(X)),
    "pandas frame": lambda: pd.DataFrame({"embedding": list(X)}),
    "records": lambda: FRAME.to_records(index=False),
    "Arrow struct": lambda: pa.Table.from_pandas(FRAME).to_struct_array(),
    "polars struct": lambda: pl.from_pandas(FRAME).to_struct(),
    "pydata": lambda: pytest.importorskip("sparse").COO.from_numpy(X),
}


@pytest.mark.parametrize("kind", IN_PLACE | COPIED)
def test_a_container_gives_the_model_of_its_values(kind):
    source = (IN_PLACE | COPIED)[kind]()
    assert_read_as(source, X)
    if kind in IN_PLACE:
        assert np.shares_memory(read(source).native, X)


@pytest.mark.parametrize(
    "column", [pa.array, lambda rows: pa.chunked_array([rows[:1], rows[1:]]), pl.Series, pd.Series, list]
)
@pytest.mark.parametrize(
    ("row", "message"),
    [([1.0], "row 2 has 1 values"), (None, "row 2 of X is missing"), ([1.0, None], "row 2, column 1")],
)
def test_a_ragged_or_null_row_is_named(column, row, message):
    with pytest.raises(ValueError, match=message):
        sp.PCA(1).fit(column([[1.0, 2.0], [3.0, 5.0], row, [0.0, 1.0]]))


@pytest.mark.parametrize("vectors", [False, True])
def test_parquet(tmp_path, vectors):
    frame = pd.DataFrame({"embedding": list(X)}) if vectors else FRAME
    frame = frame.set_index(pd.Index(np.arange(300) ** 2, name="id"))
    frame[:100].to_parquet(tmp_path / "0.parquet", row_group_size=7)
    frame[100:].iloc[:, ::-1].to_parquet(tmp_path / "1.parquet")
    model = assert_read_as(ds.dataset(tmp_path), X)
    assert hasattr(model, "feature_names_in_") != vectors
    assert_read_as(pq.ParquetFile(tmp_path / "0.parquet"), X[:100])
    kept = (FRAME["a"] > FRAME["a"].median()).to_numpy() if not vectors else np.arange(300) >= 10
    condition = ds.field("id") >= 100 if vectors else ds.field("a") > FRAME["a"].median()
    assert_read_as(ds.dataset(tmp_path).filter(condition), X[kept])


@pytest.mark.parametrize(
    "reader", [ds.dataset, pq.ParquetFile, lambda path: ds.dataset(path).filter(ds.scalar(True))]
)
def test_parquet_is_not_read_far_ahead_of_a_slow_pass(tmp_path, reader):
    values = np.random.RandomState(0).random_sample(2_000_000)
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(values, 50)})
    pq.write_table(table, tmp_path / "X.parquet", 1000, use_dictionary=False, compression="none")
    before = pa.total_allocated_bytes()
    with closing(read(reader(tmp_path / "X.parquet")).rows.blocks(1000)) as pass_:
        next(pass_)
        time.sleep(0.3)
        assert pa.total_allocated_bytes() - before < values.nbytes / 2


def test_whole_numbers_in_the_first_file_do_not_decide_the_type(tmp_path):
    frame = FRAME.astype(float)
    frame.loc[:99, "b"] = np.arange(100)
    frame[:100].astype({"b": int}).to_parquet(tmp_path / "0.parquet", index=False)
    frame[100:].to_parquet(tmp_path / "1.parquet", index=False)
    assert_fitted(sp.PCA(3).fit(ds.dataset(tmp_path)), frame.to_numpy(), 3)


def test_partition_keys_are_columns_and_tensors_are_vectors(tmp_path):
    table = pa.table(FRAME.assign(part=np.arange(300, dtype=np.int32) // 100))
    ds.write_dataset(
        table, tmp_path / "parts", format="parquet", partitioning=["part"], partitioning_flavor="hive"
    )
    values = table.to_pandas().to_numpy(float)
    assert_fitted(sp.PCA(3).fit(ds.dataset(tmp_path / "parts", partitioning="hive")), values, 3)
    tensors = pa.table({"image": IN_PLACE["tensor"]()})
    pq.write_table(tensors, tmp_path / "tensors.parquet")
    for source in (ds.dataset(tmp_path / "tensors.parquet"), ds.dataset(tensors)):
        assert_read_as(source, X)


def test_xarray_columns_are_labelled_in_memory_over_dask_and_in_a_file(tmp_path):
    xr = pytest.importorskip("xarray")
    pytest.importorskip("netCDF4")
    field = xr.DataArray(X, dims=("time", "lat"), coords={"lat": np.arange(6.0)}, name="field")
    field.to_netcdf(tmp_path / "field.nc")
    with xr.open_dataarray(tmp_path / "field.nc") as stored:
        for source in (field, field.chunk(time=100), stored):
            model = assert_read_as(source, X)
            with pytest.raises(ValueError, match="order"):
                model.transform(source.sortby("lat", ascending=False))
        assert not stored.variable._in_memory
    assert hasattr(model.transform(field.chunk(time=100)), "compute")
    cube = xr.DataArray(X.reshape(-1, 2, 3), dims=("time", "lat", "lon"))
    with pytest.raises(ValueError, match=r"X.stack\(feature=\('lat', 'lon'\)\)"):
        sp.PCA().fit(cube)
    assert_read_as(cube.stack(feature=("lat", "lon")), X)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_is_unpacked_and_masked(tmp_path, form):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(tmp_path / "packed.nc", "w", format=form) as file:
        file.createDimension("time", 300)
        file.createDimension("cell", 6)
        packed = file.createVariable("X", "i2", ("time", "cell"), fill_value=-32767)
        packed.scale_factor, packed.add_offset = 0.01, 3.0
        packed[:] = X
        assert isinstance(read(packed), blocks.FileData)
        assert_read_as(packed, np.asarray(packed[:]))
        packed[207, 2] = np.ma.masked
        with pytest.raises(ValueError, match="row 207, column 2"):
            sp.PCA(2).fit(packed)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("store", ["h5py", "zarr"])
def test_backed_anndata(tmp_path, form, store):
    io = pytest.importorskip("anndata.io")
    values = np.where(np.median(X, axis=0) < X, X, 0)
    library = pytest.importorskip(store)
    group = h5py.File(tmp_path / "cells", "w") if store == "h5py" else library.open_group(tmp_path, mode="w")
    io.write_elem(group, "X", scipy.sparse.csr_matrix(values).asformat(form))
    backed = io.sparse_dataset(group["X"])
    assert all(isinstance(block.native, tuple) for _, block in read(backed).rows.blocks())
    assert_read_as(backed, values)


def test_a_fill_value_is_not_taken_for_zero():
    filled = pytest.importorskip("sparse").COO.from_numpy(np.maximum(X, X[0, 0]), fill_value=X[0, 0])
    with pytest.raises(ValueError, match=r"fill value.*todense"):
        sp.PCA(2).fit(filled)
    lazy = pytest.importorskip("dask.array").from_array(filled, -1, asarray=False, meta=np.ndarray)
    assert_fitted(sp.PCA(2).fit(lazy), filled.todense(), 2)


def test_sharded_zarr_is_read_by_shards(tmp_path):
    zarr = pytest.importorskip("zarr", minversion="3")
    array = zarr.create_array(tmp_path, data=X, chunks=(10, 6), shards=(200, 6))
    assert [start for start, _ in read(array).rows.blocks()] == [0, 200]
    assert_read_as(array, X)


class Endless:
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        raise AssertionError("it was walked through")


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (Endless, "Endless; convert it"),
        (lambda: [Endless()], "Endless; convert it"),
        (lambda: pytest.importorskip("anndata").AnnData(X), r"AnnData; .*adata\.X"),
        (lambda: pytest.importorskip("xarray").Dataset(FRAME), "Dataset; pass one variable"),
        (lambda: Path("rows.npy"), "open the file first"),
        (lambda: dict(FRAME), r"pandas\.DataFrame\(X\)"),
        (lambda: [scipy.sparse.csr_array(X[:1])], "vstack"),
    ],
)
def test_any_other_object_is_refused_by_its_type(make, advice):
    for call in (sp.PCA(2).fit, sp.PCA(2).fit(X).transform, sp.svd):
        with pytest.raises(TypeError, match=advice):
            call(make())


@pytest.mark.parametrize("chunks", [None, (50, 6)])
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_truncated_hdf5_file_raises(tmp_path, monkeypatch, chunks, when):
    path, read_direct = tmp_path / "rows.h5", h5py.Dataset.read_direct
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=X, chunks=chunks)
    shorter = path.stat().st_size - 100

    def truncating(dataset, out, rows):
        if rows.start:
            os.truncate(path, shorter)
        read_direct(dataset, out, rows)

    monkeypatch.setattr(h5py.Dataset, "read_direct", truncating)
    with h5py.File(path) as file:
        if when == "before":
            os.truncate(path, shorter)
        with pytest.raises(OSError, match="truncated"):
            sp.PCA(2).fit(file["X"])


def test_a_file_is_fitted_after_the_main_thread_has_ended(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["X"] = X
    mean = run_python(
        f"""
        import h5py, threading
        def fit():
            threading.main_thread().join()
            report(sp.PCA(2).fit(h5py.File({str(tmp_path / "rows.h5")!r})["X"]).mean_.tolist())
        threading.Thread(target=fit).start()
        """
    )
    assert_allclose(mean, X.mean(0, dtype=float), rtol=1e-6)


def test_buffers_and_other_sequences_are_read():
    assert_array_equal(read(memoryview(X)).native, X)
    assert_array_equal(read([range(3), range(1, 4)]).native, [[0, 1, 2], [1, 2, 3]])


STREAMS = {
    "generator": lambda: (FRAME[start:stop] for start, stop in [(0, 0), (0, 1), (1, 200), (200, 300)]),
    "Arrow": lambda: pa.Table.from_pandas(FRAME).to_reader(70),
    "vectors": lambda: pa.table({"embedding": CHUNKED}).to_reader(),
    "polars": lambda: pl.from_pandas(FRAME).lazy(),
}


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize("verbose", [False, True])
def test_only_incremental_pca_reads_a_stream(kind, verbose):
    stream = STREAMS[kind]()
    with pytest.raises(TypeError, match=r"IncrementalPCA\.fit"):
        sp.PCA(3).fit(stream)
    model = sp.IncrementalPCA(3, verbose=verbose).fit(stream)
    assert model.n_samples_seen_ == 300
    assert hasattr(model, "feature_names_in_") == (kind != "vectors")
    assert_allclose(model.components_, sp.PCA(3).fit(X).components_, atol=1e-4)


def test_a_bad_batch_is_named_and_changes_nothing():
    model = sp.IncrementalPCA(3).fit(X)
    for batch, message in [(FRAME.iloc[:, ::-1], "order"), (FRAME.assign(c=np.nan), r"column 2 \('c'\)")]:
        with pytest.raises(ValueError, match=rf"{message}.*within batch 1"):
            model.fit(iter([FRAME, batch]))
    with pytest.raises(ValueError, match="no rows"):
        model.fit(iter([]))
    assert_allclose(model.components_, sp.PCA(3).fit(X).components_, atol=1e-4)


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint16(), pa.int32(), pa.bool_()], ids=str)
@pytest.mark.parametrize("library", ["Arrow", "polars", "pandas"])
@pytest.mark.parametrize("vectors", [False, True])
def test_a_null_does_not_turn_integers_into_a_float32_model(kind, library, vectors):
    cells = pa.array([1, 0, 0, None, 1, 1, 0, 1]).cast(kind)
    rows = pa.FixedSizeListArray.from_arrays(cells, 2)
    table = pa.table({"v": rows} if vectors else {"a": cells[::2], "b": cells[1::2]})
    convert = {"polars": pl.from_arrow, "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)}
    model = sp.PCA(1, missing="mean").fit(convert.get(library, pa.table)(table))
    assert model.components_.dtype == np.float64
    assert_allclose(model.mean_, [1 / 2, 2 / 3], rtol=1e-12)
