"""What the name of a model on the command line stands for."""

import os
import re

from xbench.envs.requirements import declared_in
from xbench.errors import UsageError
from xbench.importers import hub
from xbench.protocol.work import NamedModel, OnnxModel, PythonModel

MODEL_FILE = re.compile(r"(?P<onnx>.*\.onnx)|(?P<python>.*\.py)(:(?P<function>.*))?", re.I | re.S)
PICKLED = {
    ".pt2": "torch.export.load({!r}).module()",
    **dict.fromkeys((".pt", ".pkl"), "torch.load({!r}, weights_only=False)"),
    **dict.fromkeys((".pth", ".ckpt", ".safetensors"), "MyModel()  # its weights may be random"),
}
HOW_TO_LOAD = """\
{name}: xbench does not load a saved torch model, as loading one can run any code.
If you trust it, write this as model.py, and give xbench that:

import torch

def build():
    module = {load}
    return module, (torch.randn(1, 3, 224, 224),)  # its inputs"""


def file_of(name: str) -> str:
    """A rerun command writes the home folder as ~, and quotes it, so no shell expands that."""
    match = MODEL_FILE.fullmatch(name)
    path = match["python"] if match and match["python"] else name  # without its function
    return path if os.path.lexists(path) else os.path.expanduser(path)


def find_model(name: str) -> NamedModel | None:
    """None if the name is not that of a model. One from the hub is downloaded."""
    path = file_of(name)
    if name.startswith(hub.PREFIX) and hub.is_onnx(name):
        return OnnxModel(name, *hub.onnx_file(name))
    if name.startswith(hub.PREFIX) or os.path.isfile(os.path.join(path, "config.json")):
        return hub.hub_model(name)
    if (suffix := os.path.splitext(path)[1].lower()) in PICKLED:
        raise UsageError(HOW_TO_LOAD.format(name=name, load=PICKLED[suffix].format(path)))
    if not (match := MODEL_FILE.fullmatch(name)):
        return None
    if not os.path.isfile(path):
        raise UsageError(f"there is no file {path}")
    if match["onnx"]:
        return OnnxModel(name, os.path.abspath(path))
    function = match["function"] or "build"
    return PythonModel(name, os.path.abspath(path), function, tuple(declared_in(path)))
