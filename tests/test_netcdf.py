"""netCDF files, through netCDF4 and xarray: a whole one is read, and a truncated one is an error."""

import os
from contextlib import closing, contextmanager
from functools import partial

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
READERS = ["netCDF4", "xarray", "dask", "dask with arithmetic", "from_array"]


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
    if reader in ("netCDF4", "from_array"):
        with netcdf.Dataset(path) as file:
            yield file["X"] if reader == "netCDF4" else lazy(file["X"])
        return
    if "dask" in reader:
        pytest.importorskip("dask.array")
    with xr.open_dataset(path, engine="netcdf4", chunks={"time": 1000} if "dask" in reader else None) as file:
        yield file["X"] + 0 if "arithmetic" in reader else file["X"]


def lazy(rows, **options):
    return pytest.importorskip("dask.array").from_array(rows, (1000, 3), lock=True, **options)


def assert_loss_is_noticed(path, mean):
    assert_allclose(mean(), X.mean(0))
    os.truncate(path, path.stat().st_size - 3)
    with pytest.raises(OSError, match=f"{path.name} is truncated"):
        mean()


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


@pytest.mark.parametrize("inline", [False, True])
def test_an_hdf5_file_behind_dask(path, inline):
    write(path, "NETCDF4")
    with h5py.File(path) as file:
        rows = lazy(file["X"], inline_array=inline) * 1.0
        assert_loss_is_noticed(path, lambda: sp.PCA(2).fit(rows).mean_)


@pytest.mark.parametrize("chunks", [None, {"time": 1000}])
def test_the_scipy_engine_of_xarray(path, chunks):
    pytest.importorskip("dask.array")
    write(path, "NETCDF3_CLASSIC")
    with xr.open_dataarray(path, engine="scipy", chunks=chunks) as rows:
        assert_loss_is_noticed(path, lambda: sp.PCA(2).fit(rows).mean_)


@pytest.mark.parametrize("library", ["xarray", "netCDF4"])
def test_the_last_of_several_files(tmp_path, library):
    pytest.importorskip("dask.array")
    for path in (paths := [tmp_path / f"{year}.nc" for year in range(3)]):
        write(path, "NETCDF3_CLASSIC", "records")
    join = netcdf.MFDataset
    if library == "xarray":
        join = partial(xr.open_mfdataset, combine="nested", concat_dim="time")
    with closing(join(paths)) as files:
        rows = files["X"] if library == "xarray" else lazy(files["X"])
        assert_loss_is_noticed(paths[-1], lambda: sp.PCA(2).fit(rows).mean_)


@pytest.mark.parametrize("reader", READERS[2:])
def test_a_file_that_is_cut_before_lazy_scores_are_computed(path, reader):
    write(path, "NETCDF3_CLASSIC")
    model = sp.PCA().fit(X)
    with opened(path, reader) as rows:
        scores = model.transform(rows)
        assert_loss_is_noticed(path, lambda: model.inverse_transform(scores.compute()).mean(0))


@pytest.mark.parametrize("chunks", ["netCDF4", None, {}])
def test_weights_in_a_file(path, chunks):
    pytest.importorskip("dask.array")
    xr.DataArray(np.ones(len(X)), name="w").to_netcdf(path, format="NETCDF3_CLASSIC")
    open_file = (
        netcdf.Dataset if chunks == "netCDF4" else partial(xr.open_dataset, chunks=chunks, cache=False)
    )
    with open_file(path) as file:
        assert_loss_is_noticed(path, lambda: sp.PCA(2).fit(X, sample_weight=file["w"]).mean_)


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


def test_persisted_chunks_do_not_depend_on_their_file(path):
    write(path, "NETCDF3_CLASSIC")
    with opened(path, "dask") as rows:
        persisted = rows.persist()
    os.truncate(path, 0)
    assert_allclose(sp.PCA(2).fit(persisted).mean_, X.mean(0))


def test_a_masked_cell_does_not_turn_integers_into_a_float32_model(path):
    with netcdf.Dataset(path, "w") as file:
        file.createDimension("time", 3)
        file.createDimension("place", 10)
        wide = file.createVariable("X", "i2", ("time", "place"))
        wide[:] = np.ma.masked_equal(np.arange(30).reshape(3, 10) ** 2, 4)
        assert sp.PCA(1, missing="mean").fit(wide).components_.dtype == np.float64
