"""The convolution, pooling and elementwise nodes of an ONNX model, with their inferred shapes."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import Any

import onnx
from onnx import TensorProto, helper

from xbench.errors import UsageError
from xbench.ops import operator
from xbench.ops.case import Impossible
from xbench.plan.lists import onnx_shapes
from xbench.plan.lists.layer import UNEVEN, conv_padding, convolution, even_padding, layer, tally
from xbench.plan.lists.onnx_shapes import Tensors
from xbench.plan.sweeps import Listing, Source, Sweep

DTYPES: dict[int, str] = {
    TensorProto.DOUBLE: "float64",
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.INT64: "int64",
    TensorProto.INT32: "int32",
    TensorProto.UINT8: "uint8",
}
ELEMENTWISE = {
    **{op: op.lower() for op in ("Add", "Sub", "Mul", "Div", "Relu", "Gelu")},
    "Equal": "eq",
    "Greater": "gt",
}
POOLS = {
    "MaxPool": "max",
    "AveragePool": "avg",
    "GlobalMaxPool": "adaptive-max",
    "GlobalAveragePool": "adaptive-avg",
}
DYNAMIC = "The batch is dynamic, and is taken as 1; set it with --batch."


class LeftOut(Exception):
    """xbench has no case that does this node's work."""


def read_onnx(path: str, batch: int | None) -> Source:
    try:
        model = onnx_shapes.load(path)
        own = onnx_shapes.own_batch(model.graph)
        chosen = batch or own or 1
        shapes = {n: onnx_shapes.tensors_at(model, n, path) for n in {chosen, own or chosen}}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UsageError:
        raise
    except Exception as error:  # protobuf's and onnx's errors share no narrower base
        raise UsageError(f"{path} is not a valid ONNX model: {error}") from None
    if own and own != chosen:
        _check_batch_reaches_every_node(model.graph, shapes, own, chosen, path)
    reader = Reader(model.graph, shapes[chosen], path)
    sweeps = reader.sweeps()
    notices = [] if batch or own else [DYNAMIC]
    notices += tally("Nodes left out", reader.left_out) + tally("Changed", reader.remarks)
    if not sweeps:
        raise UsageError(" ".join([f"{path} has no node that xbench can time.", *notices]))
    return Source(sweeps, notices=notices)


def _check_batch_reaches_every_node(
    graph: onnx.GraphProto, shapes: dict[int, Tensors], own: int, batch: int, path: str
) -> None:
    """An export at a fixed batch may hold that batch in its constants, such as a Reshape's."""
    reader = Reader(graph, shapes[own], path)
    reader.sweeps()
    for node in reader.timed:
        before, after = (prod(shapes[n].get(node.output[0], (0, (0,)))[1]) for n in (own, batch))
        if after * own != before * batch:
            raise UsageError(
                f"--batch {batch}: {path} fixes its batch at {own} before the node "
                f"'{node.name or node.op_type}'. Export it with a dynamic batch, or at this one"
            )


class Reader:
    def __init__(self, graph: onnx.GraphProto, tensors: Tensors, path: str) -> None:
        self.graph, self.tensors, self.path = graph, tensors, path
        self.timed: list[onnx.NodeProto] = []
        self.left_out: Counter[str] = Counter()
        self.remarks: Counter[str] = Counter()

    def sweeps(self) -> list[Sweep]:
        # Arithmetic on weights and on shapes is folded away before a model runs.
        data = {x.name for x in self.graph.input} - {t.name for t in self.graph.initializer}
        sweeps = []
        for node in self.graph.node:
            on_data = bool(data.intersection(node.input))
            data.update(node.output if on_data and node.op_type not in ("Shape", "Size") else ())
            known = node.op_type in ("Conv", *POOLS, *ELEMENTWISE)
            if not known or node.domain not in ("", "ai.onnx"):
                self.left_out[str(node.op_type)] += 1
                continue
            try:
                if not on_data:
                    raise LeftOut("on constants")
                sweeps.append(self._sweep(node))
                self.timed.append(node)
            except LeftOut as reason:
                self.left_out[f"{node.op_type} ({reason})"] += 1
        return sweeps

    def _sweep(self, node: onnx.NodeProto) -> Sweep:
        name = str(node.name or node.op_type)
        listing = Listing(name, 1, f"{self.path}, node '{name}'")
        try:
            given = self._elementwise(node) if node.op_type in ELEMENTWISE else self._windowed(node)
            kind = "elementwise" if "shape" in given else "pool" if "op" in given else None
            sweep = layer(kind or convolution(given), given, listing)
            case = operator(sweep.operator).resolve(next(sweep.combinations(cuda=False)))
        except Impossible:
            raise LeftOut("of a shape that xbench lacks") from None
        except (ValueError, TypeError, KeyError, IndexError, ZeroDivisionError):
            raise UsageError(f"{listing.place} is malformed; check it with onnx.checker") from None
        if operator(sweep.operator).result(case).dtype not in (given["dtype"], "bool"):
            raise LeftOut("on integers")
        return sweep

    def _tensor(self, node: onnx.NodeProto, name: str) -> tuple[str, tuple[int, ...]]:
        if name not in self.tensors or min(self.tensors[name][1], default=1) < 1:
            raise UsageError(
                f"{self.path}, node '{node.name or node.op_type}': the shape of '{name}' cannot "
                "be inferred. It may depend on the data, or on a custom operator"
                "; list the layers in a CSV instead"
            )
        element, shape = self.tensors[name]
        if element not in DTYPES:
            raise LeftOut("of a dtype that xbench lacks")
        return DTYPES[element], shape

    def _elementwise(self, node: onnx.NodeProto) -> dict[str, Any]:
        if _attributes(node).get("approximate", b"none") != b"none":
            raise LeftOut("approximate")
        (dtype, shape), *others = (self._tensor(node, name) for name in node.input)
        given = {"op": ELEMENTWISE[node.op_type], "dtype": dtype, "shape": shape or (1,)}
        return given | ({"other_shape": others[0][1] or (1,)} if others else {})

    def _windowed(self, node: onnx.NodeProto) -> dict[str, Any]:
        dtype, (batch, channels, *size) = self._tensor(node, node.input[0])
        given: dict[str, Any] = {"dtype": dtype, "batch": batch, "channels": channels}
        given["resolution"] = tuple(size)
        if node.op_type.startswith("Global"):
            return given | {"op": POOLS[node.op_type], "dims": len(size), "output_size": (1,)}
        _, (_, out_channels, *output) = self._tensor(node, node.output[0])
        attributes, ones = _attributes(node), (1,) * len(size)
        given["kernel"] = tuple(
            attributes.get("kernel_shape") or self._tensor(node, node.input[1])[1][2:]
        )
        given["stride"] = tuple(attributes.get("strides", ones))
        given["dilation"] = tuple(attributes.get("dilations", ones))
        if min(*given["kernel"], *given["stride"], *given["dilation"]) < 1:
            raise ValueError
        before = _leading_padding(given, attributes, output)
        if node.op_type != "Conv":
            return self._pool(node, given, before, output)
        if len(size) > 2:
            raise LeftOut("3-D")
        if len(size) == 1:
            given |= {k: (1, *v) for k, v in given.items() if isinstance(v, tuple)}
            before, output = (0, *before), [1, *output]
        padding = conv_padding(given, before, tuple(output))
        if padding is None:
            raise LeftOut("unevenly padded")
        self.remarks.update([] if padding[1] else [UNEVEN])
        return given | {
            "padding": padding[0],
            "out_channels": out_channels,
            "groups": max(1, attributes.get("group", 1)),
            "bias": len(node.input) > 2 and bool(node.input[2]),
        }

    def _pool(
        self,
        node: onnx.NodeProto,
        given: dict[str, Any],
        before: tuple[int, ...],
        output: list[int],
    ) -> dict[str, Any]:
        if max(given["dilation"]) > 1:
            raise LeftOut("dilated")
        axes = zip(
            given["resolution"], given["kernel"], given["stride"], before, output, strict=True
        )
        padding = tuple(even_padding(n, k - 1, s, b, o) for n, k, s, b, o in axes)
        if None in padding:
            raise LeftOut("unevenly padded")
        self.remarks.update([] if padding == before else [UNEVEN])
        counts_padding = _attributes(node).get("count_include_pad")
        if node.op_type == "AveragePool" and any(padding) and not counts_padding:
            self.remarks["average made to count its padding"] += 1
        return given | {"op": POOLS[node.op_type], "dims": len(before), "padding": padding}


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _leading_padding(
    given: dict[str, Any], attributes: dict[str, Any], output: list[int]
) -> tuple[int, ...]:
    mode = attributes.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return tuple(attributes.get("pads", [0] * len(output))[: len(output)])
    names = ("resolution", "kernel", "stride", "dilation")
    axes = zip(*(given[name] for name in names), output, strict=True)
    totals = [max(0, (o - 1) * s + (k - 1) * d + 1 - n) for n, k, s, d, o in axes]
    return tuple((total + (mode == b"SAME_LOWER")) // 2 for total in totals)
