"""Memory maps, h5py datasets and Zarr arrays, read a block of rows at a time."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from .. import _input, _native
from .._data import Data, RowFunction
from .._types import Array, Call, Matrix
from .arrays import require_matrix

# A block is large enough to repay a call into the file's library.
BLOCK_BYTES = 16 << 20
# It is also tall beside what a pass makes of it: this many rows for a product with a few dozen vectors,
LEAST_ROWS = 512
# and, for a p x p matrix, this many for each column: the greater number while the block is still small.
SQUARE_PASSES, ROWS_PER_COLUMN = ("full", "noisy", "factor"), (2, 16)
SMALL_BLOCK_BYTES = 48 << 20
# A row of chunks beyond this size is read in parts, although each part decodes its chunks again.
LARGEST_BAND_BYTES = 256 << 20
# A map up to this size stays in the page cache between passes, so it is treated as memory.
CACHED_MAP_BYTES = 1 << 30


class Rows:
    """A matrix whose rows `read(start, stop)` gives. The native module calls its `reduce` for each pass."""

    entries = None

    def __init__(self, X: Matrix, read: Callable[[int, int], Array], chunk_rows: int) -> None:
        self.shape: tuple[int, int] = X.shape
        self.dtype = stored_dtype(_input.read(np.empty((0, X.shape[1]), X.dtype)))
        self.call: Call = (None, None)
        # Overrides the height of a block.
        self.batch_size: int | None = None
        self._row_bytes = max(1, X.shape[1] * X.dtype.itemsize)
        self._read, self._chunk_rows = read, chunk_rows

    def reduce(self, request: tuple[Any, ...]) -> Any:
        needed, wanted = (rows * self.shape[1] * (request[0] in SQUARE_PASSES) for rows in ROWS_PER_COLUMN)
        least = max(needed, min(wanted, SMALL_BLOCK_BYTES // self._row_bytes))
        n_jobs, progress = self.call

        def reported(blocks: Iterator[tuple[int, Data]]) -> Iterator[tuple[int, object]]:
            for start, block in blocks:
                yield start, block.native
                if progress:
                    progress("pass", start + block.shape[0], self.shape[0])

        with closing(self.blocks(least)) as blocks:
            return _native.run_pass(request, reported(blocks), (n_jobs, None))

    def blocks(self, least_rows: int = 0) -> Generator[tuple[int, Data], None, None]:
        """Each block with the number of its first row. A thread reads the next while this one is used."""
        from concurrent.futures import ThreadPoolExecutor

        spans = self._spans(self.batch_size or max(BLOCK_BYTES // self._row_bytes, LEAST_ROWS, least_rows))
        with ThreadPoolExecutor(1, "seraplot-reader") as reader:
            reads = ((start, reader.submit(self._read, start, stop)) for start, stop in spans)
            current = next(reads, None)
            while current:
                start, rows = current[0], current[1].result()
                current = next(reads, None)
                yield start, _input.read(rows)

    def _spans(self, height: int) -> list[tuple[int, int]]:
        """Runs of about `height` rows that share no chunk, unless a row of chunks is too large to hold."""
        n, chunk = self.shape[0], min(self._chunk_rows, max(self.shape[0], 1))
        band = math.ceil(height / chunk) * chunk
        parts = math.ceil(chunk / max(height, LARGEST_BAND_BYTES // self._row_bytes))
        step = math.ceil(band / parts)
        bands = ((first, min(first + band, n)) for first in range(0, n, band))
        return [(start, min(start + step, end)) for first, end in bands for start in range(first, end, step)]


class FileData(Data):
    """What a model makes of its rows is gathered in memory."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, rows.shape)
        self.rows = rows

    def attend(self, call: Call) -> None:
        self.rows.call = call

    def map_rows(self, function: RowFunction) -> Array:
        no_rows = function(np.empty((0, self.shape[1]), self.rows.dtype), 0)
        result = np.empty((self.shape[0], no_rows.shape[1]), no_rows.dtype)
        with closing(self.rows.blocks()) as blocks:
            for start, block in blocks:
                result[start : start + block.shape[0]] = function(block.native, start)
        return result


def read_map(X: Array) -> Data:
    """A small map is read in place, and so is a wide one, which needs its transpose."""
    if X.ndim != 2 or X.nbytes <= CACHED_MAP_BYTES or X.shape[0] < X.shape[1]:
        return _input.read(np.asarray(X))
    return FileData(Rows(X, lambda start, stop: np.asarray(X[start:stop]), 1))


def read_zarr(X: Matrix) -> Data:
    require_matrix(X.shape)
    return FileData(Rows(X, lambda start, stop: X[start:stop], X.chunks[0]))


def read_dataset(X: Matrix) -> Data:
    """An h5py dataset. One that lies in its file as NumPy would lay it out is mapped, which saves a copy."""
    if not X:
        raise ValueError("X is an h5py dataset whose file is closed")
    require_matrix(X.shape)
    from h5py import h5d  # type: ignore[import-untyped, unused-ignore]

    dtype, (n, p) = X.dtype, X.shape
    # Zeros take time, and are needed only under chunks that were never written.
    allocate = np.empty if X.id.get_space_status() == h5d.SPACE_STATUS_ALLOCATED else np.zeros

    def copy(start: int, stop: int) -> Array:
        rows = allocate((stop - start, p), dtype)
        X.read_direct(rows, np.s_[start:stop])
        return rows

    if not _is_mappable(X):
        return FileData(Rows(X, copy, X.chunks[0] if X.chunks else 1))
    path, offset = os.path.abspath(X.file.filename), X.id.get_offset()

    def window(start: int, stop: int) -> Array:
        return np.asarray(np.memmap(path, dtype, "r", offset + start * p * dtype.itemsize, (stop - start, p)))

    return _input.read(window(0, n)) if n < p else FileData(Rows(X, window, 1))


def _is_mappable(X: Matrix) -> bool:
    from h5py import h5t

    file = X.file
    return bool(
        X.id.get_offset() is not None
        and X.id.get_storage_size() == X.nbytes > 0
        and X.dtype.kind in "fiu"
        and X.id.get_type() == h5t.py_create(X.dtype)
        # A writer's latest values may not have reached the file.
        and (file.mode, file.driver) == ("r", "sec2")
        # The name may have come to mean another file.
        and os.path.exists(file.filename)
        and os.path.samestat(os.stat(file.filename), os.fstat(file.id.get_vfd_handle()))
    )


def stored_dtype(data: Data) -> Any:
    """The type of the values that the native module reads. Those of a sparse matrix come last."""
    values: Any = data.native[-1] if isinstance(data.native, tuple) else data.native
    return values.dtype
