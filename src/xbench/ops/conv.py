"""Two-dimensional convolution: dense, grouped and depthwise."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy import fft
from numpy.random import RandomState

from xbench.ops import products
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec, by
from xbench.ops.dtypes import HALVES
from xbench.ops.params import BIAS, CHANNELS, KERNEL, PADDING, RESOLUTION, STRIDE, spelt
from xbench.ops.reference import ALL, Regions, slices, sum_over
from xbench.ops.values import Array, Probes


class Geometry(NamedTuple):
    """What an adapter needs to call a convolution."""

    out_channels: int
    groups: int
    before: tuple[int, ...]  # padding above and to the left
    after: tuple[int, ...]
    output: tuple[int, ...]  # height and width


def geometry(case: Case) -> Geometry:
    reach = _reach(case)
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


def _reach(case: Case) -> tuple[int, ...]:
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
            case.implied["padding"], reach = "same", _reach(case)
            if all(r % 2 == 0 for r in reach):
                case.params["padding"] = tuple(r // 2 for r in reach)
        shape = geometry(case)
        for flag, count in (("channels", case.channels), ("out-channels", shape.out_channels)):
            if count % shape.groups:
                raise Impossible(f"--groups {shape.groups} does not divide --{flag} {count}")
        if min(shape.output) < 1:
            dilated = f" at --dilation {by(case.dilation)}" if max(case.dilation) > 1 else ""
            raise Impossible(
                f"{spelt(case, 'kernel')}{dilated} is larger than "
                f"{spelt(case, 'resolution', 'padding')}; use a smaller kernel or more padding"
            )
        return case

    def forward_operands(self, case: Case) -> list[Spec]:
        shape = geometry(case)
        filters = (shape.out_channels, case.channels // shape.groups, *case.kernel)
        operands = [
            Spec("input", (case.batch, case.channels, *case.resolution), case.dtype, image=True),
            Spec("weight", filters, case.dtype, "weight", shape.groups, image=True),
        ]
        if case.bias:
            operands.append(Spec("bias", (shape.out_channels,), case.dtype, "bias"))
        return operands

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
        return products.flops(case, planes * taps_per_plane, self.result(case).size)

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        specs = self.operands(case)
        axes = zip(geometry(case).before, case.dilation, case.kernel, strict=True)
        centre = (min(before // dilation, kernel - 1) for before, dilation, kernel in axes)
        filters = np.arange(specs[1].shape[0])
        identity = (filters, filters % specs[1].shape[1], *centre)
        return products.inputs(specs, prod(specs[1].shape[1:]), rng, self.chain(case), identity)

    def probes(self, case: Case, rng: RandomState) -> Probes:
        specs, shape = self.operands(case), geometry(case)
        terms = prod(specs[1].shape[1:])
        gradient_terms = max(
            shape.out_channels // shape.groups * prod(case.kernel), case.batch * prod(shape.output)
        )
        views = (None, (shape.out_channels, terms, 1))
        return products.probes(case, specs, rng, terms, gradient_terms, views)

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        """The output and each gradient are correlations of the two other tensors."""
        if output.name == "bias gradient":
            upstream = inputs[-1].reshape(case.batch, output.size, -1)
            return iter([sum_over(upstream, "abc->b", case.dtype)])
        shape = geometry(case)

        def grouped(images: Array) -> Array:
            return images.reshape(len(images), shape.groups, -1, *images.shape[2:])

        # The definition: along each axis, output o reads the pixel origins[o] + taps[t].
        pixels = [np.arange(n) for n in case.resolution]
        taps = [np.arange(k) * d for k, d in zip(case.kernel, case.dilation, strict=True)]
        axes = zip(shape.output, case.stride, shape.before, strict=True)
        origins = [np.arange(n) * stride - padding for n, stride, padding in axes]
        image = grouped(inputs[0])
        weight = inputs[1].reshape(shape.groups, -1, *inputs[1].shape[1:])
        if output.name == "output":
            bias = inputs[2].reshape(shape.groups, -1) if case.bias else None
            sums = Correlation(image, pixels, weight, taps, origins, bias)
            return sums.regions(grouped(actual), case.dtype)
        upstream = grouped(inputs[-1])
        if output.name == "input gradient":
            sums = Correlation(upstream, origins, weight.swapaxes(1, 2), [-t for t in taps], pixels)
            return sums.regions(grouped(actual), case.dtype)
        sums = Correlation(image.swapaxes(0, 2), pixels, np.moveaxis(upstream, 0, 2), origins, taps)
        # Its images are the weight's input channels, which the weight has on its third axis.
        regions = sums.regions(np.moveaxis(actual.reshape(weight.shape), 2, 0), case.dtype)
        return (replace(p, view=weight.shape, at=(*p.at[1:3], p.at[0], *p.at[3:])) for p in regions)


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


Places = list[Array]  # of a plane's rows, and of its columns


@dataclass
class Correlation:
    """result[n, g, o, p] is the sum over c and q of filters[g, o, c, q] * images[n, g, c, p + q].

    p is one of the `wanted` places, and q one of the `taps`. Outside its `places` an image is 0.
    """

    images: Array
    places: Places
    filters: Array
    taps: Places
    wanted: Places
    bias: Array | None = None

    def regions(self, actual: Array, dtype: str) -> Regions:
        fold = products.folding(actual.shape[2])
        expected = self._by_fft(np.einsum("gocij,o->gcij", self.filters, fold))
        if self.bias is not None:
            expected += (self.bias @ fold)[:, None, None]
        found = np.einsum("ngoyx,o->ngyx", actual, fold)
        images, groups, rows, columns = products.suspects(found, expected, dtype)
        # A transform spreads its error evenly, also over positions that have few terms.
        typical = np.abs(expected).mean() / np.linalg.norm(fold)
        for group in set(groups.tolist()):
            n, y, x = (index[groups == group] for index in (images, rows, columns))
            filters = self.filters[group].reshape(len(fold), -1).T
            bias = None if self.bias is None else self.bias[group]
            region = products.rows_of(self._patches(group, n, y, x), filters, bias, dtype)
            at, size = (n, group, ALL, y, x), np.maximum(region.size, typical)
            roundings = 4 if dtype in HALVES else TRANSFORM_ROUNDINGS
            yield replace(region, view=actual.shape, at=at, size=size, roundings=roundings)

    def _patches(self, group: int, n: Array, *at: Array) -> Array:
        """For each of these results, a row of the values that its sum reads."""
        indices = []
        for axis, index in enumerate(at):
            places, reads = self.places[axis], self.wanted[axis][index, None] + self.taps[axis]
            nearest = np.minimum(places.searchsorted(reads), len(places) - 1)
            indices.append(np.where(places[nearest] == reads, nearest, -1))
        y, x = indices[0][:, None, :, None], indices[1][:, None, None, :]
        channels = np.arange(self.images.shape[2])[:, None, None]
        found = self.images[n[:, None, None, None], group, channels, y, x]
        return np.where((y >= 0) & (x >= 0), found, 0).reshape(len(n), -1)

    def _by_fft(self, filters: Array) -> Array:
        """The results for one filter in each group."""
        height, width = map(_period, self.places, self.taps, self.wanted)

        def spectrum(planes: Array, places: Places) -> Array:
            rows = np.zeros((*planes.shape[:-1], width))
            rows[..., places[1] % width] = planes
            spread = np.zeros((*planes.shape[:-2], height, width // 2 + 1), complex)
            spread[..., places[0] % height, :] = fft.rfft(rows)
            return fft.fft(spread, axis=-2)

        count, group_count, channel_count = self.images.shape[:3]
        result = np.zeros((count, group_count, *map(len, self.wanted)))
        some_groups = slices(group_count, channel_count * height * width)
        for groups, channels in product(some_groups, slices(channel_count, height * width)):
            response = spectrum(filters[groups, channels], self.taps).conj()
            for some in slices(count, prod(response.shape[:2]) * height * width):
                images = spectrum(self.images[some, groups, channels], self.places)
                sums = (images * response).sum(axis=2)
                rows = fft.ifft(sums, axis=-2)[..., self.wanted[0] % height, :]
                result[some, groups] += fft.irfft(rows, width)[..., self.wanted[1] % width]
        return result


def _period(places: Array, taps: Array, wanted: Array) -> int:
    """An FFT's length: nothing wraps round on to the image, and its prime factors are small."""
    first, last = wanted[0] + taps.min(), wanted[-1] + taps.max()
    least = 1 + int(max(last - places[0], places[-1] - first, np.ptp(places), np.ptp(taps)))
    unit = 1 << max(0, least.bit_length() - 4)
    return next(n * unit for n in (1, 2, 4, 8, 9, 10, 12, 15, 16) if n * unit >= least)
