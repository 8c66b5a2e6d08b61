"""Which case to follow, and which half of a range. Nothing here installs or times anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, log, log2
from typing import NamedTuple

from packaging.version import Version

from xbench.analysis import stats
from xbench.results.document import Document, Interval, Result


class Change(NamedTuple):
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


def changes_in(result: Result, releases: Sequence[str]) -> list[Change]:
    """Between the first release and each other one; none if a release has no time."""
    (first, baseline), *others = zip(releases, result.cells, strict=True)
    changes = []
    for other, cell in others:
        if not (baseline.time_ms and cell.time_ms and cell.ratio):
            return []
        forward = Change(first, other, baseline.time_ms, cell.time_ms, cell.ratio)
        backward = Change(other, first, cell.time_ms, baseline.time_ms, cell.ratio.inverse())
        changes.append(forward if Version(first) < Version(other) else backward)
    return changes


def most_changed(document: Document, ends: Sequence[str]) -> Result:
    """Clear changes come first. A network's layers count by the time that they add or save."""
    counts: Counter[int] = Counter()
    for layer in document.layers:
        counts[layer.group] += layer.count

    def rank(result: Result) -> tuple[float, ...]:
        for change in changes_in(result, ends):
            ms = counts[result.group] * abs(change.new_time.value - change.old_time.value)
            size = ms if counts else abs(log(change.ratio.value))
            return change.is_clear, change.verdict != "same", size
        return ()

    return max(document.cases, key=rank)


def most_steps(releases: int) -> int:
    """For a range of so many, both ends included, if none is skipped."""
    return ceil(log2(releases - 1))


@dataclass
class Search:
    releases: list[str]  # those still in question, oldest first, with both ends
    overall: Change  # from the first release to the last, and clear
    steps: int = 0
    elsewhere: list[Change] = field(default_factory=list)  # clear, but not followed
    skipped: list[str] = field(default_factory=list)

    @property
    def middle(self) -> str | None:
        return self.releases[len(self.releases) // 2] if len(self.releases) > 2 else None

    def skip(self, release: str) -> None:
        self.releases.remove(release)
        self.skipped.append(release)

    def keep_larger(self, halves: Sequence[Change]) -> None:
        """The half in which the time moved further in the direction that it moved overall."""
        direction = log(self.overall.ratio.value)
        other, larger = sorted(halves, key=lambda half: log(half.ratio.value) * direction)
        self.steps += 1
        if other.is_clear:
            self.elsewhere.append(other)
        first, last = map(self.releases.index, (larger.old, larger.new))
        self.releases = self.releases[first : last + 1]
