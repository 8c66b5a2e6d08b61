"""oneDNN's convolution descriptors, from a benchdnn shapes file or an ONEDNN_VERBOSE log."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from xbench.errors import UsageError
from xbench.ops.dtypes import ALIASES
from xbench.plan.lists.layer import (
    UNEVEN,
    conv_padding,
    convolution,
    layer,
    refuse_if_many,
    tally,
)
from xbench.plan.sweeps import Listing, Source, Sweep

FIELD = re.compile(r"(g|mb|ic|oc|[ioksdp][dhw])(-?[0-9]{1,12})_*", re.I)
DESCRIPTOR = re.compile(r"^[ \t]*(?:(?:g|mb|ic|oc|[ioksdp][dhw])[0-9]+_*){3}", re.I | re.M)
LOG_LINE = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,", re.I)


class Unusable(ValueError):
    """A descriptor that gives no case."""

    def __init__(self, reason: str, column: int = 0) -> None:
        super().__init__(reason)
        self.column = column


def is_onednn(text: str) -> bool:
    named_in_a_table = re.search(r"^[^#\n]*[,;\t][0-9]+[,;\t]", text[:100_000], re.M)
    return bool(LOG_LINE.search(text) or (DESCRIPTOR.search(text) and not named_in_a_table))


def read_onednn(text: str, name: str) -> Source:
    lines = text.split("\n")
    return _read_log(lines, name) if LOG_LINE.search(text) else _read_shapes(lines, name)


def _read_shapes(lines: list[str], name: str) -> Source:
    sweeps: list[Sweep] = []
    remarks: Counter[str] = Counter()
    refuse_if_many(sum(bool(line.partition("#")[0].strip()) for line in lines), name)
    for number, line in enumerate(lines, 1):
        for word in re.finditer(r'#.*|(?:"[^"]*"|[^\s#"])+|"', line):
            if word[0].startswith("--"):
                remarks["benchdnn options ignored"] += 1
            elif not word[0].startswith("#"):
                sweeps.append(_shape(word, f"{name}, line {number}", remarks))
    if not sweeps:
        raise UsageError(f"{name} holds no descriptors")
    return Source(sweeps, notices=tally("Read as oneDNN descriptors, with", remarks))


def _shape(word: re.Match[str], place: str, remarks: Counter[str]) -> Sweep:
    try:
        fields, rest = _fields(word[0])
        label = re.fullmatch(r'(?:[nN]"?([^"]*?)(?:\*([1-9][0-9]{0,8}))?"?)?', rest)
        if not label:
            raise Unusable(f"cannot read '{rest[:20]}'", len(word[0]) - len(rest))
        given = _convolution(fields, remarks)
    except Unusable as error:
        raise UsageError(f"{place}, column {word.start() + error.column + 1}: {error}") from None
    return layer(convolution(given), given, Listing(label[1] or "", int(label[2] or 1), place))


def _read_log(lines: list[str], name: str) -> Source:
    counts: Counter[tuple[Any, ...]] = Counter()
    places: dict[tuple[Any, ...], str] = {}
    left_out: Counter[str] = Counter()
    remarks: Counter[str] = Counter()
    for number, line in enumerate(lines, 1):
        parts = [part.strip() for part in line.lower().split(",")]
        if not LOG_LINE.search(line) or "exec" not in parts[:-2]:
            continue
        kind = parts[parts.index("exec") + 2]
        if kind != "convolution" or any(part.startswith("backward") for part in parts):
            left_out["backward convolution" if kind == "convolution" else kind] += 1
            continue
        place = f"{name}, line {number}"
        found = [index for index, part in enumerate(parts[:-1]) if DESCRIPTOR.match(part)]
        source = re.search(r"\bsrc[:_]([a-z0-9]+)", line.lower())
        if not found or not source:
            raise UsageError(f"{place}, column {len(line)}: the line is cut off; remove it")
        try:
            given = _convolution(_fields(parts[found[0]])[0], remarks)
            if source[1] not in ("f64", "f32", "f16", "bf16"):
                raise Unusable("quantised")
        except Unusable as error:
            left_out[f"convolution ({error})"] += 1
            continue
        given["dtype"] = ALIASES[source[1]]
        given["bias"] = bool(re.search(r"\bbia[:_](?!undef)[a-z]", line.lower()))
        counts[tuple(given.items())] += 1
        places.setdefault(tuple(given.items()), place)
    if not counts:
        raise UsageError(
            f"{name} holds no forward convolutions; run the model with ONEDNN_VERBOSE=1"
        )
    sweeps = [
        layer(convolution(dict(key)), dict(key), Listing("", count, places[key]))
        for key, count in counts.items()
    ]
    taken = f"Read {counts.total()} convolutions of {len(counts)} shapes from a oneDNN log."
    return Source(sweeps, notices=[taken, *tally("Left out", left_out), *tally("Changed", remarks)])


def _fields(descriptor: str) -> tuple[dict[str, int], str]:
    fields, at = {}, 0
    while match := FIELD.match(descriptor, at):
        fields[match[1].lower()], at = int(match[2]), match.end()
    return fields, descriptor[at:]


def _convolution(fields: dict[str, int], remarks: Counter[str]) -> dict[str, Any]:
    if fields.get("id", 1) != 1 or fields.get("kd", 1) != 1:
        raise Unusable("xbench has no 3-D convolution")
    for key in ("ic", "oc"):
        if key not in fields:
            raise Unusable(f"'{key}' is missing")
    for key, value in fields.items():
        if value < (0 if key[0] == "d" else 1) and key[0] != "p":
            raise Unusable(f"'{key}{value}' is too small")
    height, width = ({k[0]: v for k, v in fields.items() if k[1:] == axis} for axis in "hw")
    # A height alone describes a square, and a width alone a 1-D convolution.
    axes = [_axis(height or {"i": 1, "k": 1}, "h"), _axis(width or height, "w")]
    size, kernel, stride, dilation, before, output = zip(*axes, strict=True)
    given = {
        "batch": fields.get("mb", 2),
        "channels": fields["ic"],
        "out_channels": fields["oc"],
        "groups": fields.get("g", 1),
        "resolution": size,
        "kernel": kernel,
        "stride": stride,
        "dilation": dilation,
    }
    padding = conv_padding(given, before, output)
    if padding is None:
        raise Unusable("no even padding gives this output size")
    remarks.update([] if padding[1] else [UNEVEN])
    return {**given, "padding": padding[0]}


def _axis(fields: dict[str, int], letter: str) -> tuple[int, int, int, int, int, int]:
    for key in "ik":
        if key not in fields:
            raise Unusable(f"'{key}{letter}' is missing")
    size, kernel, stride = fields["i"], fields["k"], fields.get("s", 1)
    dilation = fields.get("d", 0) + 1  # oneDNN counts the gaps
    span = (kernel - 1) * dilation + 1
    output = fields.get("o") or (size + 2 * fields.get("p", 0) - span) // stride + 1
    implied = max(0, ((output - 1) * stride + span - size) // 2) if "o" in fields else 0
    return size, kernel, stride, dilation, fields.get("p", implied), output
