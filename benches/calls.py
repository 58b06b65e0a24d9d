"""Time the calls other than a plain fit against scikit-learn, on 50,000 x 768 float32 with k = 64.

python benches/calls.py
"""

import importlib
import json
import subprocess
import sys
from functools import partial

import numpy as np
from measure import best_time
from report import against, milliseconds, print_header, print_row
from workers import fair_environment
from workloads import BIGRAMS, synthetic

BUDGET_SECONDS = 1.0
FIRST_FIT = "import numpy; from {} import PCA; PCA(5).fit(numpy.random.rand(400, 20))"
TARGETS = {
    "`transform`, one row": 10,
    "`transform`, all rows": 1.5,
    "`inverse_transform`, all rows": 1.5,
    "`score_samples`, all rows": 4,
    "`fit` to 90% of the variance, 768 x 50,000": 10,
    "start Python, import, fit 400 x 20": 4,
    "`TruncatedSVD.transform`, all rows of float32 TF-IDF, k = 100": 2,
    "thin SVD, 1,500 x 1,000 float64, against NumPy": 2,
}


def time_calls(module):
    """Seconds for each entry of TARGETS."""
    library = importlib.import_module(module)
    PCA = library.PCA
    X, wide = synthetic(50_000, 768, "float32").load(), synthetic(768, 50_000, "float32").load()
    model = PCA(64).fit(X)
    row, scores = X[:1], model.transform(X)
    text = BIGRAMS.load()
    topics = library.TruncatedSVD(100).fit(text)
    block = synthetic(1_500, 1_000, "float64").load()
    svd = library.svd if module == "seraplot" else partial(np.linalg.svd, full_matrices=False)
    calls = [
        lambda: model.transform(row),
        lambda: model.transform(X),
        lambda: model.inverse_transform(scores),
        lambda: model.score_samples(X),
        lambda: PCA(0.9).fit(wide),
        lambda: subprocess.run([sys.executable, "-c", FIRST_FIT.format(module)], check=True),
        lambda: topics.transform(text),
        lambda: svd(block),
    ]
    return [best_time(call, BUDGET_SECONDS, at_least=2) for call in calls]


def in_own_process(module):
    command = [sys.executable, __file__, module]
    return json.loads(subprocess.check_output(command, env=fair_environment()))


def main():
    ours, theirs = in_own_process("seraplot"), in_own_process("sklearn.decomposition")
    print_header("Call", "seraplot, ms", "scikit-learn, ms", "Ratio", "Target")
    for (call, target), our_time, their_time in zip(TARGETS.items(), ours, theirs, strict=True):
        ratio = their_time / our_time
        print_row(
            call, milliseconds(our_time), milliseconds(their_time), f"{ratio:.1f}x", against(ratio, target)
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(time_calls(sys.argv[1])))
    else:
        main()
