"""Elementwise ops, and the creation of a tensor."""

from __future__ import annotations

from math import pi, sqrt

import numpy as np
import onnxruntime
from onnx import numpy_helper

from xbench.backends.base import Layer
from xbench.backends.onnxruntime.core import Core
from xbench.backends.onnxruntime.graph import Graph, element_type, has
from xbench.ops import elementwise
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import is_float

NODES = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "relu", "exp", "log", "sin", "cos")},
    **{op: op.title() for op in ("tanh", "sigmoid", "sqrt")},
    "add-inplace": "Add",
    "int-div": "Div",
    "eq": "Equal",
    "gt": "Greater",
}


def _gelu(graph: Graph, x: str, dtype: str, by_tanh: bool) -> str:
    def with_number(node: str, x: str, number: float) -> str:
        return graph.add(node, x, graph.constant(number, dtype))

    if by_tanh:
        cubic = graph.add("Add", x, with_number("Mul", with_number("Pow", x, 3), 0.044715))
        step = graph.add("Tanh", with_number("Mul", cubic, sqrt(2 / pi)))
    else:
        step = graph.add("Erf", with_number("Div", x, sqrt(2)))
    return graph.add("Mul", with_number("Mul", x, 0.5), with_number("Add", step, 1))


class Elementwise(Core):
    def elementwise(self, case: Case) -> Layer:
        dtype, graph = elementwise.compute_dtype(case), Graph.of(case)
        operands = [x.name if x.dtype == dtype else graph.cast(x.name, dtype) for x in graph.inputs]
        if case.op == "cast":
            return self._layer(case, graph, operands[0])
        if graph.nodes:
            self.composed(f"a cast to {dtype} and the op")
        return self._layer(case, graph, self._apply(case.op, graph, dtype, *operands))

    def _apply(self, op: str, graph: Graph, dtype: str, x: str, *other: str) -> str:
        if op in NODES:
            return graph.add(NODES[op], x, *other)
        if op == "add-scalar":
            return graph.add("Add", x, graph.constant(elementwise.SCALAR, dtype))
        if op == "add-alpha":
            self.composed("a multiplication and an addition")
            scaled = graph.add("Mul", *other, graph.constant(elementwise.ALPHA, dtype))
            return graph.add("Add", x, scaled)
        if op == "silu":
            self.composed("a sigmoid and a multiplication, which ONNX Runtime fuses")
            return graph.add("Mul", x, graph.add("Sigmoid", x))
        if op == "square":
            return graph.add("Mul", x, x)
        if op == "cube" and is_float(dtype):
            return graph.add("Pow", x, graph.constant(3, dtype))
        if op == "cube":
            self.composed("two multiplications")
            return graph.add("Mul", graph.add("Mul", x, x), x)
        if has("Gelu") and dtype != "float64":  # its constants are float32
            return graph.add("Gelu", x, approximate="tanh" if op == "gelu-tanh" else "none")
        self.composed("gelu's formula, which ONNX Runtime fuses where it can")
        return _gelu(graph, x, dtype, op == "gelu-tanh")

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            wrap, device = onnxruntime.OrtValue.ortvalue_from_numpy, self.device
            if self.settings.gpu is not None:
                return lambda array: wrap(array, *device)
            self.composed("a NumPy copy and a wrapper, as ONNX Runtime would alias the array")
            return lambda array: wrap(array.copy())
        if case.op == "rand":
            graph = Graph([])
            output = graph.add("RandomUniform", shape=[case.size], dtype=element_type(case.dtype))
            return self._layer(case, graph, output)
        # The shape is an input, or the fill would be folded into a constant.
        graph = Graph([Spec("shape", (1,), "int64")])
        fill = numpy_helper.from_array(np.array([case.op == "ones"], case.dtype))
        layer = self._layer(case, graph, graph.add("ConstantOfShape", "shape", value=fill))
        shape = onnxruntime.OrtValue.ortvalue_from_numpy(np.array([case.size], "int64"))
        return lambda: layer(shape)
