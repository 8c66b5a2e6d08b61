"""The formats that programs read: CSV, and Go's benchmark text."""

import csv
import io
import re

from msgspec.structs import replace

from xbench.analysis.grid import GridRow, RowSet
from xbench.analysis.setups import written
from xbench.report import coverage
from xbench.report.records import COLUMNS, Record
from xbench.report.words import printable
from xbench.results.document import Document


def as_csv(records: list[Record]) -> str:
    text = io.StringIO()
    names = list(records[0]) if records else COLUMNS
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(names)
    parameters = names[: names.index("target")] if "target" in names else names
    for record in records:
        writer.writerow(_field(record.get(name), exact=name in parameters) for name in names)
    return text.getvalue()


def _field(value: object, *, exact: bool) -> str:
    if isinstance(value, float) and not exact:
        return f"{value:.6g}"
    if isinstance(value, str):  # an apostrophe keeps a spreadsheet from running it
        return re.sub(r"^(?=\s*[=+\-@]|'[=+\-@'])", "'", printable(value))
    return "" if value is None else written(value)


def as_benchstat(document: Document) -> str:
    """One line for each round. What is the same in all of an operator's cases is configuration."""
    lines = [f"cpu: {printable(document.machine.cpu)}"]
    lines += [f"# {printable(text)}" for text in coverage.of_document(document)]
    declared: dict[str, str] = {}
    targets = {target.label: target for target in document.targets}
    for operator in dict.fromkeys(result.operator for result in document.cases):
        cells = [
            (replace(result, params=result.params | targets[cell.target].params), cell)
            for result, cell in document.cells()
            if result.operator == operator
        ]
        cases = RowSet([GridRow.of(result) for result, _ in cells])
        constant, varying = cases.constant, cases.varying
        # These name a benchmark even when constant, so that files of single cases can be merged.
        named = [name for name in constant if name in cases.display.naming]
        settings = {name: written(value) for name, value in constant.items() if name not in named}
        # A setting of an earlier operator lasts until it is declared again, as empty.
        declared = dict.fromkeys(declared, "") | settings
        lines += [f"{name}: {_word(value)}".rstrip() for name, value in declared.items()]
        for result, cell in cells:
            axes = {k: written(v) for k, v in result.params.items() if k in (*named, *varying)}
            axes["target"] = targets[cell.target].own_label
            parts = [f"{name}={_word(value)}" for name, value in axes.items()]
            name = "/".join([f"Benchmark{_word(operator).capitalize()}", *parts])
            for round_ in cell.rounds:
                if kept := round_.kept():
                    nanoseconds = (round_.median_ms or min(kept)) * 1e6
                    lines.append(f"{name} {len(kept) * round_.runs} {nanoseconds:.0f} ns/op")
    return "\n".join(lines) + "\n"


def _word(text: str) -> str:
    """A space ends a name, a slash starts a key, and a final -8 would be read as a CPU count."""
    return re.sub(r"[\s/]|-(?=\d+$)", "_", printable(text))
