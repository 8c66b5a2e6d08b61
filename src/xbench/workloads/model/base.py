"""What a model's two workloads share: its outputs, and what its start costs."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

from xbench.backends.base import Backend, Tensor
from xbench.harness import system
from xbench.harness.timer import Run, timed
from xbench.ops.values import Array
from xbench.protocol.messages import Calibration, Start
from xbench.protocol.outputs import Outputs
from xbench.protocol.work import ModelWork
from xbench.workloads.compared import ComparedWorkload

# The relative L2 distance that rounding may reach through a deep network, by its coarsest dtype.
# Two runtimes are up to 19% apart on an int8 MiniLM of six layers; unrelated outputs are 141%.
DRIFT = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1, "int8": 0.5}


class ModelWorkload(ComparedWorkload):
    def __init__(self, backend: Backend, work: ModelWork, seed: int) -> None:
        super().__init__(backend, seed, work.row.check)
        self.row, self.prepared = work.row, work.model
        self.dtypes: list[str] = []  # that it computes in
        self.given = {"the weights": [0.0]}  # as Outputs has it
        self.costs_ms: dict[str, float] = {}
        self._peak_bytes: int | None = None

    @abstractmethod
    def load(self) -> Run: ...

    @abstractmethod
    def arrays(self, result: Tensor) -> list[tuple[Array, str]]:
        """A copy of each output, with its dtype."""

    @cached_property
    def run(self) -> Run:
        """It is loaded only now, so that the weights count in the peak memory."""
        load_ns, run = timed(self.load)
        self.costs_ms["load"] = load_ns / 1e6
        return run

    def make_run(self, layers: int) -> Run:
        return self.run

    def first_call(self) -> tuple[int, Tensor]:
        peak = system.PeakMemory()
        called = self.load_and_call()
        self._peak_bytes = peak.bytes() if self.backend.settings.gpu is None else None
        return called

    def load_and_call(self) -> tuple[int, Tensor]:
        return self.call(self.run)

    def note_inputs(self, arrays: list[Array]) -> None:
        heads = sorted(x.flat[:8].astype(float).tolist() for x in arrays if x.dtype != object)
        self.given["the inputs"] = [0, *(value for head in heads for value in head)]

    def outputs(self, result: Tensor) -> Outputs:
        found, dtypes = self.arrays(result), [*self.dtypes, *self.backend.rounds_to()]
        return Outputs(
            [array for array, _ in found],
            [dtype for _, dtype in found],
            dtypes,
            unchecked="" if found else "its result holds no tensor",
            model_name=self.prepared.name,
            given=self.given,
            drift=max((DRIFT.get(dtype, 0) for dtype in dtypes), default=0),
        )

    def check(self, request: Start) -> Calibration:
        found = super().check(request)
        if self.backend.settings.compile:
            self.costs_ms["compile"] = max(0, found.first_call_ms - found.run_ms)
        return replace(
            found, keep_process=True, costs_ms=self.costs_ms, peak_bytes=self._peak_bytes
        )
