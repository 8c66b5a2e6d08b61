"""What a torch model holds, and how to undo what a call does to it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from gc import get_referents
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

NOT_THE_MODELS = ("torch", "logging", "threading")  # but for modules, their objects are skipped


def reachable(root: Any) -> dict[str, Any]:
    """Every tensor and container by its path, in order, also in closures and plain attributes."""
    found: dict[str, Any] = {}
    entered, waiting = set(), [("", root)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, torch.Tensor):
            found[path] = value
        elif id(value) not in entered and (parts := _parts(value)) is not None:
            entered.add(id(value))
            found[path] = value
            waiting += reversed([(f"{path}/{key}", part) for key, part in parts])
    return found


def _parts(value: Any) -> Iterable[tuple[Any, Any]] | None:
    match value:
        case Mapping():
            return value.items()
        case list() | tuple():
            return enumerate(value)
        case torch.jit.ScriptModule():
            return [*value.named_parameters(), *value.named_buffers()]
        case FunctionType():
            names = value.__code__.co_names if value.__module__ == "xbench_model" else ()
            held = [*get_referents(*value.__closure__ or ()), value.__defaults__]
            return [*enumerate(held), *((name, value.__globals__.get(name)) for name in names)]
        case MethodType():
            return [("", value.__self__)]
        case partial():
            return enumerate((value.func, value.args, value.keywords))
        case type() | ModuleType():
            return None
    is_own = type(value).__module__.partition(".")[0] not in NOT_THE_MODELS
    if hasattr(value, "__dict__") and (is_own or isinstance(value, torch.nn.Module)):
        return [("", vars(value))]
    return None


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [x for x in reachable(value).values() if isinstance(x, torch.Tensor)]


def is_dense(value: Any) -> bool:
    """A tensor whose values lie plainly in its own memory."""
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return plain and not (value.is_quantized or value.is_meta or value.is_nested)


class Snapshot:
    """The contents of all that is reachable, but for parameters, which no call changes."""

    def __init__(self, root: Any) -> None:
        self._saved: dict[str, tuple[Any, Any]] = {}
        for path, value in reachable(root).items():
            if isinstance(value, dict | list):
                self._saved[path] = value, dict(value) if isinstance(value, dict) else list(value)
            elif is_dense(value) and not isinstance(value, torch.nn.Parameter):
                self._saved[path] = value, value.detach().clone()

    def changes(self) -> Iterator[tuple[str, Callable[[], object]]]:
        """The path of each change since, with a function that undoes it."""
        for path, (now, then) in self._saved.items():
            if isinstance(now, dict):
                for key in then | now:
                    if key not in then:
                        yield f"{path}/{key}", partial(now.pop, key, None)
                    elif key not in now or now[key] is not then[key]:
                        yield f"{path}/{key}", partial(now.__setitem__, key, then[key])
            elif isinstance(now, list):
                if list(map(id, now)) != list(map(id, then)):
                    yield path, partial(now.__setitem__, slice(None), then)
            elif now.shape == then.shape and not torch.allclose(now, then, 0, 0, equal_nan=True):
                yield path, partial(now.data.copy_, then)
