"""The shape of each tensor of an ONNX model, at chosen sizes of its inputs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from xbench.errors import UsageError
from xbench.ops.values import Array

Tensors = dict[str, tuple[int, tuple[int, ...]]]  # each one's element type and shape

Dimension = onnx.TensorShapeProto.Dimension

SMALL = 64  # elements; a larger constant is no shape
# What exporters write for padding, splitting and reshaping. onnx's inference stops at these.
SHAPE_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Equal", "Where", "Cast", "Identity"),
    *("Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Transpose"),
)


class Inferred(NamedTuple):
    tensors: Tensors
    values: dict[str, Array]  # of the small constants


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


def free_dims(graph: onnx.GraphProto) -> list[str]:
    """The names by which --dim sets the inputs' axes that have no fixed size."""
    return list(dict.fromkeys(name for name, _, dim in _axes(graph) if dim.dim_value < 1))


def _axes(graph: onnx.GraphProto) -> Iterator[tuple[str, int, Dimension]]:
    for value in data_inputs(graph):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            named = re.fullmatch(r"[^,=?]+", dim.dim_param)
            yield (dim.dim_param if named else f"{value.name}:{axis}"), axis, dim


def infer(original: onnx.ModelProto, batch: int, dims: Mapping[str, int], path: str) -> Inferred:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    _set_sizes(model.graph, batch, dims, path)
    while True:
        tensors = _known(shape_inference.infer_shapes(model, data_prop=True).graph)
        values = _constants(model.graph)
        if not _fold(model, tensors, values):
            return Inferred(tensors, values)


def _set_sizes(graph: onnx.GraphProto, batch: int, dims: Mapping[str, int], path: str) -> None:
    own, axes = own_batch(graph), list(_axes(graph))
    batch_names = {name for name, axis, _ in axes if axis == 0}
    unset = [name for name in free_dims(graph) if name not in (*dims, *batch_names)]
    if unset:
        options = " ".join(f"--dim {shlex.quote(name)}=N" for name in unset)
        raise UsageError(f"{path}: an input has an axis of no fixed size. Set it with {options}")
    changes = False
    for name, axis, dim in axes:
        if dim.dim_value < 1 or (axis == 0 and dim.dim_value == own):
            size = dims.get(name, batch)
            changes |= dim.dim_value != size
            dim.dim_value = size
    if changes:  # the stored shapes are those of other sizes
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


def _constants(graph: onnx.GraphProto) -> dict[str, Array]:
    constants = [(tensor.name, tensor) for tensor in graph.initializer] + [
        (node.output[0], node.attribute[0].t)
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    ]
    listed = {
        node.output[0]: np.asarray(helper.get_attribute_value(node.attribute[0]))
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name in ("value_int", "value_ints")
    }
    return listed | {
        name: numpy_helper.to_array(tensor)
        for name, tensor in constants
        if prod(tensor.dims) <= SMALL and tensor.data_location != tensor.EXTERNAL
    }


def _fold(model: onnx.ModelProto, tensors: Tensors, values: dict[str, Array]) -> bool:
    """Replaces arithmetic on shapes by its results, and says whether there was any."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    folded = False
    for node in model.graph.node:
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
    # After a failure, the nodes that need the value are left out.
    with suppress(Exception), np.errstate(all="raise"):
        [value] = ReferenceEvaluator(graph, opsets=opsets).run(None, given)
        return np.asarray(value)
    return None
