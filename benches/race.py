"""Race seraplot's `fit_transform` against its peers, under default settings.

python benches/race.py [WORKLOAD ...] [--only LIBRARY,...] [--avx2]
"""

import argparse
import math
import os
import statistics
from dataclasses import replace

import scipy.sparse
from accuracy import axis_error, decomposed, reference_spectrum
from matrices import Unavailable
from peers import MODULES, PEERS, SERAPLOT, Problem
from race_picture import publish
from report import against, megabytes, milliseconds, print_header, print_row, scientific
from workers import HAS_AVX512, MODES, Result, Turn, Workers, conditions, mode
from workloads import WORKLOADS

# For the geometric mean of the ratios, in each of MODES.
MEAN_TARGETS = (2, 3)
BUDGET_SECONDS = 0.5
LONGEST_REPEATED_SECONDS = 3.0
LONGEST_FIT_SECONDS = 30.0
# A first fit pays for page faults that later ones do not, so a peer is given up only when far behind.
ONE_RUN_BEYOND = 2
STOP_BEYOND = 3
SHORTEST_TIME_OUT_SECONDS = 2.0
# A shared machine is slow for seconds at a time, so the leaders of each side alternate for more turns.
FURTHER_TURNS = 3
LEADERS_WITHIN = 1.25
ITERATIVE_PEERS = {"torch pca_lowrank", "scipy propack", "statgpu randomized"}
GRAM_PEERS = {"numpy recipe", "scikit-learn covariance_eigh", "statgpu", "faiss"}


def race(workers, workload, contenders, budget=BUDGET_SECONDS, in_detail=True):
    """Results by name, for those of `contenders` that suit the workload.

    Unless `in_detail`, memory is not measured, nor the error of a peer or of a solver that `auto` beats.
    """
    X = decomposed(workload)
    reference = reference_spectrum(workload, X)
    by_share = isinstance(workload.k, float)
    problem = Problem(*X.shape, len(reference), scipy.sparse.issparse(X), workload.centred, by_share)
    results = {}
    best = {True: math.inf, False: math.inf}  # ours and the peers' are held only against their own side

    def run(contender, measures_memory):
        ours = contender.library == "seraplot"
        patience = min(max(ONE_RUN_BEYOND * best[ours], budget / 2), LONGEST_REPEATED_SECONDS)
        time_out = min(max(STOP_BEYOND * best[ours], SHORTEST_TIME_OUT_SECONDS), LONGEST_FIT_SECONDS)
        turn = Turn(budget, patience, time_out, measures_memory)
        result = workers.run(contender, workload, workload.k or problem.k, turn)
        best[ours] = min(best[ours], result.seconds or math.inf)
        return result

    contenders = [contender for contender in contenders if contender.enters(problem)]
    for contender in contenders:
        installed = contender.installed
        results[contender.name] = run(contender, in_detail) if installed else Result(note="not installed")
    for contender in (FURTHER_TURNS if in_detail else 1) * contenders:
        first, leader = results[contender.name], best[contender.library == "seraplot"]
        if first.seconds and (contender is SERAPLOT or first.seconds < LEADERS_WITHIN * leader):
            first.seconds = min(first.seconds, run(contender, False).seconds or math.inf)
    for contender in contenders:
        result = results[contender.name]
        if result.axes is None:
            continue
        is_ours = contender.library == "seraplot"
        if in_detail or (is_ours and result.seconds <= (results[SERAPLOT.name].seconds or math.inf)):
            result.error = axis_error(X, result.axes, reference, workload.centred)
    return results


def plausible_peers(workload):
    """The peers, less those whose method costs several times what another's does."""

    def can_win(peer, problem):
        order = min(problem.n, problem.p)
        if problem.sparse:
            return True
        if peer.name in ITERATIVE_PEERS:
            return problem.n < 10 * problem.p or order > 30 * problem.k
        if peer.name in GRAM_PEERS:
            return order < 3_000 or order < 20 * problem.k
        return peer.name != "scikit-learn arpack"  # PROPACK is the faster Lanczos code

    return [
        replace(peer, suits=lambda problem, peer=peer: peer.suits(problem) and can_win(peer, problem))
        for peer in PEERS
        # No variable holds oneDAL to AVX2.
        if not (workload.avx2 and HAS_AVX512 and peer.library == "intelex")
    ]


def fastest_peer(results):
    times = {peer.name: results[peer.name].seconds for peer in PEERS if peer.name in results}
    return min(filter(times.get, times), key=times.get, default=None)


def print_details(workload, results):
    fastest = results.get(fastest_peer(results))
    for name, result in results.items():
        ratio = f"{fastest.seconds / result.seconds:.2f}x" if fastest and result.seconds else ""
        print_row(
            workload.name,
            f"{name} ({result.solver})" if result.solver else name,
            result.note or milliseconds(result.seconds),
            ratio,
            scientific(result.error),
            megabytes(result.extra_bytes),
        )


def print_summary(outcomes, avx2):
    column, ratios = MODES.index(mode(avx2)), {}
    print_header(
        *("Workload", "seraplot, ms", "Fastest peer", "Its ms", "Ratio", "Target"),
        *("Error", "Its error", "Extra MB", "Its extra MB"),
    )
    for workload, results in outcomes.items():
        name = fastest_peer(results)
        ours, theirs = results.get(SERAPLOT.name, Result()), results.get(name, Result())
        ratio = theirs.seconds / ours.seconds if ours.seconds and theirs.seconds else None
        target = workload.targets[column]
        if ratio:
            ratios[workload.name] = ratio
        print_row(
            workload.name,
            ours.note or milliseconds(ours.seconds),
            name or "",
            milliseconds(theirs.seconds),
            f"{ratio:.1f}x" if ratio else "",
            against(ratio, target) if ratio else f"{target:g}x",
            scientific(ours.error),
            scientific(theirs.error),
            megabytes(ours.extra_bytes),
            megabytes(theirs.extra_bytes),
        )
    print(f"\n{conditions(avx2)}, with the targets of {mode(avx2)}.")
    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        verdict = against(mean, MEAN_TARGETS[column])
        print(f"Geometric mean over {len(ratios)} of {len(WORKLOADS)} workloads: {mean:.2f}x ({verdict}).")
        print(f"Worst: {worst}, {ratios[worst]:.2f}x.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help="names, or their beginnings; all by default")
    parser.add_argument("--only", default=",".join(MODULES), help="libraries (default: %(default)s)")
    parser.add_argument("--avx2", action="store_true", help="hold seraplot and every peer to AVX2")
    arguments = parser.parse_args()
    libraries = arguments.only.split(",")
    if unknown := set(libraries) - set(MODULES):
        parser.error(f"unknown library {', '.join(unknown)}: choose from {', '.join(MODULES)}")
    beginnings = tuple(arguments.workloads) or ""
    chosen = [replace(w, avx2=arguments.avx2) for w in WORKLOADS if w.name.startswith(beginnings)]
    if not chosen:
        parser.error(f"no such workload: choose from {', '.join(w.name for w in WORKLOADS)}")

    outcomes = {}
    print_header("Workload", "Library", "ms", "Speed against the fastest peer", "Error", "Extra MB of fit")
    with Workers() as workers:
        for workload in chosen:
            contenders = [one for one in [SERAPLOT, *plausible_peers(workload)] if one.library in libraries]
            try:
                outcomes[workload] = race(workers, workload, contenders)
            except Unavailable as reason:
                print_row(workload.name, f"skipped: {reason}", "", "", "", "")
            else:
                print_details(workload, outcomes[workload])
            workers.retire("seraplot")  # buffers kept from one fit must not hide the memory of the next
    print_summary(outcomes, arguments.avx2)
    # Only ratios from one whole run, with the same instructions for all, are fit to publish.
    is_even = arguments.avx2 or "SERAPLOT_SIMD" not in os.environ
    if is_even and not arguments.workloads and set(libraries) == set(MODULES):
        publish(outcomes, mode(arguments.avx2), conditions(arguments.avx2))


if __name__ == "__main__":
    main()
