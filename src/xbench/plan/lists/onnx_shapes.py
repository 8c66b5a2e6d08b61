"""The shape of each tensor of an ONNX model, at a chosen batch."""

from __future__ import annotations

from contextlib import suppress
from math import prod

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from xbench.errors import UsageError
from xbench.ops.values import Array

Tensors = dict[str, tuple[int, tuple[int, ...]]]  # each one's element type and shape

SMALL = 64  # elements; a larger constant is no shape
# What exporters write for padding, splitting and reshaping. onnx's inference stops at these.
SHAPE_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Equal", "Where", "Cast", "Identity"),
    *("Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Transpose"),
)


def load(path: str) -> onnx.ModelProto:
    """Without the weights' values, which each inference would copy."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    for tensor in model.graph.initializer:
        if prod(tensor.dims) > SMALL:
            tensor.ClearField("raw_data")
    return inliner.inline_local_functions(model) if model.functions else model


def data_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [x for x in graph.input if x.name not in weights and x.type.tensor_type.shape.dim]


def own_batch(graph: onnx.GraphProto) -> int | None:
    """The first input's, or None if that is dynamic."""
    inputs = data_inputs(graph)
    leading = inputs[0].type.tensor_type.shape.dim[0].dim_value if inputs else 1
    return leading if leading > 0 else None


def tensors_at(original: onnx.ModelProto, batch: int, path: str) -> Tensors:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    _set_batch(model.graph, batch, path)
    while True:
        tensors = _known(shape_inference.infer_shapes(model, data_prop=True).graph)
        if not _fold(model, tensors):
            return tensors


def _set_batch(graph: onnx.GraphProto, batch: int, path: str) -> None:
    own, changes = own_batch(graph), False
    for value in data_inputs(graph):
        leading, *others = value.type.tensor_type.shape.dim
        for axis, dim in enumerate(others, 1):
            if dim.dim_value < 1:
                raise UsageError(
                    f"{path}: axis {axis} ('{dim.dim_param or '?'}') of the input '{value.name}' "
                    "has no fixed size. --batch fills only the first axis; export the model "
                    "with the others fixed"
                )
        if leading.dim_value < 1 or leading.dim_value == own:
            changes |= leading.dim_value != batch
            leading.dim_value = batch
    if changes:  # the stored shapes are those of another batch
        del graph.value_info[:]
        for value in graph.output:
            value.type.tensor_type.ClearField("shape")


def _known(graph: onnx.GraphProto) -> Tensors:
    tensors = {t.name: (t.data_type, tuple(t.dims)) for t in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind = value.type.tensor_type
        shape = tuple(dim.dim_value for dim in kind.shape.dim)
        if kind.HasField("shape") and 0 not in shape:
            tensors.setdefault(value.name, (kind.elem_type, shape))
    return tensors


def _fold(model: onnx.ModelProto, tensors: Tensors) -> bool:
    """Replaces arithmetic on shapes by its results, and says whether there was any."""
    graph = model.graph
    constants = [(tensor.name, tensor) for tensor in graph.initializer] + [
        (node.output[0], node.attribute[0].t)
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    ]
    values = {
        name: numpy_helper.to_array(tensor)
        for name, tensor in constants
        if prod(tensor.dims) <= SMALL and tensor.data_location != tensor.EXTERNAL
    }
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    folded = False
    for node in graph.node:
        value = _value(node, values, tensors, opsets)
        if value is not None and value.size <= SMALL:
            values[node.output[0]], folded = value, True
            constant = numpy_helper.from_array(value)
            node.CopyFrom(helper.make_node("Constant", [], node.output[:1], value=constant))
    return folded


def _value(
    node: onnx.NodeProto,
    values: dict[str, Array],
    tensors: Tensors,
    opsets: dict[str, int],
) -> Array | None:
    names = [name for name in node.input if name]
    given = {name: values[name] for name in names if name in values}
    if node.op_type == "Shape" and names[0] in tensors:
        given = {names[0]: np.broadcast_to(0, tensors[names[0]][1])}
    elif node.domain or len(given) < len(set(names)):
        return None
    elif node.op_type == "ConstantOfShape":
        if prod(given[names[0]].tolist()) > SMALL:
            return None
    elif node.op_type not in SHAPE_ARITHMETIC:
        return None
    untyped = helper.make_empty_tensor_value_info
    inputs, outputs = list(map(untyped, given)), list(map(untyped, node.output))
    # A bare node would be run by the newest opset.
    graph = helper.make_graph([node], "one", inputs, outputs)
    # A failure is an error only if a timed node needs the value.
    with suppress(Exception), np.errstate(all="raise"):
        [value] = ReferenceEvaluator(graph, opsets=opsets).run(None, given)
        return np.asarray(value)
    return None
