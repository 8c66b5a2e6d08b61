"""Normalisation and its gradients in full, on (images, groups, channels, pixels)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xbench.ops.case import Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.reference import (
    ALL,
    Part,
    are_signs,
    bias_of_equal_terms,
    exactly,
    slices,
    sum_over,
)
from xbench.ops.values import Array


def parts(op: str, operands: dict[str, Array], output: Spec, epsilon: float) -> Iterator[Part]:
    view, weight = operands["input"].shape, operands["weight"]
    if output.name == "bias gradient":
        fields = sum_over(operands["upstream gradient"], "ngcp->gc", output.dtype)
        yield Part(view[1:3], (ALL,), **fields)
        return
    roundings = 6.0 if output.dtype in HALVES else 16.0
    if are_signs(operands["input"]):  # each 0 adds the same square of the mean to the variance
        roundings += bias_of_equal_terms(view[2] * view[3], output.dtype)
    total, squares = np.zeros(view[1:3]), np.zeros(view[1:3])
    for some in slices(view[0], operands["input"][0].size):
        x = exactly(operands["input"][some])
        mean, variance, terms = _statistics(op, x, operands)
        deviation = np.sqrt(variance + epsilon)
        normal = (x - mean) / deviation
        # Taking off a large mean cancels digits, and so does a variance as E[x²] - E[x]².
        offset = np.abs(mean) / deviation
        loss = 1 if op == "batch" else 1 + np.square(offset)
        size = (np.abs(normal) + (offset if op == "batch" else op != "rms")) * loss
        if output.name == "output":
            bias = operands.get("bias", 0.0)
            size = size * np.abs(weight) + np.abs(bias)
            yield Part(view, (some,), normal * weight + bias, size, roundings, terms)
            continue
        upstream = exactly(operands["upstream gradient"][some])
        if output.name == "weight gradient":
            total += (upstream * normal).sum(axis=(0, 3))
            squares += np.square(upstream * size).sum(axis=(0, 3))
            continue
        flow = upstream * weight / deviation
        expected, size = flow, np.abs(flow) * loss + size * (op != "batch") * _rms(flow)
        if op != "batch":
            expected = flow - normal * _mean(flow * normal) - _mean(flow) * (op != "rms")
        yield Part(view, (some,), expected, size, roundings, x[0, 0].size * (op != "batch"))
    if output.name == "weight gradient":
        size = np.maximum(np.sqrt(squares), np.abs(total))
        yield Part(view[1:3], (ALL,), total, size, roundings, view[0] * view[3] + np.max(terms))


def _statistics(op: str, x: Array, operands: dict[str, Array]) -> tuple[Array, Array, Array | int]:
    """The mean and the variance, and how many terms were summed for them."""
    if op == "batch":
        return operands["mean"], operands["variance"], 0
    mean = _mean(x) * (op != "rms")
    return mean, _mean(np.square(x - mean)), np.count_nonzero(x, axis=(2, 3), keepdims=True)


def _mean(array: Array) -> Array:
    mean: Array = array.mean(axis=(2, 3), keepdims=True)
    return mean


def _rms(array: Array) -> Array:
    return np.sqrt(_mean(np.square(array)))
