"""The work of one ONNX node."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from onnx import NodeProto

from xbench.importers import work
from xbench.importers.layer import LeftOut, Work
from xbench.importers.onnx.graph import STANDARD, Graph, attributes
from xbench.importers.work import Axis, Shape

NO_WORK = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
ELEMENTWISE = {
    **{op: op.lower() for op in ("Add", "Sub", "Mul", "Div", "Relu", "Gelu", "Exp", "Log")},
    **{op: op.lower() for op in ("Sin", "Cos", "Tanh", "Sigmoid", "Sqrt", "Cast")},
    "Equal": "eq",
    "Greater": "gt",
    "Sum": "add",
}
REDUCTIONS = {"ReduceSum": "sum", "ReduceMean": "mean", "ReduceMax": "max", "ArgMax": "argmax"}
NORMS = {
    "LayerNormalization": "layer",
    "RMSNormalization": "rms",
    "GroupNormalization": "group",
    "BatchNormalization": "batch",
    "InstanceNormalization": "group",
}


def does_no_work(graph: Graph, node: NodeProto) -> bool:
    try:
        same_type = (
            node.op_type == "Cast" and len({*map(graph.dtype, [*node.input, *node.output])}) == 1
        )
    except LeftOut:
        same_type = False
    return same_type or node.op_type in NO_WORK or (node.op_type == "Sum" and len(node.input) == 1)


def node_work(graph: Graph, node: NodeProto) -> Work:
    if node.domain not in STANDARD or node.op_type not in READERS:
        raise LeftOut
    found = READERS[node.op_type](graph, node)
    return found.with_values({"dtype": graph.dtype(node.input[0])})


def _has_input(node: NodeProto, position: int) -> bool:
    return len(node.input) > position and bool(node.input[position])


def _elementwise(graph: Graph, node: NodeProto) -> Work:
    op, shapes = ELEMENTWISE[node.op_type], [graph.shape(name) for name in node.input]
    if len(shapes) > 2 and len(set(shapes)) > 1:
        raise LeftOut("of several shapes")
    if op == "cast":
        return work.elementwise(op, *shapes, other_dtype=graph.dtype(node.output[0]))
    if op == "gelu" and attributes(node).get("approximate") == b"tanh":
        op = "gelu-tanh"
    elif op == "div" and "int" in graph.dtype(node.input[0]):
        op = "int-div"
    return work.elementwise(op, *shapes[:2])


def _power(graph: Graph, node: NodeProto) -> Work:
    exponents = graph.value(node.input[1]) or []
    return work.power(graph.shape(node.input[0]), exponents[0] if len(exponents) == 1 else None)


def _window(graph: Graph, node: NodeProto) -> list[Axis]:
    size, output = graph.shape(node.input[0])[2:], graph.shape(node.output[0])[2:]
    given, dims = attributes(node), len(size)
    kernel = given.get("kernel_shape") or graph.shape(node.input[1])[2:]
    stride, dilation = (given.get(name, [1] * dims) for name in ("strides", "dilations"))
    if min(*kernel, *stride, *dilation) < 1:
        raise ValueError
    before = given.get("pads", [None if b"SAME" in given.get("auto_pad", b"") else 0] * dims)
    return list(map(work.axis, size, kernel, stride, dilation, before, output))


def _image(graph: Graph, node: NodeProto) -> dict[str, Any]:
    batch, channels, *_ = graph.shape(node.input[0])
    return {"batch": batch, "channels": channels}


def _convolution(graph: Graph, node: NodeProto) -> Work:
    return work.convolution(
        _window(graph, node),
        **_image(graph, node),
        out_channels=graph.shape(node.output[0])[1],
        groups=max(1, attributes(node).get("group", 1)),
        bias=_has_input(node, 2),
    )


def _pool(graph: Graph, node: NodeProto) -> Work:
    op = "max" if "Max" in node.op_type else "avg"
    if node.op_type.startswith("Global"):
        return work.adaptive_pool(op, graph.shape(node.input[0]), (1,))
    counts_padding = bool(attributes(node).get("count_include_pad"))
    return work.pool(_window(graph, node), op, counts_padding, **_image(graph, node))


def _matmul(graph: Graph, node: NodeProto) -> Work:
    first, second = map(graph.shape, node.input)
    if len(second) == 2 and node.input[1] not in graph.data:
        return work.linear(first, second[1], bias=False)
    return work.matmul(first, second)


def _gemm(graph: Graph, node: NodeProto) -> Work:
    given, bias = attributes(node), _has_input(node, 2)
    first, columns = graph.shape(node.input[0]), graph.shape(node.output[0])[1]
    if given.get("transA"):
        raise LeftOut("with its first operand transposed")
    if node.input[1] in graph.data and not bias:
        return work.matmul(first, (first[1], columns), bool(given.get("transB")))
    if graph.data.intersection(node.input[1:]) or (
        bias and prod(graph.shape(node.input[2])) > columns
    ):
        raise LeftOut("that adds a matrix")
    return work.linear(first, columns, bias)


def _attention(graph: Graph, node: NodeProto) -> Work:
    given = attributes(node)
    if any(node.input[3:]) or given.get("softcap"):
        raise LeftOut("with a mask, a cache or a cap")

    def by_head(name: str, heads: str) -> Shape:
        shape = graph.shape(name)
        if len(shape) == 4:
            return shape
        return (shape[0], given[heads], shape[1], shape[2] // given[heads])

    query, key, value = map(by_head, node.input, ("q_num_heads", "kv_num_heads", "kv_num_heads"))
    return work.attention(query, key, value, bool(given.get("is_causal")))


def _norm(graph: Graph, node: NodeProto) -> Work:
    op, given, shape = NORMS[node.op_type], attributes(node), graph.shape(node.input[0])
    if given.get("training_mode"):
        raise LeftOut("in training")
    if op == "group":
        return work.norm(op, shape, groups=given.get("num_groups", shape[1]))
    last_axes = len(shape) - given.get("axis", -1) % len(shape)
    return work.norm(op, shape, last_axes, is_affine=op != "layer" or _has_input(node, 2))


def _softmax(graph: Graph, node: NodeProto) -> Work:
    shape, is_old = graph.shape(node.input[0]), graph.opset < 13
    axis = attributes(node).get("axis", 1 if is_old else -1)
    if is_old:  # it then took every axis from that one on
        shape, axis = (*shape[:axis], prod(shape[axis:])), -1
    return work.softmax(shape, axis, is_log=node.op_type == "LogSoftmax")


def _reduction(graph: Graph, node: NodeProto) -> Work:
    axes = [attributes(node).get("axis", 0)] if node.op_type == "ArgMax" else graph.axes(node)
    return work.reduction(REDUCTIONS[node.op_type], graph.shape(node.input[0]), axes)


READERS: dict[str, Callable[[Graph, NodeProto], Work]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(NORMS, _norm),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), _pool),
    "Conv": _convolution,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Attention": _attention,
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Pow": _power,
}
