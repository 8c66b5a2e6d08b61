"""What stands around the tables: what went wrong, how sure the times are, what was left out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from statistics import fmean, median

from xbench.report import words
from xbench.report.model import Report
from xbench.results.document import Cell, Document, Result
from xbench.results.legacy import display_of

MOST_SKIPPED = 5
OFTEN_SLOW = 1 / 3
TRY_BEST = "Another layout can be far faster here: --best races the settings not given."
FAULTS = {
    "wrong": "gave a wrong result in",
    "failed": "failed in",
    "timeout": "timed out in",
    "unsupported": "cannot run",
}


def alerts(document: Document, report: Report) -> list[str]:
    """Why the run failed, with the first reason for each target and kind of fault."""
    is_timed = any(cell.time_ms for _, cell in document.cells())
    faults: dict[tuple[str, str], list[Cell]] = {}
    for _, cell in document.cells():
        if not (cell.time_ms or (is_timed and cell.status == "unsupported")):
            faults.setdefault((cell.target, cell.status), []).append(cell)
    said = []
    for (target, status), cells in faults.items():
        total = sum(result.cell(target) is not None for result in document.cases)
        share = f"{len(cells)} of {total} cases" if total > 1 else "this case"
        reasons = " ".join(map(report.quoted, cells[0].notes))
        said.append(f"{target} {FAULTS[status]} {share}. {reasons}".strip())
    if not document.complete:
        said.append(
            f"Unfinished: {len(document.groups())} of {document.planned} done. "
            "If it was saved, --resume times the rest."
        )
    return said


def remarks(document: Document) -> list[str]:
    found = [*_intervals(document), *for_each_machine(document, machine_speed)]
    found += [f"Skipped: {reason}" for reason in document.skipped[:MOST_SKIPPED]]
    if len(document.skipped) > MOST_SKIPPED:
        found.append(f"Skipped for {len(document.skipped) - MOST_SKIPPED} more such reasons.")
    found += [f"Left out: {reason}" for reason in document.left_out.values()]
    found += document.notes
    return found + [TRY_BEST] * _has_layout_to_race(document)


def for_each_machine(document: Document, say: Callable[[Document], Iterator[str]]) -> Iterator[str]:
    for name, part in (document.parts or {"": document}).items():
        yield from (f"{name}: " * bool(name) + text for text in say(part))


def _intervals(document: Document) -> Iterator[str]:
    spreads = [cell.time_ms.spread for _, cell in document.cells() if cell.time_ms]
    level = "95% " * all(result.estimator != "fastest" for result in _timed(document))
    if narrow := [spread for spread in spreads if spread <= words.NOTABLE]:
        unless = ", unless marked" * (len(narrow) < len(spreads))
        named = f" ({level}interval)" * bool(level)
        yield f"Each time is good to {words.plus_minus(max(narrow))}{named}{unless}."
    elif spreads:
        yield f"Beside each time stands its {level}interval."


def machine_speed(document: Document) -> Iterator[str]:
    timed = [result for result in _timed(document) if result.estimator != "fastest"]
    if timed and (share := fmean(result.slow_share for result in timed)) > OFTEN_SLOW:
        rest = "These times are from the rest; " * all(result.saw_full_speed for result in timed)
        yield (
            f"The machine was slow for {share:.0%} of the run. "
            f"{rest}typical_ms in --format csv covers all of it."
        )
    yield from missed_full_speed(document)


def missed_full_speed(document: Document) -> Iterator[str]:
    timed = _timed(document)
    if not (slow := [result for result in timed if not result.saw_full_speed]):
        return
    where = f" in {len(slow)} of {len(timed)} cases" * (len(slow) < len(timed))
    if all(result.estimator == "fastest" for result in slow):
        times = words.digits(median(result.host_slowness for result in slow), 2)
        yield (
            f"The host was {times}× slower than lately{where}; "
            "a longer --max-time goes on until it recovers."
        )
    else:
        yield f"The machine never reached full speed{where}, so the times may be too high."


def _timed(document: Document) -> list[Result]:
    return [result for result in document.cases if any(cell.time_ms for cell in result.cells)]


def _has_layout_to_race(document: Document) -> bool:
    """Whether --best would try another layout on a timed cell, where that tends to pay."""
    layouts = {target.label: target.settings.get("layout") for target in document.targets}
    return (
        not (document.method.best or document.parts)
        and all(target.gpu is None for target in document.targets)
        and set(layouts.values()) <= {"nchw", None}
        and all(display_of(result).layout_matters for result in document.cases)
        and any(cell.time_ms and layouts[cell.target] for _, cell in document.cells())
    )
