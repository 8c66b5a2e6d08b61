"""Hold a layer's outputs against the operator's definition. Each function raises Wrong."""

from itertools import chain

import numpy as np

from xbench.backends.base import Tensor
from xbench.harness import system
from xbench.ops.case import Spec, by
from xbench.ops.values import Array
from xbench.workloads.base import Wrong
from xbench.workloads.operator.cell import LoadedCell
from xbench.workloads.operator.tolerance import OutputCheck

TF32_ERROR = 0.01  # it keeps 10 of float32's 23 bits
SAME_DRAWS = 8  # so many in a row do not come again by chance, even in bfloat16


def probes(cell: LoadedCell) -> None:
    """One layer, on inputs that are made to expose faults."""
    probe_sets = cell.definition.probes(cell.case, cell.rng)
    if not cell.backend.softmax_starts_at_zero:
        probe_sets = chain(probe_sets, cell.definition.negative_probes(cell.case, cell.rng))
    for probe in probe_sets:
        inputs = probe + cell.inputs[len(probe) :]  # a probe may give only the first operands
        operands = cell.upload(inputs)
        with system.scribbled_memory():
            result = cell.call(operands)
        _effects(cell, operands, inputs, result, output=outputs(cell, inputs, result)[0])
    if cell.definition.is_random(cell.case):
        _randomness(cell)


def run(cell: LoadedCell, layers: int) -> list[Array]:
    """Copies of a run's outputs, after checking its last layer on the input that reached it."""
    inputs = list(cell.inputs)
    remaining = layers

    def watched(*operands: Tensor) -> Tensor:
        nonlocal remaining
        remaining -= 1
        if remaining == 0 and layers > 1:
            inputs[0] = np.array(cell.backend.download(operands[0], cell.specs[0]))
        return cell.layer(*operands)

    result = cell.run_of(watched, cell.spare_operands(), layers)()
    cell.backend.sync(result)
    return [np.array(array) for array in outputs(cell, inputs, result)]


def outputs(cell: LoadedCell, inputs: list[Array], result: Tensor) -> list[Array]:
    """Shape, dtype and values of everything that one layer returned for these inputs."""
    tensors = list(result) if cell.case.backward else [result]
    specs = cell.output_specs
    if len(tensors) != len(specs):
        names = ", ".join(spec.name for spec in specs)
        raise Wrong(f"the layer returned {len(tensors)} tensors, and not: {names}")
    tf32 = cell.backend.settings.tf32 and cell.backend.settings.gpu is not None
    arrays = [_download(cell, tensor, spec) for tensor, spec in zip(tensors, specs, strict=True)]
    for spec, array in zip(specs, arrays, strict=True):
        comparison = OutputCheck(spec, array, TF32_ERROR if tf32 and spec.dtype == "float32" else 0)
        with np.errstate(all="ignore"):  # a wrong output may hold anything
            for region in cell.definition.reference(cell.case, inputs, spec, array):
                comparison.add(region)
        if fault := comparison.fault():
            raise Wrong(f"{fault}, as {cell.backend.inexact}" if cell.backend.inexact else fault)
        cell.drift = max(cell.drift, comparison.drift.share)
    return arrays


def _download(cell: LoadedCell, tensor: Tensor, spec: Spec) -> Array:
    if tensor is None:
        raise Wrong(f"there is no {spec.name}")
    dtype = cell.backend.dtype(tensor)
    if dtype not in (("int32", "int64") if spec.role == "index" else (spec.dtype,)):
        raise Wrong(f"the {spec.name} is {dtype}, not {spec.dtype}")
    array = np.asarray(cell.backend.download(tensor, spec))
    if array.shape != spec.shape:
        actual, wanted = by(array.shape) or "()", by(spec.shape) or "()"
        raise Wrong(f"the {spec.name} has shape {actual}, not {wanted}")
    if any(n > 1 and step == 0 for n, step in zip(spec.shape, array.strides, strict=True)):
        raise Wrong(f"the {spec.name} is a broadcast view, so it was never written")
    return np.asarray(array, order="C")


def _effects(
    cell: LoadedCell, operands: list[Tensor], inputs: list[Array], result: Tensor, output: Array
) -> None:
    """In-place work changed its operand, a copy is a copy, and nothing else was touched."""

    def holds(tensor: Tensor, spec: Spec, values: Array) -> bool:
        return bool(np.array_equal(cell.backend.download(tensor, spec), values))

    for spec, operand, values in zip(cell.specs, operands, inputs, strict=True):
        if cell.in_place and spec is cell.specs[0]:
            if not cell.backend.consumed(operand) and not holds(operand, spec, output):
                raise Wrong("the op made a new tensor, and did not work in place")
        elif spec.role == "host":
            operand[...] = operand == 0
            if not holds(result, cell.output_specs[0], values):
                raise Wrong("the output shares the host array's memory, so nothing was copied")
        elif not holds(operand, spec, values):
            raise Wrong(f"the op overwrote its {spec.name}")


def _randomness(cell: LoadedCell) -> None:
    """Each result is read before the next call, which may reuse its memory."""
    first, second = (cell.download(cell.call([]))[0].copy() for _ in range(2))
    same = (first == second)[: first.size - first.size % SAME_DRAWS]
    if same.reshape(-1, SAME_DRAWS).all(axis=1).any():
        raise Wrong("two calls drew the same numbers")
    for block in np.array_split(first, first.size // (1 << 16) + 1):
        # Six standard errors of each moment of a uniform draw, and room for bfloat16's steps.
        allowed = 6 * 0.3 / len(block) ** 0.5 + 0.01
        if any(abs(np.mean(block.astype(float) ** n) - 1 / (n + 1)) > allowed for n in (1, 2)):
            raise Wrong("the numbers are not uniform from 0 to 1")
