"""A reference that keeps the digits of small columns, and the ways in which a table can reach a solver."""

import dask.array as da
import numpy as np
import scipy.linalg
import scipy.sparse
from reference import SOLVERS, gaussian

import seraplot as sp


def centred(X):
    values = np.array(X, dtype=np.longdouble, order="F")
    values -= values[0].copy()
    values -= values.mean(axis=0)
    return values


def exact_variances(X, scale=False):
    """By LAPACK's preconditioned Jacobi SVD, whose errors are relative to each row or column."""
    A = centred(X).astype(float)
    if scale:
        A /= np.where(A.any(axis=0), A.std(axis=0, ddof=1), 1)
    # Option 2 allows for scaled rows as well as columns, and option 3 makes no vectors.
    s, *_, work, _, info = scipy.linalg.lapack.dgejsv(
        A if A.shape[0] >= A.shape[1] else A.T, joba=2, jobu=3, jobv=3, jobr=0
    )
    assert info == 0
    return np.sort(s * work[0] / work[1])[::-1] ** 2 / (len(A) - 1)


def sensors(n=2000, p=10, seed=0):
    """Three factors and noise."""
    return gaussian(seed, n, 3) @ gaussian(seed + 1, 3, p) + gaussian(seed + 2, n, p)


def in_batches(model, X, count=4):
    for batch in np.array_split(X, count):
        model.partial_fit(batch)
    return model


def merged(k, X, **parameters):
    first, second = (sp.IncrementalPCA(k, **parameters).partial_fit(half) for half in np.array_split(X, 2))
    return first.merge(second)


def _solver(name):
    return lambda k, X, **parameters: sp.PCA(k, svd_solver=name, **parameters).fit(X)


def _held_as(convert, solver="auto"):
    return lambda k, X, **parameters: sp.PCA(k, svd_solver=solver, **parameters).fit(convert(X))


# Each is called with k, X and further parameters, and gives a fitted model.
FITS = {
    **{name: _solver(name) for name in SOLVERS},
    "fortran": _held_as(np.asfortranarray),
    "csr": _held_as(scipy.sparse.csr_array),
    "csc-krylov": _held_as(scipy.sparse.csc_array, "krylov"),
    "dask": _held_as(lambda X: da.from_array(X, chunks=(len(X) // 3 + 1, -1))),
    "batches": lambda k, X, **parameters: in_batches(sp.IncrementalPCA(k, **parameters), X),
    "batches-full": lambda k, X, **parameters: in_batches(
        sp.IncrementalPCA(k, svd_solver="full", **parameters), X
    ),
    "merged": merged,
}
CONVERGED_FITS = [name for name in FITS if name != "randomized"]
