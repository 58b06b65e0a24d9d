"""Count the cache misses of the AVX2 product kernel in Gram fits, on the simulated caches of a Zen 3 core.

python tools/cache_misses.py [int16] [float32] [float64]
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "platforms"))
import loops

CACHES = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=524288,8,64"]
ROWS, COLUMNS = 1_024, 512
# The most first-level and last-level data misses for each thousand multiply-adds of the Gram matrix.
LIMITS = {"int16": (3.2, 0.5), "float32": (5.5, 1.0), "float64": (28.0, 7.5)}
# The type of the data and the `tol` that lead to each kernel.
FITS = {"int16": ("float32", None), "float32": ("float32", 5e-5), "float64": ("float64", None)}
FIT = """
import numpy, seraplot
X = numpy.random.default_rng(0).standard_normal(({rows}, {columns}), "{stored}")
X[:, :2] *= 4  # with a gap, the eigensolver adds few products of its own
model = seraplot.PCA(2, svd_solver="covariance", tol={tol}, n_jobs=1, device="cpu").fit(X)
print(*model.report_.steps, sep=", ")
"""
VARIABLES = {"SERAPLOT_SIMD": "avx2", "OPENBLAS_CORETYPE": "Haswell", "OPENBLAS_NUM_THREADS": "1"}


def kernel_symbols():
    """By type, the functions with a loop of products. Dispatch gives all kernels one name, and a hash."""
    found = loops.product_loops(loops.installed_extension(), loops.X86_64, "objdump")
    return {dtype: {loop.function for loop in found[f"{dtype} ymm"]} for dtype in LIMITS}


def events_of(profile, symbols):
    """The sum of each of cachegrind's events over these functions."""
    totals, events, is_counted = Counter(), [], False
    for line in profile.splitlines():
        if line.startswith("events:"):
            events = line.split()[1:]
        elif line.startswith("fn="):
            is_counted = line.removeprefix("fn=") in symbols
        elif is_counted and line[:1].isdigit():
            totals.update(dict(zip(events, map(int, line.split()[1:]), strict=False)))
    return totals


def simulate(dtype):
    """The steps of the fit, and its profile."""
    stored, tol = FITS[dtype]
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        command = ["valgrind", "--quiet", "--tool=cachegrind", "--cache-sim=yes", "--demangle=no", *CACHES]
        command += [f"--cachegrind-out-file={profile}", sys.executable, "-c"]
        command += [FIT.format(rows=ROWS, columns=COLUMNS, stored=stored, tol=tol)]
        fit = subprocess.run(command, env=os.environ | VARIABLES, capture_output=True, text=True)
        if fit.returncode:
            sys.exit(f"The fit failed under valgrind:\n{fit.stderr}")
        return fit.stdout.strip(), profile.read_text()


def main(dtypes):
    if unknown := set(dtypes) - set(LIMITS):
        sys.exit(f"no such type: {', '.join(unknown)}\n{__doc__}")
    if platform.machine() != "x86_64" or not all(map(shutil.which, ["valgrind", "objdump"])):
        sys.exit("This needs valgrind and objdump, on x86-64.")
    symbols, faults = kernel_symbols(), []
    thousands = ROWS * COLUMNS * (COLUMNS + 1) / 2 / 1_000
    for dtype in dtypes or LIMITS:
        steps, profile = simulate(dtype)
        events = events_of(profile, symbols[dtype])
        if f"gram {dtype}" not in steps or not events["Dr"]:
            sys.exit(f"No {dtype} Gram kernel was seen ({steps}). This needs a release build with symbols.")
        print(f"{dtype}, {ROWS:,} x {COLUMNS:,}: {steps}")
        misses = {"first": events["D1mr"] + events["D1mw"], "last": events["DLmr"] + events["DLmw"]}
        for (level, count), limit in zip(misses.items(), LIMITS[dtype], strict=True):
            rate = count / thousands
            print(f"  {level} level: {rate:.2f} misses in 1,000 multiply-adds (limit {limit:g})", flush=True)
            if rate > limit:
                faults.append(f"{dtype} misses the {level} level too often")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1:])
