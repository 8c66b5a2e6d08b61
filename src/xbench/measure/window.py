"""Sample a window of cases in turn, in rounds of fresh processes, until the stop rule ends it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, count
from math import inf
from random import Random

from xbench.measure import budget, estimates, speed
from xbench.measure.budget import Progress, StopRule
from xbench.measure.cells import Context, RoundProcesses, WindowCell, WindowGroup
from xbench.measure.estimates import Estimate
from xbench.measure.samples import Visit

SERIAL_PROBE_EVERY = 8  # visits
ENOUGH_TO_REMEMBER = 20  # visits at full speed
CROWDED_SECONDS = 3.0
PIECES_TO_JUDGE = 8  # samples, before a cell's pieces can be called uneven


class Window:
    def __init__(self, context: Context, threads: int) -> None:
        self.groups: list[WindowGroup] = []
        self.visits: list[Visit] = []
        self.threads = threads  # of the speed probe
        self._host, self._processes = context.host, RoundProcesses(context)
        self._random = Random(context.options.seed)
        self._began, self._round_numbers = context.host.clock.now(), count()

    @property
    def spent(self) -> float:
        return self._host.clock.now() - self._began

    def check(self, group: WindowGroup) -> None:
        """The processes that check the cells go on to serve the first round."""
        for cell in chain(*self._processes.batches(self._shuffled(group.sound_cells))):
            self._processes.start(cell)

    def close(self) -> None:
        self._processes.close()

    def judged(self) -> list[speed.JudgedVisit]:
        return speed.judge(self.visits, self._host.usual_probe(self.threads))

    def shortfall(self) -> float:
        return speed.shortfall(self.visits, self._host.usual_probe(self.threads))

    def estimated(self, judged: list[speed.JudgedVisit]) -> dict[int, Estimate]:
        groups = [{cell.number for cell in group.sound_cells} for group in self.groups]
        return estimates.estimate(judged, [group for group in groups if group])

    def is_crowded(self) -> bool:
        """Whether other programs have for some seconds left a cell no usable visit."""
        untimed = {visit.cell for visit in self.visits} - self.estimated(self.judged()).keys()
        return bool(untimed) and self.spent > CROWDED_SECONDS

    def lacks_full_speed(self) -> bool:
        """Whether slow spells have left a case too few rounds for a time with an interval."""
        return any(
            progress.full_speed_rounds < budget.NEEDED_ROUNDS <= progress.undisturbed_rounds
            for _, progress in self.progress()
        )

    def run(self, rule: StopRule, after_round: Callable[[], None] = lambda: None) -> None:
        # One cell's slow check, compilation or timeout must not cost the others their rounds.
        self._began += max(0, self.spent - budget.CHECKING_SHARE * rule.budget)
        self.go_on(rule, after_round)

    def go_on(self, rule: StopRule, after_round: Callable[[], None]) -> None:
        """Gives every group one more round, and then as many as the rule allows."""
        unfinished = self.groups
        while cells := [cell for group in unfinished for cell in group.sound_cells]:
            number, began = next(self._round_numbers), self.spent
            for batch in self._processes.batches(self._shuffled(cells)):
                start = self.spent
                for cell in batch:
                    self._processes.start(cell)
                seconds = budget.sampling_seconds(rule, len(cells), self.spent - start)
                self._sample(batch, number, seconds * len(batch) / len(cells))
            self._processes.end_round()
            self._stop_splitting_uneven_runs(cells)
            unfinished = [
                group
                for group, progress in self.progress()
                if budget.needs_round(progress, rule, self.spent, self.spent - began)
            ]
            after_round()
        self.close()
        if sum(each.at_full_speed for each in self.judged()) >= ENOUGH_TO_REMEMBER:
            self._host.remember_probe(self.threads, speed.fastest_probe(self.visits))

    def _sample(self, cells: list[WindowCell], round_: int, seconds: float) -> None:
        """Visits every cell in random order, over and over."""
        until, length = self.spent + seconds, budget.visit_seconds(seconds, len(cells))
        neighbours, unjudged = self._host.watch_neighbours(self._processes.pids), len(self.visits)
        while cells := [cell for cell in cells if cell.fault is None]:
            began = self.spent
            self._visit_each(cells, round_, length)
            suspect = any(visit.lost > speed.DISTURBED for visit in self.visits[unjudged:])
            if suspect and not neighbours.can_tell():
                continue
            # Threads also wait for each other, so a visit lost at most what other programs took.
            taken = neighbours.seconds()
            self.visits[unjudged:] = [
                visit
                if visit.lost == inf
                else replace(visit, lost=min(visit.lost, taken / visit.seconds))
                for visit in self.visits[unjudged:]
            ]
            if self.spent + (self.spent - began) / 2 > until:
                return
            neighbours = self._host.watch_neighbours(self._processes.pids)
            unjudged = len(self.visits)

    def _visit_each(self, cells: list[WindowCell], round_: int, seconds: float) -> None:
        host, before = self._host, self._host.probe(self.threads)
        for cell in self._shuffled(cells):
            pauses, began = host.clock.pauses, host.clock.now()
            # Uneven lengths keep a kernel's own rhythm from falling in step with the visits.
            samples = self._processes.sample(cell, seconds * self._random.uniform(0.7, 1.3))
            took = max(host.clock.now() - began, 1e-6)
            throttling = cell.live.card.throttling() if cell.live.card else 1.0
            after = host.probe(self.threads)
            if samples:
                lost = samples.waited if host.clock.pauses == pauses else inf
                serial = None if len(self.visits) % SERIAL_PROBE_EVERY else host.serial_probe_ms()
                probe = max(before, after)
                self.visits.append(
                    Visit(cell.number, round_, samples, took, probe, lost, throttling, serial)
                )
            before = after

    def _stop_splitting_uneven_runs(self, cells: list[WindowCell]) -> None:
        """A whole run holds its share of a kernel's slow calls, and the median piece does not."""
        found = self.estimated(self.judged())
        for cell in cells:
            own, split = found.get(cell.number), cell.calibration and cell.calibration.piece_layers
            if split and own and own.uneven and own.samples >= PIECES_TO_JUDGE:
                cell.may_split, cell.calibration = False, None
                self.visits = [visit for visit in self.visits if visit.cell != cell.number]

    def progress(self) -> list[tuple[WindowGroup, Progress]]:
        judged = self.judged()
        found = self.estimated(judged)

        def rounds(wanted: Callable[[speed.JudgedVisit], bool]) -> Counter[int]:
            pairs = {(each.visit.cell, each.visit.round) for each in judged if wanted(each)}
            return Counter(cell for cell, _ in pairs)

        counts = [
            rounds(lambda each: True),
            rounds(lambda each: each.undisturbed),
            rounds(lambda each: each.at_full_speed),
        ]
        progress = []
        for group in (group for group in self.groups if group.sound_cells):
            made, calm, fast = (min(n[cell.number] for cell in group.sound_cells) for n in counts)
            progress.append((group, Progress(made, calm, fast, _spread(group, found))))
        return progress

    def _shuffled(self, cells: list[WindowCell]) -> list[WindowCell]:
        return self._random.sample(cells, len(cells))


def _spread(group: WindowGroup, found: dict[int, Estimate]) -> float:
    if any(cell.number not in found for cell in group.sound_cells):
        return inf
    ratios = [
        estimates.ratio(found[cell.number], found[baseline.number])
        for cell, baseline in group.baselines().items()
        if cell is not baseline and not (cell.fault or baseline.fault)
    ]
    intervals = ratios or [found[cell.number].time for cell in group.sound_cells]
    return max(interval.spread for interval in intervals)
