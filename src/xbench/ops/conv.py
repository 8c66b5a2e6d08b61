"""Two-dimensional convolution: dense, grouped and depthwise."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy import fft
from numpy.random import RandomState

from xbench.ops import products, values
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec, by, per_axis
from xbench.ops.dtypes import HALVES
from xbench.ops.params import BIAS, CHANNELS, KERNEL, PADDING, RESOLUTION, STRIDE
from xbench.ops.reference import ALL, Part, slices, sum_over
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
        return ConvolutionReference(case, inputs).parts(output.name, actual)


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


# Winograd and FFT convolutions are honest, and round far more than a direct sum does.
# In float32 this allows 1e-4, which still exposes a silent drop to 16 bits or TF32.
TRANSFORM_ROUNDINGS = 800.0


class ConvolutionReference:
    """Images are held as (n, group, channel, y, x), and filters as (group, o, c, i, j)."""

    def __init__(self, case: Case, inputs: list[Array]) -> None:
        shape = geometry(case)
        groups = shape.groups
        self.dtype, self.groups = case.dtype, groups
        self.image = self._grouped(inputs[0])
        self.weight = inputs[1].reshape(groups, -1, *inputs[1].shape[1:])
        self.bias = inputs[2].reshape(groups, -1) if case.bias else None
        self.upstream = self._grouped(inputs[-1]) if case.backward else self.image[:0]
        # The definition: along each axis, output o reads the pixel origins[o] + taps[t].
        self.pixels = [np.arange(n) for n in case.resolution]
        self.taps = [np.arange(k) * d for k, d in zip(case.kernel, case.dilation, strict=True)]
        axes = zip(shape.output, case.stride, shape.before, strict=True)
        self.origins = [np.arange(n) * stride - padding for n, stride, padding in axes]
        spans = zip(case.resolution, self.origins, self.taps, strict=True)
        # Long enough that nothing wraps round on to the image, or on to itself.
        self.period = tuple(
            _quick_length(max(n - o[0], o[-1] + t[-1] + 1, o[-1] - o[0] + 1, t[-1] + 1))
            for n, o, t in spans
        )

    def parts(self, output: str, actual: Array) -> Iterator[Part]:
        if output == "bias gradient":
            images = self.upstream.reshape(len(self.upstream), len(actual), -1)
            bias = sum_over(images, "abc->b", self.dtype)
            return iter([Part(actual.shape, (ALL,), **bias)])
        if output == "weight gradient":
            return self._weight_gradient(actual.reshape(self.weight.shape))
        method = self._output if output == "output" else self._input_gradient
        return method(self._grouped(actual))

    def _output(self, actual: Array) -> Iterator[Part]:
        fold = products.folding(actual.shape[2])
        filters = np.einsum("gocij,o->gcij", self.weight, fold)
        expected = self._filtered(self.image, self.pixels, filters, np.conj, self.origins)
        if self.bias is not None:
            expected += (self.bias @ fold)[:, None, None]

        def factors(group: int, n: Array, y: Array, x: Array) -> tuple[Array, Array]:
            rows, columns = self.origins[0][y], self.origins[1][x]
            reads = (rows[:, None] + self.taps[0], columns[:, None] + self.taps[1])
            weight = self.weight[group]
            return _patches(self.image[:, group], n, *reads), weight.reshape(len(weight), -1).T

        return self._image_parts(actual, fold, expected, factors, self.bias)

    def _input_gradient(self, actual: Array) -> Iterator[Part]:
        fold = products.folding(actual.shape[2])
        filters = np.einsum("gocij,c->goij", self.weight, fold)
        expected = self._filtered(self.upstream, self.origins, filters, np.asarray, self.pixels)

        def factors(group: int, n: Array, y: Array, x: Array) -> tuple[Array, Array]:
            readers = []  # the output that reads the pixel through each tap, or -1
            for pixel, taps, origins in zip((y, x), self.taps, self.origins, strict=True):
                wanted = pixel[:, None] - taps
                nearest = np.minimum(np.searchsorted(origins, wanted), len(origins) - 1)
                readers.append(np.where(origins[nearest] == wanted, nearest, -1))
            weight = np.moveaxis(self.weight[group], 1, -1).reshape(-1, len(fold))
            return _patches(self.upstream[:, group], n, *readers), weight

        return self._image_parts(actual, fold, expected, factors, None)

    def _image_parts(
        self,
        actual: Array,
        fold: Array,
        expected: Array,
        factors: Callable[[int, Array, Array, Array], tuple[Array, Array]],
        bias: Array | None,
    ) -> Iterator[Part]:
        found = np.einsum("ngcyx,c->ngyx", actual, fold)
        images, groups, rows, columns = products.suspects(found, expected, self.dtype)
        typical = _typical(expected, fold)
        for group in set(groups.tolist()):
            n, y, x = (index[groups == group] for index in (images, rows, columns))
            own_bias = None if bias is None else bias[group]
            fields = products.rows_of(*factors(group, n, y, x), own_bias, self.dtype)
            yield self._lenient(Part(actual.shape, (n, group, ALL, y, x), **fields), typical)

    def _weight_gradient(self, actual: Array) -> Iterator[Part]:
        fold = products.folding(actual.shape[1])
        found = np.einsum("gocij,o->gcij", actual, fold)
        expected = np.zeros_like(found)
        upstream = np.einsum("ngoyx,o->ngyx", self.upstream, fold)
        for groups, channels, batches in self._chunks(self.image):
            spectrum = 0
            for some in batches:
                flow = self._spectrum(upstream[some, groups], self.origins).conj()
                image = self._spectrum(self.image[some, groups, channels], self.pixels)
                spectrum += np.einsum("ngcyx,ngyx->gcyx", image, flow)
            expected[groups, channels] = self._sampled(np.asarray(spectrum), self.taps)
        typical = _typical(expected, fold)
        every_image = np.arange(len(self.image))
        for group, c, i, j in zip(*products.suspects(found, expected, self.dtype), strict=True):
            reads = (self.origins[0] + self.taps[0][i], self.origins[1] + self.taps[1][j])
            pixels = _patches(self.image[:, group, c, None], every_image, *np.atleast_2d(*reads))
            flow = np.moveaxis(self.upstream[:, group], 1, -1).reshape(-1, len(fold))
            fields = products.rows_of(pixels.reshape(1, -1), flow, None, self.dtype)
            yield self._lenient(Part(actual.shape, ([group], ALL, c, i, j), **fields), typical)

    def _lenient(self, part: Part, typical: float) -> Part:
        """A transform spreads its error evenly, also over positions that have few terms."""
        roundings = part.roundings if self.dtype in HALVES else TRANSFORM_ROUNDINGS
        return replace(part, size=np.maximum(part.size, typical), roundings=roundings)

    def _filtered(
        self,
        images: Array,
        places: list[Array],
        filters: Array,
        turned: Callable[[Array], Array],
        wanted: list[Array],
    ) -> Array:
        """Each group's channels, convolved (or with np.conj, correlated) and summed."""
        result = np.zeros((len(images), self.groups, *map(len, wanted)))
        for groups, channels, batches in self._chunks(images):
            response = turned(self._spectrum(filters[groups, channels], self.taps))
            for some in batches:
                spectrum = self._spectrum(images[some, groups, channels], places) * response
                result[some, groups] += self._sampled(spectrum.sum(axis=2), wanted)
        return result

    def _chunks(self, images: Array) -> Iterator[tuple[slice, slice, Iterator[slice]]]:
        """Ranges of groups and of channels, each with the ranges of images to take at a time."""
        plane = self.period[0] * self.period[1]
        for groups in slices(self.groups, images.shape[2] * plane):
            for channels in slices(images.shape[2], plane):
                planes = images[0, groups, channels, 0, 0].size
                yield groups, channels, slices(len(images), planes * plane)

    def _spectrum(self, planes: Array, places: list[Array]) -> Array:
        """The transform of planes whose rows and columns lie at these places, amid zeros."""
        height, width = self.period
        rows = np.zeros((*planes.shape[:-1], width))
        rows[..., places[1] % width] = planes
        spread = np.zeros((*planes.shape[:-2], height, width // 2 + 1), complex)
        spread[..., places[0] % height, :] = fft.rfft(rows)
        return fft.fft(spread, axis=-2)

    def _sampled(self, spectrum: Array, places: list[Array]) -> Array:
        height, width = self.period
        rows = fft.ifft(spectrum, axis=-2)[..., places[0] % height, :]
        return fft.irfft(rows, width)[..., places[1] % width]

    def _grouped(self, images: Array) -> Array:
        return images.reshape(len(images), self.groups, -1, *images.shape[2:])


def _quick_length(least: int) -> int:
    """A length with only small prime factors."""
    unit = 1 << max(0, int(least).bit_length() - 4)
    return next(n * unit for n in (1, 2, 4, 8, 9, 10, 12, 15, 16) if n * unit >= least)


def _typical(checksums: Array, fold: Array) -> float:
    """About the size of an element."""
    return float(np.abs(checksums).mean() / np.linalg.norm(fold))


def _patches(images: Array, n: Array, rows: Array, columns: Array) -> Array:
    """For each n, its image's channels at a grid of rows and columns, with 0 outside it."""
    _, channels, height, width = images.shape
    y, x = rows[:, None, :, None], columns[:, None, None, :]
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    at = (n[:, None, None, None], np.arange(channels)[:, None, None], y % height, x % width)
    return np.where(inside, images[at], 0).reshape(len(n), -1)
