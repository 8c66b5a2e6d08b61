"""What an expression sees: the framework's names, its inputs, and what the set-up made."""

import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from xbench.backends import blas
from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.harness import system
from xbench.ops.values import Array
from xbench.protocol.inputs import Input
from xbench.protocol.work import ExpressionWork, names_in
from xbench.workloads.expression import code
from xbench.workloads.expression.results import Reader, leaves
from xbench.workloads.nested import KeyPath, Node, walk

FINGERPRINT = 16  # values of each tensor that the set-up made


class Scope:
    """It is also the TensorAccess for a snapshot of its values."""

    def __init__(self, backend: Backend, work: ExpressionWork, seed: int) -> None:
        self._backend, self._row, self._code, self._seed = backend, work.row, work.code, seed
        self.dtypes = [each.dtype for each in work.row.inputs]
        if work.row.dtype:
            self.dtypes.append(work.row.dtype)
        backend.require(*self.dtypes)
        backend.prepare(seed, self.dtypes)
        self.reader = Reader(backend)
        self._given = self._usual_names() | {x.name: self._uploaded(x) for x in work.row.inputs}
        self.names = dict(self._given)
        self._run_setup()

    def _usual_names(self) -> dict[str, Any]:
        """A backend's own file lends its names too, so that the code can call its kernel."""
        backend, row = self._backend, self._row
        file = sys.modules[type(backend).__module__]
        own = {} if file.__name__.startswith("xbench.") else vars(file)
        names = {name: value for name, value in own.items() if not name.startswith("_")}
        names |= {"np": np, "device": backend.settings.device, "dtype": row.dtype}
        names |= backend.names(row.dtype or "float32")
        return {"__name__": "__setup__", **names, **dict(row.lets)}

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

    def _run_setup(self) -> None:
        backend = self._backend
        if backend.nhwc and not any(len(x.shape) in backend.nhwc_ranks for x in self._row.inputs):
            backend.notes.append("no --input is an image, so layout=nhwc changes nothing")
        blas.set_threads(backend.settings.threads)  # any code may use NumPy
        random.seed(self._seed)
        np.random.seed(self._seed)
        with backend.on_device():
            code.run_setup(self._code.setup, self.names)
        backend.record_gradients(code.asks_for_gradients(self._code.text, self._code.setup))

    def nodes(self) -> list[Node]:
        """Its inputs and what the set-up made, with all that their containers hold."""
        own = {x.name: self.names[x.name] for x in self._row.inputs} | self._made()
        return [node for node in walk(own, once=True) if node.path]

    def copy(self, value: Any) -> Array | None:
        is_tensor = self.reader.is_tensor(value) or isinstance(value, np.ndarray)
        return self.reader.array(value) if is_tensor else None

    def holds(self, tensor: Tensor, copy: Array) -> bool:
        now = self.reader.array(tensor)
        return now is None or same(now, copy)

    def put(self, path: KeyPath, tensor: Tensor, copy: Array) -> None:
        """In the tensor's own memory if it can be, as the set-up may hold views of it."""
        name, *deeper = path
        spec = replace(self.reader.spec(name, tensor), shape=copy.shape)
        same_shape = getattr(tensor, "shape", copy.shape) == copy.shape
        if isinstance(tensor, np.ndarray) and same_shape:
            tensor[...] = copy
        elif same_shape and self._backend.overwrite(tensor, copy, spec):
            self._backend.sync(tensor)
        elif not deeper:
            self.names[name] = self._backend.upload(copy, spec)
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
        made, named = self._made(), names_in(self._code.text)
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


def same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and one.tobytes() == other.tobytes()
