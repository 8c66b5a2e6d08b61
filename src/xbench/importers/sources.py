"""Where `xbench run` gets its sweeps: built-in names, files and models."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from xbench.errors import UsageError, suggest
from xbench.importers import models
from xbench.importers.models import MODEL, Capture
from xbench.importers.onednn import benchdnn, log
from xbench.importers.table.reader import find_header, read_table
from xbench.importers.text import open_text
from xbench.plan import overrides, syntax
from xbench.plan.suites import read_suite
from xbench.plan.sweeps import Source, every_param
from xbench.plan.targets import Catalogue

BUILT_IN = {
    path.stem: path
    for pattern in ("*.toml", "*.csv")
    for path in sorted(Path(syntax.__file__).with_name("builtin").glob(pattern))
}
FORMATS = (
    "xbench reads a layer list in CSV, a benchdnn input file, a oneDNN log, a suite in TOML, "
    "an ONNX model named *.onnx, and a torch model that a *.py file builds"
)
UNREAD = (".xlsx", ".xls", ".ods", ".pb", ".tflite", ".h5", ".keras", ".gguf", ".gz", ".zip")
PICKLED = (".pt", ".pt2", ".pth", ".ckpt", ".pkl", ".safetensors")
HOW_TO_LOAD = """\
{name}: xbench does not load a saved torch model, as loading one can run any code.
If you trust it, write this as model.py, and give xbench that:

import torch

def build():
    module = {load}
    return module, (torch.randn(1, 3, 224, 224),)  # its inputs"""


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


def refuse_pickle(name: str) -> None:
    if (suffix := Path(path := path_of(name)).suffix.lower()) in PICKLED:
        raise UsageError(HOW_TO_LOAD.format(name=name, load=_load(path, suffix)))


def read_sources(
    names: Sequence[str], given: Mapping[str, str], catalogue: Catalogue, capture: Capture
) -> Source:
    """`given` holds the command line's options, by name. Several sources are designs to compare."""
    texts = {key: text for key, text in given.items() if key in every_param()}
    dims = models.parse_dims(given.get("dim"))
    for name in names:
        if name != "-" and not os.path.exists(path_of(name)):
            raise UsageError(f"'{name}' is no file and no suite. {suggest(name.lower(), BUILT_IN)}")
    parts: list[tuple[Source, dict[str, str]]] = []
    for name in names:
        if MODEL.fullmatch(name):
            rest = {key: text for key, text in texts.items() if key != "batch"}
            sizes = models.sizes(name, texts.get("batch"), dims)
            parts.append((models.read_model(name, path_of(name), sizes, capture), rest))
        else:
            found = _read_file(path_of(name), "standard input" if name == "-" else name, catalogue)
            is_ours = name.lower() in BUILT_IN
            parts += [(replace(x, notices=[]) if is_ours else x, texts) for x in found]
        if len(names) > 1 and not parts[-1][0].listings:
            raise UsageError(f"{name} is a suite, which has no total to compare; run it alone")
    shown = " or ".join(names)
    models.check_dims(dims, [dim for source, _ in parts for dim in source.dims], shown)
    if "tag" in given:
        parts = [
            (replace(s, sweeps=overrides.tagged(s.sweeps, given["tag"], shown)), t)
            for s, t in parts
        ]
    asked = {key: text for _, own in parts for key, text in own.items()}
    overrides.refuse_unknown([source for source, _ in parts], asked, shown)
    return _joined([overrides.overridden(*part) for part in parts])


def _read_file(path: str, name: str, catalogue: Catalogue) -> list[Source]:
    """Tells what a file is by its content, and hands it to its reader."""
    suffix = Path(path).suffix.lower()
    refuse_pickle(name)
    with open_text(path, name) as file:
        start = file.start
        if re.match(r'\s*\{\s*"format"\s*:\s*"xbench-results"', start):
            raise UsageError(
                f"{name} holds saved results. See them with: xbench show {shlex.quote(path)}"
            )
        if log.is_log(start) and suffix != ".toml":
            return [log.read_log(file.lines(log.MOST_BYTES), name)]
        if "\0" in start:
            raise UsageError(f"{name} is not text. {FORMATS}")
        if suffix in UNREAD or re.match(r'\s*(\{\s*"|\[\s*\{|<[?!a-z])', start):
            raise UsageError(f"{name} is in a format that xbench does not read. {FORMATS}")
        text = file.whole()
    if suffix == ".toml" or re.search(r"(?im)^[ \t]*\[\[ *sweep *\]\]", text):
        return [read_suite(text, name, catalogue)]
    if benchdnn.is_benchdnn(text):
        return [benchdnn.read_benchdnn(text, name)]
    if header := find_header(text, name):
        return read_table(text, header, name)
    raise UsageError(
        f"{name} has no header that xbench knows, such as channels,out_channels,resolution,kernel. "
        f"{FORMATS}"
    )


def _load(path: str, suffix: str) -> str:
    if suffix == ".pt2":
        return f"torch.export.load({path!r}).module()"
    if suffix in (".pt", ".pkl"):
        return f"torch.load({path!r}, weights_only=False)"
    return "MyModel()  # the values of its weights do not change its time"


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
