"""The attributes of older pickles, as those that make the same model today."""

from typing import Any

import numpy as np

from ._warnings import warn


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 ignored an assigned `explained_variance_` or `feature_names_in_`; both now count."""
    state = dict(state)
    if replaced := _restore_variances(state) + _restore_names(state):
        warn(
            f"this model was stored with assigned {' and '.join(replaced)}, which its methods did not use; "
            "it is loaded with the values that they used, so that its scores stay the same"
        )
    return state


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
