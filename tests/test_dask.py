"""Dask arrays and DataFrames, on the local schedulers and on a cluster that the tests start."""

import gc
import os
from contextlib import contextmanager

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from reference import (
    CONVERGED_SOLVERS,
    ESTIMATORS,
    assert_close,
    assert_fitted,
    assert_same_model,
    assert_scores,
    decaying,
    estimator,
    gaussian,
    sparse_gaussian,
)

import seraplot as sp
from seraplot import _native

# Uneven, with one chunk of one row and one of none, and enough for two levels of merges.
HEIGHTS = (60, 1, 0, 99, 40, 70, 30)


def by_rows(X):
    return da.from_array(X, chunks=(HEIGHTS, -1))


def unknown_rows(lazy):
    return lazy.map_blocks(np.copy, chunks=((np.nan,) * lazy.numblocks[0], lazy.chunks[1]))


def by_columns_too(X):
    return da.from_array(X, chunks=(HEIGHTS, 7))


def sparse_chunks(lazy):
    return lazy.map_blocks(scipy.sparse.csr_array, meta=scipy.sparse.csr_array((0, 0), dtype=lazy.dtype))


LAYOUTS = {
    "one chunk": da.from_array,
    "rows": by_rows,
    "columns too": by_columns_too,
    "unknown rows": lambda X: unknown_rows(by_columns_too(X)),
    "sparse": lambda X: sparse_chunks(by_rows(X)),
    "sparse columns": lambda X: sparse_chunks(by_columns_too(X)),
    "frame": lambda X: dd.from_pandas(pd.DataFrame(X), npartitions=6),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def counted(lazy):
    """The same array, and a list that grows whenever one of its chunks is made."""
    made = []

    def make(chunk):
        made.append(1)
        return chunk

    return lazy.map_blocks(make, meta=lazy._meta, name=f"counted-{os.urandom(8).hex()}"), made


@every_layout
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_solver_gives_lapacks_answer(layout, kind, dtype):
    X = decaying(300, 20, dtype)
    for solver in CONVERGED_SOLVERS:
        model = estimator(kind, 4, solver)
        scores = model.fit_transform(layout(X))
        assert (type(scores), scores.shape, scores.dtype) == (da.Array, (300, 4), dtype)
        assert_scores(scores.compute(), model, assert_fitted(model, X, 4))


@every_layout
def test_everything_else_takes_dask(layout):
    X = decaying(300, 10)
    lazy, model = layout(X), sp.PCA(3, whiten=True, scale=True)
    scores = model.fit(lazy).transform(lazy)
    assert_same_model(model, sp.PCA(3, scale=True).fit(X), 1e-9)
    for method in ("score", "score_samples", "hotelling_t2", "reconstruction_error", "control_limits"):
        assert_close(getattr(model, method)(lazy), getattr(model, method)(X), 1e-10)
    assert_close(
        model.inverse_transform(scores).compute(), model.inverse_transform(model.transform(X)), 1e-10
    )
    for ours, expected in zip(sp.svd(lazy, 4), sp.svd(X, 4), strict=True):
        assert_close(ours, expected, 1e-9)
    for solver in ("covariance", "full"):
        assert_same_model(sp.IncrementalPCA(3, scale=True, svd_solver=solver).fit(lazy), model, 1e-9)


@every_layout
@pytest.mark.parametrize("change", [lambda X: X + 1e11, lambda X: X * 1e-200], ids=["huge means", "tiny"])
def test_hard_values(layout, change):
    X = change(decaying(300, 10))
    for solver in CONVERGED_SOLVERS:
        assert_same_model(sp.PCA(3, svd_solver=solver).fit(layout(X)), sp.PCA(3).fit(X), 1e-8)


def test_chunks_of_the_sparse_package():
    sparse = pytest.importorskip("sparse")
    X = sparse_gaussian(0, 300, 20, 0.2).toarray()
    assert_fitted(sp.PCA(3).fit(by_columns_too(X).map_blocks(sparse.COO)), X, 3)


def side_by_side(*pieces):
    graph = {(name := f"pieces-{os.urandom(8).hex()}", 0, 0): pieces[0], (name, 0, 1): pieces[1]}
    chunks = ((pieces[0].shape[0],), tuple(piece.shape[1] for piece in pieces))
    return da.Array(graph, name, chunks, meta=scipy.sparse.csr_array((0, 0)))


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_repeated_entries_of_narrow_integers_add_up_across_column_chunks(form):
    values = np.array([200, 100], np.uint8)
    arrays = (values, ([0, 0], [0, 0])) if form == "coo" else (values, [0, 0], [0, 2, 2])
    repeated = getattr(scipy.sparse, f"{form}_array")(arrays, (2, 2))
    lazy = side_by_side(repeated, np.eye(2, dtype=np.uint8))
    assert_array_equal(sp.PCA(1).fit(lazy).mean_, [150, 0, 0.5, 0.5])


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("name", "values"), [("indices", [0, 2]), ("indptr", [0, 10**7, 2]), ("indptr", [0, 10**7, 0])]
)
def test_a_corrupt_column_chunk_is_refused(name, values, form):
    good, bad = (scipy.sparse.csr_array(np.eye(2)).asformat(form) for _ in range(2))
    getattr(bad, name)[:] = values
    with pytest.raises(ValueError, match=r"ind.* \(within chunk 0 of X\)"):
        sp.PCA(1).fit(side_by_side(bad, good))


def test_a_masked_chunk_beside_a_sparse_one_is_refused():
    lazy = side_by_side(scipy.sparse.csr_array(np.eye(2)), np.ma.masked_equal([[1, 2], [3, 4]], 3))
    with pytest.raises(ValueError, match=r"X\[:, 2:\] has a masked value at row 1, column 0"):
        sp.PCA(1).fit(lazy)


@pytest.mark.parametrize("form", [lambda lazy: lazy, unknown_rows, sparse_chunks])
def test_a_modest_width_takes_one_pass(form, dtype):
    lazy, made = counted(by_rows(decaying(300, 20, dtype)))
    for model in (sp.PCA(4), sp.TruncatedSVD(4), sp.IncrementalPCA(4)):
        made.clear()
        model.fit(form(lazy))
        assert len(made) == len(HEIGHTS)


@pytest.mark.parametrize("form", [lambda lazy: lazy, unknown_rows])
def test_tall_float32_takes_one_pass(form):
    X = decaying(6000, 100, np.float32)
    lazy, made = counted(da.from_array(X, chunks=((2000, 0, 1, 3999), -1)))
    assert_fitted(sp.PCA(4).fit(form(lazy)), X, 4)
    assert len(made) == 4


@pytest.mark.parametrize("form", [unknown_rows, sparse_chunks])
def test_a_great_width_takes_krylov_passes_and_none_to_count(form):
    X = gaussian(0, 300, 5) * [9, 7, 5, 3, 1] @ gaussian(1, 5, 4200) + gaussian(2, 300, 4200)
    lazy, made = counted(by_rows(X))
    assert sp.PCA(3).fit(lazy).solver_ == "krylov"
    with_known_rows = len(made)
    assert_fitted(sp.PCA(3).fit(form(lazy)), X, 3)
    assert len(made) == 2 * with_known_rows


def test_maps_stay_lazy_and_keep_their_model():
    X = decaying(300, 10)
    (lazy, made), model = counted(by_rows(X)), sp.PCA(3).fit(X)
    scores, expected = model.transform(lazy), model.transform(X)
    restored = model.inverse_transform(scores)
    assert (made, scores.chunks, restored.chunks) == ([], (HEIGHTS, (3,)), (HEIGHTS, (10,)))
    with pytest.raises(ValueError, match="columns"):
        model.inverse_transform(lazy)
    model.fit(gaussian(0, 9, 4))
    assert_close(scores[:60].compute(), expected[:60], 1e-12)
    assert len(made) == 1


def test_a_frame_gives_its_names():
    frame = pd.DataFrame(decaying(300, 3), columns=list("abc")).astype({"b": "Float32"})
    frame["d"] = frame["a"] > 0
    lazy = dd.from_pandas(frame, npartitions=4)
    model = sp.PCA().fit(lazy[lazy["c"] > 1])
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_same_model(model, sp.PCA().fit(frame[frame["c"] > 1]), 1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.transform(lazy[list("bacd")])
    with pytest.raises(ValueError, match="column 'e'"):
        sp.PCA().fit(lazy.assign(e="text"))


@every_layout
def test_a_fit_gives_the_row_in_the_whole(layout):
    X = decaying(300, 10)
    X[211, 8] = np.inf
    for model in (sp.PCA(), sp.IncrementalPCA()):
        with pytest.raises(ValueError, match="infinity at row 211, column 8"):
            model.fit(layout(X))


def test_a_lazy_map_gives_the_row_that_it_knows():
    X = decaying(300, 10)
    model = sp.PCA().fit(X)
    X[211, 8] = np.nan
    with pytest.raises(ValueError, match=r"row 211, column 8$"):
        model.transform(by_rows(X)).compute()
    with pytest.raises(ValueError, match=r"row 11, column 8 \(within chunk 5 of X\)"):
        model.transform(unknown_rows(by_rows(X))).compute()


def test_what_is_not_a_matrix_of_numbers_is_refused():
    lazy = by_rows(decaying(300, 10))
    for bad, message in [
        (lazy[:, 0], "2-D"),
        (lazy[:, lazy[0] > 0], "unknown number of columns"),
        (lazy[lazy[:, 0] > 1e9], "0 sample"),
        (lazy.astype(complex), "Complex"),
        (da.ma.masked_greater(lazy.rechunk({1: 4}), 3), "NaN at row 0, column 9"),
        (lazy.map_blocks(lambda chunk: chunk[:, :4], meta=lazy._meta), "4 columns, but X declares 10"),
    ]:
        with pytest.raises(ValueError, match=message):
            sp.PCA().fit(bad)


@pytest.mark.parametrize(("n_jobs", "threads"), [(None, 1), (3, 3)])
def test_a_task_keeps_to_its_threads(n_jobs, threads, monkeypatch):
    calls = []

    def recorded(function, position):
        return lambda *arguments: calls.append(arguments[position]) or function(*arguments)

    monkeypatch.setattr(_native, "run_pass", recorded(_native.run_pass, 2))
    monkeypatch.setattr(_native, "project", recorded(_native.project, 2))
    sp.PCA(n_jobs=n_jobs).fit_transform(by_rows(decaying(300, 10))).compute()
    assert len(calls) > 2 * len(HEIGHTS)
    assert set(calls) == {(threads, None)}


def test_equal_chunks_do_not_round_alike():
    rng = np.random.default_rng(0)
    left = rng.standard_normal((256, 64))
    left = 16 * np.linalg.qr(left - left.mean(axis=0))[0] * np.repeat([1, 0.1, 0.01], [4, 20, 40])
    X = np.tile(left @ np.linalg.qr(rng.standard_normal((64, 64)))[0], (400, 1)).astype(np.float32)
    exact = np.linalg.eigvalsh(np.cov(X.astype(np.float64), rowvar=False))[::-1]
    found = sp.PCA(8).fit(da.from_array(X, chunks=(256, 64))).explained_variance_
    np.testing.assert_allclose(found, exact[:8], rtol=5e-5)


@contextmanager
def two_workers():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    # Without a dashboard the scheduler would still serve its health routes, on a fixed port.
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    # On a busy machine the scheduler may move a task, and its chunk, to an idle worker.
    steady = dask.config.set({"distributed.scheduler.work-stealing": False})
    with steady, distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(scope="class")
def client():
    with two_workers() as client:
        yield client


class TestOnACluster:
    @pytest.mark.parametrize("layout", ["rows", "sparse", "frame"])
    def test_a_cluster_gives_the_bits_of_one_thread(self, client, layout, capsys):
        lazy = LAYOUTS[layout](decaying(300, 40))
        persisted = lazy.persist()
        for solver in ("covariance", "krylov"):
            with dask.config.set(scheduler="synchronous"):
                expected = sp.PCA(4, svd_solver=solver).fit(lazy)
                scores = expected.transform(lazy).compute()
            model = sp.PCA(4, svd_solver=solver, verbose=solver == "krylov")
            assert_close(model.fit_transform(persisted).compute(), scores, 1e-14)
            assert_array_equal(model.components_, expected.components_)
        assert "300/300" in capsys.readouterr().err

    def test_a_lazy_result_keeps_persisted_chunks_alive(self, client):
        X = decaying(300, 7)
        model = sp.PCA().fit(X)
        scores = model.transform(by_rows(X).persist())
        gc.collect()
        # A round trip, after which the scheduler has heard of every release.
        client.who_has()
        assert_close(scores.compute(), model.transform(X), 1e-12)

    def test_only_small_results_travel(self, client):
        def received(dask_worker):
            return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

        lazy = da.random.default_rng(0).standard_normal((160_000, 20), chunks=(20_000, 20)).persist()
        distributed.wait(lazy)
        before = sum(client.run(received).values())
        sp.PCA(3).fit(lazy)
        assert 0 < sum(client.run(received).values()) - before < lazy.blocks[0].nbytes / 10

    @pytest.mark.parametrize("verbose", [False, True])
    def test_a_workers_error_reaches_the_caller(self, client, verbose):
        X = decaying(300, 10)
        X[211, 8] = np.nan
        with pytest.raises(ValueError, match="NaN at row 211, column 8"):
            sp.PCA(verbose=verbose).fit(by_rows(X))


@pytest.mark.parametrize(("solver", "fatal_read"), [("covariance", 1), ("krylov", 3)])
def test_a_worker_killed_mid_fit_changes_nothing(tmp_path, solver, fatal_read):
    X, log = decaying(300, 100), tmp_path / "reads"

    def read(chunk, block_id):
        if block_id[0] == 4:
            with log.open("a") as file:
                print(os.getpid(), file=file)
            if len(log.read_text().split()) == fatal_read:
                os._exit(1)
        return chunk

    expected = sp.PCA(4, svd_solver=solver).fit(by_rows(X))
    with two_workers():
        model = sp.PCA(4, svd_solver=solver).fit(by_rows(X).map_blocks(read, meta=X[:0]))
    readers = log.read_text().split()
    assert readers[fatal_read - 1] not in readers[fatal_read:] != []
    assert_array_equal(model.components_, expected.components_)
    assert_array_equal(model.singular_values_, expected.singular_values_)
