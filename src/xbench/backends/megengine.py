"""The adapter for MegEngine."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable
from functools import partial
from logging.handlers import BufferingHandler

# Read at import. Its file of tuned algorithms does not record the CPU, so it can mislead.
os.environ.setdefault("MGE_FASTRUN_CACHE_TYPE", "MEMORY")

import megengine
import numpy as np
from megengine import amp, autodiff, functional, jit
from megengine.core._imperative_rt import bfloat16
from megengine.functional.inplace import _inplace_add_

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.ops import conv, elementwise, operator, pool
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import HALVES, is_float
from xbench.ops.values import Array

ELEMENTWISE: dict[str, Layer] = {
    "add": functional.add,
    "sub": functional.sub,
    "mul": functional.mul,
    "div": functional.div,
    "eq": functional.equal,
    "gt": functional.greater,
    "relu": functional.relu,
    "gelu": functional.gelu,
}


def _native(dtype: str) -> object:
    return bfloat16 if dtype == "bfloat16" else dtype


class MegEngineBackend(Backend):
    framework = "megengine"
    version = str(megengine.__version__)
    honours = BUILT_IN["megengine"]
    nhwc_ranks = (4,)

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
        if spec.role == "bias":
            array = array.reshape(1, -1, 1, 1)
        elif spec.role == "weight" and spec.groups > 1:
            array = array.reshape(spec.groups, -1, *array.shape[1:])
        tensor = megengine.Tensor(array, no_cache=True).astype(_native(spec.dtype))
        return amp.convert_tensor_format(tensor) if self.nhwc else tensor

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        wide = tensor.astype("float32") if self.dtype(tensor) == "bfloat16" else tensor
        array: Array = wide.numpy()
        return array if spec.role == "data" else array.reshape(spec.shape)

    def dtype(self, tensor: Tensor) -> str:
        return "bfloat16" if tensor.dtype == bfloat16 else str(np.dtype(tensor.dtype).name)

    def sync(self, result: Tensor) -> None:
        megengine._full_sync()  # _sync() returns before the kernels finish

    def build(self, case: Case) -> Layer:
        definition = operator(case.operator)
        for spec in [*definition.operands(case), definition.result(case)]:
            if spec.dtype in ("float64", "int64"):
                raise Unsupported(f"MegEngine has no {spec.dtype}; it would compute in 32 bits")
        layer = super().build(case)
        if not self.settings.compile:
            return layer
        if case.operator == "create" or definition.in_place(case):
            raise Unsupported("MegEngine's trace cannot repeat this op's work")
        traced: Layer = jit.trace(lambda *operands: layer(*operands), symbolic=True)
        return traced

    def differentiate(self, layer: Layer) -> Layer:
        def step(*tensors: Tensor) -> Tensor:
            # Fresh handles on the same memory, as gradients accumulate on a tensor.
            operands = [tensor.detach() for tensor in tensors[:-1]]
            with autodiff.GradManager().attach(operands) as manager:
                output = layer(*operands)
                manager.backward(output, tensors[-1])
            return output, *(operand.grad for operand in operands)

        return step

    def conv2d(self, case: Case) -> Layer:
        if case.dtype not in ("float32", "float16"):
            raise Unsupported(f"MegEngine has no {case.dtype} convolution")
        shape = conv.geometry(case)
        stride, padding, dilation, groups = case.stride, case.padding, case.dilation, shape.groups
        if padding != "same":
            return lambda x, w, b=None: functional.conv2d(
                x, w, b, stride, padding, dilation, groups
            )
        self.composed("conv2d and a crop, as MegEngine pads both sides alike")
        # Pad one stride more, and drop the outputs that this adds.
        extra = [after - before for before, after in zip(shape.before, shape.after, strict=True)]
        padding = tuple(b + e * s for b, e, s in zip(shape.before, extra, stride, strict=True))
        rows, columns = (slice(e, e + n) for e, n in zip(extra, shape.output, strict=True))
        return lambda x, w, b=None: functional.conv2d(x, w, b, stride, padding, dilation, groups)[
            :, :, rows, columns
        ]

    def pool(self, case: Case) -> Layer:
        if not is_float(case.dtype):
            raise Unsupported(f"MegEngine has no {case.dtype} pooling")
        # Its adaptive pooling is a plain one with a fixed window, so it is used only as that.
        sliding = pool.sliding(case)
        if sliding is None:
            return self._pool_by_slices(case)
        kernel, stride, padding = sliding.kernel, sliding.stride, sliding.padding
        n, c, size = case.batch, case.channels, pool.output_size(case)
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
        return lambda x: across(within(x.reshape(n, -1, *plane)).reshape(n, c, depth, -1)).reshape(
            n, c, *size
        )

    def _pool_by_slices(self, case: Case) -> Layer:
        if self.nhwc and case.backward:
            raise Unsupported("a MegEngine bug: the gradient of a concatenation fails in NHWC")
        self.composed(compose.BY_SLICES)
        reduction = functional.max if pool.is_max(case) else functional.mean
        layer = compose.pool_by_slices(
            case,
            lambda x, axis, *span: reduction(x[compose.along(axis, *span)], axis, True),
            functional.concat,
        )
        if pool.is_max(case) or case.dtype not in HALVES:
            return layer
        native = _native(case.dtype)  # its mean is float32 whatever it is given
        return lambda x: layer(x.astype("float32")).astype(native)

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
        return lambda x: functional.avg_pool2d(x, kernel, stride, padding, mode="average")

    def elementwise(self, case: Case) -> Layer:
        dtype = elementwise.compute_dtype(case)
        function = self._same_dtype_function(case, dtype)
        dtypes = {case.dtype, case.params.get("other_dtype", case.dtype)}
        promotes = "float32" in dtypes and case.op in ("add", "sub", "mul", "div")
        if dtypes == {dtype} or promotes:
            return function
        self.composed(f"a cast to {dtype} and the op")
        native = _native(dtype)
        if case.op == "add-inplace":
            return lambda x, y: function(x, y.astype(native))
        return lambda x, y: function(x.astype(native), y.astype(native))

    def _same_dtype_function(self, case: Case, dtype: str) -> Layer:
        def constant(value: int, dtype: str) -> Tensor:
            # A Python number would turn bfloat16 into float32.
            return megengine.Tensor(float(value)).astype(_native(dtype))

        if case.op == "add-scalar":
            scalar = constant(elementwise.SCALAR, dtype)
            return lambda x: functional.add(x, scalar)
        if case.op == "add-alpha":
            self.composed("a multiplication and an addition")
            alpha = constant(elementwise.ALPHA, dtype)
            return lambda x, y: functional.add(x, functional.mul(y, alpha))
        if case.op == "add-inplace":  # `+=` would allocate
            if dtype != "float32":
                raise Unsupported("MegEngine's in-place addition takes only float32")
            one = constant(1, dtype)
            first, second = (spec.shape for spec in operator(case.operator).operands(case))
            if first == second:
                return lambda x, y: _inplace_add_(x, y, one, one)
            self.composed("a broadcast view and an in-place addition")
            return lambda x, y: _inplace_add_(x, functional.broadcast_to(y, first), one, one)
        return ELEMENTWISE[case.op]

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return partial(megengine.Tensor, no_cache=True)  # small arrays are otherwise cached
        if case.op != "rand":  # `full` would only make a view
            return partial(getattr(functional, case.op), (case.size,), dtype=_native(case.dtype))
        if case.dtype != "float32":
            raise Unsupported("MegEngine draws random numbers in float32 only")
        return partial(megengine.random.uniform, size=(case.size,))

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if case.operator not in ("dwconv", "conv2d"):
            return None
        # Only a traced graph logs the algorithm that it chose.
        log = BufferingHandler(capacity=100_000)
        logging.getLogger("megbrain").addHandler(log)
        megengine.logger.set_mgb_log_level(logging.DEBUG)
        layer = super().build(case)
        traced = jit.trace(lambda *tensors: layer(*tensors), symbolic=True)
        for _ in range(2):
            self.sync(traced(*operands))
        text = " ".join(record.getMessage() for record in log.buffer)
        return ", ".join(dict.fromkeys(re.findall(r"algo=(\S+)", text))) or None

    def gpu_peak_bytes(self) -> int | None:
        return int(megengine.get_max_allocated_memory(self.device))

    def gpu_yardsticks(self) -> tuple[Layer, Layer] | None:
        return functional.matmul, functional.neg
