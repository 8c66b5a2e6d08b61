"""An ONNX graph, with the type and shape of each tensor at chosen sizes of its inputs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from xbench.importers.collector import LeftOut
from xbench.importers.onnx.axes import SMALL, InputAxes
from xbench.ops.values import Array
from xbench.plan.overrides import Shape
from xbench.protocol.calls import TensorInfo

DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}  # the others have NumPy's names
STANDARD = ("", "ai.onnx")

# onnx cannot infer the shapes of ONNX Runtime's own operators. These are like standard ones.
SHAPED_LIKE = {
    "QuantizeLinear": "QuantizeLinear",
    "DequantizeLinear": "DequantizeLinear",
    "FusedConv": "Conv",
    "FusedGemm": "Gemm",
    "DynamicQuantizeMatMul": "MatMul",
}
# The output of each of these has the shape of its first input.
KEEP_SHAPE = (
    *("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "BiasAdd", "BiasSoftmax", "BiasDropout"),
    *("LayerNormalization", "SimplifiedLayerNormalization", "GroupNorm", "SkipGroupNorm"),
    *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "RotaryEmbedding"),
)


class ShapedGraph:
    """One pass over the nodes infers each shape, and works out the arithmetic on shapes.

    onnx's inference of a whole model stops wherever a computed shape feeds a Reshape.
    """

    def __init__(
        self, model: onnx.ModelProto, inputs: InputAxes, batch: int | None, dims: Mapping[str, int]
    ) -> None:
        graph = model.graph
        self._imports = list(model.opset_import)
        self.opset = max((x.version for x in self._imports if x.domain in STANDARD), default=0)
        self.outputs = {value.name for value in graph.output}
        # A runtime folds arithmetic on weights and shapes, so only nodes that read data count.
        self.data = {x.name for x in graph.input} - {t.name for t in graph.initializer}
        self.nodes: list[NodeProto] = []
        self.written_by: dict[str, int] = {}  # a position in `nodes`
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        self.dequantised: set[str] = set()  # floats that a runtime keeps as integers

        self._types = {value.name: value.type for value in graph.input}
        self._values: dict[str, Array] = {}
        for name, shape in inputs.shapes(batch, dims).items():
            self._set(name, self.element_type(name), shape)
        for tensor in graph.initializer:
            self._set(tensor.name, tensor.data_type, tuple(tensor.dims))
            if prod(tensor.dims) <= SMALL and not tensor.external_data:
                self._values[tensor.name] = numpy_helper.to_array(tensor)
        is_rebatched = inputs.fixed_batch and batch not in (None, inputs.fixed_batch)
        stored = {} if is_rebatched else _stored(graph, inputs.sizes(batch, dims))
        for node in graph.node:
            read = set(_reads(node))
            self._infer(node, read & self._types.keys())
            for name in node.output:
                if name in stored and self.known_shape(name) is None:
                    self._set(name, *stored[name])
            is_moved = node.op_type in ("Transpose", "Reshape", "Cast") and read & self.dequantised
            if node.op_type == "DequantizeLinear" or is_moved:
                self.dequantised.update(node.output)
            has_body = any(attribute.HasField("g") for attribute in node.attribute)
            if (has_body or read & self.data) and node.op_type not in ("Shape", "Size"):
                self._add(node, read)
            else:
                self._fold(node, read)

    def known_shape(self, name: str) -> Shape | None:
        kind = self._types.get(name, TypeProto()).tensor_type
        is_known = kind.HasField("shape") and all(x.HasField("dim_value") for x in kind.shape.dim)
        return tuple(dim.dim_value for dim in kind.shape.dim) if is_known else None

    def shape(self, name: str) -> Shape:
        shape = self.known_shape(name)
        if shape is None or min(shape, default=1) < 1:
            raise LeftOut("of unknown shape")
        return shape

    def size(self, name: str) -> int:
        """The tensor's count of elements, or 0 if that is unknown."""
        return 0 if (shape := self.known_shape(name)) is None else prod(shape)

    def element_type(self, name: str) -> int:
        return int(self._types.get(name, TypeProto()).tensor_type.elem_type)

    def tensor(self, name: str) -> TensorInfo:
        shape, element = self.shape(name), TensorProto.DataType.Name(self.element_type(name))
        return TensorInfo(shape, DTYPES.get(element, element.lower()), weight=name not in self.data)

    def value(self, name: str) -> list[Any] | None:
        """A small constant's elements."""
        return list(self._values[name].ravel().tolist()) if name in self._values else None

    def axes(self, node: NodeProto) -> list[int]:
        """The axes of a reduction. Later opsets give them as an input."""
        if len(node.input) < 2 or not node.input[1]:
            return list(attributes(node).get("axes", ()))
        if (axes := self.value(node.input[1])) is None:
            raise LeftOut("of unknown axes")
        return axes

    def _set(self, name: str, element: int, shape: Shape) -> None:
        self._types[name] = helper.make_tensor_type_proto(element, shape)

    def _add(self, node: NodeProto, read: set[str]) -> None:
        self.data.update(filter(None, node.output))
        self.written_by |= dict.fromkeys(node.output, len(self.nodes))
        self.nodes.append(node)
        for name in read:
            self.readers[name].append(node)

    def _infer(self, node: NodeProto, read: set[str]) -> None:
        if node.domain == "com.microsoft" and node.op_type in SHAPED_LIKE:
            standard = helper.make_node(SHAPED_LIKE[node.op_type], node.input[:3], node.output)
            standard.attribute.extend(node.attribute)
            node = standard
        inputs = [helper.make_value_info(name, self._types[name]) for name in read]
        values = [numpy_helper.from_array(self._values[x], x) for x in read if x in self._values]
        alone = helper.make_graph([node], "node", inputs, [], values)
        model = helper.make_model(alone, opset_imports=self._imports)
        self._types |= {
            x.name: x.type for x in shape_inference.infer_shapes(model).graph.value_info
        }
        if node.domain in (*STANDARD, "com.microsoft") and not self._types.keys() & node.output:
            with suppress(LeftOut, LookupError):
                like, shape = self._contrib_output(node)
                self._set(node.output[0], self.element_type(like), shape)
                if "Skip" in node.op_type:  # its fourth output, if any, is the sum of its inputs
                    self._set(node.output[3], self.element_type(like), shape)

    def _contrib_output(self, node: NodeProto) -> tuple[str, Shape]:
        """For an operator of ONNX Runtime: the input whose type its output has, and its shape."""
        given, first = attributes(node), self.shape(node.input[0])
        match node.op_type:
            case op if op in KEEP_SHAPE:
                return node.input[0], first
            case "MultiHeadAttention" | "GroupQueryAttention":  # unless keys and values are packed
                if self.shape(node.input[1]) == self.shape(node.input[2]):
                    return node.input[0], first
            case "Attention" if "qkv_hidden_sizes" not in given:
                return node.input[0], (*first[:-1], self.shape(node.input[1])[1] // 3)
            case "MatMulNBits":
                return node.input[0], (*first[:-1], given["N"])
            case "FusedMatMul" if not any(map(given.get, ("transA", "transBatchA", "transBatchB"))):
                columns = self.shape(node.input[1])[-2 if given.get("transB") else -1]
                return node.input[0], (*first[:-1], columns)
            case "EmbedLayerNormalization":
                return node.input[2], (*first, self.shape(node.input[2])[1])
        raise LeftOut

    def _fold(self, node: NodeProto, read: set[str]) -> None:
        """Works out a node on small constants, as a later shape may depend on its value."""
        given = {name: self._values[name] for name in read if name in self._values}
        if node.op_type in ("Shape", "Size"):
            given = {}
            for name in read:
                if (shape := self.known_shape(name)) is not None:
                    given[name] = np.broadcast_to(0, shape)  # these read only the shape
        results = [self.known_shape(name) for name in node.output]
        is_small = all(shape is not None and prod(shape) <= SMALL for shape in results)
        reads_file = any(x.t.external_data or x.HasField("sparse_tensor") for x in node.attribute)
        if len(given) < len(read) or not is_small or reads_file:
            return
        untyped = helper.make_empty_tensor_value_info
        inputs, outputs = list(map(untyped, given)), list(map(untyped, node.output))
        alone = helper.make_graph([node], "node", inputs, outputs)
        # After a failure, the nodes that need the value are left out as of unknown shape.
        with suppress(Exception), np.errstate(all="raise"):
            values = ReferenceEvaluator(alone, opsets={"": self.opset}).run(None, given)
            self._values |= zip(node.output, map(np.asarray, values), strict=True)


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def nested(node: NodeProto) -> Iterator[NodeProto]:
    """The node and, for a Loop, an If or a Scan, every node of its bodies."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from nested(inner)


def _reads(node: NodeProto) -> Iterator[str]:
    return (name for each in nested(node) for name in each.input if name)


def _stored(graph: onnx.GraphProto, sizes: dict[str, int]) -> dict[str, tuple[int, Shape]]:
    """The shapes that the file states. If the model has free axes, a fixed one may be stale."""
    found = {}
    for value in (*graph.value_info, *graph.output):
        kind = value.type.tensor_type
        shape = tuple(sizes.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim)
        is_current = not sizes or any(dim.dim_param for dim in kind.shape.dim)
        if kind.HasField("shape") and min(shape, default=1) > 0 and is_current:
            found[value.name] = (kind.elem_type, shape)
    return found
