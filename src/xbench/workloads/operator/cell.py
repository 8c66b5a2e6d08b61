"""One case on one backend, inside a fresh process: its layer, its operands and its outputs."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.random import RandomState

from xbench.backends.base import Backend, Layer, Tensor
from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array
from xbench.worker import system
from xbench.worker.timer import Run
from xbench.workloads.operator import runs
from xbench.workloads.operator.check import Checker


class LoadedCell:
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        self.backend, self.case, self.definition = backend, case, operator(case.operator)
        self.depth, self.in_place = self.definition.depth(case), self.definition.in_place(case)
        self.specs, self.output_specs = (
            self.definition.operands(case),
            self.definition.outputs(case),
        )
        # Whether the same operands always give the same outputs.
        self.repeatable = not (self.in_place or self.definition.is_random(case))
        self.rng = RandomState(seed)
        self.inputs = self.definition.inputs(case, self.rng)
        self.checker = Checker(backend, case, self.rng)

    @cached_property
    def layer(self) -> Layer:
        return self.backend.build(self.case)

    @cached_property
    def operands(self) -> list[Tensor]:
        """The ones that are timed, each at an address drawn anew in every process."""
        operands = []
        for array, spec in zip(self.inputs, self.specs, strict=True):
            system.shift_heap(spec.bytes)
            operands.append(self.upload_one(array, spec))
        system.shift_heap(self.output_specs[0].bytes)
        system.fill_small_bins()
        return operands

    def upload(self, arrays: list[Array]) -> list[Tensor]:
        return [self.upload_one(*pair) for pair in zip(arrays, self.specs, strict=True)]

    def upload_one(self, array: Array, spec: Spec) -> Tensor:
        if spec.role == "host":
            return array.copy()
        tensor = self.backend.upload(array, spec)
        self.backend.sync(tensor)
        return tensor

    def download_input(self, tensor: Tensor) -> Array:
        spec = self.specs[0]
        return np.array(tensor if spec.role == "host" else self.backend.download(tensor, spec))

    def download(self, result: Tensor) -> list[Array]:
        """Every output of a layer. The arrays may share the tensors' memory."""
        tensors = result if self.case.backward else [result]
        return list(map(self.backend.download, tensors, self.output_specs))

    def spare_operands(self) -> list[Tensor]:
        """For a call that is not timed, and must leave the timed operands as they are."""
        return self.upload(self.inputs) if self.in_place else self.operands

    def call(self, operands: list[Tensor]) -> Tensor:
        result = self.layer(*operands)
        self.backend.sync(result)
        return result

    def drops_results(self, layers: int) -> bool:
        """Whether a run has outputs that feed no other layer, as gradients never do."""
        return layers > (1 if self.case.backward else self.definition.chain(self.case))

    def make_run(
        self, layers: int, lazy: bool = False, operands: list[Tensor] | None = None
    ) -> Run:
        """A lazy framework would skip each layer that feeds no other, so those are synced."""
        layer = self.layer  # first, as it may decline what upload cannot do
        if lazy and self.drops_results(layers):
            layer = lambda *tensors: self.call(list(tensors))  # noqa: E731
        return runs.make_run(self.case, layer, operands or self.operands, layers)

    def checked_run(self, layers: int) -> list[Array]:
        """A run's outputs, after checking its last layer on the input that really reached it."""
        inputs, remaining = list(self.inputs), layers

        def watched(*operands: Tensor) -> Tensor:
            nonlocal remaining
            remaining -= 1
            if remaining == 0 and operands:
                inputs[0] = self.download_input(operands[0])
            return self.layer(*operands)

        result = runs.make_run(self.case, watched, self.spare_operands(), layers)()
        self.backend.sync(result)
        self.checker.outputs(inputs, result)
        return copies(self.download(result))


def copies(arrays: list[Array]) -> list[Array]:
    return [np.array(array, order="C") for array in arrays]
