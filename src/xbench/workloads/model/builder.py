"""Answers the requests that prepare a user's model, before anything is timed."""

import gc
import os
import sys
from typing import Any

import torch

from xbench.harness.users_code import users_files
from xbench.protocol.calls import Recording
from xbench.protocol.messages import Build, Built, Export, RecordCalls
from xbench.protocol.work import Graph
from xbench.workloads.model.export import export
from xbench.workloads.model.load import model_factory, users_errors
from xbench.workloads.model.model import Model
from xbench.workloads.model.record import record
from xbench.workloads.model.tensors import snapshot, tensors_in


class Builder:
    def __init__(self) -> None:
        self._model: Model | None = None  # the last one built
        self._opened: set[str] = set()  # the files that this process has read
        sys.addaudithook(self._audit)

    def build(self, request: Build) -> Built:
        self._model = None
        gc.collect()  # the exporter leaves the last model's weights in reference cycles
        self._opened.clear()
        row = request.row
        model = model_factory(request.torch_model)(row)
        if request.weights_file:
            model.share_values(request.weights_file)
        axes = model.axes()
        size = model.bytes_at(row)
        warnings = model.warnings(row)
        inputs = outputs = None
        if size <= request.most_bytes:
            model.fit(row)
            self._model = model
            inputs = model.described_inputs()
            outputs = _output_shapes(model) if request.call else None
        files = users_files(self._opened, near=request.torch_model.path)
        return Built(size, axes, files, warnings, inputs, outputs)

    def export(self, request: Export) -> Graph:
        assert self._model
        return export(self._model, request.stem, request.newest_opset)

    def record(self, request: RecordCalls) -> Recording:
        assert self._model
        with users_errors(request.name):
            return record(self._model)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if isinstance(path, str | os.PathLike) and flags & os.O_ACCMODE == os.O_RDONLY:
                self._opened.add(os.path.abspath(path))


def _output_shapes(model: Model) -> list[tuple[int, ...]] | None:
    """It leaves the model as it was. If the call fails, the model's cells will say why."""
    before = snapshot(model.state())
    try:
        with torch.no_grad():
            return [tuple(x.shape) for x in tensors_in(model.call_on_copies())]
    except (Exception, SystemExit):
        return None
    finally:
        for _, undo in list(before.changes()):
            undo()
