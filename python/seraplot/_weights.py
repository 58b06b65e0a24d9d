"""Weights as the caller gives them, as vectors for the native module, which checks their values."""

import numpy as np

from . import _native
from ._data import Data
from ._input.alignment import require_aligned
from ._input.arrays import as_array, numbers
from ._input.streams import Stream
from ._loaded import is_instance
from ._types import Array, Matrix, Weights

UNWEIGHTED = Weights()


def read_weights(
    X: Matrix, data: Data, sample_weight: Matrix, feature_weight: Matrix, scale: Matrix
) -> Weights:
    """It also checks that labelled weights, and labelled divisors in `scale`, are in the order of `X`."""
    if sample_weight is None and feature_weight is None and isinstance(scale, bool):
        return UNWEIGHTED
    # Only the opened `data` knows the columns of a file or a stream, and leaves out a stored index.
    columns = X if is_instance(X, "pandas", "DataFrame") else data
    if not isinstance(scale, bool):
        require_aligned(columns, scale, ("X", "scale"), axis=1)
    samples = _vector(X, "sample_weight", sample_weight, 0)
    if samples is not None and isinstance(data, Stream):
        # What is negative only by rounding depends on the largest weight of all batches.
        _native.check_sample_weight(samples)
        samples = np.maximum(samples, 0)
    return Weights(samples, _vector(columns, "feature_weight", feature_weight, 1))


def read_scale(scale: Matrix) -> Matrix:
    """`scale` for the native module, which can read neither every tensor nor a mask."""
    if isinstance(scale, bool):
        return scale
    is_unusual = is_instance(scale, "torch", "Tensor") or is_instance(scale, "numpy.ma", "MaskedArray")
    return as_array(scale, "scale") if is_unusual else scale


def _vector(X: Matrix, name: str, weights: Matrix, axis: int) -> Array | None:
    if weights is None:
        return None
    require_aligned(X, weights, ("X", name), axis)
    # A missing weight becomes NaN, which is then named by its position.
    if is_instance(weights, "pandas", "Series") and weights.dtype.kind in "biuf":
        weights = weights.to_numpy(np.float64, na_value=np.nan)
    values = as_array(weights, name)
    if values.ndim != 1:
        raise ValueError(
            f"{name} must be a vector with one number for each {('row', 'column')[axis]} of X, "
            f"not of shape {values.shape}"
        )
    if values.dtype.kind not in "biufO":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    try:
        # NumPy would read text as numbers.
        return np.require(numbers(values, name), np.float64, ["A", "C", "E"])
    except ValueError as error:
        raise TypeError(str(error)) from None
