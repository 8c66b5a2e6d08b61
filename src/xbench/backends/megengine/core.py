"""Tensors, settings and the backward pass, which every operator shares."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable
from logging.handlers import BufferingHandler

import megengine
import numpy as np
from megengine import amp, autodiff, functional, jit
from megengine.core._imperative_rt import bfloat16
from megengine.utils.persistent_cache import PersistentCacheOnServer

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array

MOST_AXES = 7


def native(dtype: str) -> object:
    return bfloat16 if dtype == "bfloat16" else dtype


class Core(Backend):
    framework = "megengine"
    version = str(megengine.__version__)
    honours = tuple(BUILT_IN["megengine"])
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
        return (
            amp.convert_tensor_format(tensor)
            if self.nhwc and (spec.image or per_channel)
            else tensor
        )

    def _is_per_channel(self, spec: Spec) -> bool:
        """A convolution's bias and a batch norm's weights need four axes."""
        case = self._case
        if case and case.operator == "norm":
            return spec.weight and case.op == "batch"
        return spec.role == "bias" and not (case and case.operator == "linear")

    def _in_float32(self, layer: Layer, case: Case) -> Layer:
        self.composed(compose.IN_FLOAT32)
        return compose.in_float32(layer, native(case.dtype))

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

    def build(self, case: Case) -> Layer:
        definition = operator(case.operator)
        for spec in [*definition.operands(case), definition.result(case)]:
            if len(spec.shape) > MOST_AXES:
                raise Unsupported(f"a MegEngine tensor has at most {MOST_AXES} axes")
            if spec.dtype in ("float64", "int64") and spec.role != "index":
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

    def keep_tuning(self) -> None:
        if self.settings.autotune:
            megengine._persistent_cache.flush()  # it would do so only at exit

    def reset_gpu_peak(self) -> None:
        megengine.reset_max_memory_stats(self.device)

    def gpu_peak_bytes(self) -> int | None:
        return int(megengine.get_max_allocated_memory(self.device))

    def gpu_yardsticks(self) -> tuple[Layer, Layer] | None:
        return functional.matmul, functional.neg
