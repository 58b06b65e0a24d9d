"""A few rows take short ways through `transform`, which must give what the long way does."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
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
    many = scipy.sparse.vstack(3 * [X], "csr")
    model.components_ = axes(model.fit(X).components_)
    for rows in (X[:1], X[3:4], X[:5], X[:14], X[:32], X[:5].tocsc(), X, X.tocsc(), many, many.tocsc()):
        assert_close(model.transform(rows), affine(model, rows.toarray()), tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sparse_fit_keeps_the_weights_of_each_feature_together(dtype, tmp_path):
    X = scipy.sparse.random(80, 200, density=0.05, format="csr", dtype=dtype, random_state=0)
    model = sp.TruncatedSVD(12).fit(X)
    model.save(tmp_path / "model")
    for twin in (sp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model.truncate(12)):
        assert np.isfortran(twin.components_)
        assert_array_equal(twin.transform(X), model.transform(X))
    twin.components_ = np.ascontiguousarray(twin.components_)
    assert_array_equal(twin.transform(X[:3]), model.transform(X[:3]))
    model.components_[:, X.indices[0]] = 7
    assert_close(model.transform(X[:1]), X[:1] @ model.components_.T, 1e-6)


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
    for rows in (X[:1], scipy.sparse.csr_array(X[:1]), X):
        with pytest.raises(ValueError, match="X has 3 features, but PCA is expecting 4"):
            model.set_params(missing="raise").transform(rows[:, :3])
        with pytest.raises(ValueError, match="missing must be"):
            model.set_params(missing="drop").transform(rows)
