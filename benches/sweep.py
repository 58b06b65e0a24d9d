"""Look for slow corners: seraplot against the fastest peer, and `auto` against our other solvers.

python benches/sweep.py [PART_OF_A_CELL_NAME ...] [--reuse-peers]
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from floor import floor_seconds
from matrices import CACHE, Unavailable
from peers import OUR_SOLVERS, SERAPLOT
from race import fastest_peer, plausible_peers, race
from report import milliseconds, print_header, print_row, scientific
from sweep_cells import CELLS
from workers import Workers

BUDGET_SECONDS = 0.15
GOAL = 2.0
AUTO_SLACK = 1.25
FLOOR_SLACK = 1.2
PEER_TIMES = CACHE / "sweep-peers.json"
PICTURE = Path(__file__).parent.parent / "docs" / "sweep.png"
# These run the recipe's method on the same BLAS, with copies and checks on top.
OUTRUN_PEERS = {"statgpu"}


def promised_error(result):
    return 1e-4 if result.axes.dtype == "float32" else 1e-7


def auto_overhead(results):
    """The time of `auto` over that of our fastest solver whose answer is as good as promised."""
    auto = results[SERAPLOT.name]
    others = [results[solver.name] for solver in OUR_SOLVERS if solver.name in results]
    times = [
        other.seconds for other in others if other.error is not None and other.error <= promised_error(other)
    ]
    return auto.seconds / min([auto.seconds, *times])


def solver_time(results, solver):
    result = results.get(solver.name)
    if result is None or result.seconds is None:
        return result.note if result else ""
    return milliseconds(result.seconds) + " (inexact)" * ((result.error or 0) > promised_error(result))


@dataclass(frozen=True)
class Standing:
    ratio: float  # the fastest peer's time over ours
    over_floor: float

    @property
    def is_met(self):
        return self.ratio >= GOAL or (self.ratio >= 1 and self.over_floor <= FLOOR_SLACK)


def print_cell(cell, results, peer, peer_seconds):
    """Returns the cell's standing, or None if either side has no time."""
    auto = results[SERAPLOT.name]
    floor = standing = None
    if auto.seconds and peer_seconds:
        floor = floor_seconds(cell, cell.source.load(), len(auto.axes))
        standing = Standing(peer_seconds / auto.seconds, auto.seconds / floor)
    overhead = auto_overhead(results) if auto.seconds else None
    print_row(
        cell.name,
        auto.note or milliseconds(auto.seconds),
        auto.solver or "",
        scientific(auto.error),
        *(solver_time(results, solver) for solver in OUR_SOLVERS),
        f"{overhead:.2f}{' MISSED' * (overhead > AUTO_SLACK)}" if overhead else "",
        peer or "",
        milliseconds(peer_seconds),
        f"{standing.ratio:.1f}x{' MISSED' * (not standing.is_met)}" if standing else "",
        milliseconds(floor),
        f"{standing.over_floor:.1f}" if standing else "",
    )
    return standing


def draw(standings, path):
    from matplotlib.figure import Figure

    names = sorted(standings, key=lambda name: standings[name].ratio)
    values = [standings[name].ratio for name in names]
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(names)), layout="constrained")
    ax = figure.subplots()
    colours = ["#2a6fb0" if standings[name].is_met else "#d1600f" for name in names]
    bars = ax.barh(names, [value - 1 for value in values], left=1, color=colours)
    labels = [f"{standings[name].ratio:.1f}x ({standings[name].over_floor:.1f})" for name in names]
    ax.bar_label(bars, [f"{labels[0]}, the worst cell", *labels[1:]], padding=3, fontsize=8)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.axvline(GOAL, color="grey", linewidth=0.8, linestyle="--")
    ax.set_xscale("log", base=2)
    ax.set_xlim(min(0.9, values[0] / 4 if values[0] < 1 else 1), 1.5 * max(GOAL, values[-1]))
    ax.set_ylim(len(names) - 0.3, -0.7)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_xlabel(f"Speed against the fastest peer (in brackets: time over the floor). Dashed: {GOAL:g}x")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="run the cells whose name holds any of these")
    parser.add_argument("--reuse-peers", action="store_true", help="for tuning: keep the peers' last times")
    arguments = parser.parse_args()
    cells = [cell for cell in CELLS if any(part in cell.name for part in arguments.parts or [""])]
    if not cells:
        parser.error("no such cell: choose from\n" + "\n".join(cell.name for cell in CELLS))

    peer_times = json.loads(PEER_TIMES.read_text()) if PEER_TIMES.exists() else {}
    standings = {}
    print_header(
        *("Cell", "auto, ms", "Solver", "Error", "covariance, ms", "krylov, ms"),
        *("auto over our best", "Fastest peer", "Its ms", "Ratio", "Floor, ms", "auto over the floor"),
    )
    with Workers() as workers:
        for cell in cells:
            peers = [peer for peer in plausible_peers(cell) if peer.name not in OUTRUN_PEERS]
            if arguments.reuse_peers and cell.name in peer_times:
                peers = []
            try:
                results = race(
                    workers, cell, [SERAPLOT, *OUR_SOLVERS, *peers], BUDGET_SECONDS, in_detail=False
                )
            except Unavailable as reason:
                print_row(cell.name, f"skipped: {reason}", *[""] * 10)
                continue
            if peer := fastest_peer(results):
                peer_times[cell.name] = peer, results[peer].seconds
                PEER_TIMES.write_text(json.dumps(peer_times, indent=1))
            if standing := print_cell(cell, results, *peer_times.get(cell.name, (None, None))):
                standings[cell.name] = standing

    if standings:
        worst = min(standings, key=lambda name: standings[name].ratio)
        met = sum(standing.is_met for standing in standings.values())
        print(f"\n{met} of {len(standings)} cells reach {GOAL:g}x or {FLOOR_SLACK:g} times their floor.")
        print(f"Worst: {worst}, {standings[worst].ratio:.2f}x.")
    # Only ratios from one whole run are fit to publish.
    if standings and not arguments.parts and not arguments.reuse_peers:
        draw(standings, PICTURE)


if __name__ == "__main__":
    main()
