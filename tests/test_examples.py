"""Each example runs, and finds what it says it does."""

import runpy
import shutil
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= globals().keys()


def test_demo(capsys):
    run("demo")
    assert "4.7059  36.2%" in capsys.readouterr().out


def test_classification():
    found = run("classification")
    assert found["search"].score(found["X_test"], found["y_test"]) > 0.95


def test_monitoring(capsys):
    found = run("monitoring")
    pca, limits, periods = found["pca"], found["limits"], found["periods"]
    t2 = [np.mean(pca.hotelling_t2(X) > limits.t2) for X in periods.values()]
    q = [np.mean(pca.reconstruction_error(X) > limits.q) for X in periods.values()]
    assert (t2, q) == (pytest.approx([0, 1, 0], abs=0.03), pytest.approx([0, 0, 1], abs=0.03))
    assert "100% of the Q alarms point at pressure 7," in capsys.readouterr().out


def test_rotation():
    table = run("rotation")["table"]
    assert table.abs().idxmax().tolist() == ["flavanoids", "alcohol", "ash"]


def test_fertility():
    found = run("fertility")
    assert found["pca"].explained_variance_ratio_.sum() > 0.98
    assert 0.5 < found["filled"].min().min() < found["filled"].max().max() < 10


def test_genotypes():
    scores = run("genotypes")["scores"]
    poor, good = scores[:10].mean(axis=0), scores[10:100].mean(axis=0)
    assert np.linalg.norm(poor - good) < 0.2 * np.linalg.norm(good)


def test_gridded_field():
    found = run("gridded_field")
    # Without the weights, the many small cells at the pole would come first.
    assert abs(np.corrcoef(found["series"][:, 0], found["months"][:, 0])[0, 1]) > 0.99


def test_image_compression():
    assert run("image_compression")["error"] < 0.1
    with Image.open("compressed.png") as picture:
        assert picture.size == (4 * 640, 427)


def test_latent_semantics():
    found = run("latent_semantics")
    nearest = found["similarity"].argsort()[-3:]
    assert any("breakpoint" in found["documents"][i] for i in nearest)


def test_plots():
    matplotlib.use("agg")
    pyplot.close(run("plots")["figure"])
    with Image.open("plots.png") as picture:
        assert picture.size == (1200, 1200)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cargo"), reason="needs Linux and cargo")
def test_serving():
    pytest.importorskip("skl2onnx", exc_type=ImportError)
    found = run("serving")
    assert found["size"] > found["CAP"]
    assert found["model"].n_samples_ == found["SHARDS"] * found["ROWS"]
    for scores in found["scores"].values():
        assert scores.std(axis=0) == pytest.approx(1, abs=0.1)
        assert np.abs(scores - found["scores"]["Python"]).max() < 1e-4
