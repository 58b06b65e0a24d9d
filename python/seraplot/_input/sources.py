"""Finding the HDF5 and netCDF files that an array reads from, so that their truncation is noticed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from .._loaded import is_instance
from .threads import is_lazy
from .truncation import Check, hdf5_check, netcdf_check


def files_check(array: Any) -> Check:
    """Checks now, and gives a check for later. A file that a Dask task opens by itself cannot be seen."""
    arrays = _held_by(array.__dask_graph__()) if is_lazy(array) else [array]
    makers = dict(source for each in arrays for source in _sources(each))
    return partial(_run_all, [make() for make in makers.values()])


def _run_all(checks: list[Check]) -> None:
    for check in checks:
        check()


def _held_by(graph: Any) -> Iterable[Any]:
    from dask.task_spec import DataNode, Task

    nodes, held = list(dict(graph).values()), {}
    while nodes:
        node = nodes.pop()
        if isinstance(node, Task):
            nodes += node.args
        # Fused tasks, and those of the older form, are plain containers.
        elif type(node) in (tuple, list, dict):
            nodes += node.values() if type(node) is dict else node
        elif type(node) not in (str, int, slice):
            value = node.value if isinstance(node, DataNode) else node
            held[id(value)] = value
    return held.values()


def _sources(array: Any) -> Iterator[tuple[object, Callable[[], Check]]]:
    """For each file, a key and what makes its check."""
    if is_instance(array, "h5py", "Dataset"):
        if array:  # a closed one is false
            yield array.id.fileno, partial(hdf5_check, array.file)
    elif is_instance(array, "netCDF4", "Variable"):
        yield id(array), partial(_variable_check, array)
    elif is_instance(array, "netCDF4._netCDF4", "_Variable"):
        # That of an `MFDataset` joins one from each file.
        for part in array._recVar:
            yield from _sources(part)
    elif is_instance(array, "xarray", "DataArray"):
        yield from _sources(array.variable._data)
    elif type(array).__module__.startswith("xarray."):
        # The public `encoding["source"]` names only one file, and is lost in arithmetic.
        if (store := getattr(array, "datastore", None)) is None:
            yield from _sources(getattr(array, "array", None))
        elif isinstance(path := _path(store), str):
            yield path, partial(netcdf_check, path)


def _path(store: Any) -> object:
    """The store of the scipy engine has no name of its own."""
    opened_with = getattr(getattr(store, "_manager", None), "_args", ())
    return getattr(store, "_filename", None) or next(iter(opened_with), None)


def _variable_check(variable: Any) -> Check:
    path, name = variable.group().filepath(), variable.name
    try:
        return netcdf_check(path, name)
    except OSError:
        # A writer may have the missing values in its buffer.
        with suppress(RuntimeError):
            variable.group().sync()
        return netcdf_check(path, name)
