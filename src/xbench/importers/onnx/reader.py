"""An ONNX model's nodes as layers, at chosen sizes of its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from math import inf, prod, sqrt

from onnx import NodeProto, inliner

from xbench.errors import UsageError
from xbench.importers.layer import PRODUCTS, Layers, LeftOut, Work
from xbench.importers.onnx.chains import find_chains
from xbench.importers.onnx.graph import STANDARD, Graph, nested
from xbench.importers.onnx.inputs import Inputs, load
from xbench.importers.onnx.nodes import does_no_work, node_work
from xbench.plan.sweeps import ListedLayer, Source

MACS_PER_ELEMENT = 20  # roughly what a core multiplies and adds in the time that it writes one


def read_onnx(path: str, name: str, batch: int | None, dims: Mapping[str, int]) -> Source:
    model = load(path, name)
    inputs = Inputs(model.graph, name)
    own = inputs.fixed_batch
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        graph = Graph(model, inputs, batch, dims)
        exported = Graph(model, inputs, own, dims) if own and batch not in (None, own) else None
    except UsageError:
        raise
    except Exception as error:  # protobuf's and onnx's errors share no narrower base
        raise UsageError(f"{name} is not a valid ONNX model: {error}") from None
    if exported and own and batch:
        _check_batch_reaches_every_node(exported, graph, own, batch, name)
    layers = Layers(name, merge=True, is_model=True)
    for node, found in _layers(graph, name):
        title, cost = str(node.name or node.op_type), _cost(graph, node)
        if isinstance(found, LeftOut):
            layers.leave_out(str(node.op_type), found, cost=cost)
        else:
            count = len(node.input) - 1 if node.op_type == "Sum" else 1
            layers.add(found, ListedLayer(title, count, f"{name}, node '{title}'"), cost=cost)
    return replace(layers.source(inputs.notices(batch, dims)), dims=tuple(inputs.free))


def _layers(graph: Graph, name: str) -> Iterator[tuple[NodeProto, Work | LeftOut]]:
    """Each layer's first node, with its work or the reason that there is none."""
    chains, taken = find_chains(graph), set[str]()
    for position, node in enumerate(graph.nodes):
        if taken.intersection(node.output) or (
            position not in chains and does_no_work(graph, node)
        ):
            continue
        try:
            if _is_quantised(graph, node):
                raise LeftOut("quantised")
            chain, work = chains.get(position) or ([node], node_work(graph, node))
            output = chain[-1].output[0]
            yield node, work.checked(graph.dtype(output), prod(graph.shape(output)))
            taken.update(link.output[0] for link in chain)
        except LeftOut as why:
            yield node, why
        except (ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError):
            raise UsageError(
                f"{name}, node '{node.name or node.op_type}' is malformed; "
                "check it with onnx.checker"
            ) from None


def _is_quantised(graph: Graph, node: NodeProto) -> bool:
    """A runtime fuses a node with the DequantizeLinear before it and the QuantizeLinear after."""
    if "uantizeLinear" in node.op_type or not graph.dequantised.intersection(node.input):
        return False
    readers = [reader.op_type for name in node.output for reader in graph.readers[name]]
    return bool(PRODUCTS.search(str(node.op_type))) or "QuantizeLinear" in readers


def _cost(graph: Graph, node: NodeProto) -> float:
    """A rough measure of a node's work, in elements written. It is infinite if it is unknown."""
    written = sum(prod(graph.known_shape(name) or (0,)) for name in node.output)
    is_product = any(PRODUCTS.search(str(each.op_type)) for each in nested(node))
    is_opaque = not written and (is_product or node.domain not in STANDARD)
    if is_opaque or node.op_type in ("Loop", "Scan") or (is_product and node.op_type == "If"):
        return inf
    sizes = sorted(prod(graph.known_shape(name) or (0,)) for name in node.input)
    # Exact for a matrix product, whose three tensors have mk, kn and mn elements.
    macs = sqrt(abs(written * prod(sizes[-2:]))) if is_product else 0
    return written + macs / MACS_PER_ELEMENT


def _check_batch_reaches_every_node(
    exported: Graph, resized: Graph, own: int, batch: int, name: str
) -> None:
    """An export at a fixed batch may hold that batch in its constants, such as a Reshape's."""
    for node, found in _layers(exported, name):
        if isinstance(found, LeftOut):
            continue
        with suppress(LeftOut):
            if any(
                prod(resized.shape(tensor)) * own == prod(exported.shape(tensor)) * batch
                for tensor in (node.output[0], node.input[0])
            ):
                continue
        raise UsageError(
            f"--batch {batch}: {name} fixes its batch at {own} before the node "
            f"'{node.name or node.op_type}'. Export it with a dynamic batch, or at this one"
        )
