"""The calls that an error advises are run as they are written, and give the right matrix."""

import re
from contextlib import closing

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose
from reference import gaussian

import seraplot as sp

ROWS = gaussian(0, 10, 12)
MOVIE = ROWS.reshape(10, 3, 4)
FRAME = pd.DataFrame(ROWS, columns=list("abcdefghijkl"))
MODULES = {"numpy": np, "pandas": pd, "pyarrow": pa, "scipy": scipy, "xarray": xr}


def followed(X, pattern, call=None, **names):
    """The value of each expression in the error for `X` that the pattern finds."""
    with pytest.raises((TypeError, ValueError)) as caught:
        (call or sp.PCA(1).fit)(X)
    expressions = re.findall(pattern, str(caught.value))
    assert expressions, caught.value
    return [eval(expression, MODULES | {"X": X} | names) for expression in expressions]


def assert_holds(source, values):
    model = sp.PCA(1, missing="mean").fit(source)
    assert (model.n_samples_, model.n_features_in_) == values.shape
    assert_allclose(model.mean_, np.nanmean(values, axis=0))


@pytest.fixture(params=["array", "list", "h5py", "zarr", "netCDF4", "dask", "pydata"])
def held(request, tmp_path):
    def hold(values):
        match request.param:
            case "h5py":
                request.addfinalizer((file := h5py.File(tmp_path / "X", "w")).close)
                return file.create_dataset("X", data=values)
            case "zarr":
                return pytest.importorskip("zarr", minversion="3").create_array({}, data=values)
            case "netCDF4":
                request.addfinalizer(
                    (file := pytest.importorskip("netCDF4").Dataset(tmp_path / "X", "w")).close
                )
                dimensions = [file.createDimension(f"d{n}", n) for n in values.shape]
                file.createVariable("X", "f8", dimensions)[:] = values
                return file["X"]
            case "dask":
                return pytest.importorskip("dask.array").from_array(values, 2)
            case "pydata":
                return pytest.importorskip("sparse").COO.from_numpy(values)
        return values.tolist() if request.param == "list" else values

    return hold


def assert_same_rows(source, values):
    model = sp.TruncatedSVD(1).fit(np.vstack([values, values + 1]))
    assert_allclose(model.transform(source), model.transform(values))


def test_more_than_two_dimensions(held):
    images, last_axis = followed(held(MOVIE), r"(\S+\.reshape\(.*?\)\)) if")
    assert_same_rows(images, ROWS)
    assert_same_rows(last_axis, ROWS.reshape(-1, 4))


def assert_expands(vector):
    column, row = followed(vector, r"(?:pass|or) (.*?) for a single")
    assert_same_rows(column, ROWS[:1].T)
    assert_same_rows(row, ROWS[:1])


def test_one_dimension(held):
    assert_expands(held(ROWS[0]))


@pytest.mark.parametrize("kind", [pd.Series, pl.Series, pa.array, tuple, xr.DataArray])
def test_a_column_of_a_table(kind):
    assert_expands(kind(ROWS[0]))


@pytest.mark.parametrize("kind", [pd.Series, xr.DataArray])
def test_a_single_sample_keeps_its_labels(kind):
    (row,) = followed(kind(FRAME.iloc[0, ::-1]), r", or (.*?) for a single sample")
    with pytest.raises(ValueError, match="same order"):
        sp.PCA(1).fit(FRAME).transform(row)


def test_masked_images_keep_their_masks():
    images = [np.ma.masked_greater(image, 1.5) for image in MOVIE]
    assert_holds(followed(images, r"(\S+\.reshape\(.*?\)\)) if")[0], np.where(ROWS > 1.5, np.nan, ROWS))


def test_images_in_netcdf_variables_keep_their_masks(tmp_path):
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "X", "w") as file:
        dimensions = file.createDimension("y", 3), file.createDimension("x", 4)
        for number, image in enumerate(MOVIE):
            file.createVariable(f"image{number}", "f8", dimensions)[:] = np.ma.masked_greater(image, 1.5)
        (rows,) = followed(list(file.variables.values()), r"pass (.*?) if each")
    assert_holds(rows, np.where(ROWS > 1.5, np.nan, ROWS))


def test_labelled_images_are_not_joined_by_position():
    images = list(xr.DataArray(MOVIE, {"y": range(3), "x": range(4)}, ("time", "y", "x")))
    images[1] = images[1][::-1]
    assert_holds(*followed(images, r"pass (.*?) if each"), ROWS)


def test_a_buffer_of_three_dimensions():
    assert_holds(*followed(memoryview(MOVIE), r"pass (.*?) if each"), ROWS)


def test_tables_are_not_joined_by_position():
    (batches,) = followed([FRAME, FRAME.iloc[:, ::-1]], r"pass (\S+) to IncrementalPCA.fit")
    with pytest.raises(ValueError, match="same order"):
        sp.IncrementalPCA(1).fit(batches)


@pytest.mark.parametrize("dims", [("time", "y", "x"), ("batch", "token", "feature")])
def test_a_data_array_is_stacked(dims):
    assert_holds(*followed(xr.DataArray(MOVIE, dims=dims), r"X\.stack\(.*?\)\)"), ROWS)


def test_the_coordinates_of_a_data_set_do_not_become_columns():
    variables = xr.Dataset(FRAME).assign_coords(height=2.0, day=("dim_0", np.arange(10)))
    assert_holds(*followed(variables, r"with (X\S+)$"), ROWS)


@pytest.mark.parametrize("library", ["netCDF4", "scipy"])
def test_a_netcdf_variable_without_a_reader_keeps_its_gaps(tmp_path, library):
    netcdf, path = pytest.importorskip("netCDF4"), tmp_path / "rows.nc"
    gaps = np.where(ROWS > 1.5, np.nan, ROWS)
    xr.DataArray(gaps, name="X").to_netcdf(
        path, format="NETCDF3_CLASSIC", unlimited_dims=["dim_0"], encoding={"X": {"_FillValue": -99.0}}
    )
    is_scipy = library == "scipy"
    file = scipy.io.netcdf_file(path, mmap=False, maskandscale=True) if is_scipy else netcdf.MFDataset([path])
    with closing(file):
        assert_holds(*followed(file.variables["X"], r"pass (\S+)$"), gaps)


def test_a_parquet_data_set_keeps_its_filter(tmp_path):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    source = pq.ParquetDataset(tmp_path, filters=ds.field("a") > FRAME["a"].median())
    assert_holds(*followed(source, r"pass (\S+),"), ROWS[ROWS[:, 0] > FRAME["a"].median()])


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (lambda: dict(FRAME), r"or (\S+) if they are the columns"),
        (lambda: iter(ROWS), r"pass (\S+) if it yields rows"),
        (lambda: pl.from_pandas(FRAME).lazy(), r"pass (\S+),"),
        (lambda: pa.table(FRAME).to_reader(), r"pass (\S+),"),
        (lambda: ds.dataset(pa.table(FRAME)).scanner(), r"pass (\S+),"),
        (lambda: [scipy.sparse.csr_array(row[None]) for row in ROWS], r"pass (\S+)$"),
    ],
)
def test_other_objects(make, pattern):
    assert_holds(*followed(make(), pattern), ROWS)


def test_a_mapping_as_one_row():
    model = sp.PCA(1).fit(FRAME)
    (row,) = followed(dict(FRAME.iloc[0]), r"or (\S+) if it is one row", model.transform)
    assert_allclose(model.transform(row), model.transform(FRAME[:1]))


def test_targets_are_matched_by_label_or_by_position():
    X, y = FRAME.iloc[:, :3], FRAME["a"][::-1]
    by_label, by_position = followed(X, r"[Pp]ass (\S+) to match", lambda X: sp.ridge(X, y, 0), y=y)
    assert_allclose(sp.ridge(X, by_label, 0), [1, 0, 0], atol=1e-10)
    assert_allclose(sp.ridge(X, by_position, 0), sp.ridge(ROWS[:, :3], ROWS[::-1, 0], 0))


def test_no_call_is_advised_that_cannot_match_the_labels():
    weights = FRAME.var()[::-1]
    with pytest.raises(ValueError, match="Put it in the order of X"):
        sp.PCA(1).fit(pa.table(FRAME), feature_weight=weights)
