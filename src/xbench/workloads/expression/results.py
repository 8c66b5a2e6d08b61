"""Whatever an expression returns: how to wait for it, and its values."""

import dataclasses
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from xbench.backends.base import Backend, Tensor
from xbench.ops.case import Spec
from xbench.ops.values import Array
from xbench.worker.timer import Sync

PYTHON_NUMBERS = (bool, int, float, complex)


def leaves(value: Any) -> Iterator[Any]:
    """What its tuples, lists, dicts and dataclasses hold. A list of numbers is one leaf."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]  # as JAX reorders the keys
    if isinstance(value, tuple | list) and not _holds_numbers(value):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def _holds_numbers(value: Any) -> bool:
    if not (isinstance(value, list) and value):
        return False
    return type(value[0]) is type(value[-1]) in PYTHON_NUMBERS or _holds_numbers(value[0])


class Reader:
    """Reads the backend's tensors, NumPy's arrays and Python's numbers alike."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._token = backend.upload(np.zeros(1, "float32"), Spec("token", (1,), "float32"))

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, type(self._token))

    def spec(self, name: str, tensor: Tensor, shape: tuple[int, ...] = ()) -> Spec:
        return Spec(name, tuple(getattr(tensor, "shape", shape)), self.dtype(tensor))

    def dtype(self, value: Any) -> str:
        """Empty for a Python number."""
        if self.is_tensor(value):
            return self._backend.dtype(value)
        return str(value.dtype) if isinstance(value, np.ndarray | np.generic) else ""

    def array(self, value: Any) -> Array | None:
        """A copy of its values, or None if it has none that can be read."""
        try:
            if self.is_tensor(value):
                array = np.array(self._backend.download(value, self.spec("result", value)))
            elif isinstance(value, Number | list) or hasattr(value, "__array__"):
                array = np.array(value)
            else:
                return None
        except (TypeError, ValueError, RuntimeError):  # such as a sparse tensor, or a ragged list
            return None
        return array if array.dtype.kind in "biufc" else None

    def is_foreign(self, value: Any) -> bool:
        """An array of another library, which may not have been computed yet."""
        known = self.is_tensor(value) or isinstance(value, np.ndarray | np.generic)
        return hasattr(type(value), "__array__") and not known

    def sync_for(self, result: Any) -> Sync:
        """The cheapest wait for every tensor of a result like this one."""
        sync, token, found = self._backend.sync, self._token, list(leaves(result))

        def each(result: Any) -> None:
            for tensor in result:
                sync(tensor)

        def nested(result: Any) -> None:
            sync(token)
            for leaf in leaves(result):
                if self.is_tensor(leaf):
                    sync(leaf)
                elif self.is_foreign(leaf):
                    np.asarray(leaf)

        if self.is_tensor(result):
            return sync
        if found and isinstance(result, tuple | list) and all(map(self.is_tensor, result)):
            return each
        if any(self.is_tensor(leaf) or self.is_foreign(leaf) for leaf in found):
            return nested
        return lambda _: sync(token)  # the code may have queued work that it does not return
