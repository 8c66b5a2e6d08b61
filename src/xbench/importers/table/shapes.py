"""Tables describe every layer in a convolution's columns. This gives each its own parameters."""

from __future__ import annotations

from math import prod
from typing import Any

from xbench.importers import work as frameworks
from xbench.importers.layer import LeftOut, Work
from xbench.importers.table.columns import MARKS
from xbench.importers.table.vocabulary import CONVOLUTION, LayerType
from xbench.importers.work import Shape
from xbench.ops.case import Impossible
from xbench.plan.meaning import WINDOW

Given = dict[str, Any]


def translated(kind: LayerType, cells: Given, is_dp: bool) -> Work:
    """`is_dp` is SCALE-Sim's mark of a depthwise layer, whose filters are for each channel."""
    given, name = _following_marks(cells), kind.operator
    if name in (CONVOLUTION, "conv2d") and (is_dp or cells.get("depthwise")):
        name, channels = "dwconv", given.get("channels", 1)
        if is_dp and given.get("out_channels", 1) != channels:
            given["out_channels"] = given.get("out_channels", 1) * channels
    if name in (CONVOLUTION, "conv2d", "dwconv"):
        return _convolution(name, given, kind.dims)
    if name == "pool":
        given = ({"dims": kind.dims} if kind.dims else {}) | given
        given = ({"output_size": (1,)} if kind.is_global else {}) | given
    elif name == "linear":
        _linear(given)
    elif name in ("norm", "softmax") and "channels" in given and "shape" not in given:
        _image_as_shape(given, channels_last=given.get("op") in (None, "layer", "rms"))
    return Work(name, given)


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
    return frameworks.pool(window, **work.given)


def _following_marks(cells: Given) -> Given:
    given = {name: value for name, value in cells.items() if name not in MARKS}
    padding = given.get("padding", (0,))
    ends = (cells.get("pad_bottom", padding[0]), cells.get("pad_right", padding[-1]))
    if cells.get("transposed") or cells.get("trans_a"):
        raise LeftOut("transposed" if cells.get("transposed") else "first transposed")
    if cells.get("kernel_depth", 1) > 1:
        raise LeftOut("3-D")
    if ends != (padding[0], padding[-1]):
        raise LeftOut("unevenly padded")
    if padding != "same" and len(padding) == 4:  # the sides, in an order that frameworks differ on
        if len(set(padding)) > 1:
            raise LeftOut("with padding for each side")
        given["padding"] = padding[:1]
    given |= {"pass": "backward"} if cells.get("training") else {}
    return given | ({"transpose": "b"} if cells.get("trans_b") else {})


def _convolution(name: str, given: Given, dims: int) -> Work:
    name = frameworks.conv_operator(given) if name == CONVOLUTION else name
    sizes = {key: given[key] for key in WINDOW if isinstance(given.get(key), tuple)}
    if dims == 3 or any(len(size) == 3 for size in sizes.values()):
        raise LeftOut("3-D")
    if dims == 1:
        given |= {k: (int(k != "padding"), *size) for k, size in sizes.items() if len(size) == 1}
    channels, filters = given.get("channels", 1), given.get("out_channels", 1)
    if name == "dwconv" and filters > channels and filters % channels == 0:
        return Work("conv2d", given | {"groups": channels})
    if name == "dwconv" and filters == 1:  # counted for each channel
        given.pop("out_channels", None)
    return Work(name, given)


def _linear(given: Given) -> None:
    renamed = {"m": "rows", "k": "in_features", "n": "out_features", "out_channels": "out_features"}
    for name, own in renamed.items():
        if name in given and own not in given:
            given[own] = given.pop(name)
    if "channels" in given and "in_features" not in given:
        given["in_features"] = given.pop("channels")
        # A kernel as large as the image takes all of it as one row.
        if _plane(given.get("kernel", (1,))) == _plane(given.get("resolution", (1,))):
            given["in_features"] *= prod(_plane(given.pop("kernel", (1,))))
            given.pop("resolution", None)
    if "batch" in given:
        given["rows"] = given.get("rows", 1) * given.pop("batch")


def _image_as_shape(given: Given, channels_last: bool) -> None:
    batch, channels = given.pop("batch", 1), given.pop("channels")
    plane = _plane(given.pop("resolution", ()))
    if given.get("out_channels") == channels:
        del given["out_channels"]
    given["shape"] = (batch, *plane, channels) if channels_last else (batch, channels, *plane)


def _plane(size: Shape) -> Shape:
    return size * 2 if len(size) == 1 else size
