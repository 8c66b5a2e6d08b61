"""A torch or ONNX model as a layer list, at each size that --batch and --dim ask for."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

from msgspec import convert

from xbench.errors import UsageError, suggest
from xbench.importers.layer import Layers, LeftOut
from xbench.importers.work import Call, work_of
from xbench.ops.case import BATCH
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.sweeps import ListedLayer, Source, variant_title

# Its groups are an ONNX file, or else a Python file and the function in it.
MODEL = re.compile(r"(.*\.onnx)|(.*\.py)(?::(.*))?", re.I | re.S)
MOST_SIZES = 100  # the model is read again at each
WORTH_NAMING = 0.02  # of the model's time
UNSTEADY = "The model's work differs from call to call; these are the layers of its first call."

# Runs a torch model, and returns the recording. torch/record.py says what it is given.
Capture = Callable[[dict[str, Any]], dict[str, Any]]


class Size(NamedTuple):
    batch: int | None
    dims: dict[str, int]
    swept: dict[str, int]  # those of both that were given several values


def parse_dims(text: str | None) -> dict[str, list[int]]:
    """--dim len=64,128,past=8 has two names."""
    dims = {}
    with naming("--dim", text):
        for item in [] if text is None else re.split(r",(?=[^,]*=)", text):
            name, _, sizes = (part.strip() for part in item.rpartition("="))
            if not name or name in dims:
                raise syntax.BadValue("write NAME=N once for each name, such as len=128")
            dims[name] = syntax.parse(BATCH, sizes)
    return dims


def check_dims(dims: dict[str, list[int]], free: list[str], shown: str) -> None:
    for name in dims:
        if name not in free:
            hint = suggest(name, dict.fromkeys(free)) if free else "It is for a model's inputs."
            raise UsageError(f"--dim {name}: {shown} has no free axis of this name. {hint}")


def sizes(name: str, batches: str | None, dims: dict[str, list[int]]) -> list[Size]:
    """Every combination of --batch and --dim."""
    with naming("--batch", batches):
        axes: list[list[Any]] = [syntax.parse(BATCH, batches) if batches else [None]]
    axes += dims.values()
    if prod(map(len, axes)) > MOST_SIZES:
        raise UsageError(
            f"--batch and --dim give over {MOST_SIZES} sizes of {name}; shorten a list"
        )
    return [
        Size(
            chosen[0],
            dict(zip(dims, chosen[1:], strict=True)),
            {k: n for k, n, axis in zip(("batch", *dims), chosen, axes, strict=True) if axis[1:]},
        )
        for chosen in product(*axes)
    ]


def read_model(name: str, path: str, sizes: list[Size], capture: Capture) -> Source:
    """Once for each size, as only the model knows how its layers follow its inputs."""
    sources = [_read_at(name, path, size, capture) for size in sizes]
    if len(sources) == 1:
        return sources[0]
    listings = [source.listings[0] for source in sources]
    least = min(listings, key=lambda listing: (listing.covered or 0, not listing.heavy_left_out))
    for size, source, listing in zip(sizes, sources, listings, strict=True):
        for sweep in source.sweeps:
            sweep.fixed = size.swept
        least.variant_ms |= (
            {variant_title(size.swept): listing.model_ms} if listing.model_ms else {}
        )
    least.model_ms = None
    return replace(
        sources[0], sweeps=[x for each in sources for x in each.sweeps], listings=[least]
    )


def _read_at(name: str, path: str, size: Size, capture: Capture) -> Source:
    if path.lower().endswith(".onnx"):
        from xbench.importers.onnx.reader import read_onnx  # onnx is slow to import

        return read_onnx(path, name, size.batch, size.dims)
    function = "build" if name.lower().endswith(".py") else name.rpartition(":")[2]
    request = {"name": name, "path": os.path.abspath(path), "function": function}
    return read_recording(capture(request | {"batch": size.batch, "dims": size.dims}), name)


def read_recording(recording: dict[str, Any], name: str) -> Source:
    """The calls that torch/record.py wrote down as layers, with their share of the model's time."""
    layers, covered_ms = Layers(name, merge=True, is_model=True), 0.0
    lacking_ms = defaultdict(float, {"work between operators": recording["between_ms"]})
    channels_last: Counter[bool] = Counter()
    for fields in recording["calls"]:
        call, title = convert(fields, Call), fields["module"] or fields["op"]
        try:
            found = work_of(call)
        except LeftOut as why:
            layers.leave_out(call.op, why, cost=0)  # the measured share says more
            lacking_ms[call.op] += fields["ms"]
            continue
        layers.add(found, ListedLayer(title, 1, f"{name}, layer '{title}'"))
        covered_ms += fields["ms"]
        if "resolution" in found.given:
            channels_last[any(tensor.channels_last for tensor in call.inputs)] += 1
    total_ms = covered_ms + sum(lacking_ms.values())
    notes = [] if recording["model_ms"] else [UNSTEADY]
    if channels_last[True]:
        notes.append(
            f"{channels_last[True]} of its {channels_last.total()} convolutions and pools ran "
            "channels-last; --layout nhwc times them so."
        )
    ranked = sorted(lacking_ms.items(), key=lambda item: -item[1])
    if large := [f"{op} {ms / total_ms:.0%}" for op, ms in ranked if ms > WORTH_NAMING * total_ms]:
        notes.append(f"The largest shares of its time that are left out: {', '.join(large[:3])}.")
    source = layers.source(recording["notices"], notes)
    [listing], source.dims = source.listings, recording["axes"]
    listing.covered = covered_ms / total_ms
    listing.model_ms, listing.model_target = recording["model_ms"], recording["target"]
    return source
