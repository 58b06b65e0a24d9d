"""Truncated singular value decomposition."""

from typing import Any

from . import _native
from ._data import Data
from ._decomposition import Decomposition
from ._estimator import own_vars, public
from ._model import Model
from ._random import seed_of
from ._types import Call, Seed, Settings, Weights
from ._warnings import warn_of_overflow


@public
class TruncatedSVD(Decomposition):
    """The leading singular vectors of data that is not centred, converged by default.

    Parameters
    ----------
    n_components : int, float or None
        How many components to keep: a number up to min(n, p); a fraction in (0, 1), for the fewest that
        explain more than that share of the variance; None for all.
    n_iter : int
        The randomized solver takes ceil(n_iter / 2) power steps.
    algorithm : {"auto", "covariance", "full", "krylov", "randomized"}
        "auto" picks the cheapest that gives each variance to a relative 1e-4 in float32 and 1e-7 in float64.
        Only "randomized" is approximate.
    tol, n_oversamples, random_state, device, n_jobs, verbose
        As for `PCA`.

    Attributes
    ----------
    components_ : (k, p) right singular vectors
    singular_values_ : (k,)
    explained_variance_, explained_variance_ratio_ : (k,), of each column of scores; not always sorted
    scale_ : (p,) one over the root of `feature_weight`, if that was given
    n_components_, n_features_in_, feature_names_in_, report_, solver_

    Examples
    --------
    >>> import seraplot as sp
    >>> sp.TruncatedSVD(1).fit([[3, 0], [4, 0], [0, 2]]).singular_values_.round(6)
    array([5.])
    """

    _component_prefix = "SV"

    def __init__(
        self,
        n_components: float | None = 2,
        n_iter: int = 5,
        *,
        algorithm: str = "auto",
        tol: float | None = None,
        n_oversamples: int = 10,
        random_state: Seed = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.algorithm = algorithm
        self.tol = tol
        self.n_oversamples = n_oversamples
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _solve(self, weights: Weights, data: Data, call: Call) -> dict[str, Any]:
        settings: Settings = {
            "algorithm": self.algorithm,
            "tol": self.tol,
            "n_iter": self.n_iter,
            "n_oversamples": self.n_oversamples,
            "seed": seed_of(self.random_state),
        }
        return warn_of_overflow(
            _native.fit_truncated_svd(data.native, self.n_components, weights, settings, call)
        )

    def _store(self, fitted: dict[str, Any]) -> None:
        if "scale_" not in fitted:
            own_vars(self).pop("scale_", None)
        super()._store(fitted)

    def _model(self, fitted: dict[str, Any]) -> Model:
        return {"components_": fitted["components_"], "scale_": fitted.get("scale_")}
