"""One cell while it is being measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from typing import Any

from xbench.measure import machine, stopping
from xbench.measure.lineup import Runner
from xbench.measure.workers import Fault, Process
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.results.document import Round

# A sample is disturbed if its threads waited for a core for more than this share of its time.
DISTURBED = 0.05
# After a switch the caches hold another process's data, and a last-level cache admits new data
# slowly: times keep falling over some ten passes through it.
REFILL_LAYERS, REFILL_RATE = 12, 2e9  # bytes a second
SELF_WARMING = 0.015  # seconds; a run this long does not notice waking up
SETTLING = 0.15  # seconds, at most
OVERESTIMATE = 1.5  # a run's estimated time may be this many times a sample's, and stand


@dataclass(eq=False)
class Contender:
    case: Case
    runner: Runner
    baseline: Contender | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # settings that --best chose
    fault: Fault | None = None
    notes: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    losses: list[list[float]] = field(default_factory=list)  # for each sample, the share it lost
    first_call_ms: float | None = None
    run_seconds: float = 0.0
    floor_seconds: float = 0.0
    faulting_samples: int = 0  # those that still took new memory
    _waits: list[float] = field(default_factory=list)

    def fork(self, timeout: float) -> Process:
        return self.runner.fork(timeout, **self.changes)

    def check(self, process: Process, seed: int) -> None:
        """The first round's start: check one layer, and guess a run's time from it."""
        reply = process.ask("prepare", case=self.case.to_json(), seed=seed, check=True)
        self.first_call_ms = reply["first_call_ns"] / 1e6
        self.notes += dict.fromkeys(reply["notes"])
        self.run_seconds = process.ask("check_layer") / 1e9 * self.depth

    def calibrate(self, process: Process, block: bool) -> None:
        if self.depth > 1:
            process.ask("check_run")
        self._arm(process)
        if self.run_seconds > SETTLING:
            return
        # The guess came from a cold call, and may be far too long.
        self.run_seconds = process.ask("settle", seconds=SETTLING) / 1e9
        if self.warm_runs:
            reply = process.ask("sample", runs=self.runs, warm=self.warm_runs, block=block)
            self._revise(process, reply["run_ns"] / 1e9, block)

    def _revise(self, process: Process, run_seconds: float, block: bool) -> None:
        self.run_seconds = min(self.run_seconds, run_seconds)
        if self.warm_runs and not self.floor_seconds:
            self.floor_seconds = process.ask("floor", block=block) / 1e9

    def prepare(self, process: Process, seed: int) -> None:
        """The start of a later round."""
        process.ask("prepare", case=self.case.to_json(), seed=seed, check=False)
        self._arm(process)
        if self.warm_runs:
            process.ask("settle", seconds=SETTLING)

    def _arm(self, process: Process) -> None:
        process.ask("arm", cache_bytes=machine.cache_bytes(self.runner.device))

    @cached_property
    def depth(self) -> int:
        return operator(self.case.operator).depth(self.case)

    @cached_property
    def _cached_bytes(self) -> int:
        touched = operator(self.case.operator).bytes(self.case)
        return min(touched, machine.cache_bytes(self.runner.device))

    @property
    def runs(self) -> int:
        return stopping.runs_per_sample(self.run_seconds)

    @property
    def warm_runs(self) -> int:
        refill = self._cached_bytes / REFILL_RATE / self.run_seconds
        if self.run_seconds > SELF_WARMING and refill < 0.1:
            return 0
        return max(ceil(self.runs / 4), ceil(min(refill, REFILL_LAYERS / self.depth)))

    @property
    def sample_seconds(self) -> float:
        return self.run_seconds * (self.runs + self.warm_runs)

    def open_round(self) -> None:
        self.rounds.append(Round(self.runs, []))
        self.losses.append([])
        self._waits = []

    def sample(self, process: Process, block: bool) -> None:
        current, warm = self.rounds[-1], self.warm_runs
        reply = process.ask("sample", runs=current.runs, warm=warm, block=block)
        # A stall while calibrating would leave every round too cold, and no interval would show it.
        if OVERESTIMATE * reply["run_ns"] / 1e9 < self.run_seconds:
            self._revise(process, reply["run_ns"] / 1e9, block)
            current.runs = self.runs
            if self.warm_runs > warm:
                self.sample(process, block)
                return
        current.ms.append(float(f"{reply['run_ns'] / 1e6:.6g}"))
        self.faulting_samples += reply["grew"]
        self._waits.append(waiting_share(reply, machine.allowed_cores()))

    @property
    def waited(self) -> bool:
        return any(wait > DISTURBED for wait in self._waits)

    def judge(self, neighbours: float, spoilt: set[int]) -> set[int]:
        """Drops this round's disturbed samples, given the share of a core that others took."""
        self.losses[-1] = [
            1.0 if at in spoilt else min(wait, neighbours) for at, wait in enumerate(self._waits)
        ]
        self.rounds[-1].dropped = [at for at, x in enumerate(self.losses[-1]) if x > DISTURBED]
        return set(self.rounds[-1].dropped)


def waiting_share(reply: dict[str, int], cores: int) -> float:
    """Threads that outnumber the cores also wait for each other, while the cores stay theirs."""
    unused = cores * reply["wall_ns"] - reply["ran_ns"]
    return max(0, min(reply["waited_ns"], unused)) / reply["wall_ns"]
