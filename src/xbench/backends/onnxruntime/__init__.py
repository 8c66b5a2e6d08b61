"""The adapter for ONNX Runtime. A layer is one run of a session."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from math import pi, sqrt
from pathlib import Path
from typing import Any, ClassVar

from xbench.backends import telemetry

telemetry.switch_off()

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import OrtValue

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Kernel, Layer, Profiling, Settings, Tensor, Unsupported
from xbench.backends.compose import Composed
from xbench.backends.errors import reason
from xbench.backends.onnxruntime import trace
from xbench.backends.onnxruntime.graph import (
    NEWEST_OPSET,
    Symbol,
    constant,
    element_type,
    has_node,
    node,
    reduced,
    serialised,
)
from xbench.backends.weights import Weights
from xbench.ops import conv, elementwise, functions, operator, pool
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import is_float
from xbench.ops.norm import NORM_EPSILON
from xbench.ops.reduce import reduced_axis
from xbench.ops.values import Array

MOST_CONSTANT_BYTES = 2**31 - 2**20  # a model is one protobuf message
# The C++ names of element types that differ from NumPy's.
DTYPES = {"float": "float32", "double": "float64"}
SPIN_POLL, LONGEST_SPIN = 0.005, 1.0  # seconds

TRANSPOSED = "a transpose and a product, which ONNX Runtime fuses where it can"
NORMS = {"layer": "LayerNormalization", "rms": "RMSNormalization", "batch": "BatchNormalization"}
NODE_NAMES = {"add-inplace": "Add", "int-div": "Div", "eq": "Equal", "gt": "Greater"}
REFUSALS = {
    "^(NotImplemented|InvalidGraph):": "ONNX Runtime has no kernel for this op in this dtype",
    "assigned to the default CPU EP": "ONNX Runtime has no CUDA kernel for this op in this dtype",
}


@cache
def _start_global_pool(threads: int) -> None:
    onnxruntime.set_global_thread_pool_sizes(threads, 1)


FORMULA = "gelu's formula, which ONNX Runtime fuses where it can"
ELEMENTWISE: compose.Functions = {
    "add-scalar": lambda x: x + functions.SCALAR,
    "add-alpha": Composed("a multiplication and an addition", lambda x, y: x + y * functions.ALPHA),
    "silu": Composed(
        "a sigmoid and a multiplication, which ONNX Runtime fuses",
        lambda x: x * node("Sigmoid", x),
    ),
    "square": lambda x: x * x,
    "cube": Composed("two multiplications", lambda x: x * x * x),
    "gelu": Composed(FORMULA, lambda x: x * 0.5 * (node("Erf", x / sqrt(2)) + 1)),
    "gelu-tanh": Composed(
        FORMULA,
        lambda x: x * 0.5 * (node("Tanh", (x + x**3 * functions.CUBIC) * sqrt(2 / pi)) + 1),
    ),
}


class OnnxRuntimeBackend(Backend):
    framework = "onnxruntime"
    version = str(onnxruntime.__version__)
    honours = tuple(BUILT_IN["onnxruntime"])
    default_weights = "constant"
    refusals = REFUSALS
    newest_opset = NEWEST_OPSET
    missing_dtypes: ClassVar = {
        "bfloat16": "ONNX Runtime has no bfloat16 kernels for most operators"
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.device = ("cpu", 0) if settings.gpu is None else ("cuda", settings.gpu)
        self.waits_in_call = settings.gpu is not None
        self.profile_prefix: str | None = None
        self._optimised_path: str | None = None  # where the next session saves its graph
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
        relu = node("Relu", Symbol("x", "float32"))
        self._open(serialised([Spec("x", (1,), "float32")], {}, relu, "float32"))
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
        if self._optimised_path:
            options.optimized_model_filepath = self._optimised_path
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name",
                f"{Path(self._optimised_path).name}.data",
            )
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
        checks_providers = self.settings.gpu is not None and not self.profile_prefix
        if checks_providers:  # only a profile tells which provider runs a node
            self.profile_prefix = f"{tempfile.mkdtemp(dir=os.environ['XBENCH_SCRATCH'])}/profile"
        try:
            session = self._open(path)
        except Exception as error:  # its errors share no narrower base
            message = str(error).replace(path, "the model").rpartition(" : ")[2]
            raise Unsupported(f"ONNX Runtime cannot load it: {reason(message)}") from None
        feed = {x.name: inputs[x.name] for x in session.get_inputs()}
        if self.settings.gpu is None:
            if "float16" in held:
                self.notes.append("ONNX Runtime uses float32 where the CPU has no float16 kernel")
            return lambda: session.run(None, feed)
        run = self._bound_to_gpu(session, feed)
        run()
        if checks_providers and (on_cpu := trace.nodes_on_cpu(self._node_events())):
            kinds = ", ".join(dict.fromkeys(on_cpu))
            self.notes.append(f"the CUDA provider left {len(on_cpu)} nodes to the CPU: {kinds}")
        return run

    def _bound_to_gpu(self, session: Any, feed: dict[str, Array]) -> Callable[[], Any]:
        binding = session.io_binding()  # or each run would copy to and from the card
        for name, array in feed.items():
            binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array, *self.device))

        def run() -> Any:
            for output in session.get_outputs():  # anew, as its shape may follow the values
                binding.bind_output(output.name, *self.device)
            session.run_with_iobinding(binding)
            return binding.get_outputs()

        return run

    def profile(self, task: Profiling) -> Iterator[list[Kernel]]:
        if self.settings.gpu is not None:
            raise Unsupported("on a GPU, ONNX Runtime's profile times only the kernels' launches")
        self.profile_prefix, self._optimised_path = task.stem, f"{task.stem}.optimised.onnx"
        self.session = None
        run = task.load()
        if self.session is None:
            raise Unsupported("this backend opens a session of its own, and has no profiler")
        for _ in range(task.passes):
            run()
        events = Path(self.session.end_profiling()).replace(f"{task.stem}.trace.json")
        graph = onnx.load(self._optimised_path, load_external_data=False).graph
        yield from trace.passes(json.loads(events.read_bytes()), graph)

    def _node_events(self) -> list[dict[str, Any]]:
        """Ends the session's profile, after which its runs pay nothing for it."""
        self.profile_prefix = None
        events = json.loads(Path(self.session.end_profiling()).read_text())
        return [event for event in events if event.get("cat") == "Node"]

    def _layer(self, case: Case, define: Layer, specs: list[Spec] | None = None) -> Layer:
        """`define` takes the operands' symbols, and returns the output's."""
        definition = operator(case.operator)
        specs = definition.forward_operands(case) if specs is None else specs
        output = define(*(Symbol(spec.name, spec.dtype) for spec in specs))

        def compile_(constants: dict[str, Array]) -> Layer:
            if sum(array.nbytes for array in constants.values()) > MOST_CONSTANT_BYTES:
                raise Unsupported("an ONNX model holds under 2 GB of weights; use weights=input")
            fed = [spec for spec in specs if spec.name not in constants]
            session = self._open(serialised(fed, constants, output, definition.result(case).dtype))
            names = [spec.name for spec in fed]
            if definition.in_place(case):
                self.notes.append(compose.BOUND)
                return _in_place(session, names, output.name)
            if self.settings.gpu is None:
                return _on_cpu(session, names, output.name)
            return _on_gpu(session, names, output.name, self.settings.gpu)

        return self._weights.layer(case, compile_, self.download)

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if self.session is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            self.profile_prefix = str(Path(folder, "profile"))
            self.build(case)(*operands)
            names = [event["args"]["op_name"] for event in self._node_events()]
        return ", ".join(dict.fromkeys(names)) or None

    def conv2d(self, case: Case) -> Layer:
        geometry = conv.geometry(case)
        window = {"kernel_shape": case.kernel, "strides": case.stride, "dilations": case.dilation}
        pads = geometry.before + geometry.after
        return self._layer(case, partial(node, "Conv", **window, pads=pads, group=geometry.groups))

    def pool(self, case: Case) -> Layer:
        def reduce(x: Symbol, axis: int, start: int, stop: int) -> Symbol:
            window = node("Slice", x, *(constant([n]) for n in (start, stop, axis)))
            return reduced("ReduceMax" if pool.is_max(case) else "ReduceMean", window, axis)

        def concatenate(parts: list[Symbol], axis: int) -> Symbol:
            return node("Concat", *parts, axis=axis)

        if (sliding := pool.sliding(case)) is None:
            return self._layer(case, compose.pool_by_slices(self, case, reduce, concatenate))
        window: dict[str, Any] = {"kernel_shape": sliding.kernel, "strides": sliding.stride}
        window["pads"] = sliding.padding * 2
        if pool.is_max(case):
            return self._layer(case, partial(node, "MaxPool", **window))
        return self._layer(case, partial(node, "AveragePool", **window, count_include_pad=1))

    def matmul(self, case: Case) -> Layer:
        if case.transpose != "b":
            return self._layer(case, partial(node, "MatMul"))
        self.composed(TRANSPOSED)
        return self._layer(case, lambda a, b: a @ b.swap_last(3))

    def linear(self, case: Case) -> Layer:
        if is_float(case.dtype):
            return self._layer(case, partial(node, "Gemm", transB=1))
        self.composed(TRANSPOSED)
        return self._layer(case, lambda x, w, *bias: sum(bias, x @ w.swap_last(2)))

    def attention(self, case: Case) -> Layer:
        if has_node("Attention", cuda=self.settings.gpu is not None) and case.dtype != "float64":
            return self._layer(case, partial(node, "Attention", is_causal=int(case.causal)))
        softmax = partial(node, "Softmax", axis=-1)
        tensor = partial(constant, dtype=case.dtype)
        define = compose.attention(self, case, lambda q, k: q @ k.swap_last(4), softmax, tensor)
        return self._layer(case, define)

    def norm(self, case: Case) -> Layer:
        def group_norm(x: Symbol, *weights: Symbol) -> Symbol:
            weight, bias = (vector.reshape(compose.weight_shape(case)) for vector in weights)
            neutral = (constant([value] * case.groups, case.dtype) for value in (1, 0))
            x = x.reshape((case.shape[0], case.groups, -1))
            x = node("InstanceNormalization", x, *neutral, epsilon=NORM_EPSILON)
            return x.reshape(case.shape) * weight + bias

        def rsqrt(x: Symbol) -> Symbol:
            return constant(1, x.dtype) / node("Sqrt", x)

        # A node's epsilon, and the statistics of most, are float32 whatever the tensors are.
        if case.dtype == "float64" or (
            case.op in ("layer", "rms") and not has_node(NORMS[case.op])
        ):
            define = compose.norm(self, case, partial(reduced, "ReduceMean"), rsqrt)
            return self._layer(case, compose.in_float32(self, define, case.dtype))
        if case.op == "group":
            self.composed("an instance norm, a scale and a shift, as torch exports it")
            return self._layer(case, group_norm)
        return self._layer(case, partial(node, NORMS[case.op], epsilon=NORM_EPSILON))

    def softmax(self, case: Case) -> Layer:
        return self._layer(case, partial(node, "Softmax", axis=case.axis))

    def reduce(self, case: Case) -> Layer:
        axis = reduced_axis(case)

        def define(x: Symbol) -> Symbol:
            if case.op == "argmax":
                x = x.reshape((-1,)) if axis is None else x
                return node("ArgMax", x, axis=axis or 0, keepdims=0)
            axes = range(len(case.shape)) if axis is None else [axis]
            return reduced(f"Reduce{case.op.title()}", x, *axes, keep=False)

        if (case.op, case.dtype) == ("sum", "int64"):
            raise Unsupported("ONNX Runtime sums int64 in float64, which loses digits")
        return self._layer(case, define)

    def elementwise(self, case: Case) -> Layer:
        op = case.op
        dtype = elementwise.compute_dtype(case)
        if op == "cast":
            return self._layer(case, lambda x: x.astype(dtype))
        if op == "cube" and is_float(dtype):
            return self._layer(case, lambda x: x**3)
        form = {"gelu": "none", "gelu-tanh": "tanh"}.get(op)
        if form and has_node("Gelu") and dtype != "float64":  # its constants are float32
            return self._layer(case, partial(node, "Gelu", approximate=form))
        table = {op: partial(node, NODE_NAMES.get(op, op.title())), **ELEMENTWISE}
        define = compose.function(self, op, table, None)
        return self._layer(case, compose.promoting(self, case, define, Symbol.astype))

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            wrap, device = OrtValue.ortvalue_from_numpy, self.device
            if self.settings.gpu is not None:
                return lambda array: wrap(array, *device)
            self.composed("a NumPy copy and a wrapper, as ONNX Runtime would alias the array")
            return lambda array: wrap(array.copy())
        if case.op == "rand":
            draw = partial(node, "RandomUniform", shape=[case.size], dtype=element_type(case.dtype))
            return self._layer(case, partial(draw, gives=case.dtype))
        # The shape is an input, or the fill would be folded into a constant.
        fill = numpy_helper.from_array(np.array([case.op == "ones"], case.dtype))
        define = partial(node, "ConstantOfShape", value=fill)
        layer = self._layer(case, define, [Spec("shape", (1,), "int64")])
        shape = OrtValue.ortvalue_from_numpy(np.array([case.size], "int64"))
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
