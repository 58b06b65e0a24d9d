"""Reading and making the GPU arrays of other libraries, which are imported only once they are in use."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._input.arrays import plain_tensor, refuse_complex, require_matrix
from ._input.half import stand_in_dtype
from ._loaded import is_instance
from ._types import Array, Matrix

# DLPack's kDLCUDA and kDLCUDAManaged.
DLPACK_CUDA_DEVICES = (2, 13)


class Exposed(NamedTuple):
    """A matrix in device memory."""

    # What keeps it alive.
    owner: object
    address: int
    shape: tuple[int, int]
    # In bytes.
    strides: tuple[int, int]
    dtype: np.dtype[Any]
    # The stream on which its values may still be computed.
    stream: int | None
    # Without one: whether they may be computed on any.
    on_any_stream: bool
    # The narrower type that the values were stored in, if this is a copy.
    converted_from: np.dtype[Any] | None = None


def _from_interface(X: Matrix) -> Exposed:
    interface = X.__cuda_array_interface__
    require_matrix(interface["shape"])
    (rows, columns), dtype = interface["shape"], np.dtype(interface["typestr"])
    refuse_complex(dtype)
    if interface.get("mask") is not None or not dtype.isnative:
        raise ValueError("X must have no mask, and this machine's byte order, to be read on a GPU")
    return Exposed(
        owner=X,
        address=interface["data"][0],
        shape=(rows, columns),
        strides=interface.get("strides") or (columns * dtype.itemsize, dtype.itemsize),
        dtype=dtype,
        stream=interface.get("stream"),
        # Only from version 3 on does the lack of a stream mean that the array is complete.
        on_any_stream=interface.get("version", 0) < 3,
    )


class Library:
    """Any library with the CUDA array interface. That cannot make arrays, so results are NumPy's."""

    # Makes an uninitialised row-major array on the GPU, from a shape and a dtype's name.
    allocate: Callable[[tuple[int, int], str], Exposed] | None = None

    def __init__(self, ordinal: int | None) -> None:
        self.ordinal = ordinal

    def expose(self, X: Matrix) -> Exposed:
        exposed = _from_interface(X)
        if exposed.stream is None and hasattr(X, "__dlpack__"):
            # DLPack has the producer make our stream wait for the array. JAX says nothing otherwise.
            # These two errors are how a producer declines.
            with suppress(BufferError, NotImplementedError):
                kind, ordinal = X.__dlpack_device__()
                if kind in DLPACK_CUDA_DEVICES:
                    stream = _native.cuda_intake_stream(ordinal)
                    return exposed._replace(owner=(X, X.__dlpack__(stream=stream)), stream=stream)
        return exposed

    def to_host(self, X: Matrix) -> Matrix:
        """`X` in a form that the readers of host data take."""
        exposed = self.expose(X)
        # The copy goes along the lines that lie together in memory.
        by_columns = abs(exposed.strides[0]) < abs(exposed.strides[1])
        if by_columns:
            exposed = exposed._replace(shape=exposed.shape[::-1], strides=exposed.strides[::-1])
        lines = np.empty(exposed.shape, exposed.dtype)
        _native.cuda_copy_to_host(exposed, lines.reshape(-1).view(np.uint8))
        return lines.T if by_columns else lines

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
            return _from_interface(X)

    def to_host(self, X: Matrix) -> Matrix:
        return X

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
        # No kernel reads bfloat16 or float8.
        stand_in = stand_in_dtype(X)
        exposed = _from_interface(plain_tensor(X) if stand_in is None else plain_tensor(X).float())
        # A tensor's interface names no stream: work on it is queued on the current one.
        stream = self._torch.cuda.current_stream(self._device).cuda_stream
        return exposed._replace(stream=stream, converted_from=stand_in)

    def to_host(self, X: Matrix) -> Matrix:
        return X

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
