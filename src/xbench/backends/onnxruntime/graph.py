"""Build the ONNX graph of one layer, from the nodes that the installed ONNX Runtime has."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import partialmethod
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from xbench.ops.case import Spec
from xbench.ops.values import Array

RELEASE = tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2]))
# The first release that loads each opset.
FIRST_RELEASE = {17: (1, 12), 18: (1, 14), 20: (1, 17), 23: (1, 23)}
NEWEST_OPSET = max([15, *(opset for opset, first in FIRST_RELEASE.items() if first <= RELEASE)])
# A model takes this opset unless a node needs more: CUDA builds lack kernels at later opsets.
USUAL_OPSET = min(18, NEWEST_OPSET)
# The opset that brought each node.
NEWER_NODES = {"LayerNormalization": 17, "Gelu": 20, "RMSNormalization": 23, "Attention": 23}
# The first release with a CUDA kernel, where that came later than the node.
FIRST_ON_CUDA = {"Attention": (1, 25)}

_numbers = count()  # for the names of tensors


def has_node(op: str, *, cuda: bool = False) -> bool:
    too_early = cuda and FIRST_ON_CUDA.get(op, RELEASE) > RELEASE
    return NEWER_NODES[op] <= NEWEST_OPSET and not too_early


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@dataclass
class Symbol:
    """A tensor of a graph, with as much of NumPy's interface as compose.py needs."""

    name: str
    dtype: str
    nodes: dict[str, onnx.NodeProto] = field(default_factory=dict)  # that compute it, by output

    def _binary(self, op: str, other: Symbol | float) -> Symbol:
        return node(op, self, other if isinstance(other, Symbol) else constant(other, self.dtype))

    __add__ = partialmethod(_binary, "Add")
    __sub__ = partialmethod(_binary, "Sub")
    __mul__ = partialmethod(_binary, "Mul")
    __truediv__ = partialmethod(_binary, "Div")
    __pow__ = partialmethod(_binary, "Pow")
    __matmul__ = partialmethod(_binary, "MatMul")

    def astype(self, dtype: str) -> Symbol:
        if dtype == self.dtype:
            return self
        return node("Cast", self, to=element_type(dtype), gives=dtype)

    def reshape(self, shape: tuple[int, ...]) -> Symbol:
        return node("Reshape", self, constant(shape))

    def swap_last(self, rank: int) -> Symbol:
        return node("Transpose", self, perm=[*range(rank - 2), rank - 1, rank - 2])


def node(op: str, *inputs: Symbol, gives: str = "", **attributes: Any) -> Symbol:
    """The output of a new node. Its dtype is `gives`, or else that of the first input."""
    name = f"t{next(_numbers)}"
    nodes = {output: proto for x in inputs for output, proto in x.nodes.items()}
    nodes[name] = helper.make_node(op, [x.name for x in inputs], [name], **attributes)
    return Symbol(name, gives or inputs[0].dtype, nodes)


def constant(value: Any, dtype: str = "int64") -> Symbol:
    return node("Constant", value=numpy_helper.from_array(np.array(value, dtype)), gives=dtype)


def reduced(op: str, x: Symbol, *axes: int, keep: bool = True) -> Symbol:
    if USUAL_OPSET < 18 and op != "ReduceSum":
        return node(op, x, axes=axes, keepdims=int(keep))
    return node(op, x, constant(axes), keepdims=int(keep))


def serialised(fed: list[Spec], constants: dict[str, Array], output: Symbol, dtype: str) -> bytes:
    declare = helper.make_tensor_value_info
    nodes = list(output.nodes.values())
    graph = helper.make_graph(
        nodes,
        "layer",
        [declare(x.name, element_type(x.dtype), x.shape) for x in fed],
        [declare(output.name, element_type(dtype), None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opset = max(USUAL_OPSET, *(NEWER_NODES.get(proto.op_type, 0) for proto in nodes))
    opsets = [helper.make_opsetid("", opset)]
    ir_version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
    return bytes(model.SerializeToString())
