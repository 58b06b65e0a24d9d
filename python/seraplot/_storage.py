"""A model as one safetensors file. The native module reads, writes and checks it; this maps estimators to it.

Parameters, attributes and a stream's state form one tree. Its arrays become tensors, named by their path with
dots between the keys, and the rest is a JSON document. So a new entry needs no code here.
"""

import json
import math
import os
from typing import Any

import numpy as np

from . import _native, _output
from ._decomposition import Decomposition
from ._incremental import IncrementalPCA
from ._loaded import is_instance
from ._model import learned
from ._pca import PCA
from ._truncated_svd import TruncatedSVD
from ._types import Array, Path
from ._weights import read_scale

ESTIMATORS: dict[str, type[Decomposition]] = {
    kind.__name__: kind for kind in (PCA, IncrementalPCA, TruncatedSVD)
}


def save(model: Decomposition, path: Path) -> None:
    kind = type(model)
    if kind not in ESTIMATORS.values():
        raise TypeError(
            f"a file holds no code, so it cannot hold the subclass {kind.__name__}; pickle the model instead"
        )
    parameters = model.get_params(deep=False)
    if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
        parameters["random_state"] = None
    if is_instance(parameters.get("missing_values"), "pandas.api.typing", "NAType"):
        parameters["missing_values"] = None
    if "scale" in parameters:
        parameters["scale"] = read_scale(parameters["scale"])
    tree = {name: _as_fitted(name, value) for name, value in model._to_file().items()}
    if "components_" in tree and np.isfortran(tree["components_"]):
        tree["column_major"] = True
    arrays: dict[str, Array] = {}
    document = _take_arrays(tree | {"estimator": kind.__name__, "parameters": parameters}, "", arrays)
    _native.save_model(os.fsdecode(path), json.dumps(document), arrays)


def load(path: Path) -> Any:
    """The `PCA`, `IncrementalPCA` or `TruncatedSVD` that `save` wrote to this file. It runs no code from it.

    A file that is truncated, foreign, inconsistent or from a newer release is a `ValueError`.
    """
    path = os.fsdecode(path)
    document, arrays = _native.load_model(path)
    try:
        return _build(_put_arrays(json.loads(document), arrays))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def _as_fitted(name: str, value: Any) -> Any:
    """Attributes can be assigned as lists or integers, where a reader expects what a fit leaves."""
    if not name.endswith("_") or value is None or np.ndim(value) == 0:
        return value
    array = np.asarray(value)
    return array.astype(np.float64) if array.dtype.kind in "biu" and name == "components_" else array


def _take_arrays(tree: dict[str, Any], prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """The tree without its arrays, which go to `arrays`."""
    rest = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and all(isinstance(inner, str) and "." not in inner for inner in value):
            rest[key] = _take_arrays(value, f"{name}.", arrays)
        elif (array := _as_tensor(value)) is not None:
            arrays[name] = array
        else:
            rest[key] = _as_json(name, value)
    return rest


def _as_tensor(value: Any) -> Array | None:
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return np.array(value, np.float64)  # JSON has no such number.
    if isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return None
    array = np.asarray(value)
    if array.dtype.kind == "f":
        return np.require(array, np.float32 if array.itemsize <= 4 else np.float64, ["A", "C"])
    return np.require(array, np.int64, ["A", "C"]) if array.dtype.kind in "biu" else None


def _as_json(name: str, value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_as_json(name, item) for item in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise TypeError(f"{name} holds {value!r}, but a model's file holds only numbers, text and arrays")


def _put_arrays(tree: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """The reverse of `_take_arrays`."""
    for name, array in arrays.items():
        *parents, key = name.split(".")
        branch = tree
        for parent in parents:
            if not isinstance(inner := branch.get(parent), dict):
                raise ValueError(f"the tensor {name!r} belongs to nothing in the model")
            branch = inner
        branch[key] = array if array.ndim else array.item()
    return tree


def _build(tree: dict[str, Any]) -> Decomposition:
    del tree["format_version"]
    kind = ESTIMATORS[tree.pop("estimator")]
    parameters = tree.pop("parameters")
    if tree.pop("column_major", False) and "components_" in tree:
        tree["components_"] = np.asfortranarray(tree["components_"])
    if unknown := parameters.keys() - kind().get_params().keys():
        raise ValueError(
            f"{kind.__name__} has no parameter {min(unknown)!r} here; a newer seraplot may have saved it"
        )
    attributes = tree.keys() - {"state"}
    # They would hide the estimator's own parameters and methods.
    if foreign := attributes - {name for name in learned(tree) if not hasattr(kind, name)}:
        raise ValueError(f"{min(foreign)!r} is not a fitted attribute")
    _check_records(tree)
    if tree.get("feature_names_in_") is not None:
        tree["feature_names_in_"] = np.array(tree["feature_names_in_"], dtype=object)
    model = kind(**parameters)
    model._from_file(tree)
    model._mark_stored()
    return model


def _check_records(tree: dict[str, Any]) -> None:
    """The entries that only Python reads."""
    match tree.get("_report"):
        case None | {"steps": list(), "passes": int(), "error": float()}:
            pass
        case _:
            raise ValueError("its report_ is damaged")
    match tree.get("_rank_curve"):
        case None:
            pass
        case {"rule": str(), "rank": int(), "shares": np.ndarray(), "errors": _, "thresholds": np.ndarray()}:
            pass
        case _:
            raise ValueError("its rank_curve_ is damaged")
    match tree.get("_sklearn_output_config"):
        case None:
            pass
        case {"transform": str(container)}:
            _output.check_container(container)
        case _:
            raise ValueError("its setting of set_output is damaged")
