"""What stands around the tables: what went wrong, how sure the times are, what was left out."""

from collections.abc import Iterator
from statistics import fmean, median

from xbench.report import words
from xbench.report.model import Report
from xbench.results.document import Cell, Document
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
    found = [*_intervals(document), *machine_speed(document)]
    found += [f"Skipped: {reason}" for reason in document.skipped[:MOST_SKIPPED]]
    if len(document.skipped) > MOST_SKIPPED:
        found.append(f"Skipped for {len(document.skipped) - MOST_SKIPPED} more such reasons.")
    found += [f"Left out: {reason}" for reason in document.left_out.values()]
    found += document.notes
    return found + [TRY_BEST] * _has_layout_to_race(document)


def _intervals(document: Document) -> Iterator[str]:
    spreads = [cell.time_ms.spread for _, cell in document.cells() if cell.time_ms]
    if narrow := [spread for spread in spreads if spread <= words.NOTABLE]:
        unless = ", unless marked" * (len(narrow) < len(spreads))
        yield f"Each time is good to {words.plus_minus(max(narrow))}{unless}."
    elif spreads:
        yield "Beside each time stands its interval."


def machine_speed(document: Document) -> Iterator[str]:
    if document.parts:
        yield from (f"{n}: {x}" for n, part in document.parts.items() for x in machine_speed(part))
        return
    timed = [result for result in document.cases if any(cell.time_ms for cell in result.cells)]
    slow = [result for result in timed if not result.saw_full_speed]
    shares = [result.slow_share for result in timed if result.estimator != "fastest"]
    if shares and fmean(shares) > OFTEN_SLOW:
        yield (
            f"The machine was slow for {fmean(shares):.0%} of the run. "
            f"{'These times are from the rest; ' * (not slow)}"
            "typical_ms in --format csv covers all of it."
        )
    where = f" in {len(slow)} of {len(timed)} cases" * (len(slow) < len(timed))
    if any(result.estimator != "fastest" for result in slow):
        yield f"The machine never reached full speed{where}, so the times may be too high."
    elif slow:
        times = words.digits(median(result.host_slowness for result in slow), 2)
        yield (
            f"The host was {times}× slower than lately{where}; "
            "a longer --max-time goes on until it recovers."
        )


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
