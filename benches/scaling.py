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
MOST_THREADS = 64
WORK_LIMIT = 1.3
# Memory may be this many times that of two threads, and these bytes more for each thread.
MEMORY_FACTOR = 1.5
MEMORY_PER_THREAD = 2e6


@dataclass(frozen=True)
class Projection:
    """A call whose tasks ran in turn on one thread."""

    elapsed: float  # which is the total work
    jobs: list  # each with its site in the source, its start, its work and its span on the workers

    @classmethod
    def of(cls, call):
        start = time.perf_counter()
        jobs = sp._native.time_jobs(call)
        return cls(time.perf_counter() - start, jobs)

    @property
    def serial(self):
        return self.elapsed - sum(job["work"] for job in self.jobs)

    @property
    def seconds(self):
        return self.serial + sum(job["span"] for job in self.jobs)


def fitter(workload, X, threads):
    kind = sp.PCA if workload.centred else sp.TruncatedSVD
    return lambda: kind(workload.k, n_jobs=threads, device="cpu").fit_transform(X)


def project(call, repeats):
    return min((Projection.of(call) for _ in range(repeats)), key=lambda projection: projection.seconds)


def memory(workload, threads):
    """The extra bytes of a fit in which every worker has its own scratch space. It needs a new process."""
    X = workload.load()
    kind = sp.PCA if workload.centred else sp.TruncatedSVD
    model = kind(workload.k, n_jobs=threads, device="cpu")
    return peak_growth(lambda: Projection.of(lambda: model.fit(X)))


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
        projection = project(fitter(workload, X, threads), repeats)
        cells.append(f"{one / projection.seconds:.1f}x ({against(one / projection.seconds, target)})")
    work = projection.elapsed / one
    cells.append(f"{work:.2f}x ({WORK_LIMIT}x {'met' if work <= WORK_LIMIT else 'MISSED'})")
    print_row(workload.name, milliseconds(one), *cells, *memory_cells(workload))


def print_profile(workload, threads, repeats):
    """Where the projected time goes. Serial time is listed with the job that follows it."""
    projection = project(fitter(workload, workload.load(), threads), repeats)
    sites, end = defaultdict(lambda: defaultdict(float)), 0.0
    for job in projection.jobs:
        parts = {"jobs": 1, "serial": job["start"] - end, "span": job["span"], "work": job["work"]}
        for name, value in parts.items():
            sites[job["site"]][name] += value
        end = job["start"] + job["work"]
    sites["the end"]["serial"] = projection.elapsed - end
    title = f"{workload.name}: {milliseconds(projection.seconds)} ms on {threads} threads"
    print_header(title, "Jobs", "Serial before, ms", "Span, ms", "Work, ms")
    for site, sums in sorted(sites.items(), key=lambda item: -item[1]["serial"] - item[1]["span"]):
        print_row(site, int(sums["jobs"]), *(milliseconds(sums[part]) for part in ("serial", "span", "work")))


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
