"""Checking that two labelled arguments, which are paired by position, list their labels in one order."""

import sys
from typing import Any

from .._data import Data
from .._loaded import is_instance
from .._types import Labels, Matrix
from . import xarray
from .threads import computed


def require_aligned(first: Matrix, second: Matrix, names: tuple[str, str], axis: int = 0) -> None:
    """Refuses `second` if its rows have other labels than `axis` of `first`."""
    by_coordinates = axis == 1 or all(is_instance(X, "xarray", "DataArray") for X in (first, second))
    if (theirs := _index(second, 0, by_coordinates)) is None:
        return
    if (ours := _index(first, axis, by_coordinates)) is None:
        return
    # The index of a Dask collection takes a pass, so it is only computed if there is one to compare it with.
    ours, theirs = computed(ours), computed(theirs)
    if len(ours) != len(theirs) or ours.equals(theirs):
        return
    ours, theirs = ours.tolist(), theirs.tolist()
    # A default range is no labels, unless the other side is that range in another order.
    if ours == theirs or (list(range(len(ours))) in (ours, theirs) and set(ours) != set(theirs)):
        return
    row = next(row for row, (our, their) in enumerate(zip(ours, theirs, strict=True)) if our != their)
    name, other = names
    by_label = f"Put it in the order of {name}"
    is_pandas = is_instance(first, "pandas", "DataFrame") and is_instance(second, "pandas", "Series")
    if is_pandas and second.index.is_unique and set(ours) <= set(theirs):
        by_label = f"Pass {other}.loc[{name}.{('index', 'columns')[axis]}]"
    raise ValueError(
        f"the index of {other} differs from the labels of {name}: at position {row} it has {theirs[row]!r}, "
        f"and {name} has {ours[row]!r}. {by_label} to match by label, "
        f"or pass numpy.asarray({other}) to match by position"
    )


def column_labels(X: Matrix) -> Labels | None:
    """Those of a frame, a table or a `DataArray`, without reading it."""
    if isinstance(X, Data):
        return X.names
    if is_instance(X, "xarray", "DataArray"):
        return xarray.column_labels(X) if X.ndim == 2 else None
    if is_instance(X, "pyarrow", "Table") or is_instance(X, "pyarrow", "RecordBatch"):
        return list(X.schema.names)
    return list(getattr(X, "columns", ())) or None


def _index(X: Matrix, axis: int, by_coordinates: bool) -> Any:
    """With `by_coordinates`, those of a `DataArray` stand in for an index that it lacks."""
    if is_instance(X, "pandas", "DataFrame") or is_instance(X, "pandas", "Series"):
        return X.axes[axis] if axis < X.ndim else None
    if axis == 1:
        # The other side has an index, so pandas is loaded.
        return (labels := column_labels(X)) and sys.modules["pandas"].Index(labels)
    if is_instance(X, "dask.dataframe", "DataFrame") or is_instance(X, "dask.dataframe", "Series"):
        return X.index
    if not is_instance(X, "xarray", "DataArray") or not X.ndim:
        return None
    return xarray.index_along(X, X.dims[0]) if by_coordinates else X.indexes.get(X.dims[0])
