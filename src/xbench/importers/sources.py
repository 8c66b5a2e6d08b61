"""Where `xbench run` gets its sweeps: built-in names, files and models."""

import os
import re
import shlex
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from xbench.errors import UsageError, suggest
from xbench.importers.model_names import file_of
from xbench.importers.models import Recorder, check_dims, read_model
from xbench.importers.onednn import benchdnn, log
from xbench.importers.table.reader import find_header, read_table
from xbench.importers.text import text_blocks
from xbench.plan import overrides, syntax
from xbench.plan.request import Sources
from xbench.plan.suites import read_suite
from xbench.plan.sweeps import Source
from xbench.plan.targets import Catalogue
from xbench.protocol.work import NamedModel

BUILT_IN = {
    path.stem: path
    for pattern in ("*.toml", "*.csv")
    for path in sorted(Path(syntax.__file__).with_name("builtin").glob(pattern))
}
FORMATS = (
    "xbench reads a layer list in CSV, a benchdnn input file, a oneDNN log, a suite in TOML, "
    "an ONNX model named *.onnx, and a torch model that a *.py file builds"
)
UNREAD_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".pb",
    ".tflite",
    ".h5",
    ".keras",
    ".gguf",
    ".gz",
    ".zip",
)
JSON_OR_XML = re.compile(r'\s*(\{\s*"|\[\s*\{|<[?!a-z])')


def describe_built_in(name: str) -> str:
    """A suite's description, or the title above a list's header."""
    text = BUILT_IN[name].read_text(encoding="utf-8")
    if BUILT_IN[name].suffix == ".toml":
        return read_suite(text, name, {}).description
    return text.partition("\n")[0].lstrip("# ")


def path_of(name: str) -> str:
    return str(BUILT_IN.get(name.lower()) or file_of(name))


def read_sources(
    asked: Sources, models: Mapping[str, NamedModel], catalogue: Catalogue, record: Recorder
) -> list[Source]:
    """One suite, or the designs to compare, with the command line's overrides.

    `models` has those of the names that are models.
    """
    for name in asked.names:
        if name not in ("-", *models) and not os.path.exists(path_of(name)):
            raise UsageError(f"'{name}' is no file and no suite. {suggest(name.lower(), BUILT_IN)}")
    sources: list[Source] = []
    for name in asked.names:
        if name in models:
            sources.append(read_model(models[name], asked.sizes, record))
        else:
            shown = "standard input" if name == "-" else name
            sources += _read_file(path_of(name), shown, catalogue)
        if name.lower() in BUILT_IN:  # nobody needs to be told how its columns were read
            sources[-1].notices = []
        if len(asked.names) > 1 and not sources[-1].listing:
            raise UsageError(f"{name} is a suite, which has no total to compare; run it alone")
    names = " or ".join(asked.names)
    check_dims(asked.sizes.dims, [axis for source in sources for axis in source.free_axes], names)
    overrides.apply(asked.overrides, sources, names)
    _name_designs(sources)
    return sources


def _read_file(path: str, name: str, catalogue: Catalogue) -> list[Source]:
    """Tells what a file is by its content, and hands it to its reader."""
    suffix = Path(path).suffix.lower()
    blocks = text_blocks(path, name)
    text = next(blocks)
    if re.match(r'\s*\{\s*"format"\s*:\s*"xbench-results"', text):
        command = f"xbench show {shlex.quote(path)}"
        raise UsageError(f"{name} holds saved results. See them with: {command}")
    if log.is_log(text) and suffix != ".toml":
        return [log.read_log(chain([text], blocks), name)]
    if "\0" in text or suffix in UNREAD_SUFFIXES or JSON_OR_XML.match(text):
        raise UsageError(f"{name} is in a format that xbench does not read. {FORMATS}")
    if next(blocks, None) is not None:
        raise UsageError(f"{name} is over 10 MB, the most for a suite or a list; split or trim it")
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


def _name_designs(sources: list[Source]) -> None:
    """Gives each list a name of its own, and puts that on its layers and its notices."""
    names = set()
    for number, source in enumerate(sources, 1):
        if not (listing := source.listing):
            continue
        if listing.name in names:
            listing.name += f"#{number}"
        names.add(listing.name)
        for sweep in source.sweeps:
            if sweep.layer:
                sweep.layer.listing = listing.name
        if len(sources) > 1:
            source.notices = [f"{listing.name}: {notice}" for notice in source.notices]
