"""Weighted PCA by NumPy, and the kinds of input that must all give it."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose


def table(n, p, dtype=np.float64, seed=0):
    """Columns with distinct means and spreads, and a falling spectrum."""
    rng = np.random.default_rng(seed)
    rank = min(n, p, 12)
    signal = rng.standard_normal((n, rank)) * 0.6 ** np.arange(rank) @ rng.standard_normal((rank, p))
    return (
        (signal + 0.05 * rng.standard_normal((n, p))) * rng.uniform(1, 2, p) + rng.uniform(2, 5, p)
    ).astype(dtype)


def some_weights(n, zeros=True, seed=1):
    weights = np.random.default_rng(seed).uniform(0.1, 3, n)
    if zeros:
        weights[::5] = 0
    return weights


def weighted_pca(X, k, w=None, feature_weight=None, scale=False):
    X = np.asarray(X, np.float64)
    w = np.ones(len(X)) if w is None else w
    roots = np.ones(X.shape[1]) if feature_weight is None else np.sqrt(feature_weight)
    X, w = np.where(roots > 0, X, 0)[w > 0], w[w > 0]
    mean = w @ X / w.sum()
    degrees = w.sum() - min(1, w @ w / w.sum())
    if scale is True:
        scale = np.where(roots > 0, np.sqrt(w @ (X - mean) ** 2 / degrees), 1)
    gain = roots / (1 if scale is False else scale)
    _, s, vt = np.linalg.svd(np.sqrt(w)[:, None] * (X - mean) * gain, full_matrices=False)
    variances = s**2 / degrees
    noise = variances[k:].sum() / max(np.count_nonzero(roots) - k, 1)
    return SimpleNamespace(
        mean=mean,
        gain=gain,
        axes=vt[:k],
        singular=s[:k],
        variances=variances[:k],
        ratios=variances[:k] / variances.sum(),
        noise=noise,
    )


def assert_model(model, expected):
    """To the promise of the model's float type."""
    tol = 1e-4 if model.components_.dtype == np.float32 else 1e-7
    assert_allclose(model.explained_variance_, expected.variances, tol)
    assert_allclose(model.singular_values_, expected.singular, tol)
    assert_allclose(model.explained_variance_ratio_, expected.ratios, tol)
    assert_allclose(model.noise_variance_, expected.noise, tol)
    assert_allclose(model.mean_, expected.mean, tol / 10, tol / 100)
    assert_allclose(1 / model.scale_, expected.gain, tol)
    assert_allclose(np.abs(np.sum(model.components_ * expected.axes, axis=1)), 1, tol)


def _hdf5(X, folder):
    with pytest.importorskip("h5py").File(folder / "x.h5", "w") as file:
        file["x"] = X
    return pytest.importorskip("h5py").File(folder / "x.h5")["x"]


def _dask(X, _):
    return pytest.importorskip("dask.array").from_array(X, (len(X) // 3 + 1, -1))


HOLDERS = {
    "rows": lambda X, _: X,
    "columns": lambda X, _: np.asfortranarray(X),
    "csr": lambda X, _: scipy.sparse.csr_array(X),
    "csc": lambda X, _: scipy.sparse.csc_array(X),
    "hdf5": _hdf5,
    "dask": _dask,
    "sparse dask": lambda X, _: _dask(X, _).map_blocks(scipy.sparse.csr_array),
}
