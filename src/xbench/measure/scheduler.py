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
from xbench.results.document import Result
from xbench.runtime.live import LiveTarget
from xbench.runtime.lock import CoreLock
from xbench.runtime.placement import CROWDED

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
    # Set if profilers are to run. It gives the stem of the paths of a cell's files.
    profile_stem: Callable[[WindowCell], AbstractContextManager[Path]] | None = None

    @property
    def _starts_slowly(self) -> bool:
        return any(live.starts_slowly for live in self.targets)

    def measure(self, groups: list[WindowGroup]) -> None:
        """On Ctrl-C, it delivers the groups that have enough samples."""
        waiting = list(groups)
        threads = max(live.threads if live.device == "cpu" else 1 for live in self.targets)
        cards = [live.card.uuid for live in self.targets if live.card]
        on_cpu = len(cards) < len(self.targets)
        while waiting:
            done = len(groups) - len(waiting)
            self.progress(done, len(groups))
            with self.lock.turn(cards, on_cpu), closing(Window(self.context, threads)) as window:
                self._fill(window, waiting[:LOOKAHEAD])
                del waiting[: len(window.groups)]
                self._measure_window(window, done, len(groups))
            if waiting and window.cells and not any(cell.estimate() for cell in window.cells):
                raise XbenchError(
                    "other programs kept taking the cores, so the cases that are left were not "
                    "tried. Run again when the machine is idle"
                )

    def _fill(self, window: Window, waiting: list[WindowGroup]) -> None:
        """Checks groups and adds them, while the window's time and memory allow."""
        # The room and the cautions must see none of xbench's own processes in memory, or on a card.
        room = Room.now(self.targets)
        overlapped = self.lock.overlapped
        cautions = {live: notes.on_company(live, self.targets, overlapped) for live in self.targets}

        max_time = self.context.options.max_time
        budgets = [budget.group_seconds(max_time, group.ratios) for group in waiting]
        length = budget.window_length(budgets, list(map(room.window_share, waiting)))
        allowed = budget.WINDOW_CHECKING * (2 if self._starts_slowly else 1)
        for group in waiting[:length]:
            began = window.spent
            self._check(group, window, room)
            if window.groups and window.spent - began > allowed:
                return  # a slow case goes first in the next window, so that these are saved soon
            for cell in group.cells:
                cell.cautions = cautions[cell.live]
            window.groups.append(group)
            if window.spent > allowed:
                return

    def _check(self, group: WindowGroup, window: Window, room: Room) -> None:
        # The last window may have checked this group, and found it too slow to take.
        is_new = not any(cell.calibration for cell in group.cells)
        if is_new:
            room.refuse_hopeless(group)
        if is_new and self.context.options.best:
            window.close()  # the races need its processes' memory, and perhaps their card
            for row in group.rows:
                row[:] = [with_best_settings(cell, self.context) for cell in row]
        window.check(group)
        for row in group.rows:
            hold_against_baseline(row, window)

    def _measure_window(self, window: Window, done: int, total: int) -> None:
        options = self.context.options
        ratios = [group.ratios for group in window.groups]
        slow_start = self._starts_slowly or any(cell.keeps_process for cell in window.cells)
        seconds = budget.window_seconds(options.max_time, ratios, slow_start)

        def after_round() -> None:
            self.progress(done + len(ratios) * min(window.spent / seconds, 0.95), total)
            untimed = any(cell.visits and not cell.estimate() for cell in window.cells)
            if untimed and window.spent > CROWDED_SECONDS:
                self.context.notice(CROWDED)

        undelivered = list(window.groups)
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
        for group in window.groups:
            for cell in group.cells:
                with self.profile_stem(cell) as stem:  # even with no time, it may have a graph
                    if cell in estimates:
                        cell.profile = window.profile(cell, estimates[cell].time.value, stem)

    def _results(self, window: Window, group: WindowGroup, explain: bool) -> list[Result]:
        for cell in group.cells:
            if cell.fault and cell.fault.trace:
                self.context.notice(f"{cell.column.label} failed:\n{cell.fault.trace}")
        options = self.context.options
        results = results_of(group, window, options)
        if explain:
            for result, row in zip(results, group.rows, strict=True):
                pairs = zip(result.cells, row, strict=True)
                result.cells = [explained(cell, sampled, options) for cell, sampled in pairs]
        return results
