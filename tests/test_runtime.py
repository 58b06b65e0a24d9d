"""Threads, processes, signals, memory and instruction sets."""

import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import SOLVERS, assert_fitted, assert_scores, decaying
from subprocesses import TIME_OUT_SECONDS, linux_only, run_python

import seraplot as sp

posix_only = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


def test_other_threads_run_during_a_fit():
    steps = run_python("""
        import threading, time
        X, model = np.random.default_rng(0).standard_normal((20_000, 400)), sp.PCA(5, n_jobs=1)
        model.fit(X[:500])
        steps, finished = 0, False

        def count():
            global steps
            while not finished:
                steps += 1
                time.sleep(1e-4)

        # Now the counter can run only when the fit itself gives up the GIL.
        sys.setswitchinterval(1000)
        threading.Thread(target=count).start()
        before = steps
        for _ in range(3):
            model.fit(X)
        finished = True
        report(steps - before)
    """)
    # More than NumPy's own brief releases could allow.
    assert steps > 30


def busy_threads(n_jobs, omp_num_threads=None):
    """How many threads took a real share of the work of some fits."""
    snippet = f"""
        from pathlib import Path

        def ticks():
            fields = {{task: (task / "stat").read_text().split(")")[-1].split()
                      for task in Path("/proc/self/task").iterdir()}}
            return {{task: int(stat[11]) + int(stat[12]) for task, stat in fields.items()}}

        X = np.random.default_rng(0).standard_normal((20_000, 300))
        model = sp.PCA(5, n_jobs={n_jobs}).fit(X)
        before, used = ticks(), []
        while sum(used) < 60:
            model.fit_transform(X)
            used = [now - before.get(task, 0) for task, now in ticks().items()]
        report(sum(one > max(used) / 4 for one in used))
    """
    return run_python(snippet, OMP_NUM_THREADS=omp_num_threads, OPENBLAS_NUM_THREADS="1")


@linux_only
@pytest.mark.parametrize("n_jobs", [1, 2, 3])
def test_n_jobs_sets_the_number_of_busy_threads(n_jobs):
    assert busy_threads(n_jobs) == min(n_jobs, sp._native.thread_count(-1))


@linux_only
def test_omp_num_threads_limits_the_default():
    assert busy_threads(None, omp_num_threads="1") == 1


@linux_only
def test_n_jobs_overrides_omp_num_threads():
    assert busy_threads(2, omp_num_threads="1") == min(2, sp._native.thread_count(-1))


def cores_under_openmp_binding(imports, then="", **binding):
    """The default number of threads, and the cores of the caller and of each helper after a fit."""
    snippet = f"""
        from pathlib import Path

        import sklearn
        {then}
        sp.PCA(5, n_jobs=2).fit(np.random.default_rng(0).standard_normal((10_000, 150)))
        tasks = Path("/proc/self/task").iterdir()
        helpers = [int(task.name) for task in tasks if (task / "comm").read_text().startswith("seraplot")]
        report([sp._native.thread_count(None), *(sorted(os.sched_getaffinity(id)) for id in [0, *helpers])])
    """
    variables = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true"} | binding
    return run_python(snippet, imports, **variables)


@pytest.fixture
def cores():
    if sp._native.thread_count(-1) < 2:
        pytest.skip("needs two cores")
    return sorted(os.sched_getaffinity(0))


@linux_only
@pytest.mark.parametrize("imports", ["import sklearn", "import seraplot"])
@pytest.mark.parametrize("binding", [{}, {"OMP_PROC_BIND": None, "OMP_PLACES": "threads"}], ids=str)
def test_openmp_binds_the_caller_but_not_its_helpers(imports, binding, cores):
    assert cores_under_openmp_binding(imports, **binding) == [2, cores[:1], cores]


@linux_only
def test_the_users_affinity_holds_under_openmp_binding(cores):
    before = f"import os; os.sched_setaffinity(0, {cores[:1]})"
    assert cores_under_openmp_binding(before) == [1, cores[:1]]
    assert cores_under_openmp_binding("", f"os.sched_setaffinity(0, {cores[-1:]})") == [1, cores[-1:]]


@pytest.fixture(scope="module")
def threaded_input():
    """Large enough that a fit uses the thread pool."""
    return decaying(10_000, 150)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_fit_in_a_child_of_a_process_that_has_fitted(method, threaded_input):
    model = sp.PCA(5, n_jobs=2)
    expected = model.fit_transform(threaded_input)
    with multiprocessing.get_context(method).Pool(1) as pool:
        scores = pool.apply_async(model.fit_transform, (threaded_input,)).get(TIME_OUT_SECONDS)
    assert_array_equal(scores, expected)


@posix_only
def test_fork_while_another_thread_is_fitting():
    statuses = run_python("""
        import signal, threading
        X, finished = np.random.default_rng(0).standard_normal((1000, 300)), threading.Event()
        expected = sp.PCA(None, n_jobs=2).fit(X).singular_values_

        def keep_fitting():
            while not finished.is_set():
                sp.PCA(None, n_jobs=2).fit(X)

        threading.Thread(target=keep_fitting).start()
        statuses = []
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(30)  # ends a child that inherited a held lock
                os._exit(0 if np.allclose(sp.PCA(None, n_jobs=2).fit(X).singular_values_, expected) else 1)
            statuses.append(os.waitpid(child, 0)[1])
        finished.set()
        report(statuses)
    """)
    assert statuses == [0] * 5


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib(backend, threaded_input):
    joblib = pytest.importorskip("joblib")
    jobs = (joblib.delayed(sp.PCA(k).fit)(threaded_input) for k in (2, 3, 4))
    expected = sp.PCA(4).fit(threaded_input).singular_values_
    for model in joblib.Parallel(2, backend=backend)(jobs):
        assert_allclose(model.singular_values_, expected[: model.n_components], rtol=1e-7)


def test_sixteen_threads_fit_their_own_models_and_share_one(threaded_input, device):
    shared = sp.PCA(5, device=device).fit(threaded_input)

    def work(index):
        X = threaded_input[100 * index :]
        model = sp.PCA(3, svd_solver=SOLVERS[index % len(SOLVERS)], n_jobs=1 + index % 3, device=device)
        return np.hstack([model.fit_transform(X), shared.transform(X)])

    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(work, range(16)))
    for index, scores in enumerate(together):
        assert_array_equal(scores, work(index))


@pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA])
def test_a_transform_during_a_refit_uses_one_whole_model(kind):
    X, other = decaying(300, 8), 5 * decaying(300, 8, seed=1) + 7
    model = kind(3, whiten=True)
    expected = {model.fit(rows).transform(X).tobytes() for rows in (X, other)}

    def refit():
        for rows in [X, other] * 300:
            model.fit(rows)

    def transform(refits):
        seen = {model.transform(X).tobytes()}
        while not refits.done():
            seen.add(model.transform(X).tobytes())
        return seen

    with ThreadPoolExecutor(4) as pool:
        refits = pool.submit(refit)
        assert set().union(*pool.map(transform, [refits] * 3)) <= expected
    refits.result()


@posix_only
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("solver", ["covariance", "full", "krylov", "randomized"])
def test_ctrl_c_stops_a_fit_and_keeps_the_earlier_model(solver, n_jobs):
    outcome = run_python(f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).standard_normal((100, 200))
        model = sp.PCA(2, svd_solver="{solver}", n_jobs={n_jobs}).fit(X)
        before = model.transform(X)
        # Days of work in no memory: the test ends only if the signal is heard.
        endless = np.broadcast_to(X[0], (10**12, 200))
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model.fit(endless)
        except KeyboardInterrupt:
            report([np.array_equal(model.transform(X), before), np.allclose(model.fit_transform(X), before)])
    """)
    assert outcome == [True, True]


# The set-up, and a call that spends seconds in the named stage and next to nothing before it.
LONG_STAGES = {
    "eigensolver": ("model = sp.IncrementalPCA(None).partial_fit(normal((1500, 4000)))", "model.components_"),
    "Krylov step": ("X = normal((3000, 3000))", "sp.PCA(500, svd_solver='krylov', tol=0).fit(X)"),
    "sparse": ("X = sparse_gaussian(0, 4000, 4000, 0.01)", "sp.PCA(500, svd_solver='krylov', tol=0).fit(X)"),
    "gaps": ("X = normal((4000, 600)); X[X > 1] = np.nan", "sp.PCA(60, missing='fit', tol=0).fit(X)"),
    "partial_fit": ("X = np.broadcast_to(normal(200), (10**12, 200))", "sp.IncrementalPCA().partial_fit(X)"),
}


@posix_only
@pytest.mark.parametrize(("setup", "call"), LONG_STAGES.values(), ids=LONG_STAGES)
def test_ctrl_c_is_heard_inside_each_long_stage(setup, call):
    assert run_python(f"""
        import collections, signal, threading, time
        from reference import sparse_gaussian
        normal, heard = np.random.default_rng(0).standard_normal, collections.Counter()
        {setup}

        def hear(_, frame):
            # A native call that never polls lets the handler run only once, when it has returned.
            heard[place := (frame.f_code, frame.f_lasti)] += 1
            if heard[place] == 4:
                signal.signal(signal.SIGINT, lambda *_: None)
                raise KeyboardInterrupt

        def keep_pressing():
            while True:
                time.sleep(0.02)
                os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, hear)
        threading.Thread(target=keep_pressing, daemon=True).start()
        try:
            {call}
            report(False)
        except KeyboardInterrupt:
            report(True)
        os._exit(0)
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file with holes")
@pytest.mark.parametrize("stored", [np.int8, np.float32])
@pytest.mark.parametrize("orient", [np.asarray, np.transpose], ids=["rows", "columns"])
def test_cells_at_offsets_past_two_to_the_32(orient, stored):
    values = np.random.RandomState(0).randint(-100, 100, (80, 24)).astype(stored)
    with tempfile.TemporaryFile() as file:
        # Only the start of each row is written, so the file takes a page for each.
        far_apart = np.asarray(np.memmap(file, stored, "w+", shape=(80, 2**26)))[:, :24]
        far_apart[:] = values
        X, values = orient(far_apart), orient(values)
        model = sp.PCA(3).fit(X)
        assert_scores(model.transform(X), model, assert_fitted(model, values, 3))


def test_more_than_two_to_the_31_cells():
    n, p, period = 2**26 + 64, 32, 64
    signal = np.random.RandomState(0).randint(-100, 100, period).astype(np.int8)
    # Rows are overlapping windows of a periodic signal, so 64 MB stand for 2 GB with a known answer.
    X = np.lib.stride_tricks.sliding_window_view(np.tile(signal, n // period + 1), p)[:n]
    assert X.size > 2**31
    model, one_period = sp.PCA(3).fit(X), X[:period].astype(np.float64)
    s = np.linalg.svd(one_period - one_period.mean(axis=0), compute_uv=False)
    assert model.n_samples_ == n
    assert_allclose(model.singular_values_**2, s[:3] ** 2 * (n // period), rtol=1e-7)


@linux_only
@pytest.mark.parametrize(
    "call",
    [
        "sp.PCA(2, svd_solver='covariance').fit(np.broadcast_to(column, (20_000, 20_000)))",
        "sp.PCA(None, svd_solver='full').fit(np.broadcast_to(column, (20_000, 20_000)))",
        "model.transform(np.broadcast_to(X[0], (10**9, 100)))",
    ],
    ids=["covariance", "full", "transform"],
)
def test_memory_error_gives_the_size_and_leaves_the_process_usable(call):
    message, usable = run_python(f"""
        import resource
        rng = np.random.default_rng(0)
        X, column = rng.standard_normal((20_000, 100)), rng.standard_normal((20_000, 1))
        model = sp.PCA(2).fit(X)
        expected = model.singular_values_
        cap = status_bytes("VmSize") + 2**29
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        try:
            {call}
        except MemoryError as error:
            report([str(error), np.allclose(model.fit(X).singular_values_, expected)])
    """)
    size, unit = re.search(r"allocate ([\d.]+) ([MG])iB", message).groups()
    # The scores take 14.9 GiB, and a solver asks for one to five matrices of 2.98 GiB.
    assert 2.9 < float(size) / (1024 if unit == "M" else 1) < 15
    assert usable


def test_matrix_too_large_for_memory_is_refused_with_its_size():
    message = run_python("""
        try:  # one pass over these cells would take hours, so the refusal has to come first
            sp.PCA(None, svd_solver="full").fit(np.broadcast_to(1.0, (3_000_000, 3_000_000)))
        except MemoryError as error:
            report(str(error))
    """)
    assert re.search(r"cannot allocate 205994018.8 MiB", message)


@linux_only
def test_small_fits_do_not_grow_the_process():
    growth = run_python("""
        X = np.random.default_rng(0).standard_normal((12, 3))

        def fit(times):
            for _ in range(times):
                sp.PCA(2).fit_transform(X)

        fit(2000)
        before = status_bytes("VmRSS")
        fit(100_000)
        report(status_bytes("VmRSS") - before)
    """)
    # The smallest possible leak, 16 bytes a fit, would be 1.6 MB.
    assert growth < 1e6


@linux_only
@pytest.mark.parametrize(
    ("shape", "stored", "order"),
    [
        ((400_000, 100), "float32", "C"),
        ((200_000, 100), "float64", "F"),
        ((1_000_000, 64), "uint8", "C"),
        ((400, 50_000), "float64", "C"),
        ((8_000, 4_000), "float32", "C"),
    ],
    ids=["tall", "Fortran", "bytes", "wide", "square"],
)
def test_fit_needs_less_than_a_quarter_of_the_input(shape, stored, order):
    share = run_python(f"""
        (n, p), rng = {shape}, np.random.default_rng(0)
        X = rng.random((n, 12), np.float32) @ rng.random((12, p), np.float32)
        X += rng.random((n, p), np.float32)
        X = np.asarray(16 * X, "{stored}", order="{order}")
        model = sp.PCA(10, n_jobs=2).fit(X[:300, :300])
        report(peak_growth(lambda: model.fit(X)) / X.nbytes)
    """)
    assert share < 0.25


@linux_only
def test_long_float32_axes_are_held_once():
    share = run_python("""
        X = np.random.default_rng(0).random((200, 100_000), np.float32)
        model = sp.PCA(None, n_jobs=2).fit(X[:, :5_000])
        report(peak_growth(lambda: model.fit(X)) / X.nbytes)
    """)
    assert share < 1.5


@pytest.mark.parametrize("name", sp._native.instruction_sets())
def test_every_instruction_set_of_this_cpu(name):
    snippet = """
        from itertools import product
        import scipy.sparse
        from reference import assert_close, assert_fitted, assert_scores, decaying

        shapes = [(517, p) for p in (3, 8, 17, 49, 101)] + [(37, 403)]
        layouts = [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix]
        checked = 0
        for shape, dtype, layout, solver in product(shapes, "fd", layouts, ["auto", "krylov"]):
            X, k = layout(decaying(*shape, dtype)), min(9, *shape)
            model = sp.PCA(k, svd_solver=solver)
            scores = model.fit_transform(X)
            assert_scores(scores, model, assert_fitted(model, X, k))
            rebuilt = scores @ model.components_ + model.mean_
            assert_close(model.inverse_transform(scores), rebuilt, 1e-5)
            checked += 1
        report(checked)
    """
    assert run_python(snippet, SERAPLOT_SIMD=name) == 96


def test_scalar_kernels_are_always_available():
    assert "scalar" in sp._native.instruction_sets()


def test_import_loads_no_optional_package():
    modules = run_python("sp.PCA(1).fit([[1, 2], [3, 5]]); report(list(sys.modules))")
    assert not {"scipy", "sklearn", "pandas", "polars", "matplotlib", "torch", "dask"} & set(modules)
