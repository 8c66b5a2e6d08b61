"""From a contender's samples to a cell, with a note on whatever weakens its number."""

from __future__ import annotations

from msgspec.structs import replace

from xbench.measure import machine
from xbench.measure.contender import Contender
from xbench.measure.lineup import without_home
from xbench.measure.stopping import ROUNDS_FOR_PRECISION
from xbench.results import stats
from xbench.results.document import Cell, Interval, Round
from xbench.results.setups import written

TOLERABLE = 0.25  # with no peaceful samples, those that lost up to this share still say something
BUSY = 0.25  # the share of dropped samples that earns a note
NEAR_FLOOR = 0.2
FEW_SAMPLES = 8


def to_cell(contender: Contender) -> Cell:
    label = without_home(contender.runner.target.label)
    if contender.fault:
        return Cell(label, contender.fault.status, notes=[without_home(contender.fault.note)])
    rounds, disturbed = _usable(contender)
    time = stats.time_of(rounds)
    if time is None:
        note = "other processes kept taking its cores; wait for them, or lower --threads"
        return Cell(label, "failed", notes=[note])
    cell = Cell(label, "ok", time, rounds=rounds, first_call_ms=contender.first_call_ms)
    cell.notes = contender.notes + _cautions(contender, cell, time)
    if disturbed:
        cell.notes.append(
            f"the machine was busy throughout, so this time may be up to {TOLERABLE:.0%} too high; "
            "run again when it is idle"
        )
    if contender.baseline is None:
        cell.ratio, cell.verdict = Interval(1, 1, 1), "baseline"
    elif not contender.baseline.fault:
        _judge(cell, time, disturbed, *_usable(contender.baseline))
    return cell


def _usable(contender: Contender) -> tuple[list[Round], bool]:
    """Its rounds, and whether disturbed samples had to be let back in."""
    if stats.time_of(contender.rounds):
        return contender.rounds, False
    return [
        replace(round_, dropped=[at for at, loss in enumerate(losses) if loss > TOLERABLE])
        for round_, losses in zip(contender.rounds, contender.losses, strict=True)
    ], True


def _judge(cell: Cell, time: Interval, disturbed: bool, base: list[Round], shaky: bool) -> None:
    base_time = stats.time_of(base)
    if base_time is None:
        return
    ratio = stats.ratio_of(cell.rounds, base) or stats.quotient(time, base_time)
    cell.ratio = Interval(
        ratio.value,
        ratio.low / (1 + TOLERABLE * disturbed),
        ratio.high * (1 + TOLERABLE * shaky),
    )
    cell.verdict = stats.verdict(cell.ratio)
    if cell.verdict == "unclear":
        cell.notes.append(
            f"unclear: the interval neither clears the {stats.MARGIN:.0%} margin nor lies inside "
            "it; a longer --max-time, with a finer --precision, would narrow it"
        )


def _cautions(contender: Contender, cell: Cell, time: Interval) -> list[str]:
    notes = []
    taken = sum(len(round_.ms) for round_ in cell.rounds)
    if cell.samples < (1 - BUSY) * taken:
        notes.append(
            f"the machine was busy: over {BUSY:.0%} of the samples were disturbed and dropped; "
            "an idle machine gives a narrower interval"
        )
    elif cell.samples < FEW_SAMPLES and len(cell.rounds) < ROUNDS_FOR_PRECISION:
        notes.append(f"under {FEW_SAMPLES} samples fit in the time; raise --max-time for more")
    if contender.faulting_samples > taken / 4:
        notes.append("its runs kept taking new memory, so this time includes page faults")
    if contender.floor_seconds * 1000 > NEAR_FLOOR * time.value:
        notes.append(
            f"the timing loop and the sync alone take over {NEAR_FLOOR:.0%} of this time; "
            "try --sync block, or a larger case"
        )
    threads = contender.runner.settings["threads"]
    limit = machine.cpu_limit()
    if limit is not None and limit < threads:
        notes.append(
            f"a cgroup allows {limit:g} CPUs, fewer than the {threads} threads, which stalls them; "
            "lower --threads, or raise the limit"
        )
    elif machine.allowed_cores() < threads:
        notes.append(f"{threads} threads share {machine.allowed_cores()} cores; lower --threads")
    return notes


def best_note(changes: dict[str, object]) -> str:
    chosen = ", ".join(f"{name}={written(value)}" for name, value in changes.items())
    return f"--best chose {chosen}" if changes else "--best kept the target's own settings"
