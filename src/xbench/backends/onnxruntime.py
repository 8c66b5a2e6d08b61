"""The adapter for ONNX Runtime. A layer is one session whose operands are all run-time inputs."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.ops import conv, elementwise, operator, pool
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array

# The newest pair that has a kernel for every op here, and that older releases also load.
OPSET, IR_VERSION = 20, 9

NODES = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "relu", "gelu")},
    **dict.fromkeys(("add-inplace", "add-alpha", "add-scalar"), "Add"),
    "eq": "Equal",
    "gt": "Greater",
}


def _element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Collects nodes. A tensor is its name."""

    def __init__(self, inputs: list[Spec]) -> None:
        self.inputs = inputs
        self.names = [spec.name for spec in inputs]
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: str = "int64") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def model(self, output: str, dtype: str) -> bytes:
        declare = helper.make_tensor_value_info
        inputs = [declare(x.name, _element_type(x.dtype), x.shape) for x in self.inputs]
        graph = helper.make_graph(
            self.nodes, "layer", inputs, [declare(output, _element_type(dtype), None)]
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())


class OnnxRuntimeBackend(Backend):
    framework = "onnxruntime"
    version = str(onnxruntime.__version__)
    honours = BUILT_IN["onnxruntime"]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.device = ("cpu", 0) if settings.gpu is None else ("cuda", settings.gpu)
        self.profile_prefix: str | None = None
        self.session: Any = None

    def gpu_name(self) -> str:
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            raise Unsupported("this onnxruntime is a build without CUDA; use onnxruntime-gpu")
        spec = Spec("input", (1,), "float32")
        graph = Graph([spec])
        self._open(graph.model(graph.add("Relu", spec.name), spec.dtype))
        return ""  # it has no call that names the card

    def in_effect(self) -> dict[str, Any]:
        return {"autotune": False, "tf32": False} if self.settings.gpu is None else {}

    def upload(self, array: Array, spec: Spec) -> Tensor:
        # On a CPU the value aliases the array that it is given.
        return onnxruntime.OrtValue.ortvalue_from_numpy(array.copy(), *self.device)

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        array: Array = tensor.numpy()
        return array

    def dtype(self, tensor: Tensor) -> str:
        return str(helper.tensor_dtype_to_np_dtype(tensor.element_type()))

    def sync(self, result: Tensor) -> None:
        """A session waits for its device before it returns."""

    def build(self, case: Case) -> Layer:
        if "bfloat16" in (case.dtype, case.params.get("other_dtype")):
            raise Unsupported("ONNX Runtime has no bfloat16 kernels for these operators")
        return super().build(case)

    def refusal(self, error: Exception) -> str | None:
        if type(error).__name__ in ("NotImplemented", "InvalidGraph"):
            return "ONNX Runtime has no kernel for this op in this dtype"
        return None

    def _open(self, model: bytes) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        if self.profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, self.profile_prefix
        provider: tuple[str, dict[str, Any]] = ("CPUExecutionProvider", {})
        if self.settings.gpu is not None:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            search = "EXHAUSTIVE" if self.settings.autotune else "HEURISTIC"
            cuda = {"device_id": self.settings.gpu, "use_tf32": int(self.settings.tf32)}
            provider = ("CUDAExecutionProvider", {**cuda, "cudnn_conv_algo_search": search})
        self.session = onnxruntime.InferenceSession(model, options, [provider])
        self.session.disable_fallback()
        if self.session.get_providers()[0] != provider[0]:
            raise Unsupported(f"ONNX Runtime could not load its {provider[0]}")
        return self.session

    def _layer(self, case: Case, graph: Graph, output: str) -> Layer:
        definition = operator(case.operator)
        session = self._open(graph.model(output, definition.result(case).dtype))
        binding, names, device = session.io_binding(), graph.names, self.device
        in_place = definition.in_place(case)

        def layer(*operands: Tensor) -> Tensor:
            for name, operand in zip(names, operands):  # noqa: B905
                binding.bind_ortvalue_input(name, operand)
            if in_place:
                binding.bind_ortvalue_output(output, operands[0])
            else:  # anew each time, or the last output would be overwritten
                binding.bind_output(output, *device)
            session.run_with_iobinding(binding)
            return operands[0] if in_place else binding.get_outputs()[0]

        return layer

    def conv2d(self, case: Case) -> Layer:
        shape, graph = conv.geometry(case), _graph(case)
        output = graph.add(
            "Conv",
            *graph.names,
            kernel_shape=case.kernel,
            strides=case.stride,
            pads=shape.before + shape.after,
            dilations=case.dilation,
            group=shape.groups,
        )
        return self._layer(case, graph, output)

    def pool(self, case: Case) -> Layer:
        sliding, graph = pool.sliding(case), _graph(case)
        if sliding is not None:
            output = graph.add(
                "MaxPool" if pool.is_max(case) else "AveragePool",
                "input",
                kernel_shape=sliding.kernel,
                strides=sliding.stride,
                pads=sliding.padding * 2,
                count_include_pad=None if pool.is_max(case) else 1,
            )
            return self._layer(case, graph, output)

        def reduce(x: str, axis: int, start: int, stop: int) -> str:
            window = graph.add("Slice", x, *(graph.constant([n]) for n in (start, stop, axis)))
            op = "ReduceMax" if pool.is_max(case) else "ReduceMean"
            return graph.add(op, window, graph.constant([axis]))

        self.composed(compose.BY_SLICES)
        by_slices = compose.pool_by_slices(
            case, reduce, lambda parts, axis: graph.add("Concat", *parts, axis=axis)
        )
        return self._layer(case, graph, by_slices("input"))

    def elementwise(self, case: Case) -> Layer:
        dtype, graph = elementwise.compute_dtype(case), _graph(case)
        operands = [
            x.name if x.dtype == dtype else graph.add("Cast", x.name, to=_element_type(dtype))
            for x in graph.inputs
        ]
        if graph.nodes:
            self.composed(f"a cast to {dtype} and the op")
        if case.op == "add-alpha":
            self.composed("a multiplication and an addition")
            operands[1] = graph.add("Mul", operands[1], graph.constant(elementwise.ALPHA, dtype))
        elif case.op == "add-scalar":
            operands.append(graph.constant(elementwise.SCALAR, dtype))
        return self._layer(case, graph, graph.add(NODES[case.op], *operands))

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            wrap, device = onnxruntime.OrtValue.ortvalue_from_numpy, self.device
            if self.settings.gpu is not None:
                return lambda array: wrap(array, *device)
            self.composed("a NumPy copy and a wrapper, as ONNX Runtime would alias the array")
            return lambda array: wrap(array.copy())
        if case.op == "rand":
            graph = Graph([])
            output = graph.add("RandomUniform", shape=[case.size], dtype=_element_type(case.dtype))
            return self._layer(case, graph, output)
        # The shape is an input, or the fill would be folded into a constant.
        graph = Graph([Spec("shape", (1,), "int64")])
        fill = numpy_helper.from_array(np.array([case.op == "ones"], case.dtype))
        layer = self._layer(case, graph, graph.add("ConstantOfShape", "shape", value=fill))
        shape = onnxruntime.OrtValue.ortvalue_from_numpy(np.array([case.size], "int64"))
        return lambda: layer(shape)

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if self.session is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            self.profile_prefix = str(Path(folder, "profile"))
            self.build(case)(*operands)
            events = json.loads(Path(self.session.end_profiling()).read_text())
        names = [event["args"]["op_name"] for event in events if event.get("cat") == "Node"]
        return ", ".join(dict.fromkeys(names)) or None


def _graph(case: Case) -> Graph:
    return Graph(operator(case.operator).operands(case))
