"""One walk over nested values: to name their tensors, wait for them, and undo changes to them."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from functools import partial
from operator import is_
from typing import Any, NamedTuple, Protocol

KeyPath = tuple[Any, ...]  # the keys that lead to a value
Parts = Iterable[tuple[Any, Any]] | None  # a container's keys and values; None for a leaf
Undo = Callable[[], object]

SCALARS = {bool, int, float, complex, str}
MOST_DEPTH = 64  # a list may hold itself


class Node(NamedTuple):
    path: KeyPath
    value: Any
    is_leaf: bool


def dotted(path: KeyPath) -> str:
    """Such as b.past.0. The empty key, which leads from an object to its attributes, is skipped."""
    return ".".join(str(key) for key in path if key != "")


def data_parts(value: Any) -> Parts:
    """The parts of a tuple, list, dict, dataclass or JAX pytree. A list of scalars is a leaf."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list) and value and set(map(type, value)) <= SCALARS:
        return None
    if isinstance(value, tuple | list):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if jax := sys.modules.get("jax"):
        children = jax.tree_util.tree_leaves(value, is_leaf=lambda child: child is not value)
        if children and children[0] is not value:
            return enumerate(children)
    return None


def walk(
    root: Any, parts_of: Callable[[Any], Parts] = data_parts, *, once: bool = False
) -> Iterator[Node]:
    """Parents come before their children. With `once`, a shared container is entered only once."""
    entered: dict[int, Any] = {}
    waiting: list[tuple[KeyPath, Any]] = [((), root)]
    while waiting:
        path, value = waiting.pop()
        if once and id(value) in entered:
            continue
        parts = parts_of(value) if len(path) < MOST_DEPTH else None
        yield Node(path, value, is_leaf=parts is None)
        if parts is not None:
            entered[id(value)] = value
            waiting += reversed([((*path, key), part) for key, part in parts])


def leaves(root: Any, parts_of: Callable[[Any], Parts]) -> list[Any]:
    """In order, and without None."""
    return [node.value for node in walk(root, parts_of) if node.is_leaf and node.value is not None]


def is_lazy(result: Any) -> bool:
    """Whether it is or holds a generator, a map or another iterator, whose work is yet to come."""
    return any(isinstance(node.value, Iterator) for node in walk(result))


def drained(result: Any) -> Any:
    """The result with each iterator run to its end. Its containers become lists and dicts."""
    if isinstance(result, Iterator):
        return [drained(item) for item in result]
    if hasattr(result, "shape") or (parts := data_parts(result)) is None:
        return result
    if isinstance(result, Mapping):
        return {key: drained(part) for key, part in parts}
    return [drained(part) for _, part in parts]


class TensorAccess(Protocol):
    """How a snapshot reads and writes one framework's tensors."""

    def copy(self, value: Any) -> Any:
        """None for a value that is no tensor, or one that need not be watched."""

    def holds(self, tensor: Any, copy: Any) -> bool: ...

    def put(self, path: KeyPath, tensor: Any, copy: Any) -> None: ...


class Snapshot:
    """The contents of some containers and tensors."""

    def __init__(self, nodes: Iterable[Node], access: TensorAccess) -> None:
        self._access = access
        self._saved: list[tuple[KeyPath, Any, Any]] = []  # each value's path, itself and a copy
        for path, value, _ in nodes:
            if isinstance(value, dict):
                self._saved.append((path, value, dict(value)))
            elif isinstance(value, set):
                self._saved.append((path, value, set(value)))
            elif isinstance(value, MutableSequence):
                self._saved.append((path, value, list(value)))
            elif (copy := access.copy(value)) is not None:
                self._saved.append((path, value, copy))

    def changes(self) -> Iterator[tuple[KeyPath, Undo]]:
        """The path of each change since, with a function that undoes it."""
        for path, now, then in self._saved:
            if isinstance(now, dict):
                for key in then | now:
                    if key not in then:
                        yield (*path, key), partial(now.pop, key, None)
                    elif key not in now or now[key] is not then[key]:
                        yield (*path, key), partial(now.__setitem__, key, then[key])
            elif isinstance(now, set):
                if now != then:
                    yield path, partial(_refill, now, then)
            elif isinstance(now, MutableSequence):
                if len(now) != len(then) or not all(map(is_, now, then)):
                    yield path, partial(_refill, now, then)
            elif not self._access.holds(now, then):
                yield path, partial(self._access.put, path, now, then)


def _refill(container: set[Any] | MutableSequence[Any], items: Iterable[Any]) -> None:
    container.clear()
    if isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)
