"""What a model's two workloads share: its outputs, and what its start costs."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain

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
        self._given: dict[str, list[float]] = {}
        self.costs_ms: dict[str, float] = {}
        self._peak_bytes: int | None = None

    @abstractmethod
    def load(self) -> Run: ...

    @abstractmethod
    def arrays(self, result: Tensor) -> list[tuple[Array, str]]:
        """A copy of each output, with its dtype."""

    @cached_property
    def run(self) -> Run:
        """The model is loaded only now, so that its weights count in the peak memory."""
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

    def note_given(self, name: str, arrays: Iterable[Array]) -> None:
        """Keeps the first values of tensors that another column may not share, in a fixed order."""
        heads = sorted(x.flat[:8].astype(float).tolist() for x in arrays if x.dtype != object)
        if values := list(chain(*heads)):
            self._given[name] = values

    def outputs(self, result: Tensor) -> Outputs:
        typed_arrays = self.arrays(result)
        computed_in = [*self.dtypes, *self.backend.rounds_to()]
        return Outputs(
            arrays=[array for array, _ in typed_arrays],
            dtypes=[dtype for _, dtype in typed_arrays],
            computed_in=computed_in,
            unchecked="" if typed_arrays else "its result holds no tensor",
            model_name=self.prepared.name,
            given=self._given,
            drift=max((DRIFT.get(dtype, 0) for dtype in computed_in), default=0),
        )

    def check(self, request: Start) -> Calibration:
        calibration = super().check(request)
        if self.backend.settings.compile:
            self.costs_ms["compile"] = max(0, calibration.first_call_ms - calibration.run_ms)
        return replace(
            calibration, keep_process=True, costs_ms=self.costs_ms, peak_bytes=self._peak_bytes
        )
