"""A sampled window as results."""

from math import log
from statistics import fmean

from xbench.analysis import estimator, stats
from xbench.analysis.estimator import Estimate
from xbench.measure import notes
from xbench.measure.cells import WindowCell, WindowGroup
from xbench.measure.kinds import bare_result
from xbench.measure.speed import SLOW, held
from xbench.measure.window import Window
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.plan.options import Options
from xbench.results.document import Cell, Interval, Note, Result, Round


def results_of(group: WindowGroup, window: Window, options: Options) -> list[Result]:
    baselines = group.baselines()
    estimates = window.estimates()
    results = []
    for row in group.rows:
        case = row[0].row
        result = bare_result(group.number, case)
        result.cells = [_cell(cell, baselines[cell], estimates, options) for cell in row]
        result.estimator = "fastest"
        if isinstance(case, Case):
            definition = operator(case.operator)
            result.bandwidth_bound = definition.bandwidth_bound
            if any(cell.calibration for cell in row):  # counting the work of a huge case is slow
                result.flops, result.useful_flops, result.bytes = definition.work(case)
        if timed := [cell for cell in row if cell in estimates]:
            _add_speed(result, window, timed)
        results.append(result)
    return results


def _cell(
    cell: WindowCell, baseline: WindowCell, estimates: dict[WindowCell, Estimate], options: Options
) -> Cell:
    label = cell.column.label
    estimate = estimates.get(cell)
    if cell.fault:
        reason = Note("status", cell.fault.note)
        return Cell(label, cell.fault.status).with_notes([reason])
    if not (estimate and cell.calibration):
        return Cell(label, "failed").with_notes([notes.no_time(cell.live.threads)])
    timed_cell = Cell(
        label,
        "ok",
        estimate.time,
        first_call_ms=cell.calibration.first_call_ms,
        best=cell.changes if options.best else None,
        rounds=_rounds(cell),
        piece_layers=cell.calibration.piece_layers,
        mean_ms=estimate.mean_ms,
        stalls=estimate.stalls,
        fault_share=round(fmean(cell.fault_shares), 2),
        disturbed=cell.least_lost > estimator.UNDISTURBED,
        peak_bytes=cell.calibration.peak_bytes,
        costs_ms=cell.calibration.costs_ms,
        profile=cell.profile if options.profile else None,  # --keep alone saves none
    )
    if cell is baseline:
        timed_cell.ratio = Interval(1, 1, 1)
        timed_cell.verdict = "baseline"
    elif theirs := estimates.get(baseline):
        timed_cell.ratio = estimator.ratio(estimate, theirs)
        timed_cell.verdict = stats.verdict(timed_cell.ratio)
    footnotes = notes.on_work(cell, options.best) + notes.on_time(cell, estimate)
    if timed_cell.verdict == "unclear":
        footnotes.append(notes.UNCLEAR)
    return timed_cell.with_notes(footnotes + cell.cautions)


def _add_speed(result: Result, window: Window, timed: list[WindowCell]) -> None:
    """How fast the machine was, for the table's reader and for `compare`."""
    result.host_slowness = round(window.slowness(), 3)
    result.saw_full_speed = result.host_slowness <= SLOW
    result.reference_ms = _reference([reading.serial_ms for reading in window.readings])
    if any(cell.live.device == "cpu" and cell.live.threads > 1 for cell in timed):
        times = [reading.parallel_ms for reading in window.readings]
        result.parallel_reference_ms = _reference(times)


def _reference(times: list[float]) -> Interval:
    return stats.around(log(held(times)), estimator.DRIFT)


def _rounds(cell: WindowCell) -> list[Round]:
    rounds: dict[int, Round] = {}
    for visit in cell.visits:
        rounds.setdefault(visit.round, Round(cell.runs[visit.round], [])).ms += visit.ms
    return list(rounds.values())
