"""A cell's footnotes: what was computed, and whatever weakens its time or its ratio."""

from __future__ import annotations

from collections.abc import Iterator

from xbench.analysis.setups import written
from xbench.analysis.stats import MARGIN
from xbench.measure import machine
from xbench.measure.budget import PLANNED_ROUNDS
from xbench.measure.cells import WindowCell
from xbench.measure.estimates import TOLERABLE, Estimate
from xbench.measure.speed import JudgedVisit
from xbench.measure.targets.live import LiveTarget
from xbench.results.document import Note
from xbench.results.privacy import without_home

MOSTLY = 0.5
NEAR_FLOOR = 0.2
FEW_SAMPLES = 8

UNCLEAR = Note(
    "ratio",
    f"unclear: the interval neither clears the {MARGIN:.0%} margin nor lies inside it; "
    "a longer --max-time, with a finer --precision, would narrow it",
)


def no_time(threads: int) -> Note:
    remedy = ", or lower --threads" * (threads > 1)
    return Note("status", f"other processes kept taking its cores; wait for them{remedy}")


def on_company(live: LiveTarget, targets: list[LiveTarget], overlapped: bool) -> list[Note]:
    """With whom a target shares its hardware, as a window starts."""
    notes = [Note("time", "another xbench may have been running beside this one")] * overlapped
    if live.card and live.card.programs():
        notes.append(Note("time", "another program was on the card, and may have slowed it"))
    if live.exclusive_card and len(targets) > 1:
        unpaired = (
            "the card allows one process at a time, so the targets took turns by rounds, and "
            "their samples were not paired"
        )
        notes.append(Note("time", unpaired))
    return notes


def on_work(cell: WindowCell, best: bool) -> list[Note]:
    chosen = ", ".join(f"{name}={written(value)}" for name, value in cell.changes.items())
    raced = f"--best chose {chosen}" if chosen else "--best kept the target's own settings"
    own = cell.calibration.notes if cell.calibration else []
    if cell.shared_fault:
        cause = without_home(cell.shared_fault.note)
        own = [*own, f"it got a process of its own, after a fault in a shared one: {cause}"]
    return [Note("work", text) for text in [raced] * best + own]


def on_time(cell: WindowCell, estimate: Estimate, visits: list[JudgedVisit]) -> list[Note]:
    texts = [*_on_samples(estimate, visits), *_on_runs(cell, estimate), *_on_cores(cell)]
    return [Note("time", text) for text in texts]


def _on_samples(estimate: Estimate, visits: list[JudgedVisit]) -> Iterator[str]:
    if estimate.basis == "disturbed":
        yield (
            f"the machine was busy throughout, so this time may be up to {TOLERABLE:.0%} too high; "
            "run again when it is idle"
        )
    elif estimate.basis == "slow spell":
        yield "this time is from a slow spell of the machine, and may be too high; run again"
    elif estimate.samples < FEW_SAMPLES and len(estimate.rounds) < PLANNED_ROUNDS:
        set_aside = sum(not each.at_full_speed for each in visits) > MOSTLY * len(visits)
        remedy = "the machine was busy for the others" if set_aside else "raise --max-time for more"
        yield f"the time rests on under {FEW_SAMPLES} samples; {remedy}"


def _on_runs(cell: WindowCell, estimate: Estimate) -> Iterator[str]:
    if estimate.uneven:
        mean = f"{float(f'{estimate.mean_ms:.3g}'):g}"
        yield f"this is the median of runs that differ widely; their mean is {mean} ms"
    if sum(visit.samples.page_faults for visit in estimate.visits) > len(estimate.visits) / 4:
        yield "its runs kept taking new memory, so this time includes page faults"
    if cell.calibration and cell.calibration.floor_ms > NEAR_FLOOR * estimate.time.value:
        yield (
            f"the timing loop and the sync alone take over {NEAR_FLOOR:.0%} of this time; "
            "try --sync block, or a larger case"
        )


def _on_cores(cell: WindowCell) -> Iterator[str]:
    threads, limit = cell.live.threads, machine.cpu_limit()
    if limit is not None and limit < threads:
        remedy = "lower --threads, or raise the limit" if threads > 1 else "raise the limit"
        yield (
            f"a cgroup allows {limit:g} CPUs, too few for {threads} thread{'s' * (threads > 1)}, "
            f"so the runs stall; {remedy}"
        )
    elif machine.allowed_cores() < threads:
        yield f"{threads} threads share {machine.allowed_cores()} cores; lower --threads"
