"""One row of a layer list, as the work that it describes."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from xbench.errors import UsageError
from xbench.importers.layer import LeftOut, Work
from xbench.importers.table import shapes, vocabulary
from xbench.importers.table.columns import TELLTALE, Columns
from xbench.importers.table.vocabulary import CONVOLUTION, LayerType
from xbench.importers.work import conv_operator
from xbench.ops.case import Impossible, Param
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.sweeps import ListedLayer, every_param, params_of
from xbench.plan.syntax import BadValue

# A row must give these: with a default it would silently describe another layer.
NEVER_ASSUMED = (
    *("op", "channels", "out_channels", "resolution", "kernel", "output_size", "size", "shape"),
    *sorted(name for names in TELLTALE.values() for name in names),
)
# What a table holds where a layer has no use for the column.
NEUTRAL = {"batch": 1, "kernel": (1,), "stride": (1,), "padding": (0,), "dilation": (1,)} | {
    "groups": 1,
    "bias": False,
    "pass": "forward",
}
EMPTY = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a")
# Why a row is left out if it sets one of these parameters and its operator lacks that.
BEYOND = {"dilation": "dilated", "bias": "with a bias", "pass": "backward"}


class ListRow:
    def __init__(self, place: str, cells: list[str], columns: Columns, delimiter: str) -> None:
        if len(cells) > len(columns.titles):
            raise UsageError(
                f"{place}, column {len(cells)}: '{cells[-1][:40]}' has no title above it; "
                "quote any value that holds the separator"
            )
        self._place, self._columns, self._delimiter = place, columns, delimiter
        self._cells = [
            (meaning, title, text)
            for meaning, title, text in zip(columns.meanings, columns.titles, cells, strict=False)
            if meaning and text and (meaning == "name" or text.lower() not in EMPTY)
        ]
        self.texts = {meaning: text for meaning, _, text in self._cells}

    @property
    def kind(self) -> str:
        """What to call it if it is left out."""
        return self.texts.get("operator", "")[:40] or self._type().operator

    def layer(self) -> ListedLayer:
        count = self._read("count", lambda text: syntax.whole_number(self._number(text)))
        # Undo the apostrophe with which xbench's own CSV keeps a name from being a formula.
        name = re.sub(r"^'(?=[=+\-@'])", "", self.texts.get("name", ""))
        return ListedLayer(name, count or 1, self._place)

    def work(self) -> Work:
        kind = self._type()
        given = self._given("conv2d" if kind.operator == CONVOLUTION else kind.operator)
        if kind.op and given.setdefault("op", kind.op) != kind.op:
            raise UsageError(f"{self._at('op')} {given['op']}: the layer's type says {kind.op}")
        self._follow_marks(given)
        if self._is_marked_depthwise() and kind.operator in (CONVOLUTION, "conv2d"):
            kind, given = kind._replace(operator="dwconv"), self._with_multiplier(given)
        name = conv_operator(given) if kind.operator == CONVOLUTION else kind.operator
        work = shapes.translated(Work(name, given), kind)
        self._refuse_foreign(work)
        self._refuse_missing(work)
        return shapes.evenly_padded(work, round_up=bool(self._read("ceil mode", _switch)))

    def _at(self, meaning: str) -> str:
        return f"{self._place}, column '{self._columns.title(meaning)}' ="

    def _read(self, meaning: str, parse: Callable[[str], Any]) -> Any:
        """The value of the cells with this meaning, or None if they are empty."""
        found = set()
        for _, title, text in (cell for cell in self._cells if cell[0] == meaning):
            with naming(f"{self._place}, column '{title}' =", text):
                found.add(parse(text))
                if len(found) > 1 and meaning != "dtype":
                    raise BadValue(f"the column '{self._columns.title(meaning)}' says otherwise")
        if len(found) > 1:
            raise LeftOut("of mixed dtypes")
        return found.pop() if found else None

    def _type(self) -> LayerType:
        kind: LayerType | None = self._read("operator", vocabulary.layer_type)
        if kind:
            return kind
        for name, needed in TELLTALE.items():
            if needed & set(self.texts) and "kernel" not in {x.split()[0] for x in self.texts}:
                return LayerType(name)
        named = vocabulary.known_type(self.texts.get("name", "").rstrip("0123456789_"))
        says_pool = named and named.operator == "pool" and named.op and "groups" not in self.texts
        keeps_channels = self.texts.get("out_channels") in (None, self.texts.get("channels"))
        return named if named and says_pool and keeps_channels else LayerType(CONVOLUTION)

    def _is_marked_depthwise(self) -> bool:
        return self._is_marked_dp() or bool(self._read("is depthwise", _switch))

    def _is_marked_dp(self) -> bool:
        return self._columns.is_scale_sim and "DP" in self.texts.get("name", "")

    def _with_multiplier(self, given: dict[str, Any]) -> dict[str, Any]:
        """SCALE-Sim gives each channel of a DP layer that many filters."""
        channels, filters = given.get("channels", 1), given.get("out_channels", 1)
        each = self._is_marked_dp() and filters != channels
        return given | {"out_channels": channels * filters} if each else given

    def _given(self, name: str) -> dict[str, Any]:
        params, parsed = every_param() | params_of(name), {}
        for meaning in self.texts:
            if meaning in ("dtype", "pass"):
                parsed[meaning] = self._read(
                    meaning, vocabulary.dtype if meaning == "dtype" else vocabulary.pass_
                )
            elif meaning.split()[0] in params:
                with naming(self._at(meaning), self.texts[meaning]):
                    parsed[meaning] = self._value(params[meaning.split()[0]], meaning, name)
        parsed = {meaning: value for meaning, value in parsed.items() if value is not None}
        given = {meaning: value for meaning, value in parsed.items() if " " not in meaning}
        for param in {meaning.split()[0] for meaning in parsed if " " in meaning}:
            axes = (f"{param} height", f"{param} width")
            if missing := [axis for axis in axes if axis not in parsed]:
                raise UsageError(f"{self._at(missing[0])} nothing: fill it in")
            height, width = (parsed[axis] for axis in axes)
            if "same" in (height, width) and height != width:
                raise LeftOut("padded 'same' on one axis")
            given[param] = "same" if height == "same" else height + width
        return given

    def _value(self, param: Param, meaning: str, operator: str) -> Any:
        text = self._number(self.texts[meaning])
        if param.name not in params_of(operator) and text == "0":
            return None
        if param.name == "padding" and text.lower() in ("valid", "none"):
            return (0,)
        value, *more = syntax.parse(param, text)
        if more or (" " in meaning and value != "same" and len(value) != 1):
            raise BadValue("a cell holds one value; write a size as 7 or 51x5")
        return value

    def _follow_marks(self, given: dict[str, Any]) -> None:
        """Columns that are no parameter, yet change what the layer is."""
        for mark, why in (
            ("is transposed", "transposed"),
            ("first transposed", "first transposed"),
        ):
            if self._read(mark, _switch):
                raise LeftOut(why)
        if (self._read("third axis", self._size) or 1) > 1:
            raise LeftOut("3-D")
        padding = given.get("padding", (0,))
        for mark, before in (("bottom padding", padding[0]), ("right padding", padding[-1])):
            if self._read(mark, self._size) not in (None, before):
                raise LeftOut("unevenly padded")
        if self._read("is training", _switch):
            given["pass"] = "backward"
        if self._read("second transposed", _switch):
            given["transpose"] = "b"

    def _refuse_foreign(self, work: Work) -> None:
        """A value that the operator has no use for must not change what the row means."""
        channels = work.given.get("channels")
        for param, value in work.given.items():
            square = value[:1] if isinstance(value, tuple) and len(set(value)) == 1 else value
            per_channel = param in ("out_channels", "groups") and value == channels
            if param in params_of(work.operator) or square == NEUTRAL.get(param) or per_channel:
                continue
            if param in BEYOND:
                raise LeftOut(BEYOND[param])
            shown = every_param()[param].written(value)
            raise UsageError(
                f"{self._at(param)} {shown}: {work.operator} cannot do that; empty the cell"
            )

    def _refuse_missing(self, work: Work) -> None:
        try:
            used = set(work.case().params)
        except Impossible:  # the plan says why, unless an assumed value is the cause
            used = set(work.sweep().axes(cuda=False)) - {"kernel", "output_size"}
        if work.operator == "matmul" and "size" in work.given:
            return
        for name in NEVER_ASSUMED:
            if name not in used or name in work.given:
                continue
            column = name if name in self._columns.meanings else f"{name} height"
            if column in self._columns.meanings:
                raise UsageError(f"{self._at(column)} nothing: {work.operator} needs it")
            also = ", or 'height' and 'width'" if name == "resolution" else ""
            raise UsageError(f"{self._place}: {work.operator} needs a column '{name}'{also}")

    def _size(self, text: str) -> int:
        return syntax.whole_number(self._number(text), 0)

    def _number(self, text: str) -> str:
        """Other programs' ways to write a whole number or a size: 3,0 and 3.0e+00 and (3, 5)."""
        if match := re.fullmatch(r"[(\[]([0-9, ]+?),? *[)\]]", text):
            return match[1].replace(",", "x")
        if self._delimiter != "," and re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
            raise BadValue("the point may mark decimals or thousands; write the number without it")
        # Among commas, "3,0" may be a pair.
        zeros = r"\.0+" if self._delimiter == "," else r",00?|\.0+"
        if re.fullmatch(rf"[0-9]+({zeros})|[0-9](\.[0-9]+)?[eE]\+?[0-9]{{1,2}}", text):
            number = float(text.replace(",", "."))
            return str(int(number)) if number.is_integer() else text
        return text.removeprefix("'")  # xbench's own CSV guards an axis of -1 so


def _switch(text: str) -> bool:
    """Also as BLAS says whether a matrix is transposed."""
    return syntax.switch({"t": "on", "y": "on", "n": "off", "f": "off"}.get(text.lower(), text))
