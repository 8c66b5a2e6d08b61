"""A report as Markdown, ready to paste into a bug report."""

import re

from xbench.report.text_table import Report, Table
from xbench.report.words import printable


def escaped(text: str) -> str:
    """Shown as typed: no markup, no HTML, no mathematics."""
    return re.sub(
        r"[\\`*\[\]<>|~$&#@]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])", r"\\\g<0>", printable(text)
    )


def markdown(report: Report) -> str:
    blocks = list(map(_sentence, report.alerts))
    for number, table in enumerate(report.tables):
        blocks.append(f"**{escaped(table.heading)}**")
        if number == 0:
            blocks += [*map(_sentence, report.setup), _fenced(report.legend, "text")]
        blocks += [_table(table), *map(_sentence, table.remarks)]
    blocks += map(_sentence, [*map(str, report.footnotes), *report.remarks, *report.summary])
    for table in report.closing:
        blocks += [f"**{escaped(table.heading)}**", _table(table)]
    blocks.append("\n".join(f"- {_sentence(line)}" for line in report.details))
    # The command keeps its line breaks and tabs, so that it can be run again.
    command = re.sub(r"[^\n\t]+", lambda match: printable(match[0]), report.command)
    blocks.append(_fenced([command], "sh"))
    return "\n\n".join(block for block in blocks if block) + "\n"


def _fenced(lines: list[str], language: str) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}" if text else ""


def _sentence(text: str) -> str:
    """It may start with a label, which must not open a list."""
    return re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", escaped(text.strip()))


def _table(table: Table) -> str:
    if not table.columns:
        return ""
    rows = [
        [escaped(column.title) for column in table.columns],
        [":--" if column.left else "--:" for column in table.columns],
        *([escaped(str(text)) for text in row] for row in table.rows),
        *(
            [f"**{escaped(str(text))}**" if str(text) else "" for text in row]
            for row in table.totals
        ),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
