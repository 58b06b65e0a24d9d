"""The least time that a call could take, from this machine's measured peak rate and bandwidth."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.sparse
from measure import best_time
from workers import fair_environment

# Fewer than Krylov needs on any spectrum without a gap.
KRYLOV_VECTORS_PER_COMPONENT = 3
KRYLOV_PASSES = 4
# Smaller inputs can stay in cache.
CACHED_BYTES = 32e6


@dataclass(frozen=True)
class Machine:
    flop_rate: float  # float64 operations a second
    bandwidth: float  # bytes read a second


def measure_machine():
    square, long = np.ones((2_000, 2_000)), np.ones((100_000, 500))
    flop_rate = 2 * len(square) ** 3 / best_time(lambda: square @ square.copy(), 0.7, at_least=2)
    return Machine(flop_rate, long.nbytes / best_time(lambda: long @ long[0], 0.3, at_least=2))


@cache
def machine(threads, avx2):
    output = subprocess.check_output([sys.executable, __file__], env=fair_environment(threads, avx2))
    return Machine(**json.loads(output))


def floor_seconds(workload, X, k):
    """The quicker of the Gram and Krylov routes, and the scores, with every pass at the machine's limit."""
    peak = machine(workload.threads, workload.avx2)
    n, p = X.shape
    order = min(n, p)
    is_sparse = scipy.sparse.issparse(X)
    cells = X.nnz if is_sparse else X.size
    stored = X.data.nbytes + X.indices.nbytes if is_sparse else X.nbytes
    read = stored / peak.bandwidth if stored > CACHED_BYTES else 0.0
    size = 8 if X.dtype == np.float64 else 4

    def passes(count, operations, size):
        return max(count * read, operations * size / 8 / peak.flop_rate)

    # 16-bit products can give a few components, and all those of bytes.
    is_partial = 4 * k <= order
    gram = passes(1, cells**2 / max(n, p), 2 if is_partial or X.dtype.itemsize == 1 else size)
    eigenpairs = 2 * order**2 * k + (0 if is_partial else 4 / 3 * order**3)
    krylov = passes(KRYLOV_PASSES, 4 * cells * KRYLOV_VECTORS_PER_COMPONENT * k, size)
    solution = min(gram + eigenpairs / peak.flop_rate, krylov)
    # One more product gives the scores of tall data, or the axes of wide data.
    needs_product = n < p or workload.call == "fit_transform"
    written = max(n, p) * k * size / peak.bandwidth if read else 0.0
    return solution + needs_product * max(passes(1, 2 * cells * k, size), read + written)


if __name__ == "__main__":
    print(json.dumps(vars(measure_machine())))
