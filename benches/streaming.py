"""Time batches against scikit-learn, Dask against dask-ml, and cached files against memory.

python benches/streaming.py [batches] [dask] [files] [containers] [readers]
"""

import json
import subprocess
import sys
import tempfile
from collections import deque
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from accuracy import axis_error, reference_spectrum
from matrices import CACHE, Source, Unavailable
from measure import best_time
from report import against, milliseconds, print_header, print_row, scientific
from workers import fair_environment
from workloads import CELLS, Workload, synthetic

BUDGET_SECONDS = 1.0
IMAGES, BATCH_ROWS = Source("fashion_mnist", ("float32",)), 2_000
CHUNKED, CHUNKS, WORKERS = synthetic(800_000, 120, "float64"), 16, 2
FILED = {"tall": (synthetic(500_000, 100, "float64"), 10), "images": (IMAGES, 50)}
FILE_CHUNK_ROWS = 4_096
# A cached file may take this many times as long as the same data in memory.
FILE_TARGET = 1.5
# A container may take this many times as long as a float32 array, beyond what its own reader takes.
CONTAINER_TARGET = 1.2
VECTORS = {"narrow": (synthetic(500_000, 100, "float32"), 10), "images": (IMAGES, 50)}


def error_of(axes, source, X):
    return axis_error(X, axes, reference_spectrum(Workload("streamed", source, len(axes)), X), True)


def time_batches(module):
    kind, X, axes = import_module(module).IncrementalPCA, IMAGES.load(), []

    def stream():
        model = kind(50)
        for start in range(0, len(X), BATCH_ROWS):
            model.partial_fit(X[start : start + BATCH_ROWS])
        axes.append(model.components_)

    return best_time(stream, 2 * BUDGET_SECONDS), error_of(axes[-1], IMAGES, X)


def time_dask(module):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    model, X = import_module(module).PCA(n_components=10), CHUNKED.load()
    with (
        LocalCluster(
            host="127.0.0.1", dashboard_address=None, n_workers=WORKERS, threads_per_worker=1
        ) as cluster,
        Client(cluster) as client,
    ):
        parts, names = np.split(X, CHUNKS), list(client.nthreads())
        placed = [client.scatter(part, workers=names[i % WORKERS]) for i, part in enumerate(parts)]
        lazy = da.concatenate([da.from_delayed(part, parts[0].shape, X.dtype) for part in placed]).persist()
        wait(lazy)
        # The first fit imports the library on the workers.
        seconds = best_time(lambda: model.fit(lazy), BUDGET_SECONDS, at_least=3)
    return seconds, error_of(model.components_, CHUNKED, X)


# What is timed, the peer, and the speed-up to reach.
RACES = {
    "batches": (time_batches, "sklearn.decomposition", 15),
    "dask": (time_dask, "dask_ml.decomposition", 5),
}


def in_own_process(name, module):
    command = [sys.executable, __file__, "--time", name, module]
    return json.loads(subprocess.check_output(command, env=fair_environment()))


def race(name):
    _, peer, target = RACES[name]
    library = peer.partition(".")[0]
    if not find_spec(library):
        raise Unavailable(f"needs {library}")
    if name == "batches":
        IMAGES.load()
    (ours, our_error), (theirs, their_error) = (in_own_process(name, module) for module in ("seraplot", peer))
    print_header("Workload", "seraplot, ms", "Peer", "Its ms", "Ratio", "Target", "Error", "Its error")
    print_row(
        *(name, milliseconds(ours), library, milliseconds(theirs), f"{theirs / ours:.1f}x"),
        *(against(theirs / ours, target), scientific(our_error), scientific(their_error)),
    )


def time_files(X, k, folder):
    """Seconds by format. Each fit opens a memory map anew, so that it pays for mapping the pages."""
    import h5py
    import zarr

    import seraplot as sp

    chunks = (FILE_CHUNK_ROWS, X.shape[1])
    np.save(folder / "X.npy", X)
    with h5py.File(folder / "X.h5", "w") as file:
        file.create_dataset("contiguous", data=X)
        file.create_dataset("chunked", data=X, chunks=chunks)
    stored = zarr.create_array(folder / "X.zarr", data=X, chunks=chunks, compressors=None)
    with h5py.File(folder / "X.h5") as file:
        sources = {
            "memory": lambda: X,
            "memory map": lambda: np.load(folder / "X.npy", mmap_mode="r"),
            "h5py, contiguous": lambda: file["contiguous"],
            "h5py, chunked": lambda: file["chunked"],
            "Zarr": lambda: stored,
        }
        return {
            name: best_time(lambda source=source: sp.PCA(k).fit(source()), BUDGET_SECONDS / 2, at_least=3)
            for name, source in sources.items()
        }


def files():
    print_header("Input", "Held in", "fit, ms", "Over memory", "Target")
    for name, (source, k) in FILED.items():
        X = source.load()
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            times = time_files(X, k, Path(folder))
        for held, seconds in times.items():
            ratio = seconds / times["memory"]
            verdict = f"{FILE_TARGET}x {'met' if ratio <= FILE_TARGET else 'MISSED'}"
            print_row(name, held, milliseconds(seconds), f"{ratio:.2f}x", "" if held == "memory" else verdict)


def time_fit(X, k):
    import seraplot as sp

    return best_time(lambda: sp.PCA(k).fit(X), BUDGET_SECONDS / 2, at_least=3)


def container_verdict(ratio):
    return f"{ratio:.2f}x", f"{CONTAINER_TARGET}x {'met' if ratio <= CONTAINER_TARGET else 'MISSED'}"


def vector_column(X, chunk_rows):
    import pyarrow as pa

    parts = (X[start : start + chunk_rows].flatten() for start in range(0, len(X), chunk_rows))
    return pa.chunked_array([pa.FixedSizeListArray.from_arrays(part, X.shape[1]) for part in parts])


def containers():
    from ml_dtypes import bfloat16

    print_header("Input", "Held in", "fit, ms", "As float32, ms", "Ratio", "Target")
    for name, (source, k) in VECTORS.items():
        X = source.load()
        forms = {
            "float16": lambda X: X.astype(np.float16),
            "bfloat16": lambda X: X.astype(bfloat16),
            "Arrow, chunks of 16,384": lambda X: vector_column(X, 16_384),
            "Arrow, chunks of 1,000": lambda X: vector_column(X, 1_000),
        }
        for held, convert in forms.items():
            given = convert(X)
            values = given.astype(np.float32) if isinstance(given, np.ndarray) else X
            seconds, plain = time_fit(given, k), time_fit(values, k)
            print_row(
                name, held, milliseconds(seconds), milliseconds(plain), *container_verdict(seconds / plain)
            )


def slices_of(X):
    return (X[start : start + FILE_CHUNK_ROWS] for start in range(0, X.shape[0], FILE_CHUNK_ROWS))


def in_parquet(X, folder):
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    table = pa.table({"embedding": vector_column(X, len(X))})
    pq.write_table(table, folder / "X.parquet", row_group_size=4 * FILE_CHUNK_ROWS, use_dictionary=False)
    stored = ds.dataset(folder / "X.parquet")
    return stored, stored.to_batches


def in_netcdf(X, folder):
    import netCDF4

    with netCDF4.Dataset(folder / "X.nc", "w") as file:
        axes = [file.createDimension(*axis) for axis in zip(("time", "cell"), X.shape, strict=True)]
        file.createVariable("X", X.dtype, axes)[:] = X
    stored = netCDF4.Dataset(folder / "X.nc")["X"]
    return stored, lambda: slices_of(stored)


def in_anndata(X, folder):
    import anndata

    anndata.AnnData(X).write_h5ad(folder / "X.h5ad")
    stored = anndata.read_h5ad(folder / "X.h5ad", backed="r").X
    return stored, lambda: slices_of(stored)


def readers():
    """Each format gives what is fitted, and a function that only reads it once."""
    import seraplot as sp

    dense = {"Parquet": in_parquet, "netCDF4": in_netcdf}
    inputs = {name: (source, k, dense) for name, (source, k) in VECTORS.items()}
    inputs["cells"] = CELLS, 50, {"backed AnnData": in_anndata}
    titles = "fit, ms", "Passes", "Reading once, ms", "In memory, ms", "Less reading, over memory", "Target"
    print_header("Input", "Held in", *titles)
    for name, (source, k, formats) in inputs.items():
        X = source.load()
        for held, store in formats.items():
            with tempfile.TemporaryDirectory(dir=CACHE, ignore_cleanup_errors=True) as folder:
                stored, read = store(X, Path(folder))
                passes = sp.PCA(k).fit(stored).report_.passes
                reading = best_time(lambda read=read: deque(read(), 0), BUDGET_SECONDS / 2, at_least=2)
                seconds, plain = time_fit(stored, k), time_fit(X, k)
            verdict = container_verdict((seconds - reading) / plain)
            print_row(
                name, held, milliseconds(seconds), passes, *map(milliseconds, (reading, plain)), *verdict
            )


TABLES = {"files": files, "containers": containers, "readers": readers}


def main(names):
    if unknown := set(names) - {*RACES, *TABLES}:
        sys.exit(f"no such workload: {', '.join(unknown)}\n{__doc__}")
    for name in names or [*RACES, *TABLES]:
        try:
            TABLES[name]() if name in TABLES else race(name)
        except Unavailable as reason:
            print(f"\n{name} skipped: {reason}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        print(json.dumps(RACES[sys.argv[2]][0](sys.argv[3])))
    else:
        main(sys.argv[1:])
