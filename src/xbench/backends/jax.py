"""The adapter for JAX. A layer is one jitted call that takes its operands as arguments."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, ClassVar

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from xbench.backends import BUILT_IN, compose
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.backends.errors import summary
from xbench.backends.weights import Weights
from xbench.ops import conv, elementwise, functions, operator, pool
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import is_float
from xbench.ops.reduce import reduced_axis
from xbench.ops.values import Array

ELEMENTWISE: compose.Functions = {
    **{op: getattr(jax.nn, op) for op in ("relu", "sigmoid", "silu")},
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu-tanh": partial(jax.nn.gelu, approximate=True),
    "cube": lambda x: x**3,
    "int-div": lambda x, y: jax.lax.div(*jnp.broadcast_arrays(x, y)),  # // would round down
    "cast": lambda x: x,
    "add-inplace": jnp.add,
    "add-alpha": lambda x, y: x + functions.ALPHA * y,
    "add-scalar": lambda x: x + functions.SCALAR,
}
MISSING_KERNEL = r"(UNIMPLEMENTED: |Algorithm not supported|Can't lower one or more integer conv).*"
DONATED = "its input is donated to a jitted call, as += would make a new array"
WIDENED = (
    "an int64 input turns on JAX's 64-bit types, so the code computes in float64; "
    "give its new arrays a dtype, or make the input int32"
)
EAGER = "-b jax:compile=off runs it eagerly"


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    )


def _holds_arrays(name: str, value: Any) -> bool:
    return not name.startswith("__") and any(map(_is_array, jax.tree_util.tree_leaves(value)))


class JaxBackend(Backend):
    framework = "jax"
    version = jax.__version__
    honours = tuple(BUILT_IN["jax"])
    default_compile = True
    tensor_type = jax.Array
    refusals: ClassVar = {MISSING_KERNEL: "XLA has no such kernel: {}"}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._weights = Weights(self)
        self._needless_float64 = False  # 64-bit types are on, but only for an int64 input
        # JAX reads these when it first touches a device. OMP_NUM_THREADS has no effect on it.
        os.environ["PJRT_NPROC"] = str(settings.threads)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if settings.gpu is not None and not settings.autotune:
            flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_autotune_level=0"
        platform = "cpu" if settings.gpu is None else "cuda"
        configure: Any = jax.config.update
        configure("jax_platforms", platform)
        configure("jax_enable_x64", True)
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

    def _jit(self, function: Layer) -> Layer:
        return jax.jit(function) if self.settings.compile else function

    def _order(self, spec: Spec) -> tuple[int, ...]:
        """The spec's axes, in the order in which JAX holds them."""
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
        if jnp.issubdtype(tensor.dtype, jax.dtypes.prng_key):
            tensor = jax.random.key_data(tensor)
        array = np.array(tensor, "float32" if self.dtype(tensor) == "bfloat16" else None)
        order = self._order(spec)  # a wrong rank is left for the check to name
        return array.transpose(np.argsort(order)) if len(order) == array.ndim else array

    def dtype(self, tensor: Tensor) -> str:
        return str(tensor.dtype)

    def sync(self, result: Tensor) -> None:
        if not isinstance(result, tuple):
            result.block_until_ready()
        elif self.settings.compile:  # all outputs of one call are ready together
            result[-1].block_until_ready()
        else:
            jax.block_until_ready(result)  # type: ignore[no-untyped-call]

    def consumed(self, tensor: Tensor) -> bool:
        return bool(tensor.is_deleted())

    def names(self, dtype: str) -> dict[str, Any]:
        usual = {"jax": jax, "jnp": jnp, "xp": jnp, "lax": lax}
        return usual | {"device": self.device, "dtype": jnp.dtype(dtype)}

    def prepare(self, seed: int, dtypes: list[str]) -> None:
        """With 64-bit types on, every array that the code makes would default to them."""
        configure: Any = jax.config.update
        configure("jax_enable_x64", bool({"float64", "int64"} & set(dtypes)))
        self._needless_float64 = "int64" in dtypes and "float64" not in dtypes

    def device_of(self, tensor: Tensor) -> str | None:
        [device, *_] = tensor.devices()
        return "cpu" if device.platform == "cpu" else self.settings.device

    def _narrowed(self, leaf: Any) -> Any:
        """The leaf as it would be without 64-bit types."""
        is_wide = self._needless_float64 and isinstance(leaf, jax.Array) and leaf.dtype == "float64"
        return leaf.astype("float32") if is_wide else leaf

    def expression(self, run: Callable[[], Any], scope: dict[str, Any]) -> Callable[[], Any]:
        """The scope's arrays become arguments, as XLA would fold what it finds constant."""
        holders = {name: value for name, value in scope.items() if _holds_arrays(name, value)}
        if self._needless_float64:
            holders = jax.tree_util.tree_map(self._narrowed, holders)
            scope.update(holders)
        if not self.settings.compile:
            return run
        leaves, tree = jax.tree_util.tree_flatten(holders)
        arrays = [self._narrowed(jnp.asarray(leaf)) for leaf in leaves if _is_array(leaf)]

        def traced(*tracers: Tensor) -> Any:
            given = iter(tracers)
            traced_leaves = [next(given) if _is_array(leaf) else leaf for leaf in leaves]
            scope.update(jax.tree_util.tree_unflatten(tree, traced_leaves))
            try:
                return run()
            finally:
                scope.update(holders)

        try:
            program = jax.make_jaxpr(traced)(*arrays)
        except Exception as error:
            run()  # an error of the code's own is raised here
            raise Unsupported(f"this code cannot be jitted ({summary(error)}); {EAGER}") from None
        if not program.out_avals:
            raise Unsupported(f"the code returns no array, so jit would drop its work; {EAGER}")
        if not arrays or any(np.size(constant) > 1 for constant in program.consts):
            self.notes.append(f"XLA may have done some of its work while compiling; {EAGER}")
        if self._needless_float64 and re.search(r"\bf64\[\d", str(program)):
            self.notes.append(WIDENED)
        return partial(jax.jit(traced), *arrays)

    def build(self, case: Case) -> Layer:
        layer = super().build(case)
        if case.operator == "create":
            return layer
        in_place = operator(case.operator).in_place(case)
        if not self.settings.compile:
            if in_place:
                raise Unsupported("JAX works in place only in a jitted call")
            return layer
        if in_place:
            self.notes.append(DONATED)

        def compile_(constants: dict[str, Array]) -> Layer:
            if not constants:
                return jax.jit(layer, donate_argnums=(0,) if in_place else ())
            weights = [jnp.asarray(array) for array in constants.values()]
            jitted = jax.jit(lambda *data: layer(*data, *weights))
            count = len(weights)
            return lambda *operands: jitted(*operands[:-count])

        return self._weights.layer(case, compile_, lambda tensor, spec: np.array(tensor))

    def differentiate(self, layer: Layer) -> Layer:
        def step(*tensors: Tensor) -> Tensor:
            output, pull_back = jax.vjp(layer, *tensors[:-1])
            return output, *pull_back(tensors[-1])

        return step

    def gpu_peak_bytes(self, run: Callable[[], Tensor]) -> int | None:
        """JAX cannot reset its peak, so this includes the first call."""
        return int(self.device.memory_stats()["peak_bytes_in_use"])

    def conv2d(self, case: Case) -> Layer:
        geometry = conv.geometry(case)
        convolve = partial(
            lax.conv_general_dilated,
            window_strides=case.stride,
            padding=list(zip(geometry.before, geometry.after, strict=True)),
            rhs_dilation=case.dilation,
            dimension_numbers=("NHWC", "HWIO", "NHWC") if self.nhwc else ("NCHW", "OIHW", "NCHW"),
            feature_group_count=geometry.groups,
            precision="default" if self.settings.tf32 else "highest",
        )
        if not case.bias:
            return convolve
        return lambda x, w, b: convolve(x, w) + (b if self.nhwc else b[:, None, None])

    def pool(self, case: Case) -> Layer:
        layer = self._pool(case)  # a 16-bit running sum drifts
        return layer if pool.is_max(case) else compose.in_float32(self, layer, case.dtype)

    def _pool(self, case: Case) -> Layer:
        sliding = pool.sliding(case)
        if sliding is None:
            reduce = partial(jnp.max if pool.is_max(case) else jnp.mean, keepdims=True)
            first_axis = 1 if self.nhwc else 2
            return compose.pool_by_slices(
                self, case, compose.slicing(reduce), jnp.concatenate, first_axis
            )

        def spread(spatial: Any, other: Any) -> tuple[Any, ...]:
            return (other, *spatial, other) if self.nhwc else (other, other, *spatial)

        window = partial(
            lax.reduce_window,
            window_dimensions=spread(sliding.kernel, 1),
            window_strides=spread(sliding.stride, 1),
            padding=spread([(p, p) for p in sliding.padding], (0, 0)),
        )
        if not pool.is_max(case):
            self.composed("a windowed sum and a division")
            return lambda x: window(x, 0.0, lax.add) / prod(sliding.kernel)
        # A NumPy value, since JAX must recognise it to differentiate the maximum.
        least = -np.inf if is_float(case.dtype) else np.iinfo(case.dtype).min
        return lambda x: window(x, np.array(least, x.dtype), lax.max)

    def matmul(self, case: Case) -> Layer:
        return compose.matmul(case, jnp.matmul)

    def linear(self, case: Case) -> Layer:
        return compose.linear(self, case)

    def attention(self, case: Case) -> Layer:
        """The operands' axes are batch, length, heads and head size."""
        if case.dtype == "float64" or not hasattr(jax.nn, "dot_product_attention"):
            self.composed(compose.ATTENTION)  # its own takes the softmax in float32
            return partial(_attend, causal=case.causal)
        attend = partial(jax.nn.dot_product_attention, is_causal=case.causal)
        if self.settings.gpu is None:
            if case.dtype == "float16":  # which it refuses on a CPU
                return compose.in_float32(self, attend, case.dtype)
            return attend
        fused = partial(attend, implementation="cudnn")
        specs = operator("attention").operands(case)
        operands = [jnp.zeros(spec.shape, spec.dtype).swapaxes(1, 2) for spec in specs]
        try:  # which cases cuDNN takes depends on the card and on its version
            self.sync(jax.jit(self.differentiate(fused) if case.backward else fused)(*operands))
        except (NotImplementedError, RuntimeError, TypeError, ValueError):
            self.notes.append(compose.UNFUSED.format("JAX"))
            return attend
        return fused

    def norm(self, case: Case) -> Layer:
        layer = compose.norm(
            self, case, partial(jnp.mean, keepdims=True), lax.rsqrt, nhwc=self.nhwc
        )
        return compose.in_float32(self, layer, case.dtype)

    def softmax(self, case: Case) -> Layer:
        return partial(jax.nn.softmax, axis=case.axis)

    def reduce(self, case: Case) -> Layer:
        layer = partial(getattr(jnp, case.op), axis=reduced_axis(case))
        return compose.reduction(self, case, layer)

    def elementwise(self, case: Case) -> Layer:
        dtype = elementwise.compute_dtype(case)
        layer = compose.function(self, case.op, ELEMENTWISE, jnp)
        if case.dtypes == {dtype}:
            return layer
        if case.op == "div" and dtype not in case.dtypes:  # it would divide int64 in float64
            self.composed(f"a cast to {dtype} and the op")
        return lambda *operands: layer(*(x.astype(dtype) for x in operands))

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return jnp.array  # device_put can alias the host's memory
        if case.op != "rand":
            return self._jit(partial(getattr(jnp, case.op), case.size, case.dtype))
        key = jax.random.key(0)

        @self._jit
        def draw(key: Tensor) -> Tensor:
            key, fresh = jax.random.split(key)
            return key, jax.random.uniform(fresh, (case.size,), case.dtype)

        def layer() -> Tensor:
            nonlocal key
            key, values = draw(key)
            return values

        self.composed("a key split and a draw, so that each call gives new numbers")
        return layer


def _attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    batch, length, _, size = q.shape
    grouped = q.reshape(batch, length, k.shape[2], -1, size)
    scores = jnp.einsum("bqhgd,bkhd->bhgqk", grouped, k) * size**-0.5
    if causal:
        scores = jnp.where(jnp.tri(length, k.shape[1], dtype=bool), scores, -jnp.inf)
    return jnp.einsum("bhgqk,bkhd->bqhgd", jax.nn.softmax(scores), v).reshape(q.shape)
