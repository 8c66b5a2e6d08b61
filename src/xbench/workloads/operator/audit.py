"""Whether a layer really works on every call, and has finished when the sync returns.

The values are check.py's business. A kernel can give right values and still fail here.
"""

from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from xbench.backends.base import Tensor
from xbench.harness import system
from xbench.harness.timer import timed
from xbench.ops.case import Spec
from xbench.ops.dtypes import EPSILON
from xbench.ops.values import Array
from xbench.workloads.base import Disturbed, Wrong
from xbench.workloads.operator.cell import LoadedCell
from xbench.workloads.trials import MOST_TRIALS, framework_is_lazy, shown_repeatedly

UNFINISHED = "the result was not ready when sync() returned; make sync() wait for all the work"
CROWDED = (
    "its result was slow to read while its threads waited for a core. Run again when the machine "
    "is idle; if that does not help, make sync() wait for all the work"
)
REMEMBERED = "the op remembers its result, and does not compute it on every call"
STALE = (
    "the op missed new values in its operands, so it remembers something about them; to remember "
    "something about the weights alone, add :weights=constant"
)
VIEW = "it returns a view of the {}, so nothing is written for that output"
NOISE_NS = 25_000


def agree(cell: LoadedCell, outputs: list[Array], expected: list[Array]) -> bool:
    """To half the dtype's digits, as a kernel may sum in another order on each call."""

    def close(actual: Array, wanted: Array, spec: Spec) -> bool:
        if np.array_equal(actual, wanted):
            return True
        if spec.dtype not in EPSILON or actual.shape != wanted.shape:
            return False
        allowed = EPSILON[spec.dtype] ** 0.5 * float(np.abs(wanted).max())
        return bool(np.abs(actual.astype(float) - wanted).max() <= allowed)

    return all(map(close, outputs, expected, cell.output_specs))


def require_real_work(cell: LoadedCell, expected: list[Array]) -> None:
    """`expected` holds one layer's checked outputs for the timed inputs."""
    _require_finished_at_sync(cell, expected)
    if not cell.repeatable:
        return
    if cell.specs:
        _require_new_values_to_count(cell, expected)
        is_remembered = _second_call_is_free(cell)
    else:
        is_remembered = _returns_spoilt_output(cell, expected)
    if is_remembered:
        raise Wrong(REMEMBERED)


def _returns_spoilt_output(cell: LoadedCell, expected: list[Array]) -> bool:
    """An op without operands, such as a fill, must write its output anew on each call."""
    is_spoilt = cell.backend.overwrite(cell.call([]), expected[0] + 1, cell.output_specs[0])
    return is_spoilt and not agree(cell, cell.download(cell.call([])), expected)


def _require_finished_at_sync(cell: LoadedCell, expected: list[Array]) -> None:
    """A slow read shows unfinished work, unless waits for a core explain it.

    Unfinished work can cause such waits too, so the cell gets no time either way.
    """
    if not shown_repeatedly(lambda: _excess_read_ns(cell, expected) > 0):
        return
    for _ in range(MOST_TRIALS):
        waited_before = system.waited_ns()
        if _excess_read_ns(cell, expected) > system.waited_ns() - waited_before:
            raise Wrong(UNFINISHED)
    raise Disturbed(CROWDED)


def _excess_read_ns(cell: LoadedCell, expected: list[Array]) -> int:
    """How much longer a result takes to read than making it, and reading an upload, explain."""
    call_ns, result = timed(cell.call, cell.spare_operands())
    read_ns = timed(cell.download, result)[0]
    plain_ns = 0
    for array, spec in zip(expected, cell.output_specs, strict=True):
        # No operand is a mask or an index, so a backend need not be able to upload one.
        if spec.dtype == "bool" or spec.role == "index":
            dtype = "uint8" if spec.dtype == "bool" else "int32"
            array = array.astype(dtype)
            spec = replace(spec, dtype=dtype, role="data")
        plain_ns += timed(cell.backend.download, cell.upload_one(array, spec), spec)[0]
    # Each output may take a round trip to the device's thread, as the call's own sync does.
    return read_ns - (3 * plain_ns + (1 + len(expected)) * call_ns + NOISE_NS)


def _changing(cell: LoadedCell) -> list[int]:
    """The indices of the operands of which a layer may remember nothing."""
    constant = cell.backend.settings.weights == "constant"
    return [n for n, spec in enumerate(cell.specs) if not (constant and spec.weight)]


def _new_operands(cell: LoadedCell) -> tuple[list[Array], list[Tensor]]:
    arrays = cell.definition.inputs(cell.case, cell.rng)
    operands = list(cell.operands)
    for n in _changing(cell):
        operands[n] = cell.upload_one(arrays[n], cell.specs[n])
    return arrays, operands


def _overwrite(cell: LoadedCell, operands: list[Tensor], arrays: list[Array]) -> bool:
    for n in _changing(cell):
        if cell.specs[n].role == "host":
            np.copyto(operands[n], arrays[n])
        elif not cell.backend.overwrite(operands[n], arrays[n], cell.specs[n]):
            return False
    return True


def _require_new_values_to_count(cell: LoadedCell, expected: list[Array]) -> None:
    """The same tensors get new values: those from before a call count, and none from after it."""
    others, operands = _new_operands(cell)
    cell.call(operands)
    if not _overwrite(cell, operands, cell.inputs):
        return
    result = cell.call(operands)
    _overwrite(cell, operands, others)
    outputs = cell.download(result)
    # An output that is by definition an operand, as the gradient of an addition is the upstream
    # one, may be a view of it. It then follows that operand's new values.
    for old, new, spec in zip(cell.inputs, others, cell.specs, strict=True):
        for n, output in enumerate(outputs):
            if _same(expected[n], old) and _same(output, new) and not _same(old, new):
                cell.backend.notes.append(VIEW.format(spec.name))
                outputs[n] = expected[n]
    if not agree(cell, outputs, expected):
        _overwrite(cell, operands, cell.inputs)
        again = cell.download(cell.call(operands))
        raise Wrong(UNFINISHED if agree(cell, again, expected) else STALE)


def _same(first: Array, second: Array) -> bool:
    return first.size == second.size and np.array_equal(first.ravel(), second.ravel())


def _second_call_is_free(cell: LoadedCell) -> bool:
    """This finds a result that is remembered by the operands' values, or cannot be overwritten."""
    first_ns = second_ns = inf  # noise only adds time, so the fastest of each counts
    for trial in range(MOST_TRIALS):
        _, operands = _new_operands(cell)
        if trial:  # or page faults and cold caches could slow the first call
            cell.call(cell.operands)
        first_ns = min(first_ns, timed(cell.call, operands)[0])
        second_ns = min(second_ns, timed(cell.call, operands)[0])
        if first_ns <= 4 * second_ns + 4 * NOISE_NS:
            return False
    return True


def is_lazy(cell: LoadedCell) -> bool:
    if cell.in_place:
        return False
    run = partial(cell.layer, *cell.operands)
    return framework_is_lazy(run, cell.backend.sync, lambda: timed(cell.call, cell.operands)[0])
