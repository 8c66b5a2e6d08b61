"""One pass of a whole model: as it is on torch, and as an ONNX file on an inference runtime."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.ops.case import Case
from xbench.ops.values import Array
from xbench.worker.protocol import Calibration, Start
from xbench.worker.timer import Run, now_ns
from xbench.workloads.base import Definition
from xbench.workloads.compared import ComparedWorkload
from xbench.workloads.inputs import Input
from xbench.workloads.outputs import Outputs

if TYPE_CHECKING:
    from xbench.workloads.model.torch import TorchModel

# The relative L2 distance that rounding may reach through a deep network, by its coarsest dtype.
# Two runtimes are up to 19% apart on an int8 MiniLM of six layers; unrelated outputs are 141%.
DRIFT = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1, "int8": 0.5}
# The values of these dtypes are drawn in another, and converted. An object is a string.
DRAWN_AS = {"uint16": "int16", "uint32": "int32", "uint64": "int64", "object": "int64"}


@dataclass
class Prepared:
    """What the xbench process has made of one file, for one case."""

    bytes: int = 0  # of its weights and inputs
    path: str = ""  # of a Python file,
    function: str = ""  # with the function that builds the model,
    shared: str = ""  # and the file of the values that every target takes
    onnx: str = ""
    refusal: str = ""  # why there is no ONNX file
    export_ms: float = 0
    dtypes: list[str] = field(default_factory=list)  # that the ONNX file computes in
    inputs: list[Any] = field(default_factory=list)  # the fields of each Input that it takes
    values: str = ""  # a file with their values, where those are not drawn


class WholeModel(Definition):
    """Its case has sizes, a dtype and a pass. A column adds `model`, and `prepared` per row."""

    def written(self, case: Case) -> dict[str, Any]:
        chosen = {name: case.params[name] for name in ("input", "dtype", "pass")}
        return dict(case.sizes) | {name: text for name, text in chosen.items() if text}

    def display(self, case: Case) -> dict[str, Any]:
        sizes = [name for name, _ in case.sizes]
        step = "training step (forward and backward)" if case.backward else "forward pass"
        return {
            "family": "model",
            "name": "model",
            "shape": "",
            "beside": sizes,
            "bare": ["input", "dtype", "pass"],
            "neutral": {"pass": "forward"},
            "naming": sizes,
            "unit": f"one {step}",
            "check": "baseline" if case.check else "none",
        }

    def bytes(self, case: Case) -> int:
        """measure/room.py plans for five copies. A model needs two, or three with gradients."""
        return int(case.prepared[case.row]["bytes"] * (0.6 if case.backward else 0.4))

    def shrinking_options(self, case: Case, memory: bool) -> str:
        return "a smaller --batch or --dim, or fewer targets"


class ModelWorkload(ComparedWorkload):
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        super().__init__(backend, case, seed)
        self._prepared, self.began_ns = Prepared(**case.prepared[case.row]), now_ns()
        self._dtypes = self._prepared.dtypes + [case.dtype] * bool(case.dtype)
        self._given = {"the weights": [0.0]}  # a few values, to tell if two columns got the same
        self._load_ns, self._calls_ns = 0, list[int]()
        self._model: TorchModel | None = None
        # An inherited method does not count: it would time the framework under a kernel's name.
        self._on_torch = "torch_model" in vars(type(backend))
        if not self._on_torch and "onnx_model" not in vars(type(backend)):
            raise Unsupported("this backend's class defines neither torch_model nor onnx_model")

    def make_run(self, layers: int) -> Run:
        return self._run

    @cached_property
    def _run(self) -> Run:
        """Loaded only now, so that --explain counts the weights in the peak memory."""
        run = self._torch_run() if self._on_torch else self._onnx_run()
        self._load_ns = now_ns() - self.began_ns
        return run

    def _torch_run(self) -> Run:
        from xbench.workloads.model.torch import TorchModel, arrays_in

        backend, prepared = self.backend, self._prepared
        if not prepared.path:
            raise Unsupported("torch cannot run an ONNX file")
        try:
            self._model = model = TorchModel(prepared.path, prepared.function)
        except ModuleNotFoundError as error:
            remedy = "name an interpreter that has it, as in -b torch:python=.venv/bin/python"
            raise ImportError(f"{sys.executable} has no module {error.name}; {remedy}") from None
        if prepared.shared:
            self._given["the weights"] = [model.share_values(prepared.shared)]
        model.fit(self.case.params, backend.settings.device, backend.nhwc)
        backend.notes += model.notes
        self._dtypes = model.dtypes()
        self._note_inputs([array for array, _ in arrays_in(model.inputs)])
        as_run = model.training_step if self.case.backward else model.forward
        return as_run(backend.torch_model(model.built.call))

    def _find_changes(self) -> None:
        """Makes the first calls. --explain goes without, as the snapshots take memory."""
        run = self._run
        if not self._model or self._calls_ns:
            return
        changes = self._model.changes_by(lambda: self._calls_ns.append(self.call(run)[0]))

        def restore() -> None:
            for undo in changes.values():
                undo()
            self.sync(None)  # on a GPU the copies are only queued

        self.restore = restore if changes else None
        if changes and not self.case.backward:  # in which a batch norm always changes
            name = [part for part in next(iter(changes)).split("/") if part.isidentifier()][-1]
            more = " and more" * (len(changes) > 1)
            self.backend.notes.append(
                f"it changes {name}{more}, which is put back before each run, untimed"
            )
        restore()

    def _onnx_run(self) -> Run:
        backend, prepared = self.backend, self._prepared
        if self.case.backward:
            raise Unsupported(f"{backend.framework} has no backward pass")
        backend.require(*self._dtypes)
        if prepared.refusal:
            raise Unsupported(prepared.refusal)
        if (backend.default_weights, backend.settings.weights) == ("constant", "input"):
            raise Unsupported("an ONNX file holds its weights as constants; remove weights=input")
        wanted = [Input(*fields) for fields in prepared.inputs]
        if prepared.values:
            with np.load(prepared.values, allow_pickle=False) as file:
                arrays = list(file.values())
        else:
            arrays = [_drawn(each, self.seed) for each in wanted]
        self._note_inputs(arrays)
        if not arrays:
            backend.notes.append("it has no input, so its work may have been done while loading")
        inputs = {each.name: array for each, array in zip(wanted, arrays, strict=True)}
        return backend.onnx_model(prepared.onnx, inputs, prepared.dtypes, self.case.dtype)

    def _note_inputs(self, arrays: list[Array]) -> None:
        heads = (x.flat[:8].astype(float).tolist() for x in arrays if x.dtype != object)
        self._given["the inputs"] = [0, *(value for head in sorted(heads) for value in head)]
        self._input_elements = sum(x.size for x in arrays)

    def outputs(self, result: Tensor) -> Outputs:
        if self._on_torch:
            from xbench.workloads.model.torch import arrays_in
        found = arrays_in(result) if self._on_torch else list(_onnx_outputs(result))
        arrays, own = [x for x, _ in found], [dtype for _, dtype in found]
        dtypes = self._dtypes + ["float16"] * bool(self.backend.in_effect().get("tf32"))
        outputs = Outputs(arrays, own, dtypes, self._input_elements, source=self.case.model)
        floats = [x for x in arrays if x.dtype.kind == "f" and x.size]
        if not arrays:
            outputs.unchecked = "its result holds no tensor"
        elif floats and all(np.isnan(x).all() for x in floats):
            outputs.unchecked = "its outputs are all NaN for these inputs"
        drift = max((DRIFT.get(dtype, 0) for dtype in dtypes), default=0)
        return replace(outputs, set_up=self._given, drift=drift)

    def check(self, request: Start) -> Calibration:
        self._find_changes()
        found = super().check(request)
        first_ms = self._calls_ns[0] / 1e6 if self._calls_ns else found.first_call_ms
        costs = {
            "export": 0 if self._on_torch else self._prepared.export_ms,
            "load": self._load_ns / 1e6,
            "compile": (first_ms - found.run_ms) * self.backend.settings.compile,
        }
        costs = {name: ms for name, ms in costs.items() if ms > 0}
        return replace(found, first_call_ms=first_ms, keep_process=True, costs_ms=costs)

    def runs(self, calibration: Calibration, cache_bytes: int) -> tuple[Run, Run]:
        self._find_changes()
        runs = super().runs(calibration, cache_bytes)
        if self.restore:
            self.restore()
        return runs

    @staticmethod
    def alternatives(backend: Backend, case: Case) -> list[dict[str, Any]]:
        return [{"layout": "nhwc"}] if "torch_model" in vars(type(backend)) else []


def _drawn(wanted: Input, seed: int) -> Array:
    values = wanted._replace(dtype=DRAWN_AS.get(wanted.dtype, wanted.dtype)).values(seed)
    return (values.astype(str) if wanted.dtype == "object" else values).astype(wanted.dtype)


def _onnx_outputs(value: Any) -> Iterator[tuple[Array, str]]:
    """Beside tensors, an output may be a sequence of them, or a map of scores for each row."""
    if isinstance(value, Mapping):
        value = np.array([value[key] for key in sorted(value)], "float32")
    if isinstance(value, list | tuple):
        yield from (found for item in value for found in _onnx_outputs(item))
    elif value is not None:
        array = np.array(value.numpy() if hasattr(value, "numpy") else value)
        array = array.astype(str) if array.dtype == object else array
        yield array, array.dtype.name if array.dtype.kind in "biuf" else ""
