"""Layer, RMS, group and batch normalisation, as they run at inference."""

from dataclasses import replace
from math import gcd
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec, by
from xbench.ops.dtypes import HALVES, reach
from xbench.ops.params import SHAPE, op_param
from xbench.ops.reference import (
    Region,
    Regions,
    are_signs,
    bias_of_equal_terms,
    exactly,
    slices,
    sum_over,
    summed,
)
from xbench.ops.values import Array, Probes, around

OPS = ("layer", "rms", "group", "batch")
EPSILON = 1e-5  # added to the variance, in every op and dtype
TOKENS, IMAGE = (512, 768), (1, 64, 56, 56)
USUAL_GROUPS = 32
FLOPS_PER_ELEMENT = {"layer": 7, "rms": 4, "group": 7, "batch": 2}


def is_per_channel(case: Case) -> bool:
    """Whether the weights lie along axis 1, as in an image, and not along the last axis."""
    return case.op in ("group", "batch")


class Norm(Operator):
    params = (
        op_param(",".join(OPS), "The kind of normalisation.", OPS),
        replace(
            SHAPE,
            default="auto",
            words=("auto",),
            help=f"Shape of the input; auto is {by(TOKENS)}, or {by(IMAGE)} for group and batch.",
        ),
        Param(
            "groups",
            "count",
            "auto",
            f"Groups of channels, for group; auto is {USUAL_GROUPS}, or a divisor of it that fits.",
            ("auto",),
            short=" g{}",
        ),
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--op layer,rms --shape 197x768,1x4096", "--op group --shape 1x320x64x64")
    family = "normalisation"
    floats_only = True
    bandwidth_bound = True
    title = "{} norm"

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params = dict(chosen)
        per_channel = is_per_channel(Case(self.name, chosen))
        if params["shape"] == "auto":
            params["shape"] = IMAGE if per_channel else TOKENS
        shape = params["shape"]
        if per_channel and len(shape) < 2:
            raise Impossible(
                f"--op {params['op']} needs a batch and channels in --shape, as in 1x{shape[0]}"
            )
        if params["op"] != "group":
            del params["groups"]
        elif params["groups"] == "auto":
            params["groups"] = gcd(USUAL_GROUPS, shape[1])
        elif shape[1] % params["groups"]:
            raise Impossible(
                f"--groups {params['groups']} does not divide the {shape[1]} channels of "
                f"--shape {by(shape)}"
            )
        return Case(self.name, params)

    def forward_operands(self, case: Case) -> list[Spec]:
        lengths = (case.shape[1 if is_per_channel(case) else -1],)
        operands = [
            replace(self.result(case), name="input"),
            Spec("weight", lengths, case.dtype, "weight"),
        ]
        if case.op != "rms":
            operands.append(Spec("bias", lengths, case.dtype, "bias"))
        if case.op == "batch":
            operands += [
                Spec(name, lengths, case.dtype, "weight", differentiable=False)
                for name in ("mean", "variance")
            ]
        return operands

    def result(self, case: Case) -> Spec:
        image = is_per_channel(case) and len(case.shape) > 2
        return Spec("output", case.shape, case.dtype, image=image)

    def flops(self, case: Case) -> int:
        return self.result(case).size * FLOPS_PER_ELEMENT[case.op] * (3 if case.backward else 1)

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        specs, layers = self.operands(case), self.chain(case)
        arrays = super().inputs(case, rng)
        if layers > 1:
            arrays[1] = values.near_one(specs[1], rng, layers)
        if case.op == "batch":
            arrays[4] = np.abs(arrays[4]) if layers == 1 else values.constant(specs[4], 1)
        return arrays

    def probes(self, case: Case, rng: RandomState) -> Probes:
        specs = self.operands(case)
        arrays = [values.random(spec, rng) for spec in specs]
        images, groups, channels, pixels = _view(case)
        # At the small end the epsilon matters, and at the large end a square overflows float16.
        scales = [2.0**-8, 1.0, 2.0 ** min(reach(case.dtype) - 5, 24)]
        if case.op == "batch":
            arrays[4] = np.abs(values.wide(specs[4], rng, 20))
            for scale in scales[1:]:
                yield [values.scaled(specs[0], rng, scale), *arrays[1:]]
                arrays[4] = np.abs(values.random(specs[4], rng))
            return
        rows = (images * groups, channels * pixels, 1)
        few = values.signs(specs[0], rng, 3 / rows[1], rows)
        yield [few, *arrays[1:]]
        if case.backward:
            # Random upstream gradients nearly cancel in the terms that flow through the variance
            # and the mean. The first probe adds up in the variance, and the second in the mean.
            elsewhere = np.abs(values.signs(specs[0], rng, 3 / rows[1], rows)) * (few == 0)
            turned = np.sign(arrays[1]).reshape(groups, channels, 1)
            for flow in (few, elsewhere):
                upstream = flow.reshape(images, groups, channels, pixels) * turned
                yield [few, *arrays[1:-1], upstream.reshape(case.shape)]
        for turn in range(1 if rows[0] > 2 else 3):  # every scale reaches some row
            offset = arrays[0].reshape(rows) + rng.uniform(-2, 2, (rows[0], 1, 1))
            offset *= np.resize(np.roll(scales, turn), (rows[0], 1, 1))
            yield [values.stored(offset, case.dtype).reshape(case.shape), *arrays[1:]]

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        view = _view(case)
        named = {}
        for spec, array in zip(self.operands(case), inputs, strict=True):
            if spec.weight:
                named[spec.name] = exactly(array).reshape(*view[1:3], 1)
            else:
                named[spec.name] = array.reshape(view)
        return _regions(case.op, named, output)


def _view(case: Case) -> tuple[int, int, int, int]:
    """Images, groups, channels and pixels. Statistics are taken over the last two."""
    images, channels, pixels = around(case.shape, 1 if is_per_channel(case) else -1)
    groups = case.params.get("groups", 1)
    return images, groups, channels // groups, pixels


def _regions(op: str, operands: dict[str, Array], output: Spec) -> Regions:
    view, weight = operands["input"].shape, operands["weight"]
    if output.name == "bias gradient":
        yield sum_over(operands["upstream gradient"], "ngcp->gc", output.dtype)
        return
    roundings = 6.0 if output.dtype in HALVES else 16.0
    if are_signs(operands["input"]):  # each 0 adds the same square of the mean to the variance
        roundings += bias_of_equal_terms(view[2] * view[3], output.dtype)
    total, squares = np.zeros(view[1:3]), np.zeros(view[1:3])
    for some in slices(view[0], operands["input"][0].size):
        x = exactly(operands["input"][some])
        terms: Array | int = 0
        if op == "batch":
            mean, variance = operands["mean"], operands["variance"]
        else:
            mean = np.zeros(1) if op == "rms" else _mean(x)
            terms = np.count_nonzero(x, (2, 3), keepdims=True)
            variance = _mean(np.square(x - mean))
        deviation = np.sqrt(variance + EPSILON)
        normal = (x - mean) / deviation
        # Taking off a large mean cancels digits, and so does a variance as E[x²] - E[x]².
        offset = np.abs(mean) / deviation
        if op == "batch":
            size = np.abs(normal) + offset
        else:
            loss = 1 + np.square(offset)
            size = (np.abs(normal) + (0 if op == "rms" else 1)) * loss
        if output.name == "output":
            bias = operands.get("bias", 0.0)
            size = size * np.abs(weight) + np.abs(bias)
            yield Region(view, (some,), normal * weight + bias, size, roundings, terms)
            continue
        upstream = exactly(operands["upstream gradient"][some])
        if output.name == "weight gradient":
            total += (upstream * normal).sum(axis=(0, 3))
            squares += np.square(upstream * size).sum(axis=(0, 3))
            continue
        flow = upstream * weight / deviation
        if op == "batch":
            yield Region(view, (some,), flow, np.abs(flow), roundings)
            continue
        expected = flow - normal * _mean(flow * normal)
        if op != "rms":
            expected -= _mean(flow)
        size = size * _mean(np.abs(flow * normal)) + (np.abs(flow) + _mean(np.abs(flow))) * loss
        terms = np.maximum(terms, np.count_nonzero(flow, (2, 3), keepdims=True))
        yield Region(view, (some,), expected, size, roundings, terms)
    if output.name == "weight gradient":
        region = summed(total, squares, view[0] * view[3] + np.max(terms), output.dtype)
        yield replace(region, roundings=roundings)


def _mean(array: Array) -> Any:
    return array.mean(axis=(2, 3), keepdims=True)
