"""Whatever an expression returns: how to wait for it, and its values."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from xbench.backends.base import Backend, Tensor
from xbench.harness.timer import Sync
from xbench.ops.case import Spec
from xbench.ops.values import Array
from xbench.workloads import nested
from xbench.workloads.nested import Parts, data_parts


def leaves(result: Any) -> list[Any]:
    """Its tensors, numbers and other values, in the same order in every framework."""
    return nested.leaves(result, _parts)


def _parts(value: Any) -> Parts:
    if isinstance(value, Mapping):  # JAX sorts the keys
        return sorted(value.items(), key=lambda item: str(item[0]))
    return None if _is_table(value) else data_parts(value)


def _is_table(value: Any) -> bool:
    """Lists of lists of numbers count as one array."""
    if not (isinstance(value, list) and value):
        return False
    return (isinstance(value[0], Number) and data_parts(value) is None) or _is_table(value[0])


class Reader:
    """Reads the backend's tensors, NumPy's arrays and Python's numbers alike."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # A tensor to sync where a result has none.
        self.token = backend.upload(np.zeros(1, "float32"), Spec("token", (1,), "float32"))

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self._backend.tensor_type or type(self.token))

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

    def device(self, value: Any) -> str | None:
        if self.is_tensor(value):
            return self._backend.device_of(value)
        return "cpu" if isinstance(value, np.ndarray) else None

    def is_foreign(self, value: Any) -> bool:
        """An array of another library, which may not have been computed yet."""
        known = self.is_tensor(value) or isinstance(value, np.ndarray | np.generic)
        return hasattr(type(value), "__array__") and not known

    def sync_for(self, result: Any) -> Sync:
        """The cheapest wait for every tensor of a result like this one."""
        sync, token = self._backend.sync, self.token

        def each(result: Any) -> None:
            for tensor in result:
                sync(tensor)

        def each_leaf(result: Any) -> None:
            sync(token)
            for leaf in leaves(result):
                if self.is_tensor(leaf):
                    sync(leaf)
                elif self.is_foreign(leaf):
                    _wait_for(leaf)

        if self.is_tensor(result):
            return sync
        values = leaves(result)
        if values and isinstance(result, tuple | list) and all(map(self.is_tensor, result)):
            return each
        if any(self.is_tensor(value) or self.is_foreign(value) for value in values):
            return each_leaf
        return lambda _: sync(token)  # the code may have queued work that it does not return


def _wait_for(foreign: Any) -> None:
    if hasattr(foreign, "block_until_ready"):  # JAX's, which need not be numbers
        foreign.block_until_ready()
    else:
        np.asarray(foreign)
