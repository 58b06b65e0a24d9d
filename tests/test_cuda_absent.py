"""What holds for the CUDA backend on a machine without a GPU."""

import importlib.util

import pytest
from reference import decaying
from subprocesses import run_python

import seraplot as sp
from seraplot import _native


def test_every_kernel_compiles():
    if not importlib.util.find_spec("nvidia"):
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc cuda-pathfinder")
    assert _native.compile_cuda_kernels() > 40


def test_without_a_gpu_cuda_is_an_error_that_says_what_is_missing():
    available, messages = run_python(
        """
        messages = []
        for device in ("cuda", "cuda:0", "torch"):
            try:
                sp.PCA(1, device=device).fit(np.eye(3))
            except RuntimeError as error:
                messages.append(str(error))
        report([sp.cuda_available(), messages])
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    assert available is False
    assert len(messages) == 3
    assert all("CUDA is not available" in message and "driver" in message for message in messages)


def test_a_model_stored_with_a_gpu_runs_without_one_and_says_so():
    same, heard, refused = run_python(
        """
        import pickle, warnings

        X = np.random.default_rng(0).standard_normal((30, 4))
        model = sp.PCA(2).fit(X)
        expected = model.transform(X)
        loaded = pickle.loads(pickle.dumps(model.set_params(device="cuda")))
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            same = np.array_equal(loaded.transform(X), expected)
        stream = pickle.loads(pickle.dumps(sp.IncrementalPCA().fit(X).set_params(device="cuda")))
        refused = 0
        for call in (loaded.fit, model.transform, stream.partial_fit):
            try:
                call(X)
            except RuntimeError:
                refused += 1
        report([same, [str(warning.message) for warning in heard], refused])
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    assert same
    assert heard == ["this model was stored with device='cuda'; with no GPU here it runs on the CPU"]
    assert refused == 3


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:1.5", "torch:0", 0, None])
def test_names_that_are_no_device(name):
    with pytest.raises(ValueError, match="device must be"):
        sp.PCA(1, device=name).fit(decaying(10, 3))
