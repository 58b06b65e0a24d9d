"""The ONNX graph of `transform`, as skl2onnx asks for it: Y = (X - origin) weightsᵀ + bias."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType

from . import _columns, _native
from ._types import Array


def calculate_shape(operator: Any) -> None:
    model, inputs = operator.raw_operator, operator.inputs
    fitted = model._fitted()
    k, p = fitted["components_"].shape
    for variable in inputs:
        if isinstance(variable.type, StringTensorType) or len(variable.type.shape) != 2:
            raise ValueError(
                f"the input {variable.raw_name!r} must be a matrix of numbers, not {variable.type}"
            )
    widths = [variable.type.shape[1] for variable in inputs]
    if all(isinstance(width, int) for width in widths) and sum(widths) != p:
        raise ValueError(
            f"X has {sum(widths)} features, but {type(model).__name__} is expecting {p} features as input."
        )
    # A frame gives one input for each column. Any names will do, but ours in another order are a mistake.
    names = [variable.raw_name for variable in inputs]
    if set(names) == set(labels := fitted.get("_column_labels") or ()):
        _columns.check_labels(names, list(labels))
    is_double = any(isinstance(variable.type, DoubleTensorType) for variable in inputs)
    output_type = DoubleTensorType if is_double else FloatTensorType
    operator.outputs[0].type = output_type([inputs[0].get_first_dimension(), k])


def convert(scope: Any, operator: Any, container: Any) -> None:
    model, (output,) = operator.raw_operator, operator.outputs
    folded = _native.fold_model(model._model(model._fitted()))
    graph = _Graph(scope, container)
    # float32 would round a large integer before its mean is subtracted.
    is_single = all(isinstance(variable.type, FloatTensorType) for variable in operator.inputs)
    float_type = TensorProto.FLOAT if is_single else TensorProto.DOUBLE
    dtype = helper.tensor_dtype_to_np_dtype(float_type)

    parts = [
        variable.full_name if is_single else graph.node("Cast", variable.full_name, to=float_type)
        for variable in operator.inputs
    ]
    rows = graph.node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    origin, weights = folded["origin"], folded["weights"]
    # A column without weight may hold NaN, and a model of hashed features has few others.
    used = np.flatnonzero(weights.any(axis=0))
    if 0 < len(used) < len(origin):
        rows = graph.node("Gather", rows, graph.constant("columns", used.astype(np.int64)), axis=1)
        origin, weights = origin[used], weights[:, used]

    rounded_origin = _rounded(origin, dtype)
    bias = folded["bias"] - weights @ (origin - rounded_origin)
    if rounded_origin.any():
        rows = graph.node("Sub", rows, graph.constant("mean", rounded_origin))
    scores = graph.node("MatMul", rows, graph.constant("weights", _rounded(weights.T, dtype)))
    if bias.any():
        scores = graph.node("Add", scores, graph.constant("bias", _rounded(bias, dtype)))
    output_type = TensorProto.DOUBLE if isinstance(output.type, DoubleTensorType) else TensorProto.FLOAT
    if output_type == float_type:
        graph.node("Identity", scores, output=output.full_name)
    else:
        graph.node("Cast", scores, output=output.full_name, to=output_type)


def _rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if not np.abs(values).max(initial=0) <= np.finfo(dtype).max:
        raise ValueError(
            f"the model's mean or weights are beyond {dtype}; convert it for float64, or rescale X"
        )
    return values.astype(dtype)


class _Graph:
    """Adds nodes and constants under new names, and returns those."""

    def __init__(self, scope: Any, container: Any) -> None:
        self._scope = scope
        self._container = container

    def node(self, operation: str, *inputs: str, output: str = "", **attributes: int) -> str:
        output = output or self._scope.get_unique_variable_name(operation)
        name = self._scope.get_unique_operator_name(operation)
        self._container.add_node(operation, list(inputs), output, name=name, **attributes)
        return output

    def constant(self, name: str, values: Array) -> str:
        tensor = numpy_helper.from_array(values, self._scope.get_unique_variable_name(name))
        self._container.add_initializer(tensor.name, tensor.data_type, None, tensor)
        return str(tensor.name)
