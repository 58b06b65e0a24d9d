"""Time small calls of `transform`, and thin SVDs, against the few lines that users would write instead.

python benches/serving.py [rows] [sparse] [svd] [--avx2]
"""

import argparse
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
from matrices import BLOCK_WEIGHTS, Source, Unavailable
from measure import best_time
from report import against, print_header, print_row
from workers import SPIN_DOWN_SECONDS, conditions, fair_environment, own_process
from workloads import synthetic

import seraplot as sp

BUDGET_SECONDS = 0.15
TURNS = 3
# Columns and components: the numbers of rows in a call.
DENSE_CALLS = {(768, 256): (1, 8, 32, 128, 400), (1_536, 512): (128,)}
DOCUMENTS, TOPICS, SPARSE_ROWS = Source("wordnet_tfidf", (1, "float32", 3)), 256, (1, 32)
SPARSE_TARGET = 1 / 3
SNAPSHOTS, SNAPSHOTS_TARGET = Source("snapshots", (200, 20_000)), 1.5


def compare(name, ours, peer, theirs, target=1):
    """The two take turns, because a shared machine is slow for a while at a time."""
    times = []
    for call in TURNS * [ours, theirs]:
        time.sleep(SPIN_DOWN_SECONDS)
        times.append(best_time(call, BUDGET_SECONDS, at_least=2))
    our_time, their_time = min(times[::2]), min(times[1::2])
    ratio = their_time / our_time
    cells = f"{1e6 * our_time:,.1f}", peer, f"{1e6 * their_time:,.1f}", f"{ratio:.2f}x"
    print_row(name, *cells, against(ratio, round(target, 2)))


def by_hand(x, mean, W):
    return (x - mean) @ W


def dense_rows():
    for (p, k), counts in DENSE_CALLS.items():
        X = synthetic(4_000, p, "float32").load()
        model = sp.PCA(k, n_jobs=1).fit(X)
        mean, W = model.mean_.astype(X.dtype), np.ascontiguousarray(model.components_.T, X.dtype)
        for x in (X[:count] for count in counts):
            name = f"`transform`, {len(x)} x {p:,} float32 to {k}, one thread"
            compare(name, partial(model.transform, x), "`(x - mean) @ W`", partial(by_hand, x, mean, W))


def sparse_rows():
    X = DOCUMENTS.load()
    model = sp.TruncatedSVD(TOPICS, n_jobs=1).fit(X)
    V = np.ascontiguousarray(model.components_.T, X.dtype)
    for x in (X[:count] for count in SPARSE_ROWS):
        name = f"`transform`, {x.shape[0]} x {x.shape[1]:,} sparse float32 to {TOPICS}, one thread"
        compare(name, partial(model.transform, x), "`row @ V`", partial(x.__matmul__, V), SPARSE_TARGET)


def gram_svd(W, k):
    """U, s and Vt of the tall one of W and its transpose."""
    import torch

    A = torch.from_numpy(W if W.shape[0] >= W.shape[1] else W.T)
    values, vectors = torch.linalg.eigh(A.T @ A)
    s, V = values[-k:].flip(0).sqrt(), vectors[:, -k:].flip(1)
    return A @ (V / s), s, V.T


def svds():
    X = SNAPSHOTS.load()
    name, thin = "thin SVD, 200 x 20,000 float64 snapshots", partial(np.linalg.svd, X, full_matrices=False)
    compare(name, partial(sp.svd, X), "NumPy", thin, SNAPSHOTS_TARGET)
    if find_spec("torch") is None:
        raise Unavailable("needs torch")
    weights = [Source("block_weight", (name,)).load() for name in BLOCK_WEIGHTS]

    def halve(svd):
        return [svd(W, min(W.shape) // 2) for W in weights]

    name = "`svd` of a GPT-2 block's four weights at half rank"
    compare(name, partial(halve, sp.svd), "Gram and `eigh` in torch", partial(halve, gram_svd))


# Each part, and its number of threads.
PARTS = {"rows": (dense_rows, 1), "sparse": (sparse_rows, 1), "svd": (svds, None)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--avx2", action="store_true", help="hold seraplot and every peer to AVX2")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    print_header("Call", "seraplot, µs", "Peer", "Its µs", "Ratio", "Target")
    for name in arguments.parts or PARTS:
        part, threads = PARTS[name]
        try:
            with own_process(fair_environment(threads, arguments.avx2)) as run:
                run(part)
        except Unavailable as reason:
            print_row(name, f"skipped: {reason}", "", "", "", "")
    print(f"\n{conditions(arguments.avx2)}.")


if __name__ == "__main__":
    main()
