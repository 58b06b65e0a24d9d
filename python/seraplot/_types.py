"""Types shared by the package and the native module's stub."""

from collections.abc import Callable
from os import PathLike
from typing import Any, NamedTuple, NotRequired, TypeAlias, TypedDict, TypeVar

import numpy as np

T = TypeVar("T")
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# Anything that holds a matrix: an array, a sparse matrix, a frame, a tensor, a file or nested lists.
Matrix: TypeAlias = Any
# Those of a frame's columns. pandas allows any type, not only str.
Labels: TypeAlias = list[Any]
# Whether to standardize, "patterson", or a vector of divisors.
Scale: TypeAlias = "bool | str | Matrix"
Seed: TypeAlias = "int | np.random.RandomState | np.random.Generator | None"
Path: TypeAlias = str | PathLike[str]
Progress: TypeAlias = Callable[[str, int, float], None]


class Call(NamedTuple):
    """How one native call runs."""

    n_jobs: int | None = None
    progress: Progress | None = None


_DEFAULT_CALL = Call()


def quiet_call(n_jobs: int | None) -> Call:
    """A call without progress. Making the usual one anew would add a tenth to the time of one row."""
    return _DEFAULT_CALL if n_jobs is None else Call(n_jobs)


class Weights(NamedTuple):
    """What a fit is told about the rows, columns and cells of X. The vectors are contiguous float64."""

    samples: Array | None = None
    features: Array | None = None
    # If given, NaN and this marker are read as the mean of their column.
    mean_fills: float | None = None
    # As in `Data`.
    column_epsilons: Array | None = None


class Settings(TypedDict):
    """How to solve, under the caller's own names for the parameters, which errors repeat."""

    # One of these three,
    svd_solver: NotRequired[str]
    algorithm: NotRequired[str]
    solver: NotRequired[str]
    # and one of these two.
    iterated_power: NotRequired[int | str]
    n_iter: NotRequired[int]
    tol: float | None
    n_oversamples: int
    seed: int
