"""What an operator says that an output must be, and the reference for sums."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from xbench.ops.dtypes import EPSILON, HALVES, is_float
from xbench.ops.values import Array, View

CHUNK = 1 << 16  # elements at a time, so that float64 temporaries stay in the cache

# A sum of random signs is exact in any order while its partial sums are integers that the dtype
# holds: up to 256 in bfloat16. With this many terms, that limit is nine standard deviations away.
EXACT_TERMS = {"bfloat16": 768, "float16": 2048}
# A mean is rounded after its division, so one term shows only among fewer.
EXACT_MEAN_TERMS = {"bfloat16": 64, "float16": 1024}
UNDER_HALF_A_TERM = 0.4
CLAMPED_EXP = 1e-30  # a fast exp bottoms out a little above 0


@dataclass(frozen=True)
class Region:
    """The elements `output.reshape(view)[index]`, and their right values. Every array here
    broadcasts to those elements.

    Integers must be exact. A float may be off by `size` times its dtype's epsilon, for each of
    `roundings` steps and for a sum of `terms` terms, but by no more than `limit`.
    """

    view: tuple[int, ...]
    index: tuple[Any, ...]
    expected: Array
    size: Array | float = 0.0
    roundings: Array | float = 4.0
    terms: Array | int = 0
    limit: Array | float = inf
    slack: Array | float = 0.0  # allowed on top, where frameworks may rightly differ
    worst: bool = False  # chosen for their large errors, so not typical of the output
    notable: float = inf  # an error of this many epsilons is allowed, with a footnote


Regions = Iterator[Region]
Sized = tuple[Array, Array]  # values, and the sizes that their errors are measured against


def exactly(array: Array) -> Array:
    """The array in the type that a reference computes in."""
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def slices(count: int, elements_each: int, chunk: int = CHUNK) -> Iterator[slice]:
    """Ranges of items that cover `count`, with about `chunk` elements in each."""
    step = max(1, chunk // elements_each)
    return (slice(start, start + step) for start in range(0, count, step))


def blocks(view: View) -> Iterator[tuple[slice, slice, slice]]:
    """Indices that cover a view, each with the whole of the middle axis."""
    before, length, after = view
    for rows in slices(before, length * after):
        for columns in slices(after, length, max(CHUNK, 16 * length)):
            yield rows, slice(None), columns


def are_signs(*arrays: Array) -> bool:
    """Whether every value is -1, 0 or 1. The first few usually say no."""
    starts = [array.flat[:64] for array in arrays]
    return all(np.array_equal(x, np.sign(x)) for x in (*starts, *arrays))


def bias_of_equal_terms(terms: int, dtype: str) -> float:
    """Equal terms all round the same way, so their errors add up, and do not average out.

    In 16 bits an allowance for that would let anything pass.
    """
    return 0 if dtype in HALVES else terms / 2


def nonzero_share(terms: int, dtype: str, *, mean: bool = False) -> float:
    """The share of a sum's terms that may be other than 0, for one missing term to show."""
    most_terms = EXACT_MEAN_TERMS if mean else EXACT_TERMS
    return min(1.0, most_terms.get(dtype, terms) / terms)


def summed(
    total: Array,
    squares: Array,
    terms: Array | int,
    dtype: str,
    *,
    signs: bool = False,
    divisor: Array | int = 1,
) -> Region:
    """The reference for an output of sums, given each sum and the sum of its terms' squares.

    With `signs`, every term is -1, 0 or 1.
    """
    if not is_float(dtype):
        return Region(total.shape, (), total)
    size = np.maximum(np.sqrt(squares), np.abs(total))
    region = Region(total.shape, (), total / divisor, size / divisor, terms=terms)
    if not signs:
        return region
    rounding = np.where(divisor == 1, 0, 2 * EPSILON[dtype] * np.abs(total))
    exact = squares <= 1.5 * EXACT_TERMS.get(dtype, inf)
    limit = np.where(exact, (UNDER_HALF_A_TERM + rounding) / divisor, inf)
    return replace(region, terms=squares, limit=limit)


def sum_over(array: Array, subscripts: str, dtype: str, divisor: int = 1) -> Region:
    """The reference for the sums that an einsum such as 'abc->b' takes."""
    axes, kept = subscripts.split("->")
    wide = np.float64 if is_float(dtype) else np.int64
    total = np.einsum(subscripts, array, dtype=wide)
    squares = np.einsum(f"{axes},{axes}->{kept}", array, array, dtype=wide)
    terms = array.size // total.size
    return summed(total, squares, terms, dtype, signs=are_signs(array), divisor=divisor)
