"""--best: a short race among a target's settings. Its samples are thrown away."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import Any

from xbench.analysis.stats import MARGIN
from xbench.measure.budget import StopRule
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.host.connection import Fault
from xbench.measure.window import Window
from xbench.worker.protocol import Alternatives

SECONDS_PER_RIVAL = 0.25


def with_best_settings(cell: WindowCell, context: Context) -> WindowCell:
    """A setting that the user chose is left alone."""
    options, live = context.options, cell.live
    changes: list[dict[str, Any]] = []
    with suppress(Fault):
        changes = [] if cell.fault else live.ask(Alternatives(cell.case), options.timeout)
    rivals = [
        WindowCell(cell.case, live, each)
        for each in changes
        if not each.keys() & live.target.settings.keys()
    ]
    if not rivals:
        return cell
    race = WindowGroup(0, [[cell, *rivals]], by_case=False)
    budget = min(SECONDS_PER_RIVAL * len(race.cells), options.max_time or float("inf"))
    with closing(Window(context, live.threads)) as window:
        window.groups.append(race)
        window.check(race)
        window.run(StopRule(options.precision, budget, budget))
    found = window.estimated(window.judged())

    def handicapped_ms(rival: WindowCell) -> float:
        """A change must win by the margin, so that noise alone does not choose it."""
        return found[rival.number].time.value * (1 + MARGIN * bool(rival.changes))

    timed = [rival for rival in race.sound_cells if rival.number in found]
    return min(timed, key=handicapped_ms, default=cell)
