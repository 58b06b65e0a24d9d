"""Hold `auto` against the quicker of covariance and Krylov, on shapes that nothing was tuned to.

python benches/random_shapes.py [SEED]
"""

import sys

import numpy as np
from matrices import SPECTRA, synthetic
from measure import best_time
from report import milliseconds, print_header, print_row
from sweep import AUTO_SLACK

import seraplot as sp

SHAPES = 120
BUDGET_SECONDS = 0.05
TURNS = 2
SOLVERS = ["auto", "covariance", "krylov"]
# A solver that is this many times behind `auto` gets no second turn.
HOPELESS = 1.5


def log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_case(rng):
    short = log_uniform(rng, 100, 3_000)
    long = log_uniform(rng, short, 20_000_000 / short)
    shape = (long, short) if rng.random() < 2 / 3 else (short, long)
    k = log_uniform(rng, 1, short / 8)
    return shape, str(rng.choice(["float32", "float64"])), str(rng.choice(list(SPECTRA))), k


def time_solvers(X, k):
    """Seconds by solver. They take turns, because a shared machine is slow for a while at a time."""
    times = {}
    for solver in TURNS * SOLVERS:
        if solver not in times or times[solver] < HOPELESS * times["auto"]:
            model = sp.PCA(k, svd_solver=solver)
            seconds = best_time(lambda model=model: model.fit_transform(X), BUDGET_SECONDS)
            times[solver] = min(seconds, times.get(solver, np.inf))
    return times


def main(seed=0):
    rng, overheads = np.random.default_rng(int(seed)), []
    print_header("Missed", "Steps", *(f"{solver}, ms" for solver in SOLVERS), "auto over our best")
    for _ in range(SHAPES):
        (n, p), dtype, spectrum, k = random_case(rng)
        X = synthetic(n, p, dtype, spectrum)
        times = time_solvers(X, k)
        overheads.append(times["auto"] / min(times.values()))
        if overheads[-1] > AUTO_SLACK:
            steps = ", ".join(sp.PCA(k).fit(X).report_.steps)
            cells = map(milliseconds, times.values())
            print_row(f"{n}x{p} {dtype} {spectrum} k={k}", steps, *cells, f"{overheads[-1]:.2f}")
    met = sum(overhead <= AUTO_SLACK for overhead in overheads)
    print(f"\n{met} of {SHAPES} are within {AUTO_SLACK}x. Worst: {max(overheads):.2f}x.")


if __name__ == "__main__":
    main(*sys.argv[1:])
