"""A matrix that is read a block of rows at a time."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import _input, _native
from .._data import Data, RowFunction, with_marker
from .._types import Array, Call, Labels, Matrix, Progress
from .arrays import require_matrix
from .threads import interruptible, overlapped

# A block is large enough to repay a call into the file's library.
BLOCK_BYTES = 16 << 20
# It is also tall beside what a pass makes of it: this many rows for a product with a few dozen vectors,
LEAST_ROWS = 512
# and, for a p x p matrix, this many for each column: the greater number while the block is still small.
SQUARE_PASSES, ROWS_PER_COLUMN = ("full", "factor"), (2, 16)
SMALL_BLOCK_BYTES = 48 << 20
# A row of chunks beyond this size is read in parts, although each part decodes its chunks again.
LARGEST_BAND_BYTES = 256 << 20

# Gives all rows in order, in blocks of about so many rows.
Source = Callable[[int], Iterator[Matrix]]


def read_slices(
    shape: tuple[int, ...], dtype: Any, rows: Callable[[int, int], Matrix], chunk_rows: int
) -> Data:
    """The dense matrix of which `rows(start, stop)` reads a part. It is stored in chunks of `chunk_rows`."""
    require_matrix(shape)
    n, p = shape
    row_bytes = max(1, p * dtype.itemsize)
    # Two blocks are held at once in any case, and the solvers can then work on the transpose.
    if 0 < n < p and n <= 2 * max(LEAST_ROWS, SMALL_BLOCK_BYTES // row_bytes):
        return _input.read(rows(0, n))
    return FileData(Rows((n, p), dtype, Slices(rows, n, chunk_rows, row_bytes)))


@dataclass(frozen=True)
class Slices:
    """A source of runs of rows that share no chunk, unless a row of chunks is too large to hold."""

    rows: Callable[[int, int], Matrix]
    n: int
    chunk_rows: int
    row_bytes: int

    def __call__(self, height: int) -> Iterator[Matrix]:
        chunk = min(self.chunk_rows, max(self.n, 1))
        band = math.ceil(height / chunk) * chunk
        parts = math.ceil(chunk / max(height, LARGEST_BAND_BYTES // self.row_bytes))
        step = math.ceil(band / parts)
        for first in range(0, self.n, band):
            end = min(first + band, self.n)
            for start in range(first, end, step):
                yield self.rows(start, min(start + step, end))


class Rows:
    """A matrix whose rows `source` gives. The native module calls its `reduce` for each pass."""

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: Any,
        source: Source,
        row_bytes: int | None = None,
        entries: int | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = stored_dtype(_input.read(np.empty((0, shape[1]), dtype)))
        # The stored values, if the blocks are sparse.
        self.entries = entries
        self.call = Call()
        # Overrides the height of a block.
        self.batch_size: int | None = None
        self._row_bytes = row_bytes or max(1, shape[1] * dtype.itemsize)
        self._source = source

    def mapped(self, function: Callable[[Matrix], Matrix], width: int, dtype: Any) -> "Rows":
        """The matrix, of this width and type, whose blocks are `function` of these blocks."""
        n, p = self.shape
        # An estimate for the planner. The bound on rounding needs it to be no less than a column's entries.
        entries = self.entries and max(self.entries * width // p, min(self.entries, n))
        return Rows(
            (n, width), dtype, lambda height: map(function, self._source(height)), self._row_bytes, entries
        )

    def reduce(self, request: dict[str, Any]) -> Any:
        needed, wanted = (
            rows * self.shape[1] * (request["pass"] in SQUARE_PASSES) for rows in ROWS_PER_COLUMN
        )
        least = max(needed, min(wanted, SMALL_BLOCK_BYTES // self._row_bytes))
        n_jobs, progress = self.call

        def reported(blocks: Iterator[tuple[int, Data]]) -> Iterator[tuple[int, object]]:
            for start, block in blocks:
                yield start, block.native
                if progress:
                    progress("pass", start + block.shape[0], self.shape[0])

        def run(natives: Iterator[tuple[int, object]], poll: Progress) -> Any:
            return _native.run_pass(request, natives, Call(n_jobs, poll))

        with closing(self.blocks(least)) as blocks:
            return overlapped(reported(blocks), run)

    def blocks(self, least_rows: int = 0) -> Generator[tuple[int, Data], None, None]:
        """Each block with the number of its first row."""
        height = self.batch_size or max(BLOCK_BYTES // self._row_bytes, LEAST_ROWS, least_rows)
        start = 0
        for block in map(_input.read, interruptible(self._source(height))):
            yield start, block
            start += block.shape[0]
        if start != self.shape[0]:
            raise OSError(f"X changed while it was read: it had {self.shape[0]} rows, and now has {start}")


class FileData(Data):
    """What a model makes of its rows is gathered in memory."""

    # The eps of each column's narrowest type, if its type differs between files.
    marker_epsilons: Array | None = None

    def __init__(self, rows: Rows, names: Labels | None = None) -> None:
        super().__init__(rows, rows.shape, names)
        self.rows = rows

    def marked(self, marker: float) -> Data:
        if (epsilons := self.column_epsilons) is None:
            return self
        narrowest = epsilons if self.marker_epsilons is None else self.marker_epsilons
        rows = self.rows.mapped(partial(with_marker, marker, narrowest), self.shape[1], self.rows.dtype)
        return FileData(rows, self.names).typed(epsilons)

    def attend(self, call: Call) -> None:
        self.rows.call = call

    def map_rows(self, function: RowFunction) -> Array:
        no_rows = function(np.empty((0, self.shape[1]), self.rows.dtype), 0)
        result = np.empty((self.shape[0], no_rows.shape[1]), no_rows.dtype)

        def fill(blocks: Iterator[tuple[int, Data]], _: Progress) -> None:
            for start, block in blocks:
                result[start : start + block.shape[0]] = function(block.native, start)

        with closing(self.rows.blocks()) as blocks:
            overlapped(blocks, fill)
        return result


def stored_dtype(data: Data) -> Any:
    """The type of the values that the native module reads. Those of a sparse matrix come last."""
    values: Any = data.native[-1] if isinstance(data.native, tuple) else data.native
    return values.dtype
