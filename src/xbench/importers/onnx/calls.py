"""An ONNX node as the call of a torch operator that does the same."""

from math import prod

from onnx import NodeProto

from xbench.importers.layer_work import LeftOut
from xbench.importers.onnx.graph import STANDARD, ShapedGraph, attributes
from xbench.plan.sweeps import Values
from xbench.protocol.calls import TensorInfo, TorchCall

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


def call_of(graph: ShapedGraph, node: NodeProto) -> TorchCall:
    if node.domain not in STANDARD or node.op_type not in IN_TORCH:
        raise LeftOut
    op = IN_TORCH[node.op_type]
    given = attributes(node)
    x = graph.tensor(node.input[0])
    # An attribute that torch calls the same, such as count_include_pad, is an argument as it is.
    call = TorchCall(op, [x], [graph.tensor(node.output[0])], dict(given))
    match op:
        case "convolution":
            call.inputs.append(graph.tensor(node.input[1]))
            call.arguments |= _sliding_arguments(given, dims=len(x.shape) - 2)
            call.arguments |= {"groups": max(1, given.get("group", 1)), "bias": _has_bias(node)}
        case "max_pool" | "avg_pool" | "adaptive_max_pool" | "adaptive_avg_pool":
            call.op += f"{len(x.shape) - 2}d"
            call.arguments |= _sliding_arguments(given, dims=len(x.shape) - 2)
        case "matmul" | "addmm":
            call.inputs = _product_inputs(graph, node, given)
            call.arguments = {}  # a runtime scales the constants by alpha and beta beforehand
        case "scaled_dot_product_attention":
            call.inputs = _attention_inputs(graph, node, given)
        case "layer_norm" | "rms_norm":
            call.arguments["normalized_shape"] = x.shape[given.get("axis", -1) :]
            call.arguments["bias"] = op == "rms_norm" or _has_bias(node)
        case "group_norm" | "batch_norm":
            call.arguments["training"] = given.get("training_mode")
            if node.op_type == "InstanceNormalization":
                call.arguments["num_groups"] = x.shape[1]
        case "softmax" | "log_softmax" if graph.opset < 13:  # over every axis from that one on
            axis = given.get("axis", 1)
            x.shape = (*x.shape[:axis], prod(x.shape[axis:]))
            call.arguments["dim"] = -1
        case "softmax" | "log_softmax":
            call.arguments["dim"] = given.get("axis", -1)
        case "argmax":
            call.arguments["dim"] = given.get("axis", 0)
        case "sum" | "mean" | "max":
            call.arguments["dim"] = graph.axes(node)
        case "pow":
            exponents = graph.value(node.input[1]) or []
            call.arguments["exponent"] = exponents[0] if len(exponents) == 1 else None
        case _:  # elementwise
            call.inputs = list(map(graph.tensor, node.input))
            if len(call.inputs) > 2 and len({tensor.shape for tensor in call.inputs}) > 1:
                raise LeftOut("of several shapes")
            call.arguments = {"approximate": given.get("approximate", b"").decode()}
            if op == "div" and "int" in x.dtype:
                call.arguments["rounding_mode"] = "trunc"
    return call


def _has_bias(node: NodeProto) -> bool:
    return len(node.input) > 2 and node.input[2] != ""


def _sliding_arguments(given: Values, dims: int) -> Values:
    is_same = b"SAME" in given.get("auto_pad", b"")
    return {
        "kernel_size": given.get("kernel_shape"),
        "dilation": given.get("dilations"),
        "stride": given.get("strides", 1),
        "padding": "same" if is_same else given.get("pads", [])[:dims],  # at each axis's start
    }


def _product_inputs(graph: ShapedGraph, node: NodeProto, given: Values) -> list[TensorInfo]:
    """In addmm's order: what is added, if anything, and then the factors."""
    if given.get("transA"):
        raise LeftOut("with its first operand transposed")
    first, second, *added = (graph.tensor(name) for name in node.input if name)
    if added and not (second.weight and added[0].weight):
        raise LeftOut("that adds a matrix")
    if given.get("transB"):
        second.shape = second.shape[::-1]
        second.transposed = True
    if second.weight and len(second.shape) <= 2:  # a runtime lays a constant out as it likes
        second.transposed = True
    return [*added, first, second]


def _attention_inputs(graph: ShapedGraph, node: NodeProto, given: Values) -> list[TensorInfo]:
    """The queries, keys and values, each with an axis for its heads."""
    if any(node.input[3:]) or given.get("softcap"):
        raise LeftOut("with a mask, a cache or a cap")
    inputs = list(map(graph.tensor, node.input[:3]))
    for tensor, role in zip(inputs, ("q", "kv", "kv"), strict=True):
        if len(tensor.shape) == 3:
            batch, length, width = tensor.shape
            heads = given[f"{role}_num_heads"]
            tensor.shape = (batch, heads, length, width // heads)
    return inputs
