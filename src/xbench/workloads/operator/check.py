"""Hold a layer's outputs against the operator's definition."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

from xbench.backends.base import Backend, Tensor
from xbench.ops import operator
from xbench.ops.case import Case, Spec, by
from xbench.ops.values import Array
from xbench.workloads.base import Wrong as Wrong
from xbench.workloads.operator.check_values import ValueCheck

TF32_ERROR = 0.01  # it keeps 10 of float32's 23 bits
SAME_DRAWS = 8  # so many in a row do not come again by chance, even in bfloat16
INDEX_DTYPES = ("int32", "int64")


class Checker:
    def __init__(self, backend: Backend, case: Case, rng: RandomState) -> None:
        self.backend, self.case, self.rng = backend, case, rng
        self.definition = operator(case.operator)
        self.notes: list[str] = []  # for a cell that passes
        self._drift = 0.0

    def outputs(self, inputs: list[Array], result: Tensor) -> None:
        """Shape, dtype and values of everything that one layer returned for these inputs."""
        specs = self.definition.outputs(self.case)
        tensors = list(result) if self.case.backward else [result]
        if len(tensors) != len(specs):
            names = ", ".join(spec.name for spec in specs)
            raise Wrong(f"the layer returned {len(tensors)} tensors, and not: {names}")
        for spec, tensor in zip(specs, tensors, strict=True):
            self._values(inputs, spec, self._download(tensor, spec))

    def _download(self, tensor: Tensor, spec: Spec) -> Array:
        if tensor is None:
            raise Wrong(f"there is no {spec.name}")
        dtype = self.backend.dtype(tensor)
        if dtype not in (INDEX_DTYPES if spec.role == "index" else (spec.dtype,)):
            raise Wrong(f"the {spec.name} is {dtype}, not {spec.dtype}")
        array = np.asarray(self.backend.download(tensor, spec))
        if array.shape != spec.shape:
            found, wanted = (by(shape) or "()" for shape in (array.shape, spec.shape))
            raise Wrong(f"the {spec.name} has shape {found}, not {wanted}")
        if any(n > 1 and step == 0 for n, step in zip(spec.shape, array.strides, strict=True)):
            raise Wrong(f"the {spec.name} is a broadcast view, so it was never written")
        return np.asarray(array, order="C")

    def _values(self, inputs: list[Array], spec: Spec, array: Array) -> None:
        settings = self.backend.settings
        tf32 = settings.tf32 and settings.gpu is not None and spec.dtype == "float32"
        comparison = ValueCheck(spec, array, TF32_ERROR if tf32 else 0.0)
        with np.errstate(all="ignore"):  # a wrong output may hold anything
            for part in self.definition.reference(self.case, inputs, spec, array):
                comparison.add(part)
        cause = f", as {self.backend.inexact}" if self.backend.inexact else ""
        if fault := comparison.fault():
            raise Wrong(fault + cause)
        if comparison.drift > self._drift:
            self._drift = comparison.drift
            self.notes[:] = [f"its values are up to {100 * self._drift:.2g}% off{cause}"]

    def effects(self, operands: list[Tensor], inputs: list[Array], result: Tensor) -> None:
        """In-place work changed its operand, a copy is a copy, and nothing else was touched."""
        specs, output = self.definition.operands(self.case), self.definition.result(self.case)
        made = self.backend.download(result[0] if self.case.backward else result, output)
        for number, (spec, operand) in enumerate(zip(specs, operands, strict=True)):
            if number == 0 and self.definition.in_place(self.case):
                if not self.backend.consumed(operand) and not self._holds(operand, spec, made):
                    raise Wrong("the op made a new tensor, and did not work in place")
            elif spec.role == "host":
                operand[...] = operand == 0
                if not self._holds(result, output, inputs[number]):
                    raise Wrong("the output shares the host array's memory, so nothing was copied")
            elif not self._holds(operand, spec, inputs[number]):
                raise Wrong(f"the op overwrote its {spec.name}")

    def _holds(self, tensor: Tensor, spec: Spec, values: Array) -> bool:
        return bool(np.array_equal(self.backend.download(tensor, spec), values))

    def randomness(self, draw: Callable[[], Tensor]) -> None:
        """Each result is read before the next call, which may reuse its memory."""
        spec = self.definition.result(self.case)
        first, second = (np.array(self.backend.download(draw(), spec)) for _ in range(2))
        same = (first == second)[: spec.size - spec.size % SAME_DRAWS]
        if same.reshape(-1, SAME_DRAWS).all(axis=1).any():
            raise Wrong("two calls drew the same numbers")
        for block in np.array_split(first, spec.size // (1 << 16) + 1):
            mean, square = (np.mean(x) for x in (block.astype(float), block.astype(float) ** 2))
            # Six standard errors of each moment of a uniform draw, and room for bfloat16's steps.
            if max(abs(mean - 1 / 2), abs(square - 1 / 3)) > 6 * 0.3 / len(block) ** 0.5 + 0.01:
                raise Wrong("the numbers are not uniform from 0 to 1")
