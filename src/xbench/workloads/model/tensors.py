"""The tensors that a torch model, its inputs or its result hold, wherever those keep them."""

from collections.abc import Iterator, Mapping
from functools import partial
from gc import get_referents
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from xbench.harness.users_code import is_users
from xbench.ops.values import Array
from xbench.workloads.nested import KeyPath, Node, Parts, Snapshot, data_parts, walk

# The walk enters no object of these packages, unless it is a torch.nn.Module.
OPAQUE_PACKAGES = ("torch", "logging", "threading")


def reachable(root: Any) -> Iterator[Node]:
    """Every value, also in closures and plain attributes."""
    return walk(root, _parts, once=True)


def _parts(value: Any) -> Parts:
    match value:
        case torch.Tensor() | type() | ModuleType():
            return None
        case Mapping() | list() | tuple():
            return data_parts(value)
        case torch.jit.ScriptModule():
            return [*value.named_parameters(), *value.named_buffers()]
        case FunctionType():
            held = [*get_referents(*value.__closure__ or ()), value.__defaults__]
            return [*enumerate(held), *_globals_named_by(value)]
        case MethodType():
            return [("", value.__self__)]
        case partial():
            return enumerate((value.func, value.args, value.keywords))
    is_opaque = type(value).__module__.partition(".")[0] in OPAQUE_PACKAGES
    if isinstance(value, torch.nn.Module) or (hasattr(value, "__dict__") and not is_opaque):
        return [("", vars(value))]
    return data_parts(value)


def _globals_named_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Only for the user's own function: `net`, and also `lib.net` where lib is their module."""
    if not is_users(function.__code__.co_filename):
        return
    names = function.__code__.co_names
    for name in names:
        value = function.__globals__.get(name)
        yield name, value
        if isinstance(value, ModuleType) and is_users(vars(value).get("__file__") or ""):
            for attribute in names:
                yield f"{name}.{attribute}", vars(value).get(attribute)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [node.value for node in reachable(value) if isinstance(node.value, torch.Tensor)]


def is_dense(value: Any) -> bool:
    """A tensor whose values lie plainly in its own memory."""
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return plain and not (value.is_quantized or value.is_meta or value.is_nested)


def dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_array(tensor: torch.Tensor) -> Array:
    """It may share the tensor's memory. The floats that NumPy lacks are widened."""
    x = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    numpy_lacks_it = x.dtype == torch.bfloat16 or (x.is_floating_point() and x.element_size() == 1)
    array: Array = (x.float() if numpy_lacks_it else x).numpy(force=True)
    return array


def arrays_in(value: Any) -> list[tuple[Array, str]]:
    """A copy of each tensor, with its dtype. A complex number is a pair, as in an export."""
    tensors = [x.resolve_conj() for x in tensors_in(value)]
    reals = [torch.view_as_real(x) if x.is_complex() else x for x in tensors]
    return [(as_array(x).copy(), dtype_of(x)) for x in reals]


def snapshot(root: Any) -> Snapshot:
    return Snapshot(reachable(root), _Access())


class _Access:
    def copy(self, value: Any) -> torch.Tensor | None:
        """No call changes a parameter."""
        is_watched = is_dense(value) and not isinstance(value, torch.nn.Parameter)
        return value.detach().clone() if is_watched else None

    def holds(self, tensor: torch.Tensor, copy: torch.Tensor) -> bool:
        return tensor.shape != copy.shape or torch.allclose(tensor, copy, 0, 0, equal_nan=True)

    def put(self, path: KeyPath, tensor: torch.Tensor, copy: torch.Tensor) -> None:
        tensor.data.copy_(copy)
