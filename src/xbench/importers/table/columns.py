"""Which column of a layer list means what, by its title or else by its values."""

from functools import cache
from itertools import product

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
SWITCHES = ("depthwise", "transposed", "training", "ceil_mode", "trans_a", "trans_b")
COUNTS = ("pad_bottom", "pad_right", "kernel_depth")
MARKS = {name: Param(name, "switch", None, "") for name in SWITCHES}
MARKS |= {name: Param(name, "count", None, "", minimum=0) for name in COUNTS}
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
    """The meaning of each title in a list of these operators.

    The titles of other operators are left out, so a convolution's 'units' column stays a remark.
    """
    known: dict[str, str] = {}
    for meaning, titles in TITLES.items():
        known |= dict.fromkeys(titles.split(), meaning)
    known |= {plain(meaning): meaning for meaning in (*TITLES, *MARKS)}
    for name, stems in PER_AXIS.items():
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


def recognised(row: list[str]) -> int:
    """How many of these cells are known titles."""
    known = {*_titles(tuple(OPERATORS)), *AMBIGUOUS, *TYPE_TITLES}
    return len({plain(title) for title in row} & known)


def meanings_of(titles: list[str], rows: list[list[str]], place: str) -> list[str]:
    """Each column's meaning, or '' if it is ignored. 'kernel height' is one axis of the kernel."""
    words = list(map(plain, titles))
    values = [{row[at] if at < len(row) else "" for row in rows} for at in range(len(titles))]
    typed = _type_column(words, values)
    known = _known_titles(words, set() if typed is None else values[typed])
    meanings: list[str] = []
    for at, (title, word) in enumerate(zip(titles, words, strict=True)):
        meaning = "operator" if at == typed else known.get(word) or meaning_of(values[at])
        if word in AMBIGUOUS and word not in known and at != typed:
            raise UsageError(f"{place}: the column '{title}' could be {AMBIGUOUS[word]}; rename it")
        if not meaning and word in TYPE_TITLES and any(values[at]) and "operator" not in words:
            meaning = "operator"  # a second one, which is refused
        for rival, other in zip(titles, meanings, strict=False):
            shorter, longer = sorted((meaning, other), key=len)  # as 'kernel' and 'kernel width'
            if shorter not in ("", *PARSERS) and shorter in (longer, longer.split()[0]):
                both = f"the columns '{rival}' and '{title}' both mean {shorter}"
                raise UsageError(f"{place}: {both}; remove or rename one")
        meanings.append(meaning)
    return meanings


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


def describe(titles: list[str], meanings: list[str]) -> str:
    read, ignored = [], []
    for title, meaning in zip(titles, meanings, strict=True):
        if meaning not in ("", "target"):
            read.append(title if plain(title) == plain(meaning) else f"{title} as {meaning}")
        elif title:
            ignored.append(title)
    return f"Columns read: {', '.join(read)}. Ignored: {', '.join(ignored) or 'none'}."


def _type_column(words: list[str], values: list[set[str]]) -> int | None:
    for title in (*TYPE_TITLES, "op"):
        # A column called 'type' may hold dtypes instead.
        if title in words and (title == "operator" or not meaning_of(values[words.index(title)])):
            return words.index(title)
    for at, word in enumerate(words):
        if word not in _titles(tuple(OPERATORS)) and _are_types(values[at]):
            return at
    return None


def _are_types(values: set[str]) -> bool:
    """A column of activations or norms says what follows a layer, and not what the layer is."""
    kinds = [kind.operator for kind in map(known_type, values) if kind]
    is_full = 2 * len(kinds) >= len(values) and not set(map(plain, values)) & {"", "none", "no"}
    return is_full and bool({CONVOLUTION, "conv2d", "dwconv", "pool", *TELLTALE} & set(kinds))
