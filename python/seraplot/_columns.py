"""Column names: recording them in a fit, checking them afterwards, and giving them in errors."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ._data import Data
from ._loaded import is_instance
from ._types import Array, Labels, Matrix, T
from ._warnings import warn

# How many names an error lists.
LISTED = 5


def record(data: Data) -> dict[str, Any]:
    """The fitted attributes that describe the columns.

    As in scikit-learn, only strings become `feature_names_in_`. Labels of any type are checked.
    """
    labels = None if data.names is None else list(map(str, data.names))
    recorded: dict[str, Any] = {"_column_labels": labels}
    if data.names is not None and all(isinstance(name, str) for name in data.names):
        recorded["feature_names_in_"] = np.array(labels, dtype=object)
    if data.dimensions is not None:
        recorded["_column_dimension"] = data.dimensions[1]
    if data.levels is not None:
        recorded["_column_levels"] = data.levels
    return recorded


def check(data: Data, fitted: dict[str, Any], owner: str) -> None:
    """Refuses columns that are not those of the fit, and warns if only one side has names."""
    if data.dimensions is not None and data.dimensions[0] == fitted.get("_column_dimension"):
        raise ValueError(
            f"X has a row for each {data.dimensions[0]!r}, but {owner} was fitted with a column for each; "
            "pass X.T"
        )
    # On a square grid, the labels alone may not show this.
    levels = fitted.get("_column_levels", [])
    if data.levels and data.levels != levels and set(data.levels) == set(levels):
        raise ValueError(
            f"the columns of X are stacked as {tuple(data.levels)}, but {owner} was fitted with "
            f"{tuple(levels)}; stack the dimensions in that order"
        )
    names, expected = data.names, fitted.get("_column_labels")
    if names is not None and expected is not None and _are_comparable(names, fitted):
        check_labels(names, expected)
        return
    if data.shape[1] != fitted["n_features_in_"]:
        raise ValueError(
            f"X has {data.shape[1]} features, but {owner} is expecting "
            f"{fitted['n_features_in_']} features as input."
        )
    if names is not None and names != list(range(len(names))):
        warn(f"X has feature names, but {owner} was fitted without feature names")
    elif "feature_names_in_" in fitted:
        warn(f"X does not have valid feature names, but {owner} was fitted with feature names")


def check_models(theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    """Refuses two fits whose columns have different labels, and warns if only one has names."""
    if (labels := theirs.get("_column_labels")) and ours.get("_column_labels"):
        names = labels if "feature_names_in_" in theirs else list(map(_value, labels))
        if _are_comparable(names, ours):
            check_labels(names, ours["_column_labels"])
            return
    if _has_names(theirs) != _has_names(ours) and theirs["n_features_in_"] == ours.get("n_features_in_"):
        warn("only one of the models was fitted with feature names, so their columns are paired by position")


def is_labelled_by(earlier: dict[str, Any], later: dict[str, Any]) -> bool:
    """Whether a later part of a stream brings its first names, which then hold for all further rows."""
    return bool(later.get("_column_labels")) and not _has_names(earlier)


def of_both(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """The record of the columns of two parts of a stream."""
    labelled = later if is_labelled_by(earlier, later) else earlier
    recorded = {name: value for name, value in (later | earlier).items() if name.startswith("_column_")}
    recorded["_column_labels"] = labelled.get("_column_labels")
    if "feature_names_in_" in labelled:
        recorded["feature_names_in_"] = labelled["feature_names_in_"]
    return recorded


def check_order(vector: Matrix, name: str, fitted: dict[str, Any]) -> None:
    """Refuses a Series that has the labels of the fitted columns in another order."""
    if is_instance(vector, "pandas", "Series") and (expected := fitted.get("_column_labels")):
        labels = _as_recorded(vector.index.tolist(), expected)
        if labels != expected and sorted(labels) == sorted(expected):
            raise ValueError(f"the index of {name} has the fitted columns in another order; reorder it")


def _are_comparable(names: Labels, fitted: dict[str, Any]) -> bool:
    """A default range counts as no names, unless the other side holds the same numbers, in whatever order."""
    is_default = all(type(name) is int and name == position for position, name in enumerate(names))
    if not is_default and _has_names(fitted):
        return True
    expected = fitted["_column_labels"]
    return set(_as_recorded(names, expected)) == set(expected)


def _has_names(fitted: dict[str, Any]) -> bool:
    labels = fitted.get("_column_labels") or ()
    are_text = bool(labels) and "feature_names_in_" in fitted
    return are_text or any(text != str(column) for column, text in enumerate(labels))


def check_labels(names: Labels, expected: list[str]) -> None:
    labels = _as_recorded(names, expected)
    if labels == expected:
        return
    # The wording is scikit-learn's, which its checks and its users' tests match.
    unseen = _listing("Feature names unseen at fit time", set(labels) - set(expected))
    missing = _listing("Feature names seen at fit time, yet now missing", set(expected) - set(labels))
    repeats = Counter(labels), Counter(expected)
    recounted = _listing(
        "Feature names repeated more or less often than at fit time",
        {name for name in labels if repeats[0][name] != repeats[1][name]},
    )
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (unseen + missing or recounted or "Feature names must be in the same order as they were in fit.\n")
    )


def _as_recorded(names: Labels, recorded: list[str]) -> list[str]:
    """The text of each label. A model holds only text, so 1 takes that of a recorded 1.0, which it equals."""
    texts = list(map(str, names))
    if texts == recorded or all(isinstance(name, str) for name in names):
        return texts
    spelling = {_value(text): text for text in recorded}
    return [spelling.get(name, text) for name, text in zip(names, texts, strict=True)]


def _value(text: str) -> Any:
    """The number, tuple or time that prints as `text`, or else the text itself."""
    from ast import literal_eval
    from datetime import datetime

    for parse in (
        int,
        float,
        literal_eval if text.startswith(("(", "True", "False")) else datetime.fromisoformat,
    ):
        with suppress(ValueError, SyntaxError, TypeError):
            hash(value := parse(text))
            return value
    return text


def positions(labels: Labels, names: Labels, part: str) -> list[int]:
    """Where each of `names` is among `labels`, which are those of one `part` of a table."""
    if list(map(str, labels)) == list(map(str, names)):
        return list(range(len(names)))
    place = {label: position for position, label in enumerate(labels)}
    if place.keys() != set(names):
        extra = _listing("Only there", set(map(str, place.keys() - set(names))))
        missing = _listing("Missing there", set(map(str, set(names) - place.keys())))
        raise ValueError(f"{part} has other labels than the first.\n{extra}{missing}")
    if not len(place) == len(labels) == len(names):
        raise ValueError(f"{part} has its labels in another order than the first, and some are repeated")
    return [place[name] for name in names]


def _listing(title: str, names: set[str]) -> str:
    lines = sorted(names)[:LISTED] + ["..."] * (len(names) > LISTED)
    return f"{title}:\n" + "".join(f"- {line}\n" for line in lines) if names else ""


def check_input_features(input_features: Matrix, fitted: dict[str, Any]) -> None:
    """Refuses names, passed down a pipeline, that cannot be those of the fit."""
    if "feature_names_in_" in fitted and list(input_features) != fitted["_column_labels"]:
        raise ValueError("input_features is not equal to feature_names_in_")
    if len(input_features) != fitted["n_features_in_"]:
        raise ValueError(
            f"input_features should have length equal to number of features ({fitted['n_features_in_']}), "
            f"got {len(input_features)}"
        )


def label(fitted: dict[str, Any], column: int) -> str:
    """What to call a column in a table or a plot."""
    return str(fitted["_column_labels"][column]) if _has_names(fitted) else f"x{column}"


def all_labels(fitted: dict[str, Any]) -> Array:
    """`label` of each column."""
    names = map(str, fitted["_column_labels"]) if _has_names(fitted) else None
    return np.array([*(names or (f"x{column}" for column in range(fitted["n_features_in_"])))], dtype=object)


def original_labels(fitted: dict[str, Any]) -> Array:
    """`all_labels`, with numbers, times and tuples as they were given, for the index of a frame."""
    labels = all_labels(fitted)
    are_text = "feature_names_in_" in fitted or not _has_names(fitted)
    return labels if are_text else np.fromiter(map(_value, labels), object)


def naming(names: Labels | None, native: Callable[..., T]) -> Callable[..., T]:
    """`native`, with the column's name added to an error about a cell, which knows only its position."""
    return native if names is None else partial(_call_naming, names, native)


def _call_naming(names: Labels, native: Callable[..., T], *arguments: object) -> T:
    try:
        return native(*arguments)
    except ValueError as error:
        if cell := re.match(r"X holds [\w ]+ at row \d+, column (\d+)\b(?! \()", text := str(error)):
            error.args = (f"{cell[0]} ({names[int(cell[1])]!r}){text[cell.end() :]}",)
        raise
