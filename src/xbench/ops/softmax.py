"""Softmax along one axis."""

from dataclasses import replace

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import DEPTH, DTYPE, PASS, Case, Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.params import AXIS, SHAPE
from xbench.ops.reference import CLAMPED_EXP, Region, Regions, bias_of_equal_terms, blocks, exactly
from xbench.ops.values import Array, Probes, around

# Where a row's largest logits lie. A plain exp overflows there, and a maximum that rows share
# leaves the lower rows nothing.
LEVELS = (1024.0, 0.0, 2048.0)


class Softmax(Operator):
    params = (replace(SHAPE, default="12x197x197,8x32000"), AXIS, DEPTH, DTYPE, PASS)
    examples = ("--shape 12x512x512", "--shape 1024x1024 --axis 0,-1 --pass forward,backward")
    family = "softmax"
    floats_only = True
    bandwidth_bound = True

    def forward_operands(self, case: Case) -> list[Spec]:
        return [Spec("input", case.shape, case.dtype)]

    def result(self, case: Case) -> Spec:
        return Spec("output", case.shape, case.dtype)

    def flops(self, case: Case) -> int:
        return self.result(case).size * (9 if case.backward else 5)

    def probes(self, case: Case, rng: RandomState) -> Probes:
        logits = self.result(case)
        view = around(case.shape, case.axis)
        rows = np.add.outer(range(view[0]), range(view[2]))[:, None]
        # A few equal logits share each row, so that one which is missed shows.
        chosen = values.signs(logits, rng, 4 / view[1], view).reshape(view) != 0
        yield _probe(case, np.take(LEVELS, rows, mode="wrap") - 2048 * ~chosen)
        noise = values.random(logits, rng, 0, 8).reshape(view)
        turns = 1 if rows.max() > 1 else len(LEVELS)  # every level reaches some row
        for turn in range(turns):
            yield _probe(case, np.take(LEVELS, rows + turn, mode="wrap") + noise)
        yield _probe(case, noise + LEVELS[0] * values.peaks(view, rng))

    def negative_probes(self, case: Case, rng: RandomState) -> Probes:
        yield _probe(case, values.random(self.result(case), rng, 0, 8) - LEVELS[0])

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        view = around(case.shape, case.axis)
        for block in blocks(view):
            logits = exactly(inputs[0].reshape(view)[block])
            largest = logits.max(axis=1, keepdims=True)
            logits -= largest
            # A kernel may scale the logits before it subtracts, or subtract their log-sum-exp.
            roundings = 4.0 if case.dtype in HALVES else 16 + 2 * np.abs(largest)
            if logits.min() > -1:  # nearly equal, as after another softmax
                roundings += bias_of_equal_terms(view[1], case.dtype)
            expected = np.exp(logits)
            expected /= expected.sum(axis=1, keepdims=True)
            terms = np.count_nonzero(expected, axis=1, keepdims=True)
            size = expected * (1 - logits / 8)  # exp magnifies the rounding of its argument
            if output.name != "output":
                flow = exactly(inputs[1].reshape(view)[block])
                size = size * np.abs(flow) + size * (size * np.abs(flow)).sum(axis=1, keepdims=True)
                expected = expected * (flow - (expected * flow).sum(axis=1, keepdims=True))
            yield Region(view, block, expected, size, roundings, terms, slack=CLAMPED_EXP)


def _probe(case: Case, logits: Array) -> list[Array]:
    return [values.stored(logits, case.dtype).reshape(case.shape)]
