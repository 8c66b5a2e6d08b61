"""A cell's footnotes: what was computed, and whatever weakens its time or its ratio."""

from collections.abc import Iterator

from xbench.analysis.estimator import UNDISTURBED, Estimate
from xbench.analysis.setups import written
from xbench.analysis.stats import MARGIN
from xbench.measure.cells import WindowCell
from xbench.results.document import Note
from xbench.runtime import machine
from xbench.runtime.live import LiveTarget

NEAR_FLOOR = 0.2

UNCLEAR = Note(
    "ratio",
    f"unclear: the interval neither clears the {MARGIN:.0%} margin nor lies inside it; "
    "a longer --max-time may narrow it",
)


def no_time(threads: int) -> Note:
    remedy = ", or lower --threads" if threads > 1 else ""
    return Note("status", f"other processes kept taking its cores; wait for them{remedy}")


def on_company(live: LiveTarget, targets: list[LiveTarget], overlapped: bool) -> list[Note]:
    """With whom a target shares its hardware, as a window starts."""
    notes = []
    if overlapped:
        notes.append(Note("time", "another xbench may have been running beside this one"))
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
    texts = []
    if chosen:
        texts.append(f"--best chose {chosen}")
    elif best:
        texts.append("--best kept the target's own settings")
    texts += [*(cell.calibration.notes if cell.calibration else []), *cell.notes]
    if cell.shared_fault:
        cause = cell.shared_fault.note
        texts.append(f"it got a process of its own, after a fault in a shared one: {cause}")
    return [Note("work", text) for text in texts]


def on_time(cell: WindowCell, estimate: Estimate) -> list[Note]:
    texts = [*_on_machine(cell), *_on_runs(cell, estimate), *_on_cores(cell)]
    return [Note("time", text) for text in texts]


def _on_machine(cell: WindowCell) -> Iterator[str]:
    if cell.least_lost > UNDISTURBED:
        yield (
            "other programs took a part of every sample, so this time may be too high; "
            "run again when they have ended"
        )
    if cell.overheated:
        yield "its card was slowed by heat or by its power supply, so it may not keep this pace"


def _on_runs(cell: WindowCell, estimate: Estimate) -> Iterator[str]:
    if estimate.stalls:
        yield "some of its calls stall, so its mean (mean_ms) is well above this fastest time"
    if cell.calibration and cell.calibration.floor_ms > NEAR_FLOOR * estimate.time.value:
        yield (
            f"the timing loop and the sync alone take over {NEAR_FLOOR:.0%} of this time; "
            "try --sync block, or a larger case"
        )


def _on_cores(cell: WindowCell) -> Iterator[str]:
    threads = cell.live.threads
    limit = machine.cpu_limit()
    if limit is not None and limit < threads:
        remedy = "lower --threads, or raise the limit" if threads > 1 else "raise the limit"
        count = "1 thread" if threads == 1 else f"{threads} threads"
        yield f"a cgroup allows {limit:g} CPUs, too few for {count}, so the runs stall; {remedy}"
    elif len(machine.cores()) < threads:
        yield f"{threads} threads share {len(machine.cores())} cores; lower --threads"
