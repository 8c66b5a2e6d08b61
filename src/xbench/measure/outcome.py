"""A sampled window as results."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean

from xbench.analysis import stats
from xbench.measure import estimates, notes
from xbench.measure.cells import WindowCell, WindowGroup
from xbench.measure.estimates import Estimate
from xbench.measure.speed import JudgedVisit
from xbench.measure.window import Window
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.results.document import Cell, Display, Interval, Note, Result, Round
from xbench.results.privacy import without_home


def bare_result(number: int, case: Case) -> Result:
    definition = operator(case.operator)
    display = Display(**definition.display(case))
    return Result(
        number, case.operator, definition.written(case), [], case.implied, display=display
    )


class Outcome:
    def __init__(self, window: Window, best: bool) -> None:
        self._best, self._threads, self._judged = best, window.threads, window.judged()
        self._estimates, self._shortfall = window.estimated(self._judged), window.shortfall()
        self._visits: dict[int, list[JudgedVisit]] = defaultdict(list)
        for each in self._judged:
            self._visits[each.visit.cell].append(each)

    @property
    def all_disturbed(self) -> bool:
        return bool(self._judged) and not self._estimates

    def results(self, group: WindowGroup) -> list[Result]:
        baselines, results = group.baselines(), []
        for row in group.rows:
            result = bare_result(group.number, row[0].case)
            result.cells = [self._cell(cell, baselines[cell]) for cell in row]
            result.estimator = "full-speed-median"
            result.bandwidth_bound = operator(result.operator).bandwidth_bound
            if any(cell.calibration for cell in row):  # a case that fits nowhere is dear to count
                _add_work(result, row[0].case)
            self._add_speed(result, row)
            results.append(result)
        return results

    def _estimate(self, cell: WindowCell) -> Estimate | None:
        return None if cell.fault else self._estimates.get(cell.number)

    def _time(self, cell: WindowCell, estimate: Estimate) -> Interval:
        """A second run may find the cores at their best again."""
        time, shortfall = estimate.time, self._shortfall if cell.live.device == "cpu" else 1
        return Interval(time.value, min(time.low, time.value / shortfall), time.high)

    def _cell(self, cell: WindowCell, baseline: WindowCell) -> Cell:
        label, estimate = without_home(cell.live.target.label), self._estimate(cell)
        if cell.fault:
            reason = Note("status", without_home(cell.fault.note))
            return Cell(label, cell.fault.status).with_notes([reason])
        if not (estimate and cell.calibration):
            return Cell(label, "failed").with_notes([notes.no_time(cell.live.threads)])
        made = Cell(
            label,
            "ok",
            self._time(cell, estimate),
            first_call_ms=cell.calibration.first_call_ms,
            best=cell.changes if self._best else None,
            rounds=_rounds(self._visits[cell.number], estimate),
            piece_layers=cell.calibration.piece_layers,
        )
        if cell is baseline:
            made.ratio, made.verdict = Interval(1, 1, 1), "baseline"
        elif theirs := self._estimate(baseline):
            made.ratio = estimates.ratio(estimate, theirs)
            made.verdict = stats.verdict(made.ratio)
        return made.with_notes(
            notes.on_work(cell, self._best)
            + notes.on_time(cell, estimate, self._visits[cell.number])
            + [notes.UNCLEAR] * (made.verdict == "unclear")
        )

    def _add_speed(self, result: Result, row: list[WindowCell]) -> None:
        """How fast the machine was, for the table's reader and for `compare`."""
        found = [estimate for cell in row if (estimate := self._estimate(cell))]
        if not found:
            return
        result.slow_share = round(fmean(not each.at_full_speed for each in self._judged), 3)
        result.saw_full_speed = any(estimate.basis != "slow spell" for estimate in found)
        probes, serial = defaultdict(list), defaultdict(list)
        for visit in (visit for estimate in found for visit in estimate.visits):
            probes[visit.round].append(visit.probe.reference_ms)
        fast = [each for each in self._judged if each.at_full_speed and each.visit.serial_probe_ms]
        for each in fast if fast and result.saw_full_speed else self._judged:
            if each.visit.serial_probe_ms:
                serial[each.visit.round].append(each.visit.serial_probe_ms)
        result.reference_ms = stats.time_of(list(serial.values())) if serial else None
        if self._threads > 1:
            result.parallel_reference_ms = stats.time_of(list(probes.values()))


def _add_work(result: Result, case: Case) -> None:
    definition = operator(case.operator)
    depth = definition.depth(case)
    result.flops, result.bytes = depth * definition.flops(case), depth * definition.bytes(case)
    result.useful_flops = depth * definition.useful_flops(case)


def _rounds(visits: list[JudgedVisit], estimate: Estimate) -> list[Round]:
    used = set(map(id, estimate.visits))
    rounds: dict[int, Round] = {}
    for visit in (each.visit for each in visits):
        round_ = rounds.setdefault(visit.round, Round(1, []))
        positions = range(len(round_.ms), len(round_.ms) + len(visit.samples.ms))
        round_.dropped += [] if id(visit) in used else positions
        round_.ms += visit.samples.ms
        round_.runs = visit.samples.runs
    return list(rounds.values())
