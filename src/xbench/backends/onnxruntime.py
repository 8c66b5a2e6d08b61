"""The adapter for ONNX Runtime. A layer is one run of a session."""

from __future__ import annotations

import json
import re
import tempfile
import time
from collections.abc import Callable
from functools import cache
from math import pi, sqrt
from pathlib import Path
from typing import Any, ClassVar

from xbench.backends import telemetry

telemetry.switch_off()

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import OrtValue

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.backends.weights import Weights
from xbench.ops import conv, elementwise, operator, pool
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import is_float
from xbench.ops.norm import EPSILON
from xbench.ops.reduce import reduced_axis
from xbench.ops.values import Array

MOST_CONSTANT_BYTES = 2**31 - 2**20  # a model is one protobuf message
# The C++ names of element types that differ from NumPy's.
DTYPES = {"float": "float32", "double": "float64"}
SPIN_POLL, LONGEST_SPIN = 0.005, 1.0  # seconds


RELEASE = tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2]))
# The first release that loads each opset.
FIRST_RELEASE = {17: (1, 12), 18: (1, 14), 20: (1, 17), 23: (1, 23)}
NEWEST_OPSET = max([15, *(opset for opset, first in FIRST_RELEASE.items() if first <= RELEASE)])
# A model takes this one unless a node needs more: CUDA builds lack kernels at later opsets.
USUAL_OPSET = min(18, NEWEST_OPSET)
NEWER_NODES = {
    "LayerNormalization": 17,
    "Gelu": 20,
    "RMSNormalization": 23,
    "Attention": 23,
}
# The first release with a CUDA kernel, where that came later than the node.
FIRST_ON_CUDA = {"Attention": (1, 25)}

TRANSPOSED = "a transpose and a product, which ONNX Runtime fuses where it can"
NORMS = {"layer": "LayerNormalization", "rms": "RMSNormalization", "batch": "BatchNormalization"}
NODES = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "relu", "exp", "log", "sin", "cos")},
    **{op: op.title() for op in ("tanh", "sigmoid", "sqrt")},
    "add-inplace": "Add",
    "int-div": "Div",
    "eq": "Equal",
    "gt": "Greater",
}


@cache
def _start_global_pool(threads: int) -> None:
    onnxruntime.set_global_thread_pool_sizes(threads, 1)


def has(node: str, cuda: bool = False) -> bool:
    too_early = cuda and FIRST_ON_CUDA.get(node, RELEASE) > RELEASE
    return NEWER_NODES[node] <= NEWEST_OPSET and not too_early


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Collects nodes. A tensor is its name."""

    def __init__(self, inputs: list[Spec]) -> None:
        self.inputs = inputs
        self.names = [spec.name for spec in inputs]
        self.nodes: list[onnx.NodeProto] = []

    @classmethod
    def of(cls, case: Case) -> Graph:
        return cls(operator(case.operator).forward_operands(case))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: str = "int64") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def cast(self, x: str, dtype: str) -> str:
        return self.add("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, shape: tuple[int, ...]) -> str:
        return self.add("Reshape", x, self.constant(shape))

    def reduce(self, op: str, x: str, axes: list[int], keep: bool = True) -> str:
        if USUAL_OPSET < 18 and op != "ReduceSum":
            return self.add(op, x, axes=axes, keepdims=int(keep))
        return self.add(op, x, self.constant(axes), keepdims=int(keep))

    def model(self, output: str, dtype: str, constants: dict[str, Array]) -> bytes:
        declare = helper.make_tensor_value_info
        fed = [x for x in self.inputs if x.name not in constants]
        graph = helper.make_graph(
            self.nodes,
            "layer",
            [declare(x.name, element_type(x.dtype), x.shape) for x in fed],
            [declare(output, element_type(dtype), None)],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opset = max(USUAL_OPSET, *(NEWER_NODES.get(node.op_type, 0) for node in self.nodes))
        opsets = [helper.make_opsetid("", opset)]
        ir_version = helper.find_min_ir_version_for(opsets)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
        return bytes(model.SerializeToString())


class OnnxRuntimeBackend(Backend):
    framework = "onnxruntime"
    version = str(onnxruntime.__version__)
    honours = tuple(BUILT_IN["onnxruntime"])
    default_weights = "constant"
    missing_dtypes: ClassVar = {
        "bfloat16": "ONNX Runtime has no bfloat16 kernels for most operators"
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.device = ("cpu", 0) if settings.gpu is None else ("cuda", settings.gpu)
        self.profile_prefix: str | None = None
        self.session: Any = None
        self._weights = Weights(self)
        # An idle session's own pool spins for some 50 ms, on the cores that the next one needs.
        # A global pool forbids any other, so it would break a subclass that opens its own session.
        built_in = type(self).__module__ == __name__
        self._global_pool = built_in and hasattr(onnxruntime, "set_global_thread_pool_sizes")
        if self._global_pool:
            _start_global_pool(settings.threads)
        if settings.gpu is not None and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # or it misses the CUDA libraries that pip installed

    def rest(self) -> None:
        if self._global_pool or self.settings.threads == 1:
            return
        for _ in range(int(LONGEST_SPIN / SPIN_POLL)):
            used = time.process_time()
            time.sleep(SPIN_POLL)
            if time.process_time() - used < SPIN_POLL / 10:
                return

    def gpu_name(self) -> str:
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            raise Unsupported("this onnxruntime is a build without CUDA; use onnxruntime-gpu")
        spec = Spec("input", (1,), "float32")
        graph = Graph([spec])
        self._open(graph.model(graph.add("Relu", spec.name), spec.dtype, {}))
        return ""  # it has no call that names the card

    def in_effect(self) -> dict[str, Any]:
        return {"autotune": False, "tf32": False} if self.settings.gpu is None else {}

    def upload(self, array: Array, spec: Spec) -> Tensor:
        # On a CPU the value aliases the array that it is given.
        value = OrtValue.ortvalue_from_numpy(array.copy(), *self.device)
        return self._weights.uploaded(value, spec)

    def overwrite(self, tensor: Tensor, array: Array, spec: Spec) -> bool:
        if not hasattr(tensor, "update_inplace"):
            return False
        tensor.update_inplace(np.require(array, requirements="C"))
        return True

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        array: Array = tensor.numpy()
        return array

    def dtype(self, tensor: Tensor) -> str:
        name: str = tensor.data_type().removeprefix("tensor(").removesuffix(")")
        return DTYPES.get(name, name)

    def sync(self, result: Tensor) -> None:
        """A session waits for its device before it returns."""

    def refusal(self, error: Exception) -> str | None:
        if type(error).__name__ in ("NotImplemented", "InvalidGraph"):
            return "ONNX Runtime has no kernel for this op in this dtype"
        if "assigned to the default CPU EP" in str(error):
            return "ONNX Runtime has no CUDA kernel for this op in this dtype"
        return None

    def _open(self, model: bytes | str) -> Any:
        options = onnxruntime.SessionOptions()
        if self._global_pool:
            options.use_per_session_threads = False
        else:
            options.intra_op_num_threads = self.settings.threads
            if self.settings.cache == "cold":  # a session for each copy of the weights, in turn
                options.add_session_config_entry("session.force_spinning_stop", "1")
        if self.profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, self.profile_prefix
        provider: tuple[str, dict[str, Any]] = ("CPUExecutionProvider", {})
        if self.settings.gpu is not None:
            if isinstance(model, bytes):  # a whole model computes its shapes on the CPU
                options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            search = "EXHAUSTIVE" if self.settings.autotune else "HEURISTIC"
            cuda = {"device_id": self.settings.gpu, "use_tf32": int(self.settings.tf32)}
            provider = ("CUDAExecutionProvider", {**cuda, "cudnn_conv_algo_search": search})
        self.session = onnxruntime.InferenceSession(model, options, [provider])
        self.session.disable_fallback()
        if self.session.get_providers()[0] != provider[0]:
            raise Unsupported(f"ONNX Runtime could not load its {provider[0]}")
        return self.session

    def onnx_model(
        self, path: str, inputs: dict[str, Array], held: list[str], dtype: str
    ) -> Callable[[], Any]:
        if dtype and dtype not in held:
            raise Unsupported(f"ONNX Runtime runs a file as it stands, and cannot cast to {dtype}")
        try:
            session = self._open(path)
        except Exception as error:  # its errors share no narrower base
            reason = str(error).replace(path, "the model").rpartition(" : ")[2]
            raise Unsupported(f"ONNX Runtime cannot load it: {reason.strip()[:300]}") from None
        feed = {x.name: inputs[x.name] for x in session.get_inputs()}
        if self.settings.gpu is None:
            return lambda: session.run(None, feed)
        binding = session.io_binding()  # or each run would copy to and from the card
        for name, array in feed.items():
            binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array, *self.device))

        def run() -> Any:
            for output in session.get_outputs():  # anew, as its shape may follow the values
                binding.bind_output(output.name, *self.device)
            session.run_with_iobinding(binding)
            return binding.get_outputs()

        return run

    def _layer(self, case: Case, graph: Graph, output: str) -> Layer:
        definition = operator(case.operator)

        def compile_(constants: dict[str, Array]) -> Layer:
            if sum(array.nbytes for array in constants.values()) > MOST_CONSTANT_BYTES:
                raise Unsupported("an ONNX model holds under 2 GB of weights; use weights=input")
            session = self._open(graph.model(output, definition.result(case).dtype, constants))
            names = [name for name in graph.names if name not in constants]
            if definition.in_place(case):
                return _in_place(session, names, output)
            if self.settings.gpu is None:
                return _on_cpu(session, names, output)
            return _on_gpu(session, names, output, self.settings.gpu)

        return self._weights.layer(case, compile_, self.download)

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if self.session is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            self.profile_prefix = str(Path(folder, "profile"))
            self.build(case)(*operands)
            self.profile_prefix = None
            events = json.loads(Path(self.session.end_profiling()).read_text())
        names = [event["args"]["op_name"] for event in events if event.get("cat") == "Node"]
        return ", ".join(dict.fromkeys(names)) or None

    def conv2d(self, case: Case) -> Layer:
        shape, graph = conv.geometry(case), Graph.of(case)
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
        sliding, graph = pool.sliding(case), Graph.of(case)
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
            return graph.reduce(op, window, [axis])

        self.composed(compose.BY_SLICES)
        by_slices = compose.pool_by_slices(
            case, reduce, lambda parts, axis: graph.add("Concat", *parts, axis=axis)
        )
        return self._layer(case, graph, by_slices("input"))

    def matmul(self, case: Case) -> Layer:
        graph = Graph.of(case)
        a, b = graph.names
        if case.transpose == "b":
            self.composed(TRANSPOSED)
            b = graph.add("Transpose", b, perm=[0, 2, 1])
        return self._layer(case, graph, graph.add("MatMul", a, b))

    def linear(self, case: Case) -> Layer:
        graph = Graph.of(case)
        if is_float(case.dtype):
            return self._layer(case, graph, graph.add("Gemm", *graph.names, transB=1))
        self.composed(TRANSPOSED)
        x, weight, *bias = graph.names
        y = graph.add("MatMul", x, graph.add("Transpose", weight))
        return self._layer(case, graph, graph.add("Add", y, *bias) if bias else y)

    def attention(self, case: Case) -> Layer:
        graph = Graph.of(case)
        if has("Attention", cuda=self.settings.gpu is not None) and case.dtype != "float64":
            output = graph.add("Attention", *graph.names, is_causal=int(case.causal))
            return self._layer(case, graph, output)
        self.composed(compose.ATTENTION)
        (q, k, v), (folded, unfolded) = graph.names, compose.folded_heads(case)
        q = graph.add(
            "Mul", graph.reshape(q, folded), graph.constant(case.head_size**-0.5, case.dtype)
        )
        scores = graph.add("MatMul", q, graph.add("Transpose", k, perm=[0, 1, 3, 2]))
        if case.causal:
            mask = graph.constant(compose.causal_mask(case, case.dtype), case.dtype)
            scores = graph.add("Add", scores, mask)
        output = graph.add("MatMul", graph.add("Softmax", scores, axis=-1), v)
        return self._layer(case, graph, graph.reshape(output, unfolded))

    def norm(self, case: Case) -> Layer:
        graph = Graph.of(case)
        # A node's epsilon, and the statistics of most, are float32 whatever the tensors are.
        if case.dtype == "float64" or (case.op in ("layer", "rms") and not has(NORMS[case.op])):
            self.composed(compose.NORMS[case.op])
            output = _by_definition(case, graph)
        elif case.op == "group":
            self.composed("an instance norm, a scale and a shift, as torch exports it")
            output = _by_instance_norm(case, graph)
        else:
            output = graph.add(NORMS[case.op], *graph.names, epsilon=EPSILON)
        return self._layer(case, graph, output)

    def softmax(self, case: Case) -> Layer:
        graph = Graph.of(case)
        return self._layer(case, graph, graph.add("Softmax", "input", axis=case.axis))

    def reduce(self, case: Case) -> Layer:
        graph, axis = Graph.of(case), reduced_axis(case)
        if (case.op, case.dtype) == ("sum", "int64"):
            raise Unsupported("ONNX Runtime sums int64 in float64, which loses digits")
        if case.op == "argmax":
            x = graph.reshape("input", (-1,)) if axis is None else "input"
            output = graph.add("ArgMax", x, axis=axis or 0, keepdims=0)
        else:
            axes = list(range(len(case.shape))) if axis is None else [axis]
            output = graph.reduce(f"Reduce{case.op.title()}", "input", axes, keep=False)
        return self._layer(case, graph, output)

    def elementwise(self, case: Case) -> Layer:
        dtype, graph = elementwise.compute_dtype(case), Graph.of(case)
        operands = [x.name if x.dtype == dtype else graph.cast(x.name, dtype) for x in graph.inputs]
        if case.op == "cast":
            return self._layer(case, graph, operands[0])
        if graph.nodes:
            self.composed(f"a cast to {dtype} and the op")
        return self._layer(case, graph, self._apply(case.op, graph, dtype, *operands))

    def _apply(self, op: str, graph: Graph, dtype: str, x: str, *other: str) -> str:
        if op in NODES:
            return graph.add(NODES[op], x, *other)
        if op == "add-scalar":
            return graph.add("Add", x, graph.constant(elementwise.SCALAR, dtype))
        if op == "add-alpha":
            self.composed("a multiplication and an addition")
            scaled = graph.add("Mul", *other, graph.constant(elementwise.ALPHA, dtype))
            return graph.add("Add", x, scaled)
        if op == "silu":
            self.composed("a sigmoid and a multiplication, which ONNX Runtime fuses")
            return graph.add("Mul", x, graph.add("Sigmoid", x))
        if op == "square":
            return graph.add("Mul", x, x)
        if op == "cube" and is_float(dtype):
            return graph.add("Pow", x, graph.constant(3, dtype))
        if op == "cube":
            self.composed("two multiplications")
            return graph.add("Mul", graph.add("Mul", x, x), x)
        if has("Gelu") and dtype != "float64":  # its constants are float32
            return graph.add("Gelu", x, approximate="tanh" if op == "gelu-tanh" else "none")
        self.composed("gelu's formula, which ONNX Runtime fuses where it can")
        return _gelu(graph, x, dtype, op == "gelu-tanh")

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            wrap, device = onnxruntime.OrtValue.ortvalue_from_numpy, self.device
            if self.settings.gpu is not None:
                return lambda array: wrap(array, *device)
            self.composed("a NumPy copy and a wrapper, as ONNX Runtime would alias the array")
            return lambda array: wrap(array.copy())
        if case.op == "rand":
            graph = Graph([])
            output = graph.add("RandomUniform", shape=[case.size], dtype=element_type(case.dtype))
            return self._layer(case, graph, output)
        # The shape is an input, or the fill would be folded into a constant.
        graph = Graph([Spec("shape", (1,), "int64")])
        fill = numpy_helper.from_array(np.array([case.op == "ones"], case.dtype))
        layer = self._layer(case, graph, graph.add("ConstantOfShape", "shape", value=fill))
        shape = onnxruntime.OrtValue.ortvalue_from_numpy(np.array([case.size], "int64"))
        return lambda: layer(shape)


def _on_cpu(session: Any, names: list[str], output: str) -> Layer:
    # The public method wraps this one, and adds some 30 µs that session.run does not.
    run, outputs = session._sess.run_with_ort_values, [output]

    def layer(*operands: Tensor) -> Tensor:
        feed = {name: x._ortvalue for name, x in zip(names, operands)}  # noqa: B905
        return OrtValue(run(feed, outputs, None)[0])

    return layer


def _on_gpu(session: Any, names: list[str], output: str, gpu: int) -> Layer:
    def layer(*operands: Tensor) -> Tensor:
        binding = session.io_binding()  # a new one, as the output may be a reference into it
        for name, operand in zip(names, operands):  # noqa: B905
            binding.bind_ortvalue_input(name, operand)
        binding.bind_output(output, "cuda", gpu)
        session.run_with_iobinding(binding)
        return OrtValue(binding.get_outputs_as_ortvaluevector()[0])

    return layer


def _in_place(session: Any, names: list[str], output: str) -> Layer:
    binding = session.io_binding()

    def layer(*operands: Tensor) -> Tensor:
        for name, operand in zip(names, operands, strict=True):
            binding.bind_ortvalue_input(name, operand)
        binding.bind_ortvalue_output(output, operands[0])
        session.run_with_iobinding(binding)
        return operands[0]

    return layer


def _gelu(graph: Graph, x: str, dtype: str, by_tanh: bool) -> str:
    def with_number(node: str, x: str, number: float) -> str:
        return graph.add(node, x, graph.constant(number, dtype))

    if by_tanh:
        cubic = graph.add("Add", x, with_number("Mul", with_number("Pow", x, 3), 0.044715))
        step = graph.add("Tanh", with_number("Mul", cubic, sqrt(2 / pi)))
    else:
        step = graph.add("Erf", with_number("Div", x, sqrt(2)))
    return graph.add("Mul", with_number("Mul", x, 0.5), with_number("Add", step, 1))


def _by_instance_norm(case: Case, graph: Graph) -> str:
    x, *weights = graph.names
    weight, bias = (graph.reshape(each, compose.weight_shape(case)) for each in weights)
    neutral = (graph.constant(np.full(case.groups, value), case.dtype) for value in (1, 0))
    grouped = graph.reshape(x, (case.shape[0], case.groups, -1))
    x = graph.add("InstanceNormalization", grouped, *neutral, epsilon=EPSILON)
    return graph.add("Add", graph.add("Mul", graph.reshape(x, case.shape), weight), bias)


def _by_definition(case: Case, graph: Graph) -> str:
    dtype = "float64" if case.dtype == "float64" else "float32"
    x, *weights = (name if dtype == case.dtype else graph.cast(name, dtype) for name in graph.names)
    weight, *others = (graph.reshape(each, compose.weight_shape(case)) for each in weights)
    if case.op == "group":
        x = graph.reshape(x, (case.shape[0], case.groups, -1))
    if case.op != "rms":
        mean = others[1] if case.op == "batch" else graph.reduce("ReduceMean", x, [-1])
        x = graph.add("Sub", x, mean)
    if case.op == "batch":
        variance = others[2]
    else:
        variance = graph.reduce("ReduceMean", graph.add("Mul", x, x), [-1])
    deviation = graph.add("Sqrt", graph.add("Add", variance, graph.constant(EPSILON, dtype)))
    x = graph.add("Mul", graph.reshape(graph.add("Div", x, deviation), case.shape), weight)
    x = graph.add("Add", x, others[0]) if others else x
    return x if dtype == case.dtype else graph.cast(x, case.dtype)
