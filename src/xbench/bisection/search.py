"""Halve a range of releases. Nothing here installs or times anything."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil, log, log2
from typing import NamedTuple

from xbench.analysis import stats
from xbench.results.document import Interval


class ReleaseChange(NamedTuple):
    """Two releases that were timed side by side."""

    old: str
    new: str
    old_time: Interval
    new_time: Interval
    ratio: Interval  # the new time over the old

    @property
    def verdict(self) -> str:
        return stats.verdict(self.ratio)

    @property
    def is_clear(self) -> bool:
        return self.verdict in ("faster", "slower")


class Step(NamedTuple):
    """A range's two halves, from one run of its ends and its middle."""

    first: ReleaseChange
    second: ReleaseChange


class Unusable(Exception):
    """The middle release gives no time. The message says why."""


# Times the old, the middle and the new release; the flag asks for a longer run.
Measure = Callable[[str, str, str, bool], Step]


def most_steps(releases: int) -> int:
    """For a range of so many, both ends included, if none is skipped."""
    return ceil(log2(releases - 1))


@dataclass
class Search:
    releases: list[str]  # those still in question, oldest first, with both ends
    overall: ReleaseChange  # from the first release to the last, and clear
    steps: list[Step] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # each with its reason
    elsewhere: list[ReleaseChange] = field(default_factory=list)  # clear, but not followed

    @property
    def is_done(self) -> bool:
        return len(self.releases) == 2

    @property
    def middle(self) -> str:
        return self.releases[len(self.releases) // 2]

    def advance(self, measure: Measure) -> None:
        """Drops half of the releases, or only the middle one if that is unusable."""
        old, middle, new = self.releases[0], self.middle, self.releases[-1]
        at = self.releases.index(middle)
        try:
            step = measure(old, middle, new, False)
            if not self._is_decisive(step):
                step = measure(old, middle, new, True)
        except Unusable as reason:
            self.skipped[self.releases.pop(at)] = str(reason)
            return
        other, followed = sorted(step, key=self._extent)
        self.steps.append(step)
        self.elsewhere += [other] * other.is_clear
        self.releases = self.releases[: at + 1] if followed.new == middle else self.releases[at:]

    def _extent(self, half: ReleaseChange) -> float:
        """How far the time moves in the direction that it moved overall."""
        return log(half.ratio.value) / log(self.overall.ratio.value)

    def _is_decisive(self, step: Step) -> bool:
        """Whether the larger half changed clearly, or a longer run could tell no more."""
        larger = max(step, key=self._extent)
        return larger.verdict == self.overall.verdict or all(h.verdict == "same" for h in step)
