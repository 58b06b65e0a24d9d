"""Labels on every result for rows, and what wrappers of `IncrementalPCA` see."""

import copy
import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
from reference import assert_close, decaying

import seraplot as sp
from seraplot import _incremental

X = decaying(40, 3)
INDEX = pd.date_range("2020", periods=40, name="day")


@pytest.mark.parametrize(
    "columns", [list("abc"), [7, 3, 5], range(3), INDEX[:3], pd.MultiIndex.from_product([["a"], [1, 2, 3]])]
)
@pytest.mark.parametrize("kind", [sp.PCA, sp.IncrementalPCA, sp.TruncatedSVD])
def test_inverse_transform_gives_the_frame_back(kind, columns):
    frame = pd.DataFrame(X, INDEX, pd.Index(list(columns)))
    model = kind(3).set_output(transform="pandas")
    pd.testing.assert_frame_equal(model.inverse_transform(model.fit_transform(frame)), frame)


@pytest.mark.parametrize("method", ["score_samples", "hotelling_t2", "reconstruction_error"])
def test_statistics_keep_the_index(method):
    frame = pd.DataFrame(X, INDEX, list("abc"))
    model = sp.PCA(1).fit(frame)
    plain = getattr(model, method)(frame)
    assert isinstance(plain, np.ndarray)
    series = getattr(model.set_output(transform="pandas"), method)(frame)
    pd.testing.assert_series_equal(series, pd.Series(plain, INDEX), check_names=False)
    assert getattr(model.set_output(transform="polars"), method)(frame).to_list() == plain.tolist()
    assert model.inverse_transform(model.transform(frame)).columns == list("abc")


def test_vars_solves_and_batches_do_not(monkeypatch):
    solved = []
    monkeypatch.setattr(_incremental, "warn_of_overflow", lambda answer: solved.append(1) or answer)
    model = sp.IncrementalPCA(2).partial_fit(X[:1], check_input=False)
    assert "components_" not in vars(model)
    for row in X[1:]:
        model.partial_fit([row], check_input=True)
    pickle.dumps(copy.copy(model)), repr(model), dir(model)
    assert not solved
    assert_close(vars(model)["components_"], sp.PCA(2).fit(X).components_, 1e-9)
    assert len(solved) == 1
    vars(model).update(n_components=1)
    assert len(model.components_) == len(vars(model)["components_"]) == 1


def test_dask_ml():
    wrapper = pytest.importorskip("dask_ml.wrappers").Incremental(sp.IncrementalPCA(2))
    rows, whole = dask.array.from_array(X, chunks=(10, 3)), sp.PCA(2).fit(X)
    assert_close(wrapper.fit(rows).components_, whole.components_, 1e-9)
    assert_close(wrapper.transform(rows).compute(), whole.transform(X), 1e-9)
