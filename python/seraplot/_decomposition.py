"""What every estimator does with a fitted set of axes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from . import _columns, _native, _output, _score_names, _sklearn
from ._data import Data
from ._estimator import Estimator, own_vars
from ._input import is_plain
from ._input.sparse import is_csr, sparse_matrix
from ._model import Model, learned, settle, truncated
from ._open import open_data
from ._progress import Bar
from ._routing import Routing
from ._types import Array, Call, Matrix, Path, T, Weights, quiet_call
from ._warnings import warn
from ._weights import read_weights

if TYPE_CHECKING:
    from ._report import Report
    from ._summary import Summary

# Up to this many rows, the fixed costs of `transform` show in its time.
_FEW_ROWS = 64


class Affine(NamedTuple):
    """`transform(X)` is `X @ weight.T + bias`."""

    weight: Array
    bias: Array


class Decomposition(Estimator, Routing, ABC):
    """Fitting, and the map to scores and back."""

    # Tables and plots call the components PC1, PC2 and so on.
    _component_prefix: ClassVar[str] = "PC"

    device: str
    n_jobs: int | None
    verbose: bool

    components_: Array
    singular_values_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    n_components_: int
    n_features_in_: int
    feature_names_in_: Array
    solver_: str

    @abstractmethod
    def _solve(self, weights: Weights, data: Data, call: Call) -> dict[str, Any]:
        """The fitted attributes, and the rows' `_scores` if the fit has them at no cost."""

    @abstractmethod
    def _model(self, fitted: dict[str, Any]) -> Model:
        """The fitted attributes as the native module takes them."""

    def fit(
        self, X: Matrix, y: object = None, sample_weight: Matrix = None, feature_weight: Matrix = None
    ) -> Self:
        """Fits the model to the rows of `X`, of shape (n, p). `y` is ignored.

        `sample_weight` (n,) weighs the rows: 2 is a repeated row. `feature_weight` (p,) multiplies each
        scaled column by its square root. Rows and columns of weight 0 are never looked at.

        If it fails, an earlier model stays as it was.
        """
        data = open_data(X, self.device, self._marker)
        self._fit(data, self._weights(X, data, sample_weight, feature_weight))
        return self

    def fit_transform(
        self, X: Matrix, y: object = None, sample_weight: Matrix = None, feature_weight: Matrix = None
    ) -> Any:
        """`fit(X).transform(X)`: the scores, of shape (n, k)."""
        data = open_data(X, self.device, self._marker)
        fitted = self._fit(data, self._weights(X, data, sample_weight, feature_weight))
        # Other kinds of data have scores of their own kind: lazy, or on a device.
        if "_scores" in fitted and type(data) is Data:
            return self._as_output(fitted["_scores"], X)
        return self._as_output(self._map_rows(_native.project, data, fitted, False), X)

    def transform(self, X: Matrix) -> Any:
        """The scores of the rows of `X`, of shape (n, k)."""
        is_few = (is_plain(X) or is_csr(X)) and X.shape[0] <= _FEW_ROWS
        if is_few and self._is_plain_model(stored := self._attributes()):
            try:
                rows = X if type(X) is np.ndarray else sparse_matrix(X)
                scores = _native.project(self._model(stored), False, quiet_call(self.n_jobs), rows, 0)
            except (KeyError, TypeError, ValueError):
                pass  # The general way reads what this one could not, or words the error.
            else:
                return self._as_output(scores, X)
        fitted = self._fitted()
        return self._as_output(self._map_rows(_native.project, self._open_like(fitted, X), fitted, False), X)

    def inverse_transform(self, X: Matrix) -> Any:
        """The rows, of shape (n, p), that have the scores `X`, of shape (n, k)."""
        fitted, data = self._fitted(), self._open_to_apply(X)
        if data.names is not None:
            _score_names.check_unrotated(data.names, self.get_feature_names_out().tolist())
        return self._rows_of(data, fitted, X)

    def truncate(self, k: int) -> Self:
        """A new model with the first `k` components, as a fit with `n_components=k` would give it.

        >>> import seraplot as sp
        >>> sp.PCA(2).fit([[2, 1], [4, 2], [6, 4]]).truncate(1)
        PCA(n_components=1)
        """
        if isinstance(k, bool) or not isinstance(k, Integral):
            raise TypeError(f"k must be an integer, not {k!r}")
        twin = deepcopy(self)
        fitted = twin._fitted()
        model, most = twin._model(fitted), len(fitted["components_"])
        least = 0 if model.get("centred") else 1
        if not least <= k <= most:
            raise ValueError(f"k={k} must be between {least} and the model's {most} components")
        twin.set_params(n_components=int(k))
        twin._adopt(learned(fitted) | truncated(fitted, model, int(k)))
        return twin

    def to_affine(self) -> Affine:
        """`weight` (k, p) and `bias` (k,), with `transform(X) == X @ weight.T + bias`.

        They are float64, because the product and the bias cancel where the mean is large.

        >>> import seraplot as sp
        >>> weight, bias = sp.PCA(1).fit([[1, 5], [3, 5]]).to_affine()
        >>> weight.round(6) + 0, bias.round(6)
        (array([[1., 0.]]), array([-2.]))
        """
        folded = _native.fold_model(self._model(self._fitted()))
        return Affine(folded["weights"], folded["bias"] - folded["weights"] @ folded["origin"])

    def save(self, path: Path) -> None:
        """Writes the model as one safetensors file, which `sp.load` and the Rust crate read.

        An earlier file is replaced whole, or not at all.
        """
        from ._storage import save

        save(self, path)

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx, which calls it."""
        from ._onnx import convert

        return convert

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """For skl2onnx, which calls it."""
        from ._onnx import calculate_shape

        return calculate_shape

    @property
    def report_(self) -> "Report":
        """How the fit went: its `steps`, its `passes` over X, and a bound on the relative `error`.

        >>> import seraplot as sp
        >>> report = sp.PCA(1).fit([[2, 1], [4, 2], [6, 4]]).report_
        >>> report.steps, report.passes, report.error < 1e-7
        (('gram float64',), 1, True)
        """
        from ._report import Report

        if (stored := self._fitted().get("_report")) is None:
            raise AttributeError("this model has no report_: it was not fitted by seraplot 0.3 or later")
        return Report(tuple(stored["steps"]), stored["passes"], stored["error"])

    def summary(self, top: int = 3) -> "Summary":
        """A table of each component's variance, share, cumulative share and `top` features by weight.

        >>> import seraplot as sp
        >>> sp.PCA(1).fit([[2, 1], [4, 2], [6, 3]]).summary()
        component  variance   share  cumulative  top weights (components_)
        PC1               5  100.0%      100.0%  x0 (+0.89), x1 (+0.45)
        """
        from ._summary import summarize

        return summarize(self._fitted(), self._component_prefix, top)

    def get_feature_names_out(self, input_features: Matrix = None) -> Array:
        """The names of the scores: `pca0`, `pca1` and so on. `input_features` is only checked."""
        fitted, prefix = self._fitted(), type(self).__name__.lower()
        if input_features is not None:
            _columns.check_input_features(input_features, fitted)
        return np.array([f"{prefix}{i}" for i in range(len(fitted["components_"]))], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Makes the methods that give a result for each row return "pandas", "polars" or "default" arrays.

        None changes nothing. Results that are lazy or on a GPU stay as they are.
        """
        if transform is not None:
            _output.check_container(transform)
            # scikit-learn's `clone` copies the attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    def __sklearn_tags__(self) -> Any:
        return _sklearn.transformer_tags()

    def _marker(self) -> float | None:
        """A value that is a gap, beside NaN."""
        return None

    def _run(self, work: Callable[[Data, Call], T], data: Data, leave: bool = True) -> T:
        """Makes the passes of `work` with this estimator's threads and progress bar."""
        work = _columns.naming(data.names, work)
        if not self.verbose:
            data.attend(call := quiet_call(self.n_jobs))
            return work(data, call)
        with Bar(data.shape[0], leave) as progress:
            data.attend(call := Call(self.n_jobs, progress))
            return work(data, call)

    def _weights(self, X: Matrix, data: Data, sample_weight: Matrix, feature_weight: Matrix) -> Weights:
        return read_weights(X, data, sample_weight, feature_weight, getattr(self, "scale", False))

    def _fit(self, data: Data, weights: Weights) -> dict[str, Any]:
        fitted = self._run(partial(self._solve, data.weighted(weights)), data)
        fitted |= _columns.record(data)
        scores = fitted.pop("_scores", None)
        self._store(fitted)
        return fitted if scores is None else fitted | {"_scores": scores}

    def _store(self, fitted: dict[str, Any]) -> None:
        """Replaces the fitted attributes, which include those from `_columns.record`."""
        if "feature_names_in_" in fitted:
            # The names are kept once, so that they can be assigned or deleted.
            fitted = fitted | {"_column_labels": None}
        else:
            own_vars(self).pop("feature_names_in_", None)
        for name in ("_column_dimension", "_column_levels"):
            if name not in fitted:
                own_vars(self).pop(name, None)
        # One update, so that another thread never sees parts of two models.
        own_vars(self).update(fitted)

    def _adopt(self, fitted: dict[str, Any]) -> None:
        """Takes fitted attributes that were not solved for here."""
        self._store(fitted)

    def _to_file(self) -> dict[str, Any]:
        """What a file holds beside the parameters."""
        fitted = learned(self._fitted())
        if "feature_names_in_" in fitted:
            fitted |= {"feature_names_in_": fitted["_column_labels"], "_column_labels": None}
        return fitted | {"n_components_": len(fitted["components_"])}

    def _from_file(self, entries: dict[str, Any]) -> None:
        if "state" in entries:
            raise ValueError(
                f"it holds the state of an IncrementalPCA, which a {type(self).__name__} does not have"
            )
        self._adopt(entries)

    def _attributes(self) -> dict[str, Any]:
        """A snapshot of the attributes."""
        return own_vars(self).copy()

    def _fitted(self) -> dict[str, Any]:
        """A snapshot of the attributes of a model that has axes. Every method reads them through this one."""
        attributes = self._attributes()
        if "components_" not in attributes:
            raise _sklearn.not_fitted(self, "Call 'fit' first, or assign components_.")
        return settle(attributes)

    def _is_plain_model(self, stored: dict[str, Any]) -> bool:
        """Whether plain rows can skip the opening and checking, which take as long as a row's product."""
        return (
            self.device in ("auto", "cpu")
            and "feature_names_in_" not in stored
            and stored.get("missing", "raise") == "raise"
            and stored.get("missing_values", np.nan) is np.nan
        )

    def _open_like(self, fitted: dict[str, Any], X: Matrix) -> Data:
        data = self._open_to_apply(X)
        _columns.check(data, fitted, type(self).__name__)
        return data

    def _open_to_apply(self, X: Matrix) -> Data:
        if (
            "_was_stored" in own_vars(self)
            and self.device not in ("auto", "cpu")
            and not _native.cuda_available()
        ):
            message = (
                f"this model was stored with device={self.device!r}; with no GPU here it runs on the CPU"
            )
            warn(message, RuntimeWarning)
            return open_data(X, "cpu", self._marker)
        return open_data(X, self.device, self._marker)

    def _map_rows(
        self, native: Callable[..., Array], data: Data, fitted: dict[str, Any], what: object
    ) -> Any:
        call = quiet_call(data.threads(self.n_jobs))
        # Lazy data runs the function later, so it must name the column itself.
        return data.map_rows(partial(_columns.naming(data.names, native), self._model(fitted), what, call))

    def _rows_of(self, scores: Data, fitted: dict[str, Any], X: Matrix) -> Any:
        """The rows that have these scores, labelled like the rows of `X`."""
        rows = self._map_rows(_native.project, scores, fitted, True)
        if container := self._container(rows):
            return _output.as_frame(rows, container, _output.column_labels(fitted, container), X)
        return rows

    def _container(self, result: Any) -> str | None:
        """The library that `set_output` asks to hold this result, if any."""
        container = (own_vars(self).get("_sklearn_output_config") or {}).get("transform")
        return _output.library(container, result)

    def _as_output(self, scores: Any, X: Matrix, names: Callable[[], Array] | None = None) -> Any:
        chosen = own_vars(self).get("_sklearn_output_config")
        # scikit-learn's global setting is for scores alone.
        container = chosen["transform"] if chosen else _sklearn.setting("transform_output")
        if library := _output.library(container, scores):
            return _output.as_frame(scores, library, (names or self.get_feature_names_out)().tolist(), X)
        return scores
