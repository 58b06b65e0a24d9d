"""Each column is judged by the rounding of its own type, and a constant column's raises no alarm."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine

import seraplot as sp

WINE = load_wine(as_frame=True).data
ESTIMATORS = [sp.PCA, sp.IncrementalPCA]


def parquet(frame):
    pq.write_table(pa.table(frame), sink := pa.BufferOutputStream())
    return pq.ParquetFile(sink.getvalue())


FORMS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.astype({frame.columns[-1]: "Float32"}),
    "sparse": lambda frame: frame.astype({name: pd.SparseDtype(frame[name].dtype, 0) for name in frame}),
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "parquet": parquet,
    "records": lambda frame: frame.to_records(index=False),
    "dask": lambda frame: dd.from_pandas(frame, 3),
}


def with_total():
    """`total` is 1 but for its last bit. `fine` varies as little, but float64 resolves that."""
    total = WINE.div(WINE.sum(axis=1), axis=0).astype("f4").sum(axis=1)
    assert total.nunique() > 1
    fine = 1 + 1e-8 * np.random.default_rng(0).standard_normal(178)
    return WINE.assign(fine=fine, total=total)


def with_sum():
    a, b = np.random.default_rng(0).normal(10, 1, (2, 200)).astype("f4")
    return pd.DataFrame({"count": np.arange(200) % 7, "a": a, "b": b, "sum": a + b})


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
def test_a_float32_total_beside_float64_columns_is_constant(form, estimator):
    frame = with_total()
    model = estimator(None, scale=True).fit(FORMS[form](frame))
    expected = np.linalg.eigvalsh(np.corrcoef(frame.drop(columns="total").T))[::-1]
    assert model.scale_[-1] == 1
    assert_allclose(model.explained_variance_, [*expected, 0], rtol=1e-6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
def test_a_float32_sum_beside_integers_is_a_dependence(form, estimator):
    expected = np.linalg.eigvalsh(with_sum().astype(float).cov())[:0:-1]
    assert_allclose(estimator(None).fit(FORMS[form](with_sum())).explained_variance_, [*expected, 0])


def test_the_svd_and_ridge_see_the_dependence():
    X = with_sum()
    y = np.random.default_rng(1).standard_normal(200)
    assert sp.svd(X)[1][-1] == sp.TruncatedSVD(4).fit(X).singular_values_[-1] == 0
    assert_allclose(sp.ridge(X, y, 0), np.linalg.lstsq(X.to_numpy(float), y, rcond=1e-6)[0])


def test_the_rules_for_k_ignore_the_total():
    frame = with_total()
    curves = (sp.PCA("parallel", scale=True).fit(X).rank_curve_ for X in (frame, frame.iloc[:, :-1]))
    assert_allclose(*(curve.shares for curve in curves), rtol=1e-6)


def test_a_stream_remembers_the_types(tmp_path):
    frame = with_total()
    first, second = (sp.IncrementalPCA(3, scale=True).partial_fit(part) for part in (frame[:90], frame[90:]))
    second.save(tmp_path / "model")
    merged = pickle.loads(pickle.dumps(first)).merge(sp.load(tmp_path / "model"))
    batches = sp.IncrementalPCA(3, scale=True).fit(iter([frame[:90], frame[90:]]))
    for model in (merged, batches):
        assert_allclose(model.scale_, [*frame.std().iloc[:-1], 1], rtol=1e-6)


def with_constant(column):
    return np.c_[WINE, np.broadcast_to(column, 178)].astype("f4")


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_jitter_of_a_large_constant_adds_nothing_to_the_measures(form, estimator):
    X, clean = form(with_constant(1.7e9 + 5 * np.arange(178))), with_constant(0)
    model, reference = (estimator(3, scale=True).fit(rows) for rows in (X, clean))
    assert model.scale_[-1] == 1
    assert_allclose(model.reconstruction_error(X), reference.reconstruction_error(clean), atol=2e-3)
    assert_allclose(model.score_samples(X), reference.score_samples(clean), atol=2e-3)
    assert_allclose(model.control_limits(X), reference.control_limits(clean), rtol=1e-3)
    for kind in ("q", "t2", "z"):
        assert_allclose(model.contributions(X, kind), reference.contributions(clean, kind), atol=0.03)


def test_a_departure_from_the_constant_raises_an_alarm(tmp_path):
    X = with_constant(1.7e9 + 5 * np.arange(178))
    sp.PCA(3, scale=True).fit(X).save(tmp_path / "model")
    model = sp.load(tmp_path / "model")
    limit = model.control_limits(X).q
    assert limit < 30
    X[:, -1] *= 1.001
    assert (model.reconstruction_error(X) > limit).all()
    assert_array_equal(abs(model.contributions(X, "z")).argmax(axis=1), 13)


def test_without_scaling_a_constant_keeps_its_units():
    X = with_constant(2.0**30)
    model = sp.PCA(3, scale=True).fit(X).set_params(scale=False).fit(X)
    row = model.mean_ + np.eye(14, dtype="f4")[-1:] * 1024
    assert_allclose(model.reconstruction_error(row), 1024**2, rtol=1e-4)


def test_a_fit_with_gaps_knows_the_same_constants():
    total = with_total().drop(columns="fine")
    total["total"] *= np.float32(2**30)  # with NumPy 1, pandas would widen the product with an int
    gaps = np.add.outer(3 * np.arange(178), 5 * np.arange(14)) % 7 == 0
    X, clean = total.mask(gaps), total.assign(total=0.0).mask(gaps)
    model, reference = (sp.PCA(3, scale=True, missing="fit").fit(rows) for rows in (X, clean))
    assert model.scale_[-1] == 1
    assert_allclose(model.score_samples(X), reference.score_samples(clean), atol=2e-3)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.from_pandas,
        pa.table,
        parquet,
        lambda frame: frame.to_records(index=False),
        lambda frame: dd.from_pandas(frame, 3),
        lambda frame: frame.astype({name: pd.SparseDtype(kind, 0) for name, kind in frame.dtypes.items()}),
    ],
    ids=["pandas", "polars", "arrow", "parquet", "records", "dask", "sparse"],
)
@pytest.mark.parametrize("missing", ["mean", "fit"])
def test_a_marker_is_found_in_a_narrow_column_beside_wide_ones(convert, missing):
    gaps = WINE.iloc[:, :4].astype({"ash": np.float32})
    # In a float64 column, the marker's float32 rounding is a value like any other.
    gaps.iloc[0, 0] = float(np.float32(-9.9))
    gaps.iloc[3::7, 2] = gaps.iloc[5::9, 1] = np.nan
    X = convert(gaps.fillna(-9.9))
    expected = sp.PCA(2, missing=missing).fit(gaps)
    pca = sp.PCA(2, missing=missing, missing_values=-9.9).fit(X)
    assert_allclose(pca.mean_, expected.mean_, rtol=1e-6)
    assert_allclose(pca.transform(X), expected.transform(gaps), atol=1e-5)
    assert_allclose(np.asarray(pca.impute(X)), expected.impute(gaps), atol=1e-5)
    with pytest.raises(ValueError, match="a missing value at row 3, column 2"):
        sp.PCA(2, missing_values=-9.9).fit(X)


def test_a_marker_is_found_in_float16_beside_float32():
    X = pd.DataFrame({"a": np.float16([1, -9.9, 3]), "b": np.float32([-9.9, 4, 8])})
    assert_allclose(sp.PCA(1, missing="mean", missing_values=-9.9).fit(X).mean_, [2, 6])
