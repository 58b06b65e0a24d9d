"""Labels in another order are an error, and results keep the labels that they were given."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn import decomposition

import seraplot as sp

FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((20, 4)), columns=list("abcd"))


def indexed(frame):
    return xr.DataArray(frame.to_numpy(), {"f": list(frame)}, ("row", "f"))


def named(frame):
    coordinates = {"name": ("f", list(frame)), "kind": ("f", ["x"] * 4), "id": ("f", np.arange(4))}
    return xr.DataArray(frame.to_numpy(), coordinates, ("row", "f"))


def test_a_dask_frame_is_aligned_with_y():
    X, y = dd.from_pandas(FRAME, 3), FRAME["a"]
    assert_allclose(sp.ridge(X, y, 0), [1, 0, 0, 0], atol=1e-12)
    shuffled = y.sample(frac=1, random_state=0)
    for pair in ((X, shuffled), (FRAME, dd.from_pandas(shuffled, 2, sort=False))):
        with pytest.raises(ValueError, match="index of y differs"):
            sp.ridge(*pair, 0)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table, indexed, named])
def test_columns_in_another_order(form):
    X, turned = form(FRAME), form(FRAME.iloc[:, ::-1])
    expected = np.linalg.eigvalsh(FRAME.cov())[-1]
    assert_allclose(sp.batch_pca([X, form(FRAME + 1)], 1).explained_variance, expected)
    with pytest.raises(ValueError, match=r"matrix 2 has the columns .* but matrix 1 has"):
        sp.batch_pca([FRAME.to_numpy(), X, turned], 1)
    with pytest.raises(ValueError, match="same order"):
        sp.PCA().fit(X).transform(turned)
    with pytest.raises(ValueError, match="index of feature_weight differs"):
        sp.PCA().fit(turned, feature_weight=FRAME.var())


def test_rows_are_matched_by_a_coordinate_that_is_not_the_index():
    rows = [*named(FRAME[:10]), *named(FRAME.iloc[10:, ::-1])]
    assert_allclose(sp.PCA().fit(rows).mean_, FRAME.mean())


@pytest.mark.parametrize("estimator", [sp.PCA, sp.IncrementalPCA])
def test_a_transposed_square_array(estimator, tmp_path):
    X = xr.DataArray(FRAME[:4].to_numpy(), dims=("time", "place"))
    estimator().fit(X).save(tmp_path / "model")
    model = sp.load(tmp_path / "model")
    assert_allclose(model.transform(X.rename(time="day")), model.transform(X.values))
    with pytest.raises(ValueError, match="a row for each 'place'"):
        model.transform(X.T)
    assert model.fit(X.values).transform(X.T).shape == (4, 2)
    with pytest.raises(ValueError, match="matrix 1 has the dimensions"):
        sp.batch_pca([X, X.T], 1)


def test_scores_with_default_labels_in_another_order():
    model = sp.PCA(4).fit(FRAME)
    scores = pd.DataFrame(model.transform(FRAME))
    assert_allclose(model.inverse_transform(scores), FRAME)
    with pytest.raises(ValueError, match="same order"):
        model.inverse_transform(scores[[2, 1, 0, 3]])


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([2001, 2002, 2003, 2004]),
        pd.Index(["2001", "2002", "2003", "2004"]),
        pd.Index([0.5, 1.0, 2.0, 5.0]),
        pd.date_range("2020", periods=4),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    ],
    ids=lambda labels: labels.inferred_type,
)
def test_tables_keep_the_type_of_the_labels(labels):
    model = sp.PCA().fit(FRAME.set_axis(labels, axis=1))
    assert list(model.variables().to_pandas().index) == list(labels)
    assert list(model.rotate().to_pandas().index) == list(labels)


@pytest.mark.parametrize("theirs", [decomposition.PCA(), decomposition.IncrementalPCA(2)], ids=str)
def test_the_variables_of_a_converted_model(theirs):
    scores = theirs.fit(FRAME).transform(FRAME)
    correlations = np.corrcoef(FRAME.T, scores.T)[:4, 4:]
    assert_allclose(sp.from_sklearn(theirs).variables().cos2, correlations**2)


def test_the_advice_for_a_converted_model_without_deviations_works():
    model = sp.from_sklearn(decomposition.PCA(2).fit(FRAME))
    with pytest.raises(ValueError, match=r"numpy.std\(X, axis=0, ddof=1\) / scale_"):
        model.variables()
    model.feature_std_ = np.std(FRAME, axis=0, ddof=1) / model.scale_
    assert_allclose(model.variables().cos2, sp.PCA(2).fit(FRAME).variables().cos2)


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_masked_tensor_is_refused_by_its_type():
    torch = pytest.importorskip("torch")
    values = torch.tensor(FRAME.to_numpy())
    with pytest.raises(TypeError, match="X is a MaskedTensor"):
        sp.PCA().fit(torch.masked.masked_tensor(values, values > 0))


def with_stored_index(frame):
    return pa.table(frame.set_axis(np.arange(len(frame)) ** 2))


def parquet(frame):
    pq.write_table(pa.table(frame), sink := pa.BufferOutputStream())
    return pq.ParquetFile(sink.getvalue())


@pytest.mark.parametrize(
    "convert",
    [
        with_stored_index,
        lambda frame: pl.from_arrow(with_stored_index(frame)),
        parquet,
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.to_records(index=False),
        lambda frame: iter([frame[:9], frame[9:]]),
    ],
    ids=["arrow", "polars", "parquet", "dicts", "records", "batches"],
)
def test_column_weights_and_divisors_are_checked_against_any_named_columns(convert):
    values = pd.Series([1.0, 4, 9, 16], FRAME.columns)
    with pytest.raises(ValueError, match="index of feature_weight differs"):
        sp.IncrementalPCA().fit(convert(FRAME), feature_weight=values[::-1])
    with pytest.raises(ValueError, match="index of scale differs"):
        sp.IncrementalPCA(scale=values[::-1]).fit(convert(FRAME))
    pca = sp.IncrementalPCA(scale=values).fit(convert(FRAME), feature_weight=values)
    assert_allclose(pca.scale_, [1, 2, 3, 4])


def test_divisors_that_are_set_after_the_last_batch_are_checked():
    pca, values = sp.IncrementalPCA().fit(FRAME), FRAME.std()
    with pytest.raises(ValueError, match="index of scale has the fitted columns in another order"):
        pca.set_params(scale=values[::-1]).transform(FRAME)
    assert_allclose(pca.set_params(scale=values).scale_, values)


def test_cells_of_a_polars_frame_leave_out_its_stored_index():
    pca, X = sp.PCA().fit(FRAME), pl.from_arrow(with_stored_index(FRAME))
    assert pca.impute(X).equals(pl.from_pandas(FRAME))
    assert_allclose(pca.contributions(X, "q").to_numpy(), pca.contributions(FRAME, "q"))


def test_a_lost_repeat_of_a_name_is_not_blamed_on_the_order():
    X = FRAME.set_axis(list("aabc"), axis=1)
    with pytest.raises(ValueError, match=r"more or less often than at fit time:\n- a\n$"):
        sp.PCA().fit(X).transform(X.iloc[:, 1:])


def test_the_null_of_pandas_is_a_gap_outside_a_frame_too(tmp_path):
    gaps = FRAME.mask(FRAME > 1.5)
    sp.PCA(missing="mean", missing_values=pd.NA).fit(gaps).save(tmp_path / "model")
    pca, nullable = sp.load(tmp_path / "model"), gaps.convert_dtypes()
    for X in (nullable.to_numpy(), list(nullable.itertuples(index=False, name=None))):
        with pytest.warns(UserWarning, match="feature names"):
            assert_allclose(pca.impute(X), pca.impute(gaps))


@pytest.mark.parametrize("missing", ["mean", "fit"])
def test_an_empty_column_is_named(missing):
    with pytest.raises(ValueError, match=r"in column 2 \('c'\); drop"):
        sp.PCA(missing=missing).fit(FRAME.assign(c=np.nan))


def grid(side=3):
    coordinates = {"y": np.arange(3.0), "x": np.arange(float(side))}
    values = np.random.default_rng(1).standard_normal((20, 3, side))
    return xr.DataArray(values, coordinates, ("time", "y", "x"), name="field")


def without_index(field, order=("y", "x")):
    return field.stack(cell=order).reset_index("cell")


def test_a_stacked_array_without_its_index_is_labelled_by_its_coordinates(tmp_path):
    pytest.importorskip("netCDF4")
    field = grid(4)
    area = np.cos(field.y) * xr.ones_like(field.x)
    without_index(field.assign_coords(area=area)).to_netcdf(tmp_path / "field.nc")
    stored, turned = xr.load_dataarray(tmp_path / "field.nc"), without_index(field[:, ::-1])
    expected = sp.PCA().fit_transform(field.values.reshape(20, -1))
    for fitted in (stored, field.stack(cell=("y", "x"))):
        model = sp.PCA().fit(fitted)
        for same in (stored, without_index(field), field.stack(feature=("y", "x"))):
            assert_allclose(model.transform(same), expected)
        with pytest.raises(ValueError, match="same order"):
            model.transform(turned)
        with pytest.raises(ValueError, match="index of feature_weight differs"):
            sp.PCA().fit(fitted, feature_weight=turned.var("time"))
    with pytest.raises(ValueError, match="index of sample_weight differs"):
        sp.PCA().fit(stored.T, sample_weight=turned.var("time"))
    assert_allclose(sp.PCA().fit([*stored[:10], *turned[10:]]).mean_, stored.mean("time"))


def two_variables(field):
    return xr.Dataset({"a": field, "b": field.mean("x")}).to_stacked_array("cell", ["time"])


@pytest.mark.parametrize(
    "flat",
    [
        lambda field: without_index(field).assign_coords(cell=np.arange(12)),
        lambda field: without_index(field).set_index(cell="x"),
        lambda field: field.stack(cell=("y", "x")).reset_index("y"),
        lambda field: two_variables(field).reset_index("cell"),
    ],
    ids=["an index that counts", "an index that repeats", "one level reset", "a level with NaN"],
)
def test_a_stacked_array_whose_index_does_not_tell_its_cells_apart(flat):
    fitted, turned = flat(grid(4)), flat(grid(4)[:, ::-1])
    model = sp.PCA().fit(fitted, feature_weight=fitted.var("time") ** 0)
    assert_allclose(model.transform(fitted), sp.PCA().fit_transform(fitted.values))
    with pytest.raises(ValueError, match="same order"):
        model.transform(turned)
    with pytest.raises(ValueError, match="index of feature_weight differs"):
        sp.PCA().fit(fitted, feature_weight=turned.var("time"))


def test_stacked_variables_have_the_same_labels_without_their_index():
    X = two_variables(grid(4))
    assert_allclose(sp.PCA().fit(X).transform(X.reset_index("cell")), sp.PCA().fit_transform(X.values))


@pytest.mark.parametrize("stack", [without_index, lambda field, order: field.stack(cell=order)])
@pytest.mark.parametrize("estimator", [sp.PCA, sp.IncrementalPCA])
def test_a_square_grid_that_is_stacked_the_other_way(stack, estimator, tmp_path):
    fitted, turned = stack(grid(), ("y", "x")), stack(grid(), ("x", "y"))
    estimator().fit(fitted).save(tmp_path / "model")
    model = sp.load(tmp_path / "model")
    assert_allclose(model.transform(fitted), sp.PCA().fit_transform(fitted.values))
    for call in (model.transform, sp.IncrementalPCA().partial_fit(fitted).partial_fit(fitted).partial_fit):
        with pytest.raises(ValueError, match=r"stacked as \('x', 'y'\), but .* \('y', 'x'\)"):
            call(turned)
    assert_allclose(model.fit(turned).transform(turned), sp.PCA().fit_transform(turned.values))
