"""What the plots draw, read back from their axes."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
import xarray as xr
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from reference import decaying, gaussian
from sklearn import decomposition
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline

import seraplot as sp

WINE, CULTIVAR = load_wine(return_X_y=True, as_frame=True)
# Invalid as a formula, hidden from legends, and HTML.
AWKWARD = ["$a^$", "_private", "<b>"]


@pytest.fixture
def ax():
    return new_axes()


@pytest.fixture(scope="module")
def pca():
    return sp.PCA(4, scale=True).fit(WINE)


def new_axes():
    return Figure().add_subplot()


def texts(artists):
    return [artist.get_text() for artist in artists]


def drawn(ax):
    return np.asarray(ax.collections[0].get_offsets())


def test_scree(pca, ax):
    assert sp.plot.scree(pca, ax=ax) is ax
    assert_allclose([bar.get_height() for bar in ax.patches], pca.explained_variance_ratio_)
    assert_allclose(ax.lines[0].get_ydata(), pca.explained_variance_ratio_.cumsum())


def test_scree_of_many_components_has_no_bars(ax):
    sp.plot.scree(sp.PCA(None).fit(gaussian(0, 120, 100)), ax=ax)
    assert (len(ax.patches), len(ax.lines[0].get_xdata()), ax.get_yscale()) == (0, 100, "log")
    assert ax.figure.axes[1].lines[0].get_ydata()[-1] == pytest.approx(1)


def test_scree_on_a_log_axis_leaves_out_null_directions(ax):
    sp.plot.scree(sp.PCA(None).fit(gaussian(0, 4, 9)), log=True, ax=ax).figure.savefig(io.BytesIO())
    assert ax.get_yscale() == "log"
    assert ax.get_ylim()[0] > 0.01


@pytest.mark.parametrize("rule", ["cv", "parallel"])
@pytest.mark.parametrize("X", [WINE, gaussian(0, 200, 9)], ids=["wine", "noise"])
def test_scree_draws_the_curve_behind_a_choice(rule, X, ax):
    pca = sp.PCA(rule, scale=True).fit(X)
    sp.plot.scree(pca, ax=ax).figure.savefig(io.BytesIO())
    curve, lines = pca.rank_curve_, ax.figure.axes[-1].lines
    assert_allclose([bar.get_height() for bar in ax.patches], curve.shares)
    assert sum(bar.get_facecolor()[:3] == to_rgb("C0") for bar in ax.patches) == pca.n_components_
    assert_allclose(lines[0].get_ydata(), curve.errors if rule == "cv" else curve.thresholds)


def test_scores_have_the_colour_of_their_class(ax, device):
    pca = sp.PCA(4, scale=True, device=device).set_output(transform="pandas").fit(WINE)
    assert sp.plot.scores(pca, WINE, CULTIVAR, components=(2, 0), ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PC3 (11.1%)", "PC1 (36.2%)")
    assert texts(ax.get_legend().get_texts()) == ["0", "1", "2"]
    scores, colours = pca.transform(WINE).to_numpy()[:, [2, 0]], ax.collections[0].get_facecolors()[:, :3]
    for cultivar, handle in enumerate(ax.get_legend().legend_handles):
        members = drawn(ax)[(colours == to_rgb(handle.get_color())).all(axis=1)]
        assert_allclose(np.sort(members, axis=0), np.sort(scores[cultivar == CULTIVAR], axis=0))


def test_a_quantity_gets_a_colour_bar(pca, ax):
    sp.plot.scores(pca, WINE, WINE["hue"].mask(CULTIVAR == 0), ax=ax)
    assert (ax.get_legend(), ax.figure.axes[1].get_ylabel(), len(drawn(ax))) == (None, "hue", 178)


def test_the_rarest_of_many_classes_are_merged(pca, ax):
    sp.plot.scores(pca, WINE, [None] * 100 + [f"w{i}" for i in range(78)], ax=ax)
    names = texts(ax.get_legend().get_texts())
    assert (len(names), names[0], names[-1]) == (11, "w0", "None")
    assert names[-2] == "69 others"


def test_a_sample_keeps_outliers_and_rare_classes(ax, dtype):
    X, labels = gaussian(0, 100_000, 2).astype(dtype), np.zeros(100_000, int)
    X[:3], labels[3] = [[30, 30], [-30, 30], [12, 12]], 1
    pca = sp.PCA().fit(X)
    sp.plot.scores(pca, X, labels, max_points=1000, ax=ax)
    assert (len(drawn(ax)), texts(ax.texts)) == (1000, ["1,000 of 100,000 rows"])
    assert all((drawn(ax) == row).all(axis=1).any() for row in pca.transform(X)[:4])


def test_biplot_arrows_are_the_longest_loadings(pca, ax):
    assert sp.plot.biplot(pca, WINE, top=5, ax=ax) is ax
    loadings = pd.DataFrame(pca.loadings_[:, :2], index=WINE.columns)
    longest = (loadings**2).sum(axis=1).nlargest(5).index
    tips = {text.get_text(): text.xy for text in ax.texts[1:]}
    assert list(tips) == list(longest)
    stretch = np.array(list(tips.values())) / loadings.loc[longest].to_numpy()
    assert_allclose(stretch, abs(stretch[0, 0]))


@pytest.mark.parametrize("size", [(6.4, 4.8), (4.5, 3.5)])
def test_names_stay_apart_and_inside_at_any_size(size):
    X = gaussian(0, 50, 1) + 0.01 * gaussian(1, 50, 8)
    X[:, 0] = gaussian(2, 50)
    figure = Figure(layout="constrained")
    ax = sp.plot.biplot(sp.PCA().fit(X), X, names=True, max_names=10, ax=figure.add_subplot())
    figure.set_size_inches(size)
    figure.savefig(io.BytesIO())
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 8 + 10 + 1
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_biplot_says_what_it_leaves_out(pca):
    assert "features" not in "".join(texts(sp.plot.biplot(pca, WINE, top=13, ax=new_axes()).texts))
    assert "longest 8 of 13 features" in texts(sp.plot.biplot(pca, WINE, ax=new_axes()).texts)
    # Unscaled, the other arrows are too short to see.
    raw = sp.plot.biplot(sp.PCA().fit(WINE), WINE, ax=new_axes())
    assert texts(raw.texts)[1:3] == ["proline", "magnesium"]
    assert len(raw.texts) < 6
    assert texts(raw.texts)[0] == f"longest {len(raw.texts) - 1} of 13 features"


def test_loadings_are_the_largest_of_many(ax):
    pca = sp.PCA().fit(decaying(10, 10_000))
    assert sp.plot.loadings(pca, 1, top=4, ax=ax) is ax
    columns = np.abs(pca.loadings_[:, 1]).argsort()[:-5:-1]
    assert texts(ax.get_yticklabels()) == [f"x{column}" for column in columns]
    assert_allclose([bar.get_width() for bar in ax.patches], pca.loadings_[columns, 1])


def test_truncated_svd_shows_its_axis(ax):
    svd = sp.TruncatedSVD().fit(WINE)
    sp.plot.loadings(svd, ax=ax)
    assert ax.get_xlabel().startswith("weight on SV1 (")
    assert_array_equal(sorted(bar.get_width() for bar in ax.patches), sorted(svd.components_[0]))


def test_names_are_not_markup():
    X = pd.DataFrame(decaying(30, 3), columns=AWKWARD)
    pca, figure = sp.PCA().fit(X), Figure()
    first, second, third, fourth, fifth = figure.subplots(5)
    sp.plot.correlation_circle(pca, ax=fourth)
    sp.plot.loadings(pca, ordered=True, ax=fifth)
    sp.plot.scores(pca, X, pd.Series(AWKWARD * 10, name="$a^$"), names=AWKWARD * 10, ax=third)
    sp.plot.biplot(pca, X, AWKWARD * 10, ax=first)
    sp.plot.loadings(pca, ax=second)
    sp.plot.scores(pca, X, X["$a^$"], ax=third)
    figure.savefig(io.BytesIO())
    ticks = second.get_yticklabels(), fifth.get_xticklabels()
    for artists in (first.get_legend().get_texts(), first.texts, fourth.texts, *ticks):
        assert set(texts(artists)) == set(AWKWARD)


def test_constant_data_on_a_new_figure():
    X = np.ones((50, 3))
    ax = sp.plot.biplot(sp.PCA().fit(X), X, max_points=10)
    ax.figure.savefig(io.BytesIO())
    pyplot.close(ax.figure)
    assert ax.get_xlabel() == "PC1 (0.0%)"


def test_bad_arguments(pca, ax):
    with pytest.raises(ValueError, match="no component 4"):
        sp.plot.scores(pca, WINE, components=(0, 4), ax=ax)
    with pytest.raises(ValueError, match=r"labels must have shape \(178,\)"):
        sp.plot.scores(pca, WINE, [0, 1], ax=ax)
    with pytest.raises(ValueError, match="max_points=0"):
        sp.plot.scores(pca, WINE, max_points=0, ax=ax)
    with pytest.raises(ValueError, match="not fitted"):
        sp.plot.scree(sp.PCA(), ax=ax)
    for arguments, message in [
        ({"ellipses": "median"}, "ellipses must be"),
        ({"ellipses": True, "confidence": 95}, "confidence=95"),
        ({"ellipses": True, "labels": WINE["hue"]}, "a quantity"),
        ({"names": ["a"]}, r"names must have shape \(178,\)"),
        ({"names": CULTIVAR[::-1]}, "index of names"),
        ({"labels": CULTIVAR, "color": "red"}, "cmap"),
    ]:
        with pytest.raises(ValueError, match=message):
            sp.plot.scores(pca, WINE, ax=ax, **arguments)
    with pytest.raises(TypeError, match="control_limits"):
        sp.plot.control_chart(pca, WINE, WINE)
    with pytest.raises(TypeError, match="not a TruncatedSVD"):
        sp.plot.correlation_circle(sp.TruncatedSVD().fit(WINE), ax=ax)


@pytest.mark.parametrize("kind", [True, "mean"])
def test_ellipses_are_hotellings(pca, kind, ax):
    labels = CULTIVAR.mask(CULTIVAR.index < 2, 3)
    sp.plot.scores(pca, WINE, labels, ellipses=kind, confidence=0.9, max_points=50, ax=ax)
    assert len(ax.patches) == 3
    assert "none for 1 with under 3 rows" in ax.texts[0].get_text()
    circle = np.column_stack([np.cos(np.arange(7)), np.sin(np.arange(7))])
    for label, ring in enumerate(ax.patches):
        points = pca.transform(WINE)[labels == label, :2]
        rim, n = ring.get_patch_transform().transform(circle) - points.mean(axis=0), len(points)
        limit = 2 * (n - 1) / (n * (n - 2)) * scipy.stats.f.ppf(0.9, 2, n - 2)
        distances = (rim @ np.linalg.inv(np.cov(points.T)) * rim).sum(axis=1)
        assert_allclose(distances, limit if kind == "mean" else limit * (n + 1))


def test_names_are_at_their_rows(pca, ax):
    X = WINE.rename(index=lambda row: f"wine {row}")
    sp.plot.scores(pca, X, names=True, max_names=5, max_points=3, ax=ax)
    scores = pd.DataFrame(pca.transform(X)[:, :2], index=X.index)
    assert texts(ax.texts)[1:] == list(((scores / scores.std()) ** 2).sum(axis=1).nlargest(5).index)
    for text in ax.texts[1:]:
        assert_allclose(text.xy, scores.loc[text.get_text()])
        assert (drawn(ax) == text.xy).all(axis=1).any()
    assert texts(sp.plot.scores(pca, X, names=["first"] + [None] * 177, ax=new_axes()).texts) == ["first"]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (np.arange(178) % 25 - 1, [str(number) for number in range(-1, 24)]),
        ([f"c{row % 12}" for row in range(178)], [f"c{number}" for number in range(12)]),
        (pd.Series([None, *np.arange(177) % 12], dtype="Int64"), [*map(str, range(12)), "nan"]),
        (pd.Categorical(["low", "high"] * 89, ["low", "unused", "high"]), ["low", "high"]),
        (np.arange(178) % 60, [*map(str, range(9)), "51 others"]),
        (np.arange(178), None),
        (WINE["proline"].astype(int), None),
    ],
)
def test_cluster_numbers_are_classes(pca, labels, names, ax):
    legend = sp.plot.scores(pca, WINE, labels, ax=ax).get_legend()
    assert (legend and texts(legend.get_texts())) == names
    if names:
        assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == len(names)


@pytest.mark.parametrize(
    ("columns", "ordered"),
    [
        ([1990, 1995, 2000, 2020], True),
        (["4000.5", "3000", "2000", "900"], True),
        (["6M", "1Y", "2Y", "10Y"], True),
        (["900 nm", "950 nm", "1000 nm", "1050 nm"], True),
        (pd.date_range("2020", periods=4), True),
        (pd.period_range("2020", periods=4, freq="Q"), True),
        (["sensor 1", "sensor 2", "sensor 3", "sensor 4"], False),
        ([7, 3, 9, 1], False),
        (None, False),
    ],
)
def test_ordered_columns_are_a_line(columns, ordered, ax):
    pca = sp.PCA().fit(pd.DataFrame(decaying(20, 4), columns=columns))
    sp.plot.loadings(pca, [0, 1], ax=ax).figure.savefig(io.BytesIO())
    assert len(ax.patches) == (0 if ordered else 8)
    if ordered:
        assert_array_equal([line.get_ydata() for line in ax.lines[:2]], pca.loadings_.T)
        assert (np.diff(ax.transData.transform(ax.lines[0].get_xydata())[:, 0]) > 0).all()
    assert len(sp.plot.loadings(pca, top=3, ax=new_axes()).patches) == 3


def test_spectra_without_names_are_a_line():
    spectra = gaussian(0, 30, 200).cumsum(axis=1)
    assert not sp.plot.loadings(sp.PCA().fit(spectra), ax=new_axes()).patches
    shuffled = np.random.default_rng(0).permutation(spectra, axis=1)
    assert len(sp.plot.loadings(sp.PCA().fit(shuffled), ax=new_axes()).patches) == 15


@pytest.mark.parametrize("scale", [False, True])
def test_the_circle_shows_correlations(scale, ax):
    pca = sp.PCA(3, scale=scale).fit(WINE)
    sp.plot.correlation_circle(pca, components=(2, 0), top=10, ax=ax)
    assert (len(ax.texts), len(drawn(ax))) == (11, 3)
    for text in ax.texts[1:]:
        assert_allclose(text.xy, np.corrcoef(WINE[text.get_text()], pca.transform(WINE).T)[0, [3, 1]])


def test_contributions_name_the_faulty_column(pca, ax):
    row = WINE.iloc[5].copy()
    row["hue"] += 2
    assert texts(sp.plot.contributions(pca, row, ax=ax).get_yticklabels())[0] == "hue"
    bars = sp.plot.contributions(pca, WINE[:9], "q", ax=new_axes()).patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(pca.reconstruction_error(WINE[:9]).mean())
    bars = sp.plot.contributions(pca, component=1, ax=new_axes()).patches
    assert_allclose([bar.get_width() for bar in bars], np.sort(100 * pca.components_[1] ** 2)[::-1])


def test_control_chart(pca):
    X, limits = WINE.set_axis(pd.date_range("2020", periods=178, tz="UTC")), pca.control_limits(WINE)
    X.iloc[7, 2] += 10
    pair = sp.plot.control_chart(pca, X, limits, ax=Figure().subplots(2))
    pair[0].figure.savefig(io.BytesIO())
    for ax, values, limit in zip(
        pair, (pca.hotelling_t2(X), pca.reconstruction_error(X)), limits, strict=True
    ):
        series, line, alarms = ax.lines
        assert_array_equal(series.get_ydata(), values)
        assert line.get_ydata()[0] == limit
        assert list(alarms.get_xdata()) == list(X.index[values > limit])
        assert ax.get_yscale() == ("log" if values.max() > 20 * limit else "linear")


def test_a_rotation_is_drawn_like_a_model(pca, ax):
    rotated = pca.rotate()
    assert sp.plot.biplot(rotated, WINE, ax=new_axes()).get_xlabel().startswith("RC1 (")
    widths = [bar.get_width() for bar in sp.plot.loadings(rotated, 1, ax=ax).patches]
    assert_array_equal(sorted(widths), sorted(rotated.loadings_[:, 1]))


def test_style_reaches_matplotlib(pca):
    red, limits = (1, 0, 0, 1), pca.control_limits(WINE)
    assert sp.plot.scree(pca, color="red", ax=new_axes()).patches[0].get_facecolor() == red
    assert sp.plot.loadings(pca, fc="red", ax=new_axes()).patches[0].get_facecolor() == red
    assert sp.plot.loadings(pca, ordered=True, lw=4, ax=new_axes()).lines[0].get_linewidth() == 4
    assert sp.plot.correlation_circle(pca, color="red", ax=new_axes()).patches[-1].get_edgecolor() == red
    assert sp.plot.biplot(pca, WINE, arrow_style={"lw": 4}, ax=new_axes()).patches[0].get_linewidth() == 4
    assert sp.plot.control_chart(pca, WINE, limits, c="k", ax=Figure().subplots(2))[1].lines[0].get_c() == "k"
    # A value for each row stays with its row.
    sizes = 10 + pca.transform(WINE)[:, 0]
    ax = sp.plot.scores(pca, WINE, CULTIVAR, s=sizes, cmap="Set1", marker="x", max_points=99, ax=new_axes())
    assert_allclose(ax.collections[0].get_sizes(), 10 + drawn(ax)[:, 0])
    assert to_rgb(ax.get_legend().legend_handles[0].get_color()) == pyplot.get_cmap("Set1")(0)[:3]


def test_long_names_keep_what_tells_them_apart(ax):
    names = [
        f"Household survey of 2024, {what},\nin thousands of euros" for what in ("rent", "rates", "food")
    ]
    sp.plot.loadings(sp.PCA().fit(pd.DataFrame(decaying(9, 3), columns=names)), ax=ax)
    assert set(texts(ax.get_yticklabels())) == {"…rent…", "…rates…", "…food…"}


@pytest.mark.parametrize(
    ("labels", "legend"),
    [
        (np.array(["None", "Mild", None])[CULTIVAR], ["Mild", "None", "missing"]),
        (CULTIVAR.map({0: "None", 1: "Mild"}).astype("category"), ["Mild", "None", "nan"]),
        (
            pl.Series(np.take(["lo", "mid", "hi"], CULTIVAR), dtype=pl.Enum(["lo", "mid", "hi"])),
            ["lo", "mid", "hi"],
        ),
        (
            pd.to_datetime(CULTIVAR.map({0: "2020-01-31", 1: "2021-02-01"})),
            ["2020-01-31", "2021-02-01", "NaT"],
        ),
    ],
    ids=["the word None", "the category None", "enum", "dates"],
)
def test_each_class_keeps_its_name_place_and_rows(pca, ax, labels, legend):
    sp.plot.scores(pca, WINE, labels, ax=ax)
    assert texts(ax.get_legend().get_texts()) == legend
    _, counts = np.unique(ax.collections[0].get_facecolor(), axis=0, return_counts=True)
    assert sorted(counts) == sorted(np.bincount(CULTIVAR))


def test_a_list_of_measurements_with_a_gap_is_a_quantity(pca, ax):
    sp.plot.scores(pca, WINE, [None, *WINE["ash"][1:]], ax=ax)
    assert ax.get_legend() is None
    assert_array_equal(np.sort(ax.collections[0].get_array().compressed()), np.sort(WINE["ash"][1:]))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "row",
    [
        WINE.iloc[0].tolist(),
        WINE.iloc[0].to_dict(),
        next(WINE.itertuples(index=False, name=None)),
        WINE[:1].to_records(index=False),
        WINE.to_records(index=False)[0],
        xr.DataArray(WINE)[0],
    ],
    ids=["list", "dict", "tuple", "records", "record", "xarray"],
)
def test_contributions_of_one_row_of_any_kind(pca, ax, row):
    sp.plot.contributions(pca, row, ax=ax)
    expected = pca.contributions(WINE[:1], "z").to_numpy()[0]
    assert_allclose(sorted(bar.get_width() for bar in ax.patches), sorted(expected))


@pytest.mark.parametrize(
    "plot", ["scree", "scores", "biplot", "loadings", "correlation_circle", "contributions"]
)
def test_another_kind_of_model_is_refused_with_advice(pca, plot):
    rows = [WINE] if plot in ("scores", "biplot") else []
    advice = {decomposition.PCA(): "sp.from_sklearn", make_pipeline(pca): "its step", sp.PCA: "the class PCA"}
    for model, words in advice.items():
        with pytest.raises(TypeError, match=words):
            getattr(sp.plot, plot)(model, *rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": (0, 1, 2)}, "components must be a pair"),
        ({"components": 1}, "components must be a pair"),
        ({"components": ("PC1", "PC2")}, "by its number, counted from 0, not as 'PC1'"),
        ({"top": None}, "top must be an integer"),
        ({"ax": np.empty(2, object)}, "ax must be one matplotlib Axes"),
    ],
)
def test_a_wrong_option_is_named(pca, ax, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sp.plot.biplot(pca, WINE, **{"ax": ax} | options)
    with pytest.raises((TypeError, ValueError), match=message):
        sp.plot.correlation_circle(pca, **{"ax": ax} | options)


DAYS = pd.date_range("2020", periods=len(WINE))


@pytest.mark.parametrize(
    ("index", "dtype"),
    [
        (DAYS.date, "date32[pyarrow]"),
        (DAYS.date, "date64[pyarrow]"),
        (DAYS.date, object),
        (DAYS, "timestamp[s][pyarrow]"),
        (DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"), "timestamp[us, tz=Asia/Tokyo][pyarrow]"),
        *((date2num(DAYS), dtype) for dtype in ("Int64", "Float32", "int32[pyarrow]", "double[pyarrow]")),
    ],
)
def test_a_control_chart_along_an_index_of_any_storage(pca, index, dtype):
    rows = WINE.set_axis(pd.Index(index, dtype=dtype))
    upper, _ = sp.plot.control_chart(pca, rows, pca.control_limits(WINE), ax=Figure().subplots(2))
    upper.figure.savefig(io.BytesIO())
    assert_allclose(upper.lines[0].get_xydata()[:, 0], date2num(DAYS), rtol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", ["log", "symlog"])
@pytest.mark.parametrize("axis", ["x", "y"])
def test_the_callers_scale_is_kept(scale, axis):
    rows = WINE.set_axis(2.0 ** np.arange(13), axis=1).set_axis(np.arange(1, len(WINE) + 1))
    model = sp.PCA(4, scale=True).fit(rows)
    for draw in (
        lambda ax: sp.plot.loadings(model, ax=ax),
        lambda ax: sp.plot.contributions(model, ax=ax),
        lambda ax: sp.plot.scree(model, ax=ax),
        lambda ax: sp.plot.control_chart(model, rows, model.control_limits(rows), ax=(ax, new_axes())),
        *([lambda ax: sp.plot.contributions(model, top=5, ax=ax)] if axis == "x" else []),
    ):
        ax = new_axes()
        ax.set(**{f"{axis}scale": scale})
        draw(ax)
        ax.figure.savefig(io.BytesIO())
        assert getattr(ax, f"get_{axis}scale")() == scale


def test_the_callers_tick_format_is_kept(ax):
    ax.xaxis.set_major_formatter("{x:.0f} nm")
    sp.plot.loadings(sp.PCA(2).fit(WINE.set_axis(400 + 10 * np.arange(13), axis=1)), ax=ax)
    assert ax.xaxis.get_major_formatter()(400) == "400 nm"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("style", "edge", "face"),
    [
        ({"edgecolor": "red"}, "red", None),
        ({"ec": "red", "fc": "lime"}, "red", "lime"),
        ({"facecolor": "lime"}, None, "lime"),
        ({"color": "lime", "edgecolor": "red"}, "red", "lime"),
    ],
)
def test_edges_and_faces_take_the_callers_colours(pca, style, edge, face):
    for ax in (
        sp.plot.correlation_circle(pca, ax=new_axes(), **style),
        sp.plot.biplot(pca, WINE, arrow_style=style, ax=new_axes()),
        sp.plot.loadings(pca, ax=new_axes(), **style),
        sp.plot.scree(pca, ax=new_axes(), **style),
    ):
        patch = ax.patches[-1]
        assert edge is None or to_rgb(patch.get_edgecolor()) == to_rgb(edge)
        assert face is None or to_rgb(patch.get_facecolor()) == to_rgb(face)


def test_components_that_are_left_out_stay_grey_under_the_callers_colour(ax):
    sp.plot.scree(sp.PCA("parallel", scale=True).fit(WINE), ax=ax, facecolor="lime")
    assert [to_rgb(ax.patches[end].get_facecolor()) for end in (0, -1)] == [to_rgb("lime"), to_rgb("0.8")]
