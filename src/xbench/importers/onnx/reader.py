"""An ONNX model's nodes as layers, at chosen sizes of its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod

import onnx

from xbench.errors import UsageError
from xbench.importers.layer import Layers, LeftOut, Work
from xbench.importers.onnx import shapes
from xbench.importers.onnx.chains import find_chain
from xbench.importers.onnx.graph import Graph
from xbench.importers.onnx.nodes import does_no_work, node_work
from xbench.plan.sweeps import ListedLayer, Source

DYNAMIC = "The batch is dynamic, and is taken as 1; set it with --batch."


def read_onnx(path: str, name: str, batch: int | None, dims: Mapping[str, int]) -> Source:
    try:
        model = shapes.load(path)
        own, free = shapes.own_batch(model.graph), shapes.free_dims(model.graph)
        chosen = batch or own or 1
        dims = {dim: size for dim, size in dims.items() if dim in free}
        inferred = {n: shapes.infer(model, n, dims, name) for n in {chosen, own or chosen}}
    except UsageError:
        raise
    except Exception as error:  # protobuf's and onnx's errors share no narrower base
        raise UsageError(f"{name} is not a valid ONNX model: {error}") from None
    graph = Graph(model, inferred[chosen])
    if own and own != chosen:
        _check_batch_reaches_every_node(Graph(model, inferred[own]), graph, own, chosen, name)
    layers = Layers(name, merge=True)
    for node, found in _layers(graph, name):
        title = str(node.name or node.op_type)
        if isinstance(found, LeftOut):
            layers.leave_out(str(node.op_type), found)
        else:
            count = len(node.input) - 1 if node.op_type == "Sum" else 1
            layers.add(found, ListedLayer(title, count, f"{name}, node '{title}'"))
    is_set = batch or own or free[0] in dims
    return replace(layers.source([] if is_set else [DYNAMIC]), dims=tuple(free))


def _layers(graph: Graph, name: str) -> Iterator[tuple[onnx.NodeProto, Work | LeftOut]]:
    """Each layer's first node, with its work or the reason that there is none."""
    taken: set[str] = set()
    for node in graph.nodes:
        if taken.intersection(node.output) or does_no_work(graph, node):
            continue
        try:
            chain, work = find_chain(graph, node) or ([node], node_work(graph, node))
            dtype, output = graph.dtype(node.input[0]), chain[-1].output[0]
            work = work.with_values({"dtype": dtype})
            yield node, work.checked(graph.dtype(output), prod(graph.shape(output)))
            taken.update(link.output[0] for link in chain)
        except LeftOut as why:
            yield node, why
        except (ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError):
            raise UsageError(
                f"{name}, node '{node.name or node.op_type}' is malformed; "
                "check it with onnx.checker"
            ) from None


def _check_batch_reaches_every_node(
    exported: Graph, resized: Graph, own: int, batch: int, name: str
) -> None:
    """An export at a fixed batch may hold that batch in its constants, such as a Reshape's."""
    for node, found in _layers(exported, name):
        if isinstance(found, LeftOut):
            continue
        with suppress(LeftOut):
            before, after = (prod(graph.shape(node.input[0])) for graph in (exported, resized))
            sizes = [prod(graph.shape(node.output[0])) for graph in (exported, resized)]
            if after * own == before * batch or sizes[1] * own == sizes[0] * batch:
                continue
        raise UsageError(
            f"--batch {batch}: {name} fixes its batch at {own} before the node "
            f"'{node.name or node.op_type}'. Export it with a dynamic batch, or at this one"
        )
