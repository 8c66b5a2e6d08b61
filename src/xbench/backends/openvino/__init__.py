"""The adapter for OpenVINO on a CPU. A layer is one inference of a compiled model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any, ClassVar

from xbench.backends import telemetry

telemetry.switch_off()

import numpy as np
import openvino

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Kernel, Layer, Profiling, Settings, Tensor, Unsupported
from xbench.backends.errors import SOURCE_PLACE, reason
from xbench.backends.openvino import trace
from xbench.backends.openvino.graph import (
    ELEMENTWISE,
    TYPES,
    Define,
    Symbol,
    cast,
    constant,
    opset,
    reshape,
    to_tensor,
    write,
)
from xbench.backends.weights import Weights
from xbench.ops import conv, elementwise, operator, pool
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.norm import NORM_EPSILON
from xbench.ops.reduce import reduced_axis
from xbench.ops.values import Array

DTYPES = {type_.get_type_name(): dtype for dtype, type_ in TYPES.items()}
CAPABILITIES = {"float16": "FP16", "bfloat16": "BF16"}
# Other ops go through float32. That rounds an int32, and saturates a uint8 that should wrap.
EXACT_IN_INTEGERS = {
    "int32": (
        *("add", "sub", "mul", "square", "cube", "add-inplace", "add-alpha", "add-scalar"),
        *("eq", "gt", "cast", "argmax"),
    ),
    "uint8": (
        *("eq", "gt", "relu", "int-div", "cast"),
        *("argmax", "max", "adaptive-max", "fractional-max"),
    ),
}
NOT_KERNELS = ("Input", "Output", "Const", "Reshape")


@cache
def _runtime() -> Any:
    return openvino.Core()


def _cpu_has(dtype: str) -> bool:
    return CAPABILITIES[dtype] in _runtime().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoBackend(Backend):
    framework = "openvino"
    version = str(openvino.__version__).partition("-")[0]
    honours = tuple(BUILT_IN["openvino"])
    default_weights = "constant"
    tensor_type = openvino.Tensor
    missing_dtypes: ClassVar = {
        dtype: f"OpenVINO has no {dtype}; it would compute in 32 bits"
        for dtype in ("float64", "int64")
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.compiled: Any = None
        self._request: Any = None  # of a whole model
        self._counts_times = False
        self._weights = Weights(self)

    @classmethod
    def preload(cls, settings: Settings, backward: bool) -> None:
        _runtime()

    def in_effect(self) -> dict[str, Any]:
        return {"threads": self._usable_threads}

    @cached_property
    def _usable_threads(self) -> int:
        """OpenVINO takes no more threads than the process has cores, and does not say so."""
        x = opset.parameter([1], openvino.Type.f32)
        compiled = self._compile(openvino.Model([opset.relu(x)], [x]), "float32")
        return int(compiled.get_property("INFERENCE_NUM_THREADS"))

    def upload(self, array: Array, spec: Spec) -> Tensor:
        return self._weights.uploaded(to_tensor(array, spec.dtype), spec)

    def overwrite(self, tensor: Tensor, array: Array, spec: Spec) -> bool:
        write(tensor, array, spec.dtype)
        return True

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        array: Array = tensor.data
        if self.dtype(tensor) == "bfloat16":
            return (array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)
        return array.copy()

    def dtype(self, tensor: Tensor) -> str:
        name: str = tensor.element_type.get_type_name()
        return DTYPES.get(name, name)

    def sync(self, result: Tensor) -> None:
        """An inference returns once it has finished."""

    def build(self, case: Case) -> Layer:
        self.require(*case.dtypes)
        dtype = elementwise.compute_dtype(case) if case.operator == "elementwise" else case.dtype
        exact = EXACT_IN_INTEGERS.get(dtype)
        if exact and case.operator != "create" and case.params.get("op") not in exact:
            raise Unsupported(f"OpenVINO would compute this in floats, and not exactly in {dtype}")
        return super().build(case)

    def _compile(self, model: Any, precision: str) -> Any:
        if precision in HALVES and not _cpu_has(precision):
            raise Unsupported(f"OpenVINO has no {precision} on this CPU; it would use float32")
        properties = {
            # Left alone, it computes float32 in bfloat16 or float16 where the CPU has those.
            "INFERENCE_PRECISION_HINT": TYPES[precision],
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": "1",
            "INFERENCE_NUM_THREADS": self.settings.threads,
            "ENABLE_HYPER_THREADING": True,  # or the count would be cut to the physical cores
            "ENABLE_CPU_PINNING": False,  # the worker sets the affinity, alike for all backends
            "PERF_COUNT": self._counts_times,
        }
        compiled = _runtime().compile_model(model, "CPU", properties)
        used = DTYPES[compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()]
        if used != precision:
            raise Unsupported(f"OpenVINO would compute {precision} in {used} on this CPU")
        return compiled

    def onnx_model(
        self, path: str, inputs: dict[str, Array], held: list[str], dtype: str
    ) -> Callable[[], Any]:
        precision = self._precision(held, dtype)
        try:
            model = _runtime().read_model(path)
            used = {name for port in model.inputs for name in port.names}
            feed = {name: array for name, array in inputs.items() if name in used}
            model.reshape({name: openvino.PartialShape(x.shape) for name, x in feed.items()})
            self.compiled = self._compile(model, precision)
            request = self._request = self.compiled.create_infer_request()
        except RuntimeError as error:
            message = " ".join(SOURCE_PLACE.sub("", str(error)).split())
            raise Unsupported(f"OpenVINO cannot load it: {reason(message)}") from None
        # NumPy has no bfloat16, and OpenVINO passes its bits off as float16. So those stay tensors.
        for name, array in feed.items():
            if model.input(name).get_element_type() == TYPES["bfloat16"]:
                feed[name] = to_tensor(array, "bfloat16")
        request.infer(feed)  # the request keeps its inputs
        if not any(output.get_element_type() == TYPES["bfloat16"] for output in model.outputs):
            return lambda: request.infer(share_outputs=True).to_tuple()

        def run() -> Any:
            request.infer(share_outputs=True)
            return request.output_tensors

        return run

    def _precision(self, held: list[str], dtype: str) -> str:
        """That of --dtype, or else the file's 16-bit type if this CPU has it, or else float32."""
        half = next((name for name in held if name in HALVES), None)
        if dtype:
            precision, is_cast = dtype, dtype not in held
        elif half and _cpu_has(half):
            precision, is_cast = half, False
        else:
            precision, is_cast = "float32", half is not None
        if is_cast:
            source = held[0] if held else "its own"
            self.notes.append(f"OpenVINO casts it from {source} to {precision}")
        return precision

    def profile(self, task: Profiling) -> Iterator[list[Kernel]]:
        self._counts_times, self._request = True, None
        run = task.load()  # it makes the first inference
        if self._request is None:
            raise Unsupported("this backend compiles a model of its own, and has no profiler")
        graph = self.compiled.get_runtime_model()
        openvino.serialize(graph, f"{task.stem}.optimised.xml")
        yield from trace.passes(task, run, self._request, graph)

    def _layer(self, case: Case, define: Define, specs: list[Spec] | None = None) -> Layer:
        definition = operator(case.operator)
        specs = definition.forward_operands(case) if specs is None else specs
        result = definition.result(case)
        in_place = definition.in_place(case)
        # A cast or a mixed operand must not lower the precision of the rest.
        floats = {spec.dtype for spec in (*specs, result)} & {"float32", *HALVES}
        precision = floats.pop() if len(floats) == 1 else "float32"
        type_ = TYPES["int32" if result.role == "index" else result.dtype]
        shape = openvino.Shape(result.shape)

        def compile_(constants: dict[str, Array]) -> Layer:
            fed = [spec for spec in specs if spec.name not in constants]
            inputs = [opset.parameter(spec.shape, TYPES[spec.dtype]) for spec in fed]
            weights = [constant(constants[spec.name], spec.dtype) for spec in specs[len(fed) :]]
            model = openvino.Model([define(*inputs, *weights)], inputs)
            self.compiled = self._compile(model, precision)
            request = self.compiled.create_infer_request()
            ports = range(len(fed))
            bound: list[Tensor] = [None] * len(fed)
            first, second = (openvino.Tensor(type_, shape) for _ in range(2))

            # The base of its class skips Python's conversion of arguments, as there are none.
            infer = partial(openvino._pyopenvino.InferRequest.infer, request, {}, True, False)

            def layer(*operands: Tensor) -> Tensor:
                for port in ports:
                    if operands[port] is not bound[port]:
                        bound[port] = operands[port]
                        request.set_input_tensor(port, operands[port])
                # A request reuses its output, which here takes two, as layers feed each other.
                output = second if operands and operands[0] is first else first
                output = operands[0] if in_place else output
                request.set_output_tensor(output)
                infer()
                return output

            return layer

        return self._weights.layer(case, compile_, self.download)

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if self.compiled is None:
            return None
        steps = trace.steps(self.compiled.get_runtime_model()).values()
        names = [f"{step.kind} {step.primitive}" for step in steps if step.kind not in NOT_KERNELS]
        return ", ".join(dict.fromkeys(names)) or None

    def conv2d(self, case: Case) -> Layer:
        geometry = conv.geometry(case)
        window = (case.stride, geometry.before, geometry.after, case.dilation)

        def define(x: Symbol, weight: Symbol, bias: Symbol = None) -> Symbol:
            if geometry.groups == 1:
                y = opset.convolution(x, weight, *window)
            else:
                grouped = reshape(weight, (geometry.groups, -1, *list(weight.shape)[1:]))
                y = opset.group_convolution(x, grouped, *window)
            return y if bias is None else opset.add(y, reshape(bias, (1, -1, 1, 1)))

        return self._layer(case, define)

    def pool(self, case: Case) -> Layer:
        sliding = pool.sliding(case)
        is_max = pool.is_max(case)
        if sliding is not None:
            stride, sides = sliding.stride, (sliding.padding, sliding.padding)
            if is_max:
                window = (stride, [1] * case.dims, *sides, sliding.kernel)
                return self._layer(case, lambda x: opset.max_pool(x, *window).output(0))
            return self._layer(
                case, lambda x: opset.avg_pool(x, stride, *sides, sliding.kernel, exclude_pad=False)
            )
        if case.op != "fractional-max":
            with_indices = partial(opset.adaptive_max_pool, index_element_type="i32")
            adaptive = with_indices if is_max else opset.adaptive_avg_pool
            size = constant(case.output_size, "int32")
            return self._layer(case, lambda x: adaptive(x, size).output(0))

        def reduce(x: Symbol, axis: int, start: int, stop: int) -> Symbol:
            window = opset.slice(x, *(constant([n]) for n in (start, stop, 1, axis)))
            return opset.reduce_max(window, constant([axis]), keep_dims=True)

        return self._layer(case, compose.pool_by_slices(self, case, reduce, opset.concat))

    def matmul(self, case: Case) -> Layer:
        return self._layer(case, lambda a, b: opset.matmul(a, b, False, case.transpose == "b"))

    def linear(self, case: Case) -> Layer:
        def define(x: Symbol, weight: Symbol, bias: Symbol = None) -> Symbol:
            y = opset.matmul(x, weight, False, True)
            return y if bias is None else opset.add(y, bias)

        return self._layer(case, define)

    def attention(self, case: Case) -> Layer:
        share = case.heads // case.kv_heads
        key_shape = (case.kv_length, case.head_size)

        def repeat(x: Symbol) -> Symbol:
            x = opset.unsqueeze(x, constant(2))
            x = opset.broadcast(x, constant([case.batch, case.kv_heads, share, *key_shape]))
            return reshape(x, (case.batch, case.heads, *key_shape))

        def define(q: Symbol, k: Symbol, v: Symbol) -> Symbol:
            if share > 1:
                k, v = repeat(k), repeat(v)
            return opset.scaled_dot_product_attention(q, k, v, causal=case.causal)

        if share > 1:
            self.composed("a repeat of the keys and values, and attention")
        return self._layer(case, define)

    def norm(self, case: Case) -> Layer:
        def layer_norm(x: Symbol, weight: Symbol, bias: Symbol) -> Symbol:
            x = opset.mvn(x, constant([-1]), True, NORM_EPSILON, "inside_sqrt")
            return opset.add(opset.multiply(x, weight), bias)

        def rms_norm(x: Symbol, weight: Symbol) -> Symbol:
            two, minus_one, epsilon = (constant(n, case.dtype) for n in (2, -1, NORM_EPSILON))
            mean = opset.reduce_mean(opset.power(x, two), constant([-1]), keep_dims=True)
            scale = opset.power(opset.sqrt(opset.add(mean, epsilon)), minus_one)
            return opset.multiply(weight, opset.multiply(x, scale))

        def group_norm(x: Symbol, weight: Symbol, bias: Symbol) -> Symbol:
            if len(case.shape) == 2:  # the node needs an axis after the channels
                x = reshape(x, (*case.shape, 1))
            y = opset.group_normalization(x, weight, bias, case.groups, NORM_EPSILON)
            return reshape(y, case.shape) if len(case.shape) == 2 else y

        def batch_norm(x: Symbol, *weights: Symbol) -> Symbol:
            return opset.batch_norm_inference(x, *weights, NORM_EPSILON)

        if case.op in ("layer", "rms"):
            self.composed(f"{compose.NORMS[case.op]}, which OpenVINO fuses where it can")
        norms: dict[str, Define] = {"layer": layer_norm, "rms": rms_norm, "group": group_norm}
        return self._layer(case, norms.get(case.op, batch_norm))

    def softmax(self, case: Case) -> Layer:
        return self._layer(case, lambda x: opset.softmax(x, case.axis))

    def reduce(self, case: Case) -> Layer:
        axis = reduced_axis(case)

        def argmax(x: Symbol) -> Symbol:
            x = reshape(x, (-1,)) if axis is None else x
            top = opset.topk(x, constant(1), axis or 0, "max", "value", "i32", stable=True)
            return opset.squeeze(top.output(1), constant([axis or 0]))

        if case.op == "argmax":
            return self._layer(case, argmax)
        axes = constant(list(range(len(case.shape))) if axis is None else [axis])
        return self._layer(case, lambda x: getattr(opset, f"reduce_{case.op}")(x, axes))

    def elementwise(self, case: Case) -> Layer:
        dtype = elementwise.compute_dtype(case)
        if (case.op, dtype) == ("cast", "bfloat16"):
            self.inexact = "OpenVINO does not always round to the nearest bfloat16"
        if case.op == "cast":
            return self._layer(case, lambda x: cast(x, dtype))
        if case.op == "add-inplace":
            self.notes.append(compose.BOUND)
        define = compose.function(self, case.op, ELEMENTWISE, opset)
        return self._layer(case, compose.promoting(self, case, define, cast))

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return lambda array: openvino.Tensor(array, shared_memory=False)
        shape = constant([case.size])
        if case.op == "rand":
            low, high = constant(0, case.dtype), constant(1, case.dtype)
            name = TYPES[case.dtype].get_type_name()
            return self._layer(case, lambda: opset.random_uniform(shape, low, high, name))
        # The value is an input, or the fill would be folded into a constant.
        spec = Spec("value", (1,), case.dtype)
        value = self.upload(np.array([case.op == "ones"], "float32"), spec)
        layer = self._layer(case, lambda x: opset.broadcast(x, shape), [spec])
        return lambda: layer(value)
