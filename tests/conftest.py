import hashlib
import os

import numpy as np
import pytest

import seraplot as sp

pytest.register_assert_rewrite("reference", "subprocesses")


def pytest_addoption(parser):
    parser.addoption(
        "--standin", type=int, metavar="N", help="run one in N of the cases for the CUDA stand-in"
    )


def pytest_collection_modifyitems(config, items):
    if every := config.getoption("--standin"):
        if not sp.cuda_available():
            raise pytest.UsageError("the CUDA stand-in does not start, so its tests would only skip")
        # Each card gets a sample of its own, and a case stays in it when others are added.
        card = os.environ["STANDIN_SM"]
        items[:] = [item for item in items if _suits_standin(item) and _draw(card + item.nodeid) % every == 0]


def _draw(text):
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])


def _suits_standin(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    needs_gpu = "gpu" in item.fixturenames or parameters.get("device") == "cuda"
    # torch and CuPy need a real one, and torch cannot even be imported beside the stand-in's cuBLAS.
    return needs_gpu and item.path.name != "test_cuda_arrays.py" and parameters.get("library") != "torch"


@pytest.fixture
def gpu():
    if not sp.cuda_available():
        pytest.skip("no NVIDIA GPU, driver or CUDA libraries")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(params=[np.float32, np.float64], ids=["f32", "f64"])
def dtype(request):
    return request.param
