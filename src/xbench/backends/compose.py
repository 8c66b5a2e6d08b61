"""Operators made of simpler calls, for frameworks that lack them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from xbench.backends.base import Backend, Layer, Tensor
from xbench.ops import pool
from xbench.ops.case import Case
from xbench.ops.norm import EPSILON, is_per_channel
from xbench.ops.values import Array

BY_SLICES = "a slice and a reduction for each window along each axis"
ATTENTION = "two matrix products and a softmax"
IN_FLOAT32 = "casts to float32 and back, round the op"
NORMS = {
    **dict.fromkeys(("layer", "group"), "a mean, a variance, a scale and a shift"),
    "rms": "a mean square and a scale",
    "batch": "a scale and a shift",
}


def in_float32(layer: Layer, dtype: object) -> Layer:
    """For 16-bit floats, whose long sums drift and whose squares overflow."""
    return lambda *operands: layer(*(x.astype("float32") for x in operands)).astype(dtype)


def with_written_gradient(backend: Backend, case: Case, step: Layer, write: Layer) -> Layer:
    """A sum's gradient comes as a broadcast view, which `write` turns into a real tensor."""
    if not (case.backward and case.operator == "reduce" and case.op == "sum"):
        return step
    backend.composed("the backward pass and a copy, as the gradient would be a broadcast view")

    def written(x: Tensor, upstream: Tensor) -> Tensor:
        output, gradient = step(x, upstream)
        return output, write(gradient)

    return written


def matmul(case: Case, product: Layer) -> Layer:
    """For tensors with NumPy's methods."""
    return (lambda a, b: a @ b.swapaxes(1, 2)) if case.transpose == "b" else product


def linear(backend: Backend, case: Case) -> Layer:
    """For tensors with NumPy's operators."""
    if not case.bias:
        return lambda x, w: x @ w.T
    backend.composed("a product and an addition")
    return lambda x, w, b: x @ w.T + b


def folded_heads(case: Case) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The query's shape with the heads that share a key laid end to end, and its own shape.

    Grouped attention is then two plain products, with no copies of the keys and values.
    """
    rows = case.heads // case.kv_heads * case.length
    return (
        (case.batch, case.kv_heads, rows, case.head_size),
        (case.batch, case.heads, case.length, case.head_size),
    )


def causal_mask(case: Case, dtype: DTypeLike) -> Array:
    """What to add to the scores of folded heads."""
    mask = np.triu(np.full((case.length, case.kv_length), -np.inf, dtype), 1)
    return np.tile(mask, (case.heads // case.kv_heads, 1))


def weight_shape(case: Case) -> tuple[int, ...]:
    """The shape in which a norm's weights broadcast against its input."""
    return (-1, *[1] * (len(case.shape) - 2)) if is_per_channel(case) else (-1,)


def norm(case: Case, mean: Layer, rsqrt: Layer, channels_last: bool = False) -> Layer:
    """For tensors with NumPy's operators. `mean(x, axis)` keeps the axis."""
    lengths = (-1,) if channels_last else weight_shape(case)

    def standardize(x: Tensor, axis: object) -> Tensor:
        # In two passes: E[x²] - E[x]² loses its digits where the mean is large.
        x = x if case.op == "rms" else x - mean(x, axis)
        return x * rsqrt(mean(x * x, axis) + EPSILON)

    def layer_norm(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
        y = standardize(x, len(case.shape) - 1) * weight
        return y if bias is None else y + bias

    def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        batch, channels, groups = case.shape[0], case.shape[1], case.groups
        if channels_last:
            y = standardize(x.reshape(batch, -1, groups, channels // groups), (1, 3))
        else:
            y = standardize(x.reshape(batch, groups, -1), 2)
        return y.reshape(x.shape) * weight.reshape(lengths) + bias.reshape(lengths)

    def batch_norm(x: Tensor, *weights: Tensor) -> Tensor:
        weight, bias, centre, variance = (each.reshape(lengths) for each in weights)
        return (x - centre) * (weight * rsqrt(variance + EPSILON)) + bias

    layers: dict[str, Layer] = {"group": group_norm, "batch": batch_norm}
    return layers.get(case.op, layer_norm)


def pool_by_slices(
    case: Case,
    reduce: Callable[[Tensor, int, int, int], Tensor],
    concatenate: Callable[[list[Tensor], int], Tensor],
    first_axis: int = 2,
) -> Callable[[Tensor], Tensor]:
    """A box's maximum or mean can be taken one axis at a time.

    `reduce(x, axis, start, stop)` reduces that slice and keeps the axis.
    """
    spans = [np.transpose(edges).tolist() for edges in pool.windows(case)]

    def layer(x: Tensor) -> Tensor:
        for axis, windows in enumerate(spans, first_axis):
            x = concatenate([reduce(x, axis, start, stop) for start, stop in windows], axis)
        return x

    return layer


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))
