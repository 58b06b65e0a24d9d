"""Memory maps, h5py datasets and Zarr arrays: the in-memory answer, in few passes and bounded memory."""

import threading

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import (
    CONVERGED_SOLVERS,
    ESTIMATORS,
    ROUNDING,
    assert_close,
    assert_fitted,
    assert_same_model,
    assert_scores,
    decaying,
    estimator,
    gaussian,
    planted,
)
from subprocesses import linux_only, run_python

import seraplot as sp
from seraplot._input import blocks, files

FORMATS = ["memmap", "h5py contiguous", "h5py gzip", "zarr"]
CHUNK_ROWS = 48


def require_zarr():
    # Version 3 cannot be had with the oldest NumPy.
    return pytest.importorskip("zarr", minversion="3")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in {
        "BLOCK_BYTES": 1,
        "SMALL_BLOCK_BYTES": 1,
        "LEAST_ROWS": 70,
        "CACHED_MAP_BYTES": 0,
    }.items():
        monkeypatch.setattr(files if name == "CACHED_MAP_BYTES" else blocks, name, value)


@pytest.fixture
def write(tmp_path):
    opened = []

    def write(X, form, chunks=None):
        path, chunks = tmp_path / "matrix.npy", chunks or (min(CHUNK_ROWS, len(X)), min(7, X.shape[1]))
        if form == "memmap":
            np.save(path, X)
            return np.load(path, mmap_mode="r")
        if form == "zarr":
            return require_zarr().create_array(path, data=X, chunks=chunks)
        layout = {"chunks": chunks, "compression": "gzip"} if form == "h5py gzip" else {}
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("X", data=X, **layout)
        opened.append(h5py.File(path))
        return opened[-1]["X"]

    yield write
    for file in opened:
        file.close()


@pytest.fixture(params=FORMATS)
def stored(request, write):
    return lambda X: write(X, request.param)


@pytest.fixture
def reads(monkeypatch):
    """The runs of rows that h5py is asked for."""
    spans, read = [], h5py.Dataset.read_direct

    def recorded(dataset, out, rows):
        spans.append((rows.start, rows.stop))
        return read(dataset, out, rows)

    monkeypatch.setattr(h5py.Dataset, "read_direct", recorded)
    return spans


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("shape", [(300, 20), (90, 130)], ids=["tall", "wide"])
def test_every_solver_gives_lapacks_answer(stored, kind, shape, dtype):
    X = decaying(*shape, dtype)
    file = stored(X)
    for solver in CONVERGED_SOLVERS:
        model = estimator(kind, 4, solver)
        scores = model.fit_transform(file)
        assert (type(scores), scores.dtype) == (np.ndarray, dtype)
        assert_scores(scores, model, assert_fitted(model, X, 4))
    model, expected = (estimator(kind, 4, "randomized").fit(source) for source in (file, X))
    assert_same_model(model, expected, ROUNDING[X.dtype.name])


@pytest.mark.parametrize("kind", ["u1", ">i4", ">f8", "f2", "?", "g"])
def test_other_types(write, kind):
    X = (np.abs(decaying(200, 6)) * 20 // 7).astype(kind)
    for form in ("h5py contiguous", "h5py gzip"):
        with (file := write(X, form)).file:
            assert_same_model(sp.PCA(3).fit(file), sp.PCA(3).fit(X), 1e-9)


@pytest.mark.parametrize(
    "change",
    [lambda X: X + 1e11, lambda X: X * 1e150, lambda X: X * 1e-200, lambda X: np.sort(X, axis=0)],
    ids=["huge means", "huge", "tiny", "sorted"],
)
@pytest.mark.parametrize("scale", [False, True])
def test_hard_values(write, change, scale):
    X = change(decaying(300, 8))
    file = write(X, "h5py gzip")
    for solver in CONVERGED_SOLVERS:
        model, expected = (sp.PCA(3, scale=scale, svd_solver=solver).fit(source) for source in (file, X))
        assert_same_model(model, expected, 1e-8)


def test_everything_else_reads_files(stored):
    X = decaying(300, 10)
    file, model = stored(X), sp.PCA(3, whiten=True).fit(X)
    for method in ("score", "score_samples", "hotelling_t2", "reconstruction_error", "control_limits"):
        assert_close(getattr(model, method)(file), getattr(model, method)(X), 1e-12)
    whole = sp.PCA(None).fit(X)
    assert_close(whole.inverse_transform(file), whole.inverse_transform(X), 1e-12)
    for ours, expected in zip(sp.svd(file, 4), sp.svd(X, 4), strict=True):
        assert_close(ours, expected, 1e-9)
    assert_close(sp.ridge(file, X[:, 0], [0, 1]), sp.ridge(X, X[:, 0], [0, 1]), 1e-9)
    for solver in ("covariance", "full"):
        assert_close(
            sp.IncrementalPCA(3, True, svd_solver=solver).fit_transform(file), model.transform(X), 1e-9
        )


def test_a_modest_width_takes_one_pass_along_the_chunks(write, reads):
    file = write(decaying(300, 20), "h5py gzip")
    for model in (sp.PCA(5), sp.PCA(0.9, scale=True), sp.TruncatedSVD(5), sp.IncrementalPCA(5)):
        reads.clear()
        model.fit(file)
        assert reads == [(0, 96), (96, 192), (192, 288), (288, 300)]
    reads.clear()
    sp.IncrementalPCA(batch_size=200).fit(file)
    assert reads == [(0, 240), (240, 300)]


@pytest.mark.parametrize("smallest", [1e-1, 1e-4])
def test_tall_float32_keeps_the_promise(write, smallest):
    X = planted(3000, 100, np.geomspace(1, smallest, 8)).astype(np.float32)
    assert_fitted(sp.PCA(8).fit(write(X, "h5py contiguous")), X, 8)


def test_a_great_width_takes_krylov_passes(write):
    X = gaussian(0, 150, 5) * [9, 7, 5, 3, 1] @ gaussian(1, 5, 4200) + gaussian(2, 150, 4200)
    model = sp.PCA(3).fit(write(X, "h5py gzip", (50, 4200)))
    assert model.solver_ == "krylov"
    assert_fitted(model, X, 3)


def test_chunks_too_tall_to_hold_are_read_in_parts(write, reads, monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_BAND_BYTES", 100 * 5 * 8)
    X = decaying(400, 5)
    assert_fitted(sp.PCA(2).fit(write(X, "h5py gzip", (250, 1))), X, 2)
    assert reads == [(0, 84), (84, 168), (168, 250), (250, 334), (334, 400)]


def test_a_contiguous_dataset_is_read_while_it_is_being_written(write):
    X = decaying(300, 5)
    with (file := write(X, "h5py contiguous")).file:
        path = file.file.filename
        assert_fitted(sp.PCA(2).fit(file), X, 2)
    with h5py.File(path, "r+") as writer:
        writer["X"][7, 1] = X[7, 1] = 50
        assert_fitted(sp.PCA(2).fit(writer["X"]), X, 2)


def test_chunks_that_were_never_written_read_as_their_fill(tmp_path):
    with h5py.File(tmp_path / "holes.h5", "w") as file:
        for name, chunks in [("chunked", (20, 2)), ("contiguous", None)]:
            dataset = file.create_dataset(name, (300, 4), "f8", chunks=chunks, fillvalue=3)
            assert_array_equal(sp.PCA().fit(dataset).mean_, np.full(4, 3))
            dataset[100:130] = gaussian(0, 30, 4)
            assert_fitted(sp.PCA().fit(dataset), dataset[:], 2)


def test_a_large_map_can_go_to_any_device(write, device):
    X = decaying(300, 6)
    assert_fitted(sp.PCA(device=device).fit(write(X, "memmap")), X, 2)


def test_bits_repeat(stored):
    file = stored(decaying(300, 20))
    assert_array_equal(sp.PCA(4).fit_transform(file), sp.PCA(4).fit(file).transform(file))


def test_errors_give_the_row_in_the_file(stored):
    X = decaying(300, 6)
    model = sp.PCA().fit(X)
    X[211, 4] = np.nan
    file = stored(X)
    for call in (sp.PCA().fit, sp.IncrementalPCA().fit, sp.svd, model.transform, model.score):
        with pytest.raises(ValueError, match="NaN at row 211, column 4"):
            call(file)
    assert not any(thread.name.startswith("seraplot-pass") for thread in threading.enumerate())


def test_what_is_not_a_matrix_of_numbers_is_refused(tmp_path):
    with h5py.File(tmp_path / "bad.h5", "w") as file:
        for name, values, message in [
            ("vector", np.ones(5), "2-D"),
            ("empty", np.ones((0, 5)), "0 sample"),
            ("complex", np.ones((5, 5), complex), "Complex"),
            ("text", np.full((5, 5), b"one"), "text"),
        ]:
            dataset = file.create_dataset(name, data=values)
            with pytest.raises(ValueError, match=message):
                sp.PCA().fit(dataset)
    with pytest.raises(ValueError, match="closed"):
        sp.PCA().fit(dataset)


def test_a_failed_read_reaches_the_caller(write, monkeypatch):
    file = write(decaying(300, 6), "h5py gzip")

    def fail(dataset, out, rows):
        raise OSError("the disk is gone")

    monkeypatch.setattr(h5py.Dataset, "read_direct", fail)
    with pytest.raises(OSError, match="the disk is gone"):
        sp.PCA().fit(file)


@linux_only
@pytest.mark.parametrize("form", FORMATS)
def test_a_file_four_times_the_memory_cap(form, tmp_path):
    """Only the first rows are written, and the rest read as zeros, so the 1 GiB takes no room on disk."""
    if form == "zarr":
        require_zarr()
    variance, scores, refused = run_python(
        f"""
        import resource, h5py, zarr
        form, path, cap = {form!r}, {str(tmp_path / "matrix")!r}, 256 << 20
        shape, chunks = (4 * cap // (64 * 8), 64), (16_384, 64)
        if form == "memmap":
            X = np.memmap(path, "f8", "w+", shape=shape)
        elif form == "zarr":
            X = zarr.create_array(path, shape=shape, chunks=chunks, dtype="f8")
        else:
            layout = dict(chunks=chunks, compression="gzip") if "gzip" in form else dict()
            X = h5py.File(path, "w").create_dataset("X", shape, "f8", **layout)
        X[:2, 5] = [3000, -3000]
        if form.startswith("h5py"):
            X.file.close()
            X = h5py.File(path)["X"]

        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        model = sp.PCA(1, n_jobs=2)
        scores = model.fit_transform(X)
        try:
            refused = np.array(X) is None
        except MemoryError:
            refused = True
        report([model.singular_values_[0] ** 2, scores[:3, 0].tolist(), refused])
        """,
        OPENBLAS_NUM_THREADS="1",
        MALLOC_ARENA_MAX="2",
    )
    assert refused
    assert_close([variance, *scores], [18e6, 3000, -3000, 0], 1e-12)
