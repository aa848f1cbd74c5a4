"""Build an ONNX graph from expressions, so that its arithmetic reads as numpy's does."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 20, 9  # the first with operators on strings
ROWS = "rows"
DOUBLE, FLOAT = TensorProto.DOUBLE, TensorProto.FLOAT
INT64, STRING = TensorProto.INT64, TensorProto.STRING


class Value:
    """A value is a tensor of a graph. Python's floats count as doubles, and its ints as int64."""

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.add(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def __gt__(self, other: Any) -> "Value":
        return self.apply("Greater", other)

    def __lt__(self, other: Any) -> "Value":
        return self.apply("Less", other)

    def __and__(self, other: Any) -> "Value":
        return self.apply("And", other)

    def __or__(self, other: Any) -> "Value":
        return self.apply("Or", other)

    def __invert__(self) -> "Value":
        return self.apply("Not")

    def __abs__(self) -> "Value":
        return self.apply("Abs")

    def __getitem__(self, indices: Any) -> "Value":
        return self.apply("Gather", indices)

    def equals(self, other: Any) -> "Value":
        return self.apply("Equal", other)

    def is_nan(self) -> "Value":
        return self.apply("IsNaN")

    def cast(self, element: int) -> "Value":
        return self.apply("Cast", to=element)

    def as_column(self) -> "Value":
        return self.apply("Unsqueeze", [1])

    def where(self, chosen: Any, otherwise: Any) -> "Value":
        """Choose by these flags. onnxruntime cannot choose between two sets of flags."""
        return self.apply("Where", chosen, otherwise)

    def stop(self, message: str) -> "Value":
        """Return zeros, or fail if any of these flags is set.

        ONNX has no assertion, but an index out of range is an error that quotes its node's name.
        """
        zeros = self.graph.add("Gather", [0.0], self.cast(INT64))
        self.graph.nodes[-1].name = f"{message} ({zeros.name})"
        return zeros


class Graph:
    """A graph collects nodes. Its own names start with a prefix that none of `reserved` has."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.nodes: list[Any] = []
        self._reserved, self._prefix, self._numbers = set(reserved), "_", count()
        while any(name.startswith(self._prefix) for name in self._reserved):
            self._prefix += "_"
        self._inputs: list[Any] = []
        self._initializers: list[Any] = []
        self._functions: list[Any] = []
        self._opsets = {"": OPSET}
        self._constants: dict[bytes, Value] = {}

    def input(self, name: str, element: int, *axes: int) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, element, [ROWS, *axes]))
        return Value(self, name)

    def output(self, value: Value, name: str, element: int, *axes: int) -> Any:
        """Declare an output. Where a column has its name, it gets an underscore after that."""
        while name in self._reserved:
            name += "_"
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        return helper.make_tensor_value_info(name, element, [ROWS, *axes])

    def constant(self, content: Any) -> Value:
        if isinstance(content, Value):
            return content
        array = np.asarray(content)
        tensor = numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array)
        if (key := tensor.SerializeToString()) not in self._constants:
            self._constants[key] = self._new_value()
            tensor.name = self._constants[key].name
            self._initializers.append(tensor)
        return self._constants[key]

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.add_many(operator, 1, *inputs, **attributes)[0]

    def add_many(self, operator: str, outputs: int, *inputs: Any, **attributes: Any) -> list[Value]:
        names = [self.constant(each).name for each in inputs]
        values = [self._new_value() for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, [v.name for v in values], **attributes))
        return values

    def call(self, model: Any, *inputs: Value) -> list[Value]:
        """Insert another model, and return its outputs."""
        inner = onnx.compose.add_prefix(model, f"{self._new_value().name}/")
        for value, given in zip(inputs, inner.graph.input, strict=True):
            self.nodes.append(helper.make_node("Identity", [value.name], [given.name]))
        self.nodes += inner.graph.node
        self._initializers += inner.graph.initializer
        self._functions += inner.functions
        self._opsets |= {each.domain: each.version for each in inner.opset_import}
        return [Value(self, each.name) for each in inner.graph.output]

    def to_model(self, outputs: Sequence[Any]) -> Any:
        graph = helper.make_graph(self.nodes, "fedgen", self._inputs, outputs, self._initializers)
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, functions=self._functions
        )

    def _new_value(self) -> Value:
        return Value(self, f"{self._prefix}{next(self._numbers)}")
