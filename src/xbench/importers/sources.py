"""Where `xbench run` gets its sweeps: built-in names, files and models."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from msgspec import structs

from xbench.errors import UsageError, suggest
from xbench.importers.formats import read_file
from xbench.importers.onnx.outline import check_outline
from xbench.importers.torch.reader import read_recording
from xbench.ops.case import BATCH
from xbench.plan import overrides, syntax
from xbench.plan.options import naming
from xbench.plan.suites import read_suite
from xbench.plan.sweeps import Source, every_param
from xbench.plan.targets import Catalogue

BUILT_IN = {
    path.stem: path
    for pattern in ("*.toml", "*.csv")
    for path in sorted(Path(syntax.__file__).with_name("builtin").glob(pattern))
}
MODEL = re.compile(r"(.*\.onnx)|(.*\.py)(?::(.*))?", re.I | re.S)
MOST_SIZES = 100  # combinations of --batch and --dim, at each of which a model is read again

# Runs a torch model, and returns the recording. capture/record.py says what it is given.
Capture = Callable[[dict[str, Any]], bytes]


def describe_built_in(name: str) -> str:
    """A suite's description, or the title above a list's header."""
    text = BUILT_IN[name].read_text(encoding="utf-8")
    if BUILT_IN[name].suffix == ".toml":
        return read_suite(text, name, {}).title
    return text.partition("\n")[0].lstrip("# ")


def path_of(name: str) -> str:
    """A rerun command writes the home folder as ~, and quotes it, so no shell expands that."""
    model = MODEL.fullmatch(name)
    path = str(BUILT_IN.get(name.lower(), model[1] or model[2] if model else name))
    return path if os.path.lexists(path) else os.path.expanduser(path)


def read_sources(
    names: Sequence[str], given: Mapping[str, str], catalogue: Catalogue, capture: Capture
) -> Source:
    """`given` holds the command line's options, by name. Several sources are designs to compare."""
    texts = {key: text for key, text in given.items() if key in every_param()}
    dims = _dims(given["dim"]) if "dim" in given else {}
    for name in names:
        if name != "-" and not os.path.exists(path_of(name)):
            raise UsageError(f"'{name}' is no file and no suite. {suggest(name.lower(), BUILT_IN)}")
    parts: list[tuple[Source, dict[str, str]]] = []
    for name in names:
        if MODEL.fullmatch(name):
            rest = {key: text for key, text in texts.items() if key != "batch"}
            parts.append((_read_model(name, texts.get("batch"), dims, capture), rest))
        else:
            parts += [(source, texts) for source in _read_file(name, catalogue)]
        if len(names) > 1 and not parts[-1][0].listings:
            raise UsageError(f"{name} is a suite, which has no total to compare; run it alone")
    shown = " or ".join(names)
    _check_dims(dims, [dim for source, _ in parts for dim in source.dims], shown)
    if "tag" in given:
        parts = [
            (replace(s, sweeps=overrides.tagged(s.sweeps, given["tag"], shown)), t)
            for s, t in parts
        ]
    asked = {key: text for _, own in parts for key, text in own.items()}
    overrides.refuse_unknown([source for source, _ in parts], asked, shown)
    return _joined([overrides.overridden(*part) for part in parts])


def _read_file(name: str, catalogue: Catalogue) -> list[Source]:
    sources = read_file(path_of(name), "standard input" if name == "-" else name, catalogue)
    return [
        replace(source, notices=[]) if name.lower() in BUILT_IN else source for source in sources
    ]


def _read_model(
    name: str, batches: str | None, dims: dict[str, list[int]], capture: Capture
) -> Source:
    """Once for each size of its inputs, as only the model knows how its layers follow them."""
    with naming("--batch", batches):
        sizes: list[Any] = syntax.parse(BATCH, batches) if batches else [None]
    axes = [("batch", sizes), *dims.items()]
    if prod(len(sizes) for _, sizes in axes) > MOST_SIZES:
        raise UsageError(
            f"--batch and --dim give over {MOST_SIZES} sizes of {name}; shorten a list"
        )
    sources, sweeps = [], []
    for chosen in product(*(sizes for _, sizes in axes)):
        source = _read_model_at(name, chosen[0], dict(zip(dims, chosen[1:], strict=True)), capture)
        fixed = {axis: size for (axis, sizes), size in zip(axes, chosen, strict=True) if sizes[1:]}
        sources.append(source)
        sweeps += [replace(sweep, fixed=fixed) for sweep in source.sweeps]
    listing = min((source.listings[0] for source in sources), key=lambda x: x.covered or 0)
    listing = structs.replace(listing, model_ms=None) if len(sources) > 1 else listing
    return replace(sources[0], sweeps=sweeps, listings=[structs.replace(listing, is_model=True)])


def _read_model_at(name: str, batch: int | None, dims: dict[str, int], capture: Capture) -> Source:
    path = path_of(name)
    if not path.lower().endswith(".onnx"):
        function = "build" if name.lower().endswith(".py") else name.rpartition(":")[2]
        request = {"name": name, "path": os.path.abspath(path), "function": function}
        return read_recording(capture(request | {"batch": batch}), name)
    try:
        check_outline(path)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    from xbench.importers.onnx.reader import read_onnx  # onnx is slow to import

    return read_onnx(path, name, batch, dims)


def _dims(text: str) -> dict[str, list[int]]:
    """'len=64,128,past=8' has two names."""
    dims = {}
    with naming("--dim", text):
        for item in re.split(r",(?=[^,]*=)", text):
            name, _, sizes = (part.strip() for part in item.rpartition("="))
            if not name or name in dims:
                raise syntax.BadValue("write NAME=N once for each name, such as len=128")
            dims[name] = syntax.parse(BATCH, sizes)
    return dims


def _check_dims(dims: dict[str, list[int]], free: list[str], shown: str) -> None:
    for name in dims:
        if name not in free:
            hint = (
                suggest(name, dict.fromkeys(free)) if free else "It is for an ONNX model's inputs."
            )
            raise UsageError(f"--dim {name}: {shown} has no free axis of this name. {hint}")


def _joined(sources: list[Source]) -> Source:
    """Each layer learns which list it is of. A list that is given twice gets a number."""
    if not sources[0].listings:
        return sources[0]
    joined = Source([])
    for number, source in enumerate(sources, 1):
        [listing] = source.listings
        taken = any(listing.name == other.name for other in joined.listings)
        name = f"{listing.name}#{number}" if taken else listing.name
        joined.listings.append(structs.replace(listing, name=name))
        joined.notices.extend(f"{name}: {x}" if sources[1:] else x for x in source.notices)
        joined.sweeps.extend(
            replace(sweep, layer=replace(sweep.layer, listing=name))
            for sweep in source.sweeps
            if sweep.layer
        )
    return joined
