"""What the race runs: an input, a number of components and the speed-up to reach."""

from dataclasses import dataclass

import numpy as np
from matrices import Source


def as_frame(X):
    import pandas

    return pandas.DataFrame(X).add_prefix("x")


LAYOUTS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "frame": as_frame,
    "CSR": lambda X: X.tocsr(),
    "CSC": lambda X: X.tocsc(),
}


@dataclass(frozen=True)
class Workload:
    name: str
    source: Source
    k: int | float | None  # a count, a share of the variance, or None for every component
    target: float = 2.0  # times the fastest peer
    layout: str = "C"
    centred: bool = True  # PCA, or else a truncated SVD
    scale: bool = False
    call: str = "fit_transform"  # or "fit"
    threads: int | None = None
    avx2: bool = False

    def load(self):
        return LAYOUTS[self.layout](self.source.load())


def synthetic(n, p, dtype, spectrum="decaying"):
    return Source("synthetic", (n, p, dtype, spectrum))


TEXT = Source("wordnet_tfidf")
BIGRAMS = Source("wordnet_tfidf", (2, "float32"))
RATINGS = Source("ratings", (70_000, 20_000, 5_000_000, "float32"))
CELLS = Source("log_counts", (100_000, 2_000, 0.12))

WORKLOADS = [
    Workload("share", Source("fashion_mnist", ("float64",)), k=0.95, target=1.5),
    Workload("all_images", Source("fashion_mnist", ("float32",)), k=None, target=1.3),
    Workload("eigenfaces", Source("grey_patches", (400, 64)), k=None, target=1.1),
    Workload("activations", Source("activations", (192, 128, 3)), k=64, target=2),
    Workload("genotypes", Source("genotypes", (2_500, 60_000, 12)), k=20, target=2.5),
    Workload("cancer", Source("breast_cancer"), k=None, target=1),
    Workload("tiny", Source("gaussian", (400, 20, "float64")), k=5, target=2),
    Workload("small", Source("gaussian", (2_000, 50, "float64")), k=10, target=2),
    Workload("narrow", synthetic(4_000_000, 32, "float32"), k=8, target=2.5),
    Workload("tall", synthetic(500_000, 100, "float64"), k=10, target=3.5),
    Workload("images", Source("fashion_mnist", ("float32",)), k=50, target=2),
    Workload("wide", synthetic(1_000, 50_000, "float64"), k=20, target=2.7),
    Workload("square", synthetic(10_000, 5_000, "float32"), k=50, target=2.7),
    Workload("spectrum", synthetic(5_000, 1_000, "float64"), k=None, target=1.5),
    Workload("text-csr", TEXT, k=100, target=5, layout="CSR", centred=False),
    Workload("text-csc", TEXT, k=100, target=5, layout="CSC", centred=False),
    Workload("bigrams", BIGRAMS, k=100, target=2.5, layout="CSR", centred=False),
    Workload("ratings", RATINGS, k=50, target=4, layout="CSR", centred=False),
    Workload("cells-csr", CELLS, k=50, target=12, layout="CSR"),
    Workload("cells-csc", CELLS, k=50, target=12, layout="CSC"),
]
