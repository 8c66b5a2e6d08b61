"""What every operator declares."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.case import Case, Impossible, Param, Spec, by, flag, in_units, per_axis
from xbench.ops.dtypes import is_float
from xbench.ops.reference import Regions
from xbench.ops.values import Array, Probes

# The parameters that make a case smaller, besides its batch and its depth.
EXTENTS = {"resolution", "shape", "size", "m", "n", "k", "length", "kv_length"}
EXTENTS |= {"rows", "in_features", "out_features"}


class Operator(ABC):
    """Shapes, work and reference are those of one layer; a run is `depth` of them."""

    params: ClassVar[tuple[Param, ...]]  # in the order that rows are swept, slowest first
    examples: ClassVar[tuple[str, str]]  # options, for the command's help
    family: ClassVar[str]  # what a model's time is summed by
    title: ClassVar[str] = "{}"  # a layer's name; {} is its op, or else the operator's name
    floats_only: ClassVar[bool] = False
    bandwidth_bound: ClassVar[bool] = False  # its table shows GB/s
    layout_matters: ClassVar[bool] = False  # its table points to --best
    # Parameters that only stand for others, and are not part of a case.
    shorthands: ClassVar[tuple[str, ...]] = ()
    # Parameters that a sweep's cases lack while they are at their default. Saved results are
    # matched by their parameters, so one that is added to a released operator belongs here.
    optional: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str) -> None:
        self.name = name

    def unused(self, given: set[str]) -> set[str]:
        """Parameters whose defaults do not apply once these were given."""
        return set()

    def resolve(self, chosen: dict[str, Any]) -> Case:
        """The case for one value of each parameter. Raises Impossible.

        A value that names another parameter follows it, and a size gets a length for each axis.
        """
        params = dict(chosen)
        implied = {}
        for param in self.params:
            value = params.get(param.name)
            leader = str(value).replace("-", "_")
            if leader in params and param.name != "op":
                params[param.name] = params[leader]
                implied[param.name] = "= " + leader.replace("_", " ")
            elif param.kind == "size" and isinstance(value, tuple):
                params[param.name] = per_axis(param.name, value, params.get("dims", 2))
        axis = params.get("axis")
        rank = len(params.get("shape", ()))
        if isinstance(axis, int) and not -rank <= axis < rank:
            shape = by(params["shape"])
            raise Impossible(f"--shape {shape} has no --axis {axis}; give -1, or 0 to {rank - 1}")
        return Case(self.name, params, implied)

    @abstractmethod
    def forward_operands(self, case: Case) -> list[Spec]: ...

    @abstractmethod
    def result(self, case: Case) -> Spec: ...

    @abstractmethod
    def flops(self, case: Case) -> int: ...

    @abstractmethod
    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        """What one of the outputs must be, from the definition, in float64 or int64.

        The regions cover every element, or else those that checksums of `actual` point to.
        The cost may grow no faster than the tensors.
        """

    def useful_flops(self, case: Case) -> int:
        """FLOPs without those spent on padding."""
        return self.flops(case)

    def undefined(self, case: Case) -> str | None:
        """Why no framework can be asked for this case, if so."""
        if self.floats_only and not is_float(case.dtype):
            return f"{self.family} is defined on floats"
        if case.backward and not is_float(case.dtype):
            return "integers have no gradient"
        return None

    def operands(self, case: Case) -> list[Spec]:
        operands = self.forward_operands(case)
        if case.backward:
            operands += [replace(self.result(case), name="upstream gradient", differentiable=False)]
        return operands

    def outputs(self, case: Case) -> list[Spec]:
        outputs = [self.result(case)]
        if case.backward:
            for spec in self.forward_operands(case):
                if spec.differentiable:
                    outputs.append(replace(spec, name=f"{spec.name} gradient"))
        return outputs

    def bytes(self, case: Case) -> int:
        """Every operand read once and every output written once."""
        return sum(spec.bytes for spec in self.operands(case) + self.outputs(case))

    def work(self, case: Case) -> tuple[int, int, int]:
        """The FLOPs, the useful FLOPs and the bytes of a whole run."""
        depth = self.depth(case)
        return depth * self.flops(case), depth * self.useful_flops(case), depth * self.bytes(case)

    def depth(self, case: Case) -> int:
        return int(case.params.get("depth", 1))

    def chain(self, case: Case) -> int:
        """How many layers in a row feed each other before the input is taken again."""
        result = self.result(case)
        operands = self.operands(case)
        if operands and (operands[0].shape, operands[0].dtype) == (result.shape, result.dtype):
            return self.depth(case)
        return 1

    def in_place(self, case: Case) -> bool:
        return False

    def is_random(self, case: Case) -> bool:
        return False

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        """The operands that are timed. They keep values normal and finite at any depth."""
        return [values.random(spec, rng) for spec in self.operands(case)]

    @abstractmethod
    def probes(self, case: Case, rng: RandomState) -> Probes:
        """Other operands, chosen to expose faults. Each set goes through one layer.

        A set may end early, and then takes the rest from the timed operands.
        A set on which sums are exact comes first, so that a missing term is not taken for rounding.
        """

    def negative_probes(self, case: Case, rng: RandomState) -> Probes:
        """Probes whose logits all lie far below 0, which exposes a maximum that starts at 0."""
        return iter(())

    def written(self, case: Case) -> dict[str, Any]:
        """The case's parameters as results hold them."""
        return {
            param.name: param.written(case.params[param.name])
            for param in self.params
            if param.name in case.params
        }

    def display(self, case: Case) -> dict[str, Any]:
        """How a report writes the case. The document carries it, as reports know no operator."""
        written = self.written(case)
        params = [param for param in self.params if param.name in written]

        def brief(param: Param) -> str:
            value = written[param.name]
            usual = written.get(str(param.neutral).removeprefix("= "), param.neutral)
            if param.short is None or value == usual:
                return ""
            return param.short.format(in_units(value) if param.name == "size" else value)

        return {
            "family": self.family,
            "name": self.title.format(case.params.get("op", self.name)),
            "shape": "".join(map(brief, params)).strip(),
            "beside": [p.name for p in params if p.short is None and p.name != "op"],
            "neutral": {p.name: p.neutral for p in params if p.neutral is not None},
            "bare": [name for name in written if name in ("op", "dtype", "pass")],
            "binary": [name for name in written if name == "size"],
            "naming": [name for name in written if name in ("op", "kernel")],
            "layout_matters": self.layout_matters,
            "has_weights": any(spec.weight for spec in self.forward_operands(case)),
        }

    def shrinking_options(self, case: Case, memory: bool) -> str:
        """Advice for a case that takes too long or, with `memory`, too much memory."""
        if case.params.get("batch", 1) > 1:
            return "--batch 1"
        if self.depth(case) > 1 and not memory:
            return "--depth 1"
        extents = [name for name in self.written(case) if name in EXTENTS]
        flags = [flag(name) for name in extents if case.params[name] != 1]
        return f"a smaller {' or '.join(flags) or 'shape'}"
