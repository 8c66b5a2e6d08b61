"""Run a model, and write down each operator that it calls, with the time that it takes."""

from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch.nn.modules import module as hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from xbench.importers.torch.model import Model, answer, load, tensors
from xbench.worker.timer import now_ns

PASSES = range(3, 10)  # how many are timed: the fewest, and the most within SECONDS
SECONDS = 1.5
SPELT_OUT = ("einsum", "tensordot")  # recorded as the matrix products that torch makes of them
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class Timer(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notes when each operator starts and ends.

    Under inference_mode it sees linear, attention and layer_norm whole.
    """

    supports_higher_order_operators = True  # torch.cond and its like

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operators: list[Any] = []
        self._instants: list[int] = []

    def run(self, model: Model, traced: bool = True) -> list[float]:
        """Makes one forward pass, and returns its intervals. Untraced, there is only one."""
        args, kwargs = model.fresh_arguments()
        # torch's fused path would make each attention or encoder layer one opaque operator.
        torch.backends.mha.set_fastpath_enabled(not traced)
        with self if traced else nullcontext():
            self._instants.append(now_ns())
            model.call(*args, **kwargs)
            _synchronize()
            self._instants.append(now_ns())
        return self.intervals()

    def intervals(self) -> list[float]:
        """In ms: the gap before the first operator, that operator, the next gap, and so on."""
        return [(after - before) / 1e6 for before, after in pairwise(self._instants)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _name(func) == "cond":
            condition, if_true, if_false, operands = args
            branch = if_true if condition else if_false
            with self:
                return branch(*operands)
        if _name(func) in SPELT_OUT:
            with self:
                return func.decompose(*args, **kwargs or {})
        return self.call(func, args, kwargs or {})

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        start = now_ns()
        result = func(*args, **kwargs)
        _synchronize()
        self._instants += [start, now_ns()]
        self.operators.append(func)
        return result


class Recorder(Timer):  # type: ignore[no-untyped-call]
    """Makes one pass, in which it also describes each call and notes the module that made it."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.calls: dict[int, dict[str, Any]] = {}  # those that do work, by place in `operators`
        paths = {id(module): path for path, module in model.module.named_modules()}
        stored = (*model.module.parameters(), *model.module.buffers())
        self._weights = {_memory(x) for x in stored if not torch.nn.parameter.is_lazy(x)}
        self._stack = [""]

        def enter(module: torch.nn.Module, *_: Any) -> None:
            self._stack.append(paths.get(id(module), self._stack[-1]))

        def leave(*_: Any) -> None:
            self._stack.pop()

        with (
            hooks.register_module_forward_pre_hook(enter),
            hooks.register_module_forward_hook(leave, always_call=True),
        ):
            self.run(model)

    def shapes(self) -> list[Any]:
        """What two passes share if they do the same work."""
        return [(call["op"], call["inputs"], call["outputs"]) for call in self.calls.values()]

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        declared = func._schema.arguments if hasattr(func, "_schema") else []
        given = {argument.name: argument.default_value for argument in declared}
        given |= dict(zip(given, args, strict=False)) | kwargs
        inputs = tensors(given)
        # The modules that a plain function calls are known only as their weights turn up.
        self._weights |= {_memory(x) for x in inputs if isinstance(x, torch.nn.Parameter)}
        described = list(map(self._described, inputs))
        result = super().call(func, args, kwargs)
        if _does_work(func, inputs, tensors(result)):
            self.calls[len(self.operators) - 1] = {
                "module": self._stack[-1],
                "op": _name(func),
                "inputs": described,
                "outputs": list(map(self._described, tensors(result))),
                "arguments": tree_map_only(torch.Tensor, lambda _: True, given),
            }
        return result

    def _described(self, value: torch.Tensor) -> dict[str, Any]:
        dense = value.layout == torch.strided and not value.is_nested
        order = CHANNELS_LAST.get(value.dim()) if dense and not value.is_contiguous() else None
        return {
            "shape": list(value.shape) if dense else [],
            "dtype": str(value.dtype if dense else value.layout).removeprefix("torch."),
            "weight": dense and _memory(value) in self._weights,
            "channels_last": bool(order and value.is_contiguous(memory_format=order)),
            "transposed": dense and value.dim() > 1 and value.stride(-2) == 1 < value.stride(-1),
        }


def _name(func: Any) -> str:
    name: str = getattr(func, "overloadpacket", func).__name__
    return name if func.namespace in ("aten", "higher_order") else f"{func.namespace}::{name}"


def _does_work(func: Any, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> bool:
    """Views and allocations do none."""
    if func.namespace != "aten":
        return True
    if _name(func).startswith(("empty", "new_empty")):
        return False
    if torch.Tag.data_dependent_output in func.tags:  # such as allclose, which returns a bool
        return any(x.numel() > 1 for x in inputs)
    writes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
    read = set(map(_memory, inputs))
    return writes or any(x.numel() and _memory(x) not in read for x in outputs)


def _memory(tensor: torch.Tensor) -> int:
    """The same for a tensor and its views."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _synchronize() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


@torch.inference_mode()
def _passes(model: Model) -> dict[str, Any]:
    # A first call may build tables that later ones reuse, so the layers are a later call's. But
    # if later calls differ too, as when the model keeps a growing cache, they are the first's.
    first, second = Recorder(model), Recorder(model)
    is_steady = second.shapes() == first.shapes() or second.shapes() == Recorder(model).shapes()
    recorder = second if is_steady else first
    whole: list[float] = []
    passes = []
    deadline = now_ns() + SECONDS * 1e9
    while len(whole) < PASSES.start or (len(whole) < PASSES.stop and now_ns() < deadline):
        whole += Timer().run(model, traced=False)
        intervals = (timer := Timer()).run(model)
        if timer.operators == recorder.operators:
            passes.append(intervals)
    # Another program only ever adds time, so each interval's least is the truest.
    least = [min(each) for each in zip(*passes or [recorder.intervals()], strict=True)]
    gaps, times = least[::2], least[1::2]
    # Both overstate the time outside the operators: the gaps by the cost of tracing, and the
    # difference by whatever disturbed the fastest whole pass.
    outside = min(sum(gaps), max(0, min(whole) - sum(times)))
    return {
        "calls": [call | {"ms": times[at]} for at, call in recorder.calls.items()],
        "between_ms": outside + sum(ms for at, ms in enumerate(times) if at not in recorder.calls),
        "model_ms": min(whole) if is_steady else None,
    }


def record(model: Model, batch: int | None, dims: dict[str, int]) -> dict[str, Any]:
    notices = model.resize(batch, dims)
    model.set_training(False)
    return _passes(model) | {"notices": notices, "axes": model.axes()}


def main(request: dict[str, Any]) -> dict[str, Any]:
    """A request holds the file's `path`, its `function`, `batch`, `dims` and `threads`."""
    torch.set_num_threads(request["threads"])
    model = load(request["path"], request["function"])
    if hasattr(torch.compiler, "set_stance"):  # from torch 2.6. Compiled code hides its operators
        torch.compiler.set_stance("force_eager")
    return record(model, request["batch"], request["dims"])


if __name__ == "__main__":
    answer(main)
