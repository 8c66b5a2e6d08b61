"""The primitives that a program ran, from its ONEDNN_VERBOSE log."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from xbench.errors import UsageError
from xbench.importers.layer import Layers, LeftOut, Work
from xbench.importers.onednn.descriptors import DESCRIPTOR, Descriptor, Malformed, one_dtype
from xbench.plan.sweeps import ListedLayer, Source, refuse_if_many

MOST_BYTES = 2_000_000_000
LONGEST_LINE = 2000  # characters; oneDNN's own have a few hundred
LOG_LINE = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,", re.I)
ENGINE = re.compile(r"[cg]pu(:[0-9]+)?")  # which MKL-DNN 0.x does not print
PARTIAL = (
    "A oneDNN log has only what ran in oneDNN. It lacks the convolutions and products that "
    "torch runs in its own kernels."
)


class Seen(NamedTuple):
    first_line: int
    work: Work | None
    lacking: list[str]  # the primitive itself, or what was fused into it


def is_log(text: str) -> bool:
    return "_verbose," in text.lower() and bool(LOG_LINE.search(text))


def read_log(lines: Iterable[str], name: str) -> Source:
    counts: Counter[str] = Counter()
    seen: dict[str, Seen] = {}
    for number, line in enumerate(lines, 1):
        # Without the timestamp before it and the time after it, a primitive's line repeats.
        start = line.find(",exec,")
        if start < 0 or not LOG_LINE.search(line, 0, start + 1):
            continue
        primitive = line[start + len(",exec,") : start + LONGEST_LINE].rpartition(",")[0]
        if primitive not in seen:
            refuse_if_many(len(seen), name)
            try:
                seen[primitive] = Seen(number, *_read(primitive.lower()))
            except Malformed as error:
                place = f"{name}, line {number}, column {len(line)}"
                raise UsageError(f"{place}: {error}; remove the line") from None
        counts[primitive] += 1
    if not counts:
        raise UsageError(f"{name} holds no primitives; run the model with ONEDNN_VERBOSE=1")
    layers = Layers(name, merge=True)
    for primitive, (number, work, lacking) in seen.items():
        if work:
            layers.add(work, ListedLayer("", counts[primitive], f"{name}, line {number}"))
        for kind in lacking:
            layers.leave_out(kind, count=counts[primitive])
    return layers.source(notes=[PARTIAL])


def _read(primitive: str) -> tuple[Work | None, list[str]]:
    parts = [part.strip() for part in primitive.split(",")]
    kind, *fields = parts[1:] if ENGINE.fullmatch(parts[0]) and parts[1:] else parts
    if kind in ("reorder", ""):  # a framework's convolution includes its changes of layout
        return None, []
    if kind not in ("convolution", "pooling", "matmul", "inner_product"):
        return None, [kind]
    if any(field.startswith("backward") for field in fields):
        return None, [f"backward {kind}"]
    try:
        work = _work(kind, fields, primitive)
    except LeftOut as why:
        return None, [f"{kind} ({why})"]
    return work, [f"fused {op}" for op in re.findall(r"\b(?:eltwise_|binary_|sum\b)\w*", primitive)]


def _work(kind: str, fields: list[str], primitive: str) -> Work:
    text = next((field for field in reversed(fields) if DESCRIPTOR.match(field)), None)
    if text is None:
        raise Malformed("the line is cut off")
    descriptor = Descriptor.parse(text)
    bias = bool(re.search(r"\bf?bia[:_](?!undef)[a-z]", primitive))
    if kind == "convolution":
        work = descriptor.convolution(bias)
    elif kind == "pooling":
        algorithm = re.search(r"alg:(\w+)", primitive)
        work = descriptor.pool(algorithm[1] if algorithm else "max")
    elif kind == "matmul":
        work = descriptor.product(bias, bool(re.search(r"\bwei\S*:(ba|acb|abdc)\b", primitive)))
    else:
        work = descriptor.inner_product(bias)
    types = re.findall(r"\b(?:src|wei)[:_]([a-z]+[0-9]+)", primitive)
    # MKL-DNN 0.x prints no types, but the name of a kernel holds any other than f32.
    in_name = re.findall(r"bf16|int8|[sux]8", fields[0])
    return work.with_values({"dtype": one_dtype(types or in_name or ["f32"])})
