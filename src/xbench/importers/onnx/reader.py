"""An ONNX model's nodes as layers, at chosen sizes of its inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf, prod, sqrt

from onnx import NodeProto, inliner

from xbench.errors import UsageError
from xbench.importers.collector import PRODUCTS, LayerCollector, LayerWork, LeftOut
from xbench.importers.onnx.axes import InputAxes, load
from xbench.importers.onnx.chains import find_chains
from xbench.importers.onnx.graph import STANDARD, ShapedGraph, attributes, nested
from xbench.importers.torch_calls import work_of
from xbench.plan.sweeps import ListedLayer, Source
from xbench.protocol.calls import TorchCall

MACS_PER_ELEMENT = 20  # roughly what a core multiplies and adds in the time that it writes one
NO_WORK = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
# torch has these under the same name, in lower case.
SAME_IN_TORCH = (
    "Add Sub Mul Div Pow Relu Gelu Exp Log Sin Cos Tanh Sigmoid Sqrt Softmax MatMul ArgMax"
)
IN_TORCH = {op: op.lower() for op in SAME_IN_TORCH.split()} | {
    "Equal": "eq",
    "Greater": "gt",
    "Sum": "add",
    "Cast": "to",
    "LogSoftmax": "log_softmax",
    **{f"Reduce{op}": op.lower() for op in ("Sum", "Mean", "Max")},
    **{f"{op}Normalization": f"{op.lower()}_norm" for op in ("Layer", "RMS", "Group", "Batch")},
    "InstanceNormalization": "group_norm",
    "Attention": "scaled_dot_product_attention",
    "Conv": "convolution",
    "Gemm": "addmm",
    "MaxPool": "max_pool",
    "AveragePool": "avg_pool",
    "GlobalMaxPool": "adaptive_max_pool",
    "GlobalAveragePool": "adaptive_avg_pool",
}


def read_onnx(path: str, name: str, batch: int | None, dims: Mapping[str, int]) -> Source:
    model = load(path, name)
    inputs = InputAxes(model.graph, name)
    own = inputs.fixed_batch
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        graph = ShapedGraph(model, inputs, batch, dims)
        exported = (
            ShapedGraph(model, inputs, own, dims) if own and batch not in (None, own) else None
        )
    except UsageError:
        raise
    except Exception as error:  # protobuf's and onnx's errors share no narrower base
        raise UsageError(f"{name} is not a valid ONNX model: {error}") from None
    if exported and own and batch:
        _check_batch_reaches_every_node(exported, graph, own, batch, name)
    layers = LayerCollector(name, merge=True, is_model=True)
    for node, found in _layers(graph, name):
        title, cost = str(node.name or node.op_type), _cost(graph, node)
        if isinstance(found, LeftOut):
            layers.leave_out(str(node.op_type), found, cost=cost)
        else:
            count = len(node.input) - 1 if node.op_type == "Sum" else 1
            layers.add(found, ListedLayer(title, count, f"{name}, node '{title}'"), cost=cost)
    return replace(layers.source(inputs.notices(batch, dims)), dims=inputs.free)


def _layers(graph: ShapedGraph, name: str) -> Iterator[tuple[NodeProto, LayerWork | LeftOut]]:
    """Each layer's first node, with its work or the reason that there is none."""
    chains, taken = find_chains(graph), set[str]()
    for position, node in enumerate(graph.nodes):
        if taken.intersection(node.output) or (position not in chains and _is_view(graph, node)):
            continue
        try:
            if _is_quantised(graph, node):
                raise LeftOut("quantised")
            chain, call = chains.get(position) or ([node], _call(graph, node))
            yield node, work_of(call)
            taken.update(link.output[0] for link in chain)
        except LeftOut as why:
            yield node, why
        except (ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError):
            raise UsageError(
                f"{name}, node '{node.name or node.op_type}' is malformed; "
                "check it with onnx.checker"
            ) from None


def _is_view(graph: ShapedGraph, node: NodeProto) -> bool:
    if node.op_type == "Cast":
        return len({*map(graph.element_type, [*node.input, *node.output])}) == 1
    return node.op_type in NO_WORK or (node.op_type == "Sum" and len(node.input) == 1)


def _call(graph: ShapedGraph, node: NodeProto) -> TorchCall:
    """The node in torch's terms. Attributes that torch calls the same stay as they are."""
    if node.domain not in STANDARD or node.op_type not in IN_TORCH:
        raise LeftOut
    op, given, has_third = IN_TORCH[node.op_type], attributes(node), any(node.input[2:3])
    x, output = graph.tensor(node.input[0]), graph.tensor(node.output[0])
    inputs = [x]
    match op:
        case "convolution" | "max_pool" | "avg_pool" | "adaptive_max_pool" | "adaptive_avg_pool":
            dims, is_same = len(x.shape) - 2, b"SAME" in given.get("auto_pad", b"")
            if op != "convolution":
                op += f"{dims}d"
            inputs += map(graph.tensor, node.input[1:2])
            given |= {
                "kernel_size": given.get("kernel_shape"),
                "dilation": given.get("dilations"),
                "stride": given.get("strides", 1),
                "groups": max(1, given.get("group", 1)),
                "padding": "same" if is_same else given.get("pads", [])[:dims],
                "bias": has_third,
            }
        case "matmul" | "addmm":
            if given.get("transA"):
                raise LeftOut("with its first operand transposed")
            second, *added = map(graph.tensor, filter(None, node.input[1:]))
            if added and not (second.weight and added[0].weight):
                raise LeftOut("that adds a matrix")
            if given.get("transB"):
                second.shape, second.transposed = second.shape[::-1], True
            # A runtime lays a constant matrix out as it likes, and scales it beforehand.
            if second.weight and len(second.shape) <= 2:
                second.transposed = True
            inputs, given = [*added, x, second], {}
        case "scaled_dot_product_attention":
            if any(node.input[3:]) or given.get("softcap"):
                raise LeftOut("with a mask, a cache or a cap")
            inputs = list(map(graph.tensor, node.input[:3]))
            for each, role in zip(inputs, ("q", "kv", "kv"), strict=True):
                if len(each.shape) == 3:
                    (batch, length, width), heads = each.shape, given[f"{role}_num_heads"]
                    each.shape = (batch, heads, length, width // heads)
        case "layer_norm" | "rms_norm":
            last_axes = x.shape[given.get("axis", -1) :]
            given = {"normalized_shape": last_axes, "bias": has_third or op == "rms_norm"}
        case "group_norm" | "batch_norm":
            given["training"] = given.get("training_mode")
            if node.op_type == "InstanceNormalization":
                given["num_groups"] = x.shape[1]
        case "softmax" | "log_softmax" if graph.opset < 13:  # over every axis from that one on
            axis = given.get("axis", 1)
            x.shape, given = (*x.shape[:axis], prod(x.shape[axis:])), {"dim": -1}
        case "softmax" | "log_softmax":
            given = {"dim": given.get("axis", -1)}
        case "sum" | "mean" | "max" | "argmax":
            given = {"dim": given.get("axis", 0) if op == "argmax" else graph.axes(node)}
        case "pow":
            exponents = graph.value(node.input[1]) or []
            given = {"exponent": exponents[0] if len(exponents) == 1 else None}
        case _:
            inputs = list(map(graph.tensor, node.input))
            if len(inputs) > 2 and len({each.shape for each in inputs}) > 1:
                raise LeftOut("of several shapes")
            given = {"approximate": given.get("approximate", b"").decode()}
            if op == "div" and "int" in x.dtype:
                given["rounding_mode"] = "trunc"
    return TorchCall(op, inputs, [output], given)


def _is_quantised(graph: ShapedGraph, node: NodeProto) -> bool:
    """A runtime fuses a node with the DequantizeLinear before it and the QuantizeLinear after."""
    if "quantizelinear" in node.op_type.lower() or not graph.dequantised.intersection(node.input):
        return False
    readers = [reader.op_type for name in node.output for reader in graph.readers[name]]
    return bool(PRODUCTS.search(str(node.op_type))) or "QuantizeLinear" in readers


def _cost(graph: ShapedGraph, node: NodeProto) -> float:
    """A rough measure of a node's work, in elements written. It is infinite if it is unknown."""
    written = sum(map(graph.size, node.output))
    is_product = any(PRODUCTS.search(str(each.op_type)) for each in nested(node))
    is_opaque = not written and (is_product or node.domain not in STANDARD)
    if is_opaque or node.op_type in ("Loop", "Scan") or (is_product and node.op_type == "If"):
        return inf
    sizes = sorted(map(graph.size, node.input))
    # Exact for a matrix product, whose three tensors have mk, kn and mn elements.
    macs = sqrt(abs(written * prod(sizes[-2:]))) if is_product else 0
    return written + macs / MACS_PER_ELEMENT


def _check_batch_reaches_every_node(
    exported: ShapedGraph, resized: ShapedGraph, own: int, batch: int, name: str
) -> None:
    """An export at a fixed batch may hold that batch in its constants, such as a Reshape's."""
    for node, found in _layers(exported, name):
        if isinstance(found, LeftOut):
            continue
        ends = (node.output[0], node.input[0])
        if all(resized.size(x) * own != exported.size(x) * batch for x in ends):
            raise UsageError(
                f"--batch {batch}: {name} fixes its batch at {own} before the node "
                f"'{node.name or node.op_type}'. Export it with a dynamic batch, or at this one"
            )
