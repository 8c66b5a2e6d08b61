"""--best: a short race among a target's settings. Its samples are thrown away."""

from __future__ import annotations

from contextlib import suppress
from statistics import median
from typing import Any

from xbench.measure.contender import Contender
from xbench.measure.rounds import Conditions, Contest
from xbench.measure.stopping import Rule
from xbench.measure.workers import Fault
from xbench.results.stats import MARGIN


def choose_best(contender: Contender, conditions: Conditions, rule: Rule) -> None:
    """Sets the contender's changes. A setting that the user chose is left alone."""
    options: list[dict[str, Any]] = []
    with suppress(Fault), contender.fork(conditions.timeout) as process:
        options = process.ask("alternatives", case=contender.case.to_json())
    pinned = set(contender.runner.target.settings)
    rivals = [
        Contender(contender.case, contender.runner, changes=changes)
        for changes in [contender.changes, *options]
        if not pinned & set(changes)
    ]
    if len(rivals) == 1:
        return
    race = Contest(rivals, conditions, rule)
    race.round()
    if len(race.live) > 1 and _is_close(race.live):
        race.round()
    if race.live:
        contender.changes = min(race.live, key=_handicapped).changes


def _handicapped(rival: Contender) -> float:
    """A change must win by the margin, so that noise alone does not choose it."""
    kept = [ms for round_ in rival.rounds for ms in round_.kept().values()]
    return median(kept or rival.rounds[0].ms) * (1 + MARGIN * bool(rival.changes))


def _is_close(rivals: list[Contender]) -> bool:
    first, second, *_ = sorted(map(_handicapped, rivals))
    return second < 1.5 * first
