"""A mean costs no digits, whether it stays in the data or is subtracted, and the reported bound counts it."""

import numpy as np
import pytest
import scipy.sparse
from fuzz.checks import assert_right_and_bounded
from fuzz.exact import Exact, needs_long_double
from numpy.testing import assert_allclose
from reference import CONVERGED_SOLVERS, gaussian
from weighted import HOLDERS, some_weights

import seraplot as sp

pytestmark = needs_long_double

# Earth-centred coordinates of a receiver that stands still, in metres.
POSITIONS = gaussian(0, 2000, 3) * [0.5, 0.3, 0.1] + [4.2e6, 1.7e5, 4.8e6]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("weights", [None, some_weights(2000)], ids=["plain", "weighted"])
def test_uncentred_coordinates_take_one_pass(holder, weights, tmp_path):
    model = sp.TruncatedSVD(3).fit(HOLDERS[holder](POSITIONS, tmp_path), sample_weight=weights)
    assert model.singular_values_.all()
    assert_right_and_bounded(model, Exact(POSITIONS, centre=False, row_weights=weights))
    assert (model.report_.steps, model.report_.passes) == (("gram float64", "graded eigensolver"), 1)
    assert model.report_.error < 1e-9


@pytest.mark.parametrize("solver", CONVERGED_SOLVERS)
@pytest.mark.parametrize("mean", [1e2, 1e4, 1e7])
@pytest.mark.parametrize("shape", [(2000, 6), (300, 80), (20, 90)])
def test_every_solver_beside_a_large_mean(device, solver, mean, shape):
    X = gaussian(1, *shape) * np.linspace(3, 1, shape[1]) + mean
    exact = Exact(X, centre=False)
    model = sp.TruncatedSVD(3, algorithm=solver, device=device).fit(X)
    assert_right_and_bounded(model, exact)
    assert_allclose(model.explained_variance_, (X @ model.components_.T).var(axis=0), rtol=1e-7)
    assert_allclose(sp.svd(X, 3, solver=solver, device=device)[1] ** 2, exact.s[:3] ** 2, rtol=1e-7)


def test_the_variance_along_the_mean_of_shares():
    """The rows add up to 1, so the first axis is nearly a null direction of the scatter."""
    X = np.random.RandomState(0).dirichlet(np.full(20, 50.0), 3000).astype(np.float32)
    model = sp.TruncatedSVD(2).fit(X)
    scores = X.astype(float) @ model.components_.T.astype(float)
    assert_allclose(model.explained_variance_, scores.var(axis=0), rtol=1e-4)


@pytest.mark.parametrize("solver", CONVERGED_SOLVERS)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("held_as", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_a_sparse_column_whose_only_zeros_have_no_weight_to_speak_of(solver, scale, held_as):
    X, weights = gaussian(2, 400, 5) + np.array([1e8, 0, 0, 1e7, 0]), np.ones(400)
    X[:3, [0, 3]], weights[:3] = 0, 1e-18
    model = sp.PCA(4, svd_solver=solver, scale=scale).fit(held_as(X), sample_weight=weights)
    assert_right_and_bounded(model, Exact(X, True, scale, weights))
    assert_allclose(model.transform(held_as(X))[3:], model.transform(X[3:]), atol=1e-12)


def test_wide_sparse_data_is_centred_after_its_products():
    for seed in range(20):
        X = gaussian(seed, 4, 300) + 25
        assert_right_and_bounded(sp.PCA(2).fit(scipy.sparse.csr_array(X)), Exact(X, centre=True))


def test_a_huge_sparse_score_does_not_hide_the_cancellation_in_the_others():
    X = gaussian(3, 200, 4) * [1e12, 1, 1, 1] + [0, 1e13, 0, 0]
    model = sp.PCA(4).fit(X)
    assert_allclose(model.transform(scipy.sparse.csr_array(X))[:, 1:], model.transform(X)[:, 1:], atol=1e-9)


def test_the_float32_mean_of_wide_blocks_makes_no_component():
    da = pytest.importorskip("dask.array")
    X = gaussian(4, 8, 240).astype(np.float32)
    X = np.r_[X[:4], X[:4] * np.float32(1 + 3e-5 * X[4:])]
    model = sp.PCA(None).fit(da.from_array(X, (4, -1)))
    assert np.count_nonzero(model.singular_values_) == 7
    assert_right_and_bounded(model, Exact(X, centre=True))


@pytest.mark.parametrize("seed", range(6))
def test_the_float32_mean_of_wide_blocks_leaves_no_residual(seed):
    da = pytest.importorskip("dask.array")
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((94, 1)) @ rng.standard_normal((1, 626))).astype(np.float32)
    model = sp.PCA(3).fit(da.from_array(X, (24, -1)))
    exact = np.linalg.svd(X - X.mean(axis=0, dtype=np.float64), compute_uv=False)
    assert_allclose(model.singular_values_, exact[:3], rtol=1e-3)
    assert model.noise_variance_ == 0


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("halflife", [40, 20, 15])
def test_the_mean_of_observed_cells_that_weigh_little(holder, halflife, tmp_path):
    X, weights = gaussian(5, 1000, 3) + 10, 0.5 ** (np.arange(1000)[::-1] / halflife)
    X[250:, 0] = np.nan
    model = sp.PCA(2, missing="mean").fit(HOLDERS[holder](X, tmp_path), sample_weight=weights)
    assert_allclose(model.mean_[0], np.average(X[:250, 0], weights=weights[:250]), rtol=1e-9)
    with pytest.raises(ValueError, match="column 0, but for rows with under 1e-16 of the weight"):
        model.fit(X, sample_weight=weights**3)
