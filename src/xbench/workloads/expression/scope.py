"""What an expression sees: the framework's names, its inputs, and what the set-up made."""

import random
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.ops.case import Case
from xbench.ops.values import Array
from xbench.worker import system
from xbench.workloads.expression import code
from xbench.workloads.expression.results import Reader, leaves
from xbench.workloads.inputs import Input

FINGERPRINT = 16  # values of each tensor that the set-up made


class Scope:
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        self._backend, self._case, self._seed = backend, case, seed
        self.inputs = [Input(*fields) for fields in case.inputs]
        self.dtypes = [each.dtype for each in self.inputs] + [case.dtype] * bool(case.dtype)
        backend.require(*self.dtypes)
        backend.prepare(seed, self.dtypes)
        self.reader = Reader(backend)
        self._given = self._usual_names() | {x.name: self._uploaded(x) for x in self.inputs}
        self.names = dict(self._given)
        self._run_setup(case.params.get("setup", ""))

    def _usual_names(self) -> dict[str, Any]:
        """A backend's own file lends its names too, so that the code can call its kernel."""
        backend, case = self._backend, self._case
        file = sys.modules[type(backend).__module__]
        own = {} if file.__name__.startswith("xbench.") else vars(file)
        names = {name: value for name, value in own.items() if not name.startswith("_")}
        names |= {"np": np, "device": backend.settings.device, "dtype": case.dtype}
        names |= backend.names(case.dtype or "float32")
        lets = {name: tuple(x) if isinstance(x, list) else x for name, x in case.let}
        return {"__name__": "__setup__", **names, **lets}

    def _uploaded(self, wanted: Input) -> Tensor:
        backend = self._backend
        spec = replace(wanted.spec, image=len(wanted.shape) in backend.nhwc_ranks)
        system.shift_heap(spec.bytes)
        tensor = backend.upload(wanted.values(self._seed), spec)
        backend.sync(tensor)
        if (dtype := backend.dtype(tensor)) != spec.dtype:
            raise Unsupported(f"{backend.framework} would turn {spec.dtype} into {dtype}")
        if self.reader.spec(spec.name, tensor, spec.shape).shape != spec.shape:
            raise Unsupported("layout=nhwc would reorder the axes; transpose in --setup instead")
        return tensor

    def _run_setup(self, setup: str) -> None:
        backend, notes = self._backend, self._backend.notes
        if backend.nhwc and not any(len(x.shape) in backend.nhwc_ranks for x in self.inputs):
            notes.append("no --input is an image, so layout=nhwc changes nothing")
        random.seed(self._seed)
        np.random.seed(self._seed)
        before = backend.in_effect()
        code.run_setup(setup, self.names)
        for name, value in backend.in_effect().items():
            notes += [f"the set-up changed {name} to {value}"] * (value != before[name])
        backend.record_gradients(code.asks_for_gradients(self._case.code, setup))

    def values(self, only: list[str] | None = None) -> dict[str, Array]:
        """Copies of the tensors that it names, from --input or from the set-up."""
        found = {
            name: self.reader.array(value)
            for name, value in self.names.items()
            if self.reader.is_tensor(value) or isinstance(value, np.ndarray)
            if only is None or name in only
        }
        return {name: array for name, array in found.items() if array is not None}

    def put(self, values: Mapping[str, Array]) -> None:
        """In the tensors' own memory if it can be, as the set-up may hold views of them."""
        for name, array in values.items():
            tensor = self.names[name]
            spec = replace(self.reader.spec(name, tensor), shape=array.shape)
            same_shape = getattr(tensor, "shape", array.shape) == array.shape
            if isinstance(tensor, np.ndarray) and same_shape:
                tensor[...] = array
            elif not (same_shape and self._backend.overwrite(tensor, array, spec)):
                self.names[name] = self._backend.upload(array, spec)
            if self.reader.is_tensor(tensor):
                self._backend.sync(self.names[name])

    def _made(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.names.items()
            if value is not self._given.get(name) and not isinstance(value, ModuleType)
            if not name.startswith("__")
        }

    def unused(self) -> list[str]:
        """The set-up's names that the code cannot reach. A function may reach any of them."""
        made, named = self._made(), code.names_in(self._case.code)
        calls = any(callable(made[name]) for name in named & made.keys())
        return [] if calls else sorted(made.keys() - named)

    def made_by_setup(self) -> Iterator[tuple[str, Any]]:
        """Its tensors and numbers, a module's parameters among them."""
        for name, value in self._made().items():
            has_parameters = hasattr(value, "parameters") and not isinstance(value, type)
            held = list(value.parameters()) if has_parameters and callable(value) else value
            yield from ((name, leaf) for leaf in leaves(held))

    def fingerprints(self) -> dict[str, list[float]]:
        """A few values of each, which tell whether two set-ups drew the same numbers."""
        prints: dict[str, list[float]] = {}
        for name, value in self.made_by_setup():
            if (array := self.reader.array(value)) is not None:
                spaced = array.reshape(-1)[:: max(1, array.size // FINGERPRINT)]
                prints.setdefault(name, []).extend(spaced.real.astype(float).tolist())
        return prints
