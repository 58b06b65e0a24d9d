"""Noticing a file that is cut short. HDF5 and netCDF read zeros past its end, without a word."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from .._types import Matrix

ReadRows = Callable[[int, int], Matrix]
# Raises OSError if the file is shorter than it should be.
Check = Callable[[], None]

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
# The bytes of a value of each netCDF type, by its code.
TYPE_BYTES = dict(enumerate([1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8], start=1))


def checked(rows: ReadRows, check: Check) -> ReadRows:
    def read(start: int, stop: int) -> Matrix:
        try:
            return rows(start, stop)
        finally:
            # Also after a failure, which would not name the cause.
            check()

    return read


def hdf5_check(file: Any) -> Check:
    """For an open h5py file."""
    if file.driver not in ("sec2", "windows"):  # the default driver has both names
        return _nothing

    def size() -> int:
        return os.fstat(file.id.get_vfd_handle()).st_size

    # A writer may have allotted space that the file does not have yet.
    is_settled = file.mode == "r" and not file.swmr_mode
    opened_size = file.id.get_filesize() - file.userblock_size if is_settled else 0
    name, expected = file.filename, max(opened_size, size())
    return lambda: _require(name, size(), expected)


def netcdf_check(path: str, variable: str | None = None) -> Check:
    """Checks now that the file holds what its header declares, and gives a check for later that pickles.

    Neither netCDF4 nor xarray shows that size. Of a classic file only `variable` must be whole, if given.
    """
    if not os.path.isfile(path):
        return _nothing
    with open(path, "rb") as file:
        try:
            is_classic = _take(file, 4) in CLASSIC_SIGNATURES
            declared = _ClassicHeader(file).end_of(variable) if is_classic else _hdf5_end(file)
        except EOFError:
            raise OSError(f"{path} is truncated: it ends within its header") from None
    check = partial(_check_path, os.path.abspath(path), declared)
    check()
    return check


def _nothing() -> None:
    pass


def _check_path(path: str, expected: int) -> None:
    # A file that was removed stays whole for those who have it open.
    with suppress(FileNotFoundError):
        _require(path, os.path.getsize(path), expected)


def _require(name: str, found: int, expected: int) -> None:
    if found < expected:
        raise OSError(f"{name} is truncated: it has {found} bytes, and should have at least {expected}")


def _take(file: BinaryIO, count: int) -> bytes:
    if len(taken := file.read(count)) < count:
        raise EOFError
    return taken


def _hdf5_end(file: BinaryIO) -> int:
    """The end-of-file address in the superblock, which lies at 0, 512, 1024, ... Without one, 0."""
    start, size = 0, os.fstat(file.fileno()).st_size
    while start < size:
        file.seek(start)
        if _take(file, min(8, size - start) if start else 8) == HDF5_SIGNATURE:
            version = (fields := _take(file, 6))[0]
            width, addresses = (fields[5], 24 + 4 * version) if version < 2 else (fields[1], 12)
            # It is the third address.
            file.seek(start + addresses + 2 * width)
            return int.from_bytes(_take(file, width), "little")
        start = max(512, 2 * start)
    return 0


class _ClassicHeader:
    """Walks through the header of a CDF-1, CDF-2 or CDF-5 file."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        version = _take(file, 4)[3]
        self._file = file
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def end_of(self, variable: str | None) -> int:
        """Where the last value of this variable ends, or that of any."""
        records = self._count()
        lengths = self._list(self._dimension)
        self._list(self._skip_attribute)
        variables = self._list(partial(self._variable, lengths))
        # A record holds a slab of each variable that has the unlimited dimension, padded unless it is alone.
        slabs = [size for _, _, size, in_records in variables if in_records]
        stride = slabs[0] if len(slabs) == 1 else sum(map(_padded, slabs))
        # All ones means that the file's size gives the number of records.
        has_records = 0 < records < (1 << 8 * self._count_bytes) - 1
        ends = (
            begin + size + in_records * (records - 1) * stride
            for name, begin, size, in_records in variables
            if variable in (None, name) and (has_records or not in_records)
        )
        return max(ends, default=0)

    def _variable(self, lengths: list[int]) -> tuple[str, int, int, bool]:
        """Its name, its offset, its bytes in a record or in all, and whether it lies in the records."""
        name = self._name()
        shape = [lengths[self._count()] for _ in range(self._count())]
        self._list(self._skip_attribute)
        size = TYPE_BYTES[self._number(4)] * math.prod(filter(None, shape))
        self._count()  # the stored size, which overflows at 4 GiB
        return name, self._number(self._offset_bytes), size, 0 in shape

    def _dimension(self) -> int:
        """Its length, which is 0 for the unlimited one."""
        self._name()
        return self._count()

    def _skip_attribute(self) -> None:
        self._name()
        self._file.seek(_padded(TYPE_BYTES[self._number(4)] * self._count()), os.SEEK_CUR)

    def _list(self, item: Callable[[], Any]) -> list[Any]:
        self._number(4)  # the tag of its kind
        return [item() for _ in range(self._count())]

    def _name(self) -> str:
        length = self._count()
        return _take(self._file, _padded(length))[:length].decode(errors="replace")

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, width: int) -> int:
        return int.from_bytes(_take(self._file, width), "big")


def _padded(size: int) -> int:
    return -(-size // 4) * 4
