"""Sample a few cases in turn, in rounds of fresh processes, until their times are confirmed."""

from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from random import Random
from typing import NamedTuple

from xbench.analysis import estimator, stats
from xbench.analysis.estimator import CONFIRMING, UNDISTURBED, Estimate
from xbench.measure import budget, speed
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.placing import placed
from xbench.measure.rounds import RoundProcesses
from xbench.protocol.messages import Samples, TakeProfile
from xbench.protocol.work import ModelWork
from xbench.results.document import Profile
from xbench.runtime.connection import Fault
from xbench.runtime.references import Reading

Comparison = list[WindowCell]  # a baseline, and then the cells that are set against it

PIECES_TO_JUDGE = 12  # samples, before a cell's pieces are believed to stall


class _RawVisit(NamedTuple):
    """A visit, before it is known how much of it other programs took."""

    cell: WindowCell
    turn: int
    samples: Samples
    seconds: float


class Window:
    def __init__(self, context: Context, threads: int = 1) -> None:
        """`threads` is for the parallel reference workload."""
        self.groups: list[WindowGroup] = []
        self.readings: list[Reading] = []  # of the reference workloads, after each visit
        self._threads = threads
        self._earlier_times = context.host.best_times()
        self._host = context.host
        self._processes = RoundProcesses(context)
        self._precision = context.options.precision
        self._random = Random(context.options.seed)
        self._began = context.host.clock.now()
        self._turns = count()

    @property
    def spent(self) -> float:
        return self._host.clock.now() - self._began

    @property
    def cells(self) -> list[WindowCell]:
        return [cell for group in self.groups for cell in group.sound_cells]

    def estimates(self) -> dict[WindowCell, Estimate]:
        """For each cell that has a time, widened by the noise that all of them saw."""
        alone = {}
        for cell in self.cells:
            if estimate := cell.estimate():
                alone[cell] = estimate
        return dict(zip(alone, estimator.with_host_noise(list(alone.values())), strict=True))

    def slowness(self) -> float:
        return speed.slowness(self._times(), self._earlier_times)

    def _times(self) -> dict[str, float]:
        return {
            cell.history_key: estimate.time.value for cell, estimate in self.estimates().items()
        }

    def check(self, group: WindowGroup) -> None:
        """The processes that check the cells go on to serve the first round."""
        for cell in chain(*self._processes.batches(group.sound_cells)):
            self._processes.start(cell)

    def measure_rounding(self, cell: WindowCell) -> None:
        self._processes.measure_rounding(cell)

    def close(self) -> None:
        self._processes.close()

    def run(self, seconds: float, after_round: Callable[[], None] = lambda: None) -> None:
        """Every cell gets the rounds that can confirm its time, even if that takes longer."""
        # One cell's slow check, compilation or timeout must not cost the others their rounds.
        self._began += max(0, self.spent - budget.CHECKING_SHARE * seconds)
        for number in count():
            began = self.spent
            self._round(number, seconds)
            after_round()
            if any(cell.rounds < CONFIRMING for cell in self.cells):
                continue
            out_of_time = self.spent + (self.spent - began) > seconds
            if out_of_time or not self.cells or self._may_stop_early(seconds):
                break
        self._host.remember_times(self._times())

    def profile(self, cell: WindowCell, ms: float, stem: Path) -> Profile:
        """In the process that holds the cell, as a model is slow to load again.

        `ms` is the cell's time. The profiler writes files whose paths start with `stem`.
        """
        try:
            profiled = self._processes.profile(cell, TakeProfile(cell.number, ms, str(stem)))
        except Fault as fault:
            failed = "" if fault.status == "unsupported" else "its profiler failed: "
            return Profile(missing=failed + fault.note)
        model = cell.work.model if isinstance(cell.work, ModelWork) else None
        graph = model.graph if model and cell.live.loaded.model_format == "onnx" else None
        return Profile(placed(profiled, graph.path if graph else None))

    def _may_stop_early(self, seconds: float) -> bool:
        long_enough = self.spent >= min(budget.SHORTEST_WINDOW, budget.SHORTEST_SHARE * seconds)
        return long_enough and not self._unsettled() and self.slowness() <= speed.SLOW

    def _comparisons(self) -> list[Comparison]:
        return [cells for group in self.groups for cells in group.comparisons()]

    def _unsettled(self) -> list[Comparison]:
        """The comparisons with a time that is not yet confirmed, or a ratio without a verdict."""
        estimates = self.estimates()

        def is_settled(cells: Comparison) -> bool:
            if not all(cell in estimates for cell in cells):
                return False
            if any(estimates[cell].disagreement > self._precision for cell in cells):
                return False
            baseline, *rivals = (estimates[cell] for cell in cells)
            ratios = (estimator.ratio(rival, baseline) for rival in rivals)
            return "unclear" not in map(stats.verdict, ratios)

        return [cells for cells in self._comparisons() if not is_settled(cells)]

    def _round(self, number: int, window_seconds: float) -> None:
        cells = self._random.sample(self.cells, len(self.cells))
        for batch in self._processes.batches(cells):
            began = self.spent
            for cell in batch:
                self._processes.start(cell)
            seconds = budget.sampling_seconds(window_seconds, len(cells), self.spent - began)
            self._sample(batch, number, seconds * len(batch) / len(cells))
        self._processes.end_round()
        for cell in self.cells:
            _stop_splitting_if_it_stalls(cell)

    def _sample(self, batch: list[WindowCell], round_: int, seconds: float) -> None:
        """Every comparison gets a turn, and then the unsettled ones share the time that is left."""
        until = self.spent + seconds
        length = budget.visit_seconds(seconds, len(batch))
        turns = self._comparisons()
        later = self._unsettled() or self._comparisons()
        while True:
            began = self.spent
            self._take_turns([[c for c in cells if c in batch] for cells in turns], round_, length)
            turns = later
            if self.spent + (self.spent - began) / 2 > until or self.spent == began:
                return

    def _take_turns(self, turns: list[Comparison], round_: int, seconds: float) -> None:
        neighbours = self._host.watch_neighbours(self._processes.pids)
        visits: list[_RawVisit] = []
        while any(cell.fault is None for cell in chain(*turns)):
            for cells in self._random.sample(turns, len(turns)):
                turn = next(self._turns)
                for cell in self._random.sample(cells, len(cells)):
                    began = self.spent
                    if samples := self._visit(cell, seconds):
                        visits.append(_RawVisit(cell, turn, samples, max(self.spent - began, 1e-6)))
                    self.readings.append(self._host.read_references(self._threads))
            if neighbours.can_tell() or all(x.samples.waited <= UNDISTURBED for x in visits):
                break
        # A framework's threads also wait for each other, which is part of its time. So a visit
        # lost at most what other programs took.
        taken_by_others = neighbours.seconds()
        for cell, turn, samples, took in visits:
            cell.add(round_, turn, samples, most_lost=taken_by_others / took)

    def _visit(self, cell: WindowCell, seconds: float) -> Samples | None:
        pauses = self._host.clock.pauses
        # Uneven lengths keep a kernel's own rhythm from falling in step with the visits.
        length = seconds * self._random.uniform(0.7, 1.3)
        fewest = self._random.choice((2, 2, 3))
        samples = None if cell.fault else self._processes.sample(cell, length, fewest)
        return samples if self._host.clock.pauses == pauses else None  # Ctrl-Z spoils a visit


def _stop_splitting_if_it_stalls(cell: WindowCell) -> None:
    """Scaling up the fastest piece would leave out the slow calls that every whole run has."""
    is_split = cell.calibration and cell.calibration.piece_layers
    estimate = cell.estimate() if is_split else None
    if not (estimate and estimate.stalls):
        return
    if sum(len(visit.ms) for visit in estimate.undisturbed) >= PIECES_TO_JUDGE:
        cell.may_split, cell.calibration = False, None
        cell.discard_samples()
