"""Results as frames: those that `set_output` asks for, and those that are labelled like the input."""

import sys
from typing import Any

import numpy as np

from . import _columns
from ._loaded import is_instance
from ._types import Array, Labels, Matrix

CONTAINERS = ("default", "pandas", "polars")


def check_container(container: str) -> None:
    if container not in CONTAINERS:
        raise ValueError(f"the output of transform must be one of {CONTAINERS}, not {container!r}")


def library(container: str | None, result: Any) -> str | None:
    """The library that is to hold `result`, or None if it stays as it is."""
    if container is None or container == "default" or not isinstance(result, np.ndarray):
        return None
    check_container(container)
    return container


def column_labels(fitted: dict[str, Any], container: str) -> Labels:
    """The labels of the fitted columns. polars takes only text."""
    columns = range(fitted["n_features_in_"])
    if container == "polars" or "feature_names_in_" in fitted:
        return [_columns.label(fitted, column) for column in columns]
    return list(map(_columns._value, fitted.get("_column_labels") or ())) or list(columns)


def as_frame(values: Array, container: str, names: Labels, X: Matrix) -> Any:
    """A matrix with a row for each row of `X`."""
    if container == "polars":
        import polars

        return polars.DataFrame(values, schema=names, orient="row")
    import pandas  # type: ignore[import-untyped, unused-ignore]

    return pandas.DataFrame(values, index=_index(X), columns=pandas.Index(names), copy=False)


def as_series(values: Array, container: str, name: str, X: Matrix) -> Any:
    """A number for each row of `X`."""
    if container == "polars":
        import polars

        return polars.Series(name, values)
    import pandas  # type: ignore[import-untyped, unused-ignore]

    return pandas.Series(values, index=_index(X), name=name, copy=False)


def _index(X: Matrix) -> Any:
    """The labels of the rows, if they have any."""
    if is_instance(X, "pandas", "DataFrame") or is_instance(X, "pandas", "Series"):
        return X.index
    return X.indexes.get(X.dims[0]) if is_instance(X, "xarray", "DataArray") else None


def labelled_like(X: Matrix, cells: Any, names: Labels | None) -> Any:
    """A value for each cell of `X`, with the labels that `X` has, of which `names` are its columns'."""
    if is_instance(X, "xarray", "DataArray"):
        return type(X)(cells, coords=X.coords, dims=X.dims)
    if names is None or not isinstance(cells, np.ndarray):
        return cells
    if is_instance(X, "pandas", "DataFrame"):
        return sys.modules["pandas"].DataFrame(cells, index=X.index, columns=X.columns, copy=False)
    if is_instance(X, "polars", "DataFrame"):
        return sys.modules["polars"].DataFrame(cells, schema=names, orient="row")
    if is_instance(X, "pyarrow", "Table") or is_instance(X, "pyarrow", "RecordBatch"):
        return type(X).from_arrays(list(cells.T), names=names)
    return cells
