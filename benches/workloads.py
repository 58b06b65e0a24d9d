"""What the race runs: an input, a number of components and the speed-ups to reach."""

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
    targets: tuple[float, float] = (1, 1)  # times the fastest peer, under AVX2 and under AVX-512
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
ACTIVATIONS = Source("activations", (192, 128, 3))

WORKLOADS = [
    Workload("share", Source("fashion_mnist", ("float64",)), k=0.95, targets=(1.7, 2.2)),
    Workload("all_images", Source("fashion_mnist", ("float32",)), k=None, targets=(1.1, 1.3)),
    Workload("eigenfaces", Source("grey_patches", (400, 64)), k=None, targets=(1, 1.1)),
    Workload("activations", ACTIVATIONS, k=64, targets=(1.5, 2.2)),
    Workload("activations-other", Source("activations", (192, 128, 3, "manual")), k=64, targets=(1.5, 2.2)),
    Workload("all_activations", ACTIVATIONS, k=None),
    Workload("embeddings", Source("word_embeddings", ("MiniLM",)), k=0.9),
    Workload("embeddings-gpt2", Source("word_embeddings", ("GPT-2",)), k=0.9),
    Workload("genotypes", Source("genotypes", (2_500, 60_000, 12)), k=20, targets=(1.6, 3)),
    Workload("sensors", Source("sensor_counts", (500_000, 200)), k=10),
    Workload("cancer", Source("breast_cancer"), k=None, targets=(1, 1.1)),
    Workload("tiny", Source("gaussian", (400, 20, "float64")), k=5, targets=(1.4, 2)),
    Workload("small", Source("gaussian", (2_000, 50, "float64")), k=10, targets=(2, 2.3)),
    Workload("narrow", synthetic(4_000_000, 32, "float32"), k=8, targets=(3.3, 2.7)),
    Workload("narrow-fortran", synthetic(2_000_000, 32, "float64"), k=8, layout="Fortran"),
    Workload("tall", synthetic(500_000, 100, "float64"), k=10, targets=(2, 3.8)),
    Workload("images", Source("fashion_mnist", ("float32",)), k=50, targets=(1.7, 2.8)),
    Workload("wide", synthetic(1_000, 50_000, "float64"), k=20, targets=(2.2, 2.9)),
    Workload("long_rows", synthetic(200, 200_000, "float32"), k=None, layout="Fortran"),
    Workload("long_rows-float64", synthetic(200, 100_000, "float64"), k=None, layout="Fortran"),
    Workload("square", synthetic(10_000, 5_000, "float32"), k=50, targets=(2.5, 3.5)),
    Workload("spectrum", synthetic(5_000, 1_000, "float64"), k=None, targets=(1.1, 1.4)),
    Workload("text-csr", TEXT, k=100, targets=(3, 5), layout="CSR", centred=False),
    Workload("text-csc", TEXT, k=100, targets=(3, 5), layout="CSC", centred=False),
    Workload("bigrams", BIGRAMS, k=100, targets=(2.5, 2.5), layout="CSR", centred=False),
    Workload("ratings", RATINGS, k=50, targets=(3, 4), layout="CSR", centred=False),
    Workload("cells-csr", CELLS, k=50, targets=(12, 12), layout="CSR"),
    Workload("cells-csc", CELLS, k=50, targets=(12, 12), layout="CSC"),
]
