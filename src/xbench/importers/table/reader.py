"""Find a table's header and its rows of layers, among titles and comments."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from xbench.errors import UsageError
from xbench.importers.collector import LayerCollector, first_few, tally
from xbench.importers.layer_work import LeftOut
from xbench.importers.table import vocabulary
from xbench.importers.table.columns import TYPE_TITLES, count_known_titles, describe, read_columns
from xbench.importers.table.row import ListRow
from xbench.plan.sweeps import Source, refuse_if_many

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows that are not empty
# #2 is part of a name, and a spreadsheet's #N/A or #REF! is a value that went wrong.
COMMENT = re.compile(r"(?:^|\s|(?<=\d))(?:#(?![0-9]+$|N/A$|[A-Z/0]+[!?]$|#+$)|//)")


class Header(NamedTuple):
    delimiter: str
    line: int
    titles: list[str]


def find_header(text: str, name: str) -> Header | None:
    """The row that has the most known titles, under any delimiter."""
    candidates = []
    for delimiter in DELIMITERS:
        for number, cells in islice(_lines(text[:100_000], delimiter, name), HEADER_WITHIN):
            cells[-1] = re.split(r"\s#\s", cells[-1])[0]  # without a comment
            candidates.append(Header(delimiter, number, _trimmed(cells)))
    best = max(candidates, key=lambda header: count_known_titles(header.titles), default=None)
    return best if best and count_known_titles(best.titles) >= 2 else None


def read_table(text: str, header: Header, name: str) -> list[Source]:
    """One source, or one for each design in xbench's own output."""
    lines, notices = _layer_lines(text, header, name)
    if not lines:
        raise UsageError(f"{name} has a header on line {header.line}, and no layers under it")
    columns = read_columns(header.titles, list(lines.values()), f"{name}, line {header.line}")
    rows = {
        number: ListRow(f"{name}, line {number}", cells, columns, header.delimiter)
        for number, cells in lines.items()
    }
    has_results = any(vocabulary.plain(title) in ("status", "timems") for title in header.titles)
    if has_results and any(column.meaning == "target" for column in columns):
        rows = _one_row_per_case(rows)
    has_designs = len({row.texts.get("listing") for row in rows.values()}) > 1
    designs: dict[str, LayerCollector] = {}
    assumed = []
    for number, row in rows.items():
        design = row.texts.get("listing", name) if has_designs else name
        layers = designs.setdefault(design, LayerCollector(design))
        if vocabulary.unqualified(row.texts.get("operator", "")) in vocabulary.NO_WORK:
            continue
        layer = row.layer()
        try:
            layers.add(row.work(), layer)
        except LeftOut as why:
            layers.leave_out(row.kind, why, layer.count, number)
        assumed += [f"{value} on line {number}" for value in row.assumed]
    notices.insert(0, describe(columns))
    if assumed:
        notices.append(f"Empty cells were read as: {first_few(assumed)}.")
    return [layers.source(notices) for layers in designs.values()]


def _lines(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if cells := _trimmed(row):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"{name}, line {reader.line_num}: {error}; is a quote open?") from None


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _layer_lines(text: str, header: Header, name: str) -> tuple[dict[int, list[str]], list[str]]:
    """The cells of each layer, by its line, and notices of the other lines."""
    lines = {}
    titles = []
    comments: Counter[str] = Counter()
    for number, cells in _lines(text, header.delimiter, name):
        if number <= header.line or cells == header.titles:
            continue
        if _is_comment(cells):
            comments["starting with #" if cells[0].startswith("#") else "starting with //"] += 1
        elif _is_title(cells, header):
            title = next(cell for cell in cells if cell)
            titles.append(f"line {number} ('{title[:30]}')")
        else:
            lines[number] = _before_comment(cells, len(header.titles))
            refuse_if_many(len(lines), name)
    notices = tally("Lines left out", comments)
    if titles:
        notices.append(f"Skipped as a title: {first_few(titles)}.")
    return lines, notices


def _is_comment(cells: list[str]) -> bool:
    """'#1' before numbers is a layer's name, and '# old' before them is a row set aside."""
    has_numbers = any(cell[:1].isdigit() for cell in cells[1:])
    return cells[0].startswith(("# " if has_numbers else "#", "//"))


def _is_title(cells: list[str], header: Header) -> bool:
    """Words alone in a row, the rule under a Markdown header, or a spreadsheet's total."""
    first, *others = (cell for cell in cells if cell)
    if first[:1].isdigit():
        return False
    if all(re.fullmatch(r":?[-=]{3,}:?", cell) for cell in (first, *others)):
        return True
    if re.fullmatch(r"(sub|grand)?totals?", vocabulary.plain(first)):
        return True
    if others:
        return False
    has_another_delimiter = len(re.findall(r"[,;\t|] *[0-9]", first)) > 1
    is_layer = vocabulary.plain(header.titles[0]) in TYPE_TITLES and vocabulary.known_type(first)
    return not (has_another_delimiter or is_layer)


def _before_comment(cells: list[str], columns: int) -> list[str]:
    """A comment starts in the row's last cell, or in one that has no title. Others may hold a #."""
    for index in range(min(columns, len(cells)) - 1, len(cells)):
        if comment := COMMENT.search(cells[index]):
            return _trimmed([*cells[:index], cells[index][: comment.start()]])
    return cells


def _one_row_per_case(rows: dict[int, ListRow]) -> dict[int, ListRow]:
    """xbench's own results repeat each case for every target."""
    first_target: dict[tuple[tuple[str, str], ...], str | None] = {}
    kept = {}
    for number, row in rows.items():
        texts = dict(row.texts)
        target = texts.pop("target", None)
        if first_target.setdefault(tuple(texts.items()), target) == target:
            kept[number] = row
    return kept
