"""netCDF files, through netCDF4 and xarray: a whole one is read, and a truncated one is an error."""

import os
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import decaying

import seraplot as sp
from seraplot._input import blocks

netcdf, xr = pytest.importorskip("netCDF4"), pytest.importorskip("xarray")

X = np.round(decaying(3001, 3) * 100).astype(np.int16)
FORMS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
READERS = ["netCDF4", "xarray", "dask"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in {"BLOCK_BYTES": 1, "SMALL_BLOCK_BYTES": 1, "LEAST_ROWS": 1000}.items():
        monkeypatch.setattr(blocks, name, value)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.nc"


def fill(file, layout="fixed"):
    """A row of X is 6 bytes, so records are padded if another variable shares them."""
    file.title, file.levels = "odd", np.arange(3, dtype=np.int16)
    file.createDimension("time", len(X) if layout == "fixed" else None)
    file.createDimension("place", 3)
    if layout == "shared records":
        file.createVariable("flag", "i1", ("time",))[:] = np.ones(len(X))
    variable = file.createVariable("X", "i2", ("time", "place"))
    variable.units = "m"
    variable[:] = X
    return variable


def write(path, form, layout="fixed"):
    with netcdf.Dataset(path, "w", format=form) as file:
        fill(file, layout)


@contextmanager
def opened(path, reader):
    if reader == "netCDF4":
        with netcdf.Dataset(path) as file:
            yield file["X"]
        return
    if reader == "dask":
        pytest.importorskip("dask.array")
    with xr.open_dataset(path, engine="netcdf4", chunks={"time": 1000} if reader == "dask" else None) as file:
        yield file["X"]


@pytest.mark.filterwarnings("ignore:The specified chunks")
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("layout", ["fixed", "records", "shared records"])
@pytest.mark.parametrize("form", FORMS)
def test_the_loss_of_the_last_value_is_noticed(path, form, layout, reader):
    write(path, form, layout)
    with opened(path, reader) as rows:
        assert_allclose(sp.PCA(2).fit(rows).mean_, X.mean(0))
        # Up to two bytes are padding.
        os.truncate(path, path.stat().st_size - 3)
        with pytest.raises(OSError, match="truncated"):
            sp.PCA(2).fit(rows)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("form", FORMS[1:])
def test_a_classic_file_that_was_cut_before_it_was_opened(path, form, reader):
    write(path, form)
    os.truncate(path, path.stat().st_size // 2)
    with opened(path, reader) as rows, pytest.raises(OSError, match="truncated"):
        sp.PCA(2).fit(X).transform(rows)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("size", [0, 20, 9000])
def test_a_file_that_is_cut_during_a_fit_or_before_the_next(path, form, reader, size):
    class Truncating(sp.PCA):
        def _solve(self, weights, data, call):
            os.truncate(path, size)
            return super()._solve(weights, data, call)

    write(path, form)
    with opened(path, reader) as rows:
        for model in (Truncating(2), sp.PCA(2)):
            with pytest.raises(OSError, match="truncated"):
                model.fit(rows)


@pytest.mark.parametrize("version", ["earliest", "latest"])
@pytest.mark.parametrize("user_block", [0, 1024])
def test_the_superblocks_of_hdf5(path, version, user_block):
    with h5py.File(
        path, "w", libver=(version, "v110" if version == "earliest" else version), userblock_size=user_block
    ) as file:
        file["X"] = X
    with opened(path, "netCDF4") as rows:
        assert_allclose(sp.PCA(2).fit(rows).mean_, X.mean(0))
        os.truncate(path, path.stat().st_size - 1)
        with pytest.raises(OSError, match="truncated"):
            sp.PCA(2).fit(rows)


@pytest.mark.parametrize("layout", ["fixed", "shared records"])
@pytest.mark.parametrize("form", FORMS[:2])
def test_a_file_that_is_being_written(path, form, layout):
    with netcdf.Dataset(path, "w", format=form) as file:
        file.set_fill_off()
        variable = fill(file, layout)
        file.createDimension("later", 100_000)
        file.createVariable("unwritten", "f8", ("later",))
        assert_allclose(sp.PCA(2).fit(variable).mean_, X.mean(0))


def test_loaded_values_do_not_depend_on_their_file(path):
    write(path, "NETCDF3_CLASSIC")
    loaded = xr.load_dataarray(path)
    os.truncate(path, 0)
    assert_allclose(sp.PCA(2).fit(loaded).mean_, X.mean(0))


def test_a_masked_cell_does_not_turn_integers_into_a_float32_model(path):
    with netcdf.Dataset(path, "w") as file:
        file.createDimension("time", 3)
        file.createDimension("place", 10)
        wide = file.createVariable("X", "i2", ("time", "place"))
        wide[:] = np.ma.masked_equal(np.arange(30).reshape(3, 10) ** 2, 4)
        assert sp.PCA(1, missing="mean").fit(wide).components_.dtype == np.float64
