"""Which column of a layer list means what, by its title or else by its values."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from xbench.errors import UsageError
from xbench.importers.table import vocabulary
from xbench.importers.table.vocabulary import CONVOLUTION, plain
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
MARKS = {
    name: Param(name, "switch", None, "")
    for name in ("depthwise", "transposed", "training", "ceil_mode", "trans_a", "trans_b")
} | {x: Param(x, "count", None, "", minimum=0) for x in ("pad_bottom", "pad_right", "kernel_depth")}
TYPE_TITLES = ("operator", "type", "layertype", "optype", "opname", "kind", "operation", "convtype")
PER_AXIS = {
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
ALWAYS_READ = ("conv2d", "pool", "elementwise")
REPEATABLE = ("dtype", "pass")  # each row's cells must then agree


@cache
def _titles(operators: tuple[str, ...]) -> dict[str, str]:
    """Only of these operators, so that a convolution's 'units' or 'length' stays a remark."""
    params = [param for name in operators for param in params_of(name).values()]
    known = {title: meaning for meaning, titles in TITLES.items() for title in titles.split()}
    known |= {plain(meaning): meaning for meaning in (*TITLES, *MARKS)}
    for name, stems in PER_AXIS.items():
        for axis, endings in (("height", ("h", "y", "height")), ("width", ("w", "x", "width"))):
            spellings = [stem + ending for stem in stems.split() for ending in endings]
            spellings += [axis[0] + stem for stem in stems.split() if len(stem) > 2]
            known |= dict.fromkeys(spellings, f"{name} {axis}")
    known |= {title: x.name for x in params for title in PARAMETER_TITLES.get(x.name, "").split()}
    known |= {title: "batch" for name in operators for title in BATCH_TITLES.get(name, "").split()}
    return known | {plain(param.name): param.name for param in params}


def recognised(row: list[str]) -> int:
    known = {*_titles(tuple(OPERATORS)), *AMBIGUOUS, *TYPE_TITLES}
    return len({plain(title) for title in row} & known)


class Columns:
    """`meanings` has each column's, or '' for one that is ignored."""

    def __init__(self, titles: list[str], rows: list[list[str]], place: str) -> None:
        self.titles, self._place = titles, place
        self.words = [plain(title) for title in titles]
        values = [{row[at] if at < len(row) else "" for row in rows} for at in range(len(titles))]
        typed = self._type_column(values)
        known = _titles(self._operators(values[typed] if typed is not None else set()))
        self.meanings: list[str] = []
        for at, word in enumerate(self.words):
            filled = values[at] - {""}
            meaning = "operator" if at == typed else self._by_title(at, known) or _by_values(filled)
            if not meaning and word in TYPE_TITLES and filled and "operator" not in self.words:
                meaning = "operator"  # a second one, which is refused
            rival = meaning and (self.find(meaning) or self.title(meaning.split()[0]))
            if rival and meaning not in REPEATABLE:
                raise UsageError(
                    f"{place}: the columns '{rival}' and '{titles[at]}' both mean "
                    f"{meaning.split()[0]}; remove or rename one"
                )
            self.meanings.append(meaning)

    def title(self, *meanings: str) -> str:
        """That of the first column with one of these meanings, or ''."""
        pairs = zip(self.titles, self.meanings, strict=False)
        return next((title or "?" for title, meaning in pairs if meaning in meanings), "")

    def find(self, meaning: str) -> str:
        """The title of a column that gives this, or one axis of it."""
        return self.title(meaning, f"{meaning} height", f"{meaning} width")

    def describe(self) -> str:
        pairs = list(zip(self.titles, self.meanings, strict=True))
        ignored = [title for title, meaning in pairs if title and meaning in ("", "target")]
        read = [
            t if plain(t) == plain(m) else f"{t} as {m}"
            for t, m in pairs
            if m not in ("", "target")
        ]
        return f"Columns read: {', '.join(read)}. Ignored: {', '.join(ignored) or 'none'}."

    def _type_column(self, distinct: list[set[str]]) -> int | None:
        for title in (*TYPE_TITLES, "op"):
            at = self.words.index(title) if title in self.words else None
            if at is not None and (title == "operator" or not _by_values(distinct[at] - {""})):
                return at
        known = _titles(tuple(OPERATORS))
        unknown = (at for at, word in enumerate(self.words) if word not in known)
        return next((at for at in unknown if _are_types(distinct[at])), None)

    def _operators(self, types: Iterable[str]) -> tuple[str, ...]:
        named = {kind.operator for kind in map(vocabulary.known_type, types) if kind}
        for name, needed in TELLTALE.items():
            if needed <= {_titles((name,)).get(word) for word in self.words}:
                named.add(name)
        return (*ALWAYS_READ, *sorted(named - {CONVOLUTION}))

    def _by_title(self, at: int, known: dict[str, str]) -> str:
        word, cudnn = self.words[at], {"r", "s"} <= set(self.words)
        if word == "n" and not TELLTALE["matmul"] <= set(self.words):
            return "batch"
        meaning = (CUDNN.get(word) if cudnn else None) or known.get(word, "")
        if not meaning and word in AMBIGUOUS and not (cudnn and word == "p" and "q" in self.words):
            raise UsageError(
                f"{self._place}: the column '{self.titles[at]}' could be {AMBIGUOUS[word]}; "
                "rename it"
            )
        return meaning


def _by_values(values: set[str]) -> str:
    for meaning, is_one in (("dtype", vocabulary.is_dtype), ("pass", vocabulary.is_pass)):
        if values and all(map(is_one, values)):
            return meaning
    return ""


def _are_types(values: set[str]) -> bool:
    """A column of activations or norms says what follows a layer, and not what the layer is."""
    if "" in values or {plain(value) for value in values} & {"", "none", "no"}:
        return False
    kinds = [kind for kind in map(vocabulary.known_type, values) if kind]
    main = {CONVOLUTION, "conv2d", "dwconv", "pool", *TELLTALE}
    return 2 * len(kinds) >= len(values) and any(kind.operator in main for kind in kinds)
