"""A convolution's output and gradients, by the checksums of products.py.

A row is all of one group's channels at one position. Folding the channels of a factor leaves a
convolution with one filter for each group, which an FFT computes at any kernel size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy import fft

from xbench.ops import products
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES
from xbench.ops.reference import ALL, Part, slices, sum_over
from xbench.ops.values import Array

# Winograd and FFT convolutions are honest, and round far more than a direct sum does.
# In float32 this allows 1e-4, which still exposes a silent drop to 16 bits or TF32.
TRANSFORM_ROUNDINGS = 800.0


class ConvolutionReference:
    """Images are held as (n, group, channel, y, x), and filters as (group, o, c, i, j)."""

    def __init__(
        self,
        case: Case,
        inputs: list[Array],
        groups: int,
        before: tuple[int, ...],
        output: tuple[int, ...],
    ) -> None:
        self.dtype, self.groups = case.dtype, groups
        self.image = self._grouped(inputs[0])
        self.weight = inputs[1].reshape(groups, -1, *inputs[1].shape[1:])
        self.bias = inputs[2].reshape(groups, -1) if case.bias else None
        self.upstream = self._grouped(inputs[-1]) if case.backward else self.image[:0]
        # The definition: along each axis, output o reads the pixel origins[o] + taps[t].
        self.pixels = [np.arange(n) for n in case.resolution]
        self.taps = [np.arange(k) * d for k, d in zip(case.kernel, case.dilation, strict=True)]
        axes = zip(output, case.stride, before, strict=True)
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
