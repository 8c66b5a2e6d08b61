"""A cell's first process checks it, and decides how it is sampled."""

from __future__ import annotations

from functools import partial
from itertools import chain
from math import ceil

from xbench.ops.values import Array
from xbench.worker import system
from xbench.worker.protocol import Calibration
from xbench.worker.timer import now_ns, run_ns, timed
from xbench.workloads.operator import audit
from xbench.workloads.operator.cell import LoadedCell, copies
from xbench.workloads.operator.check import Wrong

# A piece of a slow run is short beside the machine's slow spells, and long beside a sync.
PIECE_NS, PIECE_SYNCS = 15e6, 100
PIECE_ERROR = 0.04  # pieces that take this much longer than their layers in a row are not used
# Every result is checked for this many calls in a row, if they fit in the time.
STREAK_CALLS, STREAK_NS = 32, 10e6

HALF_COLD = "only the first layer of a run finds its operands cold; use --depth 1 for all of it"
LAZY = "its framework is lazy, so each result that feeds no other layer is synced"
UNSTEADY = "a later call gave other values than the checked one, for the same operands"


def calibrate(cell: LoadedCell, block: bool, may_split: bool) -> Calibration:
    first_call_ns = _first_call_ns(cell)
    _check_probes(cell)
    layer_ns, expected = _check_timed_inputs(cell)
    audit.require_real_work(cell, expected)
    layer_ns = _check_streak(cell, expected, layer_ns)
    lazy = (block or cell.drops_results(cell.depth)) and audit.is_lazy(cell)
    floor_ns = _floor_ns(cell, block and not lazy)
    piece = _piece_layers(cell, layer_ns, floor_ns, lazy) if may_split else None
    layers = piece or cell.depth
    half_cold = cell.backend.settings.cache == "cold" and cell.depth > 1
    checked = cell.checked_run(layers) if layers > 1 else expected
    notes = cell.backend.notes + cell.checker.notes + [HALF_COLD] * half_cold + [LAZY] * lazy
    return Calibration(
        first_call_ms=first_call_ns / 1e6,
        run_ms=layer_ns * cell.depth / 1e6,
        floor_ms=floor_ns / 1e6,
        piece_layers=piece,
        lazy=lazy,
        checksum=audit.checksum(checked),
        notes=list(dict.fromkeys(notes)),
    )


def _first_call_ns(cell: LoadedCell) -> int:
    """Any compilation or tuning happens here."""
    return timed(lambda: cell.layer)[0] + timed(cell.call, cell.spare_operands())[0]


def _check_probes(cell: LoadedCell) -> None:
    """One layer, on inputs that are made to expose faults."""
    probes = cell.definition.probes(cell.case, cell.rng)
    if not cell.backend.softmax_starts_at_zero:
        probes = chain(probes, cell.definition.negative_probes(cell.case, cell.rng))
    for inputs in probes:
        operands = cell.upload(inputs)
        with system.scribbled_memory():
            result = cell.call(operands)
        cell.checker.outputs(inputs, result)
        cell.checker.effects(operands, inputs, result)
        if cell.definition.is_random(cell.case):
            cell.checker.randomness(partial(cell.call, operands))


def _check_timed_inputs(cell: LoadedCell) -> tuple[int, list[Array]]:
    """One layer's time, and its outputs."""
    call_ns, result = timed(cell.call, cell.spare_operands())
    cell.checker.outputs(cell.inputs, result)
    return call_ns, copies(cell.download(result))


def _check_streak(cell: LoadedCell, expected: list[Array], layer_ns: int) -> int:
    """Finds a fault that comes on every n-th call. Returns the fastest call's time."""
    until = now_ns() + STREAK_NS
    for _ in range(STREAK_CALLS):
        call_ns, result = timed(cell.call, cell.spare_operands())
        layer_ns = min(layer_ns, call_ns)
        outputs = cell.download(result)
        if not (cell.definition.is_random(cell.case) or audit.agree(cell, outputs, expected)):
            raise Wrong(UNSTEADY)
        if now_ns() > until:
            break
    return layer_ns


def _floor_ns(cell: LoadedCell, block: bool) -> float:
    """What the loop and the sync add to each run, with no work to wait for."""
    done = cell.upload_one(cell.inputs[0], cell.specs[0]) if cell.in_place else None
    done = cell.call(cell.operands) if done is None else done
    count = 1000 if block else 5
    return min(run_ns(lambda: done, cell.backend.sync, count, block) for _ in range(3))


def _piece_layers(cell: LoadedCell, layer_ns: float, floor_ns: float, lazy: bool) -> int | None:
    """How many layers make a piece, where pieces add up to the time of a whole run."""
    settings = cell.backend.settings
    layers = ceil(max(PIECE_NS, PIECE_SYNCS * floor_ns) / layer_ns)
    if 2 * layers > cell.depth or cell.in_place or settings.cache == "cold":
        return None
    # Where a call returns only once its work is done, layers in a row cannot overlap.
    call_ns, result = timed(cell.layer, *cell.operands)
    if timed(cell.backend.sync, result)[0] * PIECE_SYNCS < call_ns:
        return layers
    longer = min(3 * layers, cell.depth)

    def ns_per_layer(count: int) -> float:
        return run_ns(cell.make_run(count, lazy), cell.backend.sync) / count

    # Noise only adds time, so one piece that keeps up shows that splitting costs nothing.
    allowed = (1 + PIECE_ERROR) * ns_per_layer(longer)
    return layers if any(ns_per_layer(layers) <= allowed for _ in range(4)) else None
