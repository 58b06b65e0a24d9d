"""One random call: the estimator, its parameters, and the container that the table arrives in."""

import pickle
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse

import seraplot as sp
from seraplot._input import blocks

from . import tables
from .tables import pick


def hdf5(X, path, closing):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w") as file:
        file["X"] = X
    return closing.enter_context(h5py.File(path))["X"]


def arrow(X, *_):
    pa = pytest.importorskip("pyarrow")
    return pa.table(list(np.ascontiguousarray(X.T)), names=[f"x{j}" for j in range(X.shape[1])])


def parquet(X, path, closing):
    pq = pytest.importorskip("pyarrow.parquet")
    pq.write_table(arrow(X), path, row_group_size=len(X) // 3 + 1)
    return closing.enter_context(pq.ParquetFile(path))


def dask(X, *_):
    return pytest.importorskip("dask.array").from_array(X, (len(X) // 5 + 1, -1))


IN_MEMORY = {
    "rows": lambda X, *_: X,
    "columns": lambda X, *_: np.asfortranarray(X),
    "strided": lambda X, *_: X.repeat(2, axis=1)[:, ::2],
    "csr": lambda X, *_: scipy.sparse.csr_array(X),
    "csc": lambda X, *_: scipy.sparse.csc_array(X),
    "pandas": lambda X, *_: pytest.importorskip("pandas").DataFrame(X),
}
CONTAINERS = IN_MEMORY | {
    "arrow": arrow,
    "hdf5": hdf5,
    "parquet": parquet,
    "dask": dask,
    "sparse dask": lambda X, *_: dask(X).map_blocks(scipy.sparse.csr_array),
}
ESTIMATORS = {"PCA": 8, "TruncatedSVD": 5, "svd": 3, "IncrementalPCA": 4, "batch_pca": 1}
SOLVERS = {"covariance": 1, "krylov": 1.5, "full": 1}
# A stream holds a p × p matrix.
WIDEST_STREAM = 300
LARGE = 100_000


@dataclass
class Case:
    words: str
    X: np.ndarray
    estimator: str
    k: int | float | None
    solver: str
    scale: bool
    row_weights: np.ndarray | None
    column_weights: np.ndarray | None
    container: str
    # If given, it makes the row weights, which are then not passed.
    halflife: float | None
    # Where a stream is cut into batches, and the batch at which a second model starts that is merged in.
    cuts: np.ndarray
    merges_at: int

    @property
    def centres(self):
        return self.estimator not in ("TruncatedSVD", "svd")

    @contextmanager
    def held(self):
        """The table in its container. Files are read in several blocks."""
        with TemporaryDirectory() as folder, ExitStack() as closing:
            small = {"BLOCK_BYTES": 1, "SMALL_BLOCK_BYTES": 1, "LEAST_ROWS": len(self.X) // 4 + 1}
            closing.enter_context(patch.multiple(blocks, **small))
            yield CONTAINERS[self.container](self.X, Path(folder) / "X", closing)

    def stream(self):
        parameters = {"svd_solver": self.solver, "scale": self.scale, "halflife": self.halflife}
        models = [sp.IncrementalPCA(self.k, **parameters) for _ in range(2)]
        for number, rows in enumerate(np.split(np.arange(len(self.X)), self.cuts)):
            weights = None if self.row_weights is None or self.halflife else self.row_weights[rows]
            batch = IN_MEMORY[self.container](self.X[rows])
            models[number >= self.merges_at].partial_fit(batch, None, weights, self.column_weights)
        if self.merges_at > len(self.cuts):
            return models[0]
        return models[0].merge(pickle.loads(pickle.dumps(models[1])))


def draw(seed, most_cells=np.inf, least_cells=0):
    # RandomState, unlike Generator, gives the same numbers in every NumPy release.
    rng = np.random.RandomState(seed)
    estimator = pick(rng, ESTIMATORS)
    is_stream, is_stack = estimator == "IncrementalPCA", estimator == "batch_pca"
    n, p = tables.shape(rng)
    while not least_cells <= n * p <= most_cells or (is_stream and p > WIDEST_STREAM):
        n, p = tables.shape(rng)
    X, words = tables.table(rng, n, p)
    if n * p > LARGE:
        X, words = tables.on_a_grid(np.random.RandomState([seed, 1]), X, words)
    # Only a few components of a large table under "auto" reach the quickest routes, so favour those.
    quick = 4 if n * p > LARGE else 1

    takes_weights = estimator not in ("svd", "batch_pca")
    row_weights, rows = tables.weights(rng, tables.ROW_WEIGHTS, n, 0.3 * takes_weights)
    column_weights, columns = tables.weights(rng, tables.COLUMN_WEIGHTS, p, 0.15 * takes_weights)
    most = min(
        size if w is None else np.count_nonzero(w) for size, w in [(n, row_weights), (p, column_weights)]
    )
    counts = {min(most, rng.randint(1, 9)): 5 * quick, rng.randint(1, most + 1): 2}
    others = {} if is_stack else {None: 2, pick(rng, [0.5, 0.9, 0.999]): takes_weights}
    k = pick(rng, counts | others)
    solver = (
        "auto"
        if is_stack
        else pick(rng, {"auto": 3, "full": 1} if is_stream else SOLVERS | {"auto": 6 * quick})
    )
    scale = estimator in ("PCA", "IncrementalPCA") and rng.rand() < 0.25

    names = list(IN_MEMORY if is_stream else CONTAINERS)
    # Only arrays hold half precision everywhere, and a table of thousands of columns is slow to make.
    if is_stack or (X.dtype.itemsize == 2 and X.dtype.kind != "u"):
        names = names[:3]
    elif p > WIDEST_STREAM:
        names = [name for name in names if name in IN_MEMORY and name != "pandas"] + ["hdf5"] * (p < 1000)
    container = pick(rng, {name: 4 * quick if name == "rows" else 1 for name in names})
    cuts = np.unique(rng.randint(1, n, pick(rng, [0, 3, 40])))
    merges_at = rng.randint(1, 2 * len(cuts) + 2)
    halflife = None
    if is_stream and row_weights is None and rng.rand() < 0.25:
        halflife, merges_at = n / rng.uniform(1, min(n, 40)), n
        row_weights, rows = 0.5 ** (np.arange(n)[::-1] / halflife), "by a half-life"
    words = (
        f"{estimator}({k}, {solver}, scale={scale}) of {n} x {p} {container}: {words}, "
        f"row weights {rows}, column weights {columns}"
    )
    return Case(
        words,
        X,
        estimator,
        k,
        solver,
        scale,
        row_weights,
        column_weights,
        container,
        halflife,
        cuts,
        merges_at,
    )
