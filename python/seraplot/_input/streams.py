"""Batches that can be read only once, and so only by `IncrementalPCA.fit`."""

from collections.abc import Callable, Iterator
from itertools import chain

from .. import _columns
from .._data import Data
from .._loaded import is_instance
from .._types import Call, Matrix


def batches_of(X: Matrix) -> Iterator[Matrix] | None:
    if is_instance(X, "polars", "LazyFrame"):
        X = iter(X.collect_batches())
    return iter(X) if isinstance(X, Iterator) or is_instance(X, "pyarrow", "RecordBatchReader") else None


class Stream(Data):
    """The first batch with rows gives the width, and the first with names those. The unknown height reads 0.

    `column_epsilons` are those of the batch that is being fed.
    """

    def __init__(self, batches: Iterator[Data]) -> None:
        # A lazy batch may not know its rows yet.
        filled = ((n, batch) for n, batch in enumerate(batches) if batch.shape[0] or type(batch) is not Data)
        if (first := next(filled, None)) is None:
            raise ValueError("X gave no rows. An iterator can be read only once")
        _, batch = first
        super().__init__(None, (0, batch.shape[1]), batch.names)
        self.dimensions, self.levels = batch.dimensions, batch.levels
        self._batches = chain([first], filled)
        self._call = Call()

    def attend(self, call: Call) -> None:
        self._call = call

    def feed(self, add: Callable[[object], None]) -> None:
        for number, batch in self._batches:
            columns = _columns.record(self) | {"n_features_in_": self.shape[1]}
            try:
                _columns.check(batch, columns, "IncrementalPCA")
                if _columns.is_labelled_by(columns, _columns.record(batch)):
                    self.names = batch.names
                self.dimensions = self.dimensions or batch.dimensions
                self.levels = self.levels or batch.levels
                batch.attend(self._call)
                self.column_epsilons = batch.column_epsilons
                _columns.naming(batch.names, add)(batch.native)
            except ValueError as error:
                raise ValueError(f"{str(error).rstrip()} (within batch {number} of X)") from None
