"""Layer, RMS, group and batch normalisation, as they run at inference."""

from collections.abc import Iterator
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
NORM_EPSILON = 1e-5  # added to the variance, in every op and dtype
TOKENS = (512, 768)
IMAGE = (1, 64, 56, 56)
USUAL_GROUPS = 32
VARIANCE = 4  # its place among a batch norm's operands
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
        specs = self.operands(case)
        layers = self.chain(case)
        arrays = super().inputs(case, rng)
        if layers > 1:
            arrays[1] = values.near_one(specs[1], rng, layers)
        if case.op == "batch" and layers > 1:
            arrays[VARIANCE] = values.constant(specs[VARIANCE], 1)
        elif case.op == "batch":
            arrays[VARIANCE] = np.abs(arrays[VARIANCE])
        return arrays

    def probes(self, case: Case, rng: RandomState) -> Probes:
        specs = self.operands(case)
        arrays = [values.random(spec, rng) for spec in specs]
        images, groups, channels, pixels = _view(case)
        # At the small end the epsilon matters, and at the large end a square overflows float16.
        scales = [2.0**-8, 1.0, 2.0 ** min(reach(case.dtype) - 5, 24)]
        if case.op == "batch":
            arrays[VARIANCE] = np.abs(values.wide(specs[VARIANCE], rng, 20))
            for scale in scales[1:]:
                yield [values.scaled(specs[0], rng, scale), *arrays[1:]]
                arrays[VARIANCE] = np.abs(values.random(specs[VARIANCE], rng))
            return
        row_count, row_length = images * groups, channels * pixels
        rows = (row_count, row_length, 1)
        sparse = values.signs(specs[0], rng, 3 / row_length, rows)
        yield [sparse, *arrays[1:]]
        if case.backward:
            # Random upstream gradients nearly cancel in the terms that flow through the variance
            # and the mean. The first probe adds up in the variance, and the second in the mean.
            elsewhere = np.abs(values.signs(specs[0], rng, 3 / row_length, rows))
            elsewhere[sparse != 0] = 0
            weight_signs = np.sign(arrays[1]).reshape(groups, channels, 1)
            for flow in (sparse, elsewhere):
                upstream = flow.reshape(images, groups, channels, pixels) * weight_signs
                yield [sparse, *arrays[1:-1], upstream.reshape(case.shape)]
        turns = 1 if row_count >= len(scales) else len(scales)  # every scale reaches some row
        for turn in range(turns):
            shifted = arrays[0].reshape(rows) + rng.uniform(-2, 2, (row_count, 1, 1))
            shifted *= np.resize(np.roll(scales, turn), (row_count, 1, 1))
            yield [values.stored(shifted, case.dtype).reshape(case.shape), *arrays[1:]]

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        view = _view(case)
        operands = {}
        for spec, array in zip(self.operands(case), inputs, strict=True):
            if spec.weight:
                operands[spec.name] = exactly(array).reshape(*view[1:3], 1)
            else:
                operands[spec.name] = array.reshape(view)
        if output.name == "bias gradient":
            return iter([sum_over(operands["upstream gradient"], "ngcp->gc", case.dtype)])
        roundings = 6.0 if case.dtype in HALVES else 16.0
        if are_signs(operands["input"]):  # each 0 adds the same square of the mean to the variance
            roundings += bias_of_equal_terms(view[2] * view[3], case.dtype)
        references = {
            "output": _output,
            "input gradient": _input_gradient,
            "weight gradient": _weight_gradient,
        }
        return references[output.name](case, operands, roundings)


def _view(case: Case) -> tuple[int, int, int, int]:
    """Images, groups, channels and pixels. Statistics are taken over the last two."""
    images, channels, pixels = around(case.shape, 1 if is_per_channel(case) else -1)
    groups = case.params.get("groups", 1)
    return images, groups, channels // groups, pixels


class _Standardised:
    """Some images of the input, less their mean and over their deviation."""

    def __init__(self, op: str, operands: dict[str, Array], images: slice) -> None:
        x = exactly(operands["input"][images])
        self.terms: Array | int = 0  # in the sums of its statistics
        if op == "batch":
            mean, variance = operands["mean"], operands["variance"]
        else:
            mean = np.zeros(1) if op == "rms" else _mean(x)
            variance = _mean(np.square(x - mean))
            self.terms = np.count_nonzero(x, (2, 3), keepdims=True)
        self.deviation = np.sqrt(variance + NORM_EPSILON)
        self.values = (x - mean) / self.deviation
        # Taking off a large mean cancels digits, and so does a variance as E[x²] - E[x]².
        offset = np.abs(mean) / self.deviation
        self.cancellation = 1 + np.square(offset)
        if op == "batch":
            self.size = np.abs(self.values) + offset
        else:
            self.size = (np.abs(self.values) + (0 if op == "rms" else 1)) * self.cancellation


def _by_images(case: Case, operands: dict[str, Array]) -> Iterator[tuple[slice, _Standardised]]:
    for images in slices(len(operands["input"]), operands["input"][0].size):
        yield images, _Standardised(case.op, operands, images)


def _output(case: Case, operands: dict[str, Array], roundings: float) -> Regions:
    weight, bias = operands["weight"], operands.get("bias", 0.0)
    for images, x in _by_images(case, operands):
        size = x.size * np.abs(weight) + np.abs(bias)
        yield Region(_view(case), (images,), x.values * weight + bias, size, roundings, x.terms)


def _input_gradient(case: Case, operands: dict[str, Array], roundings: float) -> Regions:
    for images, x in _by_images(case, operands):
        flow = exactly(operands["upstream gradient"][images]) * operands["weight"] / x.deviation
        if case.op == "batch":  # its statistics do not depend on the input
            yield Region(_view(case), (images,), flow, np.abs(flow), roundings)
            continue
        expected = flow - x.values * _mean(flow * x.values)
        if case.op != "rms":
            expected -= _mean(flow)
        size = x.size * _mean(np.abs(flow * x.values))
        size += (np.abs(flow) + _mean(np.abs(flow))) * x.cancellation
        terms = np.maximum(x.terms, np.count_nonzero(flow, (2, 3), keepdims=True))
        yield Region(_view(case), (images,), expected, size, roundings, terms)


def _weight_gradient(case: Case, operands: dict[str, Array], roundings: float) -> Regions:
    count, groups, channels, pixels = _view(case)
    total, squares = np.zeros((2, groups, channels))
    for images, x in _by_images(case, operands):
        upstream = exactly(operands["upstream gradient"][images])
        total += (upstream * x.values).sum(axis=(0, 3))
        squares += np.square(upstream * x.size).sum(axis=(0, 3))
    sums = summed(total, squares, count * pixels + np.max(x.terms), case.dtype)
    yield replace(sums, roundings=roundings)


def _mean(array: Array) -> Any:
    return array.mean(axis=(2, 3), keepdims=True)
