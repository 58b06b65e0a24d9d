"""Runs a range of seeds, prints each failure, and counts the steps that the fits took."""

import argparse
import sys
from collections import Counter

from threadpoolctl import threadpool_limits

from .cases import draw
from .checks import check
from .exact import HAS_LONG_DOUBLE

parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("seeds", type=int, nargs="*", help="these seeds, in place of a range")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=2000, help="how many seeds")
parser.add_argument("--cells", type=float, default=float("inf"), help="the most cells of a table")
options = parser.parse_args()
if not HAS_LONG_DOUBLE:
    sys.exit("the reference needs a long double that is wider than float64")

seeds = options.seeds or range(options.first, options.first + options.count)
steps, failures = Counter(), 0
# The reference's matrices are too small for BLAS threads, which would spin beside ours.
with threadpool_limits(1, "blas"):
    for seed in seeds:
        case = draw(seed, options.cells)
        try:
            steps.update(set(check(case)))
        except Exception as error:
            failures += 1
            notes = "; ".join(getattr(error, "__notes__", []))
            print(f"seed {seed}: {case.words}\n    {type(error).__name__}: {error} ({notes})", flush=True)
print(
    f"{failures} of {len(seeds)} failed. Steps:", ", ".join(f"{step} {n}" for step, n in steps.most_common())
)
sys.exit(failures > 0)
