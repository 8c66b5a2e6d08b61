"""Answers the requests that prepare a user's model, before anything is timed."""

import gc
import os
import sys
from typing import Any

from xbench.worker.protocol import Build, Built, Export, Record, Recording
from xbench.worker.sources import users_files
from xbench.workloads.cases import Graph
from xbench.workloads.model.export import export
from xbench.workloads.model.load import opened, users_errors
from xbench.workloads.model.model import Model
from xbench.workloads.model.record import record


class Builder:
    def __init__(self) -> None:
        self._model: Model | None = None  # the last one built
        self._opened: set[str] = set()  # the files that this process has read
        sys.addaudithook(self._audit)

    def answer(self, request: Build | Export | Record) -> Built | Graph | Recording:
        if isinstance(request, Build):
            return self._build(request)
        assert self._model
        if isinstance(request, Export):
            return export(self._model, request.stem, request.newest_opset)
        with users_errors(request.name):
            return record(self._model)

    def _build(self, request: Build) -> Built:
        self._model, row = None, request.row
        gc.collect()  # the exporter leaves the last model's weights in reference cycles
        self._opened.clear()
        model = opened(request.source)(row)
        files = users_files(self._opened, near=request.source.path)
        if request.weights_file:
            model.share_values(request.weights_file)
        axes, size, warnings = model.axes(), model.bytes_at(row), model.warnings(row)
        if size > request.most_bytes:
            return Built(size, axes, files, warnings, inputs=None)
        model.fit(row)
        self._model = model
        return Built(size, axes, files, warnings, model.described_inputs())

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if isinstance(path, str | os.PathLike) and flags & os.O_ACCMODE == os.O_RDONLY:
                self._opened.add(os.path.abspath(path))
