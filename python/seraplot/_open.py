"""Opening any kind of input as data, on the device that will do the work."""

from collections.abc import Callable

import numpy as np

from . import _cuda, _input
from ._data import Data
from ._input.streams import Stream, batches_of
from ._types import Matrix


def open_data(X: Matrix, device: str, get_marker: Callable[[], float | None] | None = None) -> Data:
    """`X` as data on the device that will do the work. `get_marker` gives a value that marks a gap."""
    on_cpu = device in ("auto", "cpu")
    if on_cpu and _input.is_plain(X):
        return Data(X, X.shape)
    # A frame answers `hasattr` with its columns, and some objects compute something to answer it.
    if not _input.is_known(X) and (data := _cuda.open_device_array(X, device)) is not None:
        return data
    # A GPU uploads a map of any size from where it lies.
    if isinstance(X, np.memmap) and not on_cpu:
        X = np.asarray(X)
    data = _input.read(X)
    if data.column_epsilons is not None and get_marker and (marker := get_marker()) is not None:
        data = data.marked(marker)
    return _cuda.place(data, device)


def open_once(X: Matrix, device: str) -> Data:
    """`open_data` for a caller that needs the rows only once, and so also takes a stream of batches."""
    batches = batches_of(X)
    return open_data(X, device) if batches is None else Stream(open_data(batch, device) for batch in batches)
