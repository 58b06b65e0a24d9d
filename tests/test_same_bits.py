"""Dense results have the same bits on any number of threads, and threads stay within their means."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import assert_fitted
from subprocesses import linux_only, run_python

import seraplot as sp

LAYOUTS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "strided": lambda X: np.repeat(X, 2, 1)[:, ::2]}


def data(n, p, dtype="float64", layout="C", mean=1.0):
    """A few strong directions over noise."""
    rng = np.random.default_rng(n + p)
    X = (rng.standard_normal((n, 12)) * 0.8 ** np.arange(12)) @ rng.standard_normal((12, p))
    X += 0.3 * rng.standard_normal((n, p), np.float32) + mean
    return LAYOUTS[layout]((np.clip(16 * X + 100, 0, 255) if dtype == "uint8" else X).astype(dtype))


def assert_same_bits(compute):
    """`compute(n_jobs)` gives some arrays. Returns the places in the source that shared out work."""
    expected = compute(1)
    results = {n_jobs: compute(n_jobs) for n_jobs in (2, 64)}
    # Real threads end at the machine's cores. Projected ones each have their own tasks and scratch space.
    jobs = sp._native.time_jobs(lambda: results.update({f"{n}, projected": compute(n) for n in (3, 16, 64)}))
    for n_jobs, arrays in results.items():
        for index, (array, want) in enumerate(zip(arrays, expected, strict=True)):
            assert_array_equal(array, want, err_msg=f"result {index} with n_jobs={n_jobs}")
    assert jobs, "the input is too small for threads"
    return " ".join({job["site"].replace("\\", "/") for job in jobs})


def fitted(model, X):
    scores = model.fit_transform(X)
    return scores, model.components_, model.singular_values_, model.explained_variance_ratio_


# The arguments of `data`, those of PCA, and a file whose pass must have been shared out.
ROUTES = {
    "folded rows": ((200_003, 3, "float32"), {}, "gram/mod.rs"),
    "narrow": ((70_001, 32, "float32"), {}, "gram/mod.rs"),
    "stripes": ((40_001, 50), {}, "gram/mod.rs"),
    "lines": ((30_001, 40, "float64", "F"), {}, "gram/mod.rs"),
    "strided": ((20_001, 40, "float32", "strided"), {}, "gram/mod.rs"),
    "stripes or panels": ((9_001, 200), {"svd_solver": "covariance", "tol": 0}, "panels.rs"),
    "panels of columns": ((4_500, 370, "float64", "F"), {"svd_solver": "covariance", "tol": 0}, "panels.rs"),
    "panels only": ((1_300, 1_030, "float32"), {"svd_solver": "covariance"}, "panels.rs"),
    "int16": ((9_001, 500, "float32"), {"svd_solver": "covariance"}, "panels.rs"),
    "int16, corrected": ((400, 9_001), {}, "panels.rs"),
    "bytes": ((5_001, 300, "uint8"), {"svd_solver": "covariance"}, "panels.rs"),
    "scaled": ((5_001, 150, "float16"), {"scale": True, "whiten": True}, "panels.rs"),
    "few rows": ((20, 40_001, "float32"), {}, "combinations.rs"),
    "wide columns": ((150, 9_001, "float64", "F"), {}, "sums.rs"),
    "Krylov": ((2_001, 700, "float32"), {"svd_solver": "krylov"}, "normal.rs"),
    "Krylov, long stripes": ((150_001, 24, "float32"), {"svd_solver": "krylov"}, "normal.rs"),
    "Krylov, large mean": ((2_001, 300, "float64", "F", 1e4), {"svd_solver": "krylov"}, "normal.rs"),
    "Krylov, wide": ((300, 3_001), {"svd_solver": "krylov"}, "normal.rs"),
    "randomized": ((3_001, 300), {"svd_solver": "randomized", "random_state": 0}, "normal.rs"),
    "full": ((9_001, 60), {"svd_solver": "full"}, "factor.rs"),
    "full, wide": ((60, 5_001, "float32"), {"svd_solver": "full"}, "factor.rs"),
    "every component": ((300, 1_500), {"n_components": None}, "matmul.rs"),
}


@pytest.mark.parametrize(("arguments", "options", "site"), ROUTES.values(), ids=ROUTES)
def test_pca(arguments, options, site):
    X = data(*arguments)
    options = {"n_components": 3, "device": "cpu"} | options
    assert site in assert_same_bits(lambda n_jobs: fitted(sp.PCA(n_jobs=n_jobs, **options), X))


@pytest.mark.parametrize("shape", [(4_500, 370), (1_100, 1_030)])
def test_shared_panels_are_right(shape):
    X = data(*shape)
    model = sp.PCA(5, svd_solver="covariance", n_jobs=64, device="cpu")
    assert any("panels.rs" in job["site"] for job in sp._native.time_jobs(lambda: model.fit(X)))
    assert_fitted(model, X, 5)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("n", "p", "k"), [(9_001, 30, 7), (2_001, 300, 2), (901, 300, 110), (50, 9_001, 9)])
def test_transforms_and_row_measures(n, p, k, dtype, layout):
    X = data(n, p, dtype, layout)
    model = sp.PCA(k, device="cpu").fit(X)

    def compute(n_jobs):
        scores = model.set_params(n_jobs=n_jobs).transform(X)
        measures = model.score_samples(X), model.reconstruction_error(X), model.hotelling_t2(X)
        return scores, model.transform(X[:3]), model.inverse_transform(scores), *measures

    assert_same_bits(compute)


@pytest.mark.parametrize(("shape", "k"), [((700, 300), None), ((200, 2_001), None), ((3_001, 400), 6)])
def test_svd_ridge_and_truncated_svd(shape, k):
    X, y = data(*shape), data(shape[0], 1)[:, 0]

    def compute(n_jobs):
        settings = {"n_jobs": n_jobs, "device": "cpu"}
        ridge = sp.ridge(X, y, 0.5, n_jobs=n_jobs)
        return *sp.svd(X, k, **settings), ridge, *fitted(sp.TruncatedSVD(5, **settings), X)

    assert_same_bits(compute)


@pytest.mark.parametrize("p", [40, 370])
def test_batches_and_files(p, tmp_path):
    h5py = pytest.importorskip("h5py")
    X = data(6_001, p, "float32")

    def compute(n_jobs):
        model = sp.IncrementalPCA(4, n_jobs=n_jobs, device="cpu")
        for batch in np.array_split(X, 3):
            model.partial_fit(batch)
        from_file = sp.PCA(4, n_jobs=n_jobs, device="cpu")
        return model.components_, model.transform(X), *fitted(from_file, file["X"])

    with h5py.File(tmp_path / "X.h5", "w") as file:
        file["X"] = X
        assert_same_bits(compute)


@pytest.mark.parametrize("n_jobs", [1, 2, 64])
def test_the_first_bad_cell_is_named(n_jobs):
    X = data(50_000, 20)
    X[[20_000, 20_001, 49_999], [7, 3, 0]] = np.inf
    with pytest.raises(ValueError, match="row 20000, column 7"):
        sp.PCA(2, n_jobs=n_jobs).fit(X)


HELPERS = """
    from pathlib import Path

    def helpers():
        return sum("seraplot" in (task / "comm").read_text() for task in Path("/proc/self/task").iterdir())

    X = np.random.default_rng(0).standard_normal((20_000, 50))
"""


@linux_only
def test_threads_do_not_pile_up():
    count = run_python(f"""{HELPERS}
    for n_jobs in range(2, 33):
        sp.PCA(2, n_jobs=n_jobs).fit(X)
    report(helpers())
    """)
    assert count == min(32, sp._native.thread_count(-1)) - 1


@linux_only
@pytest.mark.parametrize("megabytes", [8, 64])
def test_a_memory_cap_leaves_fewer_threads_and_the_same_bits(megabytes):
    same, count = run_python(f"""{HELPERS}
    import resource
    expected = sp.PCA(2, n_jobs=1).fit(X).components_
    resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + {megabytes} * 2**20, -1))
    report([np.array_equal(sp.PCA(2, n_jobs=64).fit(X).components_, expected), helpers()])
    """)
    assert same
    assert count == 0
