"""Two-dimensional convolution: dense, grouped and depthwise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.random import RandomState

from xbench.ops import products, values
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec, by, per_axis
from xbench.ops.conv_reference import ConvolutionReference
from xbench.ops.params import BIAS, CHANNELS, KERNEL, PADDING, RESOLUTION, STRIDE
from xbench.ops.reference import Part
from xbench.ops.values import Array


@dataclass(frozen=True)
class Geometry:
    """What an adapter needs to call a convolution."""

    out_channels: int
    groups: int
    before: tuple[int, ...]  # padding above and to the left
    after: tuple[int, ...]
    output: tuple[int, ...]  # height and width


def geometry(case: Case) -> Geometry:
    reach = _reach(case.kernel, case.dilation)
    before = after = case.padding
    if case.padding == "same":  # left as a word only where the two sides differ
        before, after = tuple(r // 2 for r in reach), tuple(r - r // 2 for r in reach)
    axes = zip(case.resolution, before, after, reach, case.stride, strict=True)
    return Geometry(
        out_channels=case.params.get("out_channels", case.channels),
        groups=case.params.get("groups", case.channels),
        before=before,
        after=after,
        output=tuple((n + b + a - r - 1) // s + 1 for n, b, a, r, s in axes),
    )


def _reach(kernel: tuple[int, ...], dilation: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((k - 1) * d for k, d in zip(kernel, dilation, strict=True))


OUT_CHANNELS = Param(
    "out_channels",
    "count",
    "channels",
    "Channels of the output.",
    ("channels",),
    columns=(
        *("cout", "co", "oc", "outc", "outch", "outchannel", "outputchannels", "channelsout"),
        *("filters", "numfilter", "numfilters"),
    ),
    short=">{}",
)
GROUPS = Param(
    "groups",
    "count",
    "1",
    "Groups that the channels are split into.",
    neutral=1,
    columns=("g", "group", "numgroups"),
    short=" g{}",
)
DILATION = Param(
    "dilation",
    "size",
    "1",
    "Step between a kernel's taps.",
    neutral=1,
    columns=("dilations",),
    short=" d{}",
)
WINDOW = (STRIDE, PADDING, DILATION, BIAS)


class Conv2d(Operator):
    params: ClassVar[tuple[Param, ...]] = (
        BATCH,
        CHANNELS,
        OUT_CHANNELS,
        GROUPS,
        replace(RESOLUTION, default="28,56"),
        KERNEL,
        *WINDOW,
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--kernel 3 --channels 32..256:x2", "--groups 1,4 --stride 2 --pass backward")
    family = "convolution"

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params, implied = dict(chosen), {}
        for name in ("resolution", "kernel", "stride", "dilation"):
            params[name] = per_axis(name, params[name], 2)
        if params["padding"] == "same":
            implied["padding"] = "same"
            reach = _reach(params["kernel"], params["dilation"])
            if all(r % 2 == 0 for r in reach):
                params["padding"] = tuple(r // 2 for r in reach)
        else:
            params["padding"] = per_axis("padding", params["padding"], 2)
        if params.get("out_channels") == "channels":
            implied["out_channels"], params["out_channels"] = "= channels", params["channels"]
        case = Case(self.name, params, implied)
        shape = geometry(case)
        for flag, count in (("channels", case.channels), ("out-channels", shape.out_channels)):
            if count % shape.groups:
                raise Impossible(f"--groups {shape.groups} does not divide --{flag} {count}")
        if min(shape.output) < 1:
            dilated = f" at --dilation {by(case.dilation)}" if max(case.dilation) > 1 else ""
            raise Impossible(
                f"--kernel {KERNEL.written(case.kernel)}{dilated} is larger than --resolution "
                f"{KERNEL.written(case.resolution)} with --padding {KERNEL.written(case.padding)}; "
                "use a smaller kernel or more padding"
            )
        return case

    def forward_operands(self, case: Case) -> list[Spec]:
        shape = geometry(case)
        filters = (shape.out_channels, case.channels // shape.groups, *case.kernel)
        return [
            Spec("input", (case.batch, case.channels, *case.resolution), case.dtype, image=True),
            Spec("weight", filters, case.dtype, "weight", shape.groups, image=True),
            *([Spec("bias", (shape.out_channels,), case.dtype, "bias")] if case.bias else []),
        ]

    def result(self, case: Case) -> Spec:
        shape = geometry(case)
        lengths = (case.batch, shape.out_channels, *shape.output)
        return Spec("output", lengths, case.dtype, image=True)

    def flops(self, case: Case) -> int:
        return self._flops(case, prod(geometry(case).output) * prod(case.kernel))

    def useful_flops(self, case: Case) -> int:
        return self._flops(case, _taps_inside(case, 0) * _taps_inside(case, 1))

    def _flops(self, case: Case, taps_per_plane: int) -> int:
        shape = geometry(case)
        planes: int = case.batch * shape.out_channels * (case.channels // shape.groups)
        products = 2 * planes * taps_per_plane * (3 if case.backward else 1)
        return products + self.result(case).size * int(case.bias) * (2 if case.backward else 1)

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        specs, layers = self.operands(case), self.chain(case)
        terms = prod(specs[1].shape[1:])
        arrays = products.ordinary(specs, terms, rng)
        if layers > 1:
            arrays[1] = products.steady(specs[1], terms, layers, rng)
            axes = zip(geometry(case).before, case.dilation, case.kernel, strict=True)
            y, x = (min(before // dilation, kernel - 1) for before, dilation, kernel in axes)
            filters = np.arange(specs[1].shape[0])
            arrays[1][filters, filters % specs[1].shape[1], y, x] = 1
            if case.bias:
                arrays[2] = values.small(specs[2], rng, 1 / layers)
        return arrays

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        specs, shape = self.operands(case), geometry(case)
        terms = prod(specs[1].shape[1:])
        gradient_terms = max(
            shape.out_channels // shape.groups * prod(case.kernel), case.batch * prod(shape.output)
        )
        views = (None, (shape.out_channels, terms, 1))
        return products.probes(case, specs, rng, terms, gradient_terms, views)

    def reference(
        self, case: Case, inputs: list[Array], output: Spec, actual: Array
    ) -> Iterator[Part]:
        shape = geometry(case)
        convolution = ConvolutionReference(case, inputs, shape.groups, shape.before, shape.output)
        return convolution.parts(output.name, actual)


class Dwconv(Conv2d):
    params = (
        BATCH,
        replace(CHANNELS, cuda_default="256"),
        replace(RESOLUTION, default="16,32"),
        replace(KERNEL, default="7,17,27"),
        *WINDOW,
        replace(DEPTH, default="12"),
        DTYPE,
        PASS,
    )
    examples = ("--kernel 7,17,27", "--kernel 3..15:2 --resolution 32 --explain")
    layout_matters = True


def _taps_inside(case: Case, axis: int) -> int:
    """Along one axis: the pairs of an output and a tap that read the image, not its padding."""
    shape = geometry(case)
    stride, last = case.stride[axis], shape.output[axis] - 1
    offsets = np.arange(case.kernel[axis]) * case.dilation[axis] - shape.before[axis]
    first_output = np.maximum(0, -(offsets // stride))
    last_output = np.minimum(last, (case.resolution[axis] - 1 - offsets) // stride)
    return int(np.maximum(0, last_output - first_output + 1).sum())
