"""Measure a group of cells against each other: short samples, in turns, in fresh processes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random

from xbench.measure import stopping
from xbench.measure.clock import Clock
from xbench.measure.contender import Contender
from xbench.measure.neighbours import Neighbours
from xbench.measure.reference import Reference
from xbench.measure.stopping import Progress, Rule
from xbench.measure.workers import Fault, Process
from xbench.plan.options import flag
from xbench.results import stats

MINUTES = 90.0  # seconds for a case, from which the user is told
LONG_CALL = 15.0  # a case makes at least six such calls


@dataclass(frozen=True)
class Conditions:
    clock: Clock
    seed: int
    block: bool
    timeout: float
    notice: Callable[[str], None]


@contextmanager
def at_fault(contender: Contender) -> Iterator[None]:
    """A fault costs this cell, and the others go on."""
    try:
        yield
    except Fault as fault:
        contender.fault = fault


class Contest:
    def __init__(self, contenders: list[Contender], conditions: Conditions, rule: Rule) -> None:
        self.contenders, self.conditions, self.rule = contenders, conditions, rule
        self.reference = Reference(max(c.runner.settings["threads"] for c in contenders))
        self._order = Random(f"{conditions.seed} {contenders[0].case.to_json()}")
        self._starting_order: list[Contender] = []
        self._peaceful_share = 0.0  # of the last round's passes
        self._warned = False

    @property
    def live(self) -> list[Contender]:
        return [contender for contender in self.contenders if contender.fault is None]

    @property
    def _rounds(self) -> int:
        return len(self.reference.serial)

    def run(self) -> None:
        clock = self.conditions.clock
        start, lost = clock.now(), 0.0
        while self.live:
            before = clock.now()
            self.round()
            lost += (clock.now() - before) * (1 - self._peaceful_share)
            if stopping.finished(self._progress(clock.now() - start, lost), self.rule):
                break

    def round(self) -> None:
        first, start = self._rounds == 0, self.conditions.clock.now()
        # Who starts first gets other pages of memory, so every second round reverses the order.
        reverse = [c for c in reversed(self._starting_order) if c.fault is None]
        self._starting_order = reverse if self._rounds % 2 else self._shuffled()
        with ExitStack() as stack:
            processes = {}
            for contender in self._starting_order:
                with at_fault(contender):
                    process = stack.enter_context(contender.fork(self.conditions.timeout))
                    processes[contender] = process
                    process.on_wait = partial(self._still_waiting, contender)
                    self._start(contender, process, first)
            if self.live:
                self._sample(processes, self.conditions.clock.now() - start)
            for contender in self.live if first else ():
                if contender.run_seconds / contender.depth < 0.05:
                    with at_fault(contender):  # some faults show only after many calls
                        processes[contender].ask("check_layer")

    def _start(self, contender: Contender, process: Process, first: bool) -> None:
        conditions = self.conditions
        if not first:
            contender.prepare(process, conditions.seed)
            return
        contender.check(process, conditions.seed)
        run = contender.run_seconds
        if contender.depth > 1 and run > 3 * conditions.timeout and run / contender.depth > 0.01:
            raise Fault(
                "timeout", f"one run would take about {run:.0f} s; raise --timeout, or cut --depth"
            )
        if 4 * run > MINUTES:
            self._warn(contender, f"one run takes about {run:.0f} s")
        contender.calibrate(process, conditions.block)

    def _sample(self, processes: dict[Contender, Process], start_seconds: float) -> None:
        clock = self.conditions.clock
        pass_seconds = sum(contender.sample_seconds for contender in self.live)
        cells, budget = len(self.live), self.rule.budget
        wanted = stopping.passes_per_round(pass_seconds, cells, start_seconds, budget)
        deadline = clock.now() + 3 * wanted * pass_seconds
        for contender in self.live:
            contender.open_round()
        self.reference.open_round()
        neighbours = Neighbours(processes[contender].pid for contender in self.live)
        interrupted: set[int] = set()
        for number in count():
            pauses = clock.pauses
            self.reference.sample(number)
            for contender in self._shuffled():
                with at_fault(contender):
                    contender.sample(processes[contender], self.conditions.block)
            interrupted |= {number} if clock.pauses != pauses else set()
            if number + 1 < wanted and clock.now() < deadline and self.live:
                continue
            if any(contender.waited for contender in self.live) and not neighbours.can_tell():
                continue
            share = neighbours.share()
            dropped = set().union(*(c.judge(share, interrupted) for c in self.live))
            self._peaceful_share = 1 - len(dropped) / (number + 1)
            if number + 1 - len(dropped) >= wanted or clock.now() + pass_seconds > deadline:
                break

    def _shuffled(self) -> list[Contender]:
        return self._order.sample(self.live, len(self.live))

    def _progress(self, spent: float, lost: float) -> Progress:
        paired = [(c, c.baseline) for c in self.live if c.baseline and not c.baseline.fault]
        if paired:
            usable = [len(stats.round_ratios(c.rounds, base.rounds)) for c, base in paired]
            intervals = [stats.ratio_of(c.rounds, base.rounds) for c, base in paired]
        else:
            usable = [sum(bool(round_.kept()) for round_ in c.rounds) for c in self.live]
            intervals = [stats.time_of(c.rounds) for c in self.live]
        widest = max((i.spread if i else float("inf") for i in intervals), default=0)
        return Progress(self._rounds, min(usable, default=0), widest, spent, lost)

    def _still_waiting(self, contender: Contender, seconds: float) -> None:
        compiling = contender.runner.settings["compile"] and contender.first_call_ms is None
        if seconds > LONG_CALL and not compiling:  # a smaller case compiles no sooner
            self._warn(contender, f"one step has taken over {LONG_CALL:.0f} s")

    def _warn(self, contender: Contender, seen: str) -> None:
        if not self._warned:
            self._warned = True
            self.conditions.notice(
                f"This case will take minutes on {contender.runner.target.label}: {seen}. "
                f"To shrink it, use {shrinking_option(contender)}."
            )


def shrinking_option(contender: Contender, factors: tuple[str, ...] = ("batch", "depth")) -> str:
    params = contender.case.params
    for name in factors:
        if params.get(name, 1) > 1:
            return f"{flag(name)} 1"
    with suppress(StopIteration):
        return "a smaller " + flag(next(n for n in ("resolution", "size", "shape") if n in params))
    return "a smaller shape"
