"""The cells of the sweep: one or two steps from the ordinary case along each axis, not a full product."""

from dataclasses import replace

from matrices import Source
from workloads import Workload, synthetic

F32, F64 = "float32", "float64"


def cell(label, source, k, threads=2, **conditions):
    workload = Workload(label, source, k, threads=threads, **conditions)
    traits = {
        workload.layout: workload.layout != "C",
        "scaled": workload.scale,
        "fit alone": workload.call == "fit",
        "1 thread": threads == 1,
        "AVX2": workload.avx2,
    }
    return replace(workload, name=" ".join([label, f"k={k or 'all'}", *filter(traits.get, traits)]))


def shape(n, p, dtype, k, spectrum="decaying", **conditions):
    label = f"{n}x{p} f{dtype[-2:]}" + f" {spectrum}" * (spectrum != "decaying")
    return cell(label, synthetic(n, p, dtype, spectrum), k, **conditions)


CELLS = [
    # few rows
    shape(10, 2, F64, 1),
    shape(100, 100, F64, None),
    shape(1_000, 10, F32, 2),
    shape(10, 200_000, F64, None),
    # tall
    shape(10_000_000, 2, F64, 1),
    shape(10_000_000, 3, F32, None),
    shape(2_000_000, 9, F64, 3),
    shape(1_000_000, 17, F32, None),
    shape(200_000, 130, F32, 1),
    shape(200_000, 130, F32, None),
    shape(50_000, 300, F64, 30),
    shape(20_000, 1_500, F32, 2),
    shape(20_000, 1_500, F32, 200),
    # square
    shape(500, 500, F64, 10),
    shape(1_000, 1_000, F32, None),
    shape(3_000, 3_000, F32, 1),
    shape(3_000, 3_000, F32, 100),
    shape(2_000, 2_000, F64, 20),
    # wide
    shape(100, 200_000, F32, 5),
    shape(300, 20_000, F64, None),
    shape(2_000, 20_000, F32, 10),
    # layouts
    shape(2_000_000, 9, F64, 3, layout="Fortran"),
    shape(200_000, 130, F32, 10, layout="Fortran"),
    shape(3_000, 3_000, F32, 20, layout="Fortran"),
    shape(100, 200_000, F32, 5, layout="Fortran"),
    shape(200_000, 130, F32, 10, layout="every other row"),
    shape(50_000, 300, F64, 30, layout="every other column"),
    shape(300_000, 40, F64, 5, layout="frame"),
    shape(1_000, 10, F32, 2, layout="frame"),
    # spectra
    shape(50_000, 300, F32, 10, "flat"),
    shape(4_000, 2_000, F32, 20, "flat"),
    shape(1_000, 20_000, F64, 10, "flat"),
    shape(100_000, 100, F32, 25, "steep"),
    shape(100_000, 100, F64, None, "steep"),
    shape(2_000, 1_500, F64, 20, "steep"),
    # real matrices
    cell("Fashion-MNIST uint8", Source("fashion_mnist", ("uint8",)), 50),
    cell("8x8 patches uint8", Source("photo_patches", (200_000, 8, "uint8")), 16),
    cell("16x16 patches f32", Source("photo_patches", (40_000, 16, F32)), 100),
    cell("MiniLM embeddings f32", Source("word_embeddings", ("MiniLM",)), 2),
    cell("MiniLM embeddings f32", Source("word_embeddings", ("MiniLM",)), 128),
    cell("GPT-2 embeddings f32", Source("word_embeddings", ("GPT-2",)), 32),
    # shares of the variance
    shape(50_000, 300, F64, 0.9),
    shape(20_000, 1_500, F32, 0.5),
    shape(300, 20_000, F64, 0.8),
    # scaled columns
    shape(300_000, 40, F64, 5, scale=True),
    shape(200_000, 130, F32, 10, scale=True),
    shape(100, 200_000, F32, 5, scale=True),
    # no scores
    shape(2_000_000, 9, F64, 3, call="fit"),
    shape(200_000, 130, F32, None, call="fit"),
    shape(3_000, 3_000, F32, 20, call="fit"),
    # sparse
    cell("counts f32", Source("log_counts", (20_000, 2_000, 0.05, F32)), 20, layout="CSR"),
    cell("counts f64", Source("log_counts", (20_000, 2_000, 0.05, F64)), 20, layout="CSC"),
    cell("TF-IDF f32", Source("wordnet_tfidf", (1, F32, 3)), 50, layout="CSC", centred=False),
    cell("TF-IDF f64", Source("wordnet_tfidf", (1, F64, 3)), 10, layout="CSR", centred=False),
    # one thread
    shape(200_000, 130, F32, 10, threads=1),
    shape(2_000, 2_000, F64, 20, threads=1),
    shape(100, 200_000, F32, 5, threads=1),
    # AVX2, for the peers too
    shape(1_000_000, 17, F32, 4, avx2=True),
    shape(50_000, 300, F64, 30, avx2=True),
    shape(3_000, 3_000, F32, 20, avx2=True),
]
