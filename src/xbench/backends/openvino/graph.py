"""The tensors, constants and elementwise ops from which a layer's OpenVINO graph is built."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import openvino

from xbench.backends import compose
from xbench.backends.base import Tensor
from xbench.backends.compose import Composed
from xbench.ops import functions, values
from xbench.ops.values import Array

# Releases before 2025 have the opset only under openvino.runtime.
opset: Any = getattr(openvino, "opset13", None) or import_module("openvino.runtime.opset13")

Symbol = Any  # a tensor of a graph
Define = Callable[..., Symbol]  # from the operands' symbols to the output's

TYPES = {
    "float32": openvino.Type.f32,
    "float16": openvino.Type.f16,
    "bfloat16": openvino.Type.bf16,
    "int64": openvino.Type.i64,  # only for shapes and axes
    "int32": openvino.Type.i32,
    "uint8": openvino.Type.u8,
    "bool": openvino.Type.boolean,
}


def constant(value: Any, dtype: str = "int64") -> Symbol:
    array = np.array(value, "float32" if dtype == "bfloat16" else dtype)
    return opset.constant(to_tensor(array, dtype))


def reshape(x: Symbol, shape: tuple[int, ...]) -> Symbol:
    return opset.reshape(x, constant(shape), special_zero=False)


def to_tensor(array: Array, dtype: str) -> Tensor:
    tensor = openvino.Tensor(TYPES[dtype], openvino.Shape(array.shape))
    write(tensor, array, dtype)
    return tensor


def write(tensor: Tensor, array: Array, dtype: str) -> None:
    if dtype == "bfloat16":
        bits = values.stored(array, dtype).view(np.uint32) >> 16
        tensor.data.view(np.uint16)[...] = bits.reshape(array.shape)
    else:
        tensor.data[...] = array


def _truncating_division(x: Symbol, y: Symbol) -> Symbol:
    node = opset.divide(x, y)
    node.set_attribute("m_pythondiv", False)
    return node


ELEMENTWISE: compose.Functions = {
    "gelu": lambda x: opset.gelu(x, "erf"),
    "gelu-tanh": lambda x: opset.gelu(x, "tanh"),
    "silu": lambda x: opset.swish(x, _like(1, x)),
    "add-inplace": opset.add,
    "add-alpha": Composed(
        "a multiplication and an addition",
        lambda x, y: opset.add(x, opset.multiply(y, _like(functions.ALPHA, y))),
    ),
    "add-scalar": lambda x: opset.add(x, _like(functions.SCALAR, x)),
    "square": lambda x: opset.multiply(x, x),
    "cube": Composed("two multiplications", lambda x: opset.multiply(opset.multiply(x, x), x)),
    "int-div": _truncating_division,
}


def cast(x: Symbol, dtype: str) -> Symbol:
    return x if x.get_element_type() == TYPES[dtype] else opset.convert(x, TYPES[dtype])


def _like(value: int, x: Symbol) -> Symbol:
    return opset.convert(constant(value, "int32"), x.get_element_type())
