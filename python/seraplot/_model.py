"""An estimator's attributes are its model. Methods use them as they stand, assigned or fitted."""

from typing import Any, Required, TypedDict

import numpy as np

from . import _native, _sklearn
from ._types import Array, Matrix

FOR_EACH_COMPONENT = ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_")

# They describe an estimator in this process, not its model.
_TRANSIENT = ("_deleted", "_lock", "_metadata_request", "_stream", "_was_stored")


class ExactMean(TypedDict):
    """`mean_` as the fit left it, and what its float type could not hold."""

    rounded: Array
    remainder: Array


class Model(TypedDict, total=False):
    """What the native module applies. It checks the fields that a call needs, and names a missing one.

    A vector that is None is missing too.
    """

    components_: Required[Array]
    centred: bool
    whiten: bool
    mean_: Matrix
    _exact_mean: ExactMean | None
    scale_: Matrix
    _constant_units: Matrix
    explained_variance_: Matrix
    singular_values_: Matrix
    noise_variance_: float
    n_samples_: int


def of_pca(fitted: dict[str, Any], whiten: bool) -> Model:
    model: Model = {
        "components_": fitted["components_"],
        "centred": True,
        "whiten": whiten,
        "mean_": fitted.get("mean_"),
        "_exact_mean": fitted.get("_exact_mean"),
        "scale_": fitted.get("scale_"),
        "explained_variance_": fitted.get("explained_variance_"),
        "singular_values_": fitted.get("singular_values_"),
    }
    if (units := fitted.get("_constant_units")) is not None:
        model["_constant_units"] = units
    if "noise_variance_" in fitted:
        model["noise_variance_"] = fitted["noise_variance_"]
    if "n_samples_" in fitted:
        model["n_samples_"] = fitted["n_samples_"]
    return model


def learned(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that belong to the model. Their names begin or end with an underscore."""
    names = (name for name in attributes if name.startswith("_") or name.endswith("_"))
    return {name: attributes[name] for name in names if name not in _TRANSIENT}


def truncated(fitted: dict[str, Any], model: Model, k: int) -> dict[str, Any]:
    """The attributes that change if only the first k components stay."""
    names = (name for name in FOR_EACH_COMPONENT if fitted.get(name) is not None)
    changed: dict[str, Any] = {name: np.array(fitted[name][:k]) for name in names}
    if "noise_variance_" in fitted:
        changed["noise_variance_"] = _native.noise_variance_beyond(model, k)
    return changed | {"n_components_": k}


def missing(name: str, advice: str = "Assign it") -> Exception:
    return _sklearn.not_fitted_error(f"this needs {name}, which the model lacks. {advice}, or call 'fit'.")


def settle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Completes a snapshot of the attributes with what follows from `components_`."""
    components = attributes["components_"] = np.asarray(attributes["components_"])
    if components.ndim != 2:
        raise ValueError(f"components_ must have 2 dimensions, not {components.ndim}")
    if attributes.get("n_features_in_") != components.shape[1]:
        attributes["n_features_in_"] = components.shape[1]
        if attributes.get("mean_") is not None:
            # Or the mistake would be blamed on X.
            _vector(attributes, "mean_", axis=1)
        if "feature_names_in_" not in attributes:
            attributes["_column_labels"] = None
    if attributes.get("feature_names_in_") is not None:
        _vector(attributes, "feature_names_in_", axis=1)
    return with_labels(attributes)


def with_labels(attributes: dict[str, Any]) -> dict[str, Any]:
    """Makes `feature_names_in_` the labels that are checked. Other labels are stored only if not text."""
    if "feature_names_in_" in attributes:
        if (names := attributes["feature_names_in_"]) is None:
            del attributes["feature_names_in_"]
        else:
            attributes["_column_labels"] = list(map(str, names))
    return attributes


def for_each_component(fitted: dict[str, Any], name: str) -> Array:
    """The attribute of this name, which must have one number for each component."""
    return _vector(fitted, name, axis=0)


def _vector(fitted: dict[str, Any], name: str, axis: int) -> Array:
    if fitted.get(name) is None:
        raise missing(name)
    values, shape = np.asarray(fitted[name]), fitted["components_"].shape
    if values.ndim != 1:
        raise ValueError(f"{name} must have 1 dimension, not {values.ndim}")
    if len(values) != shape[axis]:
        parts = "columns" if axis else "rows"
        raise ValueError(f"{name} has {len(values)} values, but components_ has {shape[axis]} {parts}")
    return values
