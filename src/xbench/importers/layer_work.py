"""What one layer computes, in the parameters of an operator. Every reader produces this.

Each function raises LeftOut where no case does the layer's work.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any

from xbench.ops import operator
from xbench.ops.case import Case, Impossible
from xbench.plan import syntax
from xbench.plan.sliding import Axis, same_output
from xbench.plan.sweeps import ListedLayer, Shape, Sweep, Values, params_of

# What a layer has when its list gives no value, where that is not the command line's default.
LIST_DEFAULTS = {"batch": "1", "rows": "1", "depth": "1", "stride": "1", "padding": "0"}
UNEVEN = "uneven padding made even, with the same output size"
COUNTS_PADDING = "average made to count its padding"


class LeftOut(Exception):
    """The layer is well formed, but no case does its work. The text says why, in a few words."""


@dataclass
class LayerWork:
    operator: str
    given: Values  # for some of the operator's parameters
    changes: list[str] = field(default_factory=list)  # from the layer as it was written

    def sweep(self, layer: ListedLayer | None = None) -> Sweep:
        """A list describes a network, so the command line's convenient defaults do not apply."""
        unused: set[str] = set()
        with suppress(Impossible):  # the plan says why
            unused = operator(self.operator).unused(set(self.given))
        values = {}
        for name, param in params_of(self.operator).items():
            if name in self.given:
                values[name] = [self.given[name]]
            elif name in LIST_DEFAULTS and name not in unused:
                values[name] = syntax.parse(param, LIST_DEFAULTS[name])
        return Sweep(self.operator, values, layer)

    def values(self) -> Values:
        """Those given, and the defaults of the other parameters."""
        return next(self.sweep().combinations(cuda=False))

    def case(self) -> Case:
        """Raises Impossible."""
        return operator(self.operator).resolve(self.values())


def conv_operator(given: Values) -> str:
    """Depthwise when the groups say so."""
    channels = given.get("channels")
    is_depthwise = 1 < given.get("groups", 1) == channels == given.get("out_channels", channels)
    return "dwconv" if is_depthwise else "conv2d"


def convolution(axes: list[Axis], **given: Any) -> LayerWork:
    if len(axes) > 2:
        raise LeftOut("3-D")
    if len(axes) == 1:  # as an image of one row, which is how libraries run it
        axes = [
            Axis(resolution=1, kernel=1, stride=1, dilation=1, start_padding=0, output=1),
            *axes,
        ]
    given |= _geometry(axes)
    given["dilation"] = tuple(axis.dilation for axis in axes)
    if None not in given["padding"]:
        is_exact = all(axis.start_padding == axis.padding for axis in axes)
    elif all(axis.output == same_output(axis.resolution, axis.stride) for axis in axes):
        given["padding"] = "same"
        is_exact = all(axis.start_padding == axis.reach // 2 for axis in axes)
    else:
        raise LeftOut("unevenly padded")
    return LayerWork(conv_operator(given), given, [] if is_exact else [UNEVEN])


def pool(axes: list[Axis], op: str, *, counts_padding: bool = True, **given: Any) -> LayerWork:
    work = LayerWork("pool", given | _geometry(axes) | {"op": op, "dims": len(axes)})
    paddings = work.given["padding"]
    if any(axis.dilation > 1 for axis in axes):
        raise LeftOut("dilated")
    if None in paddings:
        raise LeftOut("unevenly padded")
    if any(2 * padding > axis.kernel for padding, axis in zip(paddings, axes, strict=True)):
        raise LeftOut("padded by over half its kernel")
    if any(axis.start_padding != axis.padding for axis in axes):
        work.changes.append(UNEVEN)
    if op == "avg" and any(paddings) and not counts_padding:
        work.changes.append(COUNTS_PADDING)
    return work


def _geometry(axes: list[Axis]) -> Values:
    names = ("resolution", "kernel", "stride", "padding")
    return {name: tuple(getattr(axis, name) for axis in axes) for name in names}


def linear(data: Shape, out_features: int, *, bias: bool) -> LayerWork:
    sizes = {"rows": prod(data[:-1]), "in_features": data[-1], "out_features": out_features}
    return LayerWork("linear", sizes | {"bias": bias})


def matmul(first: Shape, second: Shape, *, transposed: bool) -> LayerWork:
    """The shapes are those of the product: `transposed` says how the second lies in memory."""
    *batch, m, k = (1, *first) if len(first) == 1 else first
    *other_batch, _, n = (*second, 1) if len(second) == 1 else second
    if prod(other_batch) == 1:  # one matrix for all, so the batch is just more rows
        m *= prod(batch)
        batch = []
    elif [size for size in batch if size > 1] != [size for size in other_batch if size > 1]:
        raise LeftOut("with a broadcast batch")
    sizes = {"batch": prod(batch), "m": m, "n": n, "k": k}
    return LayerWork("matmul", sizes | {"transpose": "b" if transposed else "none"})
