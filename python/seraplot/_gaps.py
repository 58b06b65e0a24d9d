"""What the parameters `missing` and `missing_values` do to a fit, and to the rows that a model is given."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import _native
from ._data import Data
from ._loaded import is_instance
from ._model import Model
from ._types import Array, Call, Labels, Weights
from ._warnings import warn

Fit = TypeVar("Fit", bound=dict[str, Any] | None)

MODES = ("raise", "fit", "mean")
# How the native module reports the first gap.
_GAP = "X holds NaN at row"
# How the advice of a refusal begins.
_ADVICE = re.compile(r"\. (?:Pass missing='fit'|To take gaps at)")


class Policy(NamedTuple):
    missing: str
    # A value that is a gap, beside NaN.
    marker: float | None


_DEFAULT = Policy("raise", None)


def policy(missing: Any, missing_values: Any) -> Policy:
    # The default comes first, as these checks show in the time of a tiny fit.
    if missing is _DEFAULT.missing and missing_values is np.nan:
        return _DEFAULT
    if not isinstance(missing, str) or missing not in MODES:
        raise ValueError(f"missing must be 'raise', 'fit' or 'mean', not {missing!r}")
    is_nan = missing_values is np.nan or missing_values is None
    if is_nan or is_instance(missing_values, "pandas.api.typing", "NAType"):
        return Policy(missing, None)
    if not isinstance(missing_values, Real):
        raise TypeError(f"missing_values must be one number, not {missing_values!r}")
    if math.isinf(marker := float(missing_values)):
        raise ValueError(f"missing_values={marker} cannot mark a gap; replace infinities with NaN first")
    return Policy(missing, None if math.isnan(marker) else marker)


def is_gap(error: ValueError) -> bool:
    return str(error).startswith(_GAP)


def described(gaps: dict[str, int], marker: float | None) -> str:
    what, count = "NaN" if marker is None else "a missing value", gaps["count"]
    among = "the only missing cell" if count == 1 else f"the first of {count:,} missing cells"
    return f"X holds {what} at row {gaps['row']}, column {gaps['column']}, {among}"


def counted(error: ValueError, weights: Weights, data: Data, call: Call) -> str:
    """A fit's error about one NaN, with the count of all. A GPU has no count, and infinity ends it."""
    with suppress(ValueError):
        if gaps := _native.count_gaps(data.native, None, weights, call, 0):
            return described(gaps, None)
    return str(error)


def refusal_to_fit(gaps: str) -> ValueError:
    return ValueError(
        f"{gaps}. Pass missing='fit' to fit the observed cells by maximum likelihood, "
        "or missing='mean' to fill each gap with its column's mean"
    )


def refusal_to_apply(gaps: str) -> ValueError:
    return ValueError(
        f"{gaps}. To take gaps at their expected values, call set_params(missing='fit'); "
        "the model need not be fitted again"
    )


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Replaces the advice in a refusal of gaps, for a caller that has no parameter `missing` to set."""
    try:
        yield
    except ValueError as error:
        if usual := _ADVICE.search(text := str(error)):
            error.args = (f"{text[: usual.start()]}. {advice}",)
        raise


def with_labels(fit: Callable[[], Fit], names: Labels | None) -> Fit:
    """The result of a fit with gaps, with labels for the columns that its error or its warning lists."""
    try:
        fitted = fit()
    except ValueError as error:
        error.args = (_labelled(str(error), names),)
        raise
    if fitted is not None and (caution := fitted.pop("caution", None)):
        warn(_labelled(caution, names))
    return fitted


def _labelled(message: str, names: Labels | None) -> str:
    def add(listing: re.Match[str]) -> str:
        labels = (repr(names[int(column)]) for column in listing[1].split(", ")) if names else ()
        return f"{listing[0]} ({', '.join(labels)})" if names else listing[0]

    return re.sub(r" in columns? (\d+(?:, \d+)*)", add, message, count=1)


def _counted_columns(model: Model) -> Weights:
    """An infinite divisor leaves a column out."""
    divisors = model.get("scale_")
    return Weights(features=None if divisors is None else np.isfinite(divisors).astype(np.float64))


def map_rows(
    policy: Policy,
    native: Callable[..., Array],
    model: Model,
    what: Any,
    call: Call,
    x: object,
    first_row: int,
) -> Array:
    """`native(model, what, call, x, first_row)` for rows that may have gaps."""
    missing, marker = policy
    if marker is None:
        try:
            # A NaN shows in the usual pass, so that complete rows pay for no search.
            return native(model, what, call, x, first_row)
        except ValueError as error:
            if not is_gap(error):
                raise
            found = str(error)
    elif gaps := _native.count_gaps(x, marker, _counted_columns(model), call, first_row):
        found = f"X holds a missing value at row {gaps['row']}, column {gaps['column']}"
    else:
        return native(model, what, call, x, first_row)
    if missing == "raise":
        raise refusal_to_apply(found)
    if native is _native.project or native is _native.measure:
        return _native.map_incomplete(marker, model, what or "scores", call, x, first_row)
    return native(
        model, what, call, _native.map_incomplete(marker, model, "imputed", call, x, first_row), first_row
    )
