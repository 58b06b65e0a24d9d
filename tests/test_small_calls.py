"""A few rows take short ways through `transform`, which must give what the long way does."""

import numpy as np
import pytest
import scipy.sparse
from reference import assert_close, gaussian

import seraplot as sp


def affine(model, X):
    weight, bias = model.to_affine()
    return X @ weight.T + bias


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5)])
@pytest.mark.parametrize(("p", "k"), [(70, 9), (333, 130), (2_100, 75)])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_any_number_of_dense_rows(p, k, dtype, tolerance, n_jobs):
    X = (gaussian(0, 400, p) + 2).astype(dtype)
    model = sp.PCA(k, whiten=True, scale=True, n_jobs=n_jobs).fit(X)
    for n in (1, 2, 7, 16, 31, 32, 47, 64, 65, 96, 97, 128, 205, 400):
        assert_close(model.transform(X[:n]), affine(model, X[:n]), tolerance)


@pytest.mark.parametrize("model", [sp.TruncatedSVD(20), sp.PCA(20, whiten=True, scale=True)], ids=repr)
@pytest.mark.parametrize("axes", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_any_number_of_sparse_rows(model, axes, dtype, tolerance):
    values = gaussian(0, 300, 900)
    values[3] = 0
    X = scipy.sparse.csr_array(np.where(values > 2.3, values, 0).astype(dtype))
    model.components_ = axes(model.fit(X).components_)
    for rows in (X[:1], X[3:4], X[:5], X[:14], X[:32], X[:5].tocsc()):
        assert_close(model.transform(rows), affine(model, rows.toarray()), tolerance)


def test_one_row_sees_attributes_that_were_assigned_or_changed_in_place():
    X = gaussian(0, 50, 40)
    model, row = sp.PCA(9).fit(X), X[:1]
    model.transform(row)
    model.components_[2] *= -3
    model.mean_ += 1
    model.scale_[5] = 4
    assert_close(model.transform(row), (row - model.mean_) / model.scale_ @ model.components_.T, 1e-13)
    model.components_ = np.eye(2, 40).tolist()
    assert_close(model.transform(row), (row - model.mean_)[:, :2], 1e-13)


def test_one_row_is_refused_for_what_many_are():
    X = gaussian(0, 100, 4)
    model = sp.PCA(2).fit(X)
    for rows in (X[:1], X):
        with pytest.raises(ValueError, match="X has 3 features, but PCA is expecting 4"):
            model.set_params(missing="raise").transform(rows[:, :3])
        with pytest.raises(ValueError, match="missing must be"):
            model.set_params(missing="drop").transform(rows)
