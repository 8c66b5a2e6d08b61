"""What stands around the tables: what went wrong, how sure the times are, what was left out."""

from xbench.report import precision
from xbench.report.text_table import Report
from xbench.results.document import Cell, Document

MOST_SKIPPED = 5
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
        # An unsupported cell is a fault only if it left the run with no time at all.
        if cell.status != "ok" and not (is_timed and cell.status == "unsupported"):
            faults.setdefault((cell.target, cell.status), []).append(cell)
    texts = []
    for (target, status), cells in faults.items():
        total = sum(result.cell(target) is not None for result in document.cases)
        share = f"{len(cells)} of {total} cases" if total > 1 else "this case"
        reasons = " ".join(map(report.quoted, cells[0].notes))
        texts.append(f"{target} {FAULTS[status]} {share}. {reasons}".strip())
    if not document.complete:
        texts.append(
            f"Unfinished: {len(document.groups())} of {document.planned} done. "
            "If it was saved, --resume times the rest."
        )
    return texts


def remarks(document: Document) -> list[str]:
    texts = precision.sentence(document)
    texts += [f"Skipped: {reason}" for reason in document.skipped[:MOST_SKIPPED]]
    if len(document.skipped) > MOST_SKIPPED:
        texts.append(f"Skipped for {len(document.skipped) - MOST_SKIPPED} more such reasons.")
    texts += [f"Left out: {reason}" for reason in document.left_out.values()]
    texts += document.notes
    if _has_layout_to_race(document):
        texts.append(TRY_BEST)
    return texts


def _has_layout_to_race(document: Document) -> bool:
    """Whether --best would try another layout on a timed cell, where that tends to pay."""
    layouts = {target.label: target.settings.get("layout") for target in document.targets}
    return (
        not (document.method.best or document.parts)
        and all(target.gpu is None for target in document.targets)
        and set(layouts.values()) <= {"nchw", None}
        and all(result.display.layout_matters for result in document.cases)
        and any(cell.time_ms and layouts[cell.target] for _, cell in document.cells())
    )
