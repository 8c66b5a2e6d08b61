"""The adapter for torch. A layer is an eager call."""

from __future__ import annotations

import ctypes
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any
from urllib.parse import quote

import torch
from torch.nn import functional

from xbench.backends import BUILT_IN, compose, torch_trace
from xbench.backends.base import Backend, Kernel, Layer, Profiling, Settings, Tensor, Unsupported
from xbench.ops import conv, functions, pool
from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.norm import NORM_EPSILON
from xbench.ops.reduce import reduced_axis
from xbench.ops.values import Array

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# torch raises RuntimeError for everything, so its refusals are known by their text.
REFUSALS = {
    r"numeric_limits<integer_t>": (
        "torch indexes this kernel with integers as narrow as the data, and they overflow"
    ),
    r'"\S+" not implemented for \S+': "torch has no such kernel: {}",
    r"not currently implemented for the MPS device|MPS framework doesn't support float64": (
        "torch has no kernel for this op or dtype on MPS"
    ),
    r"unable to find an engine": "cuDNN has no kernel for this shape and dtype",
    r"input image \(.*\) smaller than kernel size": (
        "torch's 3-D average pooling needs an input as large as the kernel, before padding"
    ),
    r"pool (time|height|width) \d+ too large": (
        "torch's fractional pooling needs more room between the kernel and the input's size"
    ),
}

AMAX = "it is timed as amax; max along an axis also finds the indices, and takes another time"
FIXED_WINDOWS = "its windows are given, where the usual call draws them at random"

ELEMENTWISE: compose.Functions = {
    "gelu": functional.gelu,
    "gelu-tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "cube": lambda x: torch.pow(x, 3),
    "int-div": partial(torch.div, rounding_mode="trunc"),
    "add-inplace": torch.Tensor.add_,
    "add-alpha": lambda x, y: torch.add(x, y, alpha=functions.ALPHA),
    "add-scalar": lambda x: torch.add(x, functions.SCALAR),
}


class TorchBackend(Backend):
    framework = "torch"
    version = str(torch.__version__)
    honours = tuple(BUILT_IN["torch"])
    devices = ("cpu", "cuda", "xpu", "mps")
    refusals = REFUSALS
    tensor_type = torch.Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.device = torch.device(settings.device)
        self.on_gpu = settings.gpu is not None
        self.on_cuda = self.device.type == "cuda"
        self._device_module: Any = getattr(torch, self.device.type, None)  # such as torch.cuda
        # torch.accelerator serves every kind of device, but old releases have only torch.cuda.
        self._accelerator: Any = torch.cuda if self.on_cuda else getattr(torch, "accelerator", None)
        self._compilation: _Compilation | None = None
        self.apply_settings()

    def apply_settings(self) -> None:
        settings = self.settings
        torch.set_num_threads(settings.threads)
        torch.set_float32_matmul_precision("highest")
        torch.backends.mkldnn.enabled = settings.mkldnn
        torch.backends.cudnn.benchmark = settings.autotune
        torch.backends.cudnn.allow_tf32 = settings.tf32
        torch.backends.cuda.matmul.allow_tf32 = settings.tf32

    @classmethod
    def preload(cls, settings: Settings, backward: bool) -> None:
        if backward:  # autograd imports this, and sympy with it, at the first gradient
            import_module("torch.fx.experimental.symbolic_shapes")
        if settings.compile:
            # Otherwise it starts a pool of processes, which would run during others' samples.
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
            import_module("torch._inductor.compile_fx")

    def gpu_name(self) -> str:
        """A ROCm build calls AMD's cards `cuda` too."""
        kind, module = self.device.type, self._device_module
        if kind != "cuda" and not hasattr(torch, "accelerator"):
            raise Unsupported(f"{kind} needs torch 2.6 or newer, and this is {self.version}")
        count = module.device_count() if module else 0
        if not count:
            raise Unsupported(f"torch {self.version} has no {kind} device")
        if self.device.index >= count:
            raise Unsupported(f"torch sees no {kind} device after number {count - 1}")
        torch.ones(1, device=self.device).add(1).item()  # fails if the build lacks this card
        return str(module.get_device_name(self.device)) if kind != "mps" else "Apple GPU"

    def in_effect(self) -> dict[str, Any]:
        cpu_products = getattr(torch.backends.mkldnn, "matmul", None)  # from torch 2.9
        in_bfloat16 = not self.on_gpu and getattr(cpu_products, "fp32_precision", "") == "bf16"
        return {
            "threads": torch.get_num_threads(),
            "mkldnn": torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled,  # type: ignore[no-untyped-call]
            "autotune": self.on_cuda and torch.backends.cudnn.benchmark,
            "tf32": self.on_cuda and _allows_tf32(),
            "float32 products": "bfloat16" if in_bfloat16 else "float32",
        }

    def rounds_to(self) -> list[str]:
        mixed = [self.settings.autocast] if self.settings.autocast != "off" else []
        return [*super().rounds_to(), *mixed, self.in_effect()["float32 products"]]

    def upload(self, array: Array, spec: Spec) -> Tensor:
        order = CHANNELS_LAST.get(array.ndim) if self.nhwc and spec.image else None
        return torch.from_numpy(array).to(
            self.device,
            getattr(torch, spec.dtype),
            copy=True,
            memory_format=order or torch.contiguous_format,
        )

    def overwrite(self, tensor: Tensor, array: Array, spec: Spec) -> bool:
        tensor.data.copy_(self.upload(array, spec))  # .data has a version counter of its own
        return True

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
        array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        return array

    def dtype(self, tensor: Tensor) -> str:
        return str(tensor.dtype).removeprefix("torch.")

    def sync(self, result: Tensor) -> None:
        if self.on_gpu:
            self._accelerator.synchronize(self.device)

    def names(self, dtype: str) -> dict[str, Any]:
        usual = {"torch": torch, "xp": torch, "nn": torch.nn, "F": functional}
        return usual | {"device": self.device, "dtype": getattr(torch, dtype)}

    def prepare(self, seed: int, dtypes: list[str]) -> None:
        torch.manual_seed(seed)

    def on_device(self) -> AbstractContextManager[object]:
        return self.device if self.on_gpu else nullcontext()

    def device_of(self, tensor: Tensor) -> str | None:
        return str(tensor.device)

    def record_gradients(self, wanted: bool) -> None:
        if not wanted:
            torch.set_grad_enabled(False)

    def expression(self, run: Callable[[], Any], scope: dict[str, Any]) -> Callable[[], Any]:
        if self.settings.compile:
            run = torch.compile(run, fullgraph=True, dynamic=False)
        return self._in_mixed_precision(run)

    def torch_model(self, model: Callable[..., Any]) -> Callable[..., Any]:
        if self.settings.compile:
            # Past this many sizes of one model, it would quietly run eagerly.
            config = torch._dynamo.config
            config.cache_size_limit = config.accumulated_cache_size_limit
            torch._inductor.config.freezing = self.settings.weights == "constant"
            self._compilation = _Compilation()
            model = torch.compile(model, dynamic=False, backend=self._compilation)
        return self._in_mixed_precision(model)

    def _in_mixed_precision(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """As in training, it covers the forward pass, and the weights stay in their own dtype."""
        if self.settings.autocast == "off":
            return call
        autocast = partial(torch.autocast, self.device.type, getattr(torch, self.settings.autocast))

        def mixed(*args: Any, **kwargs: Any) -> Any:
            with autocast():
                result = call(*args, **kwargs)
                return list(result) if isinstance(result, Iterator) else result

        return mixed

    def profile(self, task: Profiling) -> Iterator[list[Kernel]]:
        run = task.load()
        trace = Path(f"{task.stem}.trace.json")
        marked = {} if self.settings.compile else task.modules  # a hook would be compiled in
        with torch.profiler.profile() as profiler:
            for _ in range(task.passes):
                with torch.profiler.record_function(torch_trace.EMPTY):
                    pass
                for name, modules in ((torch_trace.PLAIN, {}), (torch_trace.MARKED, marked)):
                    task.restore()
                    with _marking(modules), torch.profiler.record_function(name):
                        self.sync(run())
        profiler.export_chrome_trace(str(trace))
        return torch_trace.passes(json.loads(trace.read_bytes())["traceEvents"], self.on_gpu)

    def after_first_call(self) -> None:
        if self._compilation and (shortfall := self._compilation.shortfall()):
            self.notes.append(shortfall)

    def build(self, case: Case) -> Layer:
        if self.settings.autocast != "off":
            raise Unsupported("autocast is for expr and model; give an operator --dtype")
        step = super().build(case)
        return compose.with_written_gradient(self, case, step, torch.Tensor.contiguous)

    def forward(self, case: Case) -> Layer:
        layer = super().forward(case)
        if not self.settings.compile:
            return layer
        if case.operator == "create":
            raise Unsupported("compile=on does not apply to the creation of a tensor")
        # Without fullgraph, code that cannot be compiled would quietly run eagerly.
        return torch.compile(lambda *operands: layer(*operands), fullgraph=True, dynamic=False)

    def differentiate(self, layer: Layer) -> Layer:
        def step(*tensors: Tensor) -> Tensor:
            operands = [tensor.requires_grad_() for tensor in tensors[:-1]]
            output = layer(*operands)
            gradients = torch.autograd.grad(output, operands, tensors[-1])
            return output.detach(), *gradients

        return step

    def alternatives(self, case: Case) -> list[dict[str, Any]]:
        changes = super().alternatives(case)
        if not self.on_gpu and case.operator in ("dwconv", "conv2d"):
            changes.append({"mkldnn": False})
        return changes

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        if not self.on_gpu and (names := _onednn_kernels(run)):
            return names
        return self._busiest_kernel(run)

    def _busiest_kernel(self, run: Callable[[], Tensor]) -> str | None:
        with torch.profiler.profile() as profile:
            self.sync(run())
            until = perf_counter() + 0.02  # in one short run, a stall would choose the op
            while perf_counter() < until:
                self.sync(run())
        events = profile.key_averages()
        if self.on_gpu:
            times = {e.key: e.self_device_time_total for e in events if e.device_type.name != "CPU"}
        else:
            times = {e.key: e.self_cpu_time_total for e in events}
        return str(max(times, key=times.__getitem__)) if times else None

    def event_ms(self, run: Callable[[], Tensor]) -> float | None:
        start, end = (self._device_module.Event(enable_timing=True) for _ in range(2))
        if self.device.index:  # an event is recorded on the current device
            self._device_module.set_device(self.device)
        start.record()
        result = run()
        end.record()
        self.sync(result)
        return float(start.elapsed_time(end))

    def gpu_peak_bytes(self, run: Callable[[], Tensor]) -> int | None:
        if self.device.type == "mps":  # it keeps no peak
            return None
        self._device_module.reset_peak_memory_stats(self.device)
        self.sync(run())
        return int(self._device_module.max_memory_allocated(self.device))

    def conv2d(self, case: Case) -> Layer:
        geometry = conv.geometry(case)
        stride, padding, dilation = case.stride, case.padding, case.dilation
        groups = geometry.groups
        if padding == "same" and max(stride) > 1:
            self.composed("pad and conv2d, as torch pads unevenly only at stride 1")
            sides = (geometry.before[1], geometry.after[1], geometry.before[0], geometry.after[0])
            return lambda x, w, b=None: torch.conv2d(
                functional.pad(x, sides), w, b, stride, 0, dilation, groups
            )
        return lambda x, w, b=None: torch.conv2d(x, w, b, stride, padding, dilation, groups)

    def pool(self, case: Case) -> Layer:
        function = getattr(functional, f"{case.op.replace('-', '_')}_pool{case.dims}d")
        if case.op in ("max", "avg"):
            kernel, stride, padding = case.kernel, case.stride, case.padding
            return lambda x: function(x, kernel, stride, padding)
        size = case.output_size
        if case.op != "fractional-max":
            return lambda x: function(x, size)
        if case.dtype in HALVES and max(size) > 2:
            raise Unsupported("torch places fractional windows in 16 bits, so they differ")
        self.notes.append(FIXED_WINDOWS)
        samples = torch.full((case.batch, case.channels, case.dims), pool.FRACTIONAL_SAMPLE)
        samples = samples.to(self.device, getattr(torch, case.dtype))
        return partial(function, kernel_size=case.kernel, output_size=size, _random_samples=samples)

    def matmul(self, case: Case) -> Layer:
        return (lambda a, b: torch.matmul(a, b.mT)) if case.transpose == "b" else torch.matmul

    def linear(self, case: Case) -> Layer:
        return functional.linear

    def attention(self, case: Case) -> Layer:
        attend = partial(functional.scaled_dot_product_attention, is_causal=case.causal)
        share = case.heads // case.kv_heads
        fused = self._fuses(case, case.heads)
        if not fused:
            self.notes.append(compose.UNFUSED.format("torch"))
        if share == 1:
            return attend
        # On CUDA only some fused kernels take groups. Repeating the keys beats the unfused form.
        has_groups = torch.__version__ >= "2.5"  # it compares as a version, not as text
        if has_groups and (not fused or self._fuses(case, case.kv_heads, enable_gqa=True)):
            return partial(attend, enable_gqa=True)
        self.composed("a repeat of the keys and values, and attention")
        return lambda q, k, v: attend(q, *(x.repeat_interleave(share, 1) for x in (k, v)))

    def _fuses(self, case: Case, kv_heads: int, **options: Any) -> bool:
        """Whether torch would choose another attention kernel than its unfused one, number 0."""
        if self.on_gpu and not self.on_cuda:  # other devices cannot be asked
            return True
        empty = partial(torch.empty, dtype=getattr(torch, case.dtype), device=self.device)
        q, k = (
            empty(case.batch, *lengths, case.head_size, requires_grad=case.backward)
            for lengths in ((case.heads, case.length), (kv_heads, case.kv_length))
        )
        return torch._fused_sdp_choice(q, k, k, is_causal=case.causal, **options) != 0

    def norm(self, case: Case) -> Layer:
        last = case.shape[-1:]
        if case.op == "layer":
            return lambda x, w, b: functional.layer_norm(x, last, w, b, NORM_EPSILON)
        if case.op == "group":
            groups = case.groups  # the functional form refuses a group of one value
            return lambda x, w, b: torch.group_norm(x, groups, w, b, NORM_EPSILON)
        if case.op == "batch":
            return lambda x, w, b, mean, variance: functional.batch_norm(
                x, mean, variance, w, b, eps=NORM_EPSILON
            )
        if not hasattr(functional, "rms_norm"):
            raise Unsupported("torch has rms_norm from version 2.4")
        return lambda x, w: functional.rms_norm(x, last, w, NORM_EPSILON)

    def softmax(self, case: Case) -> Layer:
        return partial(torch.softmax, dim=case.axis)

    def reduce(self, case: Case) -> Layer:
        axis = reduced_axis(case)
        function = getattr(torch, case.op)
        if case.op == "max" and axis is not None:
            self.notes.append(AMAX)
            function = torch.amax
        function = compose.reduction(self, case, function)
        return function if axis is None else partial(function, dim=axis)

    def elementwise(self, case: Case) -> Layer:
        if case.op == "cast":
            dtype = getattr(torch, case.other_dtype)
            return lambda x: x.to(dtype)
        return compose.function(self, case.op, ELEMENTWISE, torch)

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return partial(torch.tensor, device=self.device)
        dtype = getattr(torch, case.dtype)
        return partial(getattr(torch, case.op), case.size, dtype=dtype, device=self.device)


class _Compilation:
    """Inductor, with a count of what it was given: torch.compile quietly runs the rest eagerly."""

    def __init__(self) -> None:
        self._graphs = 0
        self._earlier_breaks = self._breaks()

    def __call__(self, graph: Any, inputs: Any) -> Any:
        self._graphs += 1
        return torch._dynamo.lookup_backend("inductor")(graph, inputs)

    def shortfall(self) -> str | None:
        breaks = self._breaks() - self._earlier_breaks
        cause = f" ({next(iter(breaks)).splitlines()[0].rstrip('.')})" if breaks else ""
        if not self._graphs:
            return f"torch.compile compiled none of it{cause}, so this is its eager time"
        if breaks:
            return f"it was compiled in pieces{cause}, and what lies between them ran eagerly"
        return None

    @staticmethod
    def _breaks() -> Counter[str]:
        counters = torch._dynamo.utils.counters
        return counters["graph_break"] + counters["unimplemented"]


@contextmanager
def _marking(modules: dict[str, Any]) -> Iterator[None]:
    """Gives each call of these modules a span in the trace.

    The hooks are global, as a module that has hooks of its own leaves its fast path.
    """
    names = {id(module): torch_trace.MODULE + quote(path) for path, module in modules.items()}
    spans: list[Any] = []

    def enter(module: Any, *_: Any) -> None:
        if id(module) in names:
            spans.append(torch.profiler.record_function(names[id(module)]))
            spans[-1].__enter__()

    def leave(module: Any, *_: Any) -> None:
        if id(module) in names:
            spans.pop().__exit__(None, None, None)

    with ExitStack() as hooks:
        if names:
            hooks.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(enter))
            hooks.enter_context(torch.nn.modules.module.register_module_forward_hook(leave))
        yield


def _allows_tf32() -> bool:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(cudnn, "conv"):  # from torch 2.9, where reading the older switches can raise
        return "tf32" in (matmul.fp32_precision, cudnn.conv.fp32_precision)
    return bool(matmul.allow_tf32 or cudnn.allow_tf32)


def _onednn_kernels(run: Callable[[], Tensor]) -> str | None:
    """oneDNN names its kernels only on descriptor 1, which in a worker is a file."""
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return None
    start = os.fstat(1).st_size
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):  # type: ignore[no-untyped-call]
        run()
    ctypes.CDLL(None).fflush(None)
    log = os.pread(1, os.fstat(1).st_size - start, start).decode(errors="replace")
    names = re.findall(r"exec,cpu,(?!reorder)\w+,([^,]+),", log)
    return ", ".join(dict.fromkeys(names)) or None
