"""The components of a model, or the factors of a rotation, as the plots name and read them."""

from numbers import Integral
from typing import TypeAlias

import numpy as np

from .. import _columns
from .._decomposition import Decomposition
from .._loaded import is_instance
from .._model import for_each_component
from .._probabilistic import ProbabilisticPCA
from .._rotation import Rotation
from .._score_names import ROTATED_PREFIX
from .._types import Array

Fitted: TypeAlias = Decomposition | Rotation


def shares_of(model: Fitted) -> Array:
    _require_ours(model)
    if isinstance(model, Rotation):
        return np.asarray(model.explained_variance_ratio_)
    return for_each_component(model._fitted(), "explained_variance_ratio_")


def title(model: Fitted, component: int) -> str:
    shares = shares_of(model)
    if not isinstance(component, Integral):
        raise TypeError(f"a component is given by its number, counted from 0, not as {component!r}")
    if not 0 <= component < len(shares):
        raise ValueError(f"there is no component {component}: the model has {len(shares)}, counted from 0")
    prefix = ROTATED_PREFIX if isinstance(model, Rotation) else model._component_prefix
    return f"{prefix}{component + 1} ({shares[component]:.1%})"


def two_titles(model: Fitted, components: tuple[int, int]) -> tuple[str, str]:
    if np.shape(components) != (2,):
        raise ValueError(f"components must be a pair, such as (0, 1), not {components!r}")
    across, up = components
    return title(model, across), title(model, up)


def weights(model: Fitted) -> tuple[Array, str]:
    """How much each feature counts in each component, of shape (p, k), and what that is called."""
    if isinstance(model, ProbabilisticPCA | Rotation):
        return model.loadings_, "loading"
    return model._fitted()["components_"].T, "weight"


def feature_names(model: Fitted) -> list[str]:
    return list(model.feature_names_ if isinstance(model, Rotation) else _columns.all_labels(model._fitted()))


def require_pca(model: object, plot: str) -> None:
    _require_ours(model)
    if not isinstance(model, ProbabilisticPCA):
        raise TypeError(f"{plot} needs a PCA or an IncrementalPCA, not a {type(model).__name__}")


def _require_ours(model: object) -> None:
    if isinstance(model, Fitted):
        return
    given = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
    if is_instance(model, "sklearn.pipeline", "Pipeline"):
        given += "; pass its step, and the rows as that step gets them"
    elif type(model).__module__.startswith("sklearn.decomposition"):
        given += " of scikit-learn; convert it with sp.from_sklearn"
    raise TypeError(f"model must be a fitted seraplot estimator or a rotation, not {given}")
