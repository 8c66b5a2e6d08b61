"""The reference for a convolution and its gradients: checksums by FFT, then the worst in full."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np
from numpy import fft

from xbench.ops import products
from xbench.ops.dtypes import HALVES
from xbench.ops.reference import Regions, slices
from xbench.ops.values import Array

# Winograd and FFT convolutions are honest, and round far more than a direct sum does.
# In float32 this allows 1e-4, which still exposes a silent drop to 16 bits or TF32.
TRANSFORM_ROUNDINGS = 800.0


Places = list[Array]  # the coordinates of a plane's rows, and of its columns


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
        checksums = np.einsum("ngoyx,o->ngyx", actual, fold)
        images, groups, rows, columns = products.suspects(checksums, expected, dtype)
        # A transform spreads its error evenly, also over positions that have few terms.
        typical = np.abs(expected).mean() / np.linalg.norm(fold)
        for group in set(groups.tolist()):
            in_group = groups == group
            n, y, x = images[in_group], rows[in_group], columns[in_group]
            filters = self.filters[group].reshape(len(fold), -1).T
            bias = None if self.bias is None else self.bias[group]
            region = products.rows_of(self._patches(group, n, y, x), filters, bias, dtype)
            index = (n, group, slice(None), y, x)
            size = np.maximum(region.size, typical)
            roundings = 4 if dtype in HALVES else TRANSFORM_ROUNDINGS
            yield replace(region, view=actual.shape, index=index, size=size, roundings=roundings)

    def _patches(self, group: int, images: Array, rows: Array, columns: Array) -> Array:
        """For each of these results, a row of the values that its sum reads."""
        y = self._pixels_read(0, rows)[:, None, :, None]
        x = self._pixels_read(1, columns)[:, None, None, :]
        channels = np.arange(self.images.shape[2])[:, None, None]
        patches = self.images[images[:, None, None, None], group, channels, y, x]
        return np.where((y >= 0) & (x >= 0), patches, 0).reshape(len(images), -1)

    def _pixels_read(self, axis: int, results: Array) -> Array:
        """Along one axis, the pixel that each tap of each result reads, or -1 for none."""
        places = self.places[axis]
        reads = self.wanted[axis][results, None] + self.taps[axis]
        nearest = np.minimum(places.searchsorted(reads), len(places) - 1)
        return np.where(places[nearest] == reads, nearest, -1)

    def _by_fft(self, filters: Array) -> Array:
        """The results for one filter in each group."""
        height, width = map(_fft_length, self.places, self.taps, self.wanted)

        def spectrum(planes: Array, places: Places) -> Array:
            rows = np.zeros((*planes.shape[:-1], width))
            rows[..., places[1] % width] = planes
            spread = np.zeros((*planes.shape[:-2], height, width // 2 + 1), complex)
            spread[..., places[0] % height, :] = fft.rfft(rows)
            return fft.fft(spread, axis=-2)

        count, group_count, channel_count = self.images.shape[:3]
        result = np.zeros((count, group_count, *map(len, self.wanted)))
        group_chunks = slices(group_count, channel_count * height * width)
        for groups, channels in product(group_chunks, slices(channel_count, height * width)):
            response = spectrum(filters[groups, channels], self.taps).conj()
            for chunk in slices(count, prod(response.shape[:2]) * height * width):
                images = spectrum(self.images[chunk, groups, channels], self.places)
                sums = (images * response).sum(axis=2)
                rows = fft.ifft(sums, axis=-2)[..., self.wanted[0] % height, :]
                result[chunk, groups] += fft.irfft(rows, width)[..., self.wanted[1] % width]
        return result


def _fft_length(places: Array, taps: Array, wanted: Array) -> int:
    """Long enough that nothing wraps round on to the image, and with small prime factors."""
    first, last = wanted[0] + taps.min(), wanted[-1] + taps.max()
    least = 1 + int(max(last - places[0], places[-1] - first, np.ptp(places), np.ptp(taps)))
    unit = 1 << max(0, least.bit_length() - 4)
    return next(n * unit for n in (1, 2, 4, 8, 9, 10, 12, 15, 16) if n * unit >= least)
