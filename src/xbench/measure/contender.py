"""One cell while it is being measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from xbench.measure import machine, stopping
from xbench.measure.lineup import Runner
from xbench.measure.workers import Fault, Process
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.results.document import Round

# A sample is disturbed if its threads waited for a core for more than this share of its time.
DISTURBED = 0.05
# After a switch the caches hold another process's data. A run this long refills them unnoticed.
SELF_WARMING = 0.05  # seconds


@dataclass(eq=False)
class Contender:
    case: Case
    runner: Runner
    baseline: Contender | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # settings that --best chose
    fault: Fault | None = None
    notes: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    losses: list[list[float]] = field(default_factory=list)  # for each sample, the share it waited
    first_call_ms: float | None = None
    run_seconds: float = 0.0
    floor_seconds: float = 0.0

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
        if self.run_seconds > SELF_WARMING * 4:
            return
        for _ in range(4):  # the guess came from a cold call, and may be far too long
            runs = self.runs
            reply = process.ask("sample", runs=runs, warm=0, block=block)
            self.run_seconds = min(self.run_seconds * 4, reply["ns"] / 1e9 / runs)
            if self.runs < 1.5 * runs:
                break
        if self.run_seconds < SELF_WARMING:
            self.floor_seconds = process.ask("floor", block=block) / 1e9

    def prepare(self, process: Process, seed: int, block: bool) -> None:
        """The start of a later round."""
        process.ask("prepare", case=self.case.to_json(), seed=seed, check=False)
        self._arm(process)
        if self.runs > 1:
            process.ask("sample", runs=self.runs, warm=0, block=block)

    def _arm(self, process: Process) -> None:
        process.ask("arm", cache_bytes=machine.cache_bytes(self.runner.device))

    @property
    def depth(self) -> int:
        return operator(self.case.operator).depth(self.case)

    @property
    def runs(self) -> int:
        return stopping.runs_per_sample(self.run_seconds)

    @property
    def warm_runs(self) -> int:
        return 0 if self.run_seconds > SELF_WARMING else -(-self.runs // 3)

    @property
    def sample_seconds(self) -> float:
        return self.run_seconds * (self.runs + self.warm_runs)

    def open_round(self) -> None:
        self.rounds.append(Round(self.runs, []))
        self.losses.append([])

    def sample(self, process: Process, block: bool) -> bool:
        """Takes one, and says whether it was left in peace."""
        current = self.rounds[-1]
        crowded = machine.others_running()
        reply = process.ask("sample", runs=current.runs, warm=self.warm_runs, block=block)
        current.ms.append(float(f"{reply['ns'] / current.runs / 1e6:.6g}"))
        self.losses[-1].append(lost_share(reply, machine.allowed_cores(), crowded))
        if self.losses[-1][-1] > DISTURBED:
            current.dropped.append(len(current.ms) - 1)
        return self.losses[-1][-1] <= DISTURBED

    def spoil_last_sample(self) -> None:
        current = self.rounds[-1]
        self.losses[-1][-1] = 1.0
        current.dropped = sorted({*current.dropped, len(current.ms) - 1})


def lost_share(reply: dict[str, int], cores: int, crowded: bool) -> float:
    """Threads that outnumber the cores also wait for each other, and that is no disturbance."""
    unused = cores * reply["ns"] - reply["cpu_ns"]
    import os

    if os.environ.get("XB_DEBUG"):
        print(
            "DBG",
            reply["ns"],
            round(reply["cpu_ns"] / reply["ns"], 2),
            round(reply["waited_ns"] / reply["ns"], 3),
            crowded,
        )
    return max(0, min(reply["waited_ns"], unused)) / reply["ns"]
