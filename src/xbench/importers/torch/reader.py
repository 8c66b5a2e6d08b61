"""The calls that record.py wrote down as layers, and their share of the model's time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from msgspec import structs

from xbench.importers import work
from xbench.importers.layer import Layers, LeftOut, Work
from xbench.importers.work import Axis, Shape
from xbench.ops.dtypes import DTYPES, is_float
from xbench.plan.sweeps import ListedLayer, Source

Tensor = dict[str, Any]  # shape, dtype, weight, channels_last and transposed

WORTH_NAMING = 0.02  # of the model's time
UNSTEADY = "The model's work differs from call to call; these are the layers of its first call."
IN_PLACE = "in-place ops timed with an output of their own"
STORED_OTHERWISE = "products with a weight of shape (in, out) timed as linear, which has (out, in)"
UNARY = ("relu", "exp", "log", "sin", "cos", "tanh", "sigmoid", "silu", "sqrt", "square")
BINARY = {
    **{op: op for op in ("add", "sub", "mul", "div", "eq", "gt")},
    **{"rsub": "sub", "subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"},
}
REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "max": "max", "argmax": "argmax"}


@dataclass(frozen=True)
class Call:
    module: str  # its path in the model
    op: str
    arguments: dict[str, Any]  # by the names in the operator's schema, in its order
    outputs: list[Tensor]
    ms: float

    @property
    def base(self) -> str:
        """relu for relu_ too."""
        return self.op.removesuffix("_")

    def tensors(self) -> list[Tensor]:
        return [value for value in self.arguments.values() if isinstance(value, dict)]

    def shape(self, position: int = 0) -> Shape:
        return tuple(self.tensors()[position]["shape"])

    def size(self, name: str, dims: int, default: Shape = (1,)) -> Shape:
        value = self.arguments.get(name) or default
        size = (value,) if isinstance(value, int) else tuple(value)
        return size * (dims // len(size))


def read_recording(recording: dict[str, Any], name: str) -> Source:
    layers, covered_ms = Layers(name, merge=True, is_model=True), 0.0
    lacking_ms = defaultdict(float, {"work between operators": recording["between_ms"]})
    channels_last: Counter[bool] = Counter()
    for call in (Call(**fields) for fields in recording["calls"]):
        try:
            found = _work(call).checked(call.outputs[0]["dtype"], prod(call.outputs[0]["shape"]))
        except LeftOut as why:
            layers.leave_out(call.op, why, cost=0)  # the measured share says more
            lacking_ms[call.op] += call.ms
            continue
        title = call.module or call.op
        layers.add(found, ListedLayer(title, 1, f"{name}, layer '{title}'"))
        covered_ms += call.ms
        if "resolution" in found.given:
            channels_last[any(tensor["channels_last"] for tensor in call.tensors())] += 1
    total_ms = covered_ms + sum(lacking_ms.values())
    notes = [] if recording["model_ms"] else [UNSTEADY]
    if channels_last[True]:
        notes.append(
            f"{channels_last[True]} of its {channels_last.total()} convolutions and pools ran "
            "channels-last; --layout nhwc times them so."
        )
    ranked = sorted(lacking_ms.items(), key=lambda item: -item[1])
    if large := [(op, ms) for op, ms in ranked[:3] if ms > WORTH_NAMING * total_ms]:
        shares = ", ".join(f"{op} {ms / total_ms:.0%}" for op, ms in large)
        notes.append(f"The largest shares of its time that are left out: {shares}.")
    source = layers.source(recording["notices"], notes)
    listing = structs.replace(
        source.listings[0],
        covered=covered_ms / total_ms,
        model_ms=recording["model_ms"],
        model_target=recording["target"],
    )
    return replace(source, listings=[listing], dims=tuple(recording["axes"]))


def _work(call: Call) -> Work:
    outputs = 2 if call.op.startswith("adaptive_max") else 1  # torch always finds its indices too
    if call.base not in READERS or not call.tensors() or len(call.outputs) != outputs:
        raise LeftOut
    for tensor in call.tensors():
        if tensor["dtype"] not in DTYPES:
            raise LeftOut(f"of {tensor['dtype']}")
        if 0 in tensor["shape"]:
            raise LeftOut("empty")
    found = READERS[call.base](call)
    found = found._replace(given={"dtype": call.tensors()[0]["dtype"]} | found.given)
    in_place = call.op != call.base and found.given.get("op") != "add-inplace"
    return found._replace(changes=(*found.changes, IN_PLACE)) if in_place else found


def _image(call: Call, dims: int) -> Shape:
    """With a batch, which torch lets a caller omit."""
    return (1, *call.shape())[-dims - 2 :]


def _window(call: Call, kernel: Shape, usual_stride: Shape) -> list[Axis]:
    dims = len(kernel)
    in_words = isinstance(call.arguments.get("padding"), str)
    before = (None,) * dims if in_words else call.size("padding", dims, (0,))
    stride, dilation = call.size("stride", dims, usual_stride), call.size("dilation", dims)
    size, output = call.shape()[-dims:], call.outputs[0]["shape"][-dims:]
    return list(map(work.axis, size, kernel, stride, dilation, before, output))


def _convolution(call: Call) -> Work:
    if call.arguments.get("transposed"):
        raise LeftOut("transposed")
    out_channels, _, *kernel = call.shape(1)
    batch, channels, *_ = _image(call, len(kernel))
    return work.convolution(
        _window(call, tuple(kernel), (1,)),
        batch=batch,
        channels=channels,
        out_channels=out_channels,
        groups=call.arguments["groups"],
        bias=bool(call.arguments["bias"]),
    )


def _pool(call: Call) -> Work:
    op, dims = "max" if "max" in call.op else "avg", int(call.op[-2])
    image = _image(call, dims)
    if call.op.startswith("adaptive"):
        return work.adaptive_pool(op, image, tuple(call.outputs[0]["shape"][-dims:]))
    kernel, counts_padding = call.size("kernel_size", dims), call.arguments.get("count_include_pad")
    window = _window(call, kernel, kernel)
    return work.pool(window, op, bool(counts_padding), batch=image[0], channels=image[1])


def _linear(call: Call) -> Work:
    return work.linear(call.shape(), call.shape(1)[0], bool(call.arguments["bias"]))


def _product(call: Call) -> Work:
    *added, first, second = call.tensors()
    shape, other = tuple(first["shape"]), tuple(second["shape"])
    if any(call.arguments.get(factor, 1) != 1 for factor in ("alpha", "beta")):
        raise LeftOut("scaled")
    if added and added[0]["shape"] not in ([other[1]], [1, other[1]]):
        raise LeftOut("that adds a matrix")
    if not added and not (second["weight"] and len(other) == 2):
        return work.matmul(shape, other, second["transposed"])
    changes = () if second["transposed"] else (STORED_OTHERWISE,)
    return work.linear(shape, other[1], bool(added))._replace(changes=changes)


def _attention(call: Call) -> Work:
    if call.arguments["attn_mask"]:
        raise LeftOut("with a mask")
    if call.arguments["dropout_p"]:
        raise LeftOut("with dropout")
    return work.attention(call.shape(0), call.shape(1), call.shape(2), call.arguments["is_causal"])


def _norm(call: Call) -> Work:
    op, given = call.op.removesuffix("_norm"), call.arguments
    if given.get("training"):
        raise LeftOut("from the batch's statistics")
    is_affine = all(given[name] for name in ("weight", "bias") if name in given)
    groups = {"groups": given["num_groups"]} if op == "group" else {}
    last_axes = len(given.get("normalized_shape", [0]))
    return work.norm(op, call.shape(), last_axes, is_affine, **groups)


def _softmax(call: Call) -> Work:
    return work.softmax(call.shape(), call.arguments["dim"], is_log="log" in call.op)


def _reduction(call: Call) -> Work:
    if len(call.tensors()) > 1:  # max(x, y) is elementwise
        raise LeftOut("of two tensors")
    axes = call.arguments.get("dim")
    axes = [axes] if isinstance(axes, int) else axes or []
    return work.reduction(REDUCTIONS[call.op], call.shape(), axes)


def _gelu(call: Call) -> Work:
    tanh = call.arguments["approximate"] == "tanh"
    return work.elementwise("gelu-tanh" if tanh else "gelu", call.shape())


def _binary(call: Call) -> Work:
    op, (first, *others) = BINARY[call.base], call.tensors()
    scaled, rounding = call.arguments.get("alpha", 1) != 1, call.arguments.get("rounding_mode")
    if rounding == "trunc" and not is_float(call.outputs[0]["dtype"]):
        op = "int-div"
    elif rounding or (scaled and op != "add"):
        raise LeftOut("rounded" if rounding else "scaled")
    if not others and op == "add":
        return work.elementwise("add-scalar", call.shape())
    if op == "add" and (scaled or call.op == "add_"):
        op = "add-alpha" if scaled else "add-inplace"
    # torch wraps a Python number in a tensor of one element, whose type does not count.
    other = others[0] if others and others[0]["shape"] else {"shape": (1,), "dtype": first["dtype"]}
    return work.elementwise(op, call.shape(), tuple(other["shape"]), other_dtype=other["dtype"])


def _cast(call: Call) -> Work:
    if (dtype := call.outputs[0]["dtype"]) == call.tensors()[0]["dtype"]:
        raise LeftOut("a copy")
    if dtype not in DTYPES:
        raise LeftOut(f"of {dtype}")
    return work.elementwise("cast", call.shape(), other_dtype=dtype)


READERS: dict[str, Callable[[Call], Work]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution", "_convolution"), _convolution),
    **{
        f"{op}_pool{dims}d": _pool
        for op in ("max", "avg", "adaptive_max", "adaptive_avg")
        for dims in (1, 2, 3)
    },
    **dict.fromkeys(("matmul", "mm", "bmm", "addmm"), _product),
    **dict.fromkeys(("layer_norm", "rms_norm", "group_norm", "batch_norm"), _norm),
    **dict.fromkeys(("to", "type_as", "_to_copy"), _cast),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(UNARY, lambda call: work.elementwise(call.base, call.shape())),
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("softmax", "log_softmax", "_softmax", "_log_softmax"), _softmax),
    "gelu": _gelu,
    "pow": lambda call: work.power(call.shape(), call.arguments["exponent"]),
}
