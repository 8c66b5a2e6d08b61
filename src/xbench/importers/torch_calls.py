"""From a call of a torch operator to the work of a layer.

A model's layers are described in torch's terms, whatever its format. Each function raises LeftOut
where no case does the same work.
"""

import re
from math import prod
from typing import Any

from xbench.importers.layer_work import LayerWork, LeftOut, convolution, linear, matmul, pool
from xbench.ops import operator
from xbench.ops.case import Impossible
from xbench.ops.dtypes import DTYPES, is_float
from xbench.plan.sliding import Axis
from xbench.plan.sweeps import Shape, Values
from xbench.plan.syntax import MOST_AXES
from xbench.protocol.calls import TensorInfo, TorchCall

NOT_AFFINE = "norms that lack a weight or a bias timed with one"
LOG_SOFTMAX = "log-softmax timed as softmax"
IN_PLACE = "in-place ops timed with an output of their own"
STORED_OTHERWISE = "products with a weight of shape (in, out) timed as linear, which has (out, in)"

POWERS = {2: "square", 3: "cube", 0.5: "sqrt"}
SYNONYMS = {"rsub": "sub", "subtract": "sub", "multiply": "mul", "amax": "max"}
SYNONYMS |= {"divide": "div", "true_divide": "div"}


def work_of(call: TorchCall) -> LayerWork:
    """The work of one call. It is left out unless its case gives the output that the call gave."""
    op = call.op.removesuffix("_")
    op = SYNONYMS.get(op, op)
    reader = next((read for pattern, read in READERS.items() if re.fullmatch(pattern, op)), None)
    # An adaptive max pool finds its indices whether or not they are asked for.
    has_indices = len(call.outputs) > 1 and not op.startswith("adaptive_max")
    if not (reader and call.inputs and call.outputs) or has_indices:
        raise LeftOut
    for tensor in call.inputs:
        if tensor.dtype not in DTYPES:
            raise LeftOut(f"of {tensor.dtype}")
        if 0 in tensor.shape:
            raise LeftOut("empty")
    work = reader(op, call, call.inputs[0].shape)
    work.given["dtype"] = call.inputs[0].dtype
    for name in work.given.keys() & {"shape", "other_shape"}:
        if len(work.given[name]) > MOST_AXES:
            raise LeftOut(f"of over {MOST_AXES} axes")
        if not work.given[name]:  # a scalar
            work.given[name] = (1,)
    try:
        case = work.case()
    except Impossible:
        raise LeftOut("of a shape that xbench lacks") from None
    definition = operator(work.operator)
    if definition.result(case).dtype != call.outputs[0].dtype or definition.undefined(case):
        raise LeftOut("of a dtype that xbench lacks")
    if definition.result(case).size != prod(call.outputs[0].shape):
        raise LeftOut("of a shape that xbench lacks")
    if call.op.endswith("_") and not definition.in_place(case):
        work.changes.append(IN_PLACE)
    return work


def _convolution(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    if call.arguments.get("transposed"):
        raise LeftOut("transposed")
    kernel = call.inputs[1].shape[2:]
    batch, channels, *resolution = _with_batch(shape, len(kernel))
    _, out_channels, *output = _with_batch(call.outputs[0].shape, len(kernel))
    return convolution(
        _axes(call, resolution, kernel, call.arguments["stride"] or 1, output),
        batch=batch,
        channels=channels,
        out_channels=out_channels,
        groups=call.arguments["groups"],
        bias=bool(call.arguments["bias"]),
    )


def _pool(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    kind = "max" if "max" in op else "avg"
    dims = int(op[-2])  # as in max_pool2d
    batch, channels, *resolution = _with_batch(shape, dims)
    _, _, *output = _with_batch(call.outputs[0].shape, dims)
    image: Values = {"batch": batch, "channels": channels}
    if op.startswith("adaptive"):
        sizes = {"dims": dims, "resolution": tuple(resolution), "output_size": tuple(output)}
        return LayerWork("pool", image | sizes | {"op": f"adaptive-{kind}"})
    kernel = call.arguments["kernel_size"]
    axes = _axes(call, resolution, kernel, call.arguments["stride"] or kernel, output)
    return pool(axes, kind, counts_padding=bool(call.arguments.get("count_include_pad")), **image)


def _with_batch(image: Shape, dims: int) -> Shape:
    """torch lets a caller omit the batch."""
    return (1, *image)[-dims - 2 :]


def _axes(
    call: TorchCall, resolution: list[int], kernel: Any, stride: Any, output: list[int]
) -> list[Axis]:
    def per_axis(argument: Any) -> list[Any]:
        """One number may stand for every axis."""
        values = list(argument) if isinstance(argument, list | tuple) else [argument]
        return values * (len(resolution) // len(values))

    padding = call.arguments["padding"] or 0
    if isinstance(padding, str):  # 'same' or 'valid', which the output's size tells
        padding = None
    dilation = call.arguments.get("dilation") or 1
    sizes = map(per_axis, (resolution, kernel, stride, dilation, padding, output))
    return [Axis.inferred(*along_axis) for along_axis in zip(*sizes, strict=False)]


def _product(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    if op == "linear":
        return linear(shape, call.inputs[1].shape[0], bias=bool(call.arguments["bias"]))
    *added, first, second = call.inputs
    if any(call.arguments.get(factor, 1) != 1 for factor in ("alpha", "beta")):
        raise LeftOut("scaled")
    if added and prod(added[0].shape[:-1]) > 1:
        raise LeftOut("that adds a matrix")
    if not added and not (second.weight and len(second.shape) == 2):
        return matmul(first.shape, second.shape, transposed=second.transposed)
    work = linear(first.shape, second.shape[1], bias=bool(added))
    if not second.transposed:
        work.changes.append(STORED_OTHERWISE)
    return work


def _attention(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    if call.arguments.get("attn_mask"):
        raise LeftOut("with a mask")
    if call.arguments.get("dropout_p"):
        raise LeftOut("with dropout")
    _, key, value = (tensor.shape for tensor in call.inputs)
    if len(shape) != 4 or len(key) != 4 or key != value or shape[0] != key[0]:
        raise LeftOut("of a shape that xbench lacks")
    batch, heads, length, head_size = shape
    queries = {"batch": batch, "heads": heads, "length": length, "head_size": head_size}
    keys = {"kv_heads": key[1], "kv_length": key[2]}
    return LayerWork(
        "attention", queries | keys | {"causal": bool(call.arguments.get("is_causal"))}
    )


def _norm(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    """A norm over several last axes is one over their product."""
    arguments = call.arguments
    if arguments.get("training"):
        raise LeftOut("from the batch's statistics")
    last = len(arguments["normalized_shape"]) if "normalized_shape" in arguments else 1
    given = {"op": op.removesuffix("_norm"), "shape": (*shape[:-last], prod(shape[-last:]))}
    if op == "group_norm":
        given["groups"] = arguments["num_groups"]
    is_affine = arguments.get("weight", True) and arguments.get("bias", True)
    return LayerWork("norm", given, [] if is_affine else [NOT_AFFINE])


def _softmax(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    given = {"shape": shape, "axis": _last_as_minus_one(call.arguments["dim"], len(shape))}
    return LayerWork("softmax", given, [LOG_SOFTMAX] if "log" in op else [])


def _reduction(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    """No axes mean all. Neighbouring axes reduce as one."""
    if len(call.inputs) > 1:  # max(x, y) is elementwise
        raise LeftOut("of two tensors")
    axes = call.arguments.get("dim")
    if isinstance(axes, int):
        axes = [axes]
    reduced = {axis % max(len(shape), 1) for axis in axes or []}
    if len(reduced) in (0, len(shape)):
        return LayerWork("reduce", {"op": op, "shape": shape, "axis": "all"})
    first, end = min(reduced), max(reduced) + 1
    if end - first > len(reduced):
        raise LeftOut("over separate axes")
    shape = (*shape[:first], prod(shape[first:end]), *shape[end:])
    return LayerWork(
        "reduce", {"op": op, "shape": shape, "axis": _last_as_minus_one(first, len(shape))}
    )


def _unary(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    if op == "pow":
        if call.arguments["exponent"] not in POWERS:
            raise LeftOut("of an exponent that xbench lacks")
        op = POWERS[call.arguments["exponent"]]
    elif call.arguments.get("approximate") == "tanh":
        op = "gelu-tanh"
    return LayerWork("elementwise", {"op": op, "shape": shape})


def _binary(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    is_scaled = call.arguments.get("alpha", 1) != 1
    rounding = call.arguments.get("rounding_mode")
    if rounding == "trunc" and not is_float(call.outputs[0].dtype):
        op = "int-div"
    elif rounding:
        raise LeftOut("rounded")
    elif is_scaled and op != "add":
        raise LeftOut("scaled")
    if op == "add" and len(call.inputs) == 1:
        return LayerWork("elementwise", {"op": "add-scalar", "shape": shape})
    if op == "add" and is_scaled:
        op = "add-alpha"
    elif call.op == "add_":
        op = "add-inplace"
    # torch wraps a Python number in a tensor of one element, whose type does not count.
    number = TensorInfo((1,), call.inputs[0].dtype)
    other = next((tensor for tensor in call.inputs[1:] if tensor.shape), number)
    second = {"other_shape": other.shape, "other_dtype": other.dtype}
    return LayerWork("elementwise", {"op": op, "shape": shape} | second)


def _cast(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    dtype = call.outputs[0].dtype
    if dtype not in DTYPES:
        raise LeftOut(f"of {dtype}")
    if dtype == call.inputs[0].dtype:
        raise LeftOut("a copy")
    return LayerWork("elementwise", {"op": "cast", "shape": shape, "other_dtype": dtype})


def _last_as_minus_one(axis: int, rank: int) -> int:
    return -1 if rank < 2 or axis % rank == rank - 1 else axis % rank


# By the names of the ops. Each reader takes the op, the call, and the shape of its first input.
READERS = {
    r"conv\dd|_?convolution": _convolution,
    r"(adaptive_)?(max|avg)_pool\dd": _pool,
    "linear|matmul|mm|bmm|addmm": _product,
    "scaled_dot_product_attention": _attention,
    "(layer|rms|group|batch)_norm": _norm,
    "_?(log_)?softmax": _softmax,
    "sum|mean|max|argmax": _reduction,
    "relu|gelu|silu|exp|log|sin|cos|tanh|sigmoid|sqrt|square|pow": _unary,
    "add|sub|mul|div|eq|gt": _binary,
    "to|type_as|_to_copy": _cast,
}
