"""How far an output is from its reference, and whether rounding explains that."""

from dataclasses import replace
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from xbench.ops.case import Spec
from xbench.ops.dtypes import EPSILON, HALVES, SMALLEST_NORMAL, is_float, reach
from xbench.ops.reference import Region
from xbench.ops.values import BLOCK, Array

# A long sum that is kept in 16 bits may rightly lose any number of digits, but a check that allowed
# for that could not fail. No value may be off by half its size, and few by an eighth.
MOST_OFF, FAR_OFF, MOST_FAR_SHARE = 0.5, 0.125, 0.01
WORTH_A_NOTE = 0.03
LONG_SUM = 16


class Miss(NamedTuple):
    """One element that is off."""

    share: float = 0.0  # the error, over the size that it is measured against
    text: str = ""


class OutputCheck:
    """One output against the regions of its reference, which are added one at a time."""

    def __init__(self, spec: Spec, actual: Array, extra: float) -> None:
        """`extra` is the relative error that the target's settings allow besides rounding."""
        self.spec, self.actual, self.extra = spec, actual, extra
        self.epsilon = EPSILON.get(spec.dtype, 0.0)
        # Counts of elements: all, those beyond their tolerance, and those beyond FAR_OFF.
        self.checked = self.off = self.far = 0
        self.worst = Miss()  # of the elements beyond their tolerance
        self.drift = Miss()  # the worst element that passes, if it is worth a footnote

    def add(self, region: Region) -> None:
        actual = self.actual.reshape(region.view)[region.index]
        self.checked += actual.size
        if is_float(self.spec.dtype):
            self._add_floats(region, actual)
        else:
            expected = region.expected.astype(np.int64).astype(self.spec.dtype)  # uint8 wraps
            self._count_off(replace(region, expected=expected), actual, actual != expected, 1.0)

    def fault(self) -> str | None:
        if self.off:
            miss = self.worst
        elif self.drift.text and self.far > MOST_FAR_SHARE * self.checked:
            miss = self.drift
        else:
            return None
        count = max(self.off, self.far)
        return f"{miss.text}; {count:,} of {self.checked:,} checked values are off"

    def _add_floats(self, region: Region, actual: Array) -> None:
        error = np.abs(actual.astype(np.float64) - region.expected)
        size = region.size + self._smallest_size()
        # Errors of a sum average out, but for those of inputs that come round again and again.
        roundings = region.roundings + 2 * np.sqrt(region.terms) + region.terms / sqrt(BLOCK)
        share = np.minimum(self.epsilon * roundings + self.extra, MOST_OFF)
        allowed = np.minimum(share * size, region.limit + self.epsilon * self._smallest_size())
        is_off = ~(error <= allowed + region.slack)  # and so is a NaN
        if is_off.any():
            is_off &= np.isfinite(actual) | ~self._may_overflow(region)
            self._count_off(region, actual, is_off, error / size)
        is_long_sum = self.spec.dtype in HALVES and np.max(region.terms) >= LONG_SUM
        if is_long_sum or region.notable < np.inf:
            shares = np.where(np.isfinite(actual), error - region.slack, 0) / size
            self._track_drift(region, actual, shares)

    def _track_drift(self, region: Region, actual: Array, shares: Array) -> None:
        """Where the tolerance is wide, errors within it may still earn a footnote, or add up."""
        if not region.worst:
            self.far += int(np.count_nonzero(shares > FAR_OFF))
        usual = max(WORTH_A_NOTE, np.max(region.roundings) * self.epsilon)
        notable = min(usual, region.notable * self.epsilon)
        if shares.max() > max(notable, self.drift.share):
            self.drift = self._worst_miss(region, actual, shares)

    def _count_off(
        self, region: Region, actual: Array, is_off: Array, shares: Array | float
    ) -> None:
        if count := int(np.count_nonzero(is_off)):
            miss = self._worst_miss(region, actual, np.where(is_off, shares, -1))
            self.worst = max(self.worst, miss) if self.off else miss
            self.off += count

    def _worst_miss(self, region: Region, actual: Array, shares: Array) -> Miss:
        worst = int(np.argmax(shares))

        def at_worst(array: Array) -> Any:
            return np.broadcast_to(array, actual.shape).flat[worst].item()

        axes = np.indices(region.view, sparse=True)
        in_view = [at_worst(np.broadcast_to(axis, region.view)[region.index]) for axis in axes]
        position = np.unravel_index(np.ravel_multi_index(in_view, region.view), self.spec.shape)
        name = f"{self.spec.name} at {list(map(int, position))}" if position else self.spec.name
        form = {"float64": ".16g"}.get(self.spec.dtype, ".7g" if self.epsilon else "d")
        text = f"the {name} is {at_worst(actual):{form}}, not {at_worst(region.expected):{form}}"
        return Miss(at_worst(shares), text)

    def _smallest_size(self) -> float:
        """float16 has subnormal numbers in everyday use. In other types they may be flushed."""
        smallest = SMALLEST_NORMAL[self.spec.dtype]
        return smallest if self.spec.dtype == "float16" else 4 * smallest / self.epsilon

    def _may_overflow(self, region: Region) -> Array:
        partial_sums = np.where(np.asarray(region.terms) > 1, 4 * region.size, 0)
        largest = 1.99 * 2.0 ** (reach(self.spec.dtype) + 1)
        return np.asarray(np.abs(region.expected) + partial_sums >= largest)
