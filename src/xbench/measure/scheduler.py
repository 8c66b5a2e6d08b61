"""Measure a command's groups of cases, a window at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path

from xbench.errors import XbenchError
from xbench.measure import budget, notes
from xbench.measure.agreement import hold_against_baseline
from xbench.measure.best import with_best_settings
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.explain import explained
from xbench.measure.outcome import results_of
from xbench.measure.room import Room
from xbench.measure.window import Window
from xbench.results.document import Profile, Result
from xbench.runtime.lock import CoreLock
from xbench.runtime.placement import CROWDED
from xbench.runtime.pool import LiveTarget

LOOKAHEAD = 4 * budget.WINDOW_GROUPS  # groups among which windows are evened out
CROWDED_SECONDS = 3.0


class CannotKeep(XbenchError):
    """A profiler's files could not be kept."""


@dataclass
class Scheduler:
    context: Context
    targets: list[LiveTarget]
    lock: CoreLock
    deliver: Callable[[list[Result]], None]  # takes each finished group
    progress: Callable[[float, int], None]
    # If profilers are to run: it gives the start of the paths of a cell's files.
    profile_stem: Callable[[WindowCell], AbstractContextManager[Path]] | None = None

    @property
    def _starts_slowly(self) -> bool:
        return any(live.starts_slowly for live in self.targets)

    def measure(self, groups: list[WindowGroup]) -> None:
        """On Ctrl-C, it delivers the groups that have enough samples."""
        waiting = list(groups)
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
                self._measure_window(window, done, len(groups))
            if waiting and window.cells and not any(cell.estimate() for cell in window.cells):
                raise XbenchError(
                    "other programs kept taking the cores, so the cases that are left were not "
                    "tried. Run again when the machine is idle"
                )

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
        budgets = [budget.group_seconds(options.max_time, group.ratios) for group in waiting]
        length = budget.window_length(budgets, list(map(self._room.window_share, waiting)))
        allowed = budget.WINDOW_CHECKING * (2 if self._starts_slowly else 1)
        for group in waiting[:length]:
            began = window.spent
            if not any(cell.calibration for cell in group.cells):
                self._room.refuse_hopeless(group)
                for row in group.rows if options.best else ():
                    window.close()  # the race needs their memory, and perhaps their card
                    row[:] = [with_best_settings(cell, self.context) for cell in row]
            window.check(group)
            for row in group.rows:
                hold_against_baseline(row, window)
            if window.groups and window.spent - began > allowed:
                return  # a slow case goes first in the next window, so that these are saved soon
            window.groups.append(group)
            if window.spent > allowed:
                return

    def _measure_window(self, window: Window, done: int, total: int) -> None:
        options, undelivered = self.context.options, list(window.groups)
        ratios = [group.ratios for group in window.groups]
        slow_start = self._starts_slowly or any(cell.keeps_process for cell in window.cells)
        seconds = budget.window_seconds(options.max_time, ratios, slow_start)

        def after_round() -> None:
            self.progress(done + len(ratios) * min(window.spent / seconds, 0.95), total)
            untimed = any(cell.visits and not cell.estimate() for cell in window.cells)
            if untimed and window.spent > CROWDED_SECONDS:
                self.context.notice(CROWDED)

        self._profiles: dict[WindowCell, Profile] = {}
        try:
            window.run(seconds, after_round)
            self._profile(window)
            window.close()
            while undelivered:
                results = self._results(window, undelivered[0], options.explain)
                del undelivered[0]
                self.deliver(results)
        except (KeyboardInterrupt, CannotKeep):  # the times are sound all the same
            for group in undelivered:
                if all(cell.rounds > 1 for cell in group.sound_cells):
                    self.deliver(self._results(window, group, explain=False))
            raise

    def _profile(self, window: Window) -> None:
        if self.profile_stem is None:
            return
        estimates = window.estimates()
        for cell in (cell for group in window.groups for cell in group.cells):
            with self.profile_stem(cell) as stem:  # a cell with no time may have a graph to keep
                if cell in estimates:
                    self._profiles[cell] = window.profile(cell, estimates[cell].time.value, stem)

    def _results(self, window: Window, group: WindowGroup, explain: bool) -> list[Result]:
        results = results_of(group, window, self.context.options.best)
        for result, row in zip(results, group.rows, strict=True):
            for at, (cell, sampled) in enumerate(zip(result.cells, row, strict=True)):
                if sampled.fault and sampled.fault.trace:
                    self.context.notice(f"{cell.target} failed:\n{sampled.fault.trace}")
                if cell.time_ms:
                    cell = cell.with_notes(cell.all_notes() + self._cautions[sampled.live])
                if cell.time_ms and explain:
                    cell = explained(cell, sampled, self.context.options)
                if self.context.options.profile:
                    cell.profile = self._profiles.get(sampled)
                result.cells[at] = cell
        return results
