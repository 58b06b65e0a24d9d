"""Time weighted fits against unweighted ones, and genotypes with missing calls against plink2.

python benches/weights.py [weights] [genotypes]
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matrices import genotypes
from measure import best_time, peak_growth
from report import against, megabytes, milliseconds, print_header, print_row, scientific
from workloads import WORKLOADS

import seraplot as sp

BUDGET_SECONDS = 0.5
WEIGHTED = ("narrow", "tall", "images", "wide", "square", "text-csr", "cells-csr")
# A weighted fit may take this many times as long.
WEIGHTS_TARGET = 1.2
PEOPLE, VARIANTS, POPULATIONS, MISSING_SHARE, COMPONENTS = 2_500, 100_000, 12, 0.02, 10
PLINK_TARGET = 4


def weights():
    print_header("Workload", "Unweighted, ms", "Row weights", "Column weights", f"Within {WEIGHTS_TARGET}x")
    for workload in (workload for workload in WORKLOADS if workload.name in WEIGHTED):
        X, rng = workload.load(), np.random.default_rng(0)
        fit = partial((sp.PCA if workload.centred else sp.TruncatedSVD)(workload.k).fit, X, None)
        rows, columns = (rng.uniform(0.5, 1.5, length) for length in X.shape)
        calls = fit, partial(fit, rows), partial(fit, None, columns)
        plain, *weighted = (best_time(call, BUDGET_SECONDS, at_least=3) for call in calls)
        verdict = "met" if max(weighted) <= WEIGHTS_TARGET * plain else "MISSED"
        print_row(workload.name, milliseconds(plain), *(f"{time / plain:.2f}x" for time in weighted), verdict)


def write_bed(X, stem):
    """PLINK 1's files: two bits for each call, variant by variant."""
    n, p = X.shape
    codes = np.zeros((p, -(-n // 4) * 4), np.uint8)
    codes[:, :n] = np.array([3, 2, 0, 1], np.uint8)[X.T]
    packed = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    stem.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    stem.with_suffix(".bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(p)))
    stem.with_suffix(".fam").write_text("".join(f"f{i} p{i} 0 0 0 -9\n" for i in range(n)))


def time_plink(X):
    """Its time and its eigenvalues, which are those of the variants' mean square at unit variance."""
    with tempfile.TemporaryDirectory() as folder:
        stem = Path(folder, "calls")
        write_bed(X, stem)
        command = ["plink2", "--bfile", stem, "--pca", str(COMPONENTS), "meanimpute", "--out", stem]
        seconds = best_time(partial(subprocess.run, command, check=True, capture_output=True), 0)
        return seconds, np.loadtxt(stem.with_suffix(".eigenval")) * 2 * X.shape[1] / (len(X) - 1)


def missing_calls():
    X, rng = genotypes(PEOPLE, VARIANTS, POPULATIONS), np.random.default_rng(1)
    complete = sp.PCA(COMPONENTS, scale="patterson").fit(X).explained_variance_
    for row in X:
        row[rng.random(VARIANTS) < MISSING_SHARE] = -1
    model = sp.PCA(COMPONENTS, scale="patterson", missing="mean", missing_values=-1)
    extra = peak_growth(partial(model.fit, X))
    ours = best_time(partial(model.fit, X), 0, at_least=2)

    def error(variances):
        return scientific(np.abs(variances / complete - 1).max())

    print_header(
        "Genotypes", "ms", "Error against complete data", f"Extra MB, of {megabytes(X.nbytes)}", "Target"
    )
    print_row("seraplot", milliseconds(ours), error(model.explained_variance_), megabytes(extra), "")
    if shutil.which("plink2") is None:
        print_row("plink2", "not installed", "", "", "")
        return
    theirs, variances = time_plink(X)
    print_row("plink2", milliseconds(theirs), error(variances), "", against(theirs / ours, PLINK_TARGET))


if __name__ == "__main__":
    parts = {"weights": weights, "genotypes": missing_calls}
    for part in sys.argv[1:] or parts:
        parts[part]()
