"""Each operator once: parameters, shapes, FLOPs, bytes, inputs and reference."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xbench.ops.base import Operator

# Name: (module, class, summary). Loaded on demand, so that `xbench --help` needs no NumPy.
OPERATORS = {
    "dwconv": ("conv", "Dwconv", "Time depthwise convolution, large kernels included."),
    "conv2d": ("conv", "Conv2d", "Time dense, grouped, strided or dilated convolution."),
    "pool": ("pool", "Pool", "Time pooling in 1, 2 or 3 dimensions."),
    "matmul": ("matmul", "Matmul", "Time a matrix product, batched or not."),
    "linear": ("matmul", "Linear", "Time a fully connected layer."),
    "attention": ("attention", "Attention", "Time scaled dot-product attention."),
    "norm": ("norm", "Norm", "Time layer, RMS, group or batch normalisation."),
    "softmax": ("softmax", "Softmax", "Time softmax along an axis."),
    "reduce": ("reduce", "Reduce", "Time a sum, mean, max or argmax."),
    "elementwise": ("elementwise", "Elementwise", "Time elementwise ops, casts and broadcasting."),
    "create": ("create", "Create", "Time the creation of a tensor."),
}


@cache
def operator(name: str) -> Operator:
    module, class_name, _ = OPERATORS[name]
    instance: Operator = getattr(import_module(f"{__name__}.{module}"), class_name)(name)
    return instance
