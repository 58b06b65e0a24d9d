"""Models stored in every format so far still load, and give the right results."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pickles.make import COLUMNS, HALFLIFE, ROWS_SEEN, rows
from reference import assert_close

import seraplot as sp
from seraplot import _estimator

X = rows()
TOLERANCE = 1e-9


@pytest.fixture(params=range(1, _estimator.FORMAT_VERSION + 1), ids="format{}".format)
def load(request):
    folder = Path(__file__).parent / "pickles" / f"format{request.param}"
    return lambda name: pickle.loads((folder / f"{name}.pkl").read_bytes())


def leading_axes(matrix):
    """Three singular values and their axes, each with its largest entry positive."""
    _, s, Vt = np.linalg.svd(matrix, full_matrices=False)
    signs = np.sign(Vt[np.arange(len(Vt)), np.abs(Vt).argmax(axis=1)])
    return s[:3], (signs[:, None] * Vt)[:3]


def assert_pca_of(model, seen):
    centred = seen - seen.mean(axis=0)
    s, axes = leading_axes(centred)
    assert model.n_samples_seen_ == len(seen)
    assert_close(model.explained_variance_, s**2 / (len(seen) - 1), TOLERANCE)
    assert_close(model.transform(seen), centred @ axes.T, TOLERANCE)


def test_whitened_and_scaled_pca_of_a_frame(load):
    model, frame = load("pca"), pd.DataFrame(X, columns=COLUMNS)
    mean, scale = X.mean(axis=0), X.std(axis=0, ddof=1)
    standardized = (X - mean) / scale
    s, axes = leading_axes(standardized)
    scores = standardized @ axes.T
    whitened = scores / scores.std(axis=0, ddof=1)
    assert model.get_params() == sp.PCA(3, whiten=True, scale=True).get_params()
    assert model.feature_names_in_.tolist() == COLUMNS
    assert_close(model.explained_variance_ratio_, s**2 / np.sum(standardized**2), TOLERANCE)
    assert_close(model.transform(frame), whitened, TOLERANCE)
    assert_close(model.inverse_transform(whitened), scores @ axes * scale + mean, TOLERANCE)
    with pytest.raises(ValueError, match="order"):
        model.transform(frame[COLUMNS[::-1]])


def test_truncated_svd(load):
    model, (s, axes) = load("truncated_svd"), leading_axes(X)
    assert model.get_params() == sp.TruncatedSVD(3).get_params()
    assert_close(model.singular_values_, s, TOLERANCE)
    assert_close(model.transform(X), X @ axes.T, TOLERANCE)


@pytest.mark.parametrize("solver", ["covariance", "full"])
def test_a_stream_resumes(load, solver):
    model = load(f"incremental_{solver}")
    assert model.get_params() == sp.IncrementalPCA(3, svd_solver=solver).get_params()
    assert_pca_of(model, X[:ROWS_SEEN])
    assert_pca_of(model.partial_fit(X[ROWS_SEEN:]), X)


@pytest.mark.parametrize("load", range(2, _estimator.FORMAT_VERSION + 1), indirect=True)
def test_a_forgetting_stream_resumes(load):
    model = load("incremental_halflife").partial_fit(X[ROWS_SEEN:])
    expected = sp.PCA(3).fit(X, sample_weight=0.5 ** (np.arange(len(X))[::-1] / HALFLIFE))
    assert_close(model.transform(X), expected.transform(X), TOLERANCE)


@pytest.mark.parametrize("kind", [sp.PCA, sp.TruncatedSVD, sp.IncrementalPCA])
def test_a_newer_format_is_refused(kind, monkeypatch):
    current = _estimator.FORMAT_VERSION
    with monkeypatch.context() as later_release:
        later_release.setattr(_estimator, "FORMAT_VERSION", current + 1)
        stored = pickle.dumps(kind().fit(X))
    with pytest.raises(ValueError, match=f"format {current + 1} by a newer seraplot.* up to {current}"):
        pickle.loads(stored)
