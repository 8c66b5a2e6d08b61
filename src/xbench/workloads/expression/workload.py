"""Run the set-up, and close the traps of a hand-written loop around the code."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.ops.case import Case
from xbench.ops.values import Array
from xbench.worker import system
from xbench.worker.protocol import Calibration, Start
from xbench.worker.timer import Run, now_ns
from xbench.workloads.compared import ComparedWorkload
from xbench.workloads.expression import code
from xbench.workloads.expression.results import Reader, leaves
from xbench.workloads.inputs import Input
from xbench.workloads.outputs import Outputs

FINGERPRINT = 16  # values of each tensor that the set-up made


class Expression:
    """Its case has `let` and `inputs`, and each column adds its `code` and `setup`."""

    bandwidth_bound: ClassVar[bool] = False
    shares_process: ClassVar[bool] = False  # a set-up may change anything in its process

    def written(self, case: Case) -> dict[str, Any]:
        lets = {name: _written(value) for name, value in case.let}
        return lets | {name: case.params[name] for name in ("input", "dtype") if case.params[name]}

    def display(self, case: Case) -> dict[str, Any]:
        names = [name for name, _ in case.let]
        return {
            "family": "expression",
            "name": "expr",
            "shape": "",
            "beside": names,
            "bare": ["input", "dtype"],
            "naming": names,
            "unit": "run of the code",
            "check": "baseline" if case.check else "none",
        }

    def undefined(self, case: Case) -> str | None:
        return None

    def bytes(self, case: Case) -> int:
        return sum(Input(*fields).spec.bytes for fields in case.inputs)

    def work(self, case: Case) -> tuple[int, int, int]:
        return 0, 0, 0

    def shrinking_options(self, case: Case, memory: bool) -> str:
        return "a smaller --input or --setup"


def _written(value: Any) -> int | str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return value if isinstance(value, int) else str(value)


class ExpressionWorkload(ComparedWorkload):
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        super().__init__(backend, case, seed)
        self.began_ns = now_ns()
        self._inputs = [Input(*fields) for fields in case.inputs]
        self._setup = case.params.get("setup", "")
        self._dtypes = [each.dtype for each in self._inputs] + [case.dtype] * bool(case.dtype)
        backend.require(*self._dtypes)
        backend.prepare(seed, self._dtypes)
        self._scope = self._names()
        self._reader = Reader(backend)
        self._scope |= {each.name: self._uploaded(each) for each in self._inputs}
        self._given = dict(self._scope)
        self._run_setup()
        self._run = backend.expression(code.as_function(case.code, self._scope), self._scope)
        self.bytes = sum(each.spec.bytes for each in self._inputs)
        self._changed: list[str] = []

    def make_run(self, layers: int) -> Run:
        return self._run

    def _names(self) -> dict[str, Any]:
        """A backend's own file lends its names too, so that the code can call its kernel."""
        file = sys.modules[type(self.backend).__module__]
        own = {} if file.__name__.startswith("xbench.") else vars(file)
        names = {name: value for name, value in own.items() if not name.startswith("_")}
        names |= {"np": np, "device": self.backend.settings.device, "dtype": self.case.dtype}
        names |= self.backend.names(self.case.dtype or "float32")
        lets = {name: tuple(x) if isinstance(x, list) else x for name, x in self.case.let}
        return {"__name__": "__setup__", **names, **lets}

    def _uploaded(self, wanted: Input) -> Tensor:
        spec = replace(wanted.spec, image=len(wanted.shape) in self.backend.nhwc_ranks)
        system.shift_heap(spec.bytes)
        tensor = self.backend.upload(wanted.values(self.seed), spec)
        self.backend.sync(tensor)
        if (dtype := self.backend.dtype(tensor)) != spec.dtype:
            raise Unsupported(f"{self.backend.framework} would turn {spec.dtype} into {dtype}")
        if self._reader.spec(spec.name, tensor, spec.shape).shape != spec.shape:
            raise Unsupported("layout=nhwc would reorder the axes; transpose in --setup instead")
        return tensor

    def _run_setup(self) -> None:
        backend, notes = self.backend, self.backend.notes
        if backend.nhwc and not any(len(x.shape) in backend.nhwc_ranks for x in self._inputs):
            notes.append("no --input is an image, so layout=nhwc changes nothing")
        random.seed(self.seed)
        np.random.seed(self.seed)
        before = backend.in_effect()
        code.run_setup(self._setup, self._scope)
        for name, value in backend.in_effect().items():
            notes += [f"the set-up changed {name} to {value}"] * (value != before[name])
        backend.record_gradients(code.asks_for_gradients(self.case.code, self._setup))

    # What the code does to its inputs.

    def _values(self, names: list[str] | None = None) -> dict[str, Array]:
        """Of the tensors that the scope names, from --input or from the set-up."""
        found = {
            name: self._reader.array(value)
            for name, value in self._scope.items()
            if self._reader.is_tensor(value) or isinstance(value, np.ndarray)
            if names is None or name in names
        }
        return {name: array for name, array in found.items() if array is not None}

    def _put(self, values: dict[str, Array]) -> None:
        """In the tensors' own memory if it can be, as the set-up may hold views of them."""
        for name, array in values.items():
            tensor = self._scope[name]
            spec = replace(self._reader.spec(name, tensor), shape=array.shape)
            same_shape = getattr(tensor, "shape", array.shape) == array.shape
            if isinstance(tensor, np.ndarray) and same_shape:
                tensor[...] = array
            elif not (same_shape and self.backend.overwrite(tensor, array, spec)):
                self._scope[name] = self.backend.upload(array, spec)
            if self._reader.is_tensor(tensor):
                self.backend.sync(self._scope[name])

    def _restoring(self, originals: dict[str, Array]) -> None:
        self._changed = list(originals)
        self.restore = (lambda: self._put(originals)) if originals else None

    def first_call(self, run: Run) -> tuple[int, Outputs]:
        before, set_up = self._values(), dict(self._fingerprints())
        self.sync = lambda result: self._reader.sync_for(result)(result)
        call_ns, result = self.call(run)
        self.sync, after = self._reader.sync_for(result), self._values()
        changed = [name for name in after if not _same(before.get(name, after[name]), after[name])]
        self._restoring({name: before[name] for name in changed})
        outputs = replace(self.outputs(result), set_up=set_up)
        outputs.is_view = not changed and self._is_view(result, outputs, before)
        if changed:
            self.backend.notes.append(
                f"it changes {', '.join(changed)}, which is put back before each run, untimed"
            )
        for leaf in filter(self._reader.is_foreign, leaves(result)):
            self.backend.notes.append(
                f"its result is from {type(leaf).__module__.partition('.')[0]}, so the time "
                "includes reading it as a NumPy array, to wait for it"
            )
        return call_ns, outputs

    def _is_view(self, result: Any, outputs: Outputs, originals: dict[str, Array]) -> bool:
        """A view follows what it looks at when that is overwritten."""
        if not (self.case.compared and outputs.arrays):
            return False
        tensors = dict(self._scope)
        for name, array in originals.items():
            with suppress(ValueError, RuntimeError):  # a read-only or a broadcast tensor
                self._put({name: (array == 0).astype(array.dtype)})
        follows = not any(map(_same, outputs.arrays, self.outputs(result).arrays))
        for name, array in originals.items():
            with suppress(ValueError, RuntimeError):
                self._put({name: array})
        self._scope |= tensors
        return follows or any(result is tensor for tensor in map(tensors.get, originals))

    def check(self, request: Start) -> Calibration:
        return replace(super().check(request), changed=self._changed)

    def runs(self, calibration: Calibration, cache_bytes: int) -> tuple[Run, Run]:
        if not self.restore:
            self._restoring(self._values(calibration.changed))
        result = self._run() if not self.restore else (self.restore(), self._run())[1]
        self.sync = self._reader.sync_for(result)
        self.sync(result)
        if self.restore:
            self.restore()
        return super().runs(calibration, cache_bytes)

    # What is held against the baseline.

    def outputs(self, result: Any) -> Outputs:
        """Code such as `x.sort()` returns nothing, and its outputs are the inputs it changes."""
        found = list(leaves([self._scope[n] for n in self._changed] if result is None else result))
        arrays = list(map(self._reader.array, found))
        unread = [type(x).__name__ for x, array in zip(found, arrays, strict=True) if array is None]
        if unread or not found:
            why = f"xbench cannot read a {unread[0]}" if unread else "it has no result"
            return Outputs([], [], [], unchecked=why)
        rounding = self._dtypes + ["float16"] * bool(self.backend.in_effect().get("tf32"))
        return Outputs(
            [array for array in arrays if array is not None],
            list(map(self._reader.dtype, found)),
            rounding + [self._reader.dtype(x) for _, x in self._made_by_setup()],
            input_elements=sum(each.spec.size for each in self._inputs),
        )

    def _made_by_setup(self) -> Iterator[tuple[str, Any]]:
        """The tensors and numbers that the code can reach, a module's parameters among them."""
        made = {
            name: value
            for name, value in self._scope.items()
            if value is not self._given.get(name) and not isinstance(value, ModuleType)
            if not name.startswith("__")
        }
        used = {name: made[name] for name in code.names_in(self.case.code) & made.keys()}
        for name, value in (made if any(map(callable, used.values())) else used).items():
            has_parameters = hasattr(value, "parameters") and not isinstance(value, type)
            held = list(value.parameters()) if has_parameters and callable(value) else value
            yield from ((name, leaf) for leaf in leaves(held))

    def _fingerprints(self) -> dict[str, list[float]]:
        prints: dict[str, list[float]] = {}
        for name, value in self._made_by_setup():
            if (array := self._reader.array(value)) is not None:
                spaced = array.reshape(-1)[:: max(1, array.size // FINGERPRINT)]
                prints.setdefault(name, []).extend(spaced.real.astype(float).tolist())
        return prints


def _same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and one.tobytes() == other.tobytes()
