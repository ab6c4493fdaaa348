"""An ONNX graph under construction, with arithmetic that reads as it does in NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 13  # The oldest that has all we need, so that old and embedded runtimes can load the model.
FLOAT16 = onnx.TensorProto.FLOAT16
FLOAT, BOOL, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL, onnx.TensorProto.INT64


@dataclass(frozen=True)
class OnnxTensor:
    builder: Builder
    name: str

    def apply(self, op: str, *others: Operand, **attributes: Any) -> OnnxTensor:
        return self.builder.add(op, self, *others, **attributes)

    def __add__(self, other: Operand) -> OnnxTensor:
        return self if _equals(other, 0) else self.apply("Add", other)

    def __sub__(self, other: Operand) -> OnnxTensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> OnnxTensor:
        return self if _equals(other, 1) else self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> OnnxTensor:
        return self if _equals(other, 1) else self.apply("Div", other)

    def clip(self, low: float, high: float) -> OnnxTensor:
        return self.apply("Clip", low, high)

    def above(self, threshold: Operand) -> OnnxTensor:
        """1 or 0, as a float."""
        return self.apply("Greater", threshold).apply("Cast", to=self.builder.float_type)

    def reshape(self, *lengths: int) -> OnnxTensor:
        """Give each image this shape. The batch stays in front, whatever its length."""
        return self.apply("Reshape", [-1, *lengths])

    def transpose(self, *axes: int) -> OnnxTensor:
        return self.apply("Transpose", perm=axes)

    def slice(self, axis: int, start: int, length: int, step: int = 1) -> OnnxTensor:
        """`length` items, `step` apart."""
        return self.apply("Slice", [start], [start + (length - 1) * step + 1], [axis], [step])


Operand = OnnxTensor | float | list[int] | NDArray[Any] | None
"""A number stands for a float, a list for int64s, and None for an optional input that is left out."""


class Port(NamedTuple):
    """An input or output of a graph."""

    tensor: OnnxTensor
    shape: Sequence[int | str | None]
    type: int = FLOAT


class Builder:
    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix  # Of the names of new nodes, so that a viewer or a profiler shows their cfg layer.
        self.float_type: int = FLOAT  # Of new constants and masks.
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, NDArray[Any]] = {}

    def add_all(self, op: str, *inputs: Operand, outputs: int, **attributes: Any) -> list[OnnxTensor]:
        name = f"{self.prefix}{op}_{len(self._nodes)}"
        results = [f"{name}_{number}" for number in range(outputs)]
        sources = ["" if operand is None else self.tensor(operand).name for operand in inputs]
        self._nodes.append(helper.make_node(op, sources, results, name, **attributes))
        return [OnnxTensor(self, result) for result in results]

    def add(self, op: str, *inputs: Operand, **attributes: Any) -> OnnxTensor:
        return self.add_all(op, *inputs, outputs=1, **attributes)[0]

    def tensor(self, operand: Operand) -> OnnxTensor:
        if isinstance(operand, OnnxTensor):
            return operand
        array = np.asarray(operand, np.int64 if isinstance(operand, list) else None)
        if np.isscalar(operand) or array.dtype.kind == "f":
            dtype = helper.tensor_dtype_to_np_dtype(self.float_type)
            array = array.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype, copy=False)
        return self.constant(array)

    def constant(self, array: NDArray[Any]) -> OnnxTensor:
        """Of the array's own type."""
        name = f"{self.prefix}constant_{len(self._constants)}"
        self._constants[name] = array
        return OnnxTensor(self, name)

    def concatenate(self, parts: Sequence[OnnxTensor], axis: int) -> OnnxTensor:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=axis)

    def fill(self, graph: onnx.GraphProto, name: str, inputs: Sequence[Port], outputs: Mapping[str, Port]) -> None:
        """Write into an empty graph. Filling a model's own spares copying the weights."""
        graph.name = name
        graph.node.extend(self._nodes)
        for output, port in outputs.items():
            graph.node.append(helper.make_node("Identity", [port.tensor.name], [output], output))
            graph.output.append(helper.make_tensor_value_info(output, port.type, port.shape))
        graph.input.extend(helper.make_tensor_value_info(port.tensor.name, port.type, port.shape) for port in inputs)
        graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in self._constants.items())

    def model(self, name: str, inputs: Sequence[Port], outputs: Mapping[str, Port]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        model = onnx.ModelProto(
            producer_name="darknet-cli", opset_import=opsets, ir_version=helper.find_min_ir_version_for(opsets)
        )
        self.fill(model.graph, name, inputs, outputs)
        return model


def _equals(operand: Operand, number: int) -> bool:
    return isinstance(operand, int | float) and operand == number
