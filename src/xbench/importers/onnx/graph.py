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

from xbench.importers.layer_work import LeftOut
from xbench.importers.onnx.axes import InputAxes
from xbench.importers.onnx.file import SMALL
from xbench.ops.values import Array
from xbench.plan.sweeps import Shape
from xbench.protocol.calls import TensorInfo

DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}  # the others have NumPy's names
STANDARD = ("", "ai.onnx")  # the domains of ONNX's own operators
READS_NO_VALUES = ("Shape", "Size")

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
        self, model: onnx.ModelProto, axes: InputAxes, batch: int | None, dims: Mapping[str, int]
    ) -> None:
        graph = model.graph
        self._imports = list(model.opset_import)
        standard = [opset.version for opset in self._imports if opset.domain in STANDARD]
        self.opset = max(standard, default=0)
        self.outputs = {value.name for value in graph.output}
        # A runtime folds arithmetic on weights and shapes, so only nodes that read data count.
        self.data = {value.name for value in graph.input}
        self.data -= {tensor.name for tensor in graph.initializer}
        self.nodes: list[NodeProto] = []
        self.written_by: dict[str, int] = {}  # a position in `nodes`
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        self.dequantised: set[str] = set()  # floats that a runtime keeps as integers

        self._types = {value.name: value.type for value in graph.input}
        self._values: dict[str, Array] = {}  # of the small constants
        for name, shape in axes.shapes(batch, dims).items():
            self._set_type(name, self.element_type(name), shape)
        for tensor in graph.initializer:
            self._set_type(tensor.name, tensor.data_type, tuple(tensor.dims))
            if prod(tensor.dims) <= SMALL and not tensor.external_data:
                self._values[tensor.name] = numpy_helper.to_array(tensor)
        is_rebatched = axes.fixed_batch and batch not in (None, axes.fixed_batch)
        stated = {} if is_rebatched else _stated_types(graph, axes.sizes(batch, dims))
        for node in graph.node:
            read = {name for inner in nested(node) for name in inner.input if name}
            self._infer(node, read & self._types.keys())
            for name in node.output:
                if name in stated and self.known_shape(name) is None:
                    self._types[name] = stated[name]
            is_moved = node.op_type in ("Transpose", "Reshape", "Cast") and read & self.dequantised
            if node.op_type == "DequantizeLinear" or is_moved:
                self.dequantised.update(node.output)
            has_body = any(attribute.HasField("g") for attribute in node.attribute)
            if (has_body or read & self.data) and node.op_type not in READS_NO_VALUES:
                self._add(node, read)
            else:
                self._fold(node, read)

    def known_shape(self, name: str) -> Shape | None:
        kind = self._types.get(name, TypeProto()).tensor_type
        if kind.HasField("shape") and all(dim.HasField("dim_value") for dim in kind.shape.dim):
            return tuple(dim.dim_value for dim in kind.shape.dim)
        return None

    def shape(self, name: str) -> Shape:
        shape = self.known_shape(name)
        if shape is None or min(shape, default=1) < 1:
            raise LeftOut("of unknown shape")
        return shape

    def size(self, name: str) -> int:
        """The tensor's count of elements, or 0 if that is unknown."""
        shape = self.known_shape(name)
        return 0 if shape is None else prod(shape)

    def element_type(self, name: str) -> int:
        return int(self._types.get(name, TypeProto()).tensor_type.elem_type)

    def tensor(self, name: str) -> TensorInfo:
        shape = self.shape(name)
        element = TensorProto.DataType.Name(self.element_type(name))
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

    def _set_type(self, name: str, element: int, shape: Shape) -> None:
        self._types[name] = helper.make_tensor_type_proto(element, shape)

    def _add(self, node: NodeProto, read: set[str]) -> None:
        self.data.update(name for name in node.output if name)  # an unused output is ""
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
        constants = [
            numpy_helper.from_array(self._values[name], name) for name in read & self._values.keys()
        ]
        alone = helper.make_graph([node], "node", inputs, [], constants)
        model = helper.make_model(alone, opset_imports=self._imports)
        for value in shape_inference.infer_shapes(model).graph.value_info:
            self._types[value.name] = value.type
        if node.domain in (*STANDARD, "com.microsoft") and not self._types.keys() & node.output:
            with suppress(LeftOut, LookupError):
                like, shape = self._contrib_output(node)
                self._set_type(node.output[0], self.element_type(like), shape)
                if "Skip" in node.op_type:  # its fourth output, if any, is the sum of its inputs
                    self._set_type(node.output[3], self.element_type(like), shape)

    def _contrib_output(self, node: NodeProto) -> tuple[str, Shape]:
        """For an operator of ONNX Runtime: the input whose type its output has, and its shape."""
        given = attributes(node)
        first = self.shape(node.input[0])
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
        operands = {}
        for name in read:
            shape = self.known_shape(name)
            if node.op_type in READS_NO_VALUES and shape is not None:
                operands[name] = np.broadcast_to(0, shape)
            elif name in self._values:
                operands[name] = self._values[name]
            else:
                return
        results = [self.known_shape(name) for name in node.output]
        is_small = all(shape is not None and prod(shape) <= SMALL for shape in results)
        reads_file = any(
            attribute.t.external_data or attribute.HasField("sparse_tensor")
            for attribute in node.attribute
        )
        if not is_small or reads_file:
            return
        inputs = list(map(helper.make_empty_tensor_value_info, operands))
        outputs = list(map(helper.make_empty_tensor_value_info, node.output))
        alone = helper.make_graph([node], "node", inputs, outputs)
        # After a failure, the nodes that need the value are left out as of unknown shape.
        with suppress(Exception), np.errstate(all="raise"):
            values = ReferenceEvaluator(alone, opsets={"": self.opset}).run(None, operands)
            self._values |= zip(node.output, map(np.asarray, values), strict=True)


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def nested(node: NodeProto) -> Iterator[NodeProto]:
    """The node and, for a Loop, an If or a Scan, every node of its bodies."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from nested(inner)


def _stated_types(graph: onnx.GraphProto, sizes: dict[str, int]) -> dict[str, TypeProto]:
    """The shapes that the file states. If the model has free axes, a fixed one may be stale."""
    types = {}
    for value in (*graph.value_info, *graph.output):
        kind = value.type.tensor_type
        shape = tuple(sizes.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim)
        is_current = not sizes or any(dim.dim_param for dim in kind.shape.dim)
        if kind.HasField("shape") and min(shape, default=1) > 0 and is_current:
            types[value.name] = helper.make_tensor_type_proto(kind.elem_type, shape)
    return types
