"""A plan: the rows of a command, in the groups that are measured together."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xbench.ops.case import Case
from xbench.protocol.work import Row
from xbench.results.document import Listing

Group = tuple[Row, ...]  # one case, or with --versus one for each value of that axis


@dataclass(frozen=True)
class PlannedLayer:
    """Its repr goes into the plan's digest: rename it, and no saved list can be resumed."""

    name: str
    count: int
    group: int  # a position in Plan.groups
    variant: str  # with an option such as --dtype a,b, each value has its own total
    listing: str = field(default="", repr=False)  # the plan's digest has no names of files
    swept: dict[str, Any] = field(default_factory=dict, repr=False)  # the values in `variant`


@dataclass
class Plan:
    versus: str | None
    groups: list[Group] = field(default_factory=list)
    layers: list[PlannedLayer] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # the reason for each impossible combination
    listings: list[Listing] = field(default_factory=list)

    def operator_cases(self) -> Iterator[Case]:
        return (row for group in self.groups for row in group if isinstance(row, Case))

    def digest(self) -> str:
        """Equal for two plans of the same cases. Saved runs hold it, so it must never change."""

        def params(row: Row) -> list[tuple[str, Any]]:
            return sorted((row.params if isinstance(row, Case) else row.written()).items())

        operators = [group[0].operator for group in self.groups]
        cases = [list(map(params, group)) for group in self.groups]
        return hashlib.sha256(repr((operators, cases, self.layers)).encode()).hexdigest()[:16]

    def share(self, shard: tuple[int, int]) -> dict[int, Group]:
        """Every n-th group, by its number, so that slow neighbours go to different shards."""
        first, step = shard
        return {number: self.groups[number] for number in range(first - 1, len(self.groups), step)}
