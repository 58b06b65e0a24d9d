"""Checking that two labelled arguments, which are paired by position, list their labels in one order."""

from typing import Any

from .._loaded import is_instance
from .._types import Matrix


def require_aligned(first: Matrix, second: Matrix, names: tuple[str, str], axis: int = 0) -> None:
    """Refuses `second` if its rows have other labels than `axis` of `first`."""
    ours, theirs = _index(first, axis), _index(second, 0)
    if ours is None or theirs is None or len(ours) != len(theirs) or ours.equals(theirs):
        return
    ours, theirs = ours.tolist(), theirs.tolist()
    # A default range is no labels, unless the other side is that range in another order.
    if ours == theirs or (list(range(len(ours))) in (ours, theirs) and set(ours) != set(theirs)):
        return
    row = next(row for row, (our, their) in enumerate(zip(ours, theirs, strict=True)) if our != their)
    name, other = names
    labels = f"{name}.{('index', 'columns')[axis]}" if is_instance(first, "pandas", "DataFrame") else "..."
    raise ValueError(
        f"the index of {other} differs from the labels of {name}: at position {row} it has {theirs[row]!r}, "
        f"and {name} has {ours[row]!r}. Pass {other}.loc[{labels}] to match by label, "
        f"or {other}.to_numpy() to match by position"
    )


def _index(X: Matrix, axis: int) -> Any:
    if is_instance(X, "pandas", "DataFrame") or is_instance(X, "pandas", "Series"):
        return X.axes[axis] if axis < X.ndim else None
    if is_instance(X, "xarray", "DataArray") and axis < X.ndim:
        return X.indexes.get(X.dims[axis])
    return None
