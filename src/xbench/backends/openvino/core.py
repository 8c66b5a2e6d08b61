"""Tensors, precision and compiled models, which every operator shares."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
import openvino

from xbench.backends import BUILT_IN
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.backends.weights import Weights
from xbench.ops import elementwise, operator, values
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.values import Array

# Releases before 2025 have it only under openvino.runtime.
nodes: Any = getattr(openvino, "opset13", None) or import_module("openvino.runtime.opset13")

Node = Any
Define = Callable[..., Node]  # from the nodes of the operands to that of the output

TYPES = {
    "float32": openvino.Type.f32,
    "float16": openvino.Type.f16,
    "bfloat16": openvino.Type.bf16,
    "int64": openvino.Type.i64,  # only for shapes and axes
    "int32": openvino.Type.i32,
    "uint8": openvino.Type.u8,
    "bool": openvino.Type.boolean,
}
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


def constant(value: Any, dtype: str = "int64") -> Node:
    array = np.array(value, "float32" if dtype == "bfloat16" else dtype)
    return nodes.constant(_tensor(array, dtype))


def reshape(x: Node, shape: tuple[int, ...]) -> Node:
    return nodes.reshape(x, constant(shape), special_zero=False)


def _tensor(array: Array, dtype: str) -> Tensor:
    tensor = openvino.Tensor(TYPES[dtype], openvino.Shape(array.shape))
    _write(tensor, array, dtype)
    return tensor


def _write(tensor: Tensor, array: Array, dtype: str) -> None:
    if dtype == "bfloat16":
        bits = values.stored(array, dtype).view(np.uint32) >> 16
        tensor.data.view(np.uint16)[...] = bits.reshape(array.shape)
    else:
        tensor.data[...] = array


class Core(Backend):
    framework = "openvino"
    version = str(openvino.__version__).partition("-")[0]
    honours = tuple(BUILT_IN["openvino"])
    default_weights = "constant"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.compiled: Any = None
        self._weights = Weights(self)

    @classmethod
    def preload(cls, settings: Settings, backward: bool) -> None:
        _runtime()

    def in_effect(self) -> dict[str, Any]:
        return {"threads": self._usable_threads}

    @cached_property
    def _usable_threads(self) -> int:
        """OpenVINO takes no more threads than the process has cores, and does not say so."""
        x = nodes.parameter([1], openvino.Type.f32)
        compiled = self._compile(openvino.Model([nodes.relu(x)], [x]), "float32")
        return int(compiled.get_property("INFERENCE_NUM_THREADS"))

    def upload(self, array: Array, spec: Spec) -> Tensor:
        return self._weights.uploaded(_tensor(array, spec.dtype), spec)

    def overwrite(self, tensor: Tensor, array: Array, spec: Spec) -> bool:
        _write(tensor, array, spec.dtype)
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
        dtypes = {case.dtype, case.params.get("other_dtype", case.dtype)}
        if wide := min(dtypes & {"float64", "int64"}, default=None):
            raise Unsupported(f"OpenVINO has no {wide}; it would compute in 32 bits")
        dtype = elementwise.compute_dtype(case) if case.operator == "elementwise" else case.dtype
        exact = EXACT_IN_INTEGERS.get(dtype)
        if exact and case.operator != "create" and case.params.get("op") not in exact:
            raise Unsupported(f"OpenVINO would compute this in floats, and not exactly in {dtype}")
        return super().build(case)

    def _compile(self, model: Any, precision: str) -> Any:
        capabilities = _runtime().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision in HALVES and CAPABILITIES[precision] not in capabilities:
            raise Unsupported(f"OpenVINO has no {precision} on this CPU; it would use float32")
        properties = {
            # Left alone, it computes float32 in bfloat16 or float16 where the CPU has those.
            "INFERENCE_PRECISION_HINT": TYPES[precision],
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": "1",
            "INFERENCE_NUM_THREADS": self.settings.threads,
            "ENABLE_HYPER_THREADING": True,  # or the count would be cut to the physical cores
            "ENABLE_CPU_PINNING": False,  # the worker sets the affinity, alike for all backends
        }
        compiled = _runtime().compile_model(model, "CPU", properties)
        used = DTYPES[compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()]
        if used != precision:
            raise Unsupported(f"OpenVINO would compute {precision} in {used} on this CPU")
        return compiled

    def _layer(self, case: Case, define: Define, specs: list[Spec] | None = None) -> Layer:
        definition = operator(case.operator)
        specs = definition.forward_operands(case) if specs is None else specs
        result, in_place = definition.result(case), definition.in_place(case)
        # A cast or a mixed operand must not lower the precision of the rest.
        floats = {spec.dtype for spec in (*specs, result)} & {"float32", *HALVES}
        precision = floats.pop() if len(floats) == 1 else "float32"
        type_ = TYPES["int32" if result.role == "index" else result.dtype]
        shape = openvino.Shape(result.shape)

        def compile_(constants: dict[str, Array]) -> Layer:
            fed = [spec for spec in specs if spec.name not in constants]
            inputs = [nodes.parameter(spec.shape, TYPES[spec.dtype]) for spec in fed]
            weights = [constant(constants[spec.name], spec.dtype) for spec in specs[len(fed) :]]
            model = openvino.Model([define(*inputs, *weights)], inputs)
            self.compiled = self._compile(model, precision)
            request, ports = self.compiled.create_infer_request(), range(len(fed))
            bound: list[Tensor] = [None] * len(fed)

            # The base of its class skips Python's conversion of arguments, as there are none.
            infer = partial(openvino._pyopenvino.InferRequest.infer, request, {}, True, False)

            def layer(*operands: Tensor) -> Tensor:
                for port in ports:
                    if operands[port] is not bound[port]:
                        bound[port] = operands[port]
                        request.set_input_tensor(port, operands[port])
                # A new one each time, or the last output would be overwritten.
                output = operands[0] if in_place else openvino.Tensor(type_, shape)
                request.set_output_tensor(output)
                infer()
                return output

            return layer

        return self._weights.layer(case, compile_, self.download)

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if self.compiled is None:
            return None
        names = []
        for node in self.compiled.get_runtime_model().get_ordered_ops():
            info = node.get_rt_info()
            kind, kernel = (info[key].astype(str) for key in ("layerType", "primitiveType"))
            if kind not in NOT_KERNELS:
                names.append(f"{kind} {kernel}")
        return ", ".join(dict.fromkeys(names)) or None
