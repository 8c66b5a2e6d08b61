"""Elementwise ops, and the creation of a tensor."""

from __future__ import annotations

import numpy as np
import openvino

from xbench.backends.base import Layer, Unsupported
from xbench.backends.openvino.core import TYPES, Core, Define, Node, constant, nodes
from xbench.ops import elementwise
from xbench.ops.case import Case, Spec


def _truncating_division(x: Node, y: Node) -> Node:
    node = nodes.divide(x, y)
    node.set_attribute("m_pythondiv", False)
    return node


NODES: dict[str, Define] = {
    **{op: getattr(nodes, op) for op in ("add", "relu", "exp", "log", "sin", "cos", "tanh")},
    **{op: getattr(nodes, op) for op in ("sigmoid", "sqrt")},
    "sub": nodes.subtract,
    "mul": nodes.multiply,
    "div": nodes.divide,
    "eq": nodes.equal,
    "gt": nodes.greater,
    "gelu": lambda x: nodes.gelu(x, "erf"),
    "gelu-tanh": lambda x: nodes.gelu(x, "tanh"),
    "silu": lambda x: nodes.swish(x, _like(1, x)),
    "add-inplace": nodes.add,
    "add-alpha": lambda x, y: nodes.add(x, nodes.multiply(y, _like(elementwise.ALPHA, y))),
    "add-scalar": lambda x: nodes.add(x, _like(elementwise.SCALAR, x)),
    "square": lambda x: nodes.multiply(x, x),
    "cube": lambda x: nodes.multiply(nodes.multiply(x, x), x),
    "int-div": _truncating_division,
    "cast": lambda x: x,
}
COMPOSED = {"add-alpha": "a multiplication and an addition", "cube": "two multiplications"}


def _like(value: int, x: Node) -> Node:
    return nodes.convert(constant(value, "int32"), x.get_element_type())


class Elementwise(Core):
    def elementwise(self, case: Case) -> Layer:
        dtype = elementwise.compute_dtype(case)
        if (case.op, case.dtype, dtype) == ("cast", "int32", "bfloat16"):
            raise Unsupported("OpenVINO cuts int32 off to bfloat16, and does not round it")
        if case.op != "cast" and {case.dtype, case.params.get("other_dtype", dtype)} != {dtype}:
            self.composed(f"a cast to {dtype} and the op")
        if case.op in COMPOSED:
            self.composed(COMPOSED[case.op])

        def cast(x: Node) -> Node:
            return x if x.get_element_type() == TYPES[dtype] else nodes.convert(x, TYPES[dtype])

        return self._layer(case, lambda *operands: NODES[case.op](*map(cast, operands)))

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return lambda array: openvino.Tensor(array, shared_memory=False)
        shape = constant([case.size])
        if case.op == "rand":
            low, high = constant(0, case.dtype), constant(1, case.dtype)
            name = TYPES[case.dtype].get_type_name()
            return self._layer(case, lambda: nodes.random_uniform(shape, low, high, name))
        # The value is an input, or the fill would be folded into a constant.
        spec = Spec("value", (1,), case.dtype)
        value = self.upload(np.array([case.op == "ones"], "float32"), spec)
        layer = self._layer(case, lambda x: nodes.broadcast(x, shape), [spec])
        return lambda: layer(value)
