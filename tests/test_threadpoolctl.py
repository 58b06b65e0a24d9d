"""threadpoolctl's view of the native threads."""

import sys

import pytest
from subprocesses import linux_only, run_python

import seraplot as sp

ORDERS = {
    "first": "import threadpoolctl, seraplot as sp",
    "second": "import seraplot as sp, threadpoolctl",
    "after a look-up": "import seraplot as sp, importlib.util; importlib.util.find_spec('threadpoolctl')",
}

LIMITED_FIT = """
import threadpoolctl
X = np.random.default_rng(0).standard_normal((20_000, 100))

def ours():
    pools = threadpoolctl.threadpool_info()
    return [pool["num_threads"] for pool in pools if pool["internal_api"] == "seraplot"]

def threads_started_by_a_fit():
    before = len(os.listdir("/proc/self/task"))
    sp.PCA(2).fit(X)
    return len(os.listdir("/proc/self/task")) - before

with threadpoolctl.threadpool_limits(1, user_api="blas"):
    limited = [ours(), threads_started_by_a_fit()]
report([limited, ours(), threads_started_by_a_fit() > 0])
"""


@linux_only
@pytest.mark.parametrize("order", ORDERS)
def test_a_limit_set_before_the_first_fit_holds_and_is_lifted(order):
    cores = sp._native.thread_count(-1)
    outcome = run_python(LIMITED_FIT, imports=ORDERS[order], OMP_NUM_THREADS=None)
    assert outcome == [[[1], 0], [cores], cores > 1]


def test_import_loads_only_numpy_and_the_standard_library():
    imports = "import sys, numpy; before = set(sys.modules); import seraplot"
    loaded = run_python("report(list(set(sys.modules) - before))", imports=imports)
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"seraplot"}


def test_the_hook_works_beside_an_old_style_finder_and_then_leaves():
    imports = """
import sys, numpy
class Old:
    def find_module(self, name, path=None): ...
sys.meta_path.insert(0, Old())
before = list(sys.meta_path)
import seraplot, threadpoolctl
"""
    code = """
pools = [pool["internal_api"] for pool in threadpoolctl.threadpool_info()]
report(["seraplot" in pools, sys.meta_path == before])
"""
    assert run_python(code, imports=imports) == [True, True]
