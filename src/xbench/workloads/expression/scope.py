"""What an expression sees: the framework's names, its inputs, and what the set-up made."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
    """The code's global names. A scope is also the TensorAccess for a snapshot of its values."""

    def __init__(self, backend: Backend, work: ExpressionWork, seed: int) -> None:
        self._backend, self._seed = backend, seed
        self._row, self._code = work.row, work.code
        self.dtypes = [x.dtype for x in work.row.inputs]
        if work.row.dtype:
            self.dtypes.append(work.row.dtype)
        backend.require(*self.dtypes)
        backend.prepare(seed, self.dtypes)
        self.reader = Reader(backend)
        self.names = self._usual_names() | {x.name: self._uploaded(x) for x in work.row.inputs}
        self._before_setup = dict(self.names)
        self._run_setup()

    def _usual_names(self) -> dict[str, Any]:
        """A backend's own file lends its names too, so that the code can call its kernel."""
        backend, row = self._backend, self._row
        module = sys.modules[type(backend).__module__]
        names = {}
        if not module.__name__.startswith("xbench."):
            names = {name: x for name, x in vars(module).items() if not name.startswith("_")}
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
        inputs = {x.name: self.names[x.name] for x in self._row.inputs}
        return [node for node in walk(inputs | self._setup_names(), once=True) if node.path]

    def copies(self) -> list[tuple[Node, Array]]:
        """Each of its tensors, with a copy of the values."""
        pairs = [(node, self.copy(node.value)) for node in self.nodes()]
        return [(node, copy) for node, copy in pairs if copy is not None]

    @contextmanager
    def tensors_changed(self, change: Callable[[Array, str], Array]) -> Iterator[bool]:
        """Gives each tensor new values for a while. `change` takes the old values and the dtype.

        Yields whether any name had to be bound to a new tensor.
        """
        names_before = dict(self.names)
        copies = self.copies()

        def put_all(change: Callable[[Array, str], Array]) -> None:
            for node, copy in copies:
                with suppress(ValueError, RuntimeError, TypeError):  # read-only, or a broadcast
                    self.put(node.path, node.value, change(copy, self.reader.dtype(node.value)))

        put_all(change)
        try:
            yield any(self.names[name] is not value for name, value in names_before.items())
        finally:
            put_all(lambda array, _: array)
            self.names |= names_before

    def copy(self, value: Any) -> Array | None:
        is_tensor = self.reader.is_tensor(value) or isinstance(value, np.ndarray)
        return self.reader.array(value) if is_tensor else None

    def holds(self, tensor: Tensor, copy: Array) -> bool:
        now = self.reader.array(tensor)
        return now is None or same(now, copy)

    def put(self, path: KeyPath, tensor: Tensor, copy: Array) -> None:
        """Writes to the tensor's own memory if it can, as the set-up may hold views of it."""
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

    def _setup_names(self) -> dict[str, Any]:
        """What the set-up defined, but for its imports."""
        return {
            name: value
            for name, value in self.names.items()
            if value is not self._before_setup.get(name)
            and not isinstance(value, ModuleType)
            and not name.startswith("__")
        }

    def unused(self) -> list[str]:
        """The set-up's names that the code cannot reach. A function may reach any of them."""
        defined = self._setup_names()
        used = names_in(self._code.text) & defined.keys()
        if any(callable(defined[name]) for name in used):
            return []
        return sorted(defined.keys() - used)

    def setup_values(self) -> Iterator[tuple[str, Any]]:
        """The set-up's tensors and numbers, a module's parameters among them."""
        for name, value in self._setup_names().items():
            if callable(value) and hasattr(value, "parameters") and not isinstance(value, type):
                value = list(value.parameters())
            for leaf in leaves(value):
                yield name, leaf

    def fingerprints(self) -> dict[str, list[float]]:
        """A few values under each name, which tell whether two set-ups drew the same numbers."""
        samples: dict[str, list[float]] = {}
        for name, value in self.setup_values():
            if (array := self.reader.array(value)) is not None:
                spaced = array.reshape(-1)[:: max(1, array.size // FINGERPRINT)]
                samples.setdefault(name, []).extend(spaced.real.astype(float).tolist())
        return samples


def same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and one.tobytes() == other.tobytes()
