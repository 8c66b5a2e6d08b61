"""Two-dimensional convolution: dense, grouped and depthwise."""

from dataclasses import replace
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import RandomState

from xbench.ops import products
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec, by
from xbench.ops.correlation import Correlation
from xbench.ops.params import BIAS, CHANNELS, KERNEL, PADDING, RESOLUTION, STRIDE, as_options
from xbench.ops.reference import Regions, sum_over
from xbench.ops.values import Array, Probes


class Geometry(NamedTuple):
    """What an adapter needs to call a convolution."""

    out_channels: int
    groups: int
    before: tuple[int, ...]  # padding above and to the left
    after: tuple[int, ...]
    output: tuple[int, ...]  # height and width


def geometry(case: Case) -> Geometry:
    margins = _margins(case)
    before = after = case.padding
    if case.padding == "same":  # left as a word only where the two sides differ
        before = tuple(margin // 2 for margin in margins)
        after = tuple(margin - margin // 2 for margin in margins)
    padded = map(sum, zip(before, case.resolution, after, strict=True))
    axes = zip(padded, margins, case.stride, strict=True)
    return Geometry(
        out_channels=case.params.get("out_channels", case.channels),
        groups=case.params.get("groups", case.channels),
        before=before,
        after=after,
        output=tuple((length - margin - 1) // stride + 1 for length, margin, stride in axes),
    )


def _margins(case: Case) -> tuple[int, ...]:
    """Along each axis, the distance from the kernel's first tap to its last."""
    return tuple((k - 1) * d for k, d in zip(case.kernel, case.dilation, strict=True))


OUT_CHANNELS = Param(
    "out_channels", "count", "channels", "Channels of the output.", ("channels",), short=">{}"
)
GROUPS = Param(
    "groups", "count", "1", "Groups that the channels are split into.", neutral=1, short=" g{}"
)
DILATION = Param("dilation", "size", "1", "Step between a kernel's taps.", neutral=1, short=" d{}")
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
        case = super().resolve(chosen)
        if case.padding == "same":
            case.implied["padding"] = "same"
        conv = geometry(case)
        if conv.before == conv.after:
            case.params["padding"] = conv.before
        for flag, count in (("channels", case.channels), ("out-channels", conv.out_channels)):
            if count % conv.groups:
                raise Impossible(f"--groups {conv.groups} does not divide --{flag} {count}")
        if min(conv.output) < 1:
            dilated = f" at --dilation {by(case.dilation)}" if max(case.dilation) > 1 else ""
            raise Impossible(
                f"{as_options(case, 'kernel')}{dilated} is larger than "
                f"{as_options(case, 'resolution', 'padding')}; use a smaller kernel or more padding"
            )
        return case

    def forward_operands(self, case: Case) -> list[Spec]:
        conv = geometry(case)
        filters = (conv.out_channels, case.channels // conv.groups, *case.kernel)
        operands = [
            Spec("input", (case.batch, case.channels, *case.resolution), case.dtype, image=True),
            Spec("weight", filters, case.dtype, "weight", conv.groups, image=True),
        ]
        if case.bias:
            operands.append(Spec("bias", (conv.out_channels,), case.dtype, "bias"))
        return operands

    def result(self, case: Case) -> Spec:
        conv = geometry(case)
        lengths = (case.batch, conv.out_channels, *conv.output)
        return Spec("output", lengths, case.dtype, image=True)

    def flops(self, case: Case) -> int:
        return self._flops(case, prod(geometry(case).output) * prod(case.kernel))

    def useful_flops(self, case: Case) -> int:
        return self._flops(case, _taps_inside(case, 0) * _taps_inside(case, 1))

    def _flops(self, case: Case, taps_per_plane: int) -> int:
        conv = geometry(case)
        planes: int = case.batch * conv.out_channels * (case.channels // conv.groups)
        return products.flops(case, planes * taps_per_plane, self.result(case).size)

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        specs = self.operands(case)
        axes = zip(geometry(case).before, case.dilation, case.kernel, strict=True)
        centre = (min(before // dilation, kernel - 1) for before, dilation, kernel in axes)
        filters = np.arange(specs[1].shape[0])
        identity = (filters, filters % specs[1].shape[1], *centre)
        return products.inputs(specs, prod(specs[1].shape[1:]), rng, self.chain(case), identity)

    def probes(self, case: Case, rng: RandomState) -> Probes:
        specs = self.operands(case)
        conv = geometry(case)
        terms = prod(specs[1].shape[1:])
        gradient_terms = max(
            conv.out_channels // conv.groups * prod(case.kernel), case.batch * prod(conv.output)
        )
        views = (None, (conv.out_channels, terms, 1))
        return products.probes(case, specs, rng, terms, gradient_terms, views)

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        """The output and each gradient are correlations of the two other tensors."""
        if output.name == "bias gradient":
            upstream = inputs[-1].reshape(case.batch, output.size, -1)
            yield sum_over(upstream, "abc->b", case.dtype)
            return
        conv = geometry(case)

        def grouped(images: Array) -> Array:
            return images.reshape(len(images), conv.groups, -1, *images.shape[2:])

        # The definition: along each axis, output o reads the pixel origins[o] + taps[t].
        pixels = [np.arange(n) for n in case.resolution]
        taps = [np.arange(k) * d for k, d in zip(case.kernel, case.dilation, strict=True)]
        axes = zip(conv.output, case.stride, conv.before, strict=True)
        origins = [np.arange(n) * stride - padding for n, stride, padding in axes]
        image = grouped(inputs[0])
        weight = inputs[1].reshape(conv.groups, -1, *inputs[1].shape[1:])
        if output.name == "output":
            bias = inputs[2].reshape(conv.groups, -1) if case.bias else None
            sums = Correlation(image, pixels, weight, taps, origins, bias)
            yield from sums.regions(grouped(actual), case.dtype)
            return
        upstream = grouped(inputs[-1])
        if output.name == "input gradient":
            sums = Correlation(upstream, origins, weight.swapaxes(1, 2), [-t for t in taps], pixels)
            yield from sums.regions(grouped(actual), case.dtype)
            return
        sums = Correlation(image.swapaxes(0, 2), pixels, np.moveaxis(upstream, 0, 2), origins, taps)
        # This correlation's images are the input channels, which the weight has on its third axis.
        for region in sums.regions(np.moveaxis(actual.reshape(weight.shape), 2, 0), case.dtype):
            channel, group, filters, y, x = region.index
            yield replace(region, view=weight.shape, index=(group, filters, channel, y, x))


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
    conv = geometry(case)
    stride = case.stride[axis]
    offsets = np.arange(case.kernel[axis]) * case.dilation[axis] - conv.before[axis]
    first_output = np.maximum(0, -(offsets // stride))
    last_output = np.minimum(conv.output[axis] - 1, (case.resolution[axis] - 1 - offsets) // stride)
    return int(np.maximum(0, last_output - first_output + 1).sum())
