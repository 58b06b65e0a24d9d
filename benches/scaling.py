"""How `fit_transform` gains from threads: measured as far as the machine has cores, and projected beyond.

python benches/scaling.py [WORKLOAD ...] [--profile THREADS]
"""

import argparse
import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from matrices import Unavailable
from measure import best_time, peak_growth
from report import against, megabytes, milliseconds, print_header, print_row
from workloads import WORKLOADS

import seraplot as sp

NAMES = ["narrow", "tall", "images", "wide", "square", "spectrum", "text-csr", "cells-csr"]
# The speed-up to reach on each number of threads. A full spectrum is mostly the eigensolver's work.
TARGETS = defaultdict(lambda: {16: 12, 64: 24}, spectrum={16: 9, 64: 12})
PARTS = ["serial", "span", "work"]
MOST_THREADS = 64
WORK_LIMIT = 1.3
# Memory may be this many times that of two threads, and these bytes more for each thread.
MEMORY_FACTOR = 1.5
MEMORY_PER_THREAD = 2e6


@dataclass(frozen=True)
class Step:
    """A job and the serial time before it, in seconds."""

    site: str
    serial: float
    span: float = 0.0  # the time of the worker that finishes last
    work: float = 0.0  # the time of all workers


def time_steps(call):
    """The steps of a call whose tasks run in turn on one thread."""
    results, steps, end = [], [], 0.0

    def timed():
        start = time.perf_counter()
        results.extend([call(), time.perf_counter() - start])

    for job in sp._native.time_jobs(timed):
        steps.append(Step(job["site"], job["start"] - end, job["span"], job["work"]))
        end = job["end"]
    return [*steps, Step("the end", results[-1] - end)]


def project(call, repeats):
    """Each step at its best. One interruption would otherwise count as if all workers had waited for it."""
    return [
        Step(same[0].site, *(min(getattr(step, part) for step in same) for part in PARTS))
        for same in zip(*(time_steps(call) for _ in range(repeats)), strict=True)
    ]


def projected_seconds(steps):
    return sum(step.serial + step.span for step in steps)


def fitter(workload, X, threads):
    kind = sp.PCA if workload.centred else sp.TruncatedSVD
    return lambda: kind(workload.k, n_jobs=threads, device="cpu").fit_transform(X)


def memory(workload, threads):
    """The extra bytes of a fit in which every worker has its own scratch space. It needs a new process."""
    X = workload.load()
    kind = sp.PCA if workload.centred else sp.TruncatedSVD
    model = kind(workload.k, n_jobs=threads, device="cpu")
    return peak_growth(lambda: time_steps(lambda: model.fit(X)))


def memory_cells(workload):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        two, most = pool.map(memory, [workload] * 2, [2, MOST_THREADS])
    if two is None:
        return "", ""
    limit = MEMORY_FACTOR * two + MEMORY_PER_THREAD * MOST_THREADS
    return megabytes(two), f"{megabytes(most)} ({megabytes(limit)} {'met' if most <= limit else 'MISSED'})"


def print_scaling(workload, measured, repeats):
    X = workload.load()
    one, *times = (best_time(fitter(workload, X, threads), 0, repeats) for threads in [1, *measured])
    cells = [f"{one / seconds:.1f}x" for seconds in times]
    for threads, target in TARGETS[workload.name].items():
        steps = project(fitter(workload, X, threads), repeats)
        speed_up = one / projected_seconds(steps)
        cells.append(f"{speed_up:.1f}x ({against(speed_up, target)})")
    work = sum(step.serial + step.work for step in steps) / one
    cells.append(f"{work:.2f}x ({WORK_LIMIT}x {'met' if work <= WORK_LIMIT else 'MISSED'})")
    print_row(workload.name, milliseconds(one), *cells, *memory_cells(workload))


def print_profile(workload, threads, repeats):
    """Where the projected time goes. Serial time is listed with the job that follows it."""
    steps, sites = project(fitter(workload, workload.load(), threads), repeats), defaultdict(list)
    for step in steps:
        sites[step.site].append(step)
    title = f"{workload.name}: {milliseconds(projected_seconds(steps))} ms on {threads} threads"
    print_header(title, "Jobs", "Serial before, ms", "Span, ms", "Work, ms")
    for site, own in sorted(sites.items(), key=lambda item: -projected_seconds(item[1])):
        print_row(site, len(own), *(milliseconds(sum(getattr(step, part) for step in own)) for part in PARTS))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help="names, or their beginnings; all by default")
    parser.add_argument("--profile", type=int, metavar="THREADS", help="show where the projected time goes")
    parser.add_argument("--repeats", type=int, default=5, help="runs of which the best counts")
    arguments = parser.parse_args()
    chosen = [w for w in WORKLOADS if w.name in NAMES and w.name.startswith(tuple(arguments.workloads) or "")]
    if not chosen:
        parser.error(f"no such workload: choose from {', '.join(NAMES)}")

    cores = sp._native.thread_count(-1)
    measured = sorted({min(2**power, cores) for power in range(1, 9)} - {1})
    if not arguments.profile:
        print_header(
            *("Workload", "One thread, ms", *(f"Measured on {threads}" for threads in measured)),
            *("Projected on 16", "Projected on 64", "Work on 64", "Extra MB on 2", "Extra MB on 64"),
        )
    for workload in chosen:
        try:
            if arguments.profile:
                print_profile(workload, arguments.profile, arguments.repeats)
            else:
                print_scaling(workload, measured, arguments.repeats)
        except Unavailable as reason:
            print_row(workload.name, f"skipped: {reason}")


if __name__ == "__main__":
    main()
