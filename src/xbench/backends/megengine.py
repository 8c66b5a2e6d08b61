"""The adapter for MegEngine. A layer is an eager call."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable
from functools import partial
from logging.handlers import BufferingHandler
from math import pi, sqrt
from typing import Any, ClassVar

# MegEngine reads these at import. Its file of tuned algorithms does not record the CPU, so the
# file must not outlive the command.
os.environ.setdefault(
    "MGE_FASTRUN_CACHE_TYPE", "FILE" if "XBENCH_SCRATCH" in os.environ else "MEMORY"
)
os.environ.setdefault("MGE_FASTRUN_CACHE_DIR", os.environ.get("XBENCH_SCRATCH", ""))

import megengine
import numpy as np
from megengine import amp, autodiff, functional, jit
from megengine.core._imperative_rt import bfloat16
from megengine.functional.inplace import _inplace_add_
from megengine.utils.persistent_cache import PersistentCacheOnServer

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.backends.compose import Composed
from xbench.ops import conv, elementwise, operator, pool
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import HALVES, is_float
from xbench.ops.functions import ALPHA, CUBIC, SCALAR
from xbench.ops.norm import NORM_EPSILON
from xbench.ops.reduce import reduced_axis
from xbench.ops.values import Array

MOST_AXES = 7
MULTIPLYING = ("mul", "add-alpha", "square", "cube")
POWERS = {"sqrt": 0.5, "square": 2, "cube": 3}
CACHED_BYTES = 56  # MegEngine reuses the tensor of a host array that is no larger
WIDE_SUMS = "it is told to sum in float32, where the usual call sums in 16 bits"
PRIVATE_ADD = "it is timed as the private _inplace_add_, as += would make a new tensor"
UNCACHED = "it is told not to cache the tensor, as the usual call would for so small an array"


def native(dtype: str) -> object:
    return bfloat16 if dtype == "bfloat16" else dtype


def _cast(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == native(dtype) else x.astype(native(dtype))


def _traced(layer: Layer) -> Layer:
    traced: Layer = jit.trace(lambda *operands: layer(*operands), symbolic=True)
    return traced


def _truncating_division(x: Tensor, y: Tensor) -> Tensor:
    quotient = functional.abs(x) // functional.abs(y)
    return functional.where(functional.logical_xor(x < 0, y < 0), -quotient, quotient)


class MegEngineBackend(Backend):
    framework = "megengine"
    version = str(megengine.__version__)
    honours = tuple(BUILT_IN["megengine"])
    nhwc_ranks = (4,)
    softmax_starts_at_zero = True  # its running maximum does, so very low rows give NaN
    missing_dtypes: ClassVar = {"complex64": "MegEngine has no complex64"} | {
        dtype: f"MegEngine has no {dtype}; it would compute in 32 bits"
        for dtype in ("float64", "int64")
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.gpu is not None:
            self.device = f"gpu{settings.gpu}"
            if not settings.tf32:  # MegEngine has no switch of its own; NVIDIA's libraries do
                os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        else:
            self.device = f"multithread{settings.threads}:0" if settings.threads > 1 else "cpu0"
            self.lead_thread = "multithread" if settings.threads > 1 else "cpu"
            # A trace adds a spinning thread. Held on one core with the pool's, it runs 10× slower.
            self.placeable = not settings.compile
        megengine.set_default_device(self.device)
        megengine.config.benchmark_kernel = settings.autotune
        if settings.autotune:  # the worker read the file before earlier rounds had written it
            megengine._persistent_cache = PersistentCacheOnServer()
            megengine._persistent_cache.reg()

    def gpu_name(self) -> str:
        count = megengine.get_device_count("gpu")
        if (self.settings.gpu or 0) >= count:
            raise Unsupported(f"MegEngine sees {count} CUDA devices")
        try:
            (megengine.Tensor([1.0]) + 1).numpy()
        except RuntimeError as error:
            raise Unsupported(
                "this MegEngine build cannot use the card; the one on PyPI refuses cards newer "
                f"than Turing ({str(error).strip().splitlines()[0]})"
            ) from error
        return str(megengine.device.get_cuda_device_property(self.settings.gpu).name)

    def upload(self, array: Array, spec: Spec) -> Tensor:
        per_channel = self._is_per_channel(spec)
        if per_channel:
            array = array.reshape(1, -1, 1, 1)
        elif spec.role == "weight" and spec.groups > 1:
            array = array.reshape(spec.groups, -1, *array.shape[1:])
        tensor = megengine.Tensor(array, no_cache=True).astype(native(spec.dtype))
        if self.nhwc and (spec.image or (per_channel and self._result_is_image())):
            return amp.convert_tensor_format(tensor)
        return tensor

    def _result_is_image(self) -> bool:
        return self._case is None or operator(self._case.operator).result(self._case).image

    def _is_per_channel(self, spec: Spec) -> bool:
        """A convolution's bias and a batch norm's weights need four axes."""
        case = self._case
        if case and case.operator == "norm":
            return spec.weight and case.op == "batch"
        if case and case.operator == "linear":
            return False
        return spec.role == "bias"

    def overwrite(self, tensor: Tensor, array: Array, spec: Spec) -> bool:
        if spec.size <= MOST_AXES:  # it may be a shape, so ops read a host copy of it instead
            return False
        source = self.upload(array, spec)
        self.sync(source)
        tensor._dev_tensor().copy_from_fixlayout(source._dev_tensor())
        self.sync(tensor)
        return True

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        wide = tensor.astype("float32") if self.dtype(tensor) == "bfloat16" else tensor
        array: Array = wide.numpy()
        return array.reshape(spec.shape) if spec.weight else array

    def dtype(self, tensor: Tensor) -> str:
        return "bfloat16" if tensor.dtype == bfloat16 else str(np.dtype(tensor.dtype).name)

    def sync(self, result: Tensor) -> None:
        megengine._full_sync()  # _sync() returns before the kernels finish

    def names(self, dtype: str) -> dict[str, Any]:
        usual = {"mge": megengine, "megengine": megengine, "xp": functional, "F": functional}
        return usual | {"M": megengine.module, "device": self.device, "dtype": native(dtype)}

    def prepare(self, seed: int, dtypes: list[str]) -> None:
        megengine.random.seed(seed)

    def expression(self, run: Callable[[], Any], scope: dict[str, Any]) -> Callable[[], Any]:
        return _traced(run) if self.settings.compile else run

    def build(self, case: Case) -> Layer:
        definition = operator(case.operator)
        specs = [*definition.operands(case), definition.result(case)]
        if any(len(spec.shape) > MOST_AXES for spec in specs):
            raise Unsupported(f"a MegEngine tensor has at most {MOST_AXES} axes")
        layer = super().build(case)
        if self.settings.compile:
            if case.operator == "create" or definition.in_place(case):
                raise Unsupported("MegEngine's trace cannot repeat this op's work")
            layer = _traced(layer)
        # Only a flattening makes MegEngine write a view out.
        return compose.with_written_gradient(
            self, case, layer, lambda view: view.reshape(-1).reshape(case.shape)
        )

    def differentiate(self, layer: Layer) -> Layer:
        def step(*tensors: Tensor) -> Tensor:
            # Fresh handles on the same memory, as gradients accumulate on a tensor.
            operands = [tensor.detach() for tensor in tensors[:-1]]
            with autodiff.GradManager().attach(operands) as manager:
                output = layer(*operands)
                manager.backward(output, tensors[-1])
            return output, *(operand.grad for operand in operands)

        return step

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if case.operator not in ("dwconv", "conv2d"):
            return None
        # Only a traced graph logs the algorithm that it chose.
        log = BufferingHandler(capacity=100_000)
        logging.getLogger("megbrain").addHandler(log)
        megengine.logger.set_mgb_log_level(logging.DEBUG)
        traced = _traced(super().build(case))
        for _ in range(2):
            self.sync(traced(*operands))
        text = " ".join(record.getMessage() for record in log.buffer)
        return ", ".join(dict.fromkeys(re.findall(r"algo=(\S+)", text))) or None

    def keep_tuning(self) -> None:
        if self.settings.autotune:
            megengine._persistent_cache.flush()  # it would do so only at exit

    def gpu_peak_bytes(self, run: Callable[[], Tensor]) -> int | None:
        megengine.reset_max_memory_stats(self.device)
        self.sync(run())
        return int(megengine.get_max_allocated_memory(self.device))

    def conv2d(self, case: Case) -> Layer:
        if case.dtype not in ("float32", "float16"):
            raise Unsupported(f"MegEngine has no {case.dtype} convolution")
        if case.dtype == "float16" and self.settings.gpu is not None:
            # compute_mode="float32" would change that, but rules out its large-kernel algorithms.
            self.inexact = "MegEngine sums in 16 bits on CUDA, where others sum in float32"
            self.notes.append(self.inexact)
        geometry = conv.geometry(case)
        stride, padding, dilation = case.stride, case.padding, case.dilation
        groups = geometry.groups
        if padding != "same":
            return lambda x, w, b=None: functional.conv2d(
                x, w, b, stride, padding, dilation, groups
            )
        self.composed("conv2d and a crop, as MegEngine pads both sides alike")
        # Pad one stride more, and drop the outputs that this adds.
        extra = np.subtract(geometry.after, geometry.before).tolist()
        padding = tuple(b + e * s for b, e, s in zip(geometry.before, extra, stride, strict=True))
        rows, columns = (slice(e, e + n) for e, n in zip(extra, geometry.output, strict=True))

        def cropped(x: Tensor, w: Tensor, b: Tensor = None) -> Tensor:
            output = functional.conv2d(x, w, b, stride, padding, dilation, groups)
            return output[:, :, rows, columns]

        return cropped

    def pool(self, case: Case) -> Layer:
        if not is_float(case.dtype):
            raise Unsupported(f"MegEngine has no {case.dtype} pooling")
        # Its adaptive pooling is a plain one with a fixed window, so it is used only as that.
        sliding = pool.sliding(case)
        if sliding is None:
            return self._pool_by_slices(case)
        kernel, stride, padding = sliding
        n, c = case.batch, case.channels
        size = pool.output_size(case)
        if case.dims == 2:
            return self._pool2d(case, kernel, stride, padding)
        if case.dims == 1:
            self.composed("2-D pooling on a view with one more axis")
            row = self._pool2d(case, (1, *kernel), (1, *stride), (0, *padding))
            return lambda x: row(x.reshape(n, c, 1, -1)).reshape(n, c, -1)
        self.composed("two 2-D poolings, over each plane and then across planes")
        depth, *plane = case.resolution
        within = self._pool2d(case, kernel[1:], stride[1:], padding[1:])
        across = self._pool2d(case, (kernel[0], 1), (stride[0], 1), (padding[0], 0))

        def layer(x: Tensor) -> Tensor:
            planes = within(x.reshape(n, -1, *plane))
            return across(planes.reshape(n, c, depth, -1)).reshape(n, c, *size)

        return layer

    def _pool_by_slices(self, case: Case) -> Layer:
        if self.nhwc and case.backward:
            raise Unsupported("a MegEngine bug: the gradient of a concatenation fails in NHWC")
        reduce = partial(functional.max if pool.is_max(case) else functional.mean, keepdims=True)
        layer = compose.pool_by_slices(self, case, compose.slicing(reduce), functional.concat)
        # MegEngine's mean gives float32 for any dtype.
        return layer if pool.is_max(case) else compose.in_float32(self, layer, case.dtype)

    def _pool2d(
        self, case: Case, kernel: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]
    ) -> Layer:
        square = kernel[0] == kernel[1] and stride[0] == stride[1]
        fast_path = (kernel[0] in (2, 3) and stride[0] <= 2) or (
            pool.is_max(case) and kernel[0] in (4, 5) and stride[0] == 2
        )
        if case.dtype in HALVES and self.settings.gpu is None and square and fast_path:
            raise Unsupported(
                "a MegEngine bug: 16-bit pooling with this window computes nothing on a CPU"
            )
        if pool.is_max(case):
            return lambda x: functional.max_pool2d(x, kernel, stride, padding)
        if case.dtype in HALVES and self.settings.gpu is None:
            self.inexact = "MegEngine sums each window in 16 bits"
        return lambda x: functional.avg_pool2d(x, kernel, stride, padding, mode="average")

    def _compute_mode(self, case: Case) -> str:
        if case.dtype not in ("float32", "float16"):
            raise Unsupported(f"MegEngine has no {case.dtype} matrix product")
        if case.dtype == "float32":
            return "default"
        self.notes.append(WIDE_SUMS)
        return "float32"

    def matmul(self, case: Case) -> Layer:
        mode = self._compute_mode(case)
        return partial(functional.matmul, transpose_b=case.transpose == "b", compute_mode=mode)

    def linear(self, case: Case) -> Layer:
        return partial(functional.linear, compute_mode=self._compute_mode(case))

    # MegEngine sums 16-bit floats in 16 bits, which is far off for a long row, so sums get casts.

    def attention(self, case: Case) -> Layer:
        product = partial(functional.matmul, transpose_b=True)
        tensor = partial(megengine.Tensor, dtype="float32")
        layer = compose.attention(self, case, product, partial(functional.softmax, axis=3), tensor)
        return compose.in_float32(self, layer, case.dtype)

    def norm(self, case: Case) -> Layer:
        if self.nhwc and case.backward and operator("norm").result(case).image:
            raise Unsupported(f"MegEngine has no working gradient of a {case.op} norm in NHWC")
        return compose.in_float32(self, self._norm(case), case.dtype)

    def _norm(self, case: Case) -> Layer:
        if case.op == "rms" or (case.op == "batch" and case.backward):
            mean = partial(functional.mean, keepdims=True)
            return compose.norm(self, case, mean, lambda x: functional.pow(x, -0.5))
        shape = case.shape
        last = case.shape[-1:]
        groups = case.params.get("groups")
        layers: dict[str, Layer] = {
            "layer": lambda x, w, b: functional.layer_norm(x, last, True, w, b, NORM_EPSILON),
            "group": lambda x, w, b: functional.group_norm(x, groups, True, w, b, NORM_EPSILON),
            "batch": lambda x, w, b, mean, variance: functional.batch_norm(
                x, mean, variance, w, b, eps=NORM_EPSILON
            ),
        }
        layer = layers[case.op]
        if len(shape) == 4 or (case.op == "layer" and len(shape) > 1):
            return layer
        view = (1, -1) if case.op == "layer" else (*shape[:2], -1, 1)
        self.composed(f"a view with {len(view)} axes, and the op")
        return lambda x, *weights: layer(x.reshape(view), *weights).reshape(shape)

    def softmax(self, case: Case) -> Layer:
        layer = partial(functional.softmax, axis=case.axis % len(case.shape))
        return compose.in_float32(self, layer, case.dtype)

    def reduce(self, case: Case) -> Layer:
        if (case.op, case.dtype) == ("argmax", "int32"):
            raise Unsupported("MegEngine's argmax compares int32 as float32")
        # After a cast, the gradient of a vector's sum fails if the axis is named.
        axis = None if case.backward and len(case.shape) == 1 else reduced_axis(case)
        layer = partial(getattr(functional, case.op), axis=axis)
        return layer if "max" in case.op else compose.in_float32(self, layer, case.dtype)

    def elementwise(self, case: Case) -> Layer:
        dtype = elementwise.compute_dtype(case)
        if case.op == "cast":
            wanted = native(dtype)
            return lambda x: x.astype(wanted)
        if dtype == "int32" and case.op in MULTIPLYING and self.settings.gpu is None:
            raise Unsupported("a MegEngine bug: on a CPU it rounds int32 products to float32")
        if (case.op, dtype) == ("int-div", "int32") and self.nhwc and self._result_is_image():
            raise Unsupported("MegEngine mixes up the layouts of this op's steps in NHWC")
        if dtype in HALVES and case.backward and case.op in ("div", "sqrt"):
            # Without the casts, the gradient would be float32.
            return compose.in_float32(self, self._function(case, "float32"), dtype)
        layer = self._function(case, dtype)
        if "float32" in case.dtypes and case.op in ("add", "sub", "mul", "div"):  # these promote
            return layer
        return compose.promoting(self, case, layer, _cast)

    def _function(self, case: Case, dtype: str) -> Layer:
        """The elementwise op, for operands of this one dtype."""

        def constant(value: float) -> Tensor:
            """A Python number would turn bfloat16 into float32."""
            return _cast(megengine.Tensor(float(value)), dtype)

        one, half, alpha, scalar = map(constant, (1, 0.5, ALPHA, SCALAR))
        slope, cubic = constant(sqrt(2 / pi)), constant(CUBIC)
        power = constant(POWERS.get(case.op, 1))
        if case.op == "sqrt" or (case.op in POWERS and dtype == "float32"):
            return lambda x: functional.pow(x, power)  # as its own sqrt and square do
        if case.op == "add-inplace":
            if dtype != "float32":
                raise Unsupported("MegEngine's in-place addition takes only float32")
            self.notes.append(PRIVATE_ADD)
            first, second = (spec.shape for spec in operator(case.operator).operands(case))
            if first == second:
                return lambda x, y: _inplace_add_(x, y, one, one)
            self.composed("a broadcast view and an in-place addition")
            return lambda x, y: _inplace_add_(x, functional.broadcast_to(y, first), one, one)
        by_products = "multiplications, as its power is exact only in float32"
        by_signs = Composed("a floor division of magnitudes, and a sign", _truncating_division)
        table: compose.Functions = {
            "square": Composed(by_products, lambda x: x * x),
            "cube": Composed(by_products, lambda x: x * x * x),
            "gelu-tanh": Composed(
                "tanh and arithmetic",
                lambda x: half * x * (one + functional.tanh(slope * x * (one + cubic * x * x))),
            ),
            "int-div": functional.floor_div if dtype == "uint8" else by_signs,
            "add-scalar": lambda x: functional.add(x, scalar),
            "add-alpha": Composed("a multiplication and an addition", lambda x, y: x + y * alpha),
        }
        return compose.function(self, case.op, table, functional)

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            if operator("create").result(case).bytes <= CACHED_BYTES:
                self.notes.append(UNCACHED)
            return partial(megengine.Tensor, no_cache=True)
        if case.op != "rand":  # `full` would only make a view
            return partial(getattr(functional, case.op), (case.size,), dtype=native(case.dtype))
        if case.dtype != "float32":
            raise Unsupported("MegEngine draws random numbers in float32 only")
        return partial(megengine.random.uniform, size=(case.size,))
