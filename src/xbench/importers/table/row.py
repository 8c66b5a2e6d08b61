"""The work of one row of a layer list, and the errors that name a cell.

Tables describe every layer in a convolution's columns, so each type is given its own parameters.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple

from xbench.errors import UsageError
from xbench.importers.collector import LayerWork, LeftOut
from xbench.importers.table import vocabulary
from xbench.importers.table.columns import MARKS, TELLTALE
from xbench.importers.table.vocabulary import CONVOLUTION, LayerType
from xbench.importers.torch_calls import axis, conv_operator, pool
from xbench.ops.case import Impossible, Param
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.overrides import FLAT_AXIS, WINDOW, Shape, Values
from xbench.plan.sweeps import ListedLayer, every_param, params_of
from xbench.plan.syntax import BadValue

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
BEYOND = {"dilation": "dilated", "bias": "with a bias", "pass": "backward"}
LETTERS = {"t": "on", "y": "on", "n": "off", "f": "off"}  # as BLAS says whether to transpose


class Header(NamedTuple):
    delimiter: str
    line: int
    titles: list[str]


class ListCell(NamedTuple):
    meaning: str
    title: str
    text: str


class ListRow:
    def __init__(self, place: str, cells: list[str], header: Header, meanings: list[str]) -> None:
        if len(cells) > len(meanings):
            raise UsageError(
                f"{place}, column {len(cells)}: '{cells[-1][:40]}' has no title above it; "
                "quote any value that holds the separator"
            )
        self._place, self._header, self._meanings = place, header, meanings
        self._cells = [
            ListCell(meaning, title, text)
            for meaning, title, text in zip(meanings, header.titles, cells, strict=False)
            if meaning and text and (meaning == "name" or text.lower() not in EMPTY)
        ]
        self.texts = {cell.meaning: cell.text for cell in self._cells}
        self.assumed: list[str] = []  # what work() took for the empty cells that matter

    @property
    def kind(self) -> str:
        """What to call it if it is left out."""
        return self.texts.get("operator", "")[:40] or self._type().operator

    def layer(self) -> ListedLayer:
        count = self._read("count", lambda text: syntax.whole_number(self._number(text)))
        # Undo the apostrophe with which xbench's own CSV keeps a name from being a formula.
        name = re.sub(r"^'(?=[=+\-@'])", "", self.texts.get("name", ""))
        return ListedLayer(name, count or 1, self._place)

    def work(self) -> LayerWork:
        kind = self._type()
        given = self._given("conv2d" if kind.operator == CONVOLUTION else kind.operator)
        if kind.op and given.setdefault("op", kind.op) != kind.op:
            raise UsageError(f"{self._at('op')} {given['op']}: the layer's type says {kind.op}")
        # SCALE-Sim's mark of a depthwise layer, whose filters are for each channel.
        is_scale_sim = "ifmapheight" in map(vocabulary.plain, self._header.titles)
        work = _translated(kind, given, is_dp=is_scale_sim and "DP" in self.texts.get("name", ""))
        self._refuse_foreign(work)
        self._check_missing(work)
        return _evenly_padded(work, given.get("ceil_mode", False))

    def _title(self, meaning: str) -> str:
        """The title of the first column that has this meaning, or one axis of it."""
        pairs = zip(self._header.titles, self._meanings, strict=True)
        return next((title for title, own in pairs if meaning in (own, own.split(" ")[0])), "")

    def _at(self, meaning: str) -> str:
        """How an error about that cell begins."""
        return f"{self._place}, column '{self._title(meaning) or meaning}' ="

    def _lacks(self, meaning: str, operator: str) -> UsageError:
        if self._title(meaning):
            return UsageError(f"{self._at(meaning)} nothing: {operator} needs it")
        also = ", or 'height' and 'width'" if meaning == "resolution" else ""
        return UsageError(f"{self._place}: {operator} needs a column '{meaning}'{also}")

    def _read(self, meaning: str, parse: Callable[[str], Any]) -> Any:
        """The value of the cells with this meaning, or None if they are empty."""
        found = set()
        for cell in self._cells:
            if cell.meaning != meaning:
                continue
            with naming(f"{self._place}, column '{cell.title}' =", cell.text):
                found.add(parse(cell.text))
                if len(found) > 1 and meaning != "dtype":
                    raise BadValue(f"the column '{self._title(meaning)}' says otherwise")
        if len(found) > 1:
            raise LeftOut("of mixed dtypes")
        return found.pop() if found else None

    def _type(self) -> LayerType:
        kind: LayerType | None = self._read("operator", vocabulary.layer_type)
        if kind:
            return kind
        has_kernel = any(meaning.split()[0] == "kernel" for meaning in self.texts)
        for name, needed in TELLTALE.items():
            if needed & set(self.texts) and not has_kernel:
                return LayerType(name)
        named = vocabulary.known_type(self.texts.get("name", "").rstrip("0123456789_"))
        if named and named.operator == "pool" and named.op and "groups" not in self.texts:
            keeps_channels = self.texts.get("out_channels") in (None, self.texts.get("channels"))
            if keeps_channels:
                return named
        return LayerType(CONVOLUTION)

    def _given(self, operator: str) -> Values:
        params, given = every_param() | params_of(operator) | MARKS, {}
        for name in dict.fromkeys(meaning.split()[0] for meaning in self.texts):
            if name not in params:
                continue
            parse = vocabulary.PARSERS.get(name) or partial(self._value, params[name], operator)
            given[name] = self._read(name, parse)
            axes = {x: self._read(x, parse) for x in (f"{name} height", f"{name} width")}
            if any(axes.values()):
                given[name] = self._joined(axes, operator)
        return {name: value for name, value in given.items() if value is not None}

    def _joined(self, axes: Values, operator: str) -> Any:
        for name, value in axes.items():
            if value is None:
                raise self._lacks(name, operator)
            if value != "same" and len(value) > 1:
                raise UsageError(f"{self._at(name)} {self.texts[name]}: write one number")
        height, width = axes.values()
        if "same" in (height, width) and height != width:
            raise LeftOut("padded 'same' on one axis")
        return "same" if height == "same" else height + width

    def _value(self, param: Param, operator: str, text: str) -> Any:
        text = self._number(text).lower()
        if text == "0" and param.name not in params_of(operator) | MARKS:
            return None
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
            if param in BEYOND:
                raise LeftOut(BEYOND[param])
            shown = every_param()[param].written(value)
            raise UsageError(
                f"{self._at(param)} {shown}: {work.operator} cannot do that; empty the cell"
            )

    def _check_missing(self, work: LayerWork) -> None:
        """An empty cell that would size the layer is an error. Other empty cells are reported."""
        try:
            used = work.case().params
        except Impossible:  # the plan says why, unless an assumed value is the cause
            used = next(work.sweep().combinations(cuda=False))
            used = {k: v for k, v in used.items() if k not in ("kernel", "output_size")}
        if work.operator == "matmul" and "size" in work.given:
            return
        for name in NEVER_ASSUMED:
            if name in used and name not in work.given:
                raise self._lacks(name, work.operator)
        empty = [name for name in used if self._title(name) and name not in self.texts]
        if "rows" in used.keys() - work.given and ("rows" in empty or "k" in self.texts):
            raise self._lacks("rows" if "rows" in empty else "m", work.operator)
        params = params_of(work.operator)
        for name in empty:
            if name not in work.given or name == "rows":  # the rows may have come from the batch
                self.assumed.append(f"{name} {params[name].written(used[name])}")

    def _number(self, text: str) -> str:
        """Other programs' ways to write a whole number or a size: 3,0 and 3.0e+00 and (3, 5)."""
        if match := re.fullmatch(r"[(\[]([0-9, ]+?),? *[)\]]", text):
            return match[1].replace(",", "x")
        if self._header.delimiter != "," and re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
            raise BadValue("the point may mark decimals or thousands; write the number without it")
        # Among commas, "3,0" may be a pair.
        zeros = r"\.0+" if self._header.delimiter == "," else r",00?|\.0+"
        if re.fullmatch(rf"[0-9]+({zeros})|[0-9](\.[0-9]+)?[eE]\+?[0-9]{{1,2}}", text):
            number = float(text.replace(",", "."))
            return str(int(number)) if number.is_integer() else text
        return text.removeprefix("'")  # xbench's own CSV guards an axis of -1 so


def _translated(kind: LayerType, cells: Values, is_dp: bool) -> LayerWork:
    """From the columns of a convolution to the parameters of this type of layer."""
    given, name = _following_marks(cells), kind.operator
    if name in (CONVOLUTION, "conv2d") and (is_dp or cells.get("depthwise")):
        name, channels = "dwconv", given.get("channels", 1)
        if is_dp and given.get("out_channels", 1) != channels:
            given["out_channels"] = given.get("out_channels", 1) * channels
    if name in (CONVOLUTION, "conv2d", "dwconv"):
        return _convolution(name, given, kind.dims)
    if name == "pool":
        if kind.dims:
            given.setdefault("dims", kind.dims)
        if kind.is_global:
            given.setdefault("output_size", (1,))
    elif name == "linear":
        _linear(given)
    elif name in ("norm", "softmax") and "channels" in given and "shape" not in given:
        batch, channels = given.pop("batch", 1), given.pop("channels")
        plane = _plane(given.pop("resolution", ()))
        is_last = given.get("op") in (None, "layer", "rms")  # these work along the last axis
        given["shape"] = (batch, *plane, channels) if is_last else (batch, channels, *plane)
        if given.get("out_channels") == channels:
            del given["out_channels"]
    return LayerWork(name, given)


def _evenly_padded(work: LayerWork, round_up: bool) -> LayerWork:
    """For a pool in ceil mode, or with an even kernel and 'same' padding."""
    is_even = any(k % 2 == 0 for k in work.given.get("kernel", ()))
    same = is_even and work.given.get("padding") == "same"
    if work.operator != "pool" or not (same or round_up):
        return work
    with suppress(Impossible):  # the plan says why
        case = work.with_values({"padding": (0,)} if same else {}).case()
        if "stride" in case.params:
            axes = zip(case.resolution, case.kernel, case.stride, case.padding, strict=True)
            window = [axis(n, k, s, 1, None if same else p, None, round_up) for n, k, s, p in axes]
            return pool(window, **work.given)
    return work


def _following_marks(cells: Values) -> Values:
    given = {name: value for name, value in cells.items() if name not in MARKS}
    padding = given.get("padding", (0,))
    ends = (cells.get("pad_bottom", padding[0]), cells.get("pad_right", padding[-1]))
    if cells.get("transposed") or cells.get("trans_a"):
        raise LeftOut("transposed" if cells.get("transposed") else "first transposed")
    if cells.get("kernel_depth", 1) > 1:
        raise LeftOut("3-D")
    if ends != (padding[0], padding[-1]):
        raise LeftOut("unevenly padded")
    if padding != "same" and len(padding) == 4:  # the sides, in an order that frameworks differ on
        if len(set(padding)) > 1:
            raise LeftOut("with padding for each side")
        given["padding"] = padding[:1]
    if cells.get("training"):
        given["pass"] = "backward"
    if cells.get("trans_b"):
        given["transpose"] = "b"
    return given


def _convolution(name: str, given: Values, dims: int) -> LayerWork:
    name = conv_operator(given) if name == CONVOLUTION else name
    sizes = {key: given[key] for key in WINDOW if isinstance(given.get(key), tuple)}
    if dims == 3 or any(len(size) == 3 for size in sizes.values()):
        raise LeftOut("3-D")
    for key, size in sizes.items():
        if dims == 1 and len(size) == 1:  # as an image of one row
            given[key] = (FLAT_AXIS[key], *size)
    channels, filters = given.get("channels", 1), given.get("out_channels", 1)
    if name == "dwconv" and filters > channels and filters % channels == 0:
        return LayerWork("conv2d", given | {"groups": channels})
    if name == "dwconv" and filters == 1:  # counted for each channel
        given.pop("out_channels", None)
    return LayerWork(name, given)


def _linear(given: Values) -> None:
    renamed = {"m": "rows", "k": "in_features", "n": "out_features", "out_channels": "out_features"}
    for name, own in renamed.items():
        if name in given and own not in given:
            given[own] = given.pop(name)
    if "channels" in given and "in_features" not in given:
        given["in_features"] = given.pop("channels")
        # A kernel as large as the image takes all of it as one row.
        if _plane(given.get("kernel", (1,))) == _plane(given.get("resolution", (1,))):
            given["in_features"] *= prod(_plane(given.pop("kernel", (1,))))
            given.pop("resolution", None)
    if "batch" in given:
        given["rows"] = given.get("rows", 1) * given.pop("batch")


def _plane(size: Shape) -> Shape:
    return size * 2 if len(size) == 1 else size
