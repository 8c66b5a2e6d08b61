"""Probes and the reference for sums of products, which convolutions and matmuls share.

A full reference would cost as much as the layer, in float64. So each row of the output is folded
into a checksum with random weights, and by linearity the right checksum costs one row's work
(Freivalds' method). The rows whose checksums are farthest off are then computed in full, and only
those decide. Every element takes region, and no tolerance is needed for a checksum.
"""

from dataclasses import replace
from math import log2, sqrt
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import is_float, reach
from xbench.ops.reference import Region, are_signs, exactly, nonzero_share, slices, summed
from xbench.ops.values import Array, Probes, View

WORST_ROWS, OTHER_ROWS = 8, 4


def flops(case: Case, multiplications: int, outputs: int) -> int:
    total = 2 * multiplications * (3 if case.backward else 1)
    if case.params.get("bias"):
        total += outputs * (2 if case.backward else 1)
    return total


def inputs(
    specs: list[Spec], terms: int, rng: RandomState, layers: int = 1, identity: tuple[Any, ...] = ()
) -> list[Array]:
    """The second factor is scaled as a layer's weights are, so that sums stay near 1.

    In a chain of layers it has ones at the index `identity`, and elsewhere noise that moves the
    gain in any direction by about 1/layers.
    """
    scales = [1.0] * len(specs)
    scales[1] = 1 / sqrt(terms)
    arrays = [values.scaled(spec, rng, scale) for spec, scale in zip(specs, scales, strict=True)]
    if layers > 1:
        arrays[1] = values.small(specs[1], rng, 0.5 / layers / sqrt(terms))
        arrays[1][identity] = 1
        if any(spec.role == "bias" for spec in specs):
            arrays[2] = values.small(specs[2], rng, 1 / layers)
    return arrays


def probes(
    case: Case,
    specs: list[Spec],
    rng: RandomState,
    terms: int,
    gradient_terms: int,
    views: tuple[View | None, View],
) -> Probes:
    """`specs` are two factors, then any bias and upstream gradient. `views` show the sum's axis."""
    if not is_float(case.dtype):
        yield from _integer_probes(specs, rng, terms)
        return
    # Sums of signs are exact. Where they would be too long for that, each factor in turn is sparse.
    share = nonzero_share(terms, case.dtype)
    sparse_factors = (1, 0) if share < 1 else (1,)
    for sparse in sparse_factors:
        shares = [1.0] * len(specs)
        shares[sparse] = share
        if case.backward:
            shares[-1] = nonzero_share(gradient_terms, case.dtype)
        yield [
            values.signs(spec, rng, shares[n], views[n] if n == sparse else None)
            for n, spec in enumerate(specs)
        ]
    large = 2.0 ** (reach(case.dtype) * 0.4)
    slight = 2.0 ** -(reach(case.dtype) // 16)
    scales = [large * slight] * len(specs)  # a bias is as large as the sums
    scales[:2] = large, slight / sqrt(terms)
    if case.backward:
        scales[-1] = 1 / sqrt(large)
    yield [values.scaled(spec, rng, scale) for spec, scale in zip(specs, scales, strict=True)]


def _integer_probes(specs: list[Spec], rng: RandomState, terms: int) -> Probes:
    """Each factor in turn is as large as the sums allow."""
    most_bits = max(reach(specs[0].dtype) - log2(terms + 1) - 2, 7)

    def with_large(factor: int) -> list[Array]:
        return [values.wide(x, rng, most_bits if n == factor else 2) for n, x in enumerate(specs)]

    yield with_large(0)
    yield list(map(np.abs, with_large(1)))  # of one sign, the sum outgrows a float's digits


def folding(count: int) -> Array:
    """A checksum's weights. They are odd, so that no error vanishes modulo 256."""
    rng = RandomState(count)
    return np.copysign(2 * rng.randint(64, 128, count) + 1, rng.uniform(-1, 1, count))


def suspects(actual: Array, expected: Array, dtype: str) -> tuple[Array, ...]:
    """Indices of the checksums that are farthest off, and of a few from end to end."""
    gap = np.rint(actual - expected) % 256 if dtype == "uint8" else np.abs(actual - expected)
    count = min(WORST_ROWS, gap.size)
    worst = np.argpartition(gap, -count, axis=None)[-count:]  # NaN sorts last
    others = np.linspace(0, gap.size - 1, OTHER_ROWS).astype(int)
    return np.unravel_index(sorted({*worst, *others}), gap.shape)


def rows_of(left: Array, right: Array, bias: Array | None, dtype: str) -> Region:
    """The reference for `left @ right + bias`, where `left` has few rows."""
    left = exactly(left)
    total, squares = np.zeros((2, len(left), right.shape[1]), left.dtype)
    for columns in slices(right.shape[1], len(right), 1 << 20):
        tile = exactly(right[:, columns])
        total[:, columns] = left @ tile
        squares[:, columns] = np.square(left) @ np.square(tile)
    signs = are_signs(left, right)
    if bias is not None:
        total = total + exactly(bias)
        squares = squares + np.square(exactly(bias))
        signs = signs and are_signs(bias)
    return replace(summed(total, squares, len(right), dtype, signs=signs), worst=True)
