"""The methods of a fitted PCA, however it was fitted."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _columns, _native, _output
from ._decomposition import Decomposition
from ._input.arrays import as_array
from ._input.threads import computed
from ._model import Model, missing, of_pca
from ._open import open_data
from ._types import Array, Call, Matrix

if TYPE_CHECKING:
    from ._rotation import Rotation
    from ._variables import Variables


class ControlLimits(NamedTuple):
    """Thresholds for `hotelling_t2` and `reconstruction_error`."""

    t2: float
    q: float


class ProbabilisticPCA(Decomposition):
    """A normal distribution with the fitted variances along the axes, and the noise variance across them."""

    whiten: bool

    mean_: Array
    scale_: Array
    feature_std_: Array
    noise_variance_: float
    n_samples_: int

    def _model(self, fitted: dict[str, Any]) -> Model:
        return of_pca(fitted, self.whiten)

    @property
    def loadings_(self) -> Array:
        """The axes times the square root of their variance, of shape (p, k)."""
        return self._matrix("loadings")

    def get_covariance(self) -> Array:
        """The model's covariance in the units of X, of shape (p, p)."""
        return self._matrix("covariance")

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return self._matrix("precision")

    def score_samples(self, X: Matrix) -> Any:
        """The log-likelihood of each row, of shape (n,)."""
        return self._measure(X, "log_likelihood")

    def score(self, X: Matrix, y: object = None) -> float:
        """The mean log-likelihood of the rows. `y` is ignored."""
        likelihoods = self.score_samples(X)
        if likelihoods.shape[0] == 0:
            raise ValueError("X is empty: a mean log-likelihood needs at least 1 row")
        return float(computed(likelihoods.mean()))

    def hotelling_t2(self, X: Matrix) -> Any:
        """Hotelling's T² of each row, of shape (n,): the sum of its squared whitened scores."""
        return self._measure(X, "t2")

    def reconstruction_error(self, X: Matrix) -> Any:
        """Q, or SPE, of each row, of shape (n,): its squared residual, in scaled units under `scale=True`."""
        return self._measure(X, "q")

    def control_limits(self, X: Matrix, confidence: float = 0.99) -> ControlLimits:
        """The T² and the Q that a share `confidence` of normal new rows stay below.

        `X` holds reference rows, which give the distribution of Q: those of the fit, or others.
        """
        fitted = self._fitted()
        data = self._open_like(fitted, X)

        def measure(what: str) -> Array:
            return as_array(self._map_rows(_native.measure, data, fitted, what)[:, 0])

        limits = _native.control_limits(self._model(fitted), measure("q"), lambda: measure("t2"), confidence)
        return ControlLimits(**limits)

    def contributions(self, X: Matrix, kind: str) -> Any:
        """A value for each cell, of shape (n, p) and labelled like `X`. It is computed on the CPU.

        Each row of `"q"` adds up to `reconstruction_error`, and of `"t2"` to `hotelling_t2`. `"z"` is each
        cell's z-score given the rest of its row, and is the best at finding a faulty column.
        """
        fitted = self._fitted()
        data = open_data(X, "cpu", self._marker)
        _columns.check(data, fitted, type(self).__name__)
        cells = self._map_rows(_native.contributions, data, fitted, kind)
        return _output.labelled_like(X, cells, data.names)

    def impute(self, X: Matrix) -> Any:
        """`X` with each gap at its mean given the rest of its row, labelled like `X`. It runs on the CPU.

        >>> import seraplot as sp
        >>> sp.PCA(1).fit([[2, 1], [4, 2], [6, 3]]).impute([[8, None]]).round(6)
        array([[8., 4.]])
        """
        fitted = self._fitted()
        data = open_data(X, "cpu", self._marker)
        _columns.check(data, fitted, type(self).__name__)
        fill = partial(_native.map_incomplete, self._marker())
        return _output.labelled_like(
            X, Decomposition._map_rows(self, fill, data, fitted, "imputed"), data.names
        )

    def variables(self) -> "Variables":
        """The `loadings`, `cos2` and percent `contributions` of each feature on each component."""
        from ._variables import Variables

        fitted = self._fitted()
        if fitted.get("feature_std_") is None:
            raise missing(
                "feature_std_", "Assign it numpy.std(X, axis=0, ddof=1) / scale_, of the fitted rows X"
            )
        tables = _native.variables(self._model(fitted), fitted["feature_std_"])
        names = [f"{self._component_prefix}{i + 1}" for i in range(len(fitted["components_"]))]
        return Variables(_columns.original_labels(fitted), names, **tables)

    def rotate(self, method: str = "varimax") -> "Rotation":
        """The components as `"varimax"` or `"promax"` factors, in a new object. The model stays as it is."""
        from ._rotation import Rotation

        return Rotation(self, method)

    def _matrix(self, what: str) -> Array:
        return _native.model_matrix(self._model(self._fitted()), what, Call(self.n_jobs))

    def _measure(self, X: Matrix, what: str) -> Any:
        fitted = self._fitted()
        values = self._map_rows(_native.measure, self._open_like(fitted, X), fitted, what)[:, 0]
        container = self._container(values)
        return _output.as_series(values, container, what, X) if container else values
