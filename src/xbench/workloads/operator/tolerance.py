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
    """One output against the parts of its reference, which are added one at a time."""

    def __init__(self, spec: Spec, actual: Array, extra: float) -> None:
        """`extra` is the relative error that the target's settings allow besides rounding."""
        self.spec, self.actual, self.extra = spec, actual, extra
        self.epsilon = EPSILON.get(spec.dtype, 0.0)
        self.checked = self.off = self.far = 0
        self.worst = Miss()
        self.drift = Miss()  # the worst of those that pass, if it is worth a footnote

    def add(self, part: Region) -> None:
        found = self.actual.reshape(part.view)[part.at]
        self.checked += found.size
        if not is_float(self.spec.dtype):
            expected = part.expected.astype(np.int64).astype(self.spec.dtype)  # uint8 wraps
            self._count(replace(part, expected=expected), found, found != expected, 1.0)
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
            self._count(part, found, off, error / size)
        long_sum = self.spec.dtype in HALVES and np.max(part.terms) >= LONG_SUM
        if long_sum or part.notable < np.inf:
            shares = np.where(np.isfinite(found), error - part.slack, 0) / size
            self.far += 0 if part.worst else int(np.count_nonzero(shares > FAR_OFF))
            usual = max(WORTH_A_NOTE, np.max(part.roundings) * self.epsilon)
            if shares.max() > max(min(usual, part.notable * self.epsilon), self.drift.share):
                self.drift = self._miss(part, found, shares)

    def fault(self) -> str | None:
        miss = self.worst if self.off else self.drift
        if self.off or (miss.text and self.far > MOST_FAR_SHARE * self.checked):
            count = max(self.off, self.far)
            return f"{miss.text}; {count:,} of {self.checked:,} checked values are off"
        return None

    def _count(self, part: Region, found: Array, off: Array, shares: Array | float) -> None:
        if count := int(np.count_nonzero(off)):
            miss = self._miss(part, found, np.where(off, shares, -1))
            self.worst = max(self.worst, miss) if self.off else miss
            self.off += count

    def _miss(self, part: Region, found: Array, shares: Array) -> Miss:
        def there(array: Array) -> Any:
            return np.broadcast_to(array, found.shape).flat[worst].item()

        worst, axes = int(np.argmax(shares)), np.indices(part.view, sparse=True)
        in_view = [there(np.broadcast_to(axis, part.view)[part.at]) for axis in axes]
        position = np.unravel_index(np.ravel_multi_index(in_view, part.view), self.spec.shape)
        name = f"{self.spec.name} at {list(map(int, position))}" if position else self.spec.name
        form = {"float64": ".16g"}.get(self.spec.dtype, ".7g" if self.epsilon else "d")
        said = f"the {name} is {there(found):{form}}, not {there(part.expected):{form}}"
        return Miss(there(shares), said)

    def _smallest_size(self) -> float:
        """float16 has subnormal numbers in everyday use. In other types they may be flushed."""
        smallest = SMALLEST_NORMAL[self.spec.dtype]
        return smallest if self.spec.dtype == "float16" else 4 * smallest / self.epsilon

    def _may_overflow(self, part: Region) -> Array:
        partial_sums = 4 * part.size * (np.asarray(part.terms) > 1)
        largest = 1.99 * 2.0 ** (reach(self.spec.dtype) + 1)
        return np.asarray(np.abs(part.expected) + partial_sums >= largest)
