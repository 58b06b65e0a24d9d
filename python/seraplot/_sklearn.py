"""What is taken from scikit-learn, when the caller has loaded it."""

import sys
from typing import Any


class NotFittedError(ValueError, AttributeError):
    """A model was used before it was fitted."""


def not_fitted_error(message: str) -> Exception:
    return getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)(message)


def not_fitted(estimator: object, advice: str = "Call 'fit' first.") -> Exception:
    return not_fitted_error(f"This {type(estimator).__name__} instance is not fitted yet. {advice}")


def setting(name: str) -> Any:
    """A value of scikit-learn's global configuration, or None if it is not loaded."""
    get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
    return get_config and get_config()[name]


def transformer_tags() -> Any:
    from sklearn import utils  # type: ignore[import-untyped, unused-ignore]

    return utils.Tags(
        estimator_type=None,
        target_tags=utils.TargetTags(required=False),
        transformer_tags=utils.TransformerTags(preserves_dtype=["float64", "float32"]),
        input_tags=utils.InputTags(sparse=True),
    )


def diagram(estimator: object) -> str | None:
    """The estimator's HTML diagram, if scikit-learn is showing diagrams."""
    if setting("display") != "diagram":
        return None
    from sklearn import utils

    return str(utils.estimator_html_repr(estimator))
