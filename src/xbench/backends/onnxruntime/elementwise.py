"""Elementwise ops, and the creation of a tensor."""

from __future__ import annotations

import numpy as np
import onnxruntime
from onnx import numpy_helper

from xbench.backends.base import Layer
from xbench.backends.onnxruntime.core import Core
from xbench.backends.onnxruntime.graph import Graph, element_type
from xbench.ops import elementwise
from xbench.ops.case import Case, Spec

NODES = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "relu", "gelu")},
    **dict.fromkeys(("add-inplace", "add-alpha", "add-scalar"), "Add"),
    "eq": "Equal",
    "gt": "Greater",
}


class Elementwise(Core):
    def elementwise(self, case: Case) -> Layer:
        dtype, graph = elementwise.compute_dtype(case), Graph.of(case)
        operands = [
            x.name if x.dtype == dtype else graph.add("Cast", x.name, to=element_type(dtype))
            for x in graph.inputs
        ]
        if graph.nodes:
            self.composed(f"a cast to {dtype} and the op")
        if case.op == "add-alpha":
            self.composed("a multiplication and an addition")
            operands[1] = graph.add("Mul", operands[1], graph.constant(elementwise.ALPHA, dtype))
        elif case.op == "add-scalar":
            operands.append(graph.constant(elementwise.SCALAR, dtype))
        return self._layer(case, graph, graph.add(NODES[case.op], *operands))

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
