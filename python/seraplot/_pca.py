"""Principal component analysis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import _gaps, _migration, _native
from ._data import Data
from ._estimator import public
from ._probabilistic import ProbabilisticPCA
from ._random import seed_of
from ._rank_curve import RankCurve
from ._types import Array, Call, Scale, Seed, Settings, Weights
from ._warnings import warn_of_overflow
from ._weights import read_scale


@public
class PCA(ProbabilisticPCA):
    """Principal component analysis, converged and correctly centred by default.

    Parameters
    ----------
    n_components : int, float, "cv", "parallel", "mle" or None
        How many components to keep: a number up to min(n, p); a fraction in (0, 1), for the fewest that
        explain more than that share of the variance; None for all. "cv" keeps those that predict new rows,
        and "parallel" those that stand out from permuted columns. "mle" is Minka's rule, for columns with
        equal noise.
    whiten : bool
        Divide each score by the square root of its variance.
    svd_solver : {"auto", "covariance", "full", "krylov", "randomized"}
        "auto" picks the cheapest that gives each variance to a relative 1e-4 in float32 and 1e-7 in float64.
        Only "randomized" is approximate.
    scale : bool, "patterson" or a vector
        Divide each column by its standard deviation, by √(f (1 - f)) with f = mean / 2, or by these numbers.
    missing : {"raise", "fit", "mean"}
        What to do about NaN, nulls and masked cells. "fit" maximises the likelihood of the observed cells.
        "mean" fills each gap with its column's mean. Under both, incomplete rows get their expected scores.
    missing_values : float
        A value that marks a gap too, such as -1.
    tol : float or None
        An iterative solver stops when ‖C v - λ v‖ ≤ tol λ for each axis v and its variance λ, where C is the
        covariance. missing="fit" stops when the estimated relative error of the variances is below it.
        None is 1e-4 in float32 and 1e-7 in float64. 0 goes on until rounding prevents progress.
    iterated_power, n_oversamples : int
        The randomized solver's power steps, and its columns beyond k.
    random_state : int, RandomState, Generator or None
        None is a fixed seed, so fits repeat.
    device : {"auto", "cpu", "cuda", "cuda:N", "torch"}
        "auto" is where the data is. "torch" is CUDA, returning torch tensors.
    n_jobs : int or None
        Threads. None is the cores that this process may use.
    copy : bool
        Ignored: the input is never written to.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    components_ : (k, p) orthonormal axes
    singular_values_, explained_variance_, explained_variance_ratio_ : (k,)
    mean_, scale_, feature_std_ : (p,)
    loadings_ : (p, k) the axes times the square root of their variance
    noise_variance_ : the discarded variance over p - k
    rank_curve_ : the evidence behind "cv" or "parallel"
    report_ : the steps of the fit, its passes over X, and a bound on its error
    n_components_, n_samples_, n_features_in_, feature_names_in_, solver_

    Examples
    --------
    >>> import seraplot as sp
    >>> pca = sp.PCA(1).fit([[2, 1], [4, 2], [6, 3]])
    >>> pca.explained_variance_.round(6)
    array([5.])
    >>> pca.transform([[8, 4]]).round(3)
    array([[4.472]])
    """

    def __init__(
        self,
        n_components: float | str | None = 2,
        whiten: bool = False,
        *,
        svd_solver: str = "auto",
        scale: Scale = False,
        missing: str = "raise",
        missing_values: float | None = np.nan,
        tol: float | None = None,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        random_state: Seed = None,
        device: str = "auto",
        n_jobs: int | None = None,
        copy: bool = True,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.scale = scale
        self.missing = missing
        self.missing_values = missing_values
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.copy = copy
        self.verbose = verbose

    @property
    def rank_curve_(self) -> RankCurve:
        """The evidence behind the choice of `n_components="cv"` or `"parallel"`."""
        fitted = self._fitted()
        stored = fitted.get("_rank_curve")
        if stored is None or stored["rank"] != len(fitted["components_"]):
            raise AttributeError("this model has no rank_curve_: neither 'cv' nor 'parallel' chose its rank")
        return RankCurve(**stored)

    def _solve(self, weights: Weights, data: Data, call: Call) -> dict[str, Any]:
        settings: Settings = {
            "svd_solver": self.svd_solver,
            "tol": self.tol,
            "iterated_power": self.iterated_power,
            "n_oversamples": self.n_oversamples,
            "seed": seed_of(self.random_state),
        }
        missing, marker = _gaps.policy(self.missing, self.missing_values)
        model = data.native, self.n_components, read_scale(self.scale), self.whiten
        if missing == "fit":
            fit = partial(_native.fit_incomplete, *model, marker, weights, settings, call)
            if (fitted := _gaps.with_labels(fit, data.names)) is not None:
                return warn_of_overflow(fitted)
        if missing == "mean":
            weights = weights._replace(mean_fills=np.nan if marker is None else marker)
        must_look = missing == "raise" and marker is not None
        if must_look and (gaps := _native.count_gaps(data.native, marker, weights, call, 0)):
            raise _gaps.refusal_to_fit(_gaps.described(gaps, marker))
        try:
            fitted = _gaps.with_labels(partial(_native.fit_pca, *model, weights, settings, call), data.names)
        except ValueError as error:
            if not _gaps.is_gap(error):
                raise
            raise _gaps.refusal_to_fit(_gaps.counted(error, weights, data, call)) from None
        if missing == "fit":
            fitted["_report"]["steps"].insert(0, "census")
            fitted["_report"]["passes"] += 1
        return warn_of_overflow(fitted)

    def _marker(self) -> float | None:
        return _gaps.policy(self.missing, self.missing_values).marker

    def _map_rows(
        self, native: Callable[..., Array], data: Data, fitted: dict[str, Any], what: object
    ) -> Any:
        # Scores that are mapped back have no gaps.
        if what is True:
            return super()._map_rows(native, data, fitted, what)
        if self.missing != "raise" or self.missing_values is not np.nan:
            native = partial(_gaps.map_rows, _gaps.policy(self.missing, self.missing_values), native)
            return super()._map_rows(native, data, fitted, what)
        try:
            return super()._map_rows(native, data, fitted, what)
        except ValueError as error:
            if not _gaps.is_gap(error):
                raise
            raise _gaps.refusal_to_apply(str(error)) from None

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx, which calls it."""
        if self._marker() is not None:
            raise ValueError(
                f"an ONNX graph would read missing_values={self.missing_values} as a value; "
                "call set_params(missing_values=np.nan), and give the graph complete rows"
            )
        return super().onnx_converter()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migration.PCA_WITHOUT_GAPS | state)
