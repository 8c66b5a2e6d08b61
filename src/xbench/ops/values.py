"""Seeded input values, and the error that honest arithmetic on them may show."""

from math import sqrt
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from xbench.ops.case import Spec
from xbench.ops.dtypes import EPSILON, is_float

Array = NDArray[Any]
Positions = tuple[Array, ...]  # one array of indices for each axis

# Large tensors repeat a block, as drawing every value would take longer than the timing.
# Its length is prime, so that no row, plane or channel lines up with another.
BLOCK = 16_381

# A wrong result differs by about the size of its terms. An allowance near that could not fail.
LARGEST_ALLOWANCE = 0.125


def stored(values: Array, dtype: str) -> Array:
    """The values rounded to the dtype. NumPy has no bfloat16, so float32 holds those."""
    if dtype != "bfloat16":
        return values.astype(dtype)
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)


def repeated(block: Array, spec: Spec) -> Array:
    return np.resize(stored(block, spec.dtype), spec.shape)


def random(spec: Spec, rng: RandomState, low: float = 0.25, high: float = 2.0) -> Array:
    """Floats of either sign with a magnitude from low to high, or integers from 1 to 9."""
    count = min(spec.size, BLOCK)
    if not is_float(spec.dtype):
        return repeated(rng.randint(1, 10, count), spec)
    draws = rng.uniform(-1, 1, count)
    return repeated(np.copysign(low + (high - low) * np.abs(draws), draws), spec)


def sum_of(terms: Array, dtype: str, slack: float = 4.0) -> tuple[Array, Array]:
    """Each row's sum, and how far from it a sum made in `dtype`, in any order, may land."""
    total = terms.sum(axis=1)
    if not is_float(dtype):
        return total, np.zeros_like(total)
    roundings = slack + 2 * sqrt(terms.shape[1])
    share = min(EPSILON[dtype] * roundings, LARGEST_ALLOWANCE)
    size = np.maximum(np.sqrt(np.square(terms).sum(axis=1)), np.abs(total))
    return total, share * size


def gather(array: Array, *indices: Array) -> tuple[Array, Array]:
    """The array at broadcast indices as float64, 0 outside it, and which indices were inside."""
    inside = np.ones((), bool)
    clipped = []
    for index, length in zip(indices, array.shape, strict=True):
        inside = inside & (index >= 0) & (index < length)
        clipped.append(np.clip(index, 0, length - 1))
    return np.where(inside, array[tuple(clipped)].astype(np.float64), 0.0), inside


def rows(array: Array) -> Array:
    """One row for each checked position."""
    return array.reshape(len(array), -1)
