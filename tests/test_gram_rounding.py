"""Low-precision products are trusted by a model of their rounding. These inputs sit at that model's edge."""

import numpy as np
import pytest
import scipy.fft
import scipy.sparse
from fuzz.checks import assert_right_and_bounded
from fuzz.exact import Exact, needs_long_double

import seraplot as sp

N, P = 24_000, 128


def clustered(rng, level):
    """Two strong factors over one cluster of all other values, at this share of a column's variance."""
    left = np.linalg.qr(rng.standard_normal((N, P)))[0] * N**0.5
    variances = np.r_[P * 0.6, P * 0.4, np.full(P - 2, level)]
    return left * variances**0.5 @ np.linalg.qr(rng.standard_normal((P, P)))[0]


def repeated_rows(rng, level):
    """Every tile rounds the same way."""
    return np.tile(clustered(rng, level)[:256], (N // 256, 1))


def runs_of_rows(rng, level):
    """Every sum adds the same value again and again."""
    return np.repeat(clustered(rng, level)[: N // 120], 120, axis=0)


def two_levels(rng, level):
    flips = rng.random((N, P)) < level / 4
    return 0.1 + 0.7 * ((rng.random((N, 1)) < 0.5) ^ flips)


def loud_stretch(rng, level):
    X = clustered(rng, level)
    X[5000:5200] *= 100
    return X


def heavy_tails(rng, level):
    return clustered(rng, level) * rng.standard_t(1.5, (N, 1))


def one_wild_cell(rng, level):
    X = clustered(rng, level)
    X[77, 5] = 300
    return X


def loud_corner(rng, level):
    """As the special tokens of an embedding table are."""
    X = clustered(rng, level)
    X[:256, :3] += 6
    return X


def cluster_in_one_stretch(rng, level):
    """The small values come from the same few rows as the noise does."""
    X = clustered(rng, 0)
    X[:256] = 8 * X[:256] + rng.standard_normal((256, P)) * (level * N / 256) ** 0.5
    return X


def wide_columns(rng, level):
    """As the activations of a language model have: too wide for the Gram matrix, but not for Krylov."""
    X = rng.standard_normal((N, P)) * (level / np.arange(1, P + 1)) ** 0.5
    X[1::128, :2] += [60, 30]
    return X


SPOILERS = [loud_stretch, heavy_tails, one_wild_cell, loud_corner, cluster_in_one_stretch, wide_columns]


@pytest.mark.parametrize("level", [1, 0.3, 0.1, 0.03, 0.01, 0.003])
@pytest.mark.parametrize("make", [clustered, repeated_rows, runs_of_rows, two_levels, *SPOILERS])
def test_variances_keep_the_promise_on_either_side_of_the_check(make, level, device):
    X = (make(np.random.default_rng(0), level) + 3).astype(np.float32)
    exact = np.linalg.eigvalsh(np.cov(X.astype(np.float64), rowvar=False))[::-1]
    for k in (2, 8, 40, P - 1):
        pca = sp.PCA(k, device=device).fit(X)
        np.testing.assert_allclose(pca.explained_variance_, exact[:k], rtol=1e-4)
        np.testing.assert_allclose(pca.noise_variance_, exact[k:].mean(), rtol=1e-4)
        np.testing.assert_allclose(pca.mean_, X.mean(axis=0, dtype=np.float64), atol=1e-6 * X.std())


def decaying(rng):
    return (
        rng.standard_normal((9000, 400))
        / np.sqrt(np.arange(1, 401))
        @ scipy.fft.dct(np.eye(400), norm="ortho")
    )


def tied_at_the_cut(rng):
    """Values 4 to 30 are equal, so no gap shows below the last one that is kept."""
    X = rng.standard_normal((9000, 400))
    X -= X.mean(axis=0)
    whitened = X @ np.linalg.inv(np.linalg.cholesky(X.T @ X / len(X))).T
    return scipy.fft.dct(whitened * np.r_[5, 4, 3, [2] * 27, [1] * 370], norm="ortho")


FLOAT64 = {
    "decaying": decaying,
    "flat": lambda rng: rng.standard_normal((9000, 400)),
    "tied at the cut": tied_at_the_cut,
    "huge mean": lambda rng: decaying(rng) + 1e7,
    "runs of rows": lambda rng: np.repeat(decaying(rng)[:450], 20, axis=0),
    "heavy tails": lambda rng: decaying(rng) * rng.standard_t(1.5, (9000, 1)),
    "beyond float32": lambda rng: decaying(rng) * 1e25,
    "large integers": lambda rng: (decaying(rng) * 1e4).astype(np.int64) + 10**12,
}


@pytest.mark.parametrize("form", ["tall", "Fortran", "wide", "scaled"])
@pytest.mark.parametrize("name", FLOAT64)
def test_float64_pairs_from_a_rounded_gram_matrix_are_converged(name, form):
    X = FLOAT64[name](np.random.default_rng(1))
    X = {"Fortran": np.asfortranarray(X), "wide": np.ascontiguousarray(X.T)}.get(form, X)
    A = (X - X[0]).astype(np.float64)
    A -= A.mean(axis=0)
    A /= A.std(axis=0, ddof=1) if form == "scaled" else 1
    exact = np.linalg.eigvalsh(A @ A.T if form == "wide" else A.T @ A)[::-1]

    pca = sp.PCA(10, scale=form == "scaled").fit(X)
    V, values = pca.components_.T, pca.singular_values_**2
    np.testing.assert_allclose(values, exact[:10], rtol=1e-9)
    assert (np.linalg.norm(A.T @ (A @ V) - V * values, axis=0) <= 1e-7 * values).all()
    np.testing.assert_allclose(V.T @ V, np.eye(10), atol=1e-12)
    np.testing.assert_allclose(pca.explained_variance_ratio_, exact[:10] / exact.sum(), rtol=1e-9)
    np.testing.assert_allclose(
        pca.noise_variance_ * (len(X) - 1) * (X.shape[1] - 10), exact[10:].sum(), rtol=1e-7
    )


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("level", [1, 0.1, 0.001])
@pytest.mark.parametrize("make", [clustered, runs_of_rows, two_levels, heavy_tails])
def test_float32_sparse_products_keep_the_promise(make, level, layout):
    X = make(np.random.default_rng(0), level).astype(np.float32)
    X[X < 0.5] = 0
    exact = np.linalg.eigvalsh(np.cov(X.astype(np.float64), rowvar=False))[::-1]
    pca = sp.PCA(8, svd_solver="krylov").fit(scipy.sparse.csr_array(X).asformat(layout))
    np.testing.assert_allclose(pca.explained_variance_, exact[:8], rtol=1e-4)
    np.testing.assert_allclose(pca.noise_variance_, exact[8:].mean(), rtol=1e-4)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("length", [500, 12_000, 200_000])
def test_long_float32_sparse_rows_lose_no_digits(length, layout):
    X = scipy.sparse.csr_array(np.ones((3, length), np.float32)).asformat(layout)
    np.testing.assert_allclose(sp.TruncatedSVD(1).fit_transform(X), length**0.5, rtol=1e-5)


def one_tiny_cell(X):
    X[:, 7] = 0
    X[5, 7] = 1e-38


def whole_range(X):
    X[:, 7] = np.sign(X[:, 7]) * 3e38


@pytest.mark.parametrize("shape", [(12_000, 300), (300, 12_000)], ids=str)
@pytest.mark.parametrize("spoil", [one_tiny_cell, whole_range])
def test_a_scale_beyond_float32_reaches_the_rounded_products(spoil, shape):
    X = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    spoil(X)
    A = X.astype(np.float64)
    exact = np.linalg.svd((A - A.mean(axis=0)) / A.std(axis=0, ddof=1), compute_uv=False)
    np.testing.assert_allclose(sp.PCA(3, scale=True).fit(X).singular_values_, exact[:3], rtol=5e-5)


def test_subnormal_float32_reaches_the_rounded_products():
    X = (np.random.default_rng(0).standard_normal((300, 12_000)) * 1e-40).astype(np.float32)
    exact = np.linalg.svd(X.astype(np.float64), compute_uv=False)
    np.testing.assert_allclose(sp.TruncatedSVD(3).fit(X).singular_values_, exact[:3], rtol=5e-5)


def test_a_fault_of_the_sampled_rows_alone_is_no_error():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12_000, 300))
    X[:, 7] = rng.integers(0, 5, len(X)) * 1e-320
    X[1, 7] = 1
    exact = np.linalg.eigvalsh(np.corrcoef(X, rowvar=False))[::-1]
    np.testing.assert_allclose(sp.PCA(3, scale=True).fit(X).explained_variance_, exact[:3], rtol=1e-7)


@needs_long_double
@pytest.mark.parametrize("solver", ["auto", "krylov"])
@pytest.mark.parametrize("held_as", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_float32_columns_of_two_values(solver, held_as):
    """Their sums add one term again and again, which rounds the same way each time."""
    for seed in range(40):
        rng = np.random.RandomState(seed)
        n, p = rng.choice([250, 1000, 6000]), rng.randint(1, 9)
        steps = np.arange(n)[:, None] > rng.randint(0, n - 1, p)
        votes = (rng.rand(n, 1) < 0.5) ^ (rng.rand(n, p) < 0.01)
        X = ((steps if seed % 2 else votes) * rng.uniform(0.5, 2, p) + rng.rand(p)).astype(np.float32)
        model = sp.PCA(None, svd_solver=solver, scale=seed % 3 == 0).fit(held_as(X))
        assert_right_and_bounded(model, Exact(X, True, scale=seed % 3 == 0))


@needs_long_double
def test_a_stream_of_few_rows_whose_columns_nearly_repeat():
    for seed in range(30):
        rng = np.random.RandomState(seed)
        X = rng.standard_normal((40, 90))[:, rng.randint(0, 90, 180)]
        X += 10 ** rng.uniform(-3, -1) * rng.standard_normal(X.shape)
        assert_right_and_bounded(sp.IncrementalPCA(4).fit(X), Exact(X, centre=True))
