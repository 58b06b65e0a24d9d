"""The error of an answer: the worst relative miss of the variance along a returned axis, in float64."""

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from matrices import CACHE

BLOCK_CELLS = 1 << 22
# An SVD does not square the condition number, but past this many operations it takes too long.
LARGEST_SVD = 6e9
LARGEST_GRAM_ORDER = 8_000
# Below this share of the first value a direction is null, and a relative error means nothing.
NULL_SHARE = 1e-13


def row_blocks(X, centred):
    """Dense float64 slices of X, so that no check needs a second copy of a large input."""
    rows = max(1, BLOCK_CELLS // X.shape[1])

    def slices():
        for start in range(0, X.shape[0], rows):
            block = X[start : start + rows].astype(np.float64)
            yield block.toarray() if scipy.sparse.issparse(block) else block

    mean = sum(block.sum(axis=0) for block in slices()) / X.shape[0] if centred else 0.0
    return (block - mean for block in slices())


def squared_singular_values(X, k, centred):
    n, p = X.shape
    if min(n, p) > LARGEST_GRAM_ORDER and not centred:
        s = scipy.sparse.linalg.svds(X.astype(np.float64), k, return_singular_vectors=False, random_state=0)
        return np.sort(s)[::-1] ** 2
    if n * p * min(n, p) <= LARGEST_SVD:
        return scipy.linalg.svdvals(np.vstack(list(row_blocks(X, centred))))[:k] ** 2
    if n < p:
        A = np.vstack(list(row_blocks(X, centred)))
        gram = A @ A.T
    else:
        gram = sum(block.T @ block for block in row_blocks(X, centred))
    return np.linalg.eigvalsh(gram)[::-1][:k]


def reference_spectrum(workload, X):
    """The squared singular values that the workload asks for. X is already scaled, if it is to be."""
    by_share = isinstance(workload.k, float)
    k = min(X.shape) if by_share or workload.k is None else workload.k
    kind = "scaled" if workload.scale else "centred" if workload.centred else "raw"
    path = CACHE / f"{workload.source.key}.{kind}-top-{k}.npy"
    if not path.exists():
        np.save(path, squared_singular_values(X, k, workload.centred))
    values = np.load(path)
    return values[: np.searchsorted(np.cumsum(values), workload.k * values.sum()) + 1] if by_share else values


def decomposed(workload):
    """The matrix whose axes the workload asks for, before centring."""
    X = workload.source.load()
    return X / X.std(axis=0, dtype=np.float64) if workload.scale else X


def axis_error(X, axes, reference, centred):
    """`axes` is (k, p), strongest first; `reference` holds the k true squared singular values."""
    # A loose answer may reach a share of the variance one axis early or late.
    axes, reference = axes[: len(reference)], reference[: len(axes)]
    real = reference > NULL_SHARE * reference[0]
    V = np.asarray(axes, np.float64)[real].T
    V /= np.linalg.norm(V, axis=0)
    if scipy.sparse.issparse(X):
        scores = X.astype(np.float64) @ V
        captured = np.sum((scores - centred * scores.mean(axis=0)) ** 2, axis=0)
    else:
        captured = sum(np.sum((block @ V) ** 2, axis=0) for block in row_blocks(X, centred))
    return float(np.max(np.abs(captured / reference[real] - 1)))
