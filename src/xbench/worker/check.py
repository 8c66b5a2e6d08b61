"""Hold a layer's outputs against the operator's definition."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice, product

import numpy as np
from numpy.random import RandomState

from xbench.backends.base import Backend, Tensor
from xbench.ops import operator
from xbench.ops.case import Case, Spec, by
from xbench.ops.dtypes import SMALLEST_NORMAL, is_float
from xbench.ops.values import Array, Positions

TERMS_PER_CHECK = 1 << 19  # about ten milliseconds of reference
FEWEST_POSITIONS, MOST_POSITIONS = 96, 2048
TF32_ALLOWANCE = 50  # it keeps 10 of float32's 23 bits


class Wrong(Exception):
    """The cell did other work than it was asked for."""


def positions(shape: tuple[int, ...], count: int, rng: RandomState) -> Positions:
    """Every position if they are few; else corners, points on borders, and points inside."""
    if np.prod(shape, dtype=float) <= count:
        return tuple(np.indices(shape).reshape(len(shape), -1))
    corners = np.array(list(islice(product(*[sorted({0, n - 1}) for n in shape]), 32)))
    axes = []
    for axis, length in enumerate(shape):
        spread = (np.arange(count) + rng.uniform(size=count)) * length // count
        index = rng.permutation(spread.astype(int))  # reaches every row and every channel
        near = np.minimum(rng.randint(0, 2, count // 2), length - 1)
        edge = np.where(rng.randint(0, 2, count // 2), near, length - 1 - near)
        border = np.where(rng.randint(0, 2, count // 2), edge, rng.permutation(index)[: count // 2])
        axes.append(np.concatenate([corners[:, axis], index, border]))
    return tuple(axes)


class Checker:
    def __init__(self, backend: Backend, case: Case, rng: RandomState) -> None:
        self.backend, self.case, self.rng = backend, case, rng
        self.definition = operator(case.operator)

    def outputs(self, inputs: list[Array], result: Tensor) -> None:
        """Shape, dtype and values of everything that one layer returned for these inputs."""
        specs = self.definition.outputs(self.case)
        tensors = result if self.case.backward else [result]
        for spec, tensor in zip(specs, tensors, strict=True):
            if tensor is None:
                raise Wrong(f"there is no {spec.name}")
            if (dtype := self.backend.dtype(tensor)) != spec.dtype:
                raise Wrong(f"the {spec.name} is {dtype}, not {spec.dtype}")
            array = self.backend.download(tensor, spec)
            if array.shape != spec.shape:
                raise Wrong(f"the {spec.name} has shape {by(array.shape)}, not {by(spec.shape)}")
            if any(n > 1 and step == 0 for n, step in zip(spec.shape, array.strides, strict=True)):
                raise Wrong(f"the {spec.name} is a broadcast view, so it was never written")
            if is_float(spec.dtype) and not np.isfinite(array).all():
                raise Wrong(f"the {spec.name} holds NaN or infinity")
            self._values(inputs, spec, array)

    def _values(self, inputs: list[Array], spec: Spec, array: Array) -> None:
        affordable = max(1, TERMS_PER_CHECK // self.definition.terms(self.case, spec.name))
        count = min(max(affordable, FEWEST_POSITIONS), MOST_POSITIONS)
        everywhere = positions(spec.shape, count, self.rng)
        for start in range(0, len(everywhere[0]), 2 * affordable):
            at = tuple(index[start : start + 2 * affordable] for index in everywhere)
            expected, allowed = self.definition.reference(self.case, inputs, spec.name, at)
            if spec.dtype == "uint8":
                expected = expected % 256
            if self.backend.settings.tf32 and self.backend.settings.gpu is not None:
                allowed = allowed * (TF32_ALLOWANCE if spec.dtype == "float32" else 1)
            actual = array[at].astype(np.float64)
            bad = ~(np.abs(actual - expected) <= allowed + SMALLEST_NORMAL.get(spec.dtype, 0))
            if bad.any():
                worst = int(np.argmax(np.where(bad, np.abs(actual - expected), -1)))
                where = ", ".join(str(index[worst]) for index in at)
                raise Wrong(
                    f"the {spec.name} at [{where}] is {actual[worst]:.7g}, not "
                    f"{expected[worst]:.7g}; {bad.sum()} of {len(bad)} checked values are off"
                )

    def effects(self, operands: list[Tensor], inputs: list[Array], result: Tensor) -> None:
        """In-place work changed its operand, a copy is a copy, and nothing else was touched."""
        specs, output = self.definition.operands(self.case), self.definition.result(self.case)
        made = self.backend.download(result[0] if self.case.backward else result, output)
        for number, (spec, operand) in enumerate(zip(specs, operands, strict=True)):
            if number == 0 and self.definition.in_place(self.case):
                if not self.backend.consumed(operand) and not self._holds(operand, spec, made):
                    raise Wrong("the op made a new tensor, and did not work in place")
            elif spec.role == "host":
                operand += 1
                if not self._holds(result, output, inputs[number]):
                    raise Wrong("the output shares the host array's memory, so nothing was copied")
            elif not self._holds(operand, spec, inputs[number]):
                raise Wrong(f"the op overwrote its {spec.name}")

    def _holds(self, tensor: Tensor, spec: Spec, values: Array) -> bool:
        return bool(np.array_equal(self.backend.download(tensor, spec), values))

    def randomness(self, draw: Callable[[], Tensor]) -> None:
        """Each result is read before the next call, which may reuse its memory."""
        spec = self.definition.result(self.case)
        draws = [self.backend.download(draw(), spec)[:65536].astype(float) for _ in range(2)]
        count = len(draws[0])
        if count >= 8 and np.array_equal(draws[0], draws[1]):
            raise Wrong("two calls drew the same numbers")
        # Six standard errors of each moment of a uniform draw, and room for bfloat16's steps.
        allowed = 6 * 0.3 / count**0.5 + 0.01
        if max(abs(draws[0].mean() - 1 / 2), abs(np.square(draws[0]).mean() - 1 / 3)) > allowed:
            raise Wrong("the numbers are not uniform from 0 to 1")
