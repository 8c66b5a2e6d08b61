"""How far an output is from its reference, and whether rounding explains that."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import numpy as np

from xbench.ops.case import Spec
from xbench.ops.dtypes import EPSILON, HALVES, SMALLEST_NORMAL, is_float, reach
from xbench.ops.reference import Part
from xbench.ops.values import BLOCK, Array

# A long sum that is kept in 16 bits may rightly lose any number of digits, but a check that allowed
# for that could not fail. No value may be off by half its size, and few by an eighth.
MOST_OFF, FAR_OFF, MOST_FAR_SHARE = 0.5, 0.125, 0.01
WORTH_A_NOTE = 0.03
LONG_SUM = 16


@dataclass(frozen=True)
class Miss:
    """One element that is off."""

    position: tuple[int, ...]
    actual: float
    expected: float
    share: float  # the error, over the size that it is measured against


class ValueCheck:
    """One output against the parts of its reference, which are added one at a time."""

    def __init__(self, spec: Spec, actual: Array, extra: float) -> None:
        """`extra` is the relative error that the target's settings allow besides rounding."""
        self.spec, self.actual = spec, actual
        self.epsilon = EPSILON.get(spec.dtype, 0.0)
        self.extra = extra
        self.checked = self.off = self.far = 0
        self.worst_off: Miss | None = None
        self.worst_drift: Miss | None = None  # among those that pass, but are worth a footnote

    def add(self, part: Part) -> None:
        found = self.actual.reshape(part.view)[part.at]
        self.checked += found.size
        if not is_float(self.spec.dtype):
            expected = part.expected.astype(np.int64).astype(self.spec.dtype)  # uint8 wraps
            if (off := found != expected).any():
                self._count_off(self._miss(part, found, expected, off, 1.0 * off), off)
            return
        error = np.abs(found.astype(np.float64) - part.expected)
        size = part.size + self._smallest_size()
        # Errors of a sum average out, but for those of inputs that come round again and again.
        roundings = part.roundings + 2 * np.sqrt(part.terms) + part.terms / sqrt(BLOCK)
        share = np.minimum(self.epsilon * roundings + self.extra, MOST_OFF)
        allowed = np.minimum(share * size, part.limit + self.epsilon * self._smallest_size())
        off = ~(error <= allowed + part.slack)
        if off.any():
            off &= np.isfinite(found) | ~self._may_overflow(part)
        if off.any():
            self._count_off(self._miss(part, found, part.expected, off, error / size), off)
        long_sum = self.spec.dtype in HALVES and np.max(part.terms) >= LONG_SUM
        if long_sum or part.notable < np.inf:
            shares = np.where(np.isfinite(found), error - part.slack, 0) / size
            self.far += 0 if part.worst else int(np.count_nonzero(shares > FAR_OFF))
            usual = max(WORTH_A_NOTE, np.max(part.roundings) * self.epsilon)
            if shares.max() > max(min(usual, part.notable * self.epsilon), self.drift):
                self.worst_drift = self._miss(part, found, part.expected, shares > 0, shares)

    def fault(self) -> str | None:
        many_far = self.far > MOST_FAR_SHARE * self.checked
        miss = self.worst_off or (self.worst_drift if many_far else None)
        if miss is None:
            return None
        where = f" at [{', '.join(map(str, miss.position))}]" if miss.position else ""
        form = {"float64": ".16g"}.get(self.spec.dtype, ".7g" if self.epsilon else "d")
        said = f"the {self.spec.name}{where} is {miss.actual:{form}}, not {miss.expected:{form}}"
        return f"{said}; {max(self.off, self.far):,} of {self.checked:,} checked values are off"

    @property
    def drift(self) -> float:
        """The largest error as a share of its size, or 0 if that is not worth a footnote."""
        return self.worst_drift.share if self.worst_drift else 0.0

    def _count_off(self, miss: Miss, off: Array) -> None:
        self.off += int(np.count_nonzero(off))
        if self.worst_off is None or miss.share > self.worst_off.share:
            self.worst_off = miss

    def _miss(self, part: Part, found: Array, expected: Array, among: Array, shares: Array) -> Miss:
        worst = np.unravel_index(np.argmax(np.where(among, shares, -1)), found.shape)

        def there(array: Array | float) -> Array:
            return np.asarray(np.broadcast_to(array, found.shape)[worst])

        axes = np.indices(part.view, sparse=True)
        in_view = [there(np.broadcast_to(axis, part.view)[part.at]) for axis in axes]
        position = np.unravel_index(np.ravel_multi_index(in_view, part.view), self.spec.shape)
        actual, wanted, share = (there(array).item() for array in (found, expected, shares))
        return Miss(tuple(map(int, position)), actual, wanted, share)

    def _smallest_size(self) -> float:
        """float16 has subnormal numbers in everyday use. In other types they may be flushed."""
        smallest = SMALLEST_NORMAL[self.spec.dtype]
        return smallest if self.spec.dtype == "float16" else 4 * smallest / self.epsilon

    def _may_overflow(self, part: Part) -> Array:
        partial_sums = 4 * part.size * (np.asarray(part.terms) > 1)
        largest = 1.99 * 2.0 ** (reach(self.spec.dtype) + 1)
        return np.asarray(np.abs(part.expected) + partial_sums >= largest)
