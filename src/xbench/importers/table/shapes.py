"""Tables describe every layer in a convolution's columns. This gives each its own parameters."""

from __future__ import annotations

from math import prod
from typing import Any

from xbench.importers import work as frameworks
from xbench.importers.layer import LeftOut, Work
from xbench.importers.table.vocabulary import LayerType
from xbench.importers.work import Shape, SlidingWindow
from xbench.ops.case import Impossible

SIZES = ("resolution", "kernel", "stride", "dilation", "padding")


def translated(work: Work, kind: LayerType) -> Work:
    given = dict(work.given)
    if work.operator in ("conv2d", "dwconv"):
        return _convolution(work.operator, given, kind.dims)
    if work.operator == "pool":
        _pool(given, kind)
    elif work.operator == "linear":
        _linear(given)
    elif work.operator in ("norm", "softmax") and "channels" in given and "shape" not in given:
        _image_as_shape(given, channels_last=given.get("op") in (None, "layer", "rms"))
    return Work(work.operator, given)


def rounded_up(work: Work) -> Work:
    """A pool in ceil mode, whose last window may hang over the edge."""
    try:
        case = work.case()
    except Impossible:  # the plan says why
        return work
    if work.operator != "pool" or "stride" not in case.params:
        return work
    output = []
    for n, k, s, p in zip(case.resolution, case.kernel, case.stride, case.padding, strict=True):
        output.append(min(-(-(n + 2 * p - k) // s), (n + p - 1) // s) + 1)
    ones = (1,) * case.dims
    window = SlidingWindow(
        case.resolution, case.kernel, case.stride, ones, case.padding, tuple(output)
    )
    return frameworks.pool(case.op, window, **{k: v for k, v in work.given.items() if k != "op"})


def _convolution(operator: str, given: dict[str, Any], dims: int) -> Work:
    _padding_from_sides(given)
    sizes = {name: given[name] for name in SIZES if isinstance(given.get(name), tuple)}
    if dims == 3 or any(len(size) == 3 for size in sizes.values()):
        raise LeftOut("3-D")
    if dims == 1:
        given |= {k: (int(k != "padding"), *size) for k, size in sizes.items() if len(size) == 1}
    channels, filters = given.get("channels", 1), given.get("out_channels", 1)
    if operator == "dwconv" and filters > channels and filters % channels == 0:
        return Work("conv2d", given | {"groups": channels})
    if operator == "dwconv" and filters == 1:  # counted for each channel
        given.pop("out_channels", None)
    return Work(operator, given)


def _pool(given: dict[str, Any], kind: LayerType) -> None:
    _padding_from_sides(given)
    if kind.dims:
        given.setdefault("dims", kind.dims)
    if kind.is_global:
        given.setdefault("output_size", (1,))
    kernel, padding = given.get("kernel", (1,)), given.get("padding")
    if padding != "same" or all(k % 2 for k in kernel):
        return
    # As TensorFlow means it, windows that tile the image need no padding.
    lengths = (given.get("resolution", (1,)), kernel, given.get("stride", (1,)))
    axes = zip(*(size * (3 if len(size) == 1 else 1) for size in lengths), strict=False)
    if any((n - 1) // s * s + k > n for n, k, s in axes):
        raise LeftOut("unevenly padded")
    given["padding"] = (0,)


def _padding_from_sides(given: dict[str, Any]) -> None:
    """Four numbers are the sides, in an order that differs between frameworks."""
    padding = given.get("padding")
    if isinstance(padding, tuple) and len(padding) == 4:
        if len(set(padding)) > 1:
            raise LeftOut("with padding for each side")
        given["padding"] = padding[:1]


def _linear(given: dict[str, Any]) -> None:
    renamed = {"m": "rows", "k": "in_features", "n": "out_features", "out_channels": "out_features"}
    for name, own in renamed.items():
        if name in given and own not in given:
            given[own] = given.pop(name)
    if "channels" in given and "in_features" not in given:
        # A kernel as large as the image takes all of it as one row.
        flattens = _plane(given, "kernel") == _plane(given, "resolution")
        given["in_features"] = given.pop("channels")
        if flattens:
            given["in_features"] *= prod(_plane(given, "kernel"))
            given.pop("kernel", None)
            given.pop("resolution", None)
    if "batch" in given:
        given["rows"] = given.get("rows", 1) * given.pop("batch")


def _image_as_shape(given: dict[str, Any], channels_last: bool) -> None:
    batch, channels = given.pop("batch", 1), given.pop("channels")
    plane = _plane(given, "resolution") if "resolution" in given else ()
    given.pop("resolution", None)
    if given.get("out_channels") == channels:
        del given["out_channels"]
    given["shape"] = (batch, *plane, channels) if channels_last else (batch, channels, *plane)


def _plane(given: dict[str, Any], name: str) -> Shape:
    size: Shape = given.get(name, (1,))
    return size * 2 if len(size) == 1 else size
