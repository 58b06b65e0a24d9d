"""The attributes of older pickles, as those that make the same model today."""

from typing import Any

import numpy as np

from ._types import Array
from ._warnings import warn

# The parameters that an older PCA lacks.
PCA_WITHOUT_GAPS: dict[str, Any] = {"missing": "raise", "missing_values": np.nan}


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 ignored an assigned `explained_variance_` or `feature_names_in_`; both now count."""
    state = dict(state)
    if stream := state.get("_stream"):
        try:
            state["_stream"] = stream | {"rows": _named_rows(**stream["rows"])}
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the stored state of this IncrementalPCA is damaged ({error!r})") from None
    if replaced := _restore_variances(state) + _restore_names(state):
        warn(
            f"this model was stored with assigned {' and '.join(replaced)}, which its methods did not use; "
            "it is loaded with the values that they used, so that its scores stay the same"
        )
    return state


def _named_rows(
    svd_solver: str, summary: tuple[Any, ...] | None, waiting: Array, float_bytes: int, all_single: bool
) -> dict[str, Any]:
    """The state of a stream. Format 1 knew only the coarsest type of its rows, which then counts for all."""
    state: dict[str, Any] = {"svd_solver": svd_solver, "waiting": waiting, "all_single": all_single}
    rows = 0
    if summary is not None:
        (rows, origin, offset, scatter), factor, spread = summary
        state |= {"rows": rows, "origin": origin, "offset": offset, "spread": spread}
        if factor is not None:
            state |= {"squares": scatter, "factor": factor}
        else:
            squares = np.diagonal(scatter)
            state |= {
                "squares": squares,
                "gram": scatter,
                "exposure": np.abs(squares) + rows * np.square(offset),
                "allowance": np.zeros_like(squares),
                "replaced_columns": [],
                "replacements": np.zeros((len(squares), 0)),
            }
    epsilon = float(np.finfo(f"f{float_bytes}").eps)
    return state | {"epsilon_squares": (rows + len(waiting)) * epsilon**2}


def _restore_variances(state: dict[str, Any]) -> list[str]:
    """The variances in use were s² / (n - 1). A stream holds only the attributes that were assigned."""
    name, n = "explained_variance_", state.get("n_samples_", state.get("n_samples_seen_"))
    if n is None:
        return []
    if "singular_values_" not in state:
        return [name] if "_stream" in state and state.pop(name, None) is not None else []
    s = np.asarray(state["singular_values_"])
    if s.shape != np.shape(state.get("components_", s))[:1]:
        return []  # No method could use them.
    limits = np.finfo(np.float32 if s.dtype == np.float32 else np.float64)
    with np.errstate(over="ignore", under="ignore"):
        used = ((s.astype(np.float64) / np.sqrt(max(n - 1, 1))) ** 2).astype(limits.dtype)
        stored, slack = state.get(name, ()), 8 * limits.eps
        if np.shape(stored) == used.shape and np.allclose(stored, used, slack, slack * limits.tiny):
            return []
    replaced = [name] if name in state else []
    state[name] = used
    return replaced


def _restore_names(state: dict[str, Any]) -> list[str]:
    """The names in use were `_column_labels`, which now holds only labels that are not text."""
    name, labels = "feature_names_in_", state.get("_column_labels")
    if labels is None or state.get(name) is None:
        return []
    state["_column_labels"] = None
    if list(state[name]) == labels:
        return []
    state[name] = np.array(labels, dtype=object)
    return [name]
