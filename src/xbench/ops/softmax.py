"""Softmax along one axis."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from xbench.ops.base import Operator
from xbench.ops.case import AXIS, DEPTH, DTYPE, PASS, SHAPE, Case, Spec, check_axis
from xbench.ops.dtypes import is_float


class Softmax(Operator):
    params = (replace(SHAPE, default="12x197x197,8x32000"), AXIS, DEPTH, DTYPE, PASS)
    examples = ("--shape 12x512x512", "--shape 1024x1024 --axis 0,-1 --pass forward,backward")
    family = "softmax"
    bandwidth_bound = True

    def resolve(self, chosen: dict[str, Any]) -> Case:
        check_axis(chosen["axis"], chosen["shape"])
        return Case(self.name, chosen)

    def forward_operands(self, case: Case) -> list[Spec]:
        return [Spec("input", case.shape, case.dtype)]

    def result(self, case: Case) -> Spec:
        return Spec("output", case.shape, case.dtype)

    def flops(self, case: Case) -> int:
        return self.result(case).size * (9 if case.backward else 5)

    def undefined(self, case: Case) -> str | None:
        return None if is_float(case.dtype) else "softmax is defined on floats"
