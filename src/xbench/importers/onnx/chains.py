"""Layers that exporters write as several nodes, and that runtimes put together again.

Exporters spell one formula in many ways, so a chain is recognised by what it computes: it is
evaluated on a few numbers, and the result is compared with each known formula's.
"""

from collections.abc import Callable
from contextlib import suppress
from math import erf, prod
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from xbench.importers.layer_work import LeftOut
from xbench.importers.onnx.graph import STANDARD, ShapedGraph
from xbench.ops.values import Array
from xbench.protocol.calls import TensorInfo, TorchCall

LONGEST = 16  # nodes
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Tanh": np.tanh,
    **dict.fromkeys(("Cast", "CastLike", "Identity"), lambda x, *_: x),
    "Erf": np.vectorize(erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "ReduceMean": lambda x, *_: np.mean(x),
}
X = np.array([-3.0, -1.5, -0.5, 0.7, 1.2, 2.0, 6.0])  # the input on which a chain is tried
WEIGHT, BIAS = 3.0, 0.5  # these stand for a norm's vectors
GELU = X * (1 + ARITHMETIC["Erf"](X / 2**0.5)) / 2
NORMED = {"layer": (X - X.mean()) / X.std(), "rms": X / np.sqrt(np.mean(X**2))}
TOLERANCE = 0.02  # allows for an epsilon, and for constants in bfloat16


class Chain(NamedTuple):
    nodes: list[NodeProto]
    call: TorchCall  # that the nodes amount to


def find_chains(graph: ShapedGraph) -> dict[int, Chain]:
    """Each chain, by the position of its first node."""
    chains = {}
    taken: set[str] = set()  # the outputs of the nodes in them
    for last in reversed(graph.nodes):
        if last.op_type not in ("Add", "Mul", "Div") or taken.intersection(last.output):
            continue
        with suppress(LeftOut, LookupError, TypeError, ValueError):  # a node is then read alone
            chain = _chain_ending_at(graph, last)
            chains[graph.written_by[chain.nodes[0].output[0]]] = chain
            taken.update(node.output[0] for node in chain.nodes)
    return chains


def _chain_ending_at(graph: ShapedGraph, last: NodeProto) -> Chain:
    """Grows backward, over nodes that only the chain reads, until it is a layer of one input."""
    chain = [last]
    inputs = set(last.input) & graph.data
    output = graph.tensor(last.output[0])
    while len(chain) < LONGEST and chain[0].op_type in ARITHMETIC:
        latest = max(inputs, key=lambda name: graph.written_by.get(name, -1))
        node = graph.nodes[graph.written_by[latest]]
        if latest in graph.outputs or not all(reader in chain for reader in graph.readers[latest]):
            break
        chain.insert(0, node)
        inputs = (inputs - {latest}) | (set(node.input) & graph.data)
        if len(inputs) != 1:
            continue
        [name] = inputs
        x = graph.tensor(name)
        if x.dtype != output.dtype:
            continue
        if weights := _linear_weights(graph, chain):
            return Chain(chain, TorchCall("linear", [x, *weights], [output], {"bias": True}))
        if formula := _formula(_evaluated(graph, chain, name), chain):
            op, arguments = formula
            return Chain(chain, TorchCall(op, [x], [output], arguments))
    raise LeftOut


def _linear_weights(graph: ShapedGraph, chain: list[NodeProto]) -> list[TensorInfo]:
    """For a product with a constant matrix and the addition of a bias, as torch holds them."""
    if [node.op_type for node in chain] != ["MatMul", "Add"]:
        return []
    product, addition = chain
    matrix = graph.tensor(product.input[1])
    matrix.shape = matrix.shape[::-1]
    biases = [
        term
        for term in map(graph.tensor, addition.input)
        if term.weight and _is_vector(term.shape, matrix.shape[0])
    ]
    return [matrix, *biases] if matrix.weight and len(matrix.shape) == 2 and biases else []


def _formula(result: Array, chain: list[NodeProto]) -> tuple[str, dict[str, Any]] | None:
    """The op and the arguments that give this result."""

    def gives(expected: Array) -> bool:
        return bool(np.all(np.abs(result - expected) < TOLERANCE))

    types = {node.op_type for node in chain}
    if gives(GELU) and types & {"Erf", "Tanh"}:
        return "gelu", {"approximate": "none" if "Erf" in types else "tanh"}
    if gives(X * ARITHMETIC["Sigmoid"](X)):
        return "silu", {}
    for op, normed in NORMED.items():
        affine = normed * WEIGHT + (BIAS if op == "layer" else 0)
        if gives(affine) or gives(normed * WEIGHT) or gives(normed):
            return f"{op}_norm", {"weight": gives(affine)}
    return None


def _evaluated(graph: ShapedGraph, chain: list[NodeProto], data: str) -> Array:
    """The chain's result with X for its input, which is called `data`."""
    shape = graph.shape(data)
    values = {data: X}

    def operand(node: NodeProto, name: str) -> Any:
        if name in values or node.op_type in ("ReduceMean", "CastLike"):
            return values.get(name)
        constant = graph.value(name) or []
        if len(constant) == 1:
            return float(constant[0])
        if not _is_vector(graph.shape(name), shape[-1]):
            raise LeftOut
        return {"Mul": WEIGHT, "Add": BIAS}[node.op_type]

    with np.errstate(all="ignore"):
        for node in chain:
            over_last = node.op_type != "ReduceMean" or graph.axes(node) in ([-1], [len(shape) - 1])
            if node.domain not in STANDARD or not over_last:
                raise LeftOut
            operands = [operand(node, name) for name in node.input]
            values[node.output[0]] = ARITHMETIC[node.op_type](*operands)
    return values[chain[-1].output[0]]


def _is_vector(shape: tuple[int, ...], length: int) -> bool:
    return prod(shape) == length and shape[-1:] == (length,)
