"""One PCA for each matrix of a stack."""

import signal
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import seraplot as sp

# Tall, square and wide, in vector lanes and beyond them.
SHAPES = [(30, 3), (2, 1), (7, 7), (90, 20), (5, 12), (3, 300), (40, 35), (6000, 3)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def planted(count, n, p, singular_values):
    """Centred matrices with these singular values."""
    left = normal(count, n, len(singular_values), seed=1)
    left = np.linalg.qr(left - left.mean(axis=1, keepdims=True))[0]
    right = np.linalg.qr(normal(count, p, len(singular_values), seed=2))[0]
    return left * singular_values @ right.transpose(0, 2, 1)


def by_svd(X):
    shifted = X.astype(float) - X[:, :1]
    _, s, vt = np.linalg.svd(shifted - shifted.mean(axis=1, keepdims=True), full_matrices=False)
    peaks = np.take_along_axis(vt, abs(vt).argmax(axis=2, keepdims=True), axis=2)
    return s**2 / (X.shape[1] - 1), vt * np.sign(peaks)


def assert_orthonormal(components, atol=1e-13):
    assert abs(components @ components.transpose(0, 2, 1) - np.eye(components.shape[1])).max() < atol


def assert_same_bits(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("dtype", "mean"), [("f8", 1e12), ("f4", 1e5), ("i2", 1e4), ("u8", 1e15)])
def test_it_equals_the_svd(shape, dtype, mean):
    X = (normal(11, *shape) * np.linspace(100, 30, shape[1]) + mean).astype(dtype)
    k = min(shape[0] - 1, shape[1], 4)
    fits, (variances, axes) = sp.batch_pca(X, k), by_svd(X)
    tolerance = 1e-4 if dtype == "f4" else 1e-9
    assert {field.dtype for field in fits} == {sp.PCA(1).fit(X[0]).components_.dtype}
    assert_allclose(fits.mean, X.mean(axis=1, dtype=float), rtol=1e-7 if dtype == "f4" else 1e-13)
    assert_allclose(fits.explained_variance, variances[:, :k], rtol=tolerance)
    assert_allclose(
        fits.explained_variance_ratio, variances[:, :k] / variances.sum(1)[:, None], rtol=tolerance
    )
    assert_allclose(fits.components, axes[:, :k], atol=30 * tolerance)


@pytest.mark.parametrize("simd", sp._native.instruction_sets())
@pytest.mark.parametrize("shape", [(40, 8), (9, 40)], ids=str)
def test_a_steep_spectrum_keeps_its_small_values(shape, simd, monkeypatch):
    monkeypatch.setenv("SERAPLOT_SIMD", simd)
    singular_values = np.logspace(0, -11, 8)
    fits = sp.batch_pca(planted(20, *shape, singular_values), 8)
    error = np.sqrt(fits.explained_variance * (shape[0] - 1)) - singular_values
    assert (abs(error) < 1e-15 + 1e-9 * singular_values).all()
    assert_orthonormal(fits.components)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("offset", [0, 1000])
def test_flat_patches_have_exact_normals(dtype, offset):
    frames = np.linalg.qr(normal(2000, 3, 3, seed=1))[0]
    X = (normal(2000, 30, 2) @ frames[:, :2] + offset).astype(dtype)
    fits = sp.batch_pca(X, 3)
    assert not fits.explained_variance[:, 2].any()
    assert fits.explained_variance[:, :2].all()
    assert abs(frames[:, :2] @ fits.components[:, 2, :, None]).max() < 20 * (1 + offset) * np.finfo(dtype).eps


@pytest.mark.parametrize("shape", [(25, 6), (6, 6), (6, 25)], ids=str)
@pytest.mark.parametrize("rank", [0, 1, 3, 5])
def test_null_directions_come_last_and_are_orthonormal(shape, rank):
    fits = sp.batch_pca(normal(200, shape[0], rank) @ normal(200, rank, shape[1], seed=1) + 0.1, 6)
    assert fits.explained_variance[:, :rank].all()
    assert not fits.explained_variance[:, rank:].any()
    assert_allclose(fits.explained_variance_ratio.sum(axis=1), min(rank, 1))
    assert_orthonormal(fits.components)


@pytest.mark.parametrize(("n", "p"), [(60, 4), (8, 12)])
def test_huge_units_cost_the_other_columns_nothing(n, p):
    X = normal(50, n, p) @ normal(50, p, p, seed=1)
    centred = X - X.mean(axis=1, keepdims=True)
    # Beside a huge column, the others keep what a regression on it leaves.
    rest = centred[..., 1:] - centred[..., :1] @ np.linalg.pinv(centred[..., :1]) @ centred[..., 1:]
    fits = sp.batch_pca(np.roll(X * np.r_[1e18, np.ones(p - 1)], 1, axis=2), 4)
    assert_allclose(fits.explained_variance[:, 1:], by_svd(rest)[0][:, :3], rtol=1e-8)


def test_a_null_direction_does_not_displace_a_smaller_real_one():
    x, y = normal(2, 12, 5000)
    X = np.stack([1e9 * x, 3e9 * x, y], axis=2).astype(np.float32)
    assert_allclose(sp.batch_pca(X, 2).components[:, 1, 2], 1, atol=1e-3)


def test_it_agrees_with_pca_where_rounding_exceeds_a_column():
    x, y = normal(2, 30, 200)
    X = np.stack([1e9 * x, 3e9 * x, y], axis=2).astype(np.float32)
    expected = [sp.PCA(2).fit(matrix).explained_variance_ for matrix in X]
    assert_allclose(sp.batch_pca(X, 2).explained_variance, expected, rtol=1e-4)


def test_a_coarsely_stored_column_keeps_its_variance():
    X = np.stack([2.0**24 + 2 * (normal(9, 50) > 0), normal(9, 50, seed=1)], axis=2).astype(np.float32)
    assert_allclose(sp.batch_pca(X, 2).explained_variance, by_svd(X)[0], rtol=1e-5)


def test_extreme_scales_beside_ordinary_ones():
    X = normal(9, 20, 4)
    scales = 2.0 ** np.array([0, -900, -400, -99, -90, 90, 99, 400, 900])
    fits, plain = sp.batch_pca(X * scales[:, None, None], 3), sp.batch_pca(X, 3)
    assert_allclose(fits.components, plain.components, atol=1e-12)
    assert_allclose(fits.explained_variance_ratio, plain.explained_variance_ratio, rtol=1e-12)
    assert_allclose(fits.explained_variance[2:-1], plain.explained_variance[2:-1] * scales[2:-1, None] ** 2)


def test_ties_get_the_signs_of_pca():
    x = normal(20, 10, 1)
    assert_allclose(sp.batch_pca(x * [-1, 1], 2).components, np.tile([[1, -1], [1, 1]], (20, 1, 1)) / 2**0.5)


@pytest.mark.parametrize("shape", [(40, 6), (6, 40), (20, 20), (300, 2)], ids=str)
def test_strides_change_no_bit(shape):
    X = normal(13, *shape)
    views = [
        np.asfortranarray(X),
        X.transpose(0, 2, 1).copy().transpose(0, 2, 1),
        X[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
        np.pad(X, 1)[1:-1, 1:-1, 1:-1],
        X.repeat(2, axis=2)[..., ::2],
        X.astype(">f8"),
        np.frombuffer(b" " + X.tobytes(), offset=1).reshape(X.shape),
        X.tolist(),
    ]
    for view in views:
        assert_same_bits(sp.batch_pca(view, 2), sp.batch_pca(X, 2))


def test_rolling_windows_are_not_copied():
    windows = sliding_window_view(normal(3000, 4).cumsum(axis=0), 250, axis=0).transpose(0, 2, 1)
    tracemalloc.start()
    fits = sp.batch_pca(windows, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < windows.nbytes / 20
    assert_allclose(fits.explained_variance[::100], by_svd(windows[::100])[0][:, :2], rtol=1e-10)


@pytest.mark.parametrize("shape", [(3001, 30, 3), (301, 8, 30), (21, 60, 40)], ids=str)
def test_threads_and_neighbours_change_no_bit(shape):
    X = normal(*shape)
    X[::3, :, 2] = X[::3, :, 0] - X[::3, :, 1]
    k = min(shape[1:])
    alone = sp.batch_pca(X, k, n_jobs=1)
    for n_jobs in (2, 7):
        assert_same_bits(sp.batch_pca(X, k, n_jobs=n_jobs), alone)
    assert_same_bits(sp.batch_pca(X[1::3], k), [field[1::3] for field in alone])


@pytest.mark.parametrize("shape", [(4000, 30, 3), (100, 4, 9), (40, 50, 40)], ids=str)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_bad_cell_is_named_with_its_matrix(shape, value, word):
    X = normal(*shape)
    X[19, 3, 1] = X[20:, 0, 0] = value
    with pytest.raises(ValueError, match=f"in matrix 19, X holds {word} at row 3, column 1"):
        sp.batch_pca(X, 2, n_jobs=4)


def test_edges():
    assert [field.shape for field in sp.batch_pca(np.empty((0, 5, 3)), 2)] == [
        (0, 3),
        (0, 2, 3),
        (0, 2),
        (0, 2),
    ]
    one_row = sp.batch_pca([[[1, 2, 3]]], 1)
    assert [field.tolist() for field in one_row] == [[[1, 2, 3]], [[[1, 0, 0]]], [[0]], [[0]]]


def test_bad_input():
    X, frame = normal(4, 5, 3), pd.DataFrame(normal(5, 2), columns=["a", "b"])
    cases = {
        "for one matrix, use PCA": (X[0], 1),
        "k=4 must be between 1 and 3": (X, 4),
        "k=0 must be": (X, 0),
        "k must be an integer": (X, 0.5),
        "are empty": (X[:, :0], 1),
        "Complex": (X * 1j, 1),
        r"matrix 1 has shape \(4, 3\)": ([X[0], X[1, :4]], 1),
        "matrix 1 has the columns": ([frame, frame[["b", "a"]]], 1),
        "masked value at matrix 2, row 1, column 0": (np.ma.masked_equal(X, X[2, 1, 0]), 1),
    }
    for message, arguments in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            sp.batch_pca(*arguments)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("shape", [(500, 30), (2000, 200)], ids=str)
def test_a_signal_stops_it(shape):
    """The bad cell in the last of very many windows is never reached."""
    n, p = shape
    series = np.resize(normal(10_007).astype(np.float32), 200_000 + n * p)
    series[-1] = np.nan
    windows = sliding_window_view(series, n * p).reshape(-1, n, p)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:  # noqa: PT012
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            sp.batch_pca(windows, 1, n_jobs=2)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert caught.value.__context__ is None
