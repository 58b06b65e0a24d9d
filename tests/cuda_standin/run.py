"""Runs the tests that need a GPU on the stand-in. Other options go to pytest."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path[0] = str(TESTS)

import cuda_standin  # noqa: E402

# The inputs of the tests are small, so they reach the fused kernels only where those are asked for.
ROUTES = {80: "cublas", 90: "fused"}
# The sample has one case in this many.
SAMPLE = 3


def run(sm, every, options):
    variables = cuda_standin.environment(sm=sm) | {"SERAPLOT_CUDA_PRODUCTS": ROUTES[sm]}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--standin={every}", *options]
    return subprocess.run(
        command, env=os.environ | variables, cwd=TESTS.parent, capture_output=True, text=True, check=False
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--all", action="store_true", help="run every case, and not a sample")
    arguments, options = parser.parse_known_args()
    if reason := cuda_standin.obstacle():
        print(f"Skipped: {reason}")
        return 0
    with ThreadPoolExecutor() as pool:
        runs = {sm: pool.submit(run, sm, 1 if arguments.all else SAMPLE, options) for sm in ROUTES}
    for sm, finished in runs.items():
        print(f"== The stand-in as sm_{sm}, products by {ROUTES[sm]}")
        print(finished.result().stdout, finished.result().stderr, sep="")
    return int(any(finished.result().returncode for finished in runs.values()))


if __name__ == "__main__":
    sys.exit(main())
