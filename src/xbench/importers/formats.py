"""Tell what a file is, and hand it to its reader."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from xbench.errors import UsageError
from xbench.importers.onednn import benchdnn, log
from xbench.importers.table.reader import find_header, read_table
from xbench.importers.text import open_text
from xbench.plan.suites import read_suite
from xbench.plan.sweeps import Source
from xbench.plan.targets import Catalogue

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


def read_file(path: str, name: str, catalogue: Catalogue) -> list[Source]:
    suffix = Path(path).suffix.lower()
    if suffix in PICKLED:
        raise UsageError(HOW_TO_LOAD.format(name=name, load=_load(path, suffix)))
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
