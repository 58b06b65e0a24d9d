"""For a process that runs on the stand-in: its counters, and arrays like those of other GPU libraries."""

import ctypes
from ctypes import byref, c_double, c_size_t, c_uint64, c_void_p

import numpy as np

driver = ctypes.CDLL("libcuda.so")


class Copies(ctypes.Structure):
    _fields_ = (("calls", c_uint64), ("bytes", c_uint64), ("largest", c_uint64), ("head", c_double * 8))


def copies_of(call):
    """The uploads and the downloads that `call` makes."""
    uploads, downloads = Copies(), Copies()
    driver.standin_take_copies(byref(uploads), byref(downloads))
    call()
    driver.standin_take_copies(byref(uploads), byref(downloads))
    return uploads, downloads


def _created(create, *arguments):
    handle = c_void_p()
    assert create(byref(handle), *arguments) == 0
    return handle


class LateArray:
    """`view(X)` with only the array interface. A non-blocking stream of its own has yet to compute it."""

    def __init__(self, X, view=np.asarray, version=2):
        X = np.ascontiguousarray(X)
        start, size = _created(driver.cuMemAlloc_v2, c_size_t(X.nbytes)), c_size_t(X.nbytes)
        self.stream = _created(driver.cuStreamCreate)
        driver.standin_write_late(self.stream, start, c_void_p(X.ctypes.data), size)
        part = view(X)
        self.__cuda_array_interface__ = {
            "version": version,
            "data": (start.value + part.ctypes.data - X.ctypes.data, True),
            "shape": part.shape,
            "strides": part.strides,
            "typestr": part.dtype.str,
        } | ({"stream": self.stream.value} if version >= 3 else {})


class LikeJax(LateArray):
    """Its work is not queued until DLPack asks for the array, so waiting for the device is not enough."""

    def __init__(self, X):
        super().__init__(np.full_like(X, np.nan))
        driver.cuStreamSynchronize(self.stream)
        self.values = np.ascontiguousarray(X)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        start, values = c_void_p(self.__cuda_array_interface__["data"][0]), self.values
        driver.standin_write_late(self.stream, start, c_void_p(values.ctypes.data), c_size_t(values.nbytes))
        event = _created(driver.cuEventCreate)
        driver.cuEventRecord(event, self.stream)
        driver.cuStreamWaitEvent(c_void_p(stream or 1), event)
        return object()


def allocated_bytes():
    free, total = c_size_t(), c_size_t()
    driver.cuMemGetInfo_v2(byref(free), byref(total))
    return total.value - free.value
