"""Time and score the rules for k. Time stacks against NumPy's batched eigh, and varimax against xeofs.

python benches/analysis.py
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
from measure import best_time
from numpy.lib.stride_tricks import sliding_window_view
from report import against, milliseconds, print_header, print_row

import seraplot as sp

BUDGET_SECONDS = 0.5
STACK_TARGET = 8
ROTATION_TARGET = 5
CHOICE_SECONDS = 0.03


def stacks(rng):
    """Each stack with its name, and whether the target applies to it."""
    patches = rng.standard_normal((100_000, 30, 3))
    yield "100,000 x 30 x 3", patches, True
    yield "5,000 x 200 x 20", rng.standard_normal((5_000, 200, 20)), True
    yield "100,000 x 30 x 3, float32", patches.astype(np.float32), False
    yield "100,000 x 30 x 3, exactly flat", patches[..., :2] @ rng.standard_normal((100_000, 2, 3)), False
    windows = sliding_window_view(rng.standard_normal((20_059, 10)), 60, axis=0).transpose(0, 2, 1)
    yield "20,000 rolling windows of 60 x 10", windows, False
    yield "2,000 x 12 x 100", rng.standard_normal((2_000, 12, 100)), False
    yield "300 x 500 x 64", rng.standard_normal((300, 500, 64)), False


def batched_eigh(X, k):
    """The axes, from the Gram matrix of the short side."""
    centred = X - X.mean(axis=1, keepdims=True)
    transposed = centred.transpose(0, 2, 1)
    if X.shape[1] >= X.shape[2]:
        return np.linalg.eigh(transposed @ centred)[1][..., -k:]
    values, vectors = np.linalg.eigh(centred @ transposed)
    return transposed @ vectors[..., -k:] / np.sqrt(values[:, None, -k:])


def field(rng):
    """200 maps of 150 x 300 cells, made of ten overlapping bumps and noise."""
    cells = np.indices((150, 300)).reshape(2, -1).T
    centres = rng.uniform(0, [150, 300], (10, 1, 2))
    bumps = np.exp(-np.square(cells - centres).sum(axis=2) / (2 * 30**2))
    return rng.standard_normal((200, 10)) @ bumps + 0.1 * rng.standard_normal((200, len(cells)))


def xeofs_varimax(maps):
    import xarray
    import xeofs

    coordinates = {"time": np.arange(maps.shape[0]), "cell": np.arange(maps.shape[1])}
    model = xeofs.single.EOF(n_modes=10).fit(xarray.DataArray(maps, coordinates), dim="time")
    return lambda: xeofs.single.EOFRotator(n_modes=10).fit(model)


def race(name, ours, peer, theirs, target):
    our_time, their_time = (best_time(call, BUDGET_SECONDS, at_least=2) for call in (ours, theirs))
    ratio = their_time / our_time
    verdict = against(ratio, target) if target else ""
    print_row(name, milliseconds(our_time), peer, milliseconds(their_time), f"{ratio:.1f}x", verdict)


def planted(seed, n, p, is_noise_equal=True):
    """Five factors, and noise whose deviation is 1 or runs from 0.5 to 1.5 across the columns."""
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, 5)) @ rng.standard_normal((5, p))
    return signal + (1 if is_noise_equal else np.linspace(0.5, 1.5, p)) * rng.standard_normal((n, p))


def choosing_k():
    print_header("Rule, 2,000 x 50", "ms", "Target")
    for rule in ("parallel", "cv"):
        seconds = best_time(partial(sp.PCA(rule, scale=True).fit, planted(0, 2000, 50)), BUDGET_SECONDS)
        verdict = "met" if seconds < CHOICE_SECONDS else "MISSED"
        print_row(f'`"{rule}"`', milliseconds(seconds), f"{1e3 * CHOICE_SECONDS:g} ms {verdict}")
    print_header("Shape", "Noise", '`"parallel"`', '`"cv"`', '`"mle"`')
    for n, p in ((400, 40), (2000, 50), (60, 300)):
        for noise in ("equal", "equal, then scaled", "unequal", "unequal, then scaled"):
            tables = [planted(seed, n, p, noise.startswith("equal")) for seed in range(20)]
            models = [sp.PCA(rule, scale=noise.endswith("scaled")) for rule in ("parallel", "cv", "mle")]
            hits = [sum(model.fit(X).n_components_ == 5 for X in tables) for model in models[: 2 + (n >= p)]]
            print_row(f"{n:,} × {p}", noise, *hits, *[""] * (n < p))


def main():
    choosing_k()
    rng = np.random.default_rng(0)
    print_header("Call", "seraplot, ms", "Peer", "Peer, ms", "Ratio", "Target")
    for name, X, has_target in stacks(rng):
        ours, theirs = partial(sp.batch_pca, X, 3), partial(batched_eigh, X, 3)
        race(f"`batch_pca`, {name}", ours, "NumPy", theirs, STACK_TARGET if has_target else None)
    if find_spec("xeofs") is None:
        print("\nxeofs is not installed, so varimax was not timed.")
        return
    maps = field(rng)
    ours = sp.PCA(10).fit(maps).rotate
    race("varimax, ten modes of 45,000 cells", ours, "xeofs", xeofs_varimax(maps), ROTATION_TARGET)


if __name__ == "__main__":
    main()
