"""A layer list with a header and one layer on each line, as spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from xbench.errors import UsageError
from xbench.ops import OPERATORS, operator
from xbench.ops.case import Impossible
from xbench.plan import values
from xbench.plan.lists import columns as headers
from xbench.plan.lists.layer import DEFAULTS, convolution, layer, refuse_if_many, tally
from xbench.plan.options import naming, one_of
from xbench.plan.sweeps import Listing, Source, Sweep, every_param, params_of
from xbench.plan.values import BadValue

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows that are not empty
NEVER_ASSUMED = ("op", "channels", "out_channels", "resolution", "kernel", "output_size", "size")


def read_delimited(text: str, name: str) -> Source:
    delimiter, start, titles = _find_header(text, name)
    columns = headers.read_header(titles, f"{name}, line {start}")
    rows = [
        (line, cells)
        for line, cells in _rows(text, delimiter, name)
        if line > start and any(cells) and cells != titles
    ]
    comments = Counter("starting with #" for _, cells in rows if _is_comment(cells))
    rows = [(line, cells) for line, cells in rows if not _is_comment(cells)]
    if "target" in columns and {"status", "timems"} & set(map(headers.plain, titles)):
        rows = _one_line_per_case(rows, columns)
    refuse_if_many(len(rows), name)
    if not rows:
        raise UsageError(f"{name} has a header on line {start}, and no layers under it")
    sweeps = [
        Row(f"{name}, line {line}", cells, titles, columns, delimiter).sweep()
        for line, cells in rows
    ]
    notices = headers.describe(titles, columns) + tally("Lines left out", comments)
    return Source(sweeps, notices=notices)


def _rows(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"{name}, line {reader.line_num}: {error}; is a quote open?") from None


def _find_header(text: str, name: str) -> tuple[str, int, list[str]]:
    candidates = [
        (delimiter, line, cells)
        for delimiter in DELIMITERS
        for line, cells in islice(
            (row for row in _rows(text[:100_000], delimiter, name) if row[1]), HEADER_WITHIN
        )
    ]
    best = max(candidates, key=lambda found: headers.recognised(found[2]), default=None)
    if best is None or headers.recognised(best[2]) < 2:
        raise UsageError(
            f"{name} has no header that xbench knows. Start a layer list with a line such as: "
            "channels,out_channels,resolution,kernel"
        )
    return best


def _is_comment(cells: list[str]) -> bool:
    """'#1' before numbers is a layer's name, and '# old' before them is a row set aside."""
    has_numbers = any(cell[:1].isdigit() for cell in cells[1:])
    return cells[0].startswith("# " if has_numbers else "#")


def _one_line_per_case(
    rows: list[tuple[int, list[str]]], columns: dict[str, int]
) -> list[tuple[int, list[str]]]:
    """xbench's own results repeat each case for every target."""
    first_target: dict[tuple[str | None, ...], str | None] = {}
    kept = []
    for line, cells in rows:
        texts = {meaning: cells[at] if at < len(cells) else None for meaning, at in columns.items()}
        target = texts.pop("target")
        if first_target.setdefault(tuple(texts.values()), target) == target:
            kept.append((line, cells))
    return kept


class Row:
    def __init__(
        self,
        place: str,
        cells: list[str],
        titles: list[str],
        columns: dict[str, int],
        delimiter: str,
    ) -> None:
        if len(cells) > len(titles):
            raise UsageError(
                f"{place}, column {len(cells)}: '{cells[-1][:40]}' has no title above it; "
                "quote any value that holds the separator"
            )
        self.place, self.titles, self.columns = place, titles, columns
        self.delimiter = delimiter
        self.texts = {
            meaning: cells[index]
            for meaning, index in columns.items()
            if index < len(cells) and cells[index]
        }

    def sweep(self) -> Sweep:
        with naming(self._at("operator"), self.texts.get("operator")):
            named = self.texts.get("operator")
            name = one_of(*OPERATORS)(named) if named else "conv2d"
        with naming(self._at("count"), self.texts.get("count")):
            count = values.whole_number(_number(self.texts.get("count", "1"), self.delimiter))
        given = self._given(name)
        name = name if named else convolution(given)
        self._refuse_foreign(name, given)
        # Undo the apostrophe with which xbench's own CSV keeps a name from being a formula.
        title = re.sub(r"^'(?=[=+\-@'])", "", self.texts.get("name", ""))
        sweep = layer(name, given, Listing(title, count, self.place))
        self._refuse_missing(sweep)
        return sweep

    def _at(self, meaning: str) -> str:
        index = self.columns.get(meaning)
        title = meaning if index is None else self.titles[index]
        return f"{self.place}, column '{title}' ="

    def _given(self, name: str) -> dict[str, Any]:
        params, parsed = every_param() | params_of(name), {}
        for meaning, text in self.texts.items():
            param = params.get(meaning.split()[0])
            if param is None:
                continue
            with naming(self._at(meaning), text):
                value, *more = values.parse(param, _number(text, self.delimiter))
                if more or (" " in meaning and (value == "same" or len(value) != 1)):
                    raise BadValue("a cell holds one value; write a size as 7 or 51x5")
            parsed[meaning] = value
        given = {meaning: value for meaning, value in parsed.items() if " " not in meaning}
        for param_name in {meaning.split()[0] for meaning in parsed if " " in meaning}:
            for axis in (f"{param_name} height", f"{param_name} width"):
                if axis not in parsed:
                    raise UsageError(f"{self._at(axis)} nothing: fill it in")
                given[param_name] = (*given.get(param_name, ()), *parsed[axis])
        return given

    def _refuse_foreign(self, name: str, given: dict[str, Any]) -> None:
        """A value that the operator has no use for must not change what the row means."""
        neutral = DEFAULTS | {"out_channels": given.get("channels")}
        if name == "dwconv":
            neutral["groups"] = given.get("channels")
        for param, value in given.items():
            square = value[:1] if isinstance(value, tuple) and len(set(value)) == 1 else value
            if param not in params_of(name) and square != neutral.get(param):
                shown = every_param()[param].written(value)
                raise UsageError(
                    f"{self._at(param)} {shown}: {name} cannot do that; empty the cell"
                )

    def _refuse_missing(self, sweep: Sweep) -> None:
        chosen = next(sweep.combinations(cuda=False))
        try:
            used = operator(sweep.operator).resolve(chosen).params
        except Impossible:  # the plan says why, unless an assumed value is the cause
            used = {name: None for name in chosen if name not in ("kernel", "output_size")}
        for name in NEVER_ASSUMED:
            if name not in used or name in sweep.given:
                continue
            column = name if name in self.columns else f"{name} height"
            if column in self.columns:
                raise UsageError(f"{self._at(column)} nothing: {sweep.operator} needs it")
            also = ", or 'height' and 'width'" if name == "resolution" else ""
            raise UsageError(f"{self.place}: {sweep.operator} needs a column '{name}'{also}")


def _number(text: str, delimiter: str) -> str:
    """Other programs' ways to write a whole number or a size: 3,0 and 3.0e+00 and (3, 5)."""
    if match := re.fullmatch(r"[(\[]([0-9, ]+?),? *[)\]]", text):
        return match[1].replace(",", "x")
    if delimiter != "," and re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
        raise BadValue("the point may mark decimals or thousands; write the number without it")
    zeros = r"\.0+" if delimiter == "," else r",00?|\.0+"  # among commas, "3,0" may be a pair
    if re.fullmatch(rf"[0-9]+({zeros})|[0-9](\.[0-9]+)?[eE]\+?[0-9]{{1,2}}", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text
