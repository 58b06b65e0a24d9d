"""Each way through the sparse passes: its answer, its bits on any number of threads, and its memory."""

import functools
import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from subprocesses import linux_only, run_python

import seraplot as sp

THREADS = [2, 3, 16, 64]
every_format = pytest.mark.parametrize("format", ["csr", "csc"])


def words(n, p, length, seed=0):
    """Rows of about `length` entries, in columns that are as unevenly used as words."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(n, size=n * length)
    columns = (p ** rng.random(rows.size)).astype(int) - 1
    return scipy.sparse.csr_array((rng.random(rows.size) + 0.5, (rows, columns)), (n, p))


def with_a_full_column(X, mean, deviation):
    column = np.random.default_rng(1).normal(mean, deviation, (X.shape[0], 1))
    return scipy.sparse.hstack([X, column], format="csr")


def spread_out(X):
    return scipy.sparse.csr_array((X.data, 40 * X.indices, X.indptr), (X.shape[0], 40 * X.shape[1]))


def reversed_lines(X):
    order = np.concatenate([np.arange(end - 1, start - 1, -1) for start, end in itertools.pairwise(X.indptr)])
    return type(X)((X.data[order], X.indices[order], X.indptr), X.shape)


# The matrix, and the solver that takes it through the named part.
ROUTES = {
    "owners, with columns in several pieces": (lambda: words(12_000, 900, 6), "krylov"),
    "owners, wide": (lambda: words(12_000, 900, 6).T, "krylov"),
    "owners, in bands": (lambda: words(270_000, 400, 1), "krylov"),
    "stripes": (lambda: words(20_000, 60, 14), "krylov"),
    "stripes, wide": (lambda: words(20_000, 60, 14).T, "krylov"),
    "several panels, and QR": (lambda: words(5_000, 300, 6), "randomized"),
    "pairs by stripes": (lambda: words(20_000, 200, 3), "covariance"),
    "pairs by owners": (lambda: words(9_000, 420, 3), "covariance"),
    "pairs, wide": (lambda: words(9_000, 420, 3).T, "covariance"),
    "Gram matrix of tiles": (lambda: words(4_000, 40, 60), "covariance"),
    "QR of tiles": (lambda: words(4_000, 40, 5), "full"),
    "empty columns": (lambda: spread_out(words(6_000, 300, 6)), "krylov"),
    "a huge mean": (lambda: with_a_full_column(words(6_000, 300, 6), 1e5, 1), "krylov"),
}


@functools.cache
def matrix_and_variances(route):
    X = ROUTES[route][0]().astype(np.float32).astype(np.float64).tocsr()
    n = X.shape[0]
    used = X[:, np.unique(X.indices)]
    if "huge" in route:
        return X, np.linalg.eigvalsh(np.cov(used.toarray().T))[::-1]
    mean = used.mean(axis=0)
    if n > used.shape[1]:
        gram = (used.T @ used).toarray() - n * np.outer(mean, mean)
    else:
        along = used @ mean
        gram = (used @ used.T).toarray() - along - along[:, None] + mean @ mean
    return X, np.linalg.eigvalsh(gram)[::-1] / (n - 1)


@every_format
@pytest.mark.parametrize("route", ROUTES)
def test_each_route_is_right_with_the_same_bits_on_any_threads(route, format, dtype):
    X, variances = matrix_and_variances(route)
    X = X.asformat(format).astype(dtype)
    solver = ROUTES[route][1]

    def results(threads):
        options = {"n_oversamples": 40} if solver == "randomized" else {}
        model = sp.PCA(3, svd_solver=solver, random_state=0, n_jobs=threads, **options).fit(X)
        fitted = [model.explained_variance_, model.components_, model.mean_, model.noise_variance_]
        return [*fitted, model.transform(X), model.reconstruction_error(X), model.score_samples(X)]

    alone = results(1)
    assert_allclose(alone[0], variances[:3], rtol=1e-4 if dtype == np.float32 else 1e-7)
    for threads in THREADS:
        for shared, expected in zip(results(threads), alone, strict=True):
            assert_array_equal(shared, expected)


@every_format
@pytest.mark.parametrize("length", [2, 30])
@pytest.mark.parametrize("k", [5, 20, 75])
def test_scores_of_every_width_and_density(k, length, format, dtype):
    """Thin columns are turned into rows, and well filled ones are read in place."""
    X = words(2_500, 700, length).asformat(format).astype(dtype)
    model = sp.PCA(k, scale=True, whiten=True, n_jobs=1).fit(X)
    centred = (X.toarray().astype(float) - model.mean_) / model.scale_
    expected = centred @ model.components_.T / np.sqrt(model.explained_variance_)
    scores = model.transform(X)
    assert_allclose(scores, expected, atol=30 * np.finfo(dtype).eps * abs(expected).max())
    for threads in THREADS:
        assert_array_equal(model.set_params(n_jobs=threads).transform(X), scores)


def test_float32_scores_keep_their_digits_beside_a_mean_that_cancels():
    X = with_a_full_column(words(3_000, 50, 8), 3_000, 1).astype(np.float32)
    model = sp.PCA(4).fit(X)
    expected = (X.toarray() - X.toarray().mean(axis=0, dtype=float)) @ model.components_.T
    # The stored mean is a float32, which may shift all scores alike.
    assert np.ptp(model.transform(X) - expected, axis=0).max() < 1e-5


@every_format
def test_unsorted_lines_give_the_bits_of_sorted_ones(format, dtype):
    X = words(6_000, 500, 8).asformat(format).astype(dtype)
    expected = sp.TruncatedSVD(4, algorithm="krylov", n_jobs=1).fit(X).components_
    for threads in [1, 3]:
        model = sp.TruncatedSVD(4, algorithm="krylov", n_jobs=threads).fit(reversed_lines(X))
        assert_array_equal(model.components_, expected)


def prices(count):
    rng = np.random.default_rng(2)
    dollars = rng.lognormal(10, 1, (1_500, 1)) * rng.uniform(1, 2, count)
    return scipy.sparse.hstack([words(1_500, 600, 3), dollars], format="csr")


def categories():
    """The rows of the commonest categories lie in the span of the axes."""
    columns = np.random.default_rng(3).zipf(1.3, 1_500) % 600
    return scipy.sparse.csr_array((np.ones(1_500), (np.arange(1_500), columns)), (1_500, 600))


@every_format
@pytest.mark.parametrize("kind", [sp.PCA, sp.TruncatedSVD])
@pytest.mark.parametrize("make", [*(functools.partial(prices, count) for count in (1, 40, 200)), categories])
def test_residuals_keep_their_digits_where_subtraction_would_cancel(make, kind, format, dtype):
    X = make().asformat(format).astype(dtype)
    fitted = kind(5).fit(X)
    # A fitted model keeps more digits of its mean than it shows.
    model = sp.PCA(5, n_jobs=1)
    model.components_ = fitted.components_
    model.mean_ = fitted.mean_ if kind is sp.PCA else np.zeros(X.shape[1], dtype)
    axes = model.components_.astype(float)
    centred = X.toarray().astype(float) - model.mean_
    expected = np.linalg.norm(centred - centred @ axes.T @ axes, axis=1)
    errors = model.reconstruction_error(X)
    slack = 1e-14 * np.linalg.norm(centred, axis=1) + (1e-5 if dtype == np.float32 else 1e-9) * expected
    assert (abs(np.sqrt(errors) - expected) <= slack).all()
    assert_array_equal(model.set_params(n_jobs=3).reconstruction_error(X), errors)


@linux_only
def test_a_memory_cap_raises_and_never_aborts():
    outcomes = run_python("""
        import resource, scipy.sparse

        rng = np.random.default_rng(0)
        rows, columns = rng.integers(60_000, size=200_000), rng.zipf(1.1, 200_000) % 40_000
        X = scipy.sparse.csr_array((rng.random(200_000), (rows, columns)), (60_000, 40_000))
        cells = rng.integers(50, size=200_000), 3 * rows + columns % 3
        wide = scipy.sparse.csr_array((rng.random(200_000), cells), (50, 180_000))
        inputs, outcomes = [X, X.tocsc().astype(np.float32), wide], []
        for megabytes in [*range(4, 64, 2), 500]:
            if not (pid := os.fork()):
                size = status_bytes("VmSize") + (megabytes << 20)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_AS, (size, size))
                try:
                    X = inputs[megabytes % 3]
                    model = sp.PCA(3, scale=megabytes % 3 == 2, n_jobs=2)
                    model.fit_transform(X)
                    model.reconstruction_error(X)
                except MemoryError:
                    os._exit(1)
                except BaseException:
                    os._exit(2)
                os._exit(0)
            outcomes.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        report(outcomes)
    """)
    assert set(outcomes) == {0, 1}, outcomes
