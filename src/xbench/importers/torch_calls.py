"""From a layer as frameworks describe it to the case that does the same work.

A model's layers are described in torch's terms, whatever its format. Each function raises LeftOut
where there is no such case.
"""

import re
from math import prod
from typing import Any, NamedTuple

from xbench.importers.collector import LayerWork, LeftOut
from xbench.ops import operator
from xbench.ops.case import Impossible
from xbench.ops.dtypes import DTYPES, is_float
from xbench.plan.overrides import Shape, even_padding
from xbench.plan.syntax import MOST_AXES
from xbench.protocol.calls import TensorInfo, TorchCall

UNEVEN = "uneven padding made even, with the same output size"
COUNTS_PADDING = "average made to count its padding"
NOT_AFFINE = "norms that lack a weight or a bias timed with one"
LOG_SOFTMAX = "log-softmax timed as softmax"
IN_PLACE = "in-place ops timed with an output of their own"
STORED_OTHERWISE = "products with a weight of shape (in, out) timed as linear, which has (out, in)"

POWERS = {2: "square", 3: "cube", 0.5: "sqrt"}
SYNONYMS = {"rsub": "sub", "subtract": "sub", "multiply": "mul", "amax": "max"}
SYNONYMS |= {"divide": "div", "true_divide": "div"}


class Axis(NamedTuple):
    """One spatial axis of a kernel that slides over an image."""

    resolution: int
    kernel: int
    stride: int
    dilation: int
    before: int  # the padding at its start; the output's size implies that at its end
    output: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation

    @property
    def padding(self) -> int | None:
        """A padding for both sides alike that gives this output, if there is one."""
        return even_padding(self.resolution, self.reach, self.stride, self.before, self.output)


def axis(
    size: int,
    kernel: int,
    stride: int,
    dilation: int,
    before: int | None,
    output: int | None,
    round_up: bool = False,
) -> Axis:
    """The padding and the output each follow from the other. With neither, it is 'same'."""
    spare = size - (kernel - 1) * dilation - 1
    if before is None:
        output = output or (size - 1) // stride + 1
        before = max(0, (output - 1) * stride - spare) // 2
    elif round_up:  # the last window may hang over the edge, but must start inside it
        steps = -(-(spare + 2 * before) // stride)  # rounded up
        output = min(steps, (size + before - 1) // stride) + 1
    elif not output:
        output = (spare + 2 * before) // stride + 1
    return Axis(size, kernel, stride, dilation, before, output)


def _sizes(window: list[Axis]) -> dict[str, Any]:
    names = ("resolution", "kernel", "stride", "padding")
    return {name: tuple(getattr(axis, name) for axis in window) for name in names}


def conv_operator(given: dict[str, Any]) -> str:
    """Depthwise when the groups say so."""
    channels = given.get("channels")
    depthwise = 1 < given.get("groups", 1) == channels == given.get("out_channels", channels)
    return "dwconv" if depthwise else "conv2d"


def convolution(window: list[Axis], **given: Any) -> LayerWork:
    if len(window) > 2:
        raise LeftOut("3-D")
    if len(window) == 1:  # as an image of one row, which is how libraries run it
        window = [Axis(1, 1, 1, 1, 0, 1), *window]
    given |= _sizes(window)
    given["dilation"] = tuple(x.dilation for x in window)
    exact = all(x.before == x.padding for x in window)
    if None in given["padding"]:
        if any(x.output != (x.resolution - 1) // x.stride + 1 for x in window):
            raise LeftOut("unevenly padded")
        given["padding"], exact = "same", all(x.before == x.reach // 2 for x in window)
    return LayerWork(conv_operator(given), given).changed(UNEVEN, not exact)


def pool(window: list[Axis], op: str, counts_padding: bool = True, **given: Any) -> LayerWork:
    given |= _sizes(window) | {"op": op, "dims": len(window)}
    if any(x.dilation > 1 for x in window):
        raise LeftOut("dilated")
    if None in given["padding"]:
        raise LeftOut("unevenly padded")
    if any(2 * (x.padding or 0) > x.kernel for x in window):
        raise LeftOut("padded by over half its kernel")
    is_uneven = any(x.before != x.padding for x in window)
    skips_padding = op == "avg" and any(given["padding"]) and not counts_padding
    return (
        LayerWork("pool", given).changed(UNEVEN, is_uneven).changed(COUNTS_PADDING, skips_padding)
    )


def linear(data: Shape, out_features: int, bias: bool) -> LayerWork:
    given = {"rows": prod(data[:-1]), "in_features": data[-1], "out_features": out_features}
    return LayerWork("linear", given | {"bias": bias})


def matmul(first: Shape, second: Shape, transposed: bool = False) -> LayerWork:
    """The shapes are those of the product: `transposed` says how the second lies in memory."""
    *batch, m, k = (1, *first) if len(first) == 1 else first
    *other_batch, _, n = (*second, 1) if len(second) == 1 else second
    if prod(other_batch) == 1:  # one matrix for all, so the batch is just more rows
        batch, m = [], prod(batch) * m
    elif [size for size in batch if size > 1] != [size for size in other_batch if size > 1]:
        raise LeftOut("with a broadcast batch")
    transpose = "b" if transposed else "none"
    return LayerWork(
        "matmul", {"batch": prod(batch), "m": m, "n": n, "k": k, "transpose": transpose}
    )


def work_of(call: TorchCall) -> LayerWork:
    """The work of one call. It is left out unless its case gives the output that the call gave."""
    op = call.op.removesuffix("_")
    op = SYNONYMS.get(op, op)
    reader = next((read for names, read in READERS.items() if re.fullmatch(names, op)), None)
    # An adaptive max pool finds its indices whether or not they are asked for.
    has_indices = len(call.outputs) > 1 and not op.startswith("adaptive_max")
    if not (reader and call.inputs and call.outputs) or has_indices:
        raise LeftOut
    for tensor in call.inputs:
        if tensor.dtype not in DTYPES:
            raise LeftOut(f"of {tensor.dtype}")
        if 0 in tensor.shape:
            raise LeftOut("empty")
    found = reader(op, call, call.inputs[0].shape).with_values({"dtype": call.inputs[0].dtype})
    for name in found.given.keys() & {"shape", "other_shape"}:
        if len(found.given[name]) > MOST_AXES:
            raise LeftOut(f"of over {MOST_AXES} axes")
        found.given[name] = found.given[name] or (1,)
    try:
        case, definition = found.case(), operator(found.operator)
    except Impossible:
        raise LeftOut("of a shape that xbench lacks") from None
    if definition.result(case).dtype != call.outputs[0].dtype or definition.undefined(case):
        raise LeftOut("of a dtype that xbench lacks")
    if definition.result(case).size != prod(call.outputs[0].shape):
        raise LeftOut("of a shape that xbench lacks")
    return found.changed(IN_PLACE, call.op.endswith("_") and not definition.in_place(case))


def _sliding(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    given, is_pool = call.arguments, "pool" in op
    dims = int(op[-2]) if is_pool else len(call.inputs[1].shape) - 2
    batch, channels, *size = (1, *shape)[-dims - 2 :]  # torch lets a caller omit the batch
    _, out_channels, *output = (1, *call.outputs[0].shape)[-dims - 2 :]
    image: dict[str, Any] = {"batch": batch, "channels": channels}
    if op.startswith("adaptive"):
        image |= {"dims": dims, "resolution": tuple(size), "output_size": tuple(output)}
        return LayerWork("pool", image | {"op": "adaptive-max" if "max" in op else "adaptive-avg"})
    if given.get("transposed"):
        raise LeftOut("transposed")

    def per_axis(value: Any) -> list[Any]:
        values = list(value) if isinstance(value, list | tuple) else [value]
        return values * (dims // len(values))

    kernel = given["kernel_size"] if is_pool else call.inputs[1].shape[2:]
    stride = given["stride"] or (kernel if is_pool else 1)
    before = None if isinstance(given["padding"], str) else given["padding"] or 0
    dilation = given.get("dilation") or 1
    columns = [per_axis(value) for value in (size, kernel, stride, dilation, before, output)]
    window = [axis(*values) for values in zip(*columns, strict=False)]
    if is_pool:
        return pool(window, op[:3], bool(given.get("count_include_pad")), **image)
    image |= {"out_channels": out_channels, "groups": given["groups"]}
    return convolution(window, **image, bias=bool(given["bias"]))


def _product(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    if op == "linear":
        return linear(shape, call.inputs[1].shape[0], bool(call.arguments["bias"]))
    *added, first, second = call.inputs
    if any(call.arguments.get(factor, 1) != 1 for factor in ("alpha", "beta")):
        raise LeftOut("scaled")
    if added and prod(added[0].shape[:-1]) > 1:
        raise LeftOut("that adds a matrix")
    if not added and not (second.weight and len(second.shape) == 2):
        return matmul(first.shape, second.shape, second.transposed)
    found = linear(first.shape, second.shape[1], bool(added))
    return found.changed(STORED_OTHERWISE, not second.transposed)


def _attention(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    if call.arguments.get("attn_mask") or call.arguments.get("dropout_p"):
        raise LeftOut("with a mask" if call.arguments["attn_mask"] else "with dropout")
    _, key, value = (tensor.shape for tensor in call.inputs)
    if {len(shape), len(key)} != {4} or key != value or shape[0] != key[0]:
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
    return LayerWork("norm", given).changed(NOT_AFFINE, not is_affine)


def _softmax(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    given = {"shape": shape, "axis": _last_as_minus_one(call.arguments["dim"], len(shape))}
    return LayerWork("softmax", given).changed(LOG_SOFTMAX, "log" in op)


def _reduction(op: str, call: TorchCall, shape: Shape) -> LayerWork:
    """No axes mean all. Neighbouring axes reduce as one."""
    if len(call.inputs) > 1:  # max(x, y) is elementwise
        raise LeftOut("of two tensors")
    axes = call.arguments.get("dim")
    if isinstance(axes, int):
        axes = [axes]
    chosen = {x % max(len(shape), 1) for x in axes or []}
    if len(chosen) in (0, len(shape)):
        return LayerWork("reduce", {"op": op, "shape": shape, "axis": "all"})
    first, end = min(chosen), max(chosen) + 1
    if end - first > len(chosen):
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
    scaled, rounding = call.arguments.get("alpha", 1) != 1, call.arguments.get("rounding_mode")
    if rounding == "trunc" and not is_float(call.outputs[0].dtype):
        op = "int-div"
    elif rounding or (scaled and op != "add"):
        raise LeftOut("rounded" if rounding else "scaled")
    if op == "add" and len(call.inputs) == 1:
        return LayerWork("elementwise", {"op": "add-scalar", "shape": shape})
    if op == "add" and (scaled or call.op == "add_"):
        op = "add-alpha" if scaled else "add-inplace"
    # torch wraps a Python number in a tensor of one element, whose type does not count.
    other = next((x for x in call.inputs[1:] if x.shape), TensorInfo((1,), call.inputs[0].dtype))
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


READERS = {
    r"conv\dd|_?convolution|(adaptive_)?(max|avg)_pool\dd": _sliding,
    "linear|matmul|mm|bmm|addmm": _product,
    "scaled_dot_product_attention": _attention,
    "(layer|rms|group|batch)_norm": _norm,
    "_?(log_)?softmax": _softmax,
    "sum|mean|max|argmax": _reduction,
    "relu|gelu|silu|exp|log|sin|cos|tanh|sigmoid|sqrt|square|pow": _unary,
    "add|sub|mul|div|eq|gt": _binary,
    "to|type_as|_to_copy": _cast,
}
