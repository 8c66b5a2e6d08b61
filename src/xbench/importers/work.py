"""From a layer as frameworks describe it to the case that does the same work.

Each function raises LeftOut where there is none.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from xbench.importers.layer import LeftOut, Work
from xbench.plan.meaning import even_padding
from xbench.plan.syntax import MOST_AXES

Shape = tuple[int, ...]

UNEVEN = "uneven padding made even, with the same output size"
NOT_AFFINE = "norms that lack a weight or a bias timed with one"
LOG_SOFTMAX = "log-softmax timed as softmax"


class Axis(NamedTuple):
    """One spatial axis of a kernel that slides over an image."""

    resolution: int
    kernel: int
    stride: int
    dilation: int
    before: int  # the padding at its start; the output's size implies that at its end
    output: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation

    @property
    def padding(self) -> int | None:
        """The same on both sides, if that can give this output."""
        return even_padding(self.resolution, self.reach, self.stride, self.before, self.output)


def axis(
    size: int,
    kernel: int,
    stride: int,
    dilation: int,
    before: int | None,
    output: int | None,
    round_up: bool = False,
) -> Axis:
    """The padding and the output each follow from the other. With neither, it is 'same'."""
    spare = size - (kernel - 1) * dilation - 1
    if before is None:
        output = output or (size - 1) // stride + 1
        before = max(0, (output - 1) * stride - spare) // 2
    elif round_up:  # the last window may hang over the edge, but must start inside it
        output = min(-(-(spare + 2 * before) // stride), (size + before - 1) // stride) + 1
    elif not output:
        output = (spare + 2 * before) // stride + 1
    return Axis(size, kernel, stride, dilation, before, output)


def _sizes(window: list[Axis], *names: str) -> dict[str, Any]:
    every = ("resolution", "kernel", "stride", "padding", *names)
    return {name: tuple(getattr(axis, name) for axis in window) for name in every}


def conv_operator(given: dict[str, Any]) -> str:
    """Depthwise when the groups say so."""
    channels = given.get("channels")
    depthwise = 1 < given.get("groups", 1) == channels == given.get("out_channels", channels)
    return "dwconv" if depthwise else "conv2d"


def convolution(window: list[Axis], **given: Any) -> Work:
    if len(window) > 2:
        raise LeftOut("3-D")
    if len(window) == 1:  # as an image of one row, which is how libraries run it
        window = [Axis(1, 1, 1, 1, 0, 1), *window]
    given |= _sizes(window, "dilation")
    exact = all(x.before == x.padding for x in window)
    if None in given["padding"]:
        if any(x.output != (x.resolution - 1) // x.stride + 1 for x in window):
            raise LeftOut("unevenly padded")
        given["padding"], exact = "same", all(x.before == x.reach // 2 for x in window)
    return Work(conv_operator(given), given, () if exact else (UNEVEN,))


def pool(window: list[Axis], op: str, counts_padding: bool = True, **given: Any) -> Work:
    given |= _sizes(window) | {"op": op, "dims": len(window)}
    if any(x.dilation > 1 for x in window):
        raise LeftOut("dilated")
    if None in given["padding"]:
        raise LeftOut("unevenly padded")
    if any(2 * (x.padding or 0) > x.kernel for x in window):
        raise LeftOut("padded by over half its kernel")
    changes = [] if all(x.before == x.padding for x in window) else [UNEVEN]
    if op == "avg" and any(given["padding"]) and not counts_padding:
        changes.append("average made to count its padding")
    return Work("pool", given, tuple(changes))


def adaptive_pool(op: str, image: Shape, output: Shape) -> Work:
    batch, channels, *size = image
    given = {"op": f"adaptive-{op}", "dims": len(size), "batch": batch, "channels": channels}
    return Work("pool", given | {"resolution": tuple(size), "output_size": output})


def linear(data: Shape, out_features: int, bias: bool) -> Work:
    given = {"rows": prod(data[:-1]), "in_features": data[-1], "out_features": out_features}
    return Work("linear", given | {"bias": bias})


def matmul(first: Shape, second: Shape, transposed: bool = False) -> Work:
    """The shapes are those of the product: `transposed` says how the second lies in memory."""
    *batch, m, k = (1, *first) if len(first) == 1 else first
    *other_batch, _, n = (*second, 1) if len(second) == 1 else second
    if prod(other_batch) == 1:  # one matrix for all, so the batch is just more rows
        batch, m = [], prod(batch) * m
    elif [size for size in batch if size > 1] != [size for size in other_batch if size > 1]:
        raise LeftOut("with a broadcast batch")
    transpose = "b" if transposed else "none"
    return Work("matmul", {"batch": prod(batch), "m": m, "n": n, "k": k, "transpose": transpose})


def attention(query: Shape, key: Shape, value: Shape, causal: bool) -> Work:
    """Each shape is batch, heads, length, head size."""
    if {len(query), len(key)} != {4} or key != value or query[0] != key[0]:
        raise LeftOut("of a shape that xbench lacks")
    batch, heads, length, head_size = query
    given = {"batch": batch, "heads": heads, "length": length, "head_size": head_size}
    return Work("attention", given | {"kv_heads": key[1], "kv_length": key[2], "causal": causal})


def norm(op: str, shape: Shape, last_axes: int = 1, is_affine: bool = True, **given: Any) -> Work:
    """A norm over several last axes is one over their product."""
    folded = (*shape[:-last_axes], prod(shape[-last_axes:]))
    changes = () if is_affine else (NOT_AFFINE,)
    return Work("norm", {"op": op, "shape": _writable(folded), **given}, changes)


def softmax(shape: Shape, axis: int, is_log: bool = False) -> Work:
    given = {"shape": _writable(shape), "axis": _last_as_minus_one(axis, len(shape))}
    return Work("softmax", given, (LOG_SOFTMAX,) if is_log else ())


def reduction(op: str, shape: Shape, axes: list[int]) -> Work:
    """No axes mean all. Neighbouring axes reduce as one."""
    chosen = sorted({axis % max(len(shape), 1) for axis in axes})
    if len(chosen) in (0, len(shape)):
        return Work("reduce", {"op": op, "shape": _writable(shape), "axis": "all"})
    first, end = chosen[0], chosen[-1] + 1
    if end - first > len(chosen):
        raise LeftOut("over separate axes")
    folded = (*shape[:first], prod(shape[first:end]), *shape[end:])
    axis = _last_as_minus_one(first, len(folded))
    return Work("reduce", {"op": op, "shape": _writable(folded), "axis": axis})


def elementwise(op: str, *shapes: Shape, **given: Any) -> Work:
    named = dict(zip(("shape", "other_shape"), map(_writable, shapes), strict=False))
    return Work("elementwise", {"op": op, **named, **given})


def power(shape: Shape, exponent: object) -> Work:
    for number, op in ((2, "square"), (3, "cube"), (0.5, "sqrt")):
        if exponent == number:
            return elementwise(op, shape)
    raise LeftOut("of an exponent that xbench lacks")


def _last_as_minus_one(axis: int, rank: int) -> int:
    return -1 if rank < 2 or axis % rank == rank - 1 else axis % rank


def _writable(shape: Shape) -> Shape:
    if len(shape) > MOST_AXES:
        raise LeftOut(f"of over {MOST_AXES} axes")
    return shape or (1,)
