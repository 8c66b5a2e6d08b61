"""From a layer as frameworks describe it to the case that does the same work.

Each function raises LeftOut where there is none.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from xbench.importers.layer import LeftOut, Work
from xbench.plan.meaning import even_padding
from xbench.plan.syntax import MOST_AXES

Shape = tuple[int, ...]

UNEVEN = "uneven padding made even, with the same output size"


@dataclass(frozen=True)
class SlidingWindow:
    """A kernel that slides over an image. Each field has one number for each spatial axis."""

    resolution: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape  # the padding above and to the left; the output's size implies the rest
    output: Shape

    @property
    def reach(self) -> Shape:
        return tuple((k - 1) * d for k, d in zip(self.kernel, self.dilation, strict=True))

    def padding(self) -> Shape | None:
        """The same on both sides, if that can give this output."""
        axes = zip(self.resolution, self.reach, self.stride, self.before, self.output, strict=True)
        found = [even_padding(*axis) for axis in axes]
        return None if None in found else tuple(p or 0 for p in found)

    def sizes(self) -> dict[str, Shape]:
        return {"resolution": self.resolution, "kernel": self.kernel, "stride": self.stride}


def conv_operator(given: dict[str, Any]) -> str:
    """Depthwise when the groups say so."""
    channels = given.get("channels")
    depthwise = 1 < given.get("groups", 1) == channels == given.get("out_channels", channels)
    return "dwconv" if depthwise else "conv2d"


def convolution(window: SlidingWindow, **given: Any) -> Work:
    if len(window.resolution) > 2:
        raise LeftOut("3-D")
    if len(window.resolution) == 1:  # as an image of one row, which is how libraries run it
        rows = {name: (int(name != "before"), *size) for name, size in vars(window).items()}
        window = SlidingWindow(**rows)
    padding: Shape | str | None = window.padding()
    exact = padding == window.before
    if padding is None:
        axes = zip(window.resolution, window.stride, window.output, strict=True)
        if any(o != (n - 1) // s + 1 for n, s, o in axes):
            raise LeftOut("unevenly padded")
        padding, exact = "same", window.before == tuple(r // 2 for r in window.reach)
    given |= window.sizes() | {"dilation": window.dilation, "padding": padding}
    return Work(conv_operator(given), given, () if exact else (UNEVEN,))


def pool(op: str, window: SlidingWindow, counts_padding: bool = True, **given: Any) -> Work:
    padding = window.padding()
    if max(window.dilation) > 1:
        raise LeftOut("dilated")
    if padding is None:
        raise LeftOut("unevenly padded")
    if any(2 * p > k for p, k in zip(padding, window.kernel, strict=True)):
        raise LeftOut("padded by over half its kernel")
    changes = [] if padding == window.before else [UNEVEN]
    if op == "avg" and any(padding) and not counts_padding:
        changes.append("average made to count its padding")
    given |= window.sizes() | {"op": op, "dims": len(padding), "padding": padding}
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


def norm(op: str, shape: Shape, last_axes: int = 1, **given: Any) -> Work:
    """A norm over several last axes is one over their product."""
    folded = (*shape[:-last_axes], prod(shape[-last_axes:]))
    return Work("norm", {"op": op, "shape": _writable(folded), **given})


def softmax(shape: Shape, axis: int) -> Work:
    return Work("softmax", {"shape": _writable(shape), "axis": _axis(axis, len(shape))})


def reduction(op: str, shape: Shape, axes: list[int]) -> Work:
    """No axes mean all. Neighbouring axes reduce as one."""
    chosen = sorted({axis % max(len(shape), 1) for axis in axes})
    if len(chosen) in (0, len(shape)):
        return Work("reduce", {"op": op, "shape": _writable(shape), "axis": "all"})
    first, end = chosen[0], chosen[-1] + 1
    if end - first > len(chosen):
        raise LeftOut("over separate axes")
    folded = (*shape[:first], prod(shape[first:end]), *shape[end:])
    return Work("reduce", {"op": op, "shape": _writable(folded), "axis": _axis(first, len(folded))})


def elementwise(op: str, *shapes: Shape, **given: Any) -> Work:
    named = dict(zip(("shape", "other_shape"), map(_writable, shapes), strict=False))
    return Work("elementwise", {"op": op, **named, **given})


def power(shape: Shape, exponent: object) -> Work:
    for number, op in ((2, "square"), (3, "cube"), (0.5, "sqrt")):
        if exponent == number:
            return elementwise(op, shape)
    raise LeftOut("of an exponent that xbench lacks")


def _axis(axis: int, rank: int) -> int:
    return -1 if rank < 2 or axis % rank == rank - 1 else axis % rank


def _writable(shape: Shape) -> Shape:
    if len(shape) > MOST_AXES:
        raise LeftOut(f"of over {MOST_AXES} axes")
    return shape or (1,)
