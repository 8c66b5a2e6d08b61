"""An operator of the catalogue as a workload: the order of its checks, and how it is sampled."""

import zlib
from collections.abc import Iterator
from itertools import cycle
from math import ceil

import numpy as np

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.harness.timer import Run, now_ns, run_ns, timed
from xbench.ops.case import Case
from xbench.ops.values import Array
from xbench.protocol.messages import Calibration, Start
from xbench.workloads.base import Workload, Wrong
from xbench.workloads.operator import audit, check
from xbench.workloads.operator.cell import LoadedCell

# A piece of a slow run is short beside the machine's slow spells, and long beside a sync.
PIECE_NS, PIECE_SYNCS = 15e6, 100
PIECE_ERROR = 0.04  # pieces that take this much longer than their layers in a row are not used
# Every result is checked for this many calls in a row, if they fit in the time.
STREAK_CALLS, STREAK_NS = 32, 10e6
MOST_COPIES = 20_000  # for cache=cold; more would take seconds to make in every round

HALF_COLD = "only the first layer of a run finds its operands cold; use --depth 1 for all of it"
LAZY = "its framework is lazy, so each result that feeds no other layer is synced"
WAITS = "its framework waits for the device after every layer, where others queue the next"
UNSTEADY = "a later call gave other values than the checked one, for the same operands"


class OperatorWorkload(Workload):
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        super().__init__(backend, seed)
        self.case = case
        self.cell = LoadedCell(backend, case, seed)
        self.depth = self.cell.depth
        self.bytes = self.cell.definition.bytes(case)
        self._expected: list[Array] = []  # the checked outputs of a timed run

    def make_run(self, layers: int) -> Run:
        return self.cell.make_run(layers)

    def check(self, request: Start) -> Calibration:
        cell, block = self.cell, request.block
        # Any compilation or tuning happens here.
        first_call_ns = timed(lambda: cell.layer)[0] + timed(cell.call, cell.spare_operands())[0]
        check.probes(cell)
        expected = check.run(cell, 1)
        audit.require_real_work(cell, expected)
        layer_ns = self._streak(expected)
        lazy = (block or cell.drops_results(self.depth)) and audit.is_lazy(cell)
        floor_ns = self._floor_ns(block=block and not lazy)
        piece = self._piece_layers(layer_ns, floor_ns, lazy) if request.may_split else None
        layers = piece or self.depth
        checked = check.run(cell, layers) if layers > 1 else expected
        return Calibration(
            first_call_ms=first_call_ns / 1e6,
            run_ms=layer_ns * self.depth / 1e6,
            floor_ms=floor_ns / 1e6,
            piece_layers=piece,
            lazy=lazy,
            checksum=_checksum(checked),
            notes=list(dict.fromkeys(self._notes(block, lazy))),
        )

    def _notes(self, block: bool, lazy: bool) -> Iterator[str]:
        backend = self.backend
        yield from backend.notes
        if backend.settings.cache == "cold" and self.depth > 1:
            yield HALF_COLD
        if lazy:
            yield LAZY
        if backend.waits_in_call and (block or self.depth > 1):
            yield WAITS
        if self.cell.drift:
            cause = f", as {backend.inexact}" if backend.inexact else ""
            yield f"its values are up to {100 * self.cell.drift:.2g}% off{cause}"

    def _streak(self, expected: list[Array]) -> int:
        """Finds a fault that comes on every n-th call. Returns the fastest call's time."""
        cell = self.cell
        until = now_ns() + STREAK_NS
        times: list[int] = []
        while not times or (len(times) < STREAK_CALLS and now_ns() < until):
            call_ns, result = timed(cell.call, cell.spare_operands())
            times.append(call_ns)
            if not cell.definition.is_random(self.case):
                self._require_same(cell.download(result), expected)
        return min(times)

    def _require_same(self, outputs: list[Array], expected: list[Array]) -> None:
        if not audit.agree(self.cell, outputs, expected):
            raise Wrong(UNSTEADY)

    def _floor_ns(self, block: bool) -> float:
        """What the loop and the sync add to each run, with no work to wait for."""
        done = self.cell.call(self.cell.spare_operands())
        return min(run_ns(lambda: done, self.sync, 1000 if block else 5, block) for _ in range(3))

    def _piece_layers(self, layer_ns: float, floor_ns: float, lazy: bool) -> int | None:
        """How many layers make a piece, where pieces add up to the time of a whole run."""
        cell = self.cell
        layers = ceil(max(PIECE_NS, PIECE_SYNCS * floor_ns) / layer_ns)
        if 2 * layers > self.depth or cell.in_place or self.backend.settings.cache == "cold":
            return None
        # Where a call returns only once its work is done, layers in a row cannot overlap.
        call_ns, result = timed(cell.layer, *cell.operands)
        if timed(self.sync, result)[0] * PIECE_SYNCS < call_ns:
            return layers

        def ns_per_layer(count: int) -> float:
            return run_ns(cell.make_run(count, lazy=lazy), self.sync) / count

        # Noise only adds time, so one piece that keeps up shows that splitting costs nothing.
        allowed = (1 + PIECE_ERROR) * ns_per_layer(min(3 * layers, self.depth))
        return layers if any(ns_per_layer(layers) <= allowed for _ in range(4)) else None

    def runs(self, calibration: Calibration, cache_bytes: int) -> tuple[Run, Run]:
        cell, lazy = self.cell, calibration.lazy
        self._layers = calibration.piece_layers or self.depth
        self._checksum = calibration.checksum
        run = cell.make_run(self._layers, lazy=lazy)
        if self.backend.settings.cache == "cold":
            run = self._cold_run(lazy, cache_bytes)
        elif not cell.in_place and self._layers > 2:
            return run, cell.make_run(2, lazy=lazy)
        return run, run

    def _cold_run(self, lazy: bool, cache_bytes: int) -> Run:
        """It takes turns with enough copies of the operands to fill the cache twice."""
        cell = self.cell
        size = sum(spec.bytes for spec in cell.specs)
        if size * MOST_COPIES < 2 * cache_bytes:
            raise Unsupported("cache=cold needs larger operands to rotate through the cache")
        runs = [
            cell.make_run(self._layers, lazy=lazy, operands=cell.upload(cell.inputs))
            for _ in range(2 * cache_bytes // size + 2)
        ]
        if self.backend.settings.weights == "constant":  # each set is packed at its first call
            for run in runs:
                self.sync(run())
        turn = cycle(runs).__next__
        return lambda: turn()()

    def verify(self, result: Tensor) -> None:
        cell = self.cell
        if cell.in_place:  # its operand has changed with every run, so a short run stands in
            check.run(cell, 2)
        elif not cell.repeatable:
            check.outputs(cell, cell.inputs, result)
        elif self._expected:
            self._require_same(cell.download(result), self._expected)
        else:  # only the checksum has come from the first process
            outputs = [np.array(array) for array in cell.download(result)]
            same = _checksum(outputs) == self._checksum
            self._expected = outputs if same else check.run(cell, self._layers)
            self._require_same(outputs, self._expected)

    def kernel(self, run: Run) -> str | None:
        return self.backend.kernel(self.case, run, self.cell.operands)


def _checksum(arrays: list[Array]) -> int:
    return sum(zlib.crc32(np.ascontiguousarray(array).data) for array in arrays)
