"""Draw speed beside error, from the results that the last whole run of race.py saved.

python benches/race_picture.py
"""

import json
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


def draw(entries, path):
    from matplotlib.figure import Figure

    def lead(seconds):
        return seconds[fastest_other(seconds)] / seconds[OURS]

    raced = [entry for entry in entries if OURS in entry["seconds"] and len(entry["seconds"]) > 1]
    raced.sort(key=lambda entry: lead(entry["seconds"]))
    figure = Figure(figsize=(9, 1.1 + 0.19 * len(raced)), layout="constrained")
    times, errors = figure.subplots(1, 2, sharey=True)
    for row, entry in enumerate(raced):
        seconds = entry["seconds"]
        for label, name in zip(STYLES, (OURS, fastest_other(seconds), DEFAULT_PEER), strict=True):
            style = STYLES[label] | {"linestyle": "none", "label": label}
            if name in seconds:
                times.plot(seconds[name] / seconds[OURS], row, **style)
            if name in entry["errors"]:
                errors.plot(max(entry["errors"][name], LEAST_ERROR), row, **style)

    times.set_yticks(range(len(raced)), [entry["label"] for entry in raced], fontsize=8)
    times.set_xscale("log", base=2)
    times.xaxis.set_major_formatter("{x:g}x")
    times.set_xlabel("Time of fit_transform, relative to seraplot")
    errors.set_xscale("log")
    errors.set_xlabel("Worst relative error of a variance")
    for ax in (times, errors):
        ax.grid(color="#e6e6e6")
        ax.tick_params(axis="x", labelsize=9)
        ax.tick_params(axis="y", length=0)
        ax.spines[["top", "right", "left"]].set_visible(False)
    handles = {line.get_label(): line for line in times.lines}
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def publish(outcomes):
    entries = [to_entry(workload, results) for workload, results in outcomes.items()]
    RESULTS.write_text(json.dumps(entries, indent=1) + "\n")
    draw(entries, PICTURE)


if __name__ == "__main__":
    draw(json.loads(RESULTS.read_text()), PICTURE)
