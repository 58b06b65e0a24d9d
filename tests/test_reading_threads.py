"""The caller's objects are read on the caller's thread, so no lock that it holds can stop a call."""

import os
import signal
import sqlite3
import threading
from contextlib import closing

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_fitted, decaying
from subprocesses import run_python

import seraplot as sp
from seraplot._input import blocks
from seraplot._input.threads import overlapped

X = decaying(300, 5)

# Each sets `mean` to that of the rows `d`.
WITHIN_A_LOOP = {
    "fit": "mean = sp.PCA(2).fit(d).mean_",
    "transform": "mean = model.inverse_transform(model.transform(d)).mean(0)",
    "partial_fit": "mean = sp.IncrementalPCA(2).partial_fit(d).mean_",
    "dask": "mean = sp.PCA(2).fit(lazy(d)).mean_",
    "dask with a bar": "mean = sp.PCA(2, verbose=True).fit(lazy(d)).mean_",
    "dask scores": "model.score(lazy(d)), model.control_limits(lazy(d)); mean = model.mean_",
    "dask weights": "mean = sp.PCA(2).fit(d, sample_weight=lazy(d)[:, 0] ** 0).mean_",
    "dask weights in xarray": "mean = sp.PCA(2).fit(d, sample_weight=labelled(d)[:, 0] ** 0).mean_",
    "dask coordinates": "mean = sp.PCA(2).fit(labelled(d).assign_coords(c=labelled(d)[0])).mean_",
    "dask rows in xarray": "mean = sp.PCA(1).fit([labelled(d).mean('dim_0') + x for x in (-1, 1)]).mean_",
}


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["first"] = file.create_dataset("second", data=X, chunks=(50, 5), compression="gzip")
    return str(tmp_path / "rows.h5")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in {"BLOCK_BYTES": 1, "SMALL_BLOCK_BYTES": 1, "LEAST_ROWS": 70}.items():
        monkeypatch.setattr(blocks, name, value)


@pytest.mark.parametrize("call", WITHIN_A_LOOP)
def test_a_call_within_the_loops_of_h5py(path, call):
    if "dask" in call:
        pytest.importorskip("dask.array")
    means = run_python(
        f"""
        import h5py
        file, means = h5py.File({path!r}), []
        model = sp.PCA(2).fit(file["first"][:])

        def lazy(d):
            import dask.array
            return dask.array.from_array(d, chunks=(100, 5))

        def labelled(d):
            import xarray
            return xarray.DataArray(lazy(d))

        def visit(name, d):
            {WITHIN_A_LOOP[call]}
            means.append(mean.tolist())

        for name, d in file.items():
            visit(name, d)
        file.visititems(visit)
        report(means)
        """
    )
    assert_allclose(means, [X.mean(0)] * 3)


def test_a_stream_of_the_values_of_a_group(path):
    seen = run_python(
        f"""
        import h5py
        file = h5py.File({path!r})
        streams = iter(file.values()), (d for _, d in file.items())
        report([sp.IncrementalPCA(2).fit(stream).n_samples_seen_ for stream in streams])
        """
    )
    assert seen == [600, 600]


def test_collected_h5py_objects_do_not_stop_a_fit_within_its_loop(path):
    """Freeing one takes h5py's lock, on whichever thread collects it."""
    mean = run_python(
        f"""
        import gc, h5py
        from seraplot import _native
        file, run_pass = h5py.File({path!r}), _native.run_pass

        def collecting(*arguments):
            gc.collect()
            return run_pass(*arguments)

        _native.run_pass = collecting
        gc.disable()
        for name, d in file.items():
            cycle = [file[name]]
            cycle.append(cycle)
            del cycle
            report(sp.PCA(2).fit(d).mean_.tolist())
        """
    )
    assert_allclose(mean, X.mean(0))


def test_rows_from_a_connection_that_is_bound_to_its_thread():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table rows (a, b, c, d, e)")
        connection.executemany("insert into rows values (?, ?, ?, ?, ?)", X.tolist())

        def rows(start, stop):
            query = "select * from rows limit ? offset ?"
            return np.array(connection.execute(query, (stop - start, start)).fetchall())

        data, model = blocks.read_slices(X.shape, X.dtype, rows, 1), sp.PCA(2)
        assert_allclose(model.fit_transform(data), model.transform(X))
        assert_fitted(model, X, 2)
        batches = (rows(start, start + 100) for start in (0, 100, 200))
        assert_allclose(sp.IncrementalPCA(2).fit(batches).components_, model.components_)


def test_xarray_reads_under_a_lock_that_the_caller_holds(tmp_path):
    xr, _ = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    xr.DataArray(X, dims=("time", "place"), name="X").to_netcdf(tmp_path / "rows.nc")
    mean = run_python(
        f"""
        import threading, xarray
        with (lock := threading.RLock()):
            rows = xarray.open_dataarray({str(tmp_path / "rows.nc")!r}, lock=lock)
            report(sp.PCA(2).fit(rows).mean_.tolist())
        """
    )
    assert_allclose(mean, X.mean(0))


def test_the_next_item_is_produced_while_one_is_used():
    started = [threading.Event() for _ in range(3)]

    def produce():
        for event in started:
            event.set()
            yield event

    def consume(items, _):
        next(items)
        return started[1].wait(60), started[2].is_set()

    assert overlapped(produce(), consume) == (True, False)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_the_arithmetic_on_a_block():
    """The helper thread gets no signal, so its native call must be told."""
    ending = run_python(
        """
        import signal, threading
        from seraplot import _native
        from seraplot._input import blocks
        X, run_pass = np.random.default_rng(0).random((4000, 2000)), _native.run_pass

        def interrupted(request, natives, call):
            first = next(natives)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            try:
                return run_pass(request, (first for _ in iter(int, 1)), call)
            except InterruptedError:
                endings.append("stopped")
                raise

        _native.run_pass, endings = interrupted, []
        try:
            sp.PCA(2, svd_solver="full").fit(blocks.read_slices(X.shape, X.dtype, lambda a, b: X[a:b], 1))
        except KeyboardInterrupt:
            report([endings, threading.active_count()])
        """
    )
    assert ending == [["stopped"], 1]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("call", ["sp.PCA(2).fit", "sp.PCA(2).fit(X).transform"])
def test_ctrl_c_stops_a_call_whose_reader_swallows_it(call):
    ending = run_python(
        f"""
        import contextlib, signal, socket
        from seraplot._input import blocks
        X, (events, wakeup) = np.random.default_rng(0).random((400, 20)), socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno())

        def rows(start, stop):
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            return X[start:stop]

        try:
            {call}(blocks.read_slices(X.shape, X.dtype, rows, 1))
        except KeyboardInterrupt:
            report([list(events.recv(9)), signal.set_wakeup_fd(-1) == wakeup.fileno()])
        """
    )
    assert ending == [[signal.SIGINT], True]
