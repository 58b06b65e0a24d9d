"""Runs seeds on each instruction set, prints each failure, and counts the steps that the fits took."""

import argparse
import os
import subprocess
import sys
from collections import Counter

from threadpoolctl import threadpool_limits

from seraplot import _native

from .cases import draw
from .checks import check
from .exact import HAS_LONG_DOUBLE


def run(seeds, *cells):
    """Whether all pass."""
    steps, failures = Counter(), 0
    for seed in seeds:
        case = draw(seed, *cells)
        try:
            steps.update(set(check(case)))
        except Exception as error:
            failures += 1
            notes = "; ".join(getattr(error, "__notes__", []))
            print(f"seed {seed}: {case.words}\n    {type(error).__name__}: {error} ({notes})", flush=True)
    counts = ", ".join(f"{step} {count}" for step, count in steps.most_common())
    print(f"{os.environ['SERAPLOT_SIMD']}: {failures} of {len(seeds)} failed. Steps: {counts}")
    return not failures


parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("seeds", type=int, nargs="*", help="these seeds, in place of a range")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=3000, help="how many seeds")
parser.add_argument("--cells", type=float, default=float("inf"), help="the most cells of a table")
parser.add_argument("--least-cells", type=float, default=0, help="the fewest; 1e5 reaches integer products")
options = parser.parse_args()
if not HAS_LONG_DOUBLE:
    sys.exit("the reference needs a long double that is wider than float64")

if "SERAPLOT_SIMD" not in os.environ:
    # A process picks its instruction set once.
    runs = (
        subprocess.run(
            [sys.executable, "-m", "fuzz", *sys.argv[1:]],
            env=os.environ | {"SERAPLOT_SIMD": name},
            check=False,
        )
        for name in _native.instruction_sets()
    )
    sys.exit(max(abs(done.returncode) for done in runs))
# The reference's matrices are too small for BLAS threads, which would spin beside ours.
with threadpool_limits(1, "blas"):
    seeds = options.seeds or range(options.first, options.first + options.count)
    sys.exit(not run(seeds, options.cells, options.least_cells))
