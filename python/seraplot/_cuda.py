"""Choosing the device, and data that a GPU works on."""

import re
from typing import Any

from . import _native
from ._cuda_libraries import Library, Torch, library_of
from ._data import Data
from ._input.arrays import dense_matrix
from ._types import Array, Labels, Matrix


class CudaData(Data):
    """A matrix for a GPU. Its results are arrays of `library`."""

    def __init__(
        self, native: object, shape: tuple[int, int], names: Labels | None, library: Library
    ) -> None:
        super().__init__(native, shape, names)
        self._library = library

    def deliver(self, result: Array) -> Any:
        return self._library.from_host(result)


def open_device_array(X: Matrix, device: str) -> Data | None:
    """`X` as data, if it is in GPU memory."""
    library = library_of(X)
    if library is None:
        return None
    if device == "cpu":
        array = dense_matrix(library.to_host(X))
        return Data(array, array.shape)
    ordinal = None if device == "auto" else _ordinal(device)
    _native.require_cuda()
    exposed = library.expose(X)
    if device == "torch":
        library = Torch(library.ordinal)
        ordinal = library.ordinal
    return CudaData(
        _native.CudaData.from_device(exposed, ordinal, library.allocate), exposed.shape, None, library
    )


def place(data: Data, device: str) -> Data:
    """Host data, on the device that will do the work."""
    if device in ("auto", "cpu"):
        return data
    ordinal = _ordinal(device)
    if type(data) is not Data:
        raise ValueError(
            f"device={device!r} needs X in memory or in a NumPy memory map, and files and Dask collections "
            "are read on the CPU; load X first, or use device='cpu'"
        )
    _native.require_cuda()
    library = Torch(None) if device == "torch" else Library(ordinal)
    native = _native.CudaData.from_host(data.native, library.ordinal or 0, library.allocate)
    placed = CudaData(native, data.shape, data.names, library)
    placed.dimensions, placed.levels = data.dimensions, data.levels
    return placed.typed(data.column_epsilons)


def _ordinal(device: object) -> int | None:
    """The number in a name of a GPU, if it has one."""
    match = re.fullmatch(r"torch|cuda(?::([0-9]{1,4}))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'torch', not {device!r}")
    return None if match[1] is None else int(match[1])
