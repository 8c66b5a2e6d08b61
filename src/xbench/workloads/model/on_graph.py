"""One inference of an ONNX file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xbench.backends.base import Tensor, Unsupported
from xbench.harness.timer import Run
from xbench.ops.case import Spec
from xbench.ops.values import Array
from xbench.protocol.work import Graph
from xbench.workloads.model.base import ModelWorkload
from xbench.workloads.nested import Parts, leaves


class GraphWorkload(ModelWorkload):
    def load(self) -> Run:
        backend, graph, dtype = self.backend, self.prepared.graph, self.row.dtype
        if self.row.backward:
            raise Unsupported(f"{backend.framework} has no backward pass")
        self.dtypes = list(graph.dtypes) if graph else []
        if dtype:
            self.dtypes.append(dtype)
        backend.require(*self.dtypes)
        if graph is None:
            raise Unsupported(self.prepared.no_graph)
        if (backend.default_weights, backend.settings.weights) == ("constant", "input"):
            raise Unsupported("an ONNX file holds its weights as constants; remove weights=input")
        inputs = feed(graph, self.seed)
        self.note_given("the inputs", inputs.values())
        if not inputs:
            backend.notes.append("it has no input, so its work may have been done while loading")
        if graph.export_ms:
            self.costs_ms["export"] = graph.export_ms
        backend.notes += graph.notes
        cast = "" if dtype == "int8" else dtype  # an int8 graph is quantised already
        return backend.onnx_model(graph.path, inputs, graph.dtypes, cast)

    def load_for_profile(self) -> Run:
        """Anew, as a runtime's profiler is switched on while it loads a model."""
        return self.load()

    def arrays(self, result: Tensor) -> list[tuple[Array, str]]:
        return list(map(self._array, leaves(result, _parts)))

    def _array(self, output: Any) -> tuple[Array, str]:
        if isinstance(output, self.backend.tensor_type or ()):
            dtype = self.backend.dtype(output)
            return np.array(self.backend.download(output, Spec("output", (), dtype))), dtype
        if isinstance(output, Mapping):  # a classifier's score for each label
            output = np.array([output[key] for key in sorted(output)], "float32")
        array = np.array(output.numpy() if hasattr(output, "numpy") else output)
        array = array.astype(str) if array.dtype == object else array
        return array, array.dtype.name if array.dtype.kind in "biuf" else ""


def _parts(value: Any) -> Parts:
    return enumerate(value) if isinstance(value, list | tuple) else None


def feed(graph: Graph, seed: int) -> dict[str, Array]:
    """The value of each of its inputs."""
    if graph.values_file:
        with np.load(graph.values_file, allow_pickle=False) as file:
            return {x.name: file[x.name] for x in graph.inputs}
    return {x.name: x.values(seed) for x in graph.inputs}
