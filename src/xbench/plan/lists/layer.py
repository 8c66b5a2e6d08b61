"""What the readers share: one listed layer, as a sweep of one case."""

from __future__ import annotations

from collections import Counter
from typing import Any

from xbench.errors import UsageError
from xbench.plan.sweeps import Listing, Sweep, params_of
from xbench.plan.values import MOST_CASES

# A list describes a network, so the command line's convenient defaults do not apply.
DEFAULTS: dict[str, Any] = {
    "batch": 1,
    "stride": (1,),
    "padding": (0,),
    "dilation": (1,),
    "groups": 1,
    "depth": 1,
    "bias": False,
    "pass": "forward",
}
UNEVEN = "uneven padding made even, with the same output size"


def layer(operator: str, given: dict[str, Any], listing: Listing) -> Sweep:
    params = params_of(operator)
    unused = {"batch"} if {"size", "shape"} & set(given) else set()
    defaults = {name: value for name, value in DEFAULTS.items() if name not in unused}
    chosen = {name: [value] for name, value in (defaults | given).items() if name in params}
    return Sweep(operator, chosen, listing)


def convolution(given: dict[str, Any]) -> str:
    """The operator for a convolution: depthwise when its groups say so."""
    channels = given.get("channels")
    depthwise = 1 < given.get("groups", 1) == channels == given.get("out_channels", channels)
    return "dwconv" if depthwise else "conv2d"


def even_padding(size: int, reach: int, stride: int, before: int, output: int) -> int | None:
    """The padding for both sides that gives this output, as near `before` as can be."""
    for padding in (before, before + 1, before - 1):
        if padding >= 0 and (size + 2 * padding - reach - 1) // stride + 1 == output:
            return padding
    return None


def conv_padding(
    given: dict[str, Any], before: tuple[int, ...], output: tuple[int, ...]
) -> tuple[Any, bool] | None:
    """A convolution's padding as xbench writes it, and whether that is exact."""
    reach = [(k - 1) * d for k, d in zip(given["kernel"], given["dilation"], strict=True)]
    axes = list(zip(given["resolution"], reach, given["stride"], before, output, strict=True))
    even = tuple(even_padding(*axis) for axis in axes)
    if even == before:
        return even, True
    if all(o == (n - 1) // s + 1 for n, _, s, _, o in axes) and None in even:
        return "same", before == tuple(r // 2 for r in reach)
    return None if None in even else (even, False)


def refuse_if_many(count: int, name: str) -> None:
    if count > MOST_CASES:
        raise UsageError(f"{name} lists over {MOST_CASES:,} cases, which is the most; split it")


def tally(what: str, counts: Counter[str]) -> list[str]:
    """A notice such as 'left out: 3 Gemm, 1 Flatten', if there is anything to say."""
    items = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    return [f"{what}: {items}"] if counts else []
