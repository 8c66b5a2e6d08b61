"""An input of an expression or a model. Its values follow from the seed, in any process."""

from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.random import RandomState

from xbench.ops.case import Spec
from xbench.ops.dtypes import is_float
from xbench.ops.values import Array, stored

BLOCK = 1 << 20  # values that are drawn at a time, in float64


class Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    bounds: tuple[float, float] | None = None  # both included

    @property
    def spec(self) -> Spec:
        return Spec(self.name, tuple(self.shape), self.dtype)

    def values(self, seed: int) -> Array:
        """Every value is drawn, as repeats would change the time of a sort or a hash."""
        rng = RandomState([seed, crc32(self.name.encode())])  # the same in every NumPy release
        array = np.empty(self.spec.size, "float32" if self.dtype == "bfloat16" else self.dtype)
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
