"""Reductions along one axis, or over a whole tensor."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

from xbench.ops.base import Operator
from xbench.ops.case import AXIS, DEPTH, DTYPE, PASS, SHAPE, Case, Spec, check_axis, op_param
from xbench.ops.dtypes import is_float

OPS = ("sum", "mean", "max", "argmax")


def reduced_axis(case: Case) -> int | None:
    """The axis counted from 0, or None for all of them."""
    return None if case.axis == "all" else int(case.axis % len(case.shape))


class Reduce(Operator):
    params = (
        op_param(",".join(OPS), "The reduction.", OPS),
        replace(SHAPE, default="1024x1024"),
        replace(AXIS, words=("all",), help="The axis: from 0, -1 for the last, or all."),
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--op sum,max --shape 4096x4096 --axis 0,-1,all", "--op argmax --shape 8x32000")
    family = "reduction"
    bandwidth_bound = True

    def layer_name(self, case: Case) -> str:
        return str(case.op)

    def resolve(self, chosen: dict[str, Any]) -> Case:
        if chosen["axis"] != "all":
            check_axis(chosen["axis"], chosen["shape"])
        return Case(self.name, chosen)

    def forward_operands(self, case: Case) -> list[Spec]:
        return [Spec("input", case.shape, case.dtype)]

    def result(self, case: Case) -> Spec:
        axis = reduced_axis(case)
        shape = () if axis is None else case.shape[:axis] + case.shape[axis + 1 :]
        if case.op == "argmax":
            return Spec("output", shape, "int64", "index")
        return Spec("output", shape, case.dtype)

    def flops(self, case: Case) -> int:
        return int(prod(case.shape) * (2 if case.backward else 1))

    def undefined(self, case: Case) -> str | None:
        if case.op == "mean" and not is_float(case.dtype):
            return "an average of integers is not an integer"
        if case.op == "argmax" and case.backward:
            return "an index has no gradient"
        return super().undefined(case)
