"""The SVD as a function, and what is built directly on it."""

from typing import Any

import numpy as np

from . import _columns, _native
from ._input.alignment import require_aligned
from ._input.arrays import as_array, numbers
from ._open import open_data
from ._random import seed_of
from ._types import Array, Call, Matrix, Seed, Settings, Weights


def svd(
    X: Matrix,
    k: int | None = None,
    *,
    solver: str = "auto",
    tol: float | None = None,
    iterated_power: int | str = "auto",
    n_oversamples: int = 10,
    random_state: Seed = None,
    device: str = "auto",
    n_jobs: int | None = None,
) -> tuple[Any, Any, Any]:
    """`U, s, Vt` of shapes (n, k), (k,) and (k, p): the thin SVD of `X`, or its `k` leading triplets.

    The other parameters are those of `PCA`.

    >>> import seraplot as sp
    >>> U, s, Vt = sp.svd([[3, 0], [4, 0], [0, 2]])
    >>> s.round(6)
    array([5., 2.])
    """
    data = open_data(X, device)
    data.attend(Call(n_jobs))
    settings: Settings = {
        "solver": solver,
        "tol": tol,
        "iterated_power": iterated_power,
        "n_oversamples": n_oversamples,
        "seed": seed_of(random_state),
    }
    weights = data.weighted(Weights())
    factors = _columns.naming(data.names, _native.svd)(data.native, k, weights, settings, Call(n_jobs))
    u, s, vt = map(data.deliver, factors)
    return u, s, vt


def svd_flip(u: Matrix, vt: Matrix, u_based_decision: bool = False) -> tuple[Array, Array]:
    """Copies of `u` and `vt` with the entry of largest magnitude positive in each row of `vt`.

    With `u_based_decision` the columns of `u` decide. Of entries that tie within rounding, the first wins.
    """
    require_aligned(u, vt, ("u", "vt"), axis=1)
    u, vt = numbers(as_array(u, "u"), "u"), numbers(as_array(vt, "vt"), "vt")
    if u.ndim != 2 or vt.ndim != 2 or u.shape[1] != vt.shape[0]:
        raise ValueError(f"u and vt must have shapes (n, k) and (k, p), not {u.shape} and {vt.shape}")
    dtype = np.float32 if {u.dtype.char, vt.dtype.char} <= {"e", "f"} else np.float64
    u, vt = u.astype(dtype), vt.astype(dtype)
    _native.flip_signs((u.T, vt) if u_based_decision else (vt, u.T))
    return u, vt


def ridge(X: Matrix, y: Matrix, alphas: Matrix, *, n_jobs: int | None = None) -> Array:
    """The coefficients w that minimise ‖X w - y‖² + α ‖w‖², from one SVD. There is no intercept.

    The result has shape (p,) for one α, and (p, len(alphas)) for a sequence. α = 0 gives the least-squares
    solution of least norm.

    >>> import seraplot as sp
    >>> sp.ridge([[1, 0], [0, 2]], [3, 4], [0, 4]).round(6)
    array([[3. , 0.6],
           [2. , 1. ]])
    """
    require_aligned(X, y, ("X", "y"))
    y, alphas = numbers(as_array(y, "y"), "y"), numbers(as_array(alphas, "alphas"), "alphas")
    data = open_data(X, "cpu")
    data.attend(Call(n_jobs))
    solve = _columns.naming(data.names, _native.ridge)
    path = solve(data.native, y, np.atleast_1d(alphas), data.weighted(Weights()), Call(n_jobs))
    return path if alphas.ndim else path[:, 0]
