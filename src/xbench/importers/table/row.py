"""Read the cells of one row of a layer list. An error names its cell."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from xbench.errors import UsageError
from xbench.importers.layer_work import LayerWork, LeftOut
from xbench.importers.table import vocabulary
from xbench.importers.table.columns import MARKS, TELLTALE, TableColumn
from xbench.importers.table.translation import evenly_padded, translated
from xbench.importers.table.vocabulary import CONVOLUTION, LayerType
from xbench.ops.case import Impossible, Param
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.sweeps import ListedLayer, Shape, Values, every_param, params_of
from xbench.plan.syntax import BadValue

T = TypeVar("T")

# A row must give these: with a default it would silently describe another layer.
NEVER_ASSUMED = (
    *("op", "channels", "out_channels", "resolution", "kernel", "output_size", "size", "shape"),
    *sorted(name for names in TELLTALE.values() for name in names),
)
# What a table holds where a layer has no use for the column.
NEUTRAL = {"batch": 1, "groups": 1, "bias": False, "pass": "forward", "padding": (0,)}
NEUTRAL |= dict.fromkeys(("kernel", "stride", "dilation"), (1,))
EMPTY = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a")
# Why a row is left out if it sets one of these parameters and its operator lacks that.
WHY_LEFT_OUT = {"dilation": "dilated", "bias": "with a bias", "pass": "backward"}
LETTERS = {"t": "on", "y": "on", "n": "off", "f": "off"}  # as BLAS says whether to transpose


class ListRow:
    def __init__(
        self, place: str, cells: list[str], columns: list[TableColumn], delimiter: str
    ) -> None:
        if len(cells) > len(columns):
            raise UsageError(
                f"{place}, column {len(cells)}: '{cells[-1][:40]}' has no title above it; "
                "quote any value that holds the separator"
            )
        self._place = place
        self._columns = columns
        self._delimiter = delimiter
        self._cells = [
            (column, text)
            for column, text in zip(columns, cells, strict=False)
            if column.meaning and text and (column.meaning == "name" or text.lower() not in EMPTY)
        ]
        self.texts = {column.meaning: text for column, text in self._cells}
        self.assumed: list[str] = []  # what work() took for the empty cells that matter

    @property
    def kind(self) -> str:
        """What to call it if it is left out."""
        return self.texts.get("operator", "")[:40] or self._type().operator

    def layer(self) -> ListedLayer:
        count = self._read(
            "count", lambda text: syntax.whole_number(_plain_number(text, self._delimiter))
        )
        # Undo the apostrophe with which xbench's own CSV keeps a name from being a formula.
        name = re.sub(r"^'(?=[=+\-@'])", "", self.texts.get("name", ""))
        return ListedLayer(name, count or 1, self._place)

    def work(self) -> LayerWork:
        kind = self._type()
        given = self._given("conv2d" if kind.operator == CONVOLUTION else kind.operator)
        if kind.op and given.setdefault("op", kind.op) != kind.op:
            raise UsageError(f"{self._cell('op')} {given['op']}: the layer's type says {kind.op}")
        # SCALE-Sim marks a depthwise layer in its name.
        is_dp = "DP" in self.texts.get("name", "") and any(
            vocabulary.plain(column.title) == "ifmapheight" for column in self._columns
        )
        work = translated(kind, given, is_scale_sim_depthwise=is_dp)
        self._refuse_foreign(work)
        self._check_missing(work)
        return evenly_padded(work, ceil_mode=given.get("ceil_mode", False))

    def _title(self, meaning: str) -> str:
        """The title of the first column that has this meaning, or one axis of it."""
        return next((column.title for column in self._columns if column.gives(meaning)), "")

    def _cell(self, meaning: str) -> str:
        """How an error about that cell begins."""
        return f"{self._place}, column '{self._title(meaning) or meaning}' ="

    def _missing(self, meaning: str, operator: str) -> UsageError:
        if self._title(meaning):
            return UsageError(f"{self._cell(meaning)} nothing: {operator} needs it")
        also = ", or 'height' and 'width'" if meaning == "resolution" else ""
        return UsageError(f"{self._place}: {operator} needs a column '{meaning}'{also}")

    def _read(self, meaning: str, parse: Callable[[str], T]) -> T | None:
        """The value of the cells with this meaning, or None if they are empty."""
        values = set()
        for column, text in self._cells:
            if column.meaning != meaning:
                continue
            with naming(f"{self._place}, column '{column.title}' =", text):
                values.add(parse(text))
                if len(values) > 1 and meaning != "dtype":
                    raise BadValue(f"the column '{self._title(meaning)}' says otherwise")
        if len(values) > 1:
            raise LeftOut("of mixed dtypes")
        return values.pop() if values else None

    def _type(self) -> LayerType:
        """By the column of types, or else by the cells that are filled, or else by the name."""
        if kind := self._read("operator", vocabulary.layer_type):
            return kind
        has_kernel = any(column.gives("kernel") for column, _ in self._cells)
        for operator, telltale in TELLTALE.items():
            if telltale & set(self.texts) and not has_kernel:
                return LayerType(operator)
        named = vocabulary.known_type(self.texts.get("name", "").rstrip("0123456789_"))
        if named and named.operator == "pool" and named.op and "groups" not in self.texts:
            keeps_channels = self.texts.get("out_channels") in (None, self.texts.get("channels"))
            if keeps_channels:
                return named
        return LayerType(CONVOLUTION)

    def _given(self, operator: str) -> Values:
        """The value of every parameter and mark in the row, even those that the operator lacks."""
        params = every_param() | params_of(operator) | MARKS
        given = {}
        for name in dict.fromkeys(column.parameter for column, _ in self._cells):
            if name not in params:
                continue
            parse = vocabulary.PARSERS.get(name) or partial(self._value, params[name], operator)
            value: Any = self._read(name, parse)
            axes = {axis: self._read(axis, parse) for axis in (f"{name} height", f"{name} width")}
            if any(axes.values()):
                value = self._height_by_width(axes, operator)
            if value is not None:
                given[name] = value
        return given

    def _height_by_width(self, axes: Values, operator: str) -> Shape | str:
        for meaning, value in axes.items():
            if value is None:
                raise self._missing(meaning, operator)
            if value != "same" and len(value) > 1:
                raise UsageError(f"{self._cell(meaning)} {self.texts[meaning]}: write one number")
        height, width = axes.values()
        if "same" in (height, width) and height != width:
            raise LeftOut("padded 'same' on one axis")
        return "same" if height == "same" else (*height, *width)

    def _value(self, param: Param, operator: str, text: str) -> Any:
        text = _plain_number(text, self._delimiter).lower()
        if text == "0" and param.name not in params_of(operator) | MARKS:
            return None  # a filler, in a column that is for other types of layer
        if param.name == "padding" and text in ("valid", "none"):
            return (0,)
        if param.kind == "switch":
            text = LETTERS.get(text, text)
        value, *more = syntax.parse(param, text)
        if more:
            raise BadValue("a cell holds one value; write a size as 7 or 51x5")
        return value

    def _refuse_foreign(self, work: LayerWork) -> None:
        """A value that the operator has no use for must not change what the row means."""
        channels = work.given.get("channels")
        for param, value in work.given.items():
            square = value[:1] if isinstance(value, tuple) and len(set(value)) == 1 else value
            per_channel = param in ("out_channels", "groups") and value == channels
            if param in params_of(work.operator) or square == NEUTRAL.get(param) or per_channel:
                continue
            if param in WHY_LEFT_OUT:
                raise LeftOut(WHY_LEFT_OUT[param])
            shown = every_param()[param].written(value)
            raise UsageError(
                f"{self._cell(param)} {shown}: {work.operator} cannot do that; empty the cell"
            )

    def _check_missing(self, work: LayerWork) -> None:
        """An empty cell that would size the layer is an error. Other empty cells are reported."""
        try:
            used = work.case().params
        except Impossible:  # the plan says why, unless an assumed value is the cause
            used = work.values()
            used.pop("kernel", None)  # a pool has only one of these two, by its op
            used.pop("output_size", None)
        if work.operator == "matmul" and "size" in work.given:
            return
        for name in NEVER_ASSUMED:
            if name in used and name not in work.given:
                raise self._missing(name, work.operator)
        empty = [name for name in used if self._title(name) and name not in self.texts]
        if "rows" in used and "rows" not in work.given:  # 1, if the list has no column for them
            if "rows" in empty:
                raise self._missing("rows", work.operator)
            if "k" in self.texts:
                raise self._missing("m", work.operator)
        params = params_of(work.operator)
        for name in empty:
            if name not in work.given or name == "rows":  # the rows may have come from the batch
                self.assumed.append(f"{name} {params[name].written(used[name])}")


def _plain_number(text: str, delimiter: str) -> str:
    """Other programs' ways to write a whole number or a size: 3,0 and 3.0e+00 and (3, 5)."""
    if match := re.fullmatch(r"[(\[]([0-9, ]+?),? *[)\]]", text):
        return match[1].replace(",", "x")
    if delimiter != "," and re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
        raise BadValue("the point may mark decimals or thousands; write the number without it")
    # Among commas, "3,0" may be a pair.
    zeros = r"\.0+" if delimiter == "," else r",00?|\.0+"
    if re.fullmatch(rf"[0-9]+({zeros})|[0-9](\.[0-9]+)?[eE]\+?[0-9]{{1,2}}", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else text
    return text.removeprefix("'")  # xbench's own CSV guards an axis of -1 so
