"""Builds a model, and writes down each operator that it calls, with the time that it takes.

It is run by path under the interpreter that has torch, so it imports nothing of xbench.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch.nn.modules import module as hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

PASSES = range(3, 10)  # timed ones: the fewest, and the most within SECONDS
SECONDS = 1.5
# Python takes less than this to get from one operator to the next. More is work outside torch.
LONGEST_GAP_MS = 0.5
SPELT_OUT = ("einsum", "tensordot")  # as the matrix products that torch makes of them
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
RETURNS = (
    "It must return (module, inputs), where inputs is a tuple or a dict of forward's arguments"
)


class Misuse(Exception):
    """The file does not give xbench a model. The message says all."""


class Timer(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notes when each operator starts and ends.

    Under inference_mode it sees linear, attention and layer_norm whole.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operators: list[Any] = []
        self._instants: list[float] = []

    def run(self, forward: Callable[[], None]) -> None:
        with self:
            self._instants.append(perf_counter())
            forward()
            self._instants.append(perf_counter())

    def intervals(self) -> list[float]:
        """In seconds: the gap before the first operator, that operator, the next gap, and so on."""
        return [after - before for before, after in pairwise(self._instants)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in SPELT_OUT:
            with self:
                return func.decompose(*args, **kwargs or {})
        return self.call(func, args, kwargs or {})

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        start = perf_counter()
        result = func(*args, **kwargs)
        _synchronize()
        self._instants += [start, perf_counter()]
        self.operators.append(func)
        return result


class Recorder(Timer):  # type: ignore[no-untyped-call]
    """Also describes each call, and names it by the module that made it."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._stack = [""]
        self._weights = {_memory(tensor) for tensor in (*model.parameters(), *model.buffers())}

    def enter(self, module: torch.nn.Module, *_: Any) -> None:
        self._stack.append(self._paths.get(id(module), self._stack[-1]))

    def leave(self, *_: Any) -> None:
        self._stack.pop()

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        declared = func._schema.arguments
        given = {argument.name: argument.default_value for argument in declared}
        given |= dict(zip(given, args, strict=False)) | kwargs
        arguments = {name: self._described(value) for name, value in given.items()}
        read = {_memory(x) for x in tree_leaves(given) if isinstance(x, torch.Tensor)}
        result = super().call(func, args, kwargs)
        outputs = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        name = func.overloadpacket.__name__
        writes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        computes = writes or any(x.numel() and _memory(x) not in read for x in outputs)
        if func.namespace != "aten":
            name, computes = f"{func.namespace}::{name}", True
        if computes and not name.startswith(("empty", "new_empty")):
            self.calls.append(
                {
                    "position": len(self.operators) - 1,
                    "module": self._stack[-1],
                    "op": name,
                    "arguments": arguments,
                    "outputs": self._described(outputs),
                }
            )
        return result

    def _described(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._described(item) for item in value]
        if not isinstance(value, torch.Tensor):
            is_plain = isinstance(value, int | str | None) or (
                isinstance(value, float) and abs(value) < float("inf")
            )
            return value if is_plain else str(value)
        dense = value.layout == torch.strided and not value.is_nested
        order = CHANNELS_LAST.get(value.dim()) if dense and not value.is_contiguous() else None
        return {
            "shape": list(value.shape) if dense else [],
            "dtype": str(value.dtype if dense else value.layout).removeprefix("torch."),
            "weight": dense and _memory(value) in self._weights,
            "channels_last": bool(order and value.is_contiguous(memory_format=order)),
            "transposed": dense and value.dim() > 1 and value.stride(-2) == 1 < value.stride(-1),
        }


def _memory(tensor: torch.Tensor) -> int:
    """The same for a tensor and its views."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _synchronize() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def build(path: str, function: str) -> tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any]]:
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(path))
    spec = importlib.util.spec_from_file_location("xbench_model", path)
    assert spec and spec.loader
    file = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(file)
    if not callable(getattr(file, function, None)):
        raise Misuse(
            f"it has no function {function}(); add one, or name another as FILE:NAME. {RETURNS}"
        )
    built = getattr(file, function)()
    match built:
        case (torch.nn.Module() as model, Mapping() as named):
            return model, (), dict(named)
        case (torch.nn.Module() as model, tuple() | list() as inputs):
            return model, tuple(inputs), {}
        case (torch.nn.Module() as model, torch.Tensor() as tensor):
            return model, (tensor,), {}
    parts = ", ".join(type(x).__name__ for x in (built if isinstance(built, tuple) else [built]))
    raise Misuse(f"{function}() returned {parts}. {RETURNS}")


def at_batch(inputs: Any, batch: int) -> Any:
    """Each input that starts with the first one's batch, with its examples repeated or cut."""
    tensors = [x for x in tree_leaves(inputs) if isinstance(x, torch.Tensor) and x.dim()]
    if not tensors:
        raise Misuse("--batch needs an input that is a tensor")
    own = len(tensors[0])

    def resized(x: torch.Tensor) -> torch.Tensor:
        return x[torch.arange(batch) % own] if x.dim() and len(x) == own else x

    return tree_map_only(torch.Tensor, resized, inputs)


def record(model: torch.nn.Module, forward: Callable[[], None]) -> dict[str, Any]:
    forward()  # kernels are chosen and caches filled at the first call
    recorder = Recorder(model)
    with (
        hooks.register_module_forward_pre_hook(recorder.enter),
        hooks.register_module_forward_hook(recorder.leave, always_call=True),
    ):
        recorder.run(forward)
    whole: list[float] = []
    passes = []
    deadline = perf_counter() + SECONDS
    while len(whole) < PASSES.start or (len(whole) < PASSES.stop and perf_counter() < deadline):
        start = perf_counter()
        forward()
        whole.append(perf_counter() - start)
        timer = Timer()
        timer.run(forward)
        if timer.operators == recorder.operators:  # not so if the model branches at random
            passes.append(timer.intervals())
    # Another program only ever adds time, so each interval's least is the truest.
    least = [1e3 * min(each) for each in zip(*passes or [recorder.intervals()], strict=True)]
    gaps, times = least[::2], least[1::2]
    return {
        "calls": [call | {"ms": times[call.pop("position")]} for call in recorder.calls],
        "outside_ms": sum(gap for gap in gaps if gap > LONGEST_GAP_MS),
        "model_ms": 1e3 * median(whole),
    }


def main(request: dict[str, Any]) -> None:
    """A request names the file's `path`, its `function`, a `batch` or None, and the `threads`."""
    torch.set_num_threads(request["threads"])
    torch.manual_seed(0)
    model, args, kwargs = build(request["path"], request["function"])
    if request["batch"]:
        args, kwargs = at_batch((args, kwargs), request["batch"])
    model.eval()
    # Or torch's own attention and encoder layers would each be one opaque operator.
    torch.backends.mha.set_fastpath_enabled(False)

    def forward() -> None:
        model(*args, **kwargs)
        _synchronize()

    with torch.inference_mode():
        Path(request["output"]).write_text(json.dumps(record(model, forward)))


def _explained(error: BaseException, name: str) -> str:
    if isinstance(error, Misuse):
        return f"{name}: {error}"
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [
        frame
        for frame in trace.stack
        if frame.filename != __file__ and not frame.filename.startswith("<frozen")
    ]
    return f"{name} failed under {sys.executable}:\n{''.join(trace.format()).rstrip()}"


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    del sys.path[0]  # this folder, whose files must not hide the user's
    try:
        main(asked)
    except (Exception, SystemExit) as failure:
        message = _explained(failure, asked["name"])
        Path(asked["errors"]).write_text(message, encoding="utf-8", errors="replace")
    os._exit(0)  # a thread or a data loader that the file started must not keep xbench waiting
