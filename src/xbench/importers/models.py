"""A torch or ONNX model as a layer list, at each size that --batch and --dim ask for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

from msgspec import structs

from xbench.errors import UsageError, suggest
from xbench.importers.torch.reader import read_recording
from xbench.ops.case import BATCH
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.sweeps import Source, variant_title

# Its groups are an ONNX file, or else a Python file and the function in it.
MODEL = re.compile(r"(.*\.onnx)|(.*\.py)(?::(.*))?", re.I | re.S)
MOST_SIZES = 100  # the model is read again at each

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
    sweeps, times = [], {}
    for size, source in zip(sizes, sources, strict=True):
        sweeps += [replace(sweep, fixed=size.swept) for sweep in source.sweeps]
        if ms := source.listings[0].model_ms:
            times[variant_title(size.swept)] = ms
    listings = [source.listings[0] for source in sources]
    least = min(listings, key=lambda listing: (listing.covered or 0, not listing.heavy_left_out))
    listing = structs.replace(least, model_ms=None, variant_ms=times)
    return replace(sources[0], sweeps=sweeps, listings=[listing])


def _read_at(name: str, path: str, size: Size, capture: Capture) -> Source:
    if path.lower().endswith(".onnx"):
        from xbench.importers.onnx.reader import read_onnx  # onnx is slow to import

        return read_onnx(path, name, size.batch, size.dims)
    function = "build" if name.lower().endswith(".py") else name.rpartition(":")[2]
    request = {"name": name, "path": os.path.abspath(path), "function": function}
    return read_recording(capture(request | {"batch": size.batch, "dims": size.dims}), name)
