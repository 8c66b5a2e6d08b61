"""One forward pass, or one training step, of a user's model on torch."""

from collections.abc import Callable
from typing import Any

import torch

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.harness.timer import Run
from xbench.ops.values import Array
from xbench.protocol.work import ModelWork
from xbench.workloads import nested
from xbench.workloads.compared import PUT_BACK
from xbench.workloads.model.base import ModelWorkload
from xbench.workloads.model.load import model_factory
from xbench.workloads.model.tensors import arrays_in, snapshot, tensors_in


class TorchWorkload(ModelWorkload):
    def __init__(self, backend: Backend, work: ModelWork, seed: int) -> None:
        super().__init__(backend, work, seed)
        if work.model.torch_model is None:
            raise Unsupported("torch cannot run an ONNX file")
        if work.row.dtype == "int8":
            raise Unsupported("--dtype int8 quantises an ONNX graph, which torch cannot run")
        # Its imports happen here, and so are no part of the peak memory.
        self._build = model_factory(work.model.torch_model)

    def load(self) -> Run:
        backend = self.backend
        self._model = model = self._build(self.row)
        if changed := self.changed_settings():
            backend.notes.append(f"its file sets {' and '.join(changed)}, which was undone")
            backend.apply_settings()
        if self.prepared.weights_file:
            unshared = model.share_values(self.prepared.weights_file)
            self.note_given("the weights", [array for array, _ in arrays_in(unshared)])
        backend.notes += model.fit(self.row, backend.settings.device, nhwc=backend.nhwc)
        self.dtypes = model.dtypes()
        inputs = list(model.input_tensors())
        self.note_given("the inputs", [array for array, _ in arrays_in(inputs)])
        call = backend.torch_model(model.call)
        return self._training_step(call) if self.row.backward else self._forward(call)

    def _forward(self, call: Callable[..., Any]) -> Run:
        args, kwargs = self._model.args, self._model.kwargs
        is_lazy: bool | None = None

        def run() -> Any:
            nonlocal is_lazy
            with torch.inference_mode():
                result = call(*args, **kwargs)
                if is_lazy is None:
                    is_lazy = nested.is_lazy(result)
                return nested.drained(result) if is_lazy else result

        return run

    def _training_step(self, call: Callable[..., Any]) -> Run:
        """It computes the gradients of the weights or, if there are none, of the inputs."""
        model = self._model
        leaves = [x for x in model.tensors() if x.requires_grad and x.is_leaf]
        if not leaves:
            leaves = [x.requires_grad_() for x in model.input_tensors() if x.is_floating_point()]
        upstream: list[torch.Tensor] = []

        def run() -> Any:
            for leaf in leaves:
                leaf.grad = None  # as an optimiser's zero_grad() does
            with torch.enable_grad():
                result = nested.drained(call(*model.args, **model.kwargs))
            if not (outputs := [y for y in tensors_in(result) if y.requires_grad]):
                raise Unsupported("no output has a gradient, so there is no backward pass")
            if not upstream:  # not all ones, which a softmax or a norm would turn into zeros
                upstream.extend(map(torch.randn_like, outputs))
            torch.autograd.backward(outputs, upstream)
            return result

        return run

    def load_and_call(self) -> tuple[int, Tensor]:
        run = self.run
        self._at_start = snapshot(self._model.state())
        return self.call(run)

    def first_call(self) -> tuple[int, Tensor]:
        first_call_ns = super().first_call()[0]
        changes = self._changes_to_undo()
        del self._at_start  # its copies are large
        self.put_back(changes, idle=None)
        if changes and not self.row.backward:  # in training, a batch norm always changes
            first_path = next(iter(changes))
            name = [key for key in first_path if str(key).isidentifier()][-1]  # not an index
            self.backend.notes.append(
                PUT_BACK.format(name if len(changes) == 1 else f"{name} and more")
            )
        result = self.call(self.run)[1]
        self.check_devices(map(self.backend.device_of, tensors_in(result)))
        return first_call_ns, result

    def _changes_to_undo(self) -> dict[nested.KeyPath, nested.Undo]:
        """What only the first call changes in the model is a cache or a lazy set-up, and stays."""
        after_first_call = snapshot(self._model.state())
        self.call(self.run)
        changed_again = [path for path, _ in after_first_call.changes()]
        return {
            path: undo
            for path, undo in self._at_start.changes()
            if path[0] == "input" or any(later[: len(path)] == path for later in changed_again)
        }

    def named_modules(self) -> dict[str, object]:
        return dict(self._model.module.named_modules())

    def arrays(self, result: Tensor) -> list[tuple[Array, str]]:
        return arrays_in(result)
