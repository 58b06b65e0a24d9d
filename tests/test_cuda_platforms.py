"""Drivers, toolkits and array libraries of many kinds, as the stand-in plays them."""

import os

import cuda_standin
import pytest
from cuda_standin import run_on_standin

pytestmark = pytest.mark.skipif(bool(cuda_standin.obstacle()), reason=str(cuda_standin.obstacle()))

FIT = """
    X = np.random.default_rng(0).standard_normal((60, 8))
    available = sp.cuda_available()
    try:
        scores = sp.PCA(3, device="cuda").fit_transform(X)
        report([available, bool(np.allclose(scores, sp.PCA(3).fit_transform(X)))])
    except RuntimeError as error:
        report([available, str(error)])
"""
WORKS = [True, True]


def test_arrays_that_are_still_being_computed_are_waited_for():
    errors = run_on_standin("""
        from cuda_standin.gpu import LateArray, LikeJax

        class Declines(LateArray):
            def __dlpack_device__(self):
                raise BufferError

            __dlpack__ = __dlpack_device__

        X = np.random.default_rng(0).standard_normal((60, 8))
        expected = sp.PCA(3).fit_transform(X)
        producers = [LikeJax, LateArray, Declines, lambda X: LateArray(X, version=3)]
        report([
            abs(sp.PCA(3, device=device).fit_transform(producer(X)) - expected).max()
            for producer in producers
            for device in ("auto", "cpu")
        ])
    """)
    assert len(errors) == 8
    assert max(errors) < 1e-9


def test_an_array_with_only_the_interface_is_read_with_any_strides_on_either_device():
    errors = run_on_standin("""
        from cuda_standin.gpu import LateArray

        views = [
            lambda X: X,
            lambda X: X[:50].T,
            lambda X: X[::-2, ::-3],
            lambda X: X[1:-2, 3:-1],
            lambda X: X[:, 5:6],
            lambda X: np.broadcast_to(X[:, :1], (len(X), 4)),
        ]
        errors = []
        # In float64 it is larger than the buffer of a copy.
        values = 40 * np.random.default_rng(0).random((30_000, 20))
        for X in (values, values[:99].astype(np.uint8), values[:99].astype(np.float16)):
            for view in views:
                model = sp.PCA(1).fit(view(X))
                for device in ("auto", "cpu"):
                    scores = model.set_params(device=device).transform(LateArray(X, view))
                    expected = (view(X).astype(float) - model.mean_) @ model.components_.T
                    errors.append(float(abs(scores - expected).max() / np.finfo(scores.dtype).eps))
        report(errors)
    """)
    assert len(errors) == 36
    assert max(errors) < 1e3


def test_an_array_on_the_device_takes_weights():
    errors = run_on_standin("""
        from cuda_standin.gpu import LateArray

        X, w = np.random.default_rng(0).standard_normal((60, 5)), np.arange(60) % 3 / 2
        X[w == 0] = X[:, 1] = np.nan
        fits = [sp.PCA(3).fit(rows, None, w, [1, 0, 2, 3, 4]) for rows in (X, LateArray(X))]
        report(abs(fits[0].components_ - fits[1].components_).max(axis=1).tolist())
    """)
    assert max(errors) < 1e-10


def test_a_copy_for_the_cpu_needs_no_toolkit_that_suits_the_gpu():
    snippet = """
        from cuda_standin.gpu import LateArray

        report([sp.cuda_available(), sp.PCA(1, device="cpu").fit(LateArray([[1.0], [3.0]])).mean_[0]])
    """
    assert run_on_standin(snippet, release=11080) == [False, 2.0]


def test_a_gpu_without_memory_pools_works_and_gets_its_memory_back():
    snippet = f"""{FIT}
    from cuda_standin.gpu import allocated_bytes

    report([available, bool(np.allclose(scores, sp.PCA(3).fit_transform(X))), allocated_bytes()])
    """
    assert run_on_standin(snippet, pools=0) == [*WORKS, 0]


def test_a_gpu_that_cannot_be_opened_is_not_available():
    available, message = run_on_standin(FIT, taken=1)
    assert not available
    assert "CUDA_ERROR_DEVICE_UNAVAILABLE" in message


@pytest.mark.parametrize(
    ("release", "driver", "sm", "reason", "advised"),
    [
        (13000, 13000, 70, "NVRTC 13.0 cannot compile for this GPU, which is sm_70", 12),
        (12040, 12080, 100, "NVRTC 12.4 cannot compile for this GPU, which is sm_100", 12),
        (12040, 13000, 120, "NVRTC 12.4 cannot compile for this GPU, which is sm_120", 13),
        (13000, 12040, 80, "the nvrtc library is of CUDA 13, which is newer than the driver", 12),
    ],
)
def test_a_toolkit_that_does_not_suit_is_refused_with_advice_that_does(release, driver, sm, reason, advised):
    available, message = run_on_standin(FIT, release=release, driver=driver, sm=sm)
    assert not available
    assert reason in message
    assert f'nvrtc]=={advised}.*"' in message


@pytest.mark.parametrize(("release", "sm"), [(12040, 70), (13000, 100), (13000, 121)])
def test_a_toolkit_that_knows_the_gpu_or_its_family_is_used(release, sm):
    assert run_on_standin(FIT, release=release, sm=sm) == WORKS


@pytest.mark.parametrize("machine", [{"driver": 12040}, {"sm": 70}], ids=["old driver", "old GPU"])
def test_the_extra_cuda12_is_used_where_13_is_loaded_already_and_cannot_run(machine, tmp_path, monkeypatch):
    cuda_standin.install_wheels(tmp_path, 12040)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert run_on_standin(FIT, release=13000, **machine) == WORKS


def test_an_old_nvrtc_leaves_the_locale_alone(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    snippet = """
        import locale

        sp.PCA(1, device="cuda").fit_transform(np.eye(3))
        report(locale.getencoding())
    """
    assert run_on_standin(snippet, release=12040) == "UTF-8"
