"""Load the model that a user's file builds. It runs beside torch, in a process of its own."""

import copy
import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

RETURNS = (
    "It must return (model, inputs): a module or a function, and a tuple or a dict of its arguments"
)
OTHER_PYTHON = "\nName an interpreter that has it, as in -b torch:python=.venv/bin/python"
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Misuse(Exception):
    """The file does not give xbench a model. The message needs no traceback."""


@dataclass
class Model:
    call: Callable[..., Any]  # a module or a plain function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def module(self) -> torch.nn.Module:
        """For a plain function, an empty one."""
        return self.call if isinstance(self.call, torch.nn.Module) else torch.nn.Module()

    def set_training(self, training: bool) -> None:
        try:
            self.module.train(training)
        except NotImplementedError:  # an exported program keeps the mode that it was exported in
            for module in self.module.modules():
                module.training = training

    def inputs(self) -> dict[str, Any]:
        """Each argument by its name in the signature, or else as input0, input1 and so on."""
        names: list[str] = []
        with suppress(ValueError):  # a built-in function may have no signature
            declared = inspect.signature(getattr(self.call, "forward", self.call)).parameters
            names = [name for name, x in declared.items() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        names += [f"input{at}" for at in range(len(names), len(self.args))]
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def axes(self) -> list[str]:
        """The names that --dim takes: x:1 is axis 1 of the tensors in the argument x."""
        ranks = {name: [x.dim() for x in tensors(value)] for name, value in self.inputs().items()}
        return [f"{name}:{axis}" for name in ranks for axis in range(max(ranks[name], default=0))]

    def resize(self, batch: int | None, dims: Mapping[str, int]) -> list[str]:
        """Repeats or cuts the example inputs. Returns what to tell the user of the batch."""
        inputs = self.inputs()
        shapes = [(name, x.shape) for name in inputs for x in tensors(inputs[name]) if x.dim()]
        if batch and not shapes:
            raise Misuse("--batch needs an input that is a tensor")

        def resized(name: str, x: torch.Tensor) -> torch.Tensor:
            for axis, own in enumerate(x.shape):
                is_batch = axis == 0 and own == shapes[0][1][0]
                if size := dims.get(f"{name}:{axis}", batch if is_batch else None):
                    x = x[(slice(None),) * axis + (torch.arange(size) % own,)]
            return x

        for name, value in inputs.items():
            if batch or dims:
                inputs[name] = tree_map_only(torch.Tensor, partial(resized, name), value)
        self.args = tuple(inputs.values())[: len(self.args)]
        self.kwargs = {name: inputs[name] for name in self.kwargs}
        if not batch:
            return []
        first, (own, *_) = shapes[0]
        names = dict.fromkeys(name for name, shape in shapes if shape[0] == own)
        return [
            f"--batch sets axis 0 of {', '.join(names)}, which was {own}. If the batch is on "
            f"another axis, name that instead, as in --dim {first}:1=N."
        ]

    def fresh_arguments(self) -> Arguments:
        """A copy for one call, as the model may change its arguments: a key-value cache grows."""
        arguments = (self.args, self.kwargs)
        copies = {id(x): x.detach().clone() for x in tensors(arguments)}
        try:
            return copy.deepcopy(arguments, copies)
        except (TypeError, RuntimeError):  # such as an open file
            return arguments


def tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def load(path: str, function: str = "build") -> Model:
    """Runs the file, with its folder on sys.path, and calls its function."""
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(path))
    spec = importlib.util.spec_from_file_location("xbench_model", path)
    assert spec and spec.loader
    file = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    torch.manual_seed(0)
    spec.loader.exec_module(file)
    if not callable(getattr(file, function, None)):
        raise Misuse(
            f"it has no function {function}(); add one, or name another as FILE:NAME. {RETURNS}"
        )
    built = getattr(file, function)()
    match built:
        case (call, Mapping() as named) if callable(call):
            return Model(call, (), dict(named))
        case (call, tuple() | list() as inputs) if callable(call):
            return Model(call, tuple(inputs), {})
        case (call, torch.Tensor() as tensor) if callable(call):
            return Model(call, (tensor,), {})
    parts = ", ".join(type(x).__name__ for x in (built if isinstance(built, tuple) else [built]))
    raise Misuse(f"{function}() returned {parts}. {RETURNS}")


def explained(error: BaseException, name: str) -> str:
    """The message for an error in the user's file: its traceback, without xbench's own frames."""
    if isinstance(error, Misuse):
        return f"{name}: {error}"
    ours = (sys.modules["xbench"].__path__[0] + os.sep, "<frozen")
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(ours)]
    text = f"{name} failed under {sys.executable}:\n{''.join(trace.format()).rstrip()}"
    return text + OTHER_PYTHON * isinstance(error, ModuleNotFoundError)


def answer(main: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Serves the request that capture.py started this process with."""
    asked = json.loads(sys.argv[-1])
    try:
        Path(asked["folder"], "output").write_text(
            json.dumps(main(asked), default=str, skipkeys=True)
        )
    except (Exception, SystemExit) as failure:
        message = explained(failure, asked["name"])
        Path(asked["folder"], "errors").write_text(message, encoding="utf-8", errors="replace")
    os._exit(0)  # a thread or a data loader that the file started must not keep xbench waiting
