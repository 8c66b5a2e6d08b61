"""Two-dimensional convolution: dense, grouped and depthwise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod, sqrt
from typing import Any, ClassVar

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import (
    BATCH,
    BIAS,
    CHANNELS,
    DEPTH,
    DTYPE,
    KERNEL,
    PADDING,
    PASS,
    RESOLUTION,
    STRIDE,
    Case,
    Impossible,
    Param,
    Spec,
    by,
    per_axis,
)
from xbench.ops.dtypes import HALVES, SMALLEST_NORMAL, is_float
from xbench.ops.values import Array, Positions, gather, rows

# Winograd and FFT convolutions are honest, and round far more than a direct sum does.
# In float32 this allows 1e-4, which still exposes a silent drop to 16 bits or TF32.
TRANSFORM_SLACK = 800.0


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

    def terms(self, case: Case, output: str) -> int:
        shape = geometry(case)
        if output in ("weight gradient", "bias gradient"):
            return int(case.batch * prod(shape.output))
        return int(max(case.channels, shape.out_channels) // shape.groups * prod(case.kernel))

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        # Sums of ordinary values would overflow float16.
        specs = self.operands(case)
        arrays = [values.random(spec, rng) for spec in specs]
        scale = 1 / sqrt(prod(specs[1].shape[1:]))
        arrays[1] = values.random(specs[1], rng, scale / 4, scale * 2)
        yield arrays

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        arrays = next(self.probes(case, rng))
        layers = self.chain(case)
        if layers > 1:
            specs = self.operands(case)
            arrays[1] = _steady_weight(case, specs[1], layers, rng)
            if case.bias:
                arrays[2] = _small(specs[2], 1 / layers, rng)
        return arrays

    def reference(
        self, case: Case, inputs: list[Array], output: str, at: Positions
    ) -> tuple[Array, Array]:
        terms = _TERMS[output](case, inputs, [index.reshape(-1, 1, 1, 1) for index in at])
        total, allowed = values.sum_of(
            terms, case.dtype, 4.0 if case.dtype in HALVES else TRANSFORM_SLACK
        )
        # A transform spreads its error evenly, also over positions that have few terms.
        return total, np.maximum(allowed, allowed.mean())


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


def _small(spec: Spec, scale: float, rng: RandomState) -> Array:
    """Random values around `scale`, or zeros where the dtype has no normal numbers so small."""
    if is_float(spec.dtype) and scale / 2 >= SMALLEST_NORMAL[spec.dtype]:
        return values.random(spec, rng, scale / 2, scale * 1.5)
    return values.repeated(np.zeros(1), spec)


def _steady_weight(case: Case, spec: Spec, layers: int, rng: RandomState) -> Array:
    """A filter that can be applied `layers` times: the identity plus a little noise.

    The noise moves the gain at any frequency by about 1/layers, so the whole run's gain stays
    within a small factor of 1. The probes check the taps with weights of full size.
    """
    weight = _small(spec, 0.5 / layers / sqrt(prod(spec.shape[1:])), rng)
    centre = [
        min(before // dilation, kernel - 1)
        for before, dilation, kernel in zip(
            geometry(case).before, case.dilation, case.kernel, strict=True
        )
    ]
    filters = np.arange(spec.shape[0])
    weight[filters, filters % spec.shape[1], centre[0], centre[1]] = 1
    return weight


def _read_at(case: Case, axis: int, output: Array, tap: Array) -> Array:
    """The definition: the input index that an output reads through a tap."""
    index: Array = output * case.stride[axis] + tap * case.dilation[axis]
    return index - geometry(case).before[axis]


def _output_terms(case: Case, inputs: list[Array], at: list[Array]) -> Array:
    image, weight = inputs[:2]
    n, o, y, x = at
    _, c, i, j = np.ogrid[:1, : weight.shape[1], : weight.shape[2], : weight.shape[3]]
    channel = o // (len(weight) // geometry(case).groups) * weight.shape[1] + c
    pixels, _ = gather(image, n, channel, _read_at(case, 0, y, i), _read_at(case, 1, x, j))
    terms = rows(pixels * weight[o.ravel()])
    return np.hstack([terms, rows(inputs[2][o])]) if case.bias else terms


def _input_gradient_terms(case: Case, inputs: list[Array], at: list[Array]) -> Array:
    weight, upstream = inputs[1], inputs[-1]
    n, channel, y, x = at
    filters = len(weight) // geometry(case).groups
    _, f, i, j = np.ogrid[:1, :filters, : weight.shape[2], : weight.shape[3]]
    o = channel // weight.shape[1] * filters + f
    readers = []  # the output that reads this pixel through each tap, or -1
    for axis, (pixel, tap) in enumerate(((y, i), (x, j))):
        output, rest = np.divmod(pixel - _read_at(case, axis, 0 * tap, tap), case.stride[axis])
        readers.append(np.where(rest == 0, output, -1))
    return rows(gather(upstream, n, o, *readers)[0] * weight[o, channel % weight.shape[1], i, j])


def _weight_gradient_terms(case: Case, inputs: list[Array], at: list[Array]) -> Array:
    image, weight, upstream = inputs[0], inputs[1], inputs[-1]
    o, c, i, j = at
    _, n, y, x = np.ogrid[:1, : len(image), : upstream.shape[2], : upstream.shape[3]]
    channel = o // (len(weight) // geometry(case).groups) * weight.shape[1] + c
    pixels, _ = gather(image, n, channel, _read_at(case, 0, y, i), _read_at(case, 1, x, j))
    return rows(pixels * upstream.swapaxes(0, 1)[o.ravel()])


def _bias_gradient_terms(case: Case, inputs: list[Array], at: list[Array]) -> Array:
    return rows(inputs[-1].swapaxes(0, 1)[at[0].ravel()]).astype(np.float64)


_TERMS = {
    "output": _output_terms,
    "input gradient": _input_gradient_terms,
    "weight gradient": _weight_gradient_terms,
    "bias gradient": _bias_gradient_terms,
}
