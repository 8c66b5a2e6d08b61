"""One group of the plan, from its cases to its results."""

from __future__ import annotations

from contextlib import suppress

import msgspec

from xbench.measure import cells, machine
from xbench.measure.best import choose_best
from xbench.measure.contender import Contender
from xbench.measure.lineup import Lineup, Runner
from xbench.measure.rounds import Conditions, Contest, shrinking_option
from xbench.measure.stopping import Rule
from xbench.measure.workers import Fault
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.plan.groups import Group
from xbench.plan.options import Options
from xbench.results import stats
from xbench.results.document import Cell, Limits, Result

# A cell holds its tensors on the host and on the device, and a second set while it is checked.
COPIES = 4


def bare_result(number: int, case: Case) -> Result:
    definition = operator(case.operator)
    return Result(number, case.operator, definition.written(case), [], case.implied)


def measure_group(
    number: int, group: Group, runners: list[Runner], options: Options, conditions: Conditions
) -> list[Result]:
    table = [[Contender(case, runner) for runner in runners] for case in group]
    for row, case_row in enumerate(table):
        for column, contender in enumerate(case_row):
            baseline = table[0][column] if options.case_axis else table[row][0]
            contender.baseline = None if baseline is contender else baseline
    contenders = [contender for case_row in table for contender in case_row]
    fits = _refuse_hopeless(contenders)
    ratios = sum(contender.baseline is not None for contender in contenders)
    rule = Rule.of(options.precision, options.max_time, ratios)
    contest = Contest(contenders, conditions, rule)
    for contender in contest.live if options.best else ():
        choose_best(contender, conditions, rule)
    contest.run()
    results = []
    for case, case_row in zip(group, table, strict=True):
        result, definition = bare_result(number, case), operator(case.operator)
        result.cells = [_cell(contender, options, conditions) for contender in case_row]
        result.reference_ms = stats.time_of(contest.reference.serial)
        result.parallel_reference_ms = stats.time_of(contest.reference.parallel)
        result.bandwidth_bound = definition.bandwidth_bound
        if fits:
            depth = definition.depth(case)
            result.flops, result.bytes = (
                depth * definition.flops(case),
                depth * definition.bytes(case),
            )
            result.useful_flops = depth * definition.useful_flops(case)
        results.append(result)
    return results


def _refuse_hopeless(contenders: list[Contender]) -> bool:
    """Marks what no worker need try, and says whether the group fits in memory."""
    needed = 0
    for contender in contenders:
        definition = operator(contender.case.operator)
        if reason := definition.undefined(contender.case):
            contender.fault = Fault("unsupported", reason)
        needed += COPIES * definition.bytes(contender.case)
    free = machine.free_memory()
    for contender in contenders if needed > free else ():
        contender.fault = Fault(
            "unsupported",
            f"this case needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free; use {shrinking_option(contender, ('batch',))}",
        )
    return needed <= free


def _cell(contender: Contender, options: Options, conditions: Conditions) -> Cell:
    cell = cells.to_cell(contender)
    if contender.fault and contender.fault.trace:
        conditions.notice(f"{contender.runner.target.label} failed:\n{contender.fault.trace}")
    if cell.status == "ok" and options.best:
        cell.best = contender.changes
        cell.notes.insert(0, cells.best_note(contender.changes))
    if cell.status == "ok" and options.explain:
        try:
            with contender.fork(conditions.timeout) as process:
                found = process.ask("explain", case=contender.case.to_json(), seed=conditions.seed)
            cell.kernel, cell.peak_bytes = found["kernel"], found["peak_bytes"]
        except Fault as fault:
            cell.notes.append(f"--explain found no kernel or memory: {fault.note}")
    return cell


def measure_limits(lineup: Lineup) -> None:
    """Targets with the same device and threads share one measurement."""
    known: dict[tuple[str, int], Limits | None] = {}
    keys = [(runner.device, runner.settings["threads"]) for runner in lineup.runners]
    for key, runner in zip(keys, lineup.runners, strict=True):
        if known.get(key) is None:
            with suppress(Fault), runner.fork() as process:
                found = process.ask("limits", cache_bytes=machine.cache_bytes(runner.device))
                known[key] = found and msgspec.convert(found, Limits)
    for key, target in zip(keys, lineup.described, strict=True):
        target.limits = known.get(key)
