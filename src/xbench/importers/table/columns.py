"""Which column of a layer list means what, by its title or else by its values."""

from dataclasses import dataclass
from functools import cache
from itertools import product

from xbench.errors import UsageError
from xbench.importers.table.vocabulary import (
    CONVOLUTION,
    PARSERS,
    known_type,
    meaning_by_values,
    plain,
)
from xbench.ops import OPERATORS
from xbench.ops.case import Param
from xbench.plan.sweeps import params_of

# Other titles of a parameter, which count only in a list of operators that have it.
PARAMETER_TITLES = {
    "batch": "batchsize mb bs",
    "channels": "c cin ci ic inc inch channel inchannel inchannels inputchannels channelsin",
    "out_channels": "cout co oc outc outch outchannel outputchannels channelsout filters "
    "numfilter numfilters",
    "groups": "g group numgroups",
    "resolution": "inputsize imagesize hw",
    "kernel": "kernelsize filtersize ksize",
    "stride": "strides",
    "padding": "pad pads",
    "dilation": "dilations",
    "bias": "hasbias usebias",
    "rows": "tokens",
    "in_features": "inputfeatures indim fanin",
    "out_features": "outputfeatures outdim fanout units",
    "heads": "numheads nheads nhead qheads",
    "kv_heads": "numkvheads nkvheads numkeyvalueheads",
    "length": "seq seqlen sequencelength qlen querylength",
    "kv_length": "kvlen kvseqlen keylength",
    "head_size": "headdim dhead",
    "causal": "iscausal",
    "axis": "dim",
}
BATCH_TITLES = {"matmul": "b batchcount", "attention": "b", "conv2d": "n minibatch"}
# Titles that count in any list. "resolution height" means one axis of the resolution.
TITLES = {
    "name": "layer layername",
    "count": "repeat repeats repetitions occurrences",
    "target": "",  # in xbench's own output, which has a line for each target
    "listing": "",  # and for each design
    "dtype": "precision datatype",
    "pass": "direction dir phase",
    "resolution height": "h ih hin inh height inheight inputh inputheight ifmapheight imageheight",
    "resolution width": "w iw win inw width inwidth inputw inputwidth ifmapwidth imagewidth",
    "padding height": "padtop paddingtop",
    "padding width": "padleft paddingleft",
    "pad_bottom": "paddingbottom",
    "pad_right": "paddingright",
    "kernel_depth": "kd kerneld filterdepth",
    "depthwise": "isdepthwise",
    "transposed": "istransposed deconv isdeconv",
    "training": "istraining backward isbackward",
    "trans_a": "transposea at",
    "trans_b": "transposeb bt",
}
# Columns that are no operator's parameter, yet change what a layer is.
SWITCHES = ("depthwise", "transposed", "training", "ceil_mode", "trans_a", "trans_b")
COUNTS = ("pad_bottom", "pad_right", "kernel_depth")
MARKS = {name: Param(name, "switch", None, "") for name in SWITCHES}
MARKS |= {name: Param(name, "count", None, "", minimum=0) for name in COUNTS}
TYPE_TITLES = ("operator", "type", "layertype", "optype", "opname", "kind", "operation", "convtype")
# With an axis, each stem is a title: kh, kernel_width, pad_y.
AXIS_STEMS = {
    "kernel": "k f kernel kernelsize filter",
    "stride": "s stride strides",
    "padding": "p pad padding",
    "dilation": "d dil dilation",
}
# Letters that mean one thing in cuDNN's notation, which has both R and S, and another outside it.
CUDNN = {
    "k": "out_channels",
    "r": "kernel height",
    "s": "kernel width",
    "u": "stride height",
    "v": "stride width",
}
AMBIGUOUS = {
    "k": "kernel or out_channels",
    "s": "stride or kernel_w",
    "r": "resolution or kernel_h",
    "p": "padding or the output's height",
    "d": "dilation or depth",
    "filter": "kernel or out_channels",
}
# Without a type, a row is a convolution unless it has all of one of these sets.
TELLTALE = {
    "matmul": {"m", "n", "k"},
    "linear": {"in_features", "out_features"},
    "attention": {"heads", "length", "head_size"},
}
ALWAYS_READ = ("conv2d", "pool", "elementwise")  # any list may have these operators' titles


@dataclass(frozen=True)
class TableColumn:
    title: str
    meaning: str  # '' if it is ignored

    @property
    def parameter(self) -> str:
        """'kernel', whether it means all of the kernel or 'kernel height'."""
        return self.meaning.partition(" ")[0]

    def gives(self, meaning: str) -> bool:
        """Whether it holds that value, or one axis of it."""
        return meaning in (self.meaning, self.parameter)


@cache
def _titles(operators: tuple[str, ...]) -> dict[str, str]:
    """The meaning of each title in a list of these operators.

    The titles of other operators are left out, so a convolution's 'units' column stays a remark.
    """
    known: dict[str, str] = {}
    for meaning, titles in TITLES.items():
        known |= dict.fromkeys(titles.split(), meaning)
    known |= {plain(meaning): meaning for meaning in (*TITLES, *MARKS)}
    for name, stems in AXIS_STEMS.items():
        for stem, (axis, letter) in product(stems.split(), [("height", "y"), ("width", "x")]):
            spellings = [stem + axis, stem + axis[0], stem + letter]  # padheight, padh, pady
            if len(stem) > 2:
                spellings.append(axis[0] + stem)  # hpad
            known |= dict.fromkeys(spellings, f"{name} {axis}")
    params = [param for name in operators for param in params_of(name)]
    for param in params:
        known |= dict.fromkeys(PARAMETER_TITLES.get(param, "").split(), param)
    for name in operators:
        known |= dict.fromkeys(BATCH_TITLES.get(name, "").split(), "batch")
    return known | {plain(param): param for param in params}


def count_known_titles(row: list[str]) -> int:
    known = {*_titles(tuple(OPERATORS)), *AMBIGUOUS, *TYPE_TITLES}
    return len({plain(title) for title in row} & known)


def read_columns(titles: list[str], rows: list[list[str]], place: str) -> list[TableColumn]:
    words = list(map(plain, titles))
    values = [{row[i] if i < len(row) else "" for row in rows} for i in range(len(titles))]
    type_index = _type_column(words, values)
    known = _known_titles(words, set() if type_index is None else values[type_index])
    columns: list[TableColumn] = []
    for index, (title, word) in enumerate(zip(titles, words, strict=True)):
        if index == type_index:
            meaning = "operator"
        elif word in AMBIGUOUS and word not in known:
            raise UsageError(f"{place}: the column '{title}' could be {AMBIGUOUS[word]}; rename it")
        else:
            meaning = known.get(word) or meaning_by_values(values[index])
        if not meaning and word in TYPE_TITLES and any(values[index]) and "operator" not in words:
            meaning = "operator"  # a second column of types, which is refused
        column = TableColumn(title, meaning)
        if meaning and meaning not in PARSERS:
            _refuse_overlap(columns, column, place)
        columns.append(column)
    return columns


def _refuse_overlap(earlier: list[TableColumn], column: TableColumn, place: str) -> None:
    for other in earlier:
        if column.gives(other.meaning) or other.gives(column.meaning):
            meaning = min(column.meaning, other.meaning, key=len)
            raise UsageError(
                f"{place}: the columns '{other.title}' and '{column.title}' both mean {meaning}; "
                "remove or rename one"
            )


def _known_titles(words: list[str], types: set[str]) -> dict[str, str]:
    """What titles mean in a list with this header, and these values in its column of types."""
    operators = {kind.operator for kind in map(known_type, types) if kind} - {CONVOLUTION}
    for name, needed in TELLTALE.items():
        if needed <= {_titles((name,)).get(word) for word in words}:
            operators.add(name)
    known = dict(_titles((*ALWAYS_READ, *sorted(operators))))
    if "r" in words and "s" in words:
        known |= CUDNN
        if "q" in words:  # P and Q are the output's size
            known["p"] = ""
    if not TELLTALE["matmul"] <= set(words):
        known["n"] = "batch"
    return known


def describe(columns: list[TableColumn]) -> str:
    read = []
    ignored = []
    for column in columns:
        if column.meaning in ("", "target"):
            if column.title:
                ignored.append(column.title)
        elif plain(column.title) == plain(column.meaning):
            read.append(column.title)
        else:
            read.append(f"{column.title} as {column.meaning}")
    return f"Columns read: {', '.join(read)}. Ignored: {', '.join(ignored) or 'none'}."


def _type_column(words: list[str], values: list[set[str]]) -> int | None:
    """The position of the column of layer types: by its title, or else by its values."""
    for title in (*TYPE_TITLES, "op"):
        if title in words:
            index = words.index(title)
            # A column called 'type' may hold dtypes instead.
            if title == "operator" or not meaning_by_values(values[index]):
                return index
    for index, word in enumerate(words):
        if word not in _titles(tuple(OPERATORS)) and _are_types(values[index]):
            return index
    return None


def _are_types(values: set[str]) -> bool:
    """A column of activations or norms says what follows a layer, and not what the layer is."""
    operators = [kind.operator for kind in map(known_type, values) if kind]
    has_gaps = any(plain(value) in ("", "none", "no") for value in values)
    main_operators = {CONVOLUTION, "conv2d", "dwconv", "pool", *TELLTALE}
    is_mostly_known = 2 * len(operators) >= len(values)
    return is_mostly_known and not has_gaps and not main_operators.isdisjoint(operators)
