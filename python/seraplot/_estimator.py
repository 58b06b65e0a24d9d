"""The parameter protocol that scikit-learn's tools rely on, and the pickle format."""

from collections.abc import Callable
from functools import cache, update_wrapper
from inspect import getmembers, isfunction, signature
from types import FunctionType
from typing import Any, Self

import numpy as np

from . import _migration, _sklearn
from ._loaded import is_instance
from ._types import T
from ._weights import read_scale

# Raised whenever the stored attributes change; `__setstate__` then migrates the older formats.
FORMAT_VERSION = 3


@cache
def _defaults(constructor: Callable[..., None]) -> dict[str, Any]:
    """The constructor's named parameters, with their defaults."""
    _, *parameters = signature(constructor).parameters.values()
    return {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def public(cls: type[T]) -> type[T]:
    """Gives a class copies of its inherited methods, or errors about arguments would name a private base."""
    for name, method in getmembers(cls, isfunction):
        if not name.startswith("_") and name not in vars(cls):
            own = FunctionType(
                method.__code__, method.__globals__, name, method.__defaults__, method.__closure__
            )
            update_wrapper(own, method)
            own.__kwdefaults__ = method.__kwdefaults__
            own.__module__ = cls.__module__
            own.__qualname__ = f"{cls.__name__}.{name}"
            setattr(cls, name, own)
    return cls


class Estimator:
    """An object whose constructor only stores its parameters, each under its own name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters by name. `deep` adds those of inner estimators, as `outer__inner`."""
        params = {name: getattr(self, name) for name in _defaults(type(self).__init__)}
        for name, value in list(params.items()):
            if deep and hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Changes parameters. They are checked by the next fit."""
        valid = list(_defaults(type(self).__init__))
        for key in params:
            if key.partition("__")[0] not in valid:
                raise ValueError(
                    f"Invalid parameter {key!r} for estimator {self!r}. Valid parameters are: {valid}."
                )
        # Sorted, so that an inner estimator is replaced before its own parameters are set.
        for key in sorted(params):
            name, _, inner = key.partition("__")
            if inner:
                getattr(self, name).set_params(**{inner: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    def __repr__(self) -> str:
        defaults = _defaults(type(self).__init__)
        shown = {name: repr(getattr(self, name)) for name in defaults}
        changed = (f"{name}={text}" for name, text in shown.items() if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str | None:
        return _sklearn.diagram(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in own_vars(self).items() if name != "_was_stored"}
        if "scale" in state and is_instance(state["scale"], "torch", "Tensor"):
            # One with a gradient cannot be copied.
            state["scale"] = read_scale(state["scale"])
        return state | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state["_format_version"]
        if version > FORMAT_VERSION:
            raise ValueError(
                f"this model was stored in format {version} by a newer seraplot; "
                f"this one reads up to {FORMAT_VERSION}"
            )
        if version == 1:
            state = _migration.from_format_1(state)
        own_vars(self).update({name: value for name, value in state.items() if name != "_format_version"})
        # NaN equals itself only by identity, which a copy loses.
        if isinstance(marker := state.get("missing_values"), float) and np.isnan(marker):
            own_vars(self)["missing_values"] = np.nan
        self._mark_stored()

    def _mark_stored(self) -> None:
        if own_vars(self).get("device") not in ("auto", "cpu"):
            # The GPU that it names may be on another machine.
            self._was_stored = True


# What an estimator itself holds. `vars` of an `IncrementalPCA` also solves for its fitted attributes.
own_vars: Callable[[Estimator], dict[str, Any]] = vars(Estimator)["__dict__"].__get__
