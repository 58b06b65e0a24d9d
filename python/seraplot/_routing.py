"""scikit-learn's metadata routing, by which its pipelines and searches pass weights to a fit."""

from inspect import signature
from typing import Any, Self

from . import _sklearn

WEIGHTS = ("sample_weight", "feature_weight")


class Routing:
    """The methods that scikit-learn generates for its own estimators. They import it when they are called."""

    def get_metadata_routing(self) -> Any:
        """Which weights this estimator asks a pipeline or a search to pass on."""
        from sklearn.utils import metadata_routing  # type: ignore[import-untyped, unused-ignore]

        # scikit-learn's `clone` copies the attribute of this name.
        if hasattr(self, "_metadata_request"):
            return metadata_routing.get_routing_for_object(self._metadata_request)
        request = metadata_routing.MetadataRequest(owner=type(self).__name__)
        for method in filter(lambda method: hasattr(self, method), ("fit", "partial_fit")):
            for name in signature(getattr(self, method)).parameters.keys() & WEIGHTS:
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **weights: bool | str | None) -> Self:
        """Says whether routing passes `sample_weight` and `feature_weight` to `fit`, or under which name."""
        return self._request("fit", weights)

    def _request(self, method: str, weights: dict[str, bool | str | None]) -> Self:
        if not _sklearn.setting("enable_metadata_routing"):
            raise RuntimeError(f"set_{method}_request needs sklearn.set_config(enable_metadata_routing=True)")
        from sklearn.utils import metadata_routing

        request = self.get_metadata_routing()
        for name, alias in weights.items():
            if name not in getattr(request, method).requests:
                raise TypeError(f"{type(self).__name__}.{method} takes no weights called {name!r}")
            if alias != metadata_routing.UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = request
        return self
