"""Builds the ONNX model of one layer, at an opset that this release of ONNX Runtime loads."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array

RELEASE = tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2]))
# The first release that loads each opset.
FIRST_RELEASE = {17: (1, 12), 18: (1, 14), 20: (1, 17), 23: (1, 23)}
NEWEST_OPSET = max([15, *(opset for opset, first in FIRST_RELEASE.items() if first <= RELEASE)])
# A model takes this one unless a node needs more: CUDA builds lack kernels at later opsets.
USUAL_OPSET = min(18, NEWEST_OPSET)
NEWER_NODES = {
    "LayerNormalization": 17,
    "Gelu": 20,
    "RMSNormalization": 23,
    "Attention": 23,
}
# The first release with a CUDA kernel, where that came later than the node.
FIRST_ON_CUDA = {"Attention": (1, 25)}


def has(node: str, cuda: bool = False) -> bool:
    too_early = cuda and FIRST_ON_CUDA.get(node, RELEASE) > RELEASE
    return NEWER_NODES[node] <= NEWEST_OPSET and not too_early


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Collects nodes. A tensor is its name."""

    def __init__(self, inputs: list[Spec]) -> None:
        self.inputs = inputs
        self.names = [spec.name for spec in inputs]
        self.nodes: list[onnx.NodeProto] = []

    @classmethod
    def of(cls, case: Case) -> Graph:
        return cls(operator(case.operator).forward_operands(case))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: str = "int64") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def cast(self, x: str, dtype: str) -> str:
        return self.add("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, shape: tuple[int, ...]) -> str:
        return self.add("Reshape", x, self.constant(shape))

    def reduce(self, op: str, x: str, axes: list[int], keep: bool = True) -> str:
        if USUAL_OPSET < 18 and op != "ReduceSum":
            return self.add(op, x, axes=axes, keepdims=int(keep))
        return self.add(op, x, self.constant(axes), keepdims=int(keep))

    def model(self, output: str, dtype: str, constants: dict[str, Array]) -> bytes:
        declare = helper.make_tensor_value_info
        fed = [x for x in self.inputs if x.name not in constants]
        graph = helper.make_graph(
            self.nodes,
            "layer",
            [declare(x.name, element_type(x.dtype), x.shape) for x in fed],
            [declare(output, element_type(dtype), None)],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opset = max(USUAL_OPSET, *(NEWER_NODES.get(node.op_type, 0) for node in self.nodes))
        opsets = [helper.make_opsetid("", opset)]
        ir_version = helper.find_min_ir_version_for(opsets)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
        return bytes(model.SerializeToString())
