"""One PCA for each matrix of a stack."""

from typing import NamedTuple

import numpy as np

from . import _native
from ._input.alignment import column_labels
from ._input.arrays import as_array, numbers
from ._types import Array, Call, Matrix


class BatchPCA(NamedTuple):
    """The fits of b matrices. Each field is that attribute of `PCA`, with one more leading axis."""

    mean: Array
    components: Array
    explained_variance: Array
    explained_variance_ratio: Array


def batch_pca(X: Matrix, k: int, *, n_jobs: int | None = None) -> BatchPCA:
    """`PCA(k)` of each of the b matrices in an array of shape (b, n, p), which is read in place.

    The result has `mean` (b, p), `components` (b, k, p), `explained_variance` (b, k) and
    `explained_variance_ratio` (b, k).

    >>> import seraplot as sp
    >>> patches = [[[0, 0, 5], [4, 0, 5], [0, 2, 5], [4, 2, 5]], [[1, 0, 0], [1, 6, 0], [1, 0, 2], [1, 6, 2]]]
    >>> normals = sp.batch_pca(patches, 3).components[:, 2]
    >>> normals
    array([[0., 0., 1.],
           [1., 0., 0.]])
    """
    if isinstance(X, list | tuple):
        _require_one_shape(X)
        _require_one_order(X)
    stack = as_array(X)
    if stack.ndim != 3:
        hint = "; for one matrix, use PCA" if stack.ndim == 2 else ""
        raise ValueError(f"X must have shape (matrices, rows, columns), not {stack.shape}{hint}")
    return BatchPCA(**_native.batch_pca(numbers(stack), k, Call(n_jobs)))


def _require_one_shape(matrices: list[Matrix] | tuple[Matrix, ...]) -> None:
    """NumPy names no matrix if shapes differ."""
    for index, matrix in enumerate(matrices[1:], start=1):
        if np.shape(matrix) != np.shape(matrices[0]):
            raise ValueError(
                f"matrix {index} has shape {np.shape(matrix)}, but matrix 0 has {np.shape(matrices[0])}; "
                "pass the matrices of each shape in a call of their own"
            )


def _require_one_order(matrices: list[Matrix] | tuple[Matrix, ...]) -> None:
    """NumPy stacks labelled matrices whatever their columns and dimensions are."""
    for what, find in {"columns": column_labels, "dimensions": lambda X: getattr(X, "dims", None)}.items():
        labelled = ((index, labels) for index, labels in enumerate(map(find, matrices)) if labels)
        first, expected = next(labelled, (0, [None]))
        for index, labels in labelled:
            # Groups may each have their own name for the rows.
            if labels != expected and (what == "columns" or labels[0] == expected[-1]):
                raise ValueError(f"matrix {index} has the {what} {labels}, but matrix {first} has {expected}")
