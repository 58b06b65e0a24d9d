"""Products of bytes are exact, with whichever integer instructions the processor has."""

import numpy as np
import pytest
from reference import assert_close

import seraplot as sp

# The rows end inside a cell and a tile, and the columns inside a vector and a block.
SHAPES = [(2, 1), (7, 3), (257, 17), (514, 49), (1_027, 130), (600, 400)]


@pytest.mark.parametrize("stored", [np.uint8, np.int8])
@pytest.mark.parametrize("order", "CF")
def test_the_covariance_of_bytes_is_exact(stored, order):
    rng, limits = np.random.default_rng(0), np.iinfo(stored)
    for n, p in SHAPES:
        X = rng.integers(limits.min, limits.max, (n, p), stored, endpoint=True)
        # The largest products: a whole tile far from the rest, and both ends of the range in one tile.
        X[:, 1::5] = np.where(np.arange(n) < 256, limits.max, limits.min)[:, None]
        X[:, 2::5] = np.where(np.arange(n) % 256, limits.max, limits.min)[:, None]
        whole = X.astype(np.int64)
        sums = whole.sum(axis=0)
        covariance = (n * (whole.T @ whole) - np.outer(sums, sums)) / (n * (n - 1))
        model = sp.PCA(None, svd_solver="covariance").fit(np.asarray(X, order=order))
        axes = model.components_
        assert_close(model.mean_, sums / n, 1e-14)
        assert_close(axes.T * model.explained_variance_ @ axes, covariance, 1e-12)
