"""`missing="mean"` is the fit of the matrix with each gap at its column's mean."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import CONVERGED_SOLVERS
from weighted import HOLDERS, assert_model, some_weights, table, weighted_pca

import seraplot as sp


def gaps_of(X, share=0.1):
    return np.random.default_rng(5).random(X.shape) < share


def filled(X, gaps, w=None):
    X = X.astype(np.float64)
    return np.where(gaps, np.ma.average(np.ma.array(X, mask=gaps), axis=0, weights=w).data, X)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("shape", [(300, 20), (30, 150)])
def test_every_solver_and_input_fills_with_the_weighted_mean(holder, shape, dtype, tmp_path):
    X, w = table(*shape, dtype), some_weights(shape[0])
    gaps = gaps_of(X)
    X[gaps] = np.resize([np.nan, -999.9], gaps.sum())
    data = HOLDERS[holder](X, tmp_path)
    for solver, weights, scale in zip(CONVERGED_SOLVERS, [None, w, w, None], [True, False] * 2, strict=True):
        model = sp.PCA(3, svd_solver=solver, scale=scale, missing="mean", missing_values=-999.9)
        expected = weighted_pca(filled(X, gaps, weights), 3, weights, scale=scale)
        assert_model(model.fit(data, sample_weight=weights), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5000, 3), (600, 40), (200, 6000)])
def test_genotypes_with_missing_calls(order, shape, device):
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.2, 0.8, (4, shape[1]))[np.arange(shape[0]) % 4]
    X = np.asarray(rng.binomial(2, frequencies), np.int8, order)
    gaps = gaps_of(X, 0.02)
    X[gaps] = -1
    f = filled(X, gaps).mean(axis=0) / 2
    model = sp.PCA(2, scale="patterson", missing="mean", missing_values=-1, device=device).fit(X)
    assert_model(model, weighted_pca(filled(X, gaps), 2, scale=np.sqrt(f * (1 - f))))
    assert_array_equal(model.components_, model.set_params(n_jobs=1).fit(X).components_)


@pytest.mark.parametrize("holder", ["rows", "csr", "dask"])
def test_a_constant_column_stays_constant_and_a_huge_mean_costs_no_digits(holder, dtype):
    X = table(300, 4, dtype)
    X[:, 0] = 0.1
    X[:, 1] += 1e5
    gaps = gaps_of(X, 0.4)
    expected = weighted_pca(filled(X, gaps)[:, 1:], 3)
    model = sp.PCA(4, missing="mean").fit(HOLDERS[holder](np.where(gaps, np.nan, X), None))
    assert_allclose(
        model.explained_variance_, [*expected.variances, 0], 1e-4 if dtype == np.float32 else 1e-7
    )


def test_an_absent_sparse_entry_is_a_zero():
    X = table(100, 8) * gaps_of(np.empty((8, 100)), 0.5).T
    gaps = gaps_of(X)
    data = scipy.sparse.csr_array(np.where(gaps, np.nan, X))
    assert_model(sp.PCA(missing="mean").fit(data), weighted_pca(filled(X, gaps), 2))
    with pytest.raises(ValueError, match="missing_values=0"):
        sp.PCA(missing="mean", missing_values=0).fit(data)


def test_complete_data_gives_the_usual_bits():
    X = table(100, 8)
    assert_array_equal(sp.PCA(missing="mean").fit(X).components_, sp.PCA().fit(X).components_)


@pytest.mark.parametrize("holder", ["rows", "csr"])
def test_infinity_and_an_empty_column_are_named(holder):
    X, model = table(20, 4), sp.PCA(missing="mean")
    X[:, 2] = np.nan
    with pytest.raises(ValueError, match="nothing but gaps in column 2"):
        model.fit(HOLDERS[holder](X, None))
    columns = np.array([1, 1, 0, 1])
    assert_model(model.fit(HOLDERS[holder](X, None), None, None, columns), weighted_pca(X, 2, None, columns))
    X[1:, 2] = 1
    X[7, 3] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 3"):
        model.fit(HOLDERS[holder](X, None))
