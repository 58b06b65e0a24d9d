"""The caller's data, whatever holds it, behind one interface."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ._types import Array, Call, Labels, Weights

# Maps a native input, whose first row has the given number in the whole, to a matrix with as many rows.
RowFunction = Callable[[object, int], Array]


class Data:
    """A matrix in host memory. Subclasses stand for data that lives elsewhere."""

    # What the rows and the columns run over, if the container names that.
    dimensions: tuple[str, str] | None = None
    # The dimensions that were stacked to make the columns, in the order of the parts of each label.
    levels: list[str] | None = None
    # The eps of each column's own type, if narrow floats were widened to join other columns.
    column_epsilons: Array | None = None

    def __init__(self, native: object, shape: tuple[int, int], names: Labels | None = None) -> None:
        self.native = native
        self.shape = shape
        self.names = names

    def typed(self, column_epsilons: Array | None) -> Self:
        """The same data, with its `column_epsilons` set."""
        self.column_epsilons = column_epsilons
        return self

    def weighted(self, weights: Weights) -> Weights:
        """`weights`, with what the data knows of its columns."""
        epsilons = self.column_epsilons
        return weights if epsilons is None else weights._replace(column_epsilons=epsilons)

    def marked(self, marker: float) -> "Data":
        """The same data, with `marker` in place of its roundings in columns that were widened."""
        if (epsilons := self.column_epsilons) is None:
            return self
        native: Any = self.native
        if isinstance(native, tuple):
            # A sparse table is stored by columns.
            *layout, (starts, rows), values = native
            native = *layout, (starts, rows), with_marker(marker, epsilons.repeat(np.diff(starts)), values)
        else:
            native = with_marker(marker, epsilons, native)
        return Data(native, self.shape, self.names).typed(epsilons)

    def attend(self, call: Call) -> None:
        """Says with which threads and progress the coming passes run, where Python drives them."""

    def threads(self, n_jobs: int | None) -> int | None:
        """The `n_jobs` of a function that is given to `map_rows`."""
        return n_jobs

    def feed(self, add: Callable[[object], None]) -> None:
        """Gives `add` all the rows once, as one native input or several."""
        add(self.native)

    def map_rows(self, function: RowFunction) -> Any:
        """The result of `function` for all rows, as the kind of array that suits this data."""
        return function(self.native, 0)

    def deliver(self, result: Array) -> Any:
        """A result that is on the host, as the kind of array that suits this data."""
        return result


def with_marker(marker: float, epsilons: Array, values: Array) -> Array:
    """`Data.marked` for an array, with an epsilon for each place on its last axis. It is not written to."""
    for code in "ef":
        narrow: Any = np.finfo(code)
        if narrow.dtype == values.dtype or not float(narrow.tiny) <= abs(marker) <= float(narrow.max):
            continue
        columns, stored = epsilons == narrow.eps, float(narrow.dtype.type(marker))
        if stored != marker and columns.any() and (gaps := (values == stored) & columns).any():
            values = np.where(gaps, values.dtype.type(marker), values)
    return values
