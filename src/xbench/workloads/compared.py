"""A workload without a reference. Its check is that it agrees with the baseline."""

from abc import abstractmethod

from xbench.backends.base import Tensor
from xbench.worker import system
from xbench.worker.protocol import Calibration, Start
from xbench.worker.timer import Run, now_ns, run_ns, timed
from xbench.workloads.base import Workload
from xbench.workloads.outputs import UNCHECKED, Outputs, difference

# Calls in a row that give a rough time and expose a random result, as far as the time allows.
MOST_REPEATS, REPEATS_NS = 8, 50e6
SHORT_RUN_NS = 50e3  # such runs are timed many at once, which hides the cost of the clock
SLOW_START_NS = 1e9  # a process that takes longer to get ready serves every round
UNSTEADY = "its result is random, or changes from call to call"


class ComparedWorkload(Workload):
    """Its case has the parameter `check`, which is false with --no-check or a single column."""

    began_ns = 0  # a subclass sets this first, as its loading counts towards a slow start

    @abstractmethod
    def outputs(self, result: Tensor) -> Outputs:
        """Copies of the result's values."""

    def first_call(self, run: Run) -> tuple[int, Outputs]:
        """Any compilation happens here."""
        call_ns, result = self.call(run)
        return call_ns, self.outputs(result)

    def call(self, run: Run) -> tuple[int, Tensor]:
        def synced() -> Tensor:
            self.sync(result := run())
            return result

        if self.restore:
            self.restore()
        return timed(synced)

    def check(self, request: Start) -> Calibration:
        run = self.make_run(1)
        ready_ns = now_ns() - self.began_ns
        first_call_ns, outputs = self.first_call(run)
        run_times: list[int] = []
        until = now_ns() + REPEATS_NS
        while not run_times or (len(run_times) < MOST_REPEATS and now_ns() < until):
            call_ns, result = self.call(run)
            run_times.append(call_ns)
            self._note_if_unsteady(outputs, result)
        if self.case.check and first_call_ns + ready_ns < SLOW_START_NS:
            with system.scribbled_memory():  # so that uninitialised memory reads as random
                self._note_if_unsteady(outputs, self.call(run)[1])
        notes = self.backend.notes
        if not self.case.check:
            outputs.arrays, outputs.unchecked = [], "it was not asked for"
        elif outputs.unchecked:
            notes.append(f"{outputs.unchecked}, {UNCHECKED}")
        outputs.save(request.outputs)
        lazy = request.block and self._is_lazy(run)
        block = request.block and not lazy
        count = 100 if block or min(run_times) < SHORT_RUN_NS else 5
        floor_ns = min(run_ns(lambda: result, self.sync, count, block) for _ in range(3))
        return Calibration(
            first_call_ms=first_call_ns / 1e6,
            run_ms=min(run_times) / 1e6,
            floor_ms=floor_ns / 1e6,
            notes=list(dict.fromkeys(notes)),
            lazy=lazy,
            keep_process=ready_ns + first_call_ns - min(run_times) > SLOW_START_NS,
        )

    def _note_if_unsteady(self, first: Outputs, result: Tensor) -> None:
        if self.case.check and not first.unchecked and difference(self.outputs(result), first):
            first.unchecked = UNSTEADY

    def _is_lazy(self, run: Run) -> bool:
        """Whether a result is computed only when it is itself synced."""

        def trial() -> bool:
            earlier = run()
            call_ns = self.call(run)[0]
            forcing_ns, idle_ns = (timed(self.sync, earlier)[0] for _ in range(2))
            return forcing_ns > 2 * idle_ns + call_ns / 4

        return sum(trial() for _ in range(3)) > 1
