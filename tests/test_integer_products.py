"""Bytes, and other data on a grid, are multiplied as integers, on either side of the matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close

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


def pixels(shape):
    rng = np.random.default_rng(1)
    smooth = rng.standard_normal((shape[0], 8)) @ rng.standard_normal((8, shape[1]))
    return np.clip(np.round(30 * smooth + 10 * rng.standard_normal(shape) + 90), 0, 255)


def spoiled(X, value):
    X[-1, 0] = value
    return X


GRIDS = {
    "pixels over 255": lambda X: X / 255,
    "float32 pixels over 255": lambda X: X.astype(np.float32) / 255,
    "widened float32 pixels": lambda X: (X.astype(np.float32) / 255).astype(np.float64),
    "normalized pixels": lambda X: ((X / 255 - 0.13) / 0.31).astype(np.float32),
    "tenths": lambda X: (X - 100) / 10,
    "counts with offsets": lambda X: (8 * X + 300 * np.arange(X.shape[1]) % 60_000).astype(np.uint16),
    "counts of full range": lambda X: (257 * X).astype(np.uint16),
    "huge integers": lambda X: X.astype(np.int64) + 10**15,
    "tiny steps": lambda X: X * 2.0**-80,
    "one cell between steps": lambda X: spoiled(X, 100.25),
    "one cell just off": lambda X: spoiled(X / 255, 1e-6),
    "one cell out of range": lambda X: spoiled(X, 1e6),
    "a constant column": lambda X: np.c_[X[:, 1:], np.full(len(X), 77)] / 255,
    "a column off the grid": lambda X: np.c_[X[:, 1:], np.linspace(0, 1e-4, len(X))],
}


@pytest.mark.parametrize("name", GRIDS)
@pytest.mark.parametrize("shape", [(9_001, 90), (90, 9_001)], ids=str)
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_data_on_or_near_a_grid_gives_the_spectrum_of_its_stored_values(name, shape, layout):
    X = layout(GRIDS[name](pixels(shape)))
    shifted = (X - X.min(axis=0)).astype(np.float64) if X.dtype.kind != "f" else X - X[0].astype(np.float64)
    exact = np.linalg.svd(shifted - shifted.mean(axis=0), compute_uv=False)
    one, many = (sp.PCA(20, svd_solver="covariance", n_jobs=jobs).fit(X) for jobs in (1, 5))
    tolerance = min(one.report_.error, 1e-4 if X.dtype == np.float32 else 1e-7)
    assert_allclose(one.singular_values_**2, exact[:20] ** 2, rtol=tolerance + 1e-13)
    assert_close(one.mean_, X.mean(axis=0, dtype=np.float64), 1e-6 if X.dtype == np.float32 else 1e-12)
    assert_array_equal(one.components_, many.components_)
    raw = np.linalg.svd(X.astype(np.float64), compute_uv=False)
    assert_allclose(sp.TruncatedSVD(5).fit(X).singular_values_, raw[:5], rtol=5e-5, atol=1e-14 * raw[0])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_cell_that_is_not_finite_is_named_on_a_grid_too(value):
    with pytest.raises(ValueError, match="at row 9000, column 0"):
        sp.PCA(3).fit(spoiled(pixels((9_001, 90)), value))


@pytest.mark.parametrize("unit", [1e-24, 1e-40, 1e-100])
def test_a_column_in_tiny_units_beside_counts_is_not_taken_for_zeros(unit):
    X = pixels((5_000, 100))
    expected = sp.PCA(3, scale=True).fit(X).explained_variance_
    X[:, 0] *= unit
    for model in (sp.PCA(3, scale=True), sp.IncrementalPCA(3, scale=True)):
        assert_allclose(model.fit(X).explained_variance_, expected, rtol=1e-7)


@pytest.mark.parametrize("divisor", [10, 100, 255])
@pytest.mark.parametrize("low", [0, 400, 640])
def test_the_rounding_of_levels_counts_where_rows_differ_by_one_level(divisor, low):
    """Only a patch in the middle, where a sample looks, has the whole range."""
    rng = np.random.default_rng(0)
    for level in low + np.array([7, 127, 162]):
        whole = level + rng.integers(0, 2, (64, 1)).repeat(4_800, axis=1)
        whole[:, 2384:2416] = low + 255 * rng.integers(0, 2, (64, 1))
        whole[:, 2400] += np.where(whole[:, 2400] == low, 1, -1)
        X = whole.astype(np.float32) / divisor
        exact = np.linalg.svd(X - X.mean(axis=0, dtype=np.float64), compute_uv=False)[:2]
        model = sp.PCA(2).fit(X)
        assert_allclose(model.singular_values_**2, exact**2, rtol=min(model.report_.error, 1e-4))
