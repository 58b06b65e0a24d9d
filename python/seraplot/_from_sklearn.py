"""A fitted scikit-learn model as ours."""

import sys
from typing import Any

import numpy as np

from . import _sklearn
from ._loaded import is_instance
from ._model import FOR_EACH_COMPONENT
from ._storage import ESTIMATORS

MODULE = "sklearn.decomposition"
# Those that mean the same here. Solvers and their settings do not.
PARAMETERS = ("n_components", "whiten", "random_state")


def from_sklearn(model: Any) -> Any:
    """A fitted scikit-learn `PCA`, `IncrementalPCA` or `TruncatedSVD` as ours, with the same scores.

    The attributes are copied. An `IncrementalPCA` cannot take more batches.
    """
    name = next((name for name in ESTIMATORS if is_instance(model, MODULE, name)), None)
    if name is None:
        raise TypeError(
            f"from_sklearn takes a PCA, IncrementalPCA or TruncatedSVD of {MODULE}, not "
            f"{type(model).__module__}.{type(model).__name__}; of a pipeline, convert that step alone"
        )
    if type(model).transform is not getattr(sys.modules[MODULE], name).transform:
        raise TypeError(f"{type(model).__name__} has a transform of its own, whose scores would be lost")
    if not hasattr(model, "components_"):
        raise _sklearn.not_fitted(model)
    ours = ESTIMATORS[name]()
    shared = ours.get_params().keys() & vars(model).keys() & set(PARAMETERS)
    ours.set_params(**{key: getattr(model, key) for key in shared})
    ours._adopt(_attributes(model))
    return ours.set_output(transform=getattr(model, "_sklearn_output_config", {}).get("transform"))


def _attributes(model: Any) -> dict[str, Any]:
    names = (*FOR_EACH_COMPONENT, "mean_", "feature_names_in_")
    fitted: dict[str, Any] = {name: np.array(getattr(model, name)) for name in names if hasattr(model, name)}
    k, p = fitted["components_"].shape
    fitted |= {"n_components_": k, "n_features_in_": p, "_column_labels": None}
    if "mean_" in fitted:
        fitted["scale_"] = np.ones_like(fitted["mean_"])
    if hasattr(model, "noise_variance_"):
        fitted["noise_variance_"] = max(float(model.noise_variance_), 0.0)
    if hasattr(model, "n_samples_"):
        fitted["n_samples_"] = int(model.n_samples_)
    if hasattr(model, "n_samples_seen_"):
        fitted["n_samples_"] = fitted["n_samples_seen_"] = int(model.n_samples_seen_)
    # scikit-learn's PCA keeps no deviations, but a full set of components holds them.
    if (n := fitted.get("n_samples_", 0)) > 1:
        if hasattr(model, "var_"):
            fitted["feature_std_"] = np.sqrt(model.var_ * (n / (n - 1)))
        elif k >= min(n - 1, p):
            fitted["feature_std_"] = np.sqrt(fitted["explained_variance_"] @ fitted["components_"] ** 2)
    if getattr(model, "whiten", False):
        # scikit-learn never divides by a standard deviation below eps.
        variances = fitted["explained_variance_"]
        np.maximum(variances, np.finfo(variances.dtype).eps ** 2, out=variances)
    return fitted
