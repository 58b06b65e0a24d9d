"""No real component is erased by a column's units or rounding, and every solver agrees on what is null."""

import numpy as np
import pytest
import scipy.sparse
from graded import CONVERGED_FITS, FITS, centred, exact_variances, sensors
from numpy.testing import assert_allclose
from reference import PROMISE, assert_orthonormal, gaussian, planted
from sklearn.datasets import load_breast_cancer, load_wine

import seraplot as sp

WINE = load_wine().data
converged = pytest.mark.parametrize("how", CONVERGED_FITS)
every_fit = pytest.mark.parametrize("how", FITS)


def assert_exact(model, X, scale=False):
    k, rtol = model.n_components_, PROMISE[model.components_.dtype.name]
    expected = exact_variances(X, scale)
    assert_allclose(model.explained_variance_, expected[:k], rtol=rtol)
    assert_allclose(centred(model.transform(X)).var(axis=0, ddof=1), expected[:k], rtol=10 * rtol)
    assert_orthonormal(model.components_)
    if k < min(X.shape[0] - 1, X.shape[1]):
        assert_allclose(model.noise_variance_, expected[k:].sum() / (X.shape[1] - k), rtol=rtol)


@converged
@pytest.mark.parametrize("k", [3, 14])
def test_a_column_that_is_constant_but_for_rounding_is_constant(how, k, dtype):
    table = WINE.astype(dtype)
    rate = table[:, 0] * dtype(0.19) / table[:, 0]
    rate[5] = np.nextafter(rate[5], dtype(1))
    model = FITS[how](k, np.c_[table, rate], scale=True)
    real = min(k, 13)
    assert_allclose(
        model.explained_variance_[:real], exact_variances(table, True)[:real], PROMISE[dtype.__name__]
    )
    assert model.scale_[13] == 1
    assert_allclose(model.mean_[13], 0.19, rtol=1e-6)
    assert not model.components_[:real, 13].any()
    assert not model.explained_variance_[real:].any()


@converged
def test_a_fraction_is_reached_beside_such_a_column(how):
    total = np.where(np.arange(len(WINE)) == 5, 0.1 + 0.2, 0.3)
    model = FITS[how](0.9, np.c_[WINE, total], scale=True)
    assert model.n_components_ == sp.PCA(0.9, scale=True).fit(WINE).n_components_ == 8


def test_such_a_column_in_wide_data():
    X = gaussian(0, 20, 300)
    model = sp.PCA(5, scale=True).fit(np.c_[X, np.where(np.arange(20) == 5, 0.1 + 0.2, 0.3)])
    assert_allclose(model.explained_variance_, exact_variances(X, True)[:5], rtol=1e-7)


@converged
@pytest.mark.parametrize("k", [1, 3, 11])
def test_unix_time_in_float32_is_data(how, k):
    X = np.c_[1.7e9 + np.linspace(0, 600, 2000), sensors()].astype(np.float32)
    assert_exact(FITS[how](k, X), X)


@pytest.mark.parametrize("scale", [False, True])
def test_years_in_float16_are_data(scale):
    X = np.c_[2020 + np.arange(2000) % 4, sensors()].astype(np.float16)
    assert_exact(sp.PCA(11, scale=scale).fit(X), X, scale)


@pytest.mark.parametrize("scale", [False, True])
def test_one_float32_row_does_not_coarsen_a_stream(scale):
    X = np.c_[1.7e9 + np.linspace(0, 600, 2000), sensors()]
    X[0] = X[0].astype(np.float32)
    model = sp.IncrementalPCA(2, scale=scale).partial_fit(X[:1].astype(np.float32)).partial_fit(X[1:])
    assert_allclose(model.explained_variance_, exact_variances(X, scale)[:2], rtol=1e-7)


@converged
@pytest.mark.parametrize("k", [1, 4, 11])
@pytest.mark.parametrize("span", [3e8, 2.6e15, 1e19])
def test_a_column_in_huge_units_costs_the_others_no_digits(how, k, span):
    X = np.insert(sensors(), 4, span * np.linspace(4.5, 5.5, 2000), axis=1)
    assert_exact(FITS[how](k, X), X)


@every_fit
@pytest.mark.parametrize(("n", "p", "k"), [(40, 300, 5), (40, 300, 39), (600, 200, 4)])
def test_huge_units_among_many_columns(how, n, p, k):
    X = sensors(n, p)
    X[:, 7] *= 1e15
    X[:, 50] *= 1e9
    assert_exact(FITS[how](k, X), X)


@converged
def test_units_that_fall_evenly_over_twenty_decades(how):
    X = sensors(500, 40) * np.random.RandomState(0).permutation(np.logspace(10, -10, 40))
    assert_exact(FITS[how](40, X), X)


@converged
def test_two_clocks_in_nanoseconds_that_nearly_agree(how):
    start = 1.7e18 + np.linspace(0, 2.6e15, 2000)
    X = np.c_[start, start + 1e7 * gaussian(9, 2000), sensors()]
    assert_allclose(FITS[how](5, X).explained_variance_, exact_variances(X)[:5], rtol=1e-6)


@converged
def test_the_unscaled_breast_cancer_table(how, dtype):
    X = load_breast_cancer().data.astype(dtype)
    assert_allclose(FITS[how](None, X).explained_variance_, exact_variances(X), rtol=PROMISE[dtype.__name__])


@converged
def test_a_round_trip_beside_huge_units_restores_the_small_columns(how):
    X = np.insert(sensors(), 4, 2.6e15 * np.linspace(4.5, 5.5, 2000), axis=1)
    model = FITS[how](None, X)
    assert_allclose(model.inverse_transform(model.transform(X)), X, rtol=1e-9, atol=1e-9)


def test_huge_units_in_an_svd_and_in_ridge_regression():
    X, w = np.c_[1e15 * gaussian(7, 2000), sensors()], np.r_[1e-15, gaussian(8, 10)]
    X -= X.mean(axis=0)
    for s in (sp.svd(X)[1], sp.TruncatedSVD(11).fit(X).singular_values_):
        assert_allclose(s**2 / 1999, exact_variances(X), rtol=1e-7)
    assert_allclose(sp.ridge(X, X @ w, 0), w, rtol=1e-9)


@pytest.mark.parametrize("n", [50, 2000])
@pytest.mark.parametrize("held_as", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("dtype", "span"), [(np.float64, 1e15), (np.float32, 1e6)])
def test_residuals_beside_a_column_in_huge_units(n, held_as, dtype, span):
    X = np.c_[span * gaussian(7, n), sensors(n, 100)].astype(dtype)
    model = sp.PCA(3).fit(held_as(X))
    total = model.reconstruction_error(held_as(X)).sum(dtype=float)
    assert_allclose(total / (n - 1), exact_variances(X)[3:].sum(), rtol=PROMISE[dtype.__name__])


@converged
def test_a_null_direction_does_not_take_the_place_of_a_real_one(how):
    """A float32 total differs from the sum of its large parts by more than the sensors vary."""
    parts = (1e9 + 1e7 * gaussian(5, 2000, 2)).astype(np.float32)
    X = np.c_[parts, parts.sum(axis=1), sensors()].astype(np.float32)
    expected = exact_variances(X)
    assert expected[2] > 5 * expected[3]
    assert_allclose(FITS[how](4, X).explained_variance_, expected[[0, 1, 3, 4]], rtol=1e-4)
    assert_allclose(FITS[how](None, X).explained_variance_, [*np.delete(expected, 2), 0], rtol=1e-4)


@pytest.mark.parametrize("n", [30, 200])
def test_a_small_column_is_kept_beside_huge_ones_that_depend_on_each_other(n):
    for seed in range(40):
        x, y = gaussian(seed, 2, n)
        X = np.c_[1e9 * x, 3e9 * x, y].astype(np.float32)
        assert_allclose(sp.PCA(None).fit(X).explained_variance_, [*exact_variances(X)[[0, 2]], 0], rtol=1e-4)


def test_a_column_as_large_as_the_rounding_of_a_total_keeps_its_component():
    """The two mix in both directions, and one dependence must not erase both."""
    for seed in range(40):
        parts = (1e9 + 1e7 * gaussian(seed, 2000, 2)).astype(np.float32)
        total = parts.sum(axis=1)
        rounding = np.std(total - parts.sum(axis=1, dtype=float)) / np.sqrt(3)
        X = np.c_[parts, total, rounding * gaussian(100 + seed, 2000, 1)].astype(np.float32)
        for found in (
            sp.PCA(None).fit(X).explained_variance_,
            sp.batch_pca(X[None], 4).explained_variance[0],
        ):
            assert_allclose(found[2], X[:, 3].var(), rtol=0.15)


CLOCK = np.linspace(1.70e18, 1.73e18, len(WINE))


@converged
@pytest.mark.parametrize("k", [2, 4, 14, 16])
def test_a_huge_column_that_is_stored_three_times(how, k):
    model = FITS[how](k, np.c_[CLOCK, WINE, CLOCK, CLOCK / 4])
    expected = np.r_[exact_variances(np.c_[WINE, CLOCK]), 0, 0] * np.r_[2 + 1 / 16, np.ones(15)]
    assert_allclose(model.explained_variance_, expected[:k], rtol=1e-7)
    assert_allclose(model.noise_variance_, expected[k:].sum() / max(16 - k, 1), rtol=1e-7)
    assert_orthonormal(model.components_)


@converged
def test_an_end_time_that_is_the_sum_of_two_columns(how):
    start = CLOCK // 2**20 * 2**20
    duration = np.random.RandomState(0).randint(1, 10_000, len(WINE)) * 2.0**20
    found = FITS[how](None, np.c_[WINE, start, duration, start + duration]).explained_variance_
    assert_allclose(found[2:], [*exact_variances(np.c_[WINE, start, duration])[2:], 0], rtol=1e-6)


@converged
def test_every_solver_agrees_on_an_unscaled_column_that_varies_in_its_last_bit(how):
    total = np.where(np.arange(len(WINE)) % 3 == 0, np.nextafter(1, 2), 1)
    assert 0 < FITS[how](13, np.c_[WINE, total]).noise_variance_ < 1e-20


@converged
def test_wide_data_with_a_time_stamp(how):
    X = np.c_[load_breast_cancer().data[:20], np.linspace(1.7e9, 1.73e9, 20)]
    assert_exact(FITS[how](2, X), X)


def singular_tables():
    falling = gaussian(0, 400, 30) * np.logspace(0, -3, 30)
    yield "zero columns", np.c_[falling, np.zeros((400, 3))]
    yield "copies", np.c_[falling, falling[:, [0, 15, 29]]]
    yield "rotated", planted(400, 90, np.logspace(0, -3, 30))
    yield "wide", planted(60, 200, np.logspace(0, -3, 30))
    yield "float32", planted(400, 90, np.logspace(0, -2, 30)).astype(np.float32)


@converged
@pytest.mark.parametrize("X", [pytest.param(X, id=name) for name, X in singular_tables()])
def test_every_solver_calls_a_singular_model_singular(how, X):
    assert np.isfinite(FITS[how](29, X).score(X))
    for k in (30, 32):
        model = FITS[how](k, X)
        assert np.count_nonzero(model.explained_variance_) == 30
        with pytest.raises(ValueError, match="singular"):
            model.score(X)


def rough_plane(seed, n, roughness):
    """A tilted plane 10 km from the origin, where float32 rounds by 0.28 mm."""
    axes = np.linalg.qr(gaussian(0, 3, 3))[0]
    return (gaussian(seed, n, 3) * [1, 1, roughness] @ axes + 1e4).astype(np.float32)


@converged
def test_roughness_of_a_few_roundings_is_real_and_the_rounding_itself_is_not(how):
    X = rough_plane(1, 500, 0.001)
    assert_allclose(FITS[how](3, X).explained_variance_, exact_variances(X), rtol=1e-4)
    assert_allclose(FITS[how](2, X).noise_variance_, exact_variances(X)[2], rtol=1e-4)
    smooth = rough_plane(1, 500, 0)
    assert FITS[how](3, smooth).explained_variance_[2] == FITS[how](2, smooth).noise_variance_ == 0


def test_the_same_in_a_stack_of_small_patches():
    rough, smooth = (np.stack([rough_plane(seed, 20, size) for seed in range(100)]) for size in (0.002, 0))
    found = sp.batch_pca(rough, 3).explained_variance
    assert_allclose(found, [exact_variances(patch) for patch in rough], rtol=1e-4)
    assert not sp.batch_pca(smooth, 3).explained_variance[:, 2].any()


def test_bfloat16_keeps_components_of_a_few_roundings():
    X = (gaussian(0, 3000, 1) + 0.007 * gaussian(1, 3000, 24)).astype(
        pytest.importorskip("ml_dtypes").bfloat16
    )
    expected = np.linalg.svd(X.astype(float), compute_uv=False)
    assert_allclose(sp.TruncatedSVD(24).fit(X).singular_values_, expected, rtol=1e-4)


@pytest.mark.parametrize("parts", [2, 5, 12])
def test_columns_that_float32_arithmetic_derived_are_null(parts):
    X = np.abs(10 + gaussian(parts, 1000, parts)).astype(np.float32)
    total = X.cumsum(axis=1)[:, -1:]
    for table in (np.c_[X, total], np.c_[X, X[:, 0] * np.float32(1.8) + 32]):
        assert np.count_nonzero(sp.PCA(None).fit(table).explained_variance_) == table.shape[1] - 1


@converged
def test_coarse_columns_do_not_excuse_the_variance_that_others_leave(how):
    X = gaussian(0, 300, 3) @ gaussian(1, 3, 40) + 0.003 * gaussian(2, 300, 40)
    X[:, :2] += 2e5
    X = X.astype(np.float32)
    assert_allclose(FITS[how](3, X).noise_variance_, exact_variances(X)[3:].sum() / 37, rtol=1e-4)
