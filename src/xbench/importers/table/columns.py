"""Which column of a layer list means what, by its title or else by its values."""

from functools import cache

from xbench.errors import UsageError
from xbench.importers.table.vocabulary import CONVOLUTION, PARSERS, known_type, meaning_of, plain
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


def meanings_of(titles: list[str], rows: list[list[str]], place: str) -> list[str]:
    """Each column's, or '' for one that is ignored. 'kernel height' is one axis of the kernel."""
    words = list(map(plain, titles))
    values = [{row[at] if at < len(row) else "" for row in rows} for at in range(len(titles))]
    typed = _type_column(words, values)
    kinds = filter(None, map(known_type, values[typed] if typed is not None else ()))
    named = {kind.operator for kind in kinds} - {CONVOLUTION}
    named |= {x for x, needed in TELLTALE.items() if needed <= set(map(_titles((x,)).get, words))}
    known = dict(_titles((*ALWAYS_READ, *sorted(named))))
    if {"r", "s"} <= set(words):
        known |= CUDNN | ({"p": ""} if "q" in words else {})  # P and Q are the output's size
    if not TELLTALE["matmul"] <= set(words):
        known["n"] = "batch"
    meanings: list[str] = []
    for at, (title, word) in enumerate(zip(titles, words, strict=True)):
        meaning = "operator" if at == typed else known.get(word) or meaning_of(values[at])
        if word in AMBIGUOUS and word not in known and at != typed:
            raise UsageError(f"{place}: the column '{title}' could be {AMBIGUOUS[word]}; rename it")
        if not meaning and word in TYPE_TITLES and any(values[at]) and "operator" not in words:
            meaning = "operator"  # a second one, which is refused
        for rival, other in zip(titles, meanings, strict=False):
            shorter, longer = sorted((meaning, other), key=len)
            if shorter not in ("", *PARSERS) and shorter in (longer, longer.split()[0]):
                both = f"the columns '{rival}' and '{title}' both mean {shorter}"
                raise UsageError(f"{place}: {both}; remove or rename one")
        meanings.append(meaning)
    return meanings


def describe(titles: list[str], meanings: list[str]) -> str:
    pairs = [(t, "" if m == "target" else m) for t, m in zip(titles, meanings, strict=True)]
    read = [t if plain(t) == plain(m) else f"{t} as {m}" for t, m in pairs if m]
    ignored = [title for title, meaning in pairs if title and not meaning]
    return f"Columns read: {', '.join(read)}. Ignored: {', '.join(ignored) or 'none'}."


def _type_column(words: list[str], values: list[set[str]]) -> int | None:
    for title in (title for title in (*TYPE_TITLES, "op") if title in words):
        if title == "operator" or not meaning_of(values[words.index(title)]):
            return words.index(title)
    known = _titles(tuple(OPERATORS))
    return next(
        (at for at, x in enumerate(words) if x not in known and _are_types(values[at])), None
    )


def _are_types(values: set[str]) -> bool:
    """A column of activations or norms says what follows a layer, and not what the layer is."""
    kinds = [kind.operator for kind in map(known_type, values) if kind]
    is_full = 2 * len(kinds) >= len(values) and not set(map(plain, values)) & {"", "none", "no"}
    return is_full and bool({CONVOLUTION, "conv2d", "dwconv", "pool", *TELLTALE} & set(kinds))
