"""Quantise an ONNX file to int8. Every runtime then gets this one graph, and so the same work."""

from dataclasses import replace
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization

from xbench.backends.base import Unsupported
from xbench.backends.errors import summary
from xbench.harness.tolerance import distance
from xbench.ops.values import Array
from xbench.protocol.messages import Quantise
from xbench.protocol.work import Graph
from xbench.workloads.model.on_graph import feed

PRODUCTS = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
# Around these, 8 bits lose all accuracy. So in a transformer only the products are quantised.
SENSITIVE = {"LayerNormalization", "Softmax", "Erf", "Gelu", "Attention"}


class _Example:
    """The calibration data, as the quantiser reads it."""

    def __init__(self, inputs: dict[str, Array]) -> None:
        self._batches = iter([inputs])

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


def quantise(request: Quantise) -> Graph:
    """Statically, as the dynamic form makes OpenVINO slower than float32."""
    graph = request.graph
    inputs = feed(graph, request.seed)
    kinds = {node.op_type for node in onnx.load(graph.path, load_external_data=False).graph.node}
    if kinds.isdisjoint(PRODUCTS):
        raise Unsupported("it has no convolution or matrix product to quantise")
    try:
        quantization.quantize_static(
            onnx.load(graph.path),  # given a path, it would write beside the user's file
            request.path,
            _Example(inputs),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=PRODUCTS if kinds & SENSITIVE else None,
            per_channel=True,
            reduce_range=request.narrow_weights,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        exact, rounded = _outputs(graph.path, inputs), _outputs(request.path, inputs)
    except Exception as error:  # its errors share no narrower base
        raise Unsupported(f"ONNX Runtime could not quantise it: {summary(error)}") from None
    farthest = max(map(distance, rounded, exact), default=0)
    note = (
        f"quantised on its example inputs, it is {min(farthest, 9.99):.1%} from float32; "
        "judge its accuracy only after calibrating on real data"
    )
    return replace(graph, path=request.path, dtypes=[*graph.dtypes, "int8"], notes=(note,))


def _outputs(path: str, inputs: dict[str, Array]) -> list[Any]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})
    return [output for output in outputs if hasattr(output, "shape")]
