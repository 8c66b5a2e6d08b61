"""Elementwise ops, and the creation of a tensor."""

from __future__ import annotations

from functools import partial

import torch
from torch.nn import functional

from xbench.backends.base import Layer
from xbench.backends.torch.core import Core
from xbench.ops import elementwise
from xbench.ops.case import Case

ELEMENTWISE: dict[str, Layer] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "eq": torch.eq,
    "gt": torch.gt,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu-tanh": partial(functional.gelu, approximate="tanh"),
    **{op: getattr(torch, op) for op in ("exp", "log", "sin", "cos", "tanh", "sigmoid", "sqrt")},
    "silu": functional.silu,
    "square": torch.square,
    "cube": lambda x: torch.pow(x, 3),
    "int-div": partial(torch.div, rounding_mode="trunc"),
    "add-inplace": torch.Tensor.add_,
    "add-alpha": lambda x, y: torch.add(x, y, alpha=elementwise.ALPHA),
    "add-scalar": lambda x: torch.add(x, elementwise.SCALAR),
}


class Elementwise(Core):
    def elementwise(self, case: Case) -> Layer:
        if case.op == "cast":
            dtype = getattr(torch, case.other_dtype)
            return lambda x: x.to(dtype)
        return ELEMENTWISE[case.op]

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return partial(torch.tensor, device=self.device)
        dtype = getattr(torch, case.dtype)
        return partial(getattr(torch, case.op), case.size, dtype=dtype, device=self.device)
