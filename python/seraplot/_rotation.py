"""A PCA whose loadings are rotated to be easier to read."""

from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _columns, _gaps, _native
from ._data import Data
from ._model import for_each_component
from ._score_names import ROTATED_PREFIX, check_rotated
from ._summary import Summary, tabulate
from ._types import Array, Call, Matrix

if TYPE_CHECKING:
    from ._probabilistic import ProbabilisticPCA


class Rotation:
    """The k factors that `rotate` makes of a model's components, by falling variance.

    It keeps a copy of the model, so later changes to the model do not reach it.

    Attributes
    ----------
    method : "varimax" or "promax"
    loadings_ : (p, k). The model's `loadings_` times `rotation_matrix_`; under promax, the pattern.
    rotation_matrix_ : (k, k)
    correlations_ : (k, k). Those of the factors' scores.
    explained_variance_, explained_variance_ratio_ : (k,). They have the same sums as the model's.
    feature_names_ : (p,). The labels of the rows of `loadings_`.
    """

    def __init__(self, model: "ProbabilisticPCA", method: str) -> None:
        self._whitened = deepcopy(model)
        self._whitened.whiten = True
        fitted = self._whitened._fitted()
        explained = for_each_component(fitted, "explained_variance_ratio_").sum()
        rotated = _native.rotate(self._whitened._model(fitted), method, Call(model.n_jobs))
        self.method = method
        self.loadings_ = rotated["loadings"]
        self.rotation_matrix_ = rotated["matrix"]
        self.correlations_ = rotated["correlations"]
        self.explained_variance_ = rotated["variances"]
        self.explained_variance_ratio_ = rotated["shares"] * explained
        self.feature_names_ = _columns.all_labels(fitted)
        self._index = _columns.original_labels(fitted).tolist()
        self._inverse = rotated["inverse"]

    def __repr__(self) -> str:
        p, k = self.loadings_.shape
        return f"<{self.method} rotation of {k} components of {p} features>"

    def transform(self, X: Matrix) -> Any:
        """The factors' scores, of shape (n, k), with variance 1 on the fitted rows.

        It reads what the model's `transform` does, and follows its `set_output`.
        """
        model = self._whitened
        fitted = model._fitted()
        with _gaps.advising("To take gaps, call set_params(missing='fit') on the model, and rotate it again"):
            whitened = model._map_rows(_native.project, model._open_like(fitted, X), fitted, False)
        scores = self._mapped(model._open_to_apply(whitened), self._inverse)
        return model._as_output(scores, X, self.get_feature_names_out)

    def inverse_transform(self, X: Matrix) -> Any:
        """The rows, of shape (n, p), whose factors have the scores `X`, of shape (n, k).

        They are those that the model's `inverse_transform` gives for its own scores of the same rows.
        """
        model = self._whitened
        data = model._open_to_apply(X)
        if data.names is not None:
            check_rotated(data.names, self.get_feature_names_out().tolist())
        whitened = self._mapped(data, self.rotation_matrix_)
        return model._rows_of(model._open_to_apply(whitened), model._fitted(), X)

    def get_feature_names_out(self) -> Array:
        """The names of the factors: `RC1`, `RC2` and so on."""
        return np.array([f"{ROTATED_PREFIX}{i + 1}" for i in range(self.loadings_.shape[1])], dtype=object)

    def summary(self, top: int = 3) -> Summary:
        """A table of each factor's variance, share, cumulative share and `top` features by loading."""
        return tabulate(
            self.loadings_.T,
            self.explained_variance_,
            self.explained_variance_ratio_,
            label=self.feature_names_.item,
            prefix=ROTATED_PREFIX,
            top=top,
            heading="top loadings (loadings_)",
        )

    def to_pandas(self) -> Any:
        """`loadings_` as a frame, with a row for each feature and a column for each factor."""
        import pandas  # type: ignore[import-untyped, unused-ignore]

        return pandas.DataFrame(
            self.loadings_, pandas.Index(self._index), self.get_feature_names_out(), copy=True
        )

    def _mapped(self, scores: Data, matrix: Array) -> Any:
        """`scores @ matrix.T`, wherever the scores are."""
        call = Call(scores.threads(self._whitened.n_jobs))
        project = _columns.naming(scores.names, _native.project)
        return scores.map_rows(partial(project, {"components_": matrix}, False, call))
