"""Layers that exporters write as several nodes, and that runtimes put together again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import prod

from onnx import NodeProto

from xbench.importers import work
from xbench.importers.layer import LeftOut, Work
from xbench.importers.onnx.graph import STANDARD, Graph

Chain = list[NodeProto]


def find_chain(graph: Graph, first: NodeProto) -> tuple[Chain, Work] | None:
    """The layer that starts at this node, if it has several."""
    for types, read in CHAINS.items():
        if chain := _follow(graph, first, types.split()):
            with suppress(LeftOut):
                return chain, read(graph, chain)
    return None


def _follow(graph: Graph, first: NodeProto, types: list[str]) -> Chain | None:
    """Nodes of these types, each fed by the last, with one tensor of data going in and one out."""
    if first.op_type != types[0] or first.input[0] not in graph.data:
        return None
    chain = [first]
    for op_type in types[1:]:
        readers = graph.readers[chain[-1].output[0]]
        chain += [node for node in readers if node.op_type == op_type][:1]
    inner = {node.output[0] for node in chain[:-1]}
    read = {name for node in chain for name in node.input} & graph.data
    closed = (
        [node.op_type for node in chain if node.domain in STANDARD] == types
        and read <= {first.input[0], *inner}
        and not inner & graph.outputs
        and all(node in chain for name in inner for node in graph.readers[name])
    )
    return chain if closed else None


def _linear(graph: Graph, chain: Chain) -> Work:
    product, add = chain
    data, weight = map(graph.shape, product.input)
    biases = [graph.shape(name) for name in add.input if name not in graph.data]
    if len(weight) != 2 or product.input[1] in graph.data or not biases:
        raise LeftOut
    if prod(biases[0]) != weight[1] or biases[0][-1:] != weight[1:]:
        raise LeftOut
    return work.linear(data, weight[1], bias=True)


def _gate(op: str) -> Callable[[Graph, Chain], Work]:
    """The input times a function of itself."""

    def read(graph: Graph, chain: Chain) -> Work:
        data = chain[0].input[0]
        if not any(data in node.input for node in chain[-2:] if node.op_type == "Mul"):
            raise LeftOut
        return work.elementwise(op, graph.shape(data))

    return read


def _norm(op: str) -> Callable[[Graph, Chain], Work]:
    def read(graph: Graph, chain: Chain) -> Work:
        shape = graph.shape(chain[0].input[0])
        means = [node for node in chain if node.op_type == "ReduceMean"]
        over_last = all(graph.axes(node) in ([-1], [len(shape) - 1]) for node in means)
        squared = all(graph.value(node.input[1]) == [2] for node in chain if node.op_type == "Pow")
        if not (over_last and squared):
            raise LeftOut
        return work.norm(op, shape)

    return read


CHAINS = {
    "MatMul Add": _linear,
    "Sigmoid Mul": _gate("silu"),
    "Div Erf Add Mul Mul": _gate("gelu"),
    "Mul Erf Add Mul Mul": _gate("gelu"),
    "Pow Mul Add Mul Tanh Add Mul Mul": _gate("gelu-tanh"),
    "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add": _norm("layer"),
    "Pow ReduceMean Add Sqrt Div Mul Mul": _norm("rms"),
    "Pow ReduceMean Add Sqrt Reciprocal Mul Mul": _norm("rms"),
    "Pow ReduceMean Add Sqrt Div Mul": _norm("rms"),
}
