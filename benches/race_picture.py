"""Draw speed beside error, from the results that the last whole run of race.py in each mode saved.

python benches/race_picture.py
"""

import json
import statistics
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
RESULTS, PICTURE = DOCS / "race.json", DOCS / "race.png"
OURS, DEFAULT_PEER = "seraplot", "scikit-learn"
STYLES = {
    "seraplot": {"marker": "o", "color": "#2a6fb0", "zorder": 3},
    "fastest other library or solver": {"marker": "D", "color": "#d1600f", "markersize": 5},
    "scikit-learn, default": {"marker": "s", "color": "#444444", "markersize": 8, "fillstyle": "none"},
}
# A logarithmic axis has no 0, and float64 resolves nothing smaller.
LEAST_ERROR = 1e-16


def to_entry(workload, results):
    """What is saved of one workload. A contender that gave no time is left out."""
    rows, columns = workload.source.load().shape
    timed = {name: result for name, result in results.items() if result.seconds}
    return {
        "label": f"{workload.name}, {rows:,} × {columns:,}",
        "seconds": {name: result.seconds for name, result in timed.items()},
        "errors": {name: result.error for name, result in timed.items() if result.error is not None},
    }


def fastest_other(seconds):
    return min(seconds.keys() - {OURS}, key=seconds.get)


def lead(entry):
    return entry["seconds"][fastest_other(entry["seconds"])] / entry["seconds"][OURS]


def raced(run):
    return [entry for entry in run["entries"] if OURS in entry["seconds"] and len(entry["seconds"]) > 1]


def draw(runs, path):
    """A panel of times for each mode, and one of each library's worst error in any mode."""
    from matplotlib.figure import Figure

    entries = sorted((entry for run in runs.values() for entry in raced(run)), key=lead)
    labels = list(dict.fromkeys(entry["label"] for entry in entries))
    figure = Figure(figsize=(5 + 3 * len(runs), 1.6 + 0.19 * len(labels)), layout="constrained")
    *panels, errors = figure.subplots(1, len(runs) + 1, sharey=True)
    worst = {}
    for times, run in zip(panels, runs.values(), strict=True):
        for entry in raced(run):
            seconds, row = entry["seconds"], labels.index(entry["label"])
            for label, name in zip(STYLES, (OURS, fastest_other(seconds), DEFAULT_PEER), strict=True):
                if name in seconds:
                    times.plot(seconds[name] / seconds[OURS], row, ls="none", label=label, **STYLES[label])
                if name in entry["errors"]:
                    worst[row, label] = max(entry["errors"][name], worst.get((row, label), LEAST_ERROR))
        mean = statistics.geometric_mean(map(lead, raced(run)))
        times.set_title(f"{run['conditions']}\nGeometric mean of the lead: {mean:.1f}x", fontsize=8)
        if times is not panels[0]:
            times.sharex(panels[0])
        times.set_xscale("log", base=2)
        times.xaxis.set_major_formatter("{x:g}x")
        times.set_xlabel("Time of fit_transform over seraplot's")
    for (row, label), error in worst.items():
        errors.plot(error, row, ls="none", **STYLES[label])

    panels[0].set_yticks(range(len(labels)), labels, fontsize=8)
    errors.set_xscale("log")
    errors.set_xlabel("Worst relative error of a variance")
    for ax in (*panels, errors):
        ax.grid(color="#e6e6e6")
        ax.tick_params(axis="x", labelsize=9)
        ax.tick_params(axis="y", length=0)
        ax.spines[["top", "right", "left"]].set_visible(False)
    handles = {line.get_label(): line for line in panels[0].lines}
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def saved_runs():
    """By mode. A file in any other form counts as empty."""
    runs = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    return runs if isinstance(runs, dict) else {}


def publish(outcomes, mode, conditions):
    entries = [to_entry(workload, results) for workload, results in outcomes.items()]
    runs = dict(sorted((saved_runs() | {mode: {"conditions": conditions, "entries": entries}}).items()))
    RESULTS.write_text(json.dumps(runs, indent=1) + "\n")
    draw(runs, PICTURE)


if __name__ == "__main__":
    draw(saved_runs() or sys.exit("no results yet: run benches/race.py"), PICTURE)
