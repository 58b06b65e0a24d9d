"""ONNX, `to_affine`, `truncate` and `from_sklearn`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, decaying
from sklearn import decomposition
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import seraplot as sp

X = decaying(200, 7) * np.arange(1, 8)
FRAME = pd.DataFrame(X, columns=list("abcdefg"))
TOLERANCE = {np.float32: 1e-5, np.float64: 1e-11}


@pytest.fixture(params=range(5))
def model(request):
    return [
        sp.PCA(3),
        sp.PCA(3, whiten=True),
        sp.PCA(3, whiten=True, scale=True),
        sp.IncrementalPCA(3, scale=True),
        sp.TruncatedSVD(3),
    ][request.param]


def onnx_result(model, rows):
    # It may be too old for the installed scikit-learn.
    graph = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx(model, rows[:1])
    session = pytest.importorskip("onnxruntime").InferenceSession(graph.SerializeToString())
    inputs = {name: rows[[name]].to_numpy() for name in rows} if hasattr(rows, "columns") else {"X": rows}
    return session.run(None, inputs)[0]


@pytest.mark.parametrize("large", [False, True])
def test_onnx(model, dtype, large):
    rows = (X + large * (1e5 if dtype is np.float32 else 1e13)).astype(dtype)
    scores = onnx_result(model.fit(rows), rows)
    assert scores.dtype == dtype
    assert_close(scores, model.transform(rows), TOLERANCE[dtype])


@pytest.mark.parametrize("rows", [(X + 1e5).astype(np.float32), (X * 9).astype(np.int64) + 10**12])
def test_onnx_of_a_float64_model_for_other_input(rows):
    model = sp.PCA(3, scale=True).fit(rows.astype(np.float64))
    assert_close(onnx_result(model, rows), model.transform(rows), 1e-5)


def test_onnx_of_a_weighted_model():
    X = decaying(40, 4)
    model = sp.PCA(2, scale=True).fit(X, None, np.arange(40) % 3, [2, 0, 1, 0.5])
    assert_allclose(onnx_result(model, X), model.transform(X), atol=1e-10)


def test_onnx_in_a_pipeline(model):
    rows = X.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), model, Ridge()).fit(rows, X[:, 0])
    assert_close(onnx_result(pipeline, rows).ravel(), pipeline.predict(rows), 1e-4)


def test_onnx_of_a_frame_with_a_column_of_no_weight():
    frame = FRAME.assign(c=4.0)
    model = sp.PCA(3, scale=True).fit(frame)
    model.components_[:, 2] = 0
    assert_close(onnx_result(model, frame.assign(c=np.nan)), model.transform(frame), 1e-11)
    with pytest.raises(ValueError, match="same order"):
        onnx_result(model, frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="6 features"):
        onnx_result(model, X[:, :6])


def test_to_affine(model, dtype):
    rows = (X + 1e4).astype(dtype)
    weight, bias = model.fit(rows).to_affine()
    assert_close(rows @ weight.T + bias, model.transform(rows), TOLERANCE[dtype])


@pytest.mark.parametrize("shape", [(200, 7), (6, 7)])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_truncate_is_a_refit(model, k, shape):
    rows = FRAME[: shape[0]]
    short = model.fit(rows).truncate(k)
    refit = type(model)(**model.get_params() | {"n_components": k}).fit(rows)
    assert short.get_params() == refit.get_params()
    assert model.n_components_ == len(model.components_) == 3
    assert not np.shares_memory(short.components_, model.components_)
    for name, value in vars(refit).items():
        if name.endswith("_") and name not in ("solver_", "feature_names_in_"):
            assert_close(getattr(short, name), value, 1e-9)
    assert_close(short.transform(rows), refit.transform(rows), 1e-9)


@pytest.mark.filterwarnings("ignore:the variance of X overflows")
def test_truncate_keeps_the_noise_of_variances_that_overflow():
    rows = (X * 1e25).astype(np.float32)
    assert_allclose(
        sp.PCA(5).fit(rows).truncate(1).noise_variance_, sp.PCA(1).fit(rows).noise_variance_, 1e-4
    )


def test_a_truncated_stream_goes_on_alone():
    model = sp.IncrementalPCA(4).fit(X[:100])
    assert_close(model.truncate(2).partial_fit(X[100:]).transform(X), sp.PCA(2).fit_transform(X), 1e-9)
    assert model.n_samples_seen_ == 100


@pytest.mark.parametrize("k", [-1, 4, 1.0, True, None])
def test_truncate_refuses(model, k):
    with pytest.raises((TypeError, ValueError), match=r"^k"):
        model.fit(X).truncate(k)


@pytest.mark.parametrize("unit", [1, 1e-20])
@pytest.mark.parametrize(
    "theirs",
    [
        decomposition.PCA(),
        decomposition.PCA(3, whiten=True, svd_solver="full"),
        decomposition.IncrementalPCA(3, whiten=True, batch_size=50),
        decomposition.TruncatedSVD(3),
    ],
)
def test_from_sklearn(theirs, dtype, unit, tmp_path):
    rows = (FRAME * unit).astype(dtype)
    sp.from_sklearn(theirs.fit(rows)).save(tmp_path / "model")
    for ours in (sp.from_sklearn(theirs), sp.load(tmp_path / "model")):
        scores = theirs.transform(rows)
        assert type(ours).__name__ == type(theirs).__name__
        assert_close(ours.transform(rows), scores, TOLERANCE[dtype])
        assert_close(ours.truncate(2).transform(rows), scores[:, :2], TOLERANCE[dtype])
        assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
        assert not np.shares_memory(ours.components_, theirs.components_)


def test_from_sklearn_keeps_the_likelihood():
    theirs = decomposition.PCA(3).fit(X)
    assert_close(sp.from_sklearn(theirs).score_samples(X), theirs.score_samples(X), 1e-10)


def test_from_sklearn_refuses():
    with pytest.raises(ValueError, match="not fitted"):
        sp.from_sklearn(decomposition.PCA())
    with pytest.raises(TypeError, match="KernelPCA"):
        sp.from_sklearn(decomposition.KernelPCA().fit(X))
    with pytest.raises(ValueError, match="cannot be continued"):
        sp.from_sklearn(decomposition.IncrementalPCA(2).fit(X)).partial_fit(X)
