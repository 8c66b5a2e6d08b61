"""An ONNX model's nodes as layers, at chosen sizes of its inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf, prod, sqrt

from onnx import ModelProto, NodeProto, inliner

from xbench.errors import UsageError
from xbench.importers.collector import PRODUCTS, LayerCollector
from xbench.importers.layer_work import LayerWork, LeftOut
from xbench.importers.onnx.axes import InputAxes
from xbench.importers.onnx.calls import call_of
from xbench.importers.onnx.chains import Chain, find_chains
from xbench.importers.onnx.file import load
from xbench.importers.onnx.graph import STANDARD, ShapedGraph, nested
from xbench.importers.torch_calls import work_of
from xbench.plan.sweeps import ListedLayer, Source

MACS_PER_ELEMENT = 20  # roughly what a core multiplies and adds in the time that it writes one
NO_WORK = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")


def read_onnx(path: str, name: str, batch: int | None, dims: Mapping[str, int]) -> Source:
    model = load(path, name)
    axes = InputAxes(model.graph, name)
    graph = _shaped(model, name, axes, batch, dims)
    if batch and axes.fixed_batch and batch != axes.fixed_batch:
        exported = _shaped(model, name, axes, axes.fixed_batch, dims)
        _check_batch_reaches_every_node(exported, graph, axes.fixed_batch, batch, name)
    layers = LayerCollector(name, merge=True, is_model=True)
    for node, work in _layers(graph, name):
        cost = _cost(graph, node)
        if isinstance(work, LeftOut):
            layers.leave_out(str(node.op_type), work, cost=cost)
        else:
            title = str(node.name or node.op_type)
            count = len(node.input) - 1 if node.op_type == "Sum" else 1
            layers.add(work, ListedLayer(title, count, f"{name}, node '{title}'"), cost=cost)
    return replace(layers.source(axes.notices(batch, dims)), free_axes=axes.free)


def _shaped(
    model: ModelProto, name: str, axes: InputAxes, batch: int | None, dims: Mapping[str, int]
) -> ShapedGraph:
    try:
        inlined = inliner.inline_local_functions(model) if model.functions else model
        return ShapedGraph(inlined, axes, batch, dims)
    except UsageError:
        raise
    except Exception as error:  # protobuf's and onnx's errors share no narrower base
        raise UsageError(f"{name} is not a valid ONNX model: {error}") from None


def _layers(graph: ShapedGraph, name: str) -> Iterator[tuple[NodeProto, LayerWork | LeftOut]]:
    """Each layer's first node, with its work or the reason that there is none."""
    chains = find_chains(graph)
    taken: set[str] = set()  # the outputs of the nodes in the layers so far
    for position, node in enumerate(graph.nodes):
        if taken.intersection(node.output) or (position not in chains and _is_view(graph, node)):
            continue
        try:
            if _is_quantised(graph, node):
                raise LeftOut("quantised")
            chain = chains.get(position) or Chain([node], call_of(graph, node))
            yield node, work_of(chain.call)
            taken.update(link.output[0] for link in chain.nodes)
        except LeftOut as why:
            yield node, why
        except (ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError):
            raise UsageError(
                f"{name}, node '{node.name or node.op_type}' is malformed; "
                "check it with onnx.checker"
            ) from None


def _is_view(graph: ShapedGraph, node: NodeProto) -> bool:
    if node.op_type == "Cast":  # to the type that it has
        return len({graph.element_type(name) for name in (*node.input, *node.output)}) == 1
    return node.op_type in NO_WORK or (node.op_type == "Sum" and len(node.input) == 1)


def _is_quantised(graph: ShapedGraph, node: NodeProto) -> bool:
    """A runtime fuses a node with the DequantizeLinear before it and the QuantizeLinear after."""
    if "quantizelinear" in node.op_type.lower() or not graph.dequantised.intersection(node.input):
        return False
    readers = [reader.op_type for name in node.output for reader in graph.readers[name]]
    return bool(PRODUCTS.search(str(node.op_type))) or "QuantizeLinear" in readers


def _cost(graph: ShapedGraph, node: NodeProto) -> float:
    """A rough measure of a node's work, in elements written. It is infinite if it is unknown."""
    written = sum(map(graph.size, node.output))
    is_product = any(PRODUCTS.search(str(inner.op_type)) for inner in nested(node))
    is_opaque = not written and (is_product or node.domain not in STANDARD)
    if is_opaque or node.op_type in ("Loop", "Scan") or (is_product and node.op_type == "If"):
        return inf
    sizes = sorted(map(graph.size, node.input))
    # Exact for a matrix product, whose three tensors have mk, kn and mn elements.
    macs = sqrt(abs(written * prod(sizes[-2:]))) if is_product else 0
    return written + macs / MACS_PER_ELEMENT


def _check_batch_reaches_every_node(
    exported: ShapedGraph, resized: ShapedGraph, fixed_batch: int, batch: int, name: str
) -> None:
    """An export at a fixed batch may hold that batch in its constants, such as a Reshape's."""
    for node, work in _layers(exported, name):
        if isinstance(work, LeftOut):
            continue
        ends = (node.output[0], node.input[0])
        if all(resized.size(end) * fixed_batch != exported.size(end) * batch for end in ends):
            raise UsageError(
                f"--batch {batch}: {name} fixes its batch at {fixed_batch} before the node "
                f"'{node.name or node.op_type}'. Export it with a dynamic batch, or at this one"
            )
