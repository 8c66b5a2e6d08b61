"""An input of an expression or a model. Its values follow from the seed, in any process."""

from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np
from numpy.random import RandomState

from xbench.ops.case import Spec, by
from xbench.ops.dtypes import is_float
from xbench.ops.values import Array, stored

BLOCK = 1 << 20  # values that are drawn at a time, in float64
# The values of these dtypes are drawn in another, and converted. An object is a string.
DRAWN_AS = {"uint16": "int16", "uint32": "int32", "uint64": "int64", "object": "int64"}


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    dtype: str
    bounds: tuple[float, float] | None = None  # both included
    literal: tuple[float, ...] = ()  # values that were typed, repeated to fill the shape

    @property
    def spec(self) -> Spec:
        return Spec(self.name, self.shape, self.dtype)

    def __str__(self) -> str:
        described = f"{self.name} {by(self.shape) or 'scalar'} {self.dtype}"
        if self.literal:
            return f"{described} [{', '.join(f'{value:.10g}' for value in self.literal[:8])}]"
        if self.bounds is None:
            return described
        low, high = (f"{end:.10g}" for end in self.bounds)
        return f"{described} (all {low})" if low == high else f"{described} ({low}..{high})"

    def values(self, seed: int) -> Array:
        """Every value is drawn, as repeats would change the time of a sort or a hash."""
        if self.dtype in DRAWN_AS:
            drawn = replace(self, dtype=DRAWN_AS[self.dtype]).values(seed)
            return (drawn.astype(str) if self.dtype == "object" else drawn).astype(self.dtype)
        array = np.empty(self.spec.size, "float32" if self.dtype == "bfloat16" else self.dtype)
        if self.literal:
            array[:] = stored(np.resize(self.literal, array.size), self.dtype)
            return array.reshape(self.shape)
        rng = RandomState([seed, crc32(self.name.encode())])  # the same in every NumPy release
        for block in np.split(array, range(BLOCK, array.size, BLOCK)):
            block[:] = stored(self._draw(rng, block.size), self.dtype)
        return array.reshape(self.shape)

    def _draw(self, rng: RandomState, count: int) -> Array:
        def floats() -> Array:
            return rng.uniform(*self.bounds, count) if self.bounds else rng.standard_normal(count)

        if self.dtype == "complex64":
            return floats() + 1j * floats()
        if is_float(self.dtype):
            return floats()
        low, high = self.bounds or integer_bounds(self.dtype)
        return rng.randint(int(low), int(high) + 1, count, np.int64)


def integer_bounds(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
