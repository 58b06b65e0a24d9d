"""Missing values: the maximum-likelihood fit, incomplete rows, and the default's refusal."""

import pickle
import re
import tracemalloc

import dask.array as da
import missing_reference as reference
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_wine
from subprocesses import run_python

import seraplot as sp
from seraplot import _native
from seraplot._input import blocks

ATTRIBUTES = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "noise_variance_",
    "feature_std_",
    "mean_",
    "scale_",
    "n_samples_",
)


def planted(n, p, variances=(40, 20, 10), noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((p, len(variances))))[0].T
    signal = rng.standard_normal((n, len(variances))) * np.sqrt(variances) @ axes
    return signal + noise * rng.standard_normal((n, p)) + rng.uniform(-3, 3, p)


def punched(X, share, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def fit(X, k=3, sample_weight=None, feature_weight=None, **params):
    model = sp.PCA(k, **{"missing": "fit"} | params)
    return model.fit(X, sample_weight=sample_weight, feature_weight=feature_weight)


def assert_same(model, expected, tol=1e-6, names=ATTRIBUTES):
    for name in names:
        floor = tol if name in ("components_", "mean_") else 0
        assert_allclose(getattr(model, name), getattr(expected, name), tol, floor, err_msg=name)


COMPLETE = planted(150, 9)
X = punched(COMPLETE, 0.2)
GENOTYPES = np.clip(np.round(planted(200, 30) / 4 + 1), 0, 2)


def test_the_wine_fixture():
    wine = load_wine().data
    i, j = np.indices(wine.shape)
    wine[(3 * i + 5 * j) % 7 == 0] = np.nan
    model = fit(wine, scale=True, tol=1e-11)
    assert_allclose(model.explained_variance_, [4.652812638, 2.420703954, 1.402412202], atol=1e-9, rtol=0)
    assert model.noise_variance_ == pytest.approx(0.445641180, abs=1e-9)
    assert_allclose(model.transform(wine)[0], [3.216728937, 1.128831255, 0.084398600], atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    ("n", "p", "k", "share", "scale"),
    [(150, 9, 3, 0.05, False), (150, 9, 1, 0.3, True), (200, 12, 3, 0.6, False), (120, 8, 5, 0.2, True)],
)
def test_it_is_the_maximum_of_the_likelihood(n, p, k, share, scale, dtype):
    data = punched(planted(n, p), share).astype(dtype)
    model, expected = fit(data, k, scale=scale), reference.fit(data, k, scale)
    assert model.components_.dtype == model.transform(data).dtype == dtype
    assert_same(model, expected, 5e-4 if dtype == np.float32 else 5e-7)
    assert model.report_.error <= (1e-4 if dtype == np.float32 else 1e-7)
    assert model.report_.steps == ("census", "mean-filled start", "factor EM")


def test_wide_data():
    data = punched(planted(20, 26, (300, 100)), 0.1)
    assert_same(fit(data, 2), reference.fit(data, 2))


def test_few_passes_suffice():
    assert fit(punched(planted(2000, 50), 0.1)).report_.passes <= 16


@pytest.mark.parametrize("simd", _native.instruction_sets())
def test_each_instruction_set(simd):
    snippet = f"""
        X = np.array({X.tolist()})
        model = sp.PCA(3, missing="fit").fit(X)
        report(model.transform(X).tolist())
    """
    assert_allclose(
        run_python(snippet, "from math import nan\n", SERAPLOT_SIMD=simd), fit(X).transform(X), atol=1e-5
    )


@pytest.mark.parametrize("shape", [(6000, 40), (100, 3000)])
def test_the_bits_do_not_depend_on_the_threads(shape):
    data = punched(planted(*shape, (900, 400, 200)), 0.1)
    one, many = fit(data, n_jobs=1), fit(data, n_jobs=5)
    assert_same(many, one, 0)
    assert_array_equal(many.transform(data), one.transform(data))


def test_complete_data_gives_the_usual_bits(dtype):
    data = COMPLETE.astype(dtype)
    model, usual = fit(data, 0.9), sp.PCA(0.9).fit(data)
    assert_same(model, usual, 0)
    assert_array_equal(model.transform(data), usual.transform(data))


def as_file(data):
    return pytest.importorskip("zarr", minversion="3").create_array({}, data=data, chunks=(40, data.shape[1]))


CONTAINERS = {
    "columns": np.asfortranarray,
    "masked": lambda data: np.ma.array(np.nan_to_num(data, nan=np.inf), mask=np.isnan(data)),
    "lists": lambda data: np.where(np.isnan(data), None, data).tolist(),
    "pandas": lambda data: pd.DataFrame(data).astype("Float64"),
    "polars": lambda data: pl.DataFrame(data).fill_nan(None),
    "arrow": lambda data: pa.table({f"x{j}": pa.array(x, from_pandas=True) for j, x in enumerate(data.T)}),
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
    "file": as_file,
    "dask": lambda data: da.from_array(data, chunks=(40, 5)),
}


@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container(wrap, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    monkeypatch.setattr(blocks, "LEAST_ROWS", 40)
    # An absent entry of a sparse matrix is a zero.
    data = np.where(np.abs(X) < 1, 0, X)
    weights = np.arange(len(X)) % 3
    model, expected = fit(wrap(data), sample_weight=weights), fit(data, sample_weight=weights)
    assert_same(model, expected)
    assert_allclose(np.asarray(model.transform(wrap(data))), expected.transform(data), atol=1e-5)
    assert_allclose(np.asarray(model.impute(wrap(data)), float), expected.impute(data), atol=1e-5)
    row, column = np.argwhere(np.isnan(data))[0]
    with pytest.raises(
        ValueError, match=f"row {row}, column {column}.* first of {np.isnan(data).sum()} miss"
    ):
        sp.PCA().fit(wrap(data))


@pytest.mark.parametrize("missing", ["fit", "mean"])
@pytest.mark.parametrize(("kind", "marker"), [(np.int8, -1), (np.uint8, 255), (np.float32, -999.9)])
def test_a_marker_is_a_gap(missing, kind, marker):
    gappy = punched(GENOTYPES, 0.1)
    marked = np.nan_to_num(gappy, nan=marker).astype(kind)
    model = fit(marked, missing=missing, missing_values=marker, scale="patterson")
    expected = fit(gappy, missing=missing, scale="patterson")
    assert_same(model, expected, 5e-4)
    assert_allclose(model.transform(marked), expected.transform(gappy), atol=5e-3)
    frequencies = np.nanmean(gappy, axis=0) / 2
    assert_allclose(model.scale_, np.sqrt(frequencies * (1 - frequencies)), 1e-6)


def test_a_marker_costs_no_copy():
    marked = np.tile(np.nan_to_num(punched(GENOTYPES, 0.1), nan=-1).astype(np.int8), (100, 1))
    tracemalloc.start()
    fit(marked, missing_values=-1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < marked.nbytes / 4


@pytest.mark.parametrize("scale", [False, True])
def test_a_weight_repeats_or_drops_a_row(scale):
    weights = np.arange(len(X)) % 4 * 3
    data = np.where(weights[:, None] == 0, np.inf, X)
    assert_same(
        fit(data, sample_weight=weights, scale=scale), fit(np.repeat(X, weights, axis=0), scale=scale)
    )


def test_a_column_weight_scales_or_drops_a_column():
    weights = np.array([1, 2, 0, 0.5, 1, 3, 0, 1, 1])
    kept = weights > 0
    data = np.where(kept, X, np.nan)
    model, expected = fit(data, feature_weight=weights), fit(X[:, kept] * np.sqrt(weights[kept]))
    assert_same(model, expected, names=["explained_variance_", "noise_variance_"])
    assert_array_equal(model.components_[:, ~kept], 0)
    assert_allclose(model.transform(data), expected.transform(X[:, kept] * np.sqrt(weights[kept])), atol=1e-5)


def test_empty_rows_change_nothing():
    padded = np.insert(X, [0, 70, 150], np.nan, axis=0)
    model = fit(padded, scale=True)
    assert_same(model, fit(X, scale=True))
    assert_array_equal(model.transform(padded)[0], 0)
    assert model.score_samples(padded)[0] == 0
    assert_allclose(model.impute(padded)[0], model.mean_)


@pytest.mark.parametrize(("factor", "shift"), [(1e-140, 0), (1e140, 0), (1, 1e7)])
def test_units_and_origin_do_not_matter(factor, shift):
    model, expected = fit(X * factor + shift), fit(X)
    assert_allclose(model.explained_variance_, expected.explained_variance_ * factor**2, 1e-6)
    assert_allclose(model.transform(X * factor + shift) / factor, expected.transform(X), atol=1e-5)


def test_a_constant_column_has_no_part():
    data = np.column_stack([X, punched(np.full(len(X), 0.1e20), 0.2)])
    model = fit(data, scale=True)
    assert model.scale_[-1] == 1
    assert model.mean_[-1] == 0.1e20
    assert_allclose(model.components_[:, -1], 0, atol=1e-20)
    assert_array_equal(fit(punched(np.full((30, 4), 7.0), 0.1), 2).explained_variance_, 0)


@pytest.mark.parametrize("k", [3, 6])
@pytest.mark.parametrize("shape", [(300, 20), (40, 200)])
def test_noiseless_data_is_filled_exactly(shape, k, dtype):
    complete = planted(*shape, noise=0).astype(dtype)
    data = punched(complete, 0.2).astype(dtype)
    model, tol = fit(data, k), 2e-4 if dtype == np.float32 else 1e-6
    assert_allclose(model.impute(data), complete, atol=tol * np.abs(complete).max())
    assert_allclose(model.explained_variance_, sp.PCA(k).fit(complete).explained_variance_, tol)
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=tol)
    assert model.noise_variance_ == 0


@pytest.mark.parametrize("seed", range(3))
def test_noiseless_rows_with_fewer_values_than_components(seed):
    complete = planted(500, 10, noise=0, seed=seed)
    data = punched(complete, 0.6, seed + 1)
    determined = (~np.isnan(data)).sum(axis=1) >= 5
    assert_allclose(fit(data).impute(data)[determined], complete[determined], atol=1e-5)


@pytest.mark.parametrize("largest", [1e4, 1e8, 1e13])
def test_a_steep_spectrum_keeps_its_small_components(largest):
    complete = planted(2000, 30, (largest, largest, largest, 10, 5))
    model, truth = fit(punched(complete, 0.2), 5), sp.PCA(5).fit(complete)
    assert_allclose(model.explained_variance_, truth.explained_variance_, 0.05)
    assert model.noise_variance_ == pytest.approx(truth.noise_variance_, rel=0.03)


def test_components_beyond_the_rank_converge():
    data = punched(planted(3000, 40), 0.2)
    assert_same(fit(data, 8), fit(data, 8, tol=1e-11), names=["explained_variance_", "noise_variance_"])


def test_mixed_units_take_the_unrestricted_model():
    wine = punched(load_wine().data[:, [0, 1, 3, 4, 6, 9, 12]], 0.2)
    model = fit(wine)
    assert model.report_.steps == ("census", "unrestricted EM")
    assert_same(model, reference.fit(wine, 3, unrestricted=True))


@pytest.mark.parametrize(("load", "tol"), [(load_wine, 0.15), (load_breast_cancer, 0.05)])
def test_mixed_units_are_not_inflated(load, tol):
    table = load().data
    truth = sp.PCA(2).fit(table).explained_variance_[0]
    assert fit(punched(table, 0.3), 2).explained_variance_[0] == pytest.approx(truth, rel=tol)


def test_mixed_units_with_a_dependent_column():
    parts = planted(400, 6) * [1, 1, 1, 1, 100, 1000]
    table = np.column_stack([parts, parts[:, 0] + parts[:, 1]])
    assert_allclose(
        fit(punched(table, 0.1)).explained_variance_, sp.PCA(3).fit(table).explained_variance_, 0.1
    )


def test_an_inflated_fit_is_refused():
    # Too few rows for the unrestricted model, and the largest column is hidden wherever it is extreme.
    table = planted(30, 20, (2000,)) * np.r_[1000, np.ones(19)]
    table[np.abs(table[:, 0] - table[:, 0].mean()) > table[:, 0].std(), 0] = np.nan
    with pytest.raises(ValueError, match=r"times the variance of the observed cells.*scale=True"):
        fit(table, 1)


def test_a_fit_that_would_lose_small_columns_is_refused():
    nanoseconds = np.random.default_rng(0).normal(1.7e18, 1e15, 30)
    table = punched(np.column_stack([planted(30, 80), nanoseconds]), 0.2)
    with pytest.raises(ValueError, match=r"differ by a factor of .*scale=True"):
        fit(table)
    assert fit(table, scale=True).explained_variance_.all()


def test_a_fit_that_does_not_converge_is_refused():
    with pytest.raises(ValueError, match=r"did not converge .* fit fewer"):
        fit(punched(load_wine().data, 0.5), 12, scale=True)


def test_the_gaps_of_a_huge_sparse_matrix_are_counted_from_its_entries():
    data = scipy.sparse.eye_array(10**6, format="csc")
    data.data[[900, 7]] = np.nan
    with pytest.raises(ValueError, match="row 7, column 7, the first of 2 missing cells"):
        sp.PCA(missing_values=-1).fit(data)


@pytest.mark.parametrize("missing", ["fit", "mean"])
@pytest.mark.parametrize("k", [0, 3, 9])
def test_incomplete_rows_get_their_expected_values(missing, k, dtype):
    model = fit(COMPLETE.astype(dtype), k, missing=missing, scale=True, whiten=True)
    rows = np.vstack([punched(COMPLETE[:60], 0.5), COMPLETE[:5]]).astype(dtype)
    filled, tol = reference.impute(model, rows), 1e-4 if dtype == np.float32 else 1e-10
    assert_allclose(model.impute(rows), filled, atol=tol)
    assert_array_equal(model.impute(rows)[~np.isnan(rows)], rows[~np.isnan(rows)])
    assert_allclose(model.score_samples(rows), reference.log_density(model, rows), tol, tol)
    for method in (model.transform, model.hotelling_t2, model.reconstruction_error):
        assert_allclose(method(rows), method(filled), tol, tol)
    assert_allclose(model.contributions(rows, "q").sum(axis=1), model.reconstruction_error(rows), tol, tol)


def test_a_half_missing_row_is_not_shrunk():
    rows = planted(500, 200, (4000, 2000))
    model = fit(rows, 2)
    assert_allclose(model.transform(punched(rows, 0.5)).var(axis=0, ddof=1), model.explained_variance_, 0.02)


def test_impute_keeps_labels_and_needs_no_parameter():
    frame = pd.DataFrame(X, index=np.arange(len(X)) * 2, columns=list("abcdefghi"))
    for model in (sp.PCA(3), sp.IncrementalPCA(3)):
        filled = model.fit(frame.dropna()).impute(frame)
        pd.testing.assert_frame_equal(filled.where(frame.notna()), frame)
        assert_allclose(filled, reference.impute(model, X))


def test_the_default_counts_the_gaps_and_says_how_to_go_on():
    frame = pd.DataFrame(GENOTYPES[:, :3], columns=list("abc"))
    frame.iloc[[7, 90], 1] = -1
    advice = "Pass missing='fit' to fit the observed cells"
    with pytest.raises(
        ValueError, match=re.escape(f"row 7, column 1 ('b'), the first of 2 missing cells. {advice}")
    ):
        sp.PCA(missing_values=-1).fit(frame)
    model = sp.PCA().fit(frame)
    for marker, rows in ((-1, frame), (np.nan, frame.replace(-1, np.nan))):
        with pytest.raises(ValueError, match=r"row 7, column 1 \('b'\)\. .*set_params\(missing='fit'\)"):
            model.set_params(missing_values=marker).transform(rows)
    assert np.isfinite(model.set_params(missing="fit").transform(rows)).all()
    # Rows of weight 0 are never looked at.
    sp.PCA(missing_values=-1).fit(frame, sample_weight=frame["b"] >= 0)


@pytest.mark.parametrize("missing", ["fit", "mean"])
def test_infinity_stays_an_error(missing):
    model, data = fit(X, missing=missing), X.copy()
    data[140, 4] = -np.inf
    for call in (model.fit, model.transform, model.impute, model.score_samples):
        with pytest.raises(ValueError, match="X holds infinity at row 140, column 4"):
            call(data)


def test_empty_and_scarce_columns_are_named():
    frame = pd.DataFrame(X, columns=list("abcdefghi"))
    with pytest.raises(ValueError, match=r"no value at all in columns 1, 4 \('b', 'e'\); drop them"):
        fit(frame.assign(b=np.nan, e=np.nan))
    with pytest.warns(UserWarning, match=r"fewer than 8 values in column 2 \('c'\)"):
        fit(frame.assign(c=frame["c"].where(frame.index < 8)))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"k": 9}, "whole number from 1 to 8"),
        ({"k": 0.9}, "whole number from 1 to 8"),
        ({"k": None}, "whole number from 1 to 8"),
        ({"missing": "drop"}, "missing must be 'raise', 'fit' or 'mean'"),
        ({"missing_values": np.inf}, "cannot mark a gap"),
        ({"missing_values": "NA"}, "must be one number"),
        ({"scale": "patterson"}, "needs counts of alleles"),
    ],
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(X, **params)


def test_a_gpu_is_refused_by_name(gpu):
    with pytest.raises(ValueError, match="CPU only; pass device='cpu'"):
        fit(X, device="cuda")


def test_progress_shows_the_steps(capsys):
    fit(X, verbose=True)
    assert re.search(r"step \d+, residual", capsys.readouterr().err)


def test_stored_models_carry_the_parameters(tmp_path):
    for marker in (np.nan, -1):
        data = np.nan_to_num(X, nan=marker)
        model = fit(data, missing_values=marker)
        model.save(tmp_path / "model")
        for twin in (sp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert repr(twin) == repr(model)
            assert_array_equal(twin.transform(data), model.transform(data))


def test_an_older_pickle_gets_the_defaults():
    state = sp.PCA().fit(COMPLETE).__getstate__()
    del state["missing"], state["missing_values"]
    model = sp.PCA.__new__(sp.PCA)
    model.__setstate__(state)
    assert repr(model) == "PCA()"
