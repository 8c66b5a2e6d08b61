"""Normalisation, softmax and reductions."""

from __future__ import annotations

from functools import partial

import torch
from torch.nn import functional

from xbench.backends import compose
from xbench.backends.base import Layer, Tensor, Unsupported
from xbench.backends.torch.core import Core
from xbench.ops.case import Case
from xbench.ops.dtypes import is_float
from xbench.ops.norm import EPSILON
from xbench.ops.reduce import reduced_axis


class Reductions(Core):
    def build(self, case: Case) -> Layer:
        step = super().build(case)
        if not (case.backward and case.operator == "reduce" and case.op == "sum"):
            return step
        self.composed(compose.WRITTEN_GRADIENT)

        def written(x: Tensor, upstream: Tensor) -> Tensor:
            output, gradient = step(x, upstream)
            return output, gradient.contiguous()

        return written

    def norm(self, case: Case) -> Layer:
        last = case.shape[-1:]
        if case.op == "layer":
            return lambda x, w, b: functional.layer_norm(x, last, w, b, EPSILON)
        if case.op == "group":
            groups = case.groups  # the functional form refuses a group of one value
            return lambda x, w, b: torch.group_norm(x, groups, w, b, EPSILON)
        if case.op == "batch":
            return lambda x, w, b, mean, variance: functional.batch_norm(
                x, mean, variance, w, b, eps=EPSILON
            )
        if not hasattr(functional, "rms_norm"):
            raise Unsupported("torch has rms_norm from version 2.4")
        return lambda x, w: functional.rms_norm(x, last, w, EPSILON)

    def softmax(self, case: Case) -> Layer:
        return partial(torch.softmax, dim=case.axis)

    def reduce(self, case: Case) -> Layer:
        axis = reduced_axis(case)
        # Along an axis, max would also find the indices.
        function: Layer = getattr(
            torch, "amax" if case.op == "max" and axis is not None else case.op
        )
        if case.op == "sum" and not is_float(case.dtype):  # or it would widen to int64
            function = partial(function, dtype=getattr(torch, case.dtype))
        return function if axis is None else partial(function, dim=axis)
