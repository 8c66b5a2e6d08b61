"""Export a user's model to ONNX."""

import copy
import inspect
import sys
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from xbench.backends.base import Unsupported
from xbench.backends.errors import summary
from xbench.harness.timer import timed
from xbench.protocol.inputs import Input
from xbench.protocol.work import Graph
from xbench.workloads.model.model import Model
from xbench.workloads.model.tensors import arrays_in, tensors_in
from xbench.workloads.nested import drained

OPSET = 20  # unless a runtime in the run is too old for it


class Flattened(torch.nn.Module):
    """From tensors to tensors, so that the exporter need not know the user's containers."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.training = False
        self.call = model.call
        arguments = model.args, model.kwargs
        example_ids = list(map(id, model.input_tensors()))

        def arguments_with(tensors: tuple[torch.Tensor, ...]) -> Any:
            """deepcopy's memo puts each tensor in the place of its example input."""
            return copy.deepcopy(arguments, dict(zip(example_ids, tensors, strict=True)))

        self.arguments_with = arguments_with

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.arguments_with(tensors)
        if not (outputs := tensors_in(drained(self.call(*args, **kwargs)))):
            raise ValueError("the model returns no tensor")
        return tuple(outputs)


def export(model: Model, stem: str, newest_opset: int | None) -> Graph:
    """Writes the graph and its inputs' values, in files whose names start with `stem`."""
    if not (tensors := tuple(model.input_tensors())):
        raise Unsupported("the model has no input tensor, so a runtime would fold it away")
    if missing := [name for name in ("onnx", "onnxscript") if not find_spec(name)]:
        raise Unsupported(
            f"the export to ONNX needs {' and '.join(missing)}, which {sys.executable} lacks; "
            f"add --with {','.join(missing)}"
        )
    arrays: dict[str, Any] = {f"input_{n}": x for n, (x, _) in enumerate(arrays_in(tensors))}
    np.savez(f"{stem}.npz", **arrays)
    path = f"{stem}.onnx"
    opset = min(OPSET, newest_opset or OPSET)
    try:
        export_ns, _ = timed(_export, model, tensors, path, list(arrays), opset)
    except Exception as error:
        raise Unsupported(_reason(error)) from None
    _set_oldest_format(path)
    inputs = [Input(name, array.shape, array.dtype.name) for name, array in arrays.items()]
    return Graph(path, model.dtypes(), inputs, f"{stem}.npz", export_ns / 1e6)


def _export(
    model: Model, tensors: tuple[torch.Tensor, ...], path: str, names: list[str], opset: int
) -> None:
    options: dict[str, Any] = {"input_names": names, "opset_version": opset, "verbose": False}
    torch.backends.mha.set_fastpath_enabled(False)  # its fused operators have no ONNX form
    module: torch.nn.Module = Flattened(model)
    with torch.no_grad():
        if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
            # Only the older exporter reads TorchScript, and only if all of the model is that.
            module = torch.jit.trace(module, tensors, check_trace=False)  # type: ignore[no-untyped-call]
            if "dynamo" in inspect.signature(torch.onnx.export).parameters:
                options["dynamo"] = False
        torch.onnx.export(module, tensors, path, **options)


def _set_oldest_format(path: str) -> None:
    """The exporter declares its own newest IR version, which older runtimes refuse to load."""
    import onnx

    graph = onnx.load(path, load_external_data=False)
    standard = [opset for opset in graph.opset_import if not opset.domain]
    graph.ir_version = max(8, onnx.helper.find_min_ir_version_for(standard))
    onnx.save(graph, path)


def _reason(error: BaseException) -> str:
    while error.__cause__:  # the outer errors only say which step failed
        error = error.__cause__
    return f"torch {torch.__version__} could not export it: {summary(error)}"
