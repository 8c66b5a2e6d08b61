"""The primitives that a program ran, from its ONEDNN_VERBOSE log."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from xbench.errors import UsageError
from xbench.importers.collector import LayerCollector
from xbench.importers.layer_work import LayerWork, LeftOut
from xbench.importers.onednn.descriptors import (
    DESCRIPTOR,
    DRIVERS,
    Descriptor,
    Malformed,
    one_dtype,
)
from xbench.plan.sweeps import ListedLayer, Source, refuse_if_many

DRIVER_OF = {kind.replace(" ", "_"): driver for driver, kind in DRIVERS.items()}
LONGEST_LINE = 2000  # characters; oneDNN's own have a few hundred
LOG_LINE = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,", re.I)
ENGINE = re.compile(r"[cg]pu(:[0-9]+)?")  # which MKL-DNN 0.x does not print
PARTIAL = (
    "A oneDNN log has only what ran in oneDNN. It lacks the convolutions and products that "
    "torch runs in its own kernels."
)


def is_log(text: str) -> bool:
    return "_verbose," in text.lower() and bool(LOG_LINE.search(text))


def read_log(blocks: Iterable[str], name: str) -> Source:
    counts: Counter[str] = Counter()
    first_seen: dict[str, tuple[int, int]] = {}  # the line's number, and its length
    for number, line in enumerate(_lines(blocks), 1):
        # Without the timestamp before it and the time after it, a primitive's line repeats.
        start = line.find(",exec,")
        if start >= 0 and LOG_LINE.search(line, 0, start + 1):
            primitive = line[start + len(",exec,") : start + LONGEST_LINE].rpartition(",")[0]
            counts[primitive] += 1
            first_seen.setdefault(primitive, (number, len(line)))
            refuse_if_many(len(counts), name)
    if not counts:
        raise UsageError(f"{name} holds no primitives; run the model with ONEDNN_VERBOSE=1")
    layers = LayerCollector(name, merge=True)
    for primitive, (number, length) in first_seen.items():
        layer = ListedLayer("", counts[primitive], f"{name}, line {number}")
        try:
            _add(layers, primitive.lower(), layer)
        except Malformed as error:
            place = f"{layer.place}, column {length}"
            raise UsageError(f"{place}: {error}; remove the line") from None
    return layers.source(notes=[PARTIAL])


def _lines(blocks: Iterable[str]) -> Iterator[str]:
    """Only the end of an endless line is kept, so that it cannot fill the memory."""
    rest = ""
    for block in blocks:
        *lines, rest = (rest[-LONGEST_LINE:] + block).split("\n")
        yield from lines
    yield rest


def _add(layers: LayerCollector, primitive: str, layer: ListedLayer) -> None:
    parts = [part.strip() for part in primitive.split(",")]
    if len(parts) > 1 and ENGINE.fullmatch(parts[0]):
        del parts[0]
    kind, *fields = parts
    if kind in ("reorder", ""):  # a framework's convolution includes its changes of layout
        return
    if kind in DRIVER_OF and any(field.startswith("backward") for field in fields):
        kind = f"backward {kind}"
    try:
        layers.add(_work(kind, fields, primitive), layer)
    except LeftOut as why:
        layers.leave_out(kind, why, layer.count)
        return
    for op in re.findall(r"\b(?:eltwise_|binary_|sum\b)\w*", primitive):
        layers.leave_out(f"fused {op}", count=layer.count)


def _work(kind: str, fields: list[str], primitive: str) -> LayerWork:
    if kind not in DRIVER_OF:
        raise LeftOut
    text = next((field for field in reversed(fields) if DESCRIPTOR.match(field)), None)
    if text is None:
        raise Malformed("the line is cut off")
    bias = bool(re.search(r"\bf?bia[:_](?!undef)[a-z]", primitive))
    named = re.search(r"alg:(\w+)", primitive)
    algorithm = named[1] if named else "max"
    transposed = bool(re.search(r"\bwei\S*:(ba|acb|abdc)\b", primitive))
    work = Descriptor.parse(text).work(DRIVER_OF[kind], algorithm, bias=bias, transposed=transposed)
    types = re.findall(r"\b(?:src|wei)[:_]([a-z]+[0-9]+)", primitive)
    # MKL-DNN 0.x prints no types, but the name of a kernel holds any other than f32.
    in_name = re.findall(r"bf16|int8|[sux]8", fields[0])
    work.given["dtype"] = one_dtype(types or in_name or ["f32"])
    return work
