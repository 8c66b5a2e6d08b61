"""Operators made of simpler calls, for tensors with NumPy's operators. Each adds its footnote."""

from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xbench.backends.base import Backend, Layer, Tensor
from xbench.ops import operator, pool
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES
from xbench.ops.elementwise import compute_dtype
from xbench.ops.norm import NORM_EPSILON, is_per_channel

LONG_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "eq": "equal", "gt": "greater"}

# Footnotes that several adapters share.
ATTENTION = "two matrix products and a softmax"
NORMS = {
    **dict.fromkeys(("layer", "group"), "a mean, a variance, a scale and a shift"),
    "rms": "a mean square and a scale",
    "batch": "a scale and a shift",
}
NARROW_SUM = "the sum is told to keep its dtype; the usual call widens it, and takes another time"
UNFUSED = "{} has no fused attention kernel for this case, so it stores all the scores"
BOUND = "it has no in-place op, so the output is bound to the input's memory"


class Composed(NamedTuple):
    """An elementwise op that takes several calls."""

    how: str  # for its footnote
    layer: Layer


Functions = dict[str, Layer | Composed]  # an adapter's table of elementwise ops


def function(backend: Backend, op: str, table: Functions, module: Any) -> Layer:
    """An op that is not in the table is the module's function of that name."""
    entry: Layer | Composed
    entry = table.get(op) or getattr(module, op if hasattr(module, op) else LONG_NAMES[op])
    if isinstance(entry, Composed):
        backend.composed(entry.how)
        return entry.layer
    return entry


def promoting(backend: Backend, case: Case, layer: Layer, cast: Layer) -> Layer:
    """For an elementwise op whose operands need `cast(x, dtype)` to get the result's dtype."""
    dtype = compute_dtype(case)
    if case.dtypes == {dtype}:
        return layer
    backend.composed(f"a cast to {dtype} and the op")
    return lambda x, y: layer(cast(x, dtype), cast(y, dtype))


def in_float32(backend: Backend, layer: Layer, dtype: str) -> Layer:
    """For 16-bit floats, whose long sums drift and whose squares overflow."""
    if dtype not in HALVES:
        return layer
    backend.composed("casts to float32 and back, round the op")
    native = backend.names(dtype).get("dtype", dtype)
    return lambda *operands: layer(*(x.astype("float32") for x in operands)).astype(native)


def reduction(backend: Backend, case: Case, layer: Layer) -> Layer:
    """For a framework that sums narrow integers in wider ones."""
    if case.op != "sum" or case.dtype not in ("int32", "uint8"):
        return layer
    backend.notes.append(NARROW_SUM)
    return partial(layer, dtype=backend.names(case.dtype).get("dtype", case.dtype))


def with_written_gradient(backend: Backend, case: Case, step: Layer, write: Layer) -> Layer:
    """A sum's gradient comes as a broadcast view, which `write` turns into a real tensor."""
    if not (case.backward and case.operator == "reduce" and case.op == "sum"):
        return step
    if operator("reduce").result(case).size == prod(case.shape):  # nothing is broadcast
        return step
    backend.composed("the backward pass and a copy, as the gradient would be a broadcast view")

    def written(x: Tensor, upstream: Tensor) -> Tensor:
        output, gradient = step(x, upstream)
        return output, write(gradient)

    return written


def matmul(case: Case, product: Layer) -> Layer:
    return (lambda a, b: a @ b.swapaxes(1, 2)) if case.transpose == "b" else product


def linear(backend: Backend, case: Case) -> Layer:
    if not case.bias:
        return lambda x, w: x @ w.T
    backend.composed("a product and an addition")
    return lambda x, w, b: x @ w.T + b


def attention(backend: Backend, case: Case, product: Layer, softmax: Layer, tensor: Layer) -> Layer:
    """`product(a, b)` transposes b, `softmax` takes the last axis, and `tensor` makes a constant.

    Heads that share a key are laid end to end, so the keys and values need no copies.
    """
    backend.composed(ATTENTION)
    share = case.heads // case.kv_heads
    shape = operator("attention").result(case).shape
    folded = (case.batch, case.kv_heads, share * case.length, case.head_size)
    scale = tensor(case.head_size**-0.5)
    mask = None
    if case.causal:
        hidden = np.triu(np.full((case.length, case.kv_length), -np.inf, "float32"), 1)
        mask = tensor(np.tile(hidden, (share, 1)))

    def layer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = product(q.reshape(folded) * scale, k)
        return (softmax(scores if mask is None else scores + mask) @ v).reshape(shape)

    return layer


def weight_shape(case: Case) -> tuple[int, ...]:
    """The shape in which a norm's weights broadcast against its input."""
    return (-1, *[1] * (len(case.shape) - 2)) if is_per_channel(case) else (-1,)


def norm(backend: Backend, case: Case, mean: Layer, rsqrt: Layer, *, nhwc: bool = False) -> Layer:
    """`mean(x, axis)` keeps the axis. With `nhwc`, the channels are a tensor's last axis."""
    backend.composed(NORMS[case.op])
    lengths = (-1,) if nhwc else weight_shape(case)

    def standardize(x: Tensor, axis: object) -> Tensor:
        # In two passes: E[x²] - E[x]² loses its digits where the mean is large.
        if case.op != "rms":
            x = x - mean(x, axis)
        return x * rsqrt(mean(x * x, axis) + NORM_EPSILON)

    def layer_norm(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
        y = standardize(x, len(case.shape) - 1) * weight
        return y if bias is None else y + bias

    def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        (batch, channels, *pixels), groups = case.shape, case.groups
        if nhwc:
            y = standardize(x.reshape((batch, -1, groups, channels // groups)), (1, 3))
        else:
            y = standardize(x.reshape((batch, groups, -1)), 2)
        y = y.reshape((batch, *pixels, channels) if nhwc else case.shape)
        return y * weight.reshape(lengths) + bias.reshape(lengths)

    def batch_norm(x: Tensor, *weights: Tensor) -> Tensor:
        weight, bias, centre, variance = (vector.reshape(lengths) for vector in weights)
        return (x - centre) * (weight * rsqrt(variance + NORM_EPSILON)) + bias

    layers: dict[str, Layer] = {"group": group_norm, "batch": batch_norm}
    return layers.get(case.op, layer_norm)


def pool_by_slices(
    backend: Backend, case: Case, reduce: Layer, concatenate: Layer, first_axis: int = 2
) -> Layer:
    """A box's maximum or mean can be taken one axis at a time.

    `reduce(x, axis, start, stop)` reduces that slice and keeps the axis.
    """
    backend.composed("a slice and a reduction for each window along each axis")
    spans = [np.transpose(edges).tolist() for edges in pool.windows(case)]

    def layer(x: Tensor) -> Tensor:
        for axis, windows in enumerate(spans, first_axis):
            x = concatenate([reduce(x, axis, start, stop) for start, stop in windows], axis)
        return x

    return layer


def slicing(reduce: Layer) -> Layer:
    """Turns `reduce(x, axis)` into the function that `pool_by_slices` takes."""

    def reduce_slice(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        earlier_axes = (slice(None),) * axis
        return reduce(x[(*earlier_axes, slice(start, stop))], axis)

    return reduce_slice
