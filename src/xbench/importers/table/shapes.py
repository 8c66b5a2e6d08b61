"""Tables describe every layer in a convolution's columns. This gives each its own parameters."""

from __future__ import annotations

from math import prod
from typing import Any

from xbench.importers import work as frameworks
from xbench.importers.layer import LeftOut, Work
from xbench.importers.table.vocabulary import LayerType
from xbench.importers.work import Shape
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


def evenly_padded(work: Work, round_up: bool) -> Work:
    """For a pool in ceil mode, or with an even kernel and 'same' padding."""
    is_even = any(k % 2 == 0 for k in work.given.get("kernel", ()))
    same = is_even and work.given.get("padding") == "same"
    if work.operator != "pool" or not (same or round_up):
        return work
    try:
        case = work.with_values({"padding": (0,)} if same else {}).case()
    except Impossible:  # the plan says why
        return work
    if "stride" not in case.params:
        return work
    axes = zip(case.resolution, case.kernel, case.stride, case.padding, strict=True)
    window = [
        frameworks.axis(n, k, s, 1, None if same else p, None, round_up) for n, k, s, p in axes
    ]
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
