"""Time `sp.scanpy.pca` against `scanpy.pp.pca`, with and without scaling.

python benches/scanpy_race.py [plain] [scaled]
"""

import sys
import warnings

import numpy as np
import scanpy
from anndata import AnnData
from matrices import Source
from measure import best_time
from report import against, milliseconds, print_header, print_row, scientific

import seraplot as sp

CELLS, GENES, KEPT_GENES = 50_000, 8_000, 2_000
COUNTS = Source("log_counts", (CELLS, GENES, 0.08))
BUDGET_SECONDS = 1.0
# The options, and the speed-up to reach.
RACES = {"plain": ({}, 7), "scaled": ({"scale": True, "max_value": 10}, 40)}


def with_scanpy(adata, scale=False, max_value=None):
    if scale:
        # Its best case: only the kept genes are densified.
        adata = adata[:, adata.var["highly_variable"]].copy()
        with warnings.catch_warnings(action="ignore"):
            scanpy.pp.scale(adata, max_value=max_value)
    scanpy.pp.pca(adata)
    return adata.uns["pca"]["variance"]


def race(name, adata):
    options, target = RACES[name]
    variances = [with_scanpy(adata[:500].copy(), **options)]  # numba compiles on the first call
    ours = best_time(lambda: sp.scanpy.pca(adata, **options), BUDGET_SECONDS, at_least=3)
    variance = adata.uns["pca"]["variance"]
    theirs = best_time(lambda: variances.append(with_scanpy(adata, **options)), BUDGET_SECONDS)
    ratio, difference = theirs / ours, np.abs(variance / variances[-1] - 1).max()
    print_row(
        name,
        *map(milliseconds, (ours, theirs)),
        f"{ratio:.1f}x",
        against(ratio, target),
        scientific(difference),
    )


def main(names):
    if unknown := set(names) - set(RACES):
        sys.exit(f"no such race: {', '.join(unknown)}\n{__doc__}")
    adata = AnnData(COUNTS.load())
    adata.var["highly_variable"] = np.random.default_rng(0).permutation(GENES) < KEPT_GENES
    print_header("Race", "seraplot, ms", "scanpy, ms", "Ratio", "Target", "Variances differ by")
    for name in names or RACES:
        race(name, adata)


if __name__ == "__main__":
    main(sys.argv[1:])
