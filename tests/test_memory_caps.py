"""Under any cap on the address space, a call succeeds or raises MemoryError. It never ends the process."""

import pytest
from subprocesses import linux_only, run_python

CALLS = {
    "svd": "sp.svd(X, n_jobs=1)",
    "svd-threads": "sp.svd(X[:, :400], n_jobs=2)",
    "svd-wide": "sp.svd(X[:300], n_jobs=1)",
    "svd-steep": "sp.svd(steep, n_jobs=1)",
    "ridge": "sp.ridge(X, X[0], [0, 1], n_jobs=1)",
    "graded": "sp.PCA(None, n_jobs=1).fit_transform(X * np.logspace(0, -12, len(X)))",
    "full": "sp.PCA(None, svd_solver='full', n_jobs=1).fit_transform(steep)",
    "krylov": "sp.TruncatedSVD(150, algorithm='krylov', n_jobs=1).fit_transform(X)",
    "stream": "sp.IncrementalPCA(None, n_jobs=1).fit(steep).partial_fit(X).get_covariance()",
}


@linux_only
@pytest.mark.parametrize("call", CALLS)
def test_a_memory_cap_never_aborts(call):
    statuses = run_python(f"""
        import resource

        X = np.random.default_rng(0).standard_normal((500, 500))
        steep = X * np.logspace(0, -9, len(X)) @ X
        statuses, megabytes = [], 2
        while not statuses or statuses[-1] == 77:
            if not (pid := os.fork()):
                cap = status_bytes("VmSize") + (megabytes << 20)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
                try:
                    {CALLS[call]}
                except MemoryError:
                    os._exit(77)
                os._exit(0)
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            megabytes += 2
        report(statuses)
    """)
    assert statuses[-1] == 0, f"with {2 * len(statuses)} MiB"
    assert len(statuses) > 1
