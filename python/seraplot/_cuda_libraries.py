"""Reading and making the GPU arrays of other libraries, which are imported only once they are in use."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ._input.arrays import readable_tensor, refuse_complex, require_matrix
from ._loaded import is_instance
from ._types import Array, Matrix

# (array, address, shape, strides in bytes, dtype, the stream that may have work queued on it)
Exposed = tuple[object, int, tuple[int, int], tuple[int, int], np.dtype[Any], int | None]

LEGACY_DEFAULT_STREAM = 1


class Library:
    """Any library with the CUDA array interface. That cannot make arrays, so results are NumPy's."""

    # Makes an uninitialised row-major array on the GPU, from a shape and a dtype's name.
    allocate: Callable[[tuple[int, int], str], Exposed] | None = None

    def __init__(self, ordinal: int | None) -> None:
        self.ordinal = ordinal

    def expose(self, X: Matrix) -> Exposed:
        interface = X.__cuda_array_interface__
        require_matrix(interface["shape"])
        (rows, columns), dtype = interface["shape"], np.dtype(interface["typestr"])
        refuse_complex(dtype)
        if interface.get("mask") is not None or not dtype.isnative:
            raise ValueError("X must have no mask, and this machine's byte order, to be read on a GPU")
        strides = interface.get("strides") or (columns * dtype.itemsize, dtype.itemsize)
        # Before version 3 the interface names no stream, and its libraries queue on the default one.
        stream = interface.get("stream") if interface.get("version", 0) >= 3 else LEGACY_DEFAULT_STREAM
        return X, interface["data"][0], (rows, columns), strides, dtype, stream

    def from_host(self, result: Array) -> Any:
        return result


class CuPy(Library):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._cupy = importlib.import_module("cupy")

    def allocate(self, shape: tuple[int, int], dtype: str) -> Exposed:
        with self._cupy.cuda.Device(self.ordinal):
            return self.expose(self._cupy.empty(shape, dtype))

    def expose(self, X: Matrix) -> Exposed:
        # Each device has its own current stream, and the interface names that of the current device.
        with X.device:
            return super().expose(X)

    def from_host(self, result: Array) -> Any:
        with self._cupy.cuda.Device(self.ordinal):
            return self._cupy.asarray(result)


class Torch(Library):
    def __init__(self, ordinal: int | None) -> None:
        try:
            self._torch = importlib.import_module("torch")
        except ImportError as error:
            raise RuntimeError("device='torch' needs PyTorch: pip install torch") from error
        if not self._torch.cuda.is_available():
            raise RuntimeError("device='torch' needs a build of PyTorch with CUDA")
        super().__init__(self._torch.cuda.current_device() if ordinal is None else ordinal)
        self._device = self._torch.device("cuda", self.ordinal)

    def allocate(self, shape: tuple[int, int], dtype: str) -> Exposed:
        return self.expose(self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device))

    def expose(self, X: Matrix) -> Exposed:
        # float32 holds bfloat16 exactly, in half of the card's memory that float64 would take.
        exposed = super().expose(readable_tensor(X.float() if X.dtype == self._torch.bfloat16 else X))
        # A tensor's interface names no stream: work on it is queued on the current one.
        return (*exposed[:5], self._torch.cuda.current_stream(self._device).cuda_stream)

    def from_host(self, result: Array) -> Any:
        return self._torch.from_numpy(result).to(self._device)


def library_of(X: Matrix) -> Library | None:
    """The library whose GPU array `X` is."""
    if is_instance(X, "torch", "Tensor"):
        return Torch(X.device.index) if X.is_cuda else None
    if is_instance(X, "cupy", "ndarray"):
        return CuPy(X.device.id)
    if is_instance(X, "cupyx.scipy.sparse", "spmatrix"):
        raise TypeError("X is a CuPy sparse matrix; pass X.get(), a SciPy matrix, with device='cuda'")
    return Library(None) if hasattr(X, "__cuda_array_interface__") else None
