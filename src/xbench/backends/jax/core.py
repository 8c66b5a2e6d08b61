"""Tensors, settings and the backward pass, which every operator shares."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from xbench.backends import BUILT_IN
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.backends.weights import Weights
from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array


class Core(Backend):
    framework = "jax"
    version = jax.__version__
    honours = tuple(BUILT_IN["jax"])

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._weights = Weights(self)
        # All read when JAX first touches a device. OMP_NUM_THREADS has no effect on it.
        os.environ["PJRT_NPROC"] = str(settings.threads)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if settings.gpu is not None and not settings.autotune:
            flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_autotune_level=0"
        platform = "cpu" if settings.gpu is None else "cuda"
        configure: Any = jax.config.update
        configure("jax_platforms", platform)
        configure("jax_enable_x64", True)
        # Layers that do not feed each other could otherwise overlap, and outlast the last one.
        configure("jax_cpu_enable_async_dispatch", False)
        if settings.gpu is not None and "XBENCH_SCRATCH" in os.environ:  # it keeps autotuning too
            configure("jax_compilation_cache_dir", os.environ["XBENCH_SCRATCH"])
            configure("jax_persistent_cache_min_compile_time_secs", 0)
        if settings.gpu is not None and not settings.tf32:
            configure("jax_default_matmul_precision", "highest")
        try:
            self.device = jax.devices(platform)[settings.gpu or 0]
        except (RuntimeError, IndexError, AssertionError) as error:
            raise Unsupported(
                f"JAX has no {settings.device}; it needs jax[cuda] and a card"
            ) from error
        configure("jax_default_device", self.device)

    def gpu_name(self) -> str:
        return str(self.device.device_kind)

    def in_effect(self) -> dict[str, Any]:
        return {"autotune": False, "tf32": False} if self.settings.gpu is None else {}

    def _order(self, spec: Spec) -> tuple[int, ...]:
        rank = len(spec.shape)
        if self._case and self._case.operator == "attention":
            return (0, 2, 1, 3)  # JAX has the length before the heads
        if not (self.nhwc and spec.image):
            return tuple(range(rank))
        return (2, 3, 1, 0) if spec.role == "weight" else (0, *range(2, rank), 1)

    def upload(self, array: Array, spec: Spec) -> Tensor:
        ordered = np.require(array.transpose(self._order(spec)), requirements="C")
        return self._weights.uploaded(jnp.array(ordered, spec.dtype), spec)

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        array = np.array(tensor, "float32" if self.dtype(tensor) == "bfloat16" else None)
        order = self._order(spec)  # a wrong rank is left for the check to name
        return array.transpose(np.argsort(order)) if len(order) == array.ndim else array

    def dtype(self, tensor: Tensor) -> str:
        return str(tensor.dtype)

    def sync(self, result: Tensor) -> None:
        # All outputs of one call are ready together.
        (result[-1] if isinstance(result, tuple) else result).block_until_ready()

    def consumed(self, tensor: Tensor) -> bool:
        return bool(tensor.is_deleted())

    def build(self, case: Case) -> Layer:
        layer = super().build(case)
        if case.operator == "create":
            return layer
        donated = (0,) if operator(case.operator).in_place(case) else ()

        def compile_(constants: dict[str, Array]) -> Layer:
            if not constants:
                return jax.jit(layer, donate_argnums=donated)
            weights = [jnp.asarray(array) for array in constants.values()]
            jitted, count = jax.jit(lambda *data: layer(*data, *weights)), len(weights)
            return lambda *operands: jitted(*operands[:-count])

        return self._weights.layer(case, compile_, lambda tensor, spec: np.array(tensor))

    def refusal(self, error: Exception) -> str | None:
        pattern = r"UNIMPLEMENTED: .*|Can't lower one or more integer convolutions.*"
        missing = re.search(pattern, str(error))
        return f"XLA has no such kernel: {missing[0][:200]}" if missing else None

    def differentiate(self, layer: Layer) -> Layer:
        def step(*tensors: Tensor) -> Tensor:
            output, pull_back = jax.vjp(layer, *tensors[:-1])
            return output, *pull_back(tensors[-1])

        return step

    def gpu_peak_bytes(self) -> int | None:
        return int(self.device.memory_stats()["peak_bytes_in_use"])

    def gpu_yardsticks(self) -> tuple[Layer, Layer] | None:
        precision = "default" if self.settings.tf32 else "highest"
        return jax.jit(partial(jnp.matmul, precision=precision)), jax.jit(jnp.negative)
