"""Seeded input values: ordinary ones for timing, and awkward ones for the check's probes."""

from collections.abc import Iterator
from math import inf, prod
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from xbench.ops.case import Spec
from xbench.ops.dtypes import EPSILON, SMALLEST_NORMAL, is_float, reach

Array = NDArray[Any]
Probes = Iterator[list[Array]]  # each is a set of operands
View = tuple[int, int, int]  # a tensor's lengths before, along and after one axis

# Large tensors repeat a block, as drawing every value would take longer than the timing.
# Its length is prime, so that no row, plane or channel lines up with another. It is too long
# for a branch predictor to learn: with 16,381 values, max pooling ran a quarter faster.
BLOCK = 262_139


def around(shape: tuple[int, ...], axis: int) -> View:
    """The shape as three axes, with this one in the middle."""
    axis %= len(shape)
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def stored(values: Array, dtype: str) -> Array:
    """The values rounded to the dtype. NumPy has no bfloat16, so float32 holds those."""
    if dtype != "bfloat16":
        return values.astype(dtype)
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)


def repeated(block: Array, spec: Spec) -> Array:
    # np.resize gives a scalar for a shape of no axes.
    return np.resize(stored(block, spec.dtype), spec.size).reshape(spec.shape)


def constant(spec: Spec, value: float) -> Array:
    return repeated(np.full(min(spec.size, BLOCK), value), spec)


def random(spec: Spec, rng: RandomState, low: float = 0.25, high: float = 2.0) -> Array:
    """Floats of either sign with a magnitude from low to high, or integers from 1 to 9."""
    count = min(spec.size, BLOCK)
    if not is_float(spec.dtype):
        return repeated(rng.randint(1, 10, count), spec)
    draws = rng.uniform(-1, 1, count)
    return repeated(np.copysign(low + (high - low) * np.abs(draws), draws), spec)


def scaled(spec: Spec, rng: RandomState, scale: float) -> Array:
    return random(spec, rng, scale / 4, scale * 2)


def small(spec: Spec, rng: RandomState, scale: float) -> Array:
    """Random values around `scale`, or zeros where the dtype has no normal numbers so small."""
    if is_float(spec.dtype) and scale / 2 >= SMALLEST_NORMAL[spec.dtype]:
        return random(spec, rng, scale / 2, scale * 1.5)
    return constant(spec, 0)


def near_one(spec: Spec, rng: RandomState, layers: int) -> Array:
    """Factors that can be applied `layers` times, for a gain of about 2 at most."""
    if not is_float(spec.dtype):
        return constant(spec, 1)
    return random(spec, rng, 2 ** (-1 / layers), 2 ** (1 / layers))


def wide(spec: Spec, rng: RandomState, bits: float = inf, *, zeros: bool = False) -> Array:
    """Values of either sign and every magnitude up to 2^bits, by default the dtype's reach.

    Floats go as far down, and half of them stay within 32 of zero, where functions bend.
    """
    count = min(spec.size, BLOCK)
    bits = min(bits, reach(spec.dtype))
    if spec.dtype == "uint8":
        block = rng.randint(1, 2 ** (int(bits) + 1), count)
    elif is_float(spec.dtype):
        exponents = rng.uniform(-bits, bits, count)
        exponents[1::2] = np.minimum(rng.uniform(-3, 5, count // 2), bits)
        exponents[0] = bits - rng.uniform()  # so that a tensor of any size has a large value
        block = rng.permutation(2.0**exponents) * _either_sign(count, rng)
    else:
        shifts = rng.randint(0, max(int(bits), 1), count) * rng.randint(0, 2, count)
        magnitudes = rng.randint(1, 2 ** int(bits) + 1, count, np.int64) >> shifts
        block = np.maximum(magnitudes, 1) * _either_sign(count, rng)
    if zeros:
        block[rng.randint(0, count, count // 16)] = 0
    return repeated(block, spec)


def extremes(dtype: str) -> Array:
    """A few values in rising order, in pairs of neighbours, from end to end of the dtype."""
    if not is_float(dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array(sorted({low, low + 1, max(low, -1), 0, 1, 2, high - 1, high}))
    powers = 2.0 ** np.array([-reach(dtype), 0, reach(dtype) + 1])
    positive = np.outer(powers, [1, 1 + EPSILON[dtype]]).ravel()
    return np.concatenate([-positive[::-1], [0], positive])


def tied(spec: Spec, rng: RandomState) -> Array:
    """Extreme values, many of them equal, and many as close as the dtype can tell apart."""
    return repeated(rng.choice(extremes(spec.dtype), min(spec.size, BLOCK)), spec)


def signs(spec: Spec, rng: RandomState, share: float = 1.0, view: View | None = None) -> Array:
    """1 or -1 in about this share of the elements, and 0 in the rest. Their sums are exact.

    Both ends of the view's middle axis are never 0, as that is where a loop drops a term.
    """
    block = _either_sign(spec.size, rng)
    if share < 1:
        kept = np.zeros(view or (1, spec.size, 1), np.int8)
        kept.reshape(-1)[rng.randint(0, spec.size, int(share * spec.size))] = 1
        kept[:, [0, -1]] = 1
        block *= kept.reshape(-1)
    return block.astype("float32" if spec.dtype == "bfloat16" else spec.dtype).reshape(spec.shape)


def peaks(view: View, rng: RandomState) -> Array:
    """True at one place in each row. Loops miss the ends, so the first and last rows have those."""
    before, length, after = view
    places = rng.randint(0, length, (before, 1, after))
    places.flat[-1] = 0
    places.flat[0] = length - 1
    return np.asarray(np.arange(length)[:, None] == places)


def _either_sign(count: int, rng: RandomState) -> Array:
    bits = np.unpackbits(np.frombuffer(rng.bytes(count // 8 + 1), np.uint8), count=count)
    return 2 * bits.view(np.int8) - 1
