"""The floats that NumPy lacks: bfloat16 and float8, of ml_dtypes and of torch.

The native module reads bfloat16, which also holds every float8 value. The null rule needs the rounding of
the type that the values were stored in, so the dtype that stands for bfloat16 carries that along.
"""

import math
import sys
from typing import Any

import numpy as np

from .._loaded import is_instance
from .._types import Array, Matrix


def stand_in_dtype(X: Matrix) -> np.dtype[Any] | None:
    """The dtype under which the native module takes an array or tensor of such floats, if `X` is one."""
    if is_instance(X, "torch", "Tensor"):
        torch = sys.modules["torch"]
        if not X.is_floating_point() or X.dtype in (torch.float16, torch.float32, torch.float64):
            return None
        epsilon = torch.finfo(X.dtype).eps
    elif X.dtype.type.__module__ == "ml_dtypes" and X.dtype.name.startswith(("bfloat", "float")):
        epsilon = sys.modules["ml_dtypes"].finfo(X.dtype.type).eps
    else:
        return None
    return np.dtype("V2", metadata={"fraction_bits": round(-math.log2(epsilon))})


def bfloat16_cells(X: Matrix, stand_in: np.dtype[Any]) -> Array:
    """`X`, which is on the host, as an array of the stand-in dtype: in place if it is bfloat16."""
    bits: Array
    if isinstance(X, np.ndarray):
        bits = X.astype(sys.modules["ml_dtypes"].bfloat16, copy=False).view(np.int16)
    else:
        torch = sys.modules["torch"]
        bits = X.bfloat16().view(torch.int16).numpy()
    return bits.view(stand_in)
