"""A workload without a reference. Its check is that it agrees with the baseline."""

from abc import abstractmethod
from collections.abc import Iterable

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.harness import system
from xbench.harness.timer import Run, now_ns, run_ns, timed
from xbench.harness.tolerance import difference
from xbench.protocol.messages import Calibration, Start
from xbench.protocol.outputs import Outputs
from xbench.workloads.base import Workload
from xbench.workloads.nested import KeyPath, Undo
from xbench.workloads.trials import framework_is_lazy

# Calls in a row that give a rough time and expose a random result, as far as the time allows.
MOST_REPEATS, REPEATS_NS = 8, 50e6
SHORT_RUN_NS = 50e3  # such runs are timed many at once, which hides the cost of the clock
SLOW_START_NS = 1e9  # a process that takes longer to get ready serves every round
UNSTEADY = "its result is random, or changes from call to call"
PUT_BACK = "it changes {}, which is put back before each run, untimed"


class ComparedWorkload(Workload):
    def __init__(self, backend: Backend, seed: int, is_checked: bool) -> None:
        """`is_checked` is false with --no-check or a single column."""
        super().__init__(backend, seed)
        self._is_checked = is_checked
        self._was_called = False
        self._began_ns = now_ns()
        self._settings_asked = backend.in_effect()

    @abstractmethod
    def first_call(self) -> tuple[int, Tensor]:
        """Its nanoseconds and its result. This also finds what each run must put back."""

    @abstractmethod
    def outputs(self, result: Tensor) -> Outputs:
        """Copies of the result's values."""

    def first_outputs(self, result: Tensor) -> Outputs:
        """The outputs that are held against the baseline's."""
        return self.outputs(result)

    def load_for_profile(self) -> Run:
        return self.make_run(1)

    def named_modules(self) -> dict[str, object]:
        return {}

    def call(self, run: Run) -> tuple[int, Tensor]:
        """One synced run from restored inputs: its nanoseconds and its result."""

        def synced() -> Tensor:
            self.sync(result := run())
            return result

        if self.restore:
            self.restore()
        return timed(synced)

    def put_back(self, changes: dict[KeyPath, Undo], idle: Tensor) -> None:
        """Has each run start without these changes. `idle` is something for `sync` to take."""

        def restore() -> None:
            for undo in changes.values():
                undo()
            self.backend.sync(idle)  # on a GPU the copies are only queued

        self.restore = restore if changes else None

    def changed_settings(self) -> list[str]:
        """The settings that the user's code has changed from what the target asks for."""
        changed = []
        for name, value in self.backend.in_effect().items():
            if value != self._settings_asked[name]:
                if isinstance(value, bool):
                    value = "on" if value else "off"
                changed.append(f"{name} to {value}")
        return changed

    def check_devices(self, devices: Iterable[str | None]) -> None:
        """Takes the device of each tensor of the result, or None where that is unknown."""
        target = self.backend.settings.device
        for device in dict.fromkeys(devices):
            if device == "cpu" and target != "cpu":
                self.backend.notes.append(
                    f"its result is on the CPU, so its work may not have run on {target}"
                )
            elif device not in (target, None):  # which no sync would wait for
                raise Unsupported(
                    f"its result is on {device}, and the target on {target}; "
                    "choose that with --device"
                )

    def check(self, request: Start) -> Calibration:
        self._was_called = True
        first_call_ns, result = self.first_call()
        ready_ns = now_ns() - self._began_ns
        outputs = self.first_outputs(result)
        run = self.make_run(1)
        self.backend.after_first_call()
        for change in self.changed_settings():
            self.backend.notes.append(f"it sets {change}, whatever the heading says")

        run_times: list[int] = []
        until = now_ns() + REPEATS_NS
        while not run_times or (len(run_times) < MOST_REPEATS and now_ns() < until):
            call_ns, result = self.call(run)
            run_times.append(call_ns)
            self._note_if_unsteady(outputs, result)
        if self._is_checked and ready_ns < SLOW_START_NS:
            with system.scribbled_memory():  # so that uninitialised memory reads as random
                self._note_if_unsteady(outputs, self.call(run)[1])
        if not self._is_checked:
            outputs.arrays = []
        outputs.save(request.outputs_file)

        fastest_ns = min(run_times)
        lazy = request.block and framework_is_lazy(run, self.sync, lambda: self.call(run)[0])
        block = request.block and not lazy
        count = 100 if block or fastest_ns < SHORT_RUN_NS else 5
        floor_ns = min(run_ns(lambda: result, self.sync, count, block) for _ in range(3))
        return Calibration(
            first_call_ms=first_call_ns / 1e6,
            run_ms=fastest_ns / 1e6,
            floor_ms=floor_ns / 1e6,
            notes=list(dict.fromkeys(self.backend.notes)),
            lazy=lazy,
            keep_process=ready_ns - fastest_ns > SLOW_START_NS,
        )

    def runs(self, calibration: Calibration, cache_bytes: int) -> tuple[Run, Run]:
        if not self._was_called:  # in a later round, whose process checks nothing
            self.first_call()
        return super().runs(calibration, cache_bytes)

    def _note_if_unsteady(self, first: Outputs, result: Tensor) -> None:
        if self._is_checked and not first.unchecked and difference(self.outputs(result), first):
            first.unchecked = UNSTEADY
