"""What every operator declares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.case import Case, Param, Spec
from xbench.ops.dtypes import is_float
from xbench.ops.values import Array, Positions


class Operator(ABC):
    """Shapes, work and reference are those of one layer; a run is `depth` of them."""

    params: ClassVar[tuple[Param, ...]]  # in the order that rows are swept, slowest first
    examples: ClassVar[tuple[str, str]]  # options, for the command's help
    bandwidth_bound: ClassVar[bool] = False  # its table shows GB/s

    def __init__(self, name: str) -> None:
        self.name = name

    def unused(self, given: set[str]) -> set[str]:
        """Parameters whose defaults do not apply once these were given."""
        return set()

    @abstractmethod
    def resolve(self, chosen: dict[str, Any]) -> Case:
        """The case for one value of each parameter. Raises Impossible."""

    @abstractmethod
    def forward_operands(self, case: Case) -> list[Spec]: ...

    @abstractmethod
    def result(self, case: Case) -> Spec: ...

    @abstractmethod
    def flops(self, case: Case) -> int: ...

    @abstractmethod
    def reference(
        self, case: Case, inputs: list[Array], output: str, at: Positions
    ) -> tuple[Array, Array]:
        """The named output at some positions, in float64, and the error allowed at each."""

    def useful_flops(self, case: Case) -> int:
        """FLOPs without those spent on padding."""
        return self.flops(case)

    def terms(self, case: Case, output: str) -> int:
        """How many inputs the reference reads for one position."""
        return 1

    def undefined(self, case: Case) -> str | None:
        """Why no framework can be asked for this case, if so."""
        if case.backward and not is_float(case.dtype):
            return "integers have no gradient"
        return None

    def operands(self, case: Case) -> list[Spec]:
        operands = self.forward_operands(case)
        upstream = [replace(self.result(case), name="upstream gradient")] if case.backward else []
        return operands + upstream

    def outputs(self, case: Case) -> list[Spec]:
        differentiated = self.forward_operands(case) if case.backward else []
        gradients = [replace(spec, name=f"{spec.name} gradient") for spec in differentiated]
        return [self.result(case), *gradients]

    def bytes(self, case: Case) -> int:
        """Every operand read once and every output written once."""
        return sum(spec.bytes for spec in self.operands(case) + self.outputs(case))

    def depth(self, case: Case) -> int:
        return int(case.params.get("depth", 1))

    def chain(self, case: Case) -> int:
        """How many layers in a row feed each other before the input is taken again."""
        result = self.result(case)
        fits = [(x.shape, x.dtype) == (result.shape, result.dtype) for x in self.operands(case)]
        return self.depth(case) if fits and fits[0] else 1

    def in_place(self, case: Case) -> bool:
        return False

    def is_random(self, case: Case) -> bool:
        return False

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        """The operands that are timed. They keep values normal and finite at any depth."""
        return [values.random(spec, rng) for spec in self.operands(case)]

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        """Other operands, chosen to expose faults. Each set goes through one layer."""
        yield [values.random(spec, rng) for spec in self.operands(case)]

    def written(self, case: Case) -> dict[str, Any]:
        """The case's parameters as results hold them."""
        return {
            param.name: param.written(case.params[param.name])
            for param in self.params
            if param.name in case.params
        }
