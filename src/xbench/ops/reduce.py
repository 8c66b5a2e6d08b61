"""Reductions along one axis, or over a whole tensor."""

from dataclasses import replace
from math import inf, log2, prod

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import DEPTH, DTYPE, PASS, Case, Spec
from xbench.ops.dtypes import HALVES, is_float, reach
from xbench.ops.params import AXIS, SHAPE, op_param
from xbench.ops.reference import Region, Regions, blocks, exactly, nonzero_share, sum_over
from xbench.ops.values import Array, Probes, View, around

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

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        # A long sum goes round the same block of values many times, and could overflow float16.
        first, *upstream = self.operands(case)
        scale = min(1, 2**20 / _view(case)[1]) if case.dtype == "float16" else 1
        return [values.scaled(first, rng, scale), *(values.random(s, rng) for s in upstream)]

    def probes(self, case: Case, rng: RandomState) -> Probes:
        spec = self.operands(case)[0]
        view = _view(case)
        room = reach(case.dtype) - log2(view[1])  # bits that a term may have
        if "max" in case.op:
            yield [values.tied(spec, rng)]
            # One maximum in each row, below any starting value that a loop may assume.
            lowest, above = values.stored(values.extremes(case.dtype)[:2], case.dtype)
            yield [np.where(values.peaks(view, rng), above, lowest).reshape(case.shape)]
        elif not is_float(case.dtype):
            terms = values.wide(spec, rng, inf if case.dtype == "uint8" else max(room, 1))
            yield [terms]
            yield [np.abs(terms)]  # of one sign, the sum outgrows a float's digits
        else:
            share = nonzero_share(view[1], case.dtype, mean=case.op == "mean")
            yield [values.signs(spec, rng, share, view)]
            # The reference squares the terms, so float64 cannot use its whole range.
            large = values.scaled(spec, rng, 2.0 ** np.clip(room, -12, 400))
            # A sum that is kept in 16 bits stalls on terms of one sign.
            yield [np.abs(large) if case.dtype in HALVES else large]

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        view = _view(case)
        array = inputs[0].reshape(view)
        divisor = view[1] if case.op == "mean" else 1
        if output.name == "output":
            if case.op in ("sum", "mean"):
                yield sum_over(array, "abc->ac", case.dtype, divisor)
            else:
                yield Region((view[0], view[2]), (), exactly(getattr(array, case.op)(axis=1)))
            return
        upstream = exactly(inputs[1]).reshape(view[0], 1, view[2])
        for block in blocks(view):
            flow = upstream[block] / divisor
            if case.op == "max":
                yield _max_gradient(view, block, array[block], flow, actual.reshape(view)[block])
            else:
                yield Region(view, block, flow, np.abs(flow))


def _view(case: Case) -> View:
    return (1, prod(case.shape), 1) if case.axis == "all" else around(case.shape, case.axis)


def _max_gradient(
    view: View, block: tuple[slice, ...], rows: Array, flow: Array, actual: Array
) -> Region:
    """Where maxima tie, one gets the gradient, or all do, or they split it."""
    tied = rows == rows.max(axis=1, keepdims=True)
    given = tied & (actual != 0)
    holders = np.where(given.sum(axis=1, keepdims=True) == 1, given, tied)
    count = holders.sum(axis=1, keepdims=True)
    split = np.abs(actual).max(axis=1, keepdims=True) < 0.75 * np.abs(flow)
    expected = holders * flow / np.where(split, count, 1)
    return Region(view, block, expected, np.abs(expected), terms=count)
