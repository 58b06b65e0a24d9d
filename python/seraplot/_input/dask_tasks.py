"""What runs on a Dask worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._columns import positions
from .._data import Data, RowFunction
from .._loaded import is_instance
from .._types import Array, Call, Labels, Matrix, T
from . import read
from .sparse import checked_sparse, is_sparse, pydata_as_scipy
from .truncation import Check


@dataclass(frozen=True)
class Place:
    """Where a chunk of rows lies in the matrix."""

    index: int
    first_row: int | None
    width: int
    names: Labels | None
    marker: float | None

    def open(self, pieces: list[Matrix]) -> tuple[Data, int | None]:
        """The chunk as data, and its number of stored values if it is sparse."""
        if self.names is not None and (labels := pieces[0].columns.tolist()) != self.names:
            pieces = [pieces[0].iloc[:, positions(labels, self.names, f"partition {self.index} of X")]]
        with self.counting_from_chunk():
            rows = _side_by_side(pieces)
            data = read(rows)
        if self.marker is not None:
            data = data.marked(self.marker)
        if data.shape[1] != self.width:
            raise ValueError(
                f"chunk {self.index} of X has {data.shape[1]} columns, but X declares {self.width}"
            )
        return data, rows.nnz if is_sparse(rows) else None

    @contextmanager
    def counting_from_chunk(self, does: bool = True) -> Iterator[None]:
        """Says so in an error whose row is not counted from the top of the matrix."""
        try:
            yield
        except ValueError as error:
            if not does:
                raise
            raise ValueError(f"{error} (within chunk {self.index} of X)") from None


class Outcome(NamedTuple):
    """A pass over consecutive chunks."""

    partial: Any
    # The rows of each chunk.
    heights: list[int]
    # Their stored values, if any chunk is sparse.
    entries: int | None


def run_pass(shared: tuple[dict[str, Any], int], place: Place, pieces: list[Matrix]) -> Outcome:
    (request, n_jobs), (data, entries) = shared, place.open(pieces)
    with place.counting_from_chunk(place.first_row is None):
        partial = _native.run_pass(request, [(place.first_row or 0, data.native)], Call(n_jobs))
    return Outcome(partial, [data.shape[0]], entries)


def merge(shared: tuple[dict[str, Any], int], outcomes: list[Outcome]) -> Outcome:
    partials, heights, entries = zip(*outcomes, strict=True)
    counted = [count for count in entries if count is not None]
    merged = _native.merge_passes(shared[0], partials)
    return Outcome(merged, [rows for run in heights for rows in run], sum(counted) if counted else None)


def map_rows(shared: tuple[RowFunction, Any], place: Place, pieces: list[Matrix]) -> Array:
    (function, dtype), (data, _) = shared, place.open(pieces)
    with place.counting_from_chunk(place.first_row is None):
        # A chunk need not have the type that its array declares.
        return np.asarray(function(data.native, place.first_row or 0), dtype)


def after(check: Check, value: T) -> T:
    check()
    return value


def _unwrapped(piece: Matrix) -> Matrix:
    if is_instance(piece, "sparse", "SparseArray"):
        return pydata_as_scipy(piece) if piece.fill_value == 0 else piece.todense()
    # A map is not cut into blocks again.
    return np.asarray(piece) if isinstance(piece, np.memmap) else piece


def _side_by_side(pieces: list[Matrix]) -> Matrix:
    pieces = list(map(_unwrapped, pieces))
    if len(pieces) == 1:
        return pieces[0]
    if any(map(is_sparse, pieces)):
        import scipy.sparse

        starts = accumulate((piece.shape[1] for piece in pieces), initial=0)
        pieces = [
            checked_sparse(piece, f"X[:, {start}:]") for piece, start in zip(pieces, starts, strict=False)
        ]
        return scipy.sparse.hstack(pieces, format="csr")
    return np.ma.hstack(pieces) if any(map(np.ma.isMaskedArray, pieces)) else np.hstack(pieces)
