"""Stores one model of each kind as a pickle and as a file. Run it once, when a format version is raised.

Use the oldest NumPy: its pickles load in every later one, but those of NumPy 2 do not load in it.
"""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import seraplot as sp
from seraplot import _native
from seraplot._estimator import FORMAT_VERSION

COLUMNS = ["height", "width", "depth", "mass", "age"]
# The second batch is too small to be summarized at once, so the oldest formats hold its rows.
FIRST_BATCH, ROWS_SEEN = 1500, 1510
HALFLIFE = 400


def rows():
    # Unlike Generator, RandomState gives the same numbers in every version of NumPy.
    random = np.random.RandomState(0)
    return random.standard_normal((3000, 5)) @ random.standard_normal((5, 5)) * [1, 2, 3, 4, 5] + 10


def models():
    X = rows()
    yield "pca", sp.PCA(3, whiten=True, scale=True).fit(pd.DataFrame(X, columns=COLUMNS))
    yield "truncated_svd", sp.TruncatedSVD(3).fit(X)
    for solver in ("auto", "covariance", "full"):
        model = sp.IncrementalPCA(3, svd_solver=solver).fit(X[:FIRST_BATCH])
        yield f"incremental_{solver}", model.partial_fit(X[FIRST_BATCH:ROWS_SEEN])
    model = sp.IncrementalPCA(3, halflife=HALFLIFE).fit(X[:FIRST_BATCH])
    yield "incremental_halflife", model.partial_fit(X[FIRST_BATCH:ROWS_SEEN])


def write_pickles(folder):
    for name, model in models():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(model, protocol=4))


def write_files(folder):
    """Each model, and the scores that this release gives for the first rows."""
    for name, model in models():
        model.save(folder / f"{name}.safetensors")
        first = pd.DataFrame(rows()[:20], columns=getattr(model, "feature_names_in_", None))
        np.savetxt(folder / f"{name}.txt", model.transform(first))


def file_version():
    with tempfile.TemporaryDirectory() as folder:
        sp.PCA().fit(rows()).save(path := f"{folder}/model")
        document, _ = _native.load_model(path)
    return json.loads(document)["format_version"]


if __name__ == "__main__":
    tests = Path(__file__).parent.parent
    writers = {f"pickles/format{FORMAT_VERSION}": write_pickles, f"saved/format{file_version()}": write_files}
    for name, write in writers.items():
        # A released format's files must never change.
        if (folder := tests / name).exists():
            print(f"kept {name}")
        else:
            with tempfile.TemporaryDirectory() as draft:
                write(Path(draft))
                shutil.copytree(draft, folder)
