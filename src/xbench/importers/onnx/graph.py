"""An ONNX graph with what is known of its tensors."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper

from xbench.importers.layer import LeftOut
from xbench.importers.onnx.shapes import Inferred
from xbench.importers.work import Shape

DTYPES: dict[int, str] = {
    TensorProto.DOUBLE: "float64",
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.INT64: "int64",
    TensorProto.INT32: "int32",
    TensorProto.UINT8: "uint8",
    TensorProto.BOOL: "bool",
}
STANDARD = ("", "ai.onnx")


class Graph:
    def __init__(self, model: onnx.ModelProto, inferred: Inferred) -> None:
        graph, self._inferred = model.graph, inferred
        self.opset = max((x.version for x in model.opset_import if x.domain in STANDARD), default=0)
        self.outputs = {value.name for value in graph.output}
        # Arithmetic on weights and on shapes is folded away before a model runs.
        self.data = {x.name for x in graph.input} - {t.name for t in graph.initializer}
        self.nodes: list[NodeProto] = []  # those that work on data
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            has_body = any(attribute.HasField("g") for attribute in node.attribute)
            reads_data = has_body or self.data.intersection(node.input)
            if reads_data and node.op_type not in ("Shape", "Size"):
                self.data.update(filter(None, node.output))
                self.nodes.append(node)
                for name in set(node.input):
                    self.readers[name].append(node)

    def shape(self, name: str) -> Shape:
        known = self._inferred.tensors.get(name)
        if known is None or min(known[1], default=1) < 1:
            raise LeftOut("of unknown shape")
        return known[1]

    def dtype(self, name: str) -> str:
        self.shape(name)
        if (element := self._inferred.tensors[name][0]) not in DTYPES:
            raise LeftOut("of a dtype that xbench lacks")
        return DTYPES[element]

    def value(self, name: str) -> list[Any] | None:
        """A small constant's elements."""
        value = self._inferred.values.get(name)
        return None if value is None else list(value.ravel().tolist())

    def axes(self, node: NodeProto) -> list[int]:
        """A reduction's, which later opsets take as an input."""
        if len(node.input) < 2 or not node.input[1]:
            return list(attributes(node).get("axes", ()))
        if (axes := self.value(node.input[1])) is None:
            raise LeftOut("of unknown axes")
        return axes


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
