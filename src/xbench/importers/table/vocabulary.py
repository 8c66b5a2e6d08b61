"""The words with which lists say what a layer is: its type, its dtype and its pass."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

from xbench.errors import suggest
from xbench.importers.layer_work import LeftOut
from xbench.ops import OPERATORS
from xbench.ops.case import PASS
from xbench.ops.dtypes import ALIASES, DTYPES, OTHER_DTYPES
from xbench.plan.sweeps import params_of
from xbench.plan.syntax import BadValue


class LayerType(NamedTuple):
    operator: str
    op: str = ""
    dims: int = 0  # the 1 of Conv1d
    is_global: bool = False


CONVOLUTION = "convolution"  # conv2d or dwconv, as its groups say
SYNONYMS = {
    LayerType(CONVOLUTION): "conv convolution convolutional pointwise pointwiseconv pw pwconv "
    "groupconv groupedconv denseconv",
    LayerType("dwconv"): "dw dwc depthwise depthwiseconv depthwiseconvolution convdw dconv",
    LayerType("pool", "max"): "max",
    LayerType("pool", "avg"): "avg average averagepool meanpool",
    LayerType("pool", "adaptive-avg", is_global=True): "gap globalavgpool globalaveragepool",
    LayerType("pool", "adaptive-max", is_global=True): "globalmaxpool",
    LayerType("linear"): "fc dense fullyconnected innerproduct",
    LayerType("matmul"): "gemm mm bmm batchmatmul",
    LayerType("attention"): "sdpa scaleddotproductattention",
    LayerType("norm", "batch"): "bn batchnormalization",
    LayerType("norm", "layer"): "ln layernormalization",
    LayerType("norm", "group"): "gn groupnormalization",
    LayerType("elementwise"): "eltwise activation",
    LayerType("elementwise", "silu"): "swish",
}
NO_WORK = ("input", "output", "flatten", "reshape", "view", "identity", "dropout")
# Known layers that are one letter from a type that xbench has, and so would pass for typing errors.
LOOKALIKES = re.compile(r".*(deconv|transpose|unpool).*|.+(relu|softmax|sigmoid|tanh)|relu6|.?elu")

DTYPE_ALIASES = ALIASES | {"single": "float32", "s32": "int32"}
FORWARD = "forward fwd fw fprop inference infer fwdi fwdd fwdb forwardinference forwardtraining"
BACKWARD = "backward bwd bw bprop train training fwdbwd forwardbackward"
PASSES = dict.fromkeys(FORWARD.split(), "forward") | dict.fromkeys(BACKWARD.split(), "backward")
ONE_GRADIENT = re.compile(r"(bwd|backward)(d|w|wb|data|weights?|filter|input)|[dw]grad")


def plain(text: str) -> str:
    """Without case, punctuation or a remark in brackets. '(out)' is kept, as 'out'."""
    text = re.sub(r"\(\s*(out|output)\s*\)", "out", text.lower())
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(?<=\w)\s*\([^()]*\)\s*$", "", text))


def unqualified(text: str) -> str:
    """torch.nn.Conv2d and aten::conv2d are conv2d."""
    return plain(re.sub(r"(?i)^(\w+(\.|::))+(?=[a-z])", "", text[:200]))


@cache
def _types() -> dict[str, LayerType]:
    known = {}
    for name in OPERATORS:
        if "op" not in params_of(name):
            continue
        for op in params_of(name)["op"].words:
            for spelling in (op, op + name, name + op):
                known[plain(spelling)] = LayerType(name, op)
    for word in ("layer", "group", "batch"):  # by itself, none of these means a norm
        del known[word]
    for kind, words in SYNONYMS.items():
        known |= dict.fromkeys(words.split(), kind)
    return known | {name: LayerType(name) for name in OPERATORS}


def known_type(text: str) -> LayerType | None:
    word = unqualified(text).replace("pooling", "pool")
    if word in _types():
        return _types()[word]
    sized = re.fullmatch(r"(.+?)(?:([123])d|[0-9]+x[0-9]+)", word)
    if sized and sized[1] in _types():  # such as conv1d or conv3x3
        return _types()[sized[1]]._replace(dims=int(sized[2] or 0))
    return None


def layer_type(text: str) -> LayerType:
    """A likely typing error is refused. Any other unknown word is a layer to leave out."""
    if kind := known_type(text):
        return kind
    word = unqualified(text)
    near = get_close_matches(word, _types(), n=1, cutoff=0.82)
    if not word[:1].isalpha() or (near and not LOOKALIKES.fullmatch(word)):
        hint = f"Did you mean '{near[0]}'?" if near else suggest("", OPERATORS)
        raise BadValue(f"'{text}' is unknown. {hint}")
    raise LeftOut


def _dtype(text: str) -> str:
    word = unqualified(text)
    name = DTYPE_ALIASES.get(word, word)
    if name in DTYPES:
        return name
    if word in ALIASES or OTHER_DTYPES.fullmatch(word):
        raise LeftOut(word)
    raise BadValue(f"'{text}' is unknown. {suggest(word, DTYPES)}")


def _pass(text: str) -> str:
    if (word := plain(text)) in PASSES:
        return PASSES[word]
    if ONE_GRADIENT.fullmatch(word):
        raise LeftOut("one gradient alone")
    raise BadValue(f"'{text}' is unknown. {suggest(word, PASS.words)}")


PARSERS = {"dtype": _dtype, "pass": _pass}  # several columns may give one of these


def meaning_by_values(values: set[str]) -> str:
    """'dtype' or 'pass' for a column whose values are all of that kind, otherwise ''."""
    texts = values - {""}
    for meaning, parse in PARSERS.items():
        if texts and all(_is_known(text, parse) for text in texts):
            return meaning
    return ""


def _is_known(text: str, parse: Callable[[str], str]) -> bool:
    try:
        parse(text)
    except LeftOut:  # a real dtype or pass, which xbench lacks
        return True
    except BadValue:
        return False
    return True
