"""Run a model, and write down each operator that it calls, with its share of the time."""

import json
from dataclasses import replace
from typing import Any

import torch
from torch.nn.modules import module as hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from xbench.harness.timer import timed
from xbench.protocol.calls import RecordedCall, Recording, TensorInfo, TorchCall
from xbench.workloads.model.model import CHANNELS_LAST, Model
from xbench.workloads.model.tensors import tensors_in
from xbench.workloads.nested import drained

LATER_PASSES = 3
SPELT_OUT = ("einsum", "tensordot")  # recorded as the matrix products that torch makes of them


class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Records one pass. Under inference_mode it sees linear, attention and layer_norm whole."""

    supports_higher_order_operators = True  # torch.cond and its like

    def __init__(self, model: Model) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._model = model
        self._calls: list[RecordedCall] = []
        self._paths = {id(module): path for path, module in model.module.named_modules()}
        self._weights = set(map(_memory, [*model.module.parameters(), *model.module.buffers()]))
        self._stack = [""]  # the paths of the modules that are being called

    def one_pass(self) -> list[RecordedCall]:
        args, kwargs = self._model.copied_arguments()
        with (
            hooks.register_module_forward_pre_hook(self._enter_module),
            hooks.register_module_forward_hook(self._leave_module, always_call=True),
            self,
        ):
            drained(self._model.call(*args, **kwargs))
        return self._calls

    def _enter_module(self, module: torch.nn.Module, *_: Any) -> None:
        self._stack.append(self._paths.get(id(module), self._stack[-1]))

    def _leave_module(self, *_: Any) -> None:
        self._stack.pop()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _name(func) == "cond":
            condition, if_true, if_false, operands = args
            branch = if_true if condition else if_false
            with self:
                return branch(*operands)
        if _name(func) in SPELT_OUT:
            with self:
                return func.decompose(*args, **kwargs or {})
        return self._call(func, args, kwargs or {})

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        declared = func._schema.arguments if hasattr(func, "_schema") else []
        given = {argument.name: argument.default_value for argument in declared}
        given |= dict(zip(given, args, strict=False)) | kwargs
        inputs = tensors_in(given)
        # The modules that a plain function calls are known only as their weights turn up.
        self._weights |= {_memory(x) for x in inputs if isinstance(x, torch.nn.Parameter)}
        described = list(map(self._described, inputs))
        call_ns, result = timed(lambda: func(*args, **kwargs))
        if _does_work(func, inputs, tensors_in(result)):
            outputs = list(map(self._described, tensors_in(result)))
            call = TorchCall(_name(func), described, outputs, _as_plain_data(given))
            self._calls.append(RecordedCall(call, self._stack[-1], call_ns))
        return result

    def _described(self, value: torch.Tensor) -> TensorInfo:
        dense = value.layout == torch.strided and not value.is_nested
        order = CHANNELS_LAST.get(value.dim()) if dense and not value.is_contiguous() else None
        return TensorInfo(
            shape=tuple(value.shape) if dense else (),
            dtype=str(value.dtype if dense else value.layout).removeprefix("torch."),
            weight=dense and _memory(value) in self._weights,
            channels_last=bool(order and value.is_contiguous(memory_format=order)),
            transposed=dense and value.dim() > 1 and value.stride(-2) == 1 < value.stride(-1),
        )


def _as_plain_data(arguments: dict[str, Any]) -> Any:
    """A tensor becomes True, and a dtype or any other object its text."""
    without_tensors = tree_map_only(torch.Tensor, lambda _: True, arguments)
    return json.loads(json.dumps(without_tensors, default=str, skipkeys=True))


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


def record(model: Model) -> Recording:
    # Either would hide operators: compiled code, and the fused path of an encoder layer.
    if hasattr(torch.compiler, "set_stance"):  # from torch 2.6
        torch.compiler.set_stance("force_eager")
    torch.backends.mha.set_fastpath_enabled(False)
    with torch.inference_mode():
        first, *later = [Recorder(model).one_pass() for _ in range(1 + LATER_PASSES)]
    # A first call may build tables that later ones reuse, so the layers are a later call's. But
    # if later calls differ too, as when the model keeps a growing cache, they are the first's.
    is_steady = all(_shapes(calls) == _shapes(later[0]) for calls in later)
    passes = later if is_steady else [first]
    # Another program only ever adds time, so each operator's least is the truest.
    fastest = [min(repeats, key=lambda call: call.ns) for repeats in zip(*passes, strict=True)]
    return Recording(fastest, is_steady)


def _shapes(calls: list[RecordedCall]) -> list[TorchCall]:
    """What two passes share if they do the same work."""
    return [replace(recorded.call, arguments={}) for recorded in calls]
