"""Bytes are multiplied as integers, on either side of the matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seraplot as sp


def cells(kind, shape):
    rng = np.random.default_rng(0)
    if kind == "genotypes":
        return rng.binomial(2, rng.uniform(0.01, 0.99, shape[1]), shape).astype(np.int8)
    if kind == "flags":
        return rng.random(shape) < 0.1
    if kind == "extremes":
        return rng.choice(np.array([-128, 127], np.int8), shape, p=[0.3, 0.7])
    return (255 - (rng.random(shape) < 0.01)).astype(np.uint8)


@pytest.mark.parametrize("kind", ["genotypes", "flags", "extremes", "nearly white"])
@pytest.mark.parametrize("shape", [(37, 20_001), (20_001, 37), (410, 2_003), (2_003, 410)])
def test_bytes_give_the_spectrum_of_their_values(kind, shape):
    X = cells(kind, shape)
    exact = X.astype(np.float64)
    centred = np.linalg.svd(exact - exact.mean(axis=0), compute_uv=False)[:10]
    raw = np.linalg.svd(exact, compute_uv=False)[:10]
    for layout in (X, np.asfortranarray(X)):
        model = sp.PCA(10, svd_solver="covariance", n_jobs=1).fit(layout)
        assert_allclose(model.singular_values_, centred, rtol=1e-12)
        assert_array_equal(
            model.components_, sp.PCA(10, svd_solver="covariance", n_jobs=5).fit(layout).components_
        )
    assert_allclose(sp.TruncatedSVD(10, algorithm="covariance").fit(X).singular_values_, raw, rtol=1e-7)


def test_scaled_wide_bytes_are_not_taken_for_integers():
    X = cells("genotypes", (50, 3_000))
    expected = sp.PCA(5, scale=True, svd_solver="full").fit(X.astype(np.float64)).explained_variance_
    assert_allclose(sp.PCA(5, scale=True).fit(X).explained_variance_, expected, rtol=1e-7)
