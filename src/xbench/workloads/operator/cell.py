"""One case on one backend, inside a fresh process: its layer, its operands and its outputs."""

from functools import cached_property, partial
from itertools import repeat

from numpy.random import RandomState

from xbench.backends.base import Backend, Layer, Tensor
from xbench.harness import system
from xbench.harness.timer import Run
from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array


class LoadedCell:
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        self.backend, self.case = backend, case
        self.definition = operator(case.operator)
        self.depth = self.definition.depth(case)
        self.in_place = self.definition.in_place(case)
        self.specs = self.definition.operands(case)
        self.output_specs = self.definition.outputs(case)
        # Whether the same operands always give the same outputs.
        self.repeatable = not (self.in_place or self.definition.is_random(case))
        self.rng = RandomState(seed)
        self.inputs = self.definition.inputs(case, self.rng)
        self.drift = 0.0  # the largest error that the check let pass, if it is worth a footnote

    @cached_property
    def layer(self) -> Layer:
        return self.backend.build(self.case)

    @cached_property
    def operands(self) -> list[Tensor]:
        """The operands that are timed, each at an address drawn anew in every process."""
        operands = []
        for array, spec in zip(self.inputs, self.specs, strict=True):
            system.shift_heap(spec.bytes)
            operands.append(self.upload_one(array, spec))
        system.shift_heap(self.output_specs[0].bytes)
        system.fill_small_bins()
        return operands

    def upload(self, arrays: list[Array]) -> list[Tensor]:
        return [self.upload_one(x, spec) for x, spec in zip(arrays, self.specs, strict=True)]

    def upload_one(self, array: Array, spec: Spec) -> Tensor:
        if spec.role == "host":
            return array.copy()
        tensor = self.backend.upload(array, spec)
        self.backend.sync(tensor)
        return tensor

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
        self, layers: int, *, lazy: bool = False, operands: list[Tensor] | None = None
    ) -> Run:
        """A lazy framework would skip each layer that feeds no other, so those are synced."""
        layer = self.layer  # first, as it may decline what upload cannot do
        if lazy and self.drops_results(layers):
            layer = lambda *tensors: self.call(list(tensors))  # noqa: E731
        return self.run_of(layer, operands or self.operands, layers)

    def run_of(self, layer: Layer, operands: list[Tensor], layers: int) -> Run:
        """The layers feed each other as far as the operator allows."""
        if layers == 1 and not self.in_place:
            return partial(layer, *operands)
        first, *rest = operands
        chain = self.definition.chain(self.case)
        backward = self.case.backward
        lengths = [min(chain, layers - done) for done in range(0, layers, chain)]

        def chained() -> Tensor:
            for length in lengths:
                x = (first,) if backward else first
                for _ in repeat(None, length):
                    x = layer(x[0] if backward else x, *rest)
            return x

        def in_place() -> Tensor:
            nonlocal first  # JAX hands the memory on to a new handle
            for _ in repeat(None, layers):
                first = layer(first, *rest)
            return first

        return in_place if self.in_place else chained
