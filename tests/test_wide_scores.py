"""`fit_transform` of wide data takes its scores from the fit, and they must be those of the axes."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import assert_close, assert_orthonormal, gaussian, planted

import seraplot as sp


def wide(kind, dtype):
    rng = np.random.default_rng(0)
    strengths = np.geomspace(1, 1e-4 if kind == "steep" else 0.2, 40)
    X = (rng.standard_normal((40, 40)) * strengths) @ rng.standard_normal((40, 500)) + 3
    if kind == "repeated rows":
        X[30:] = X[:10]
    if kind == "few varying columns":
        X[:, 25:] = 1
    return (X * (2.0**100 if kind == "huge" and dtype == np.float64 else 1)).astype(dtype)


@pytest.mark.parametrize("kind", ["plain", "steep", "repeated rows", "few varying columns", "huge"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("k", [None, 3, 0.9])
@pytest.mark.parametrize("scale", [False, True])
def test_scores_are_the_projections_on_the_axes(kind, dtype, tolerance, k, scale):
    X = wide(kind, dtype)
    model = sp.PCA(k, scale=scale)
    scores = model.fit_transform(X)
    exact = X.astype(np.float64)
    expected = (exact - exact.mean(axis=0)) / model.scale_ @ model.components_.T
    limits = tolerance * (abs(expected).max(axis=0) + 1e-2 * abs(expected).max())
    assert scores.dtype == dtype
    assert scores.flags.c_contiguous
    assert np.all(abs(scores - expected) <= limits)
    assert "_scores" not in vars(model)


@pytest.mark.parametrize("kind", ["plain", "repeated rows", "huge"])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_whitened_scores_are_those_of_transform(kind, container):
    X = container(wide(kind, np.float64))
    model = sp.PCA(None, whiten=True)
    scores = model.fit_transform(X)
    assert_allclose(scores, model.transform(X), rtol=0, atol=1e-9)
    assert not scores[:, -1].any()


def test_all_scores_take_no_pass(monkeypatch):
    monkeypatch.delattr(sp._native, "project")
    assert sp.PCA(None).fit_transform(wide("plain", np.float64)).shape == (40, 40)


@pytest.mark.parametrize("name", ["sample_weight", "feature_weight"])
@pytest.mark.parametrize("dtype", [np.float64, np.uint8])
def test_weighted_scores_are_those_of_transform(name, dtype):
    X = abs(wide("plain", np.float64)).astype(dtype)
    model = sp.PCA(None)
    scores = model.fit_transform(X, **{name: 1 + np.arange(X.shape[name == "feature_weight"]) % 3})
    assert_allclose(scores, model.transform(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("last", [0.5, 1e-2, 3e-3, 1e-4, 1e-7])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("k", [None, 20])
def test_axes_are_orthonormal_whichever_of_them_are_checked(last, container, k):
    X = planted(60, 700, np.geomspace(1, last, 59)) + 0.01
    assert_orthonormal(sp.PCA(k).fit(container(X)).components_, 1e-10)


@pytest.mark.parametrize("shape", [(7, 300), (100, 5_000), (600, 4_801)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5)])
def test_column_major_rows_are_projected(shape, dtype, tolerance):
    X = (gaussian(0, *shape) + 2).astype(dtype)
    model = sp.PCA(5, whiten=True, scale=True).fit(X[:7])
    weight, bias = model.to_affine()
    assert_close(model.transform(np.asfortranarray(X)), X @ weight.T + bias, tolerance)


@pytest.mark.parametrize("shape", [(40, 5_000), (150, 400)])
@pytest.mark.parametrize("rank", [0, 1, 25])
def test_null_axes_complete_the_basis(shape, rank):
    X = gaussian(0, shape[0], rank) @ gaussian(1, rank, shape[1])
    U, s, Vt = sp.svd(X)
    assert np.count_nonzero(s) == rank
    assert_orthonormal(Vt, 1e-12)
    assert_orthonormal(U.T, 1e-12)
    assert_close(U * s @ Vt, X, 1e-13)


@pytest.mark.parametrize("last", [0.3, 1e-3, 1e-9, 1e-30])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-6)])
@pytest.mark.parametrize("k", [None, 35, 4])
def test_left_vectors_of_wide_data_are_the_images_of_the_axes(last, dtype, tolerance, k):
    X = planted(60, 300, np.geomspace(1, last, 59)).astype(dtype)
    U, s, Vt = (factor.astype(np.float64) for factor in sp.svd(X, k))
    assert_orthonormal(U.T, tolerance)
    assert_orthonormal(Vt, 100 * tolerance)
    assert_allclose(X @ Vt.T, U * s, rtol=0, atol=tolerance)
    assert_allclose(s, np.linalg.svd(X.astype(np.float64), compute_uv=False)[:k], rtol=1e-4, atol=tolerance)


@pytest.mark.parametrize("size", [0, 1e-12, 1e-2])
def test_a_small_row_of_wide_data_keeps_its_digits(size):
    X = gaussian(0, 20, 300)
    X[7] *= size
    U, s, Vt = sp.svd(X, 5)
    for scores in (U * s, sp.TruncatedSVD(5).fit_transform(X)):
        assert_allclose(scores[7], Vt @ X[7], rtol=1e-10)


def test_replicates_with_other_responses_cost_ridge_no_digits():
    X = planted(40, 600, np.geomspace(1, 1e-7, 39))
    w = np.linalg.lstsq(X, X @ gaussian(1, 600, 1)[:, 0], rcond=1e-12)[0]
    y = np.r_[X[0] @ w - 10, X[1:] @ w, X[0] @ w + 10]
    assert_close(sp.ridge(np.vstack([X, X[:1]]), y, 0), w, 1e-7)


def test_a_spectrum_that_fades_into_rounding_goes_to_qr():
    s = np.geomspace(1, 1e-30, 99)
    model = sp.TruncatedSVD(None).fit(planted(100, 5_000, s))
    assert "qr" in model.report_.steps
    assert "refinement" not in model.report_.steps
    assert_allclose(model.singular_values_[:99], s, rtol=1e-7, atol=1e-13)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("first", [0, 511, 512, 2_998])
def test_the_first_of_two_tied_entries_sets_the_sign_of_a_long_axis(first, layout):
    Vt = gaussian(0, 2, 3_000)
    Vt[:, first], Vt[:, -1] = [-9, 9], [9 + 1e-8, -9 - 1e-8]
    assert sp.svd_flip(np.eye(2), layout(Vt))[1][:, first].tolist() == [9, 9]
    assert sp.svd(Vt[:1])[2][0, first] > 0


def long_rows(kind):
    X = gaussian(0, 48, 3_000)
    if kind == "loud column":
        X[:, 0] *= 150
    if kind == "tiled":
        X = np.tile(X[:, :100], 30)
    if kind == "repeated rows":
        X[40:] = X[:8]
    if kind in ("steep", "tiny", "huge", "constant columns"):
        X = X.cumsum(axis=0).cumsum(axis=0)
    if kind == "constant columns":
        X[:, :60] = 7
    return ((X + 3) * {"tiny": 1e-18, "huge": 1e14}.get(kind, 1)).astype(np.float32)


@pytest.mark.parametrize(
    "kind", ["plain", "loud column", "tiled", "repeated rows", "steep", "tiny", "huge", "constant columns"]
)
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize("k", [None, 30])
@pytest.mark.parametrize("scale", [False, True])
def test_long_float32_axes_are_orthonormal_and_hold_their_variances(kind, container, k, scale):
    X = container(long_rows(kind))
    model = sp.PCA(k, scale=scale).fit(X)
    A = (X - X.mean(axis=0, dtype=np.float64)) / model.scale_
    axes, real = model.components_.astype(np.float64), model.singular_values_ > 0
    expected = np.linalg.svd(A, compute_uv=False)[: len(axes)]
    assert model.components_.dtype == np.float32
    assert model.components_.flags.c_contiguous
    assert real.sum() == (k or (39 if kind == "repeated rows" else 47))
    assert_orthonormal(axes, 16 * np.finfo(np.float32).eps)
    assert_allclose(np.linalg.norm(A @ axes.T, axis=0)[real], expected[real], rtol=1e-5)
    assert np.all(axes.max(axis=1) >= -axes.min(axis=1) * (1 - 1e-4))
    assert not axes[real][:, np.ptp(X, axis=0) == 0].any()
