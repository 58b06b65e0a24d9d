"""Check, without a clock, the steps that each input takes on each instruction set of this CPU.

python benches/routes.py [NAME ...] [--sets SET,...] [--times] [--record]
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

from matrices import EMBEDDINGS, TEXTS, Source, Unavailable
from measure import best_time
from report import milliseconds, print_header, print_row
from workers import fair_environment, own_process
from workloads import WORKLOADS, Workload

import seraplot as sp

RECORD = Path(__file__).with_suffix(".json")
BUDGET_SECONDS = 0.3
# The choice of a route may depend on the number of threads, and the record must not.
THREADS = 2


def family(name, source, ks):
    return [Workload(f"{name} k={k}", source, k) for k in ks]


def families():
    """Real inputs around those of the race. A check that one of them just fails shows as a cliff."""
    for text in TEXTS:
        for blocks in (1, 3, 6):
            # The default text goes unnamed, to share the race's file in the cache.
            source = Source("activations", (192, 128, blocks, *[text] * (text != "glosses")))
            yield from family(f"gpt2 {text} block {blocks}", source, (16, 64, 256, 0.9))
    yield from family("fashion", Source("fashion_mnist", ("float32",)), (10, 50, 200, 0.95))
    yield from family("patches", Source("photo_patches", (40_000, 16, "float32")), (10, 50, 200, 0.95))
    for name in EMBEDDINGS:
        yield from family(f"table {name}", Source("word_embeddings", (name,)), (32, 128, 0.9))


def route(workload, timed):
    """The steps, the passes and the seconds of `fit_transform`, whose route may differ from that of `fit`."""
    model = (sp.PCA if workload.centred else sp.TruncatedSVD)(workload.k, n_jobs=THREADS, device="cpu")
    call = partial(model.fit_transform, workload.load())
    call()
    seconds = best_time(call, BUDGET_SECONDS, at_least=2) if timed else None
    return ", ".join(model.report_.steps), model.report_.passes, seconds


def routes(instruction_set, workloads, timed):
    """Yields each workload's name and route."""
    with own_process(fair_environment() | {"SERAPLOT_SIMD": instruction_set}) as run:
        for workload in workloads:
            try:
                yield workload.name, *run(route, workload, timed)
            except Unavailable as reason:
                print_row(workload.name, f"skipped: {reason}", "", "", "")


def main():
    available, everything = sp._native.instruction_sets(), [*WORKLOADS, *families()]
    # Scalar code takes minutes, and is the widest set of no CPU that has a wheel.
    usual = ",".join(name for name in available if name != "scalar") or "scalar"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="names, or their beginnings; all by default")
    parser.add_argument("--sets", default=usual, help="instruction sets (default: %(default)s)")
    parser.add_argument("--times", action="store_true", help="time each input too")
    parser.add_argument("--record", action="store_true", help=f"write these steps into {RECORD.name}")
    arguments = parser.parse_args()
    if unknown := set(arguments.sets.split(",")) - set(available):
        parser.error(f"unknown set {', '.join(unknown)}: choose from {', '.join(available)}")
    chosen = [w for w in everything if w.name.startswith(tuple(arguments.names) or "")]
    if not chosen:
        parser.error(f"no such input: choose from {', '.join(w.name for w in everything)}")

    record, changes = json.loads(RECORD.read_text()) if RECORD.exists() else {}, 0
    for instruction_set in arguments.sets.split(","):
        known = record.get(instruction_set, {})
        print_header(f"Input, on {instruction_set}", "Steps", "Passes", "ms", "Recorded steps, if others")
        for name, steps, passes, seconds in routes(instruction_set, chosen, arguments.times):
            was = known.get(name, "none")
            print_row(name, steps, passes, milliseconds(seconds), f"CHANGED: {was}" * (was != steps))
            changes += was != steps
            known[name] = steps
        record[instruction_set] = {w.name: known[w.name] for w in everything if w.name in known}
    if arguments.record:
        RECORD.write_text(json.dumps(record, indent=1) + "\n")
    elif changes:
        sys.exit(f"\n{changes} routes differ from {RECORD.name}. If that is intended, run with --record.")


if __name__ == "__main__":
    main()
