"""Results as frames: those that `set_output` asks for, and those that are labelled like the input."""

import sys
from typing import Any

import numpy as np

from ._loaded import is_instance
from ._types import Array, Labels, Matrix

CONTAINERS = ("default", "pandas", "polars")


def check_container(container: str) -> None:
    if container not in CONTAINERS:
        raise ValueError(f"the output of transform must be one of {CONTAINERS}, not {container!r}")


def as_frame(scores: Array, container: str, names: Array, X: Matrix) -> Any:
    """The scores of `X` with named columns. A pandas frame keeps the index of `X`."""
    check_container(container)
    if container == "polars":
        import polars

        return polars.DataFrame(scores, schema=names.tolist(), orient="row")
    import pandas  # type: ignore[import-untyped, unused-ignore]

    index = X.index if is_instance(X, "pandas", "DataFrame") else None
    return pandas.DataFrame(scores, index=index, columns=names, copy=False)


def labelled_like(X: Matrix, cells: Any, names: Labels | None) -> Any:
    """A value for each cell of `X`, with the labels that `X` has, of which `names` are its columns'."""
    if is_instance(X, "xarray", "DataArray"):
        return type(X)(cells, coords=X.coords, dims=X.dims)
    if names is None or not isinstance(cells, np.ndarray):
        return cells
    if is_instance(X, "pandas", "DataFrame"):
        return sys.modules["pandas"].DataFrame(cells, index=X.index, columns=X.columns, copy=False)
    if is_instance(X, "polars", "DataFrame"):
        return sys.modules["polars"].DataFrame(cells, schema=X.columns, orient="row")
    if is_instance(X, "pyarrow", "Table") or is_instance(X, "pyarrow", "RecordBatch"):
        return type(X).from_arrays(list(cells.T), names=names)
    return cells
