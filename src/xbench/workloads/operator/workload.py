"""An operator of the catalogue as a workload."""

from __future__ import annotations

from typing import Any

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.ops.case import Case
from xbench.ops.values import Array
from xbench.worker.protocol import Calibration, Start
from xbench.worker.timer import Run
from xbench.workloads.base import Workload, Wrong
from xbench.workloads.operator import audit
from xbench.workloads.operator.calibration import calibrate
from xbench.workloads.operator.cell import LoadedCell, copies
from xbench.workloads.operator.runs import rotating

MOST_COPIES = 20_000  # for cache=cold; more would take seconds to make in every round
CHANGED = "a timed run gave other values than the checked one, for the same operands"


class OperatorWorkload(Workload):
    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        super().__init__(backend, case, seed)
        self._cell = cell = LoadedCell(backend, case, seed)
        self.depth, self.bytes = cell.depth, cell.definition.bytes(case)
        self._expected: list[Array] | None = None

    def make_run(self, layers: int) -> Run:
        return self._cell.make_run(layers)

    def check(self, request: Start) -> Calibration:
        return calibrate(self._cell, request.block, request.may_split)

    def runs(self, calibration: Calibration, cache_bytes: int) -> tuple[Run, Run]:
        cell, lazy = self._cell, calibration.lazy
        self._layers, self._checksum = calibration.piece_layers or self.depth, calibration.checksum
        run = cell.make_run(self._layers, lazy)
        if self.backend.settings.cache == "cold":
            run = self._cold_run(lazy, cache_bytes)
        elif not cell.in_place and self._layers > 2:
            return run, cell.make_run(2, lazy)
        return run, run

    def _cold_run(self, lazy: bool, cache_bytes: int) -> Run:
        cell, size = self._cell, sum(spec.bytes for spec in self._cell.specs)
        if size * MOST_COPIES < 2 * cache_bytes:
            raise Unsupported("cache=cold needs larger operands to rotate through the cache")
        runs = [
            cell.make_run(self._layers, lazy, cell.upload(cell.inputs))
            for _ in range(2 * cache_bytes // size + 2)
        ]
        if self.backend.settings.weights == "constant":  # each set is packed at its first call
            for run in runs:
                self.sync(run())
        return rotating(runs)

    def verify(self, result: Tensor) -> None:
        cell = self._cell
        if cell.in_place:  # its operand has changed with every run, so a short run stands in
            cell.checked_run(2)
        elif not cell.repeatable:
            cell.checker.outputs(cell.inputs, result)
        elif self._expected is None:  # only the checksum has come from the first process
            outputs = copies(cell.download(result))
            same = audit.checksum(outputs) == self._checksum
            self._expected = outputs if same else cell.checked_run(self._layers)
            self._require_expected(outputs, self._expected)
        else:
            self._require_expected(cell.download(result), self._expected)

    def _require_expected(self, outputs: list[Array], expected: list[Array]) -> None:
        if not audit.agree(self._cell, outputs, expected):
            raise Wrong(CHANGED)

    def kernel(self, run: Run) -> str | None:
        return self.backend.kernel(self.case, run, self._cell.operands)

    @staticmethod
    def alternatives(backend: Backend, case: Case) -> list[dict[str, Any]]:
        return backend.alternatives(case)
