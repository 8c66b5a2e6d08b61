"""Which column of a layer list means what."""

from __future__ import annotations

import re
from functools import cache

from xbench.errors import UsageError
from xbench.plan.sweeps import every_param

SYNONYMS = {
    "operator": "",
    "name": "layer layername",
    "count": "repeat repeats repetitions occurrences",
    "target": "",  # in xbench's own output, which has a line for each target
    "batch": "n batchsize mb minibatch bs",
    "channels": "c cin ci ic inc inch channel inchannel inchannels inputchannels channelsin",
    "out_channels": "cout co oc outc outch outchannel outputchannels channelsout filters "
    "numfilter numfilters",
    "groups": "g group numgroups",
    "resolution": "inputsize imagesize hw",
    "resolution height": "h ih hin inh height inheight inputh inputheight ifmapheight imageheight",
    "resolution width": "w iw win inw width inwidth inputw inputwidth ifmapwidth imagewidth",
    "kernel": "kernelsize filtersize ksize",
    "stride": "strides",
    "padding": "pad pads",
    "dilation": "dilations",
    "bias": "hasbias usebias",
    "dtype": "datatype",
}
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


def plain(title: str) -> str:
    """A title without case, punctuation or a remark in brackets. '(out)' is no mere remark."""
    title = re.sub(r"\(\s*(out|output)\s*\)", "out", title.lower())
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(?<=\w)\s*\([^()]*\)\s*$", "", title))


@cache
def meanings() -> dict[str, str]:
    known = {plain(name): name for name in [*every_param(), *SYNONYMS]}
    for meaning, words in SYNONYMS.items():
        known |= dict.fromkeys(words.split(), meaning)
    for name, stems in PER_AXIS.items():
        for axis, endings in (("height", ("h", "y", "height")), ("width", ("w", "x", "width"))):
            spellings = [stem + ending for stem in stems.split() for ending in endings]
            spellings += [axis[0] + stem for stem in stems.split() if len(stem) > 2]
            known |= dict.fromkeys(spellings, f"{name} {axis}")
    return known


def recognised(row: list[str]) -> int:
    return len({plain(title) for title in row} & {*meanings(), *AMBIGUOUS})


def read_header(row: list[str], place: str) -> dict[str, int]:
    """Each meaning's column."""
    words = [plain(title) for title in row]
    cudnn = {"r", "s"} <= set(words)
    columns: dict[str, int] = {}
    for index, word in enumerate(words):
        meaning = (CUDNN.get(word) if cudnn else None) or meanings().get(word)
        if meaning in columns:
            raise UsageError(
                f"{place}: the columns '{row[columns[meaning]]}' and '{row[index]}' both mean "
                f"{meaning}; remove or rename one"
            )
        if meaning:
            columns[meaning] = index
        elif word in AMBIGUOUS and not (cudnn and word == "p" and "q" in words):
            raise UsageError(
                f"{place}: the column '{row[index]}' could be {AMBIGUOUS[word]}; rename it"
            )
    for name in ("resolution", *PER_AXIS):
        _check_axes(name, columns, row, place)
    return columns


def _check_axes(name: str, columns: dict[str, int], row: list[str], place: str) -> None:
    present = [axis for axis in ("height", "width") if f"{name} {axis}" in columns]
    if not present:
        return
    title = row[columns[f"{name} {present[0]}"]]
    if name in columns:
        raise UsageError(
            f"{place}: the columns '{row[columns[name]]}' and '{title}' both give the {name}; "
            "remove one"
        )
    if len(present) == 1:
        other = "width" if present == ["height"] else "height"
        example = other if name == "resolution" else f"{name}_{other[0]}"
        raise UsageError(
            f"{place}: '{title}' has no column for the {name}'s {other}; add '{example}', "
            f"or rename it '{name}' for a square"
        )


def describe(row: list[str], columns: dict[str, int]) -> list[str]:
    read = [
        row[index] if plain(row[index]) == plain(meaning) else f"{row[index]} as {meaning}"
        for meaning, index in columns.items()
        if meaning != "target"
    ]
    used = {index for meaning, index in columns.items() if meaning != "target"}
    ignored = [title for index, title in enumerate(row) if title and index not in used]
    return [f"Columns read: {', '.join(read)}. Ignored: {', '.join(ignored) or 'none'}."]
