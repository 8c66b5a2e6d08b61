"""A comparison of two runs as a report."""

from collections import Counter

from xbench.analysis.compare import OTHER_ALLOCATOR, CellChange, RunComparison
from xbench.analysis.gate import Gate
from xbench.analysis.grid import GridRow, RowSet, grouped
from xbench.report import precision, setup, time_columns, words
from xbench.report.keys import keyed_table
from xbench.report.text_table import Report, TableColumn, Text
from xbench.results.document import Cell, RecordedTarget

UNCLEAR = (
    "unclear: noise, or the machine's own change of speed, could account for it. To settle it, "
    "time both in one run, as in -b {}"
)
COLUMNS = [
    TableColumn("old ms"),
    TableColumn("new ms"),
    TableColumn("new/old"),
    TableColumn("verdict", left=True),
]


def comparison_report(comparison: RunComparison, names: tuple[str, str]) -> Report:
    report = Report([f"old: {names[0]}{words.SEPARATOR}new: {names[1]}"])
    changes = comparison.changes
    if comparison.code_changed:
        report.legend = setup.legend_of_change(comparison.old_targets, comparison.new_targets)
    else:
        report.legend = setup.legend_of(change.target for change in changes)
    report.mark_above = precision.mark_above(x for c in changes for x in (c.old, c.new) if x)
    unclear = [
        change.target for change in changes if change.verdict == "unclear" and change.comparable
    ]
    if unclear:
        report.add_unmarked(UNCLEAR.format(_both_in_one_run(unclear[0])))
    for operator, of_operator in grouped(changes, lambda change: change.result.operator).items():
        rows = [GridRow.of(change.result, target=change.target.label) for change in of_operator]
        texts = [_texts(change, report) for change in of_operator]
        report.tables.append(keyed_table(operator, RowSet(rows), COLUMNS, texts))
    counts = Counter(change.verdict for change in changes)
    report.remarks = [f"Cells: {', '.join(f'{n} {name}' for name, n in counts.most_common())}."]
    if drift := [ratio for change in changes for ratio in change.drift]:
        span = "-".join(dict.fromkeys(map(words.digits, (min(drift), max(drift)))))
        report.remarks.append(
            f"Fixed reference workloads took {span}× as long in the new run. "
            "Each interval allows for the machine's change."
        )
    report.remarks += [f"Differs: {text}" for text in comparison.differences]
    if not comparison.differences:
        report.remarks.append("The two set-ups are the same.")
    report.summary = conclusions(comparison)
    return report


def conclusions(comparison: RunComparison) -> list[str]:
    """What the new run lacks, and what the gate found or could not tell."""
    lost = comparison.lost_targets
    lines = [f"The new file lacks {words.listed(lost, most=None)}."] if lost else []
    if count := sum(not change.comparable for change in comparison.changes):
        lines.append(f"{words.counted(count, 'cell')} {OTHER_ALLOCATOR}.")
    return lines + (gate_lines(comparison.gate) if comparison.gate else [])


def gate_lines(gate: Gate) -> list[str]:
    if not gate.cells:
        return []  # the caller fails, and says that nothing was compared
    regressed = sum(cell.regressed for cell in gate.cells)
    limit = f"{gate.threshold * 100:g}%"
    lines = [f"{words.counted(regressed, 'cell')} stopped working or slowed by over {limit}."]
    if hiding := sum(cell.may_hide for cell in gate.cells):
        lines.append(
            f"{hiding} of {words.counted(len(gate.cells), 'cell')} could hide such a slowdown, as "
            f"the interval reaches past {limit}. --fail-unclear exits 3 on those."
        )
    if gate.uncompared:
        lines.append(
            f"{words.counted(gate.uncompared, 'cell')} could not be compared. "
            "--fail-unclear exits 3 on those."
        )
    return lines


def _both_in_one_run(target: RecordedTarget) -> str:
    name = target.backend
    return f"old/{name},{name}" if name.endswith(".py") else f"{name}==OLD,{name}"


def _texts(change: CellChange, report: Report) -> list[Text]:
    def time(cell: Cell | None) -> Text:
        if cell and cell.time_ms:
            return time_columns.time(cell.time_ms, report)
        return Text(cell.status, report.marks(cell.notes)) if cell else Text("-")

    ratio = change.ratio
    if ratio and change.old and change.new:
        ratio = words.as_divided(ratio, change.new.time_ms, change.old.time_ms)
    if not change.comparable:
        verdict = "not comparable"
    elif change.verdict == "unclear":
        verdict = "unclear"  # its interval has a column of its own
    else:
        verdict = words.verdict(change.verdict, ratio)
    return [
        time(change.old),
        time(change.new),
        Text(words.span(change.ratio), number=change.ratio.value) if change.ratio else Text(),
        Text(verdict, tone=change.verdict),
    ]
