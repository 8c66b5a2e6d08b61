"""Tensors, sessions and their threads, which every operator shares."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import OrtValue

from xbench.backends import BUILT_IN
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.backends.onnxruntime.graph import Graph
from xbench.backends.weights import Weights
from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array

MOST_CONSTANT_BYTES = 2**31 - 2**20  # a model is one protobuf message
# The C++ names of element types that differ from NumPy's.
DTYPES = {"float": "float32", "double": "float64"}
SPIN_POLL, LONGEST_SPIN = 0.005, 1.0  # seconds


@cache
def _start_global_pool(threads: int) -> None:
    onnxruntime.set_global_thread_pool_sizes(threads, 1)


class Core(Backend):
    framework = "onnxruntime"
    version = str(onnxruntime.__version__)
    honours = tuple(BUILT_IN["onnxruntime"])
    default_weights = "constant"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.device = ("cpu", 0) if settings.gpu is None else ("cuda", settings.gpu)
        self.profile_prefix: str | None = None
        self.session: Any = None
        self._weights = Weights(self)
        # An idle session's own pool spins for some 50 ms, on the cores that the next one needs.
        # A global pool forbids any other, so it would break a subclass that opens its own session.
        built_in = type(self).__module__ == __package__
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

    def build(self, case: Case) -> Layer:
        if "bfloat16" in (case.dtype, case.params.get("other_dtype")):
            raise Unsupported("ONNX Runtime has no bfloat16 kernels for most operators")
        return super().build(case)

    def refusal(self, error: Exception) -> str | None:
        if type(error).__name__ in ("NotImplemented", "InvalidGraph"):
            return "ONNX Runtime has no kernel for this op in this dtype"
        if "assigned to the default CPU EP" in str(error):
            return "ONNX Runtime has no CUDA kernel for this op in this dtype"
        return None

    def _open(self, model: bytes) -> Any:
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
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            search = "EXHAUSTIVE" if self.settings.autotune else "HEURISTIC"
            cuda = {"device_id": self.settings.gpu, "use_tf32": int(self.settings.tf32)}
            provider = ("CUDAExecutionProvider", {**cuda, "cudnn_conv_algo_search": search})
        self.session = onnxruntime.InferenceSession(model, options, [provider])
        self.session.disable_fallback()
        if self.session.get_providers()[0] != provider[0]:
            raise Unsupported(f"ONNX Runtime could not load its {provider[0]}")
        return self.session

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
