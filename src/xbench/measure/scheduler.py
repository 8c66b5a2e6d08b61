"""Measure a command's groups of cases, a window at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

from xbench.errors import XbenchError
from xbench.measure import budget, notes
from xbench.measure.best import with_best_settings
from xbench.measure.budget import StopRule
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.explain import explained
from xbench.measure.host.lock import CoreLock
from xbench.measure.outcome import Outcome
from xbench.measure.room import Room
from xbench.measure.targets.live import LiveTarget
from xbench.measure.targets.threads import CROWDED
from xbench.measure.window import Window
from xbench.plan.groups import Group
from xbench.results.document import Result
from xbench.results.journal import Journal

LOOKAHEAD = 4 * budget.WINDOW_GROUPS  # groups among which windows are evened out
WAITING = "The machine is in a slow spell. Waiting for its full speed. Ctrl-C prints what there is."


@dataclass
class Scheduler:
    context: Context
    targets: list[LiveTarget]
    lock: CoreLock
    journal: Journal
    progress: Callable[[float, int], None]

    @property
    def _starts_slowly(self) -> bool:
        return any(live.starts_slowly for live in self.targets)

    def measure(self, groups: Mapping[int, Group]) -> None:
        """On Ctrl-C, it delivers the groups that have enough samples."""
        waiting = [self._group(number, cases) for number, cases in groups.items()]
        # On a card the host's cores only launch the work, which takes one thread.
        threads = max(live.threads if live.device == "cpu" else 1 for live in self.targets)
        cards = [live.card.uuid for live in self.targets if live.card]
        cores = len(cards) < len(self.targets)
        while waiting:
            done = len(groups) - len(waiting)
            self.progress(done, len(groups))
            with self.lock.turn(cards, cores), closing(Window(self.context, threads)) as window:
                self._look_around()
                self._fill(window, waiting[:LOOKAHEAD])
                del waiting[: len(window.groups)]
                outcome = self._measure_window(window, done, len(groups))
            if outcome.all_disturbed and waiting:
                raise XbenchError(
                    "other programs kept taking the cores, so the cases that are left were not "
                    "tried. Run again when the machine is idle"
                )

    def _group(self, number: int, cases: Group) -> WindowGroup:
        rows = [[WindowCell(case, live) for live in self.targets] for case in cases]
        return WindowGroup(number, rows, by_case=bool(self.context.options.case_axis))

    def _look_around(self) -> None:
        """Call this while none of xbench's own processes holds memory, or a card."""
        self._room = Room.now(self.targets)
        self._cautions = {
            live: notes.on_company(live, self.targets, self.lock.overlapped)
            for live in self.targets
        }

    def _fill(self, window: Window, waiting: list[WindowGroup]) -> None:
        """Checks groups and adds them, while the window's time and memory allow."""
        options = self.context.options
        budgets = [budget.group_budget(options.max_time, group.ratios) for group in waiting]
        length = budget.window_length(budgets, list(map(self._room.window_share, waiting)))
        allowed = budget.WINDOW_CHECKING * (1 + self._starts_slowly)
        for group in waiting[:length]:
            began = window.spent
            if not any(cell.calibration for cell in group.cells):
                self._room.refuse_hopeless(group)
                for row in group.rows if options.best else ():
                    window.close()  # the race needs their memory, and perhaps their card
                    row[:] = [with_best_settings(cell, self.context) for cell in row]
            window.check(group)
            if window.groups and window.spent - began > allowed:
                return  # a slow case goes first in the next window, so that these are saved soon
            window.groups.append(group)
            if window.spent > allowed:
                return

    def _measure_window(self, window: Window, done: int, total: int) -> Outcome:
        undelivered = list(window.groups)
        try:
            self._sample(window, done, total)
            return self._deliver(window, undelivered, self.context.options.explain)
        except KeyboardInterrupt:
            wanting = [
                group
                for group, progress in window.progress()
                if progress.undisturbed_rounds < budget.NEEDED_ROUNDS
            ]
            self._deliver(window, [g for g in undelivered if g not in wanting], explain=False)
            raise

    def _sample(self, window: Window, done: int, total: int) -> None:
        options, ratios = self.context.options, [group.ratios for group in window.groups]
        rule = StopRule.of(options.precision, options.max_time, ratios, self._starts_slowly)

        def after_round() -> None:
            self.progress(done + len(ratios) * min(window.spent / rule.budget, 0.95), total)
            if window.is_crowded():
                self.context.notice(CROWDED)
            if rule.budget < window.spent < rule.limit and window.lacks_full_speed():
                self.context.notice(WAITING)

        window.run(rule, after_round)
        if options.max_time:
            return
        host = self.context.host
        if window.lacks_full_speed() and not host.waited_in_vain(window.threads):
            # A time from a spell is worth little, so it waits as long again.
            outcome = Outcome(window, options.best)
            drafts = (self._results(outcome, group, explain=False) for group in window.groups)
            self.journal.draft(list(chain(*drafts)))
            window.go_on(replace(rule, limit=2 * rule.limit), after_round)
        host.note_wait(window.threads, in_vain=window.lacks_full_speed())

    def _deliver(self, window: Window, groups: list[WindowGroup], explain: bool) -> Outcome:
        """Takes each group off the list as it goes."""
        outcome = Outcome(window, self.context.options.best)
        while groups:
            results = self._results(outcome, groups[0], explain)
            del groups[0]
            self.journal.add(results)
        return outcome

    def _results(self, outcome: Outcome, group: WindowGroup, explain: bool) -> list[Result]:
        results = outcome.results(group)
        for result, row in zip(results, group.rows, strict=True):
            for at, (cell, sampled) in enumerate(zip(result.cells, row, strict=True)):
                if sampled.fault and sampled.fault.trace:
                    self.context.notice(f"{cell.target} failed:\n{sampled.fault.trace}")
                if cell.time_ms:
                    cell = cell.with_notes(cell.all_notes() + self._cautions[sampled.live])
                if cell.time_ms and explain:
                    cell = explained(cell, sampled, self.context.options)
                result.cells[at] = cell
        return results
