"""Two runs, cell by cell. They were not interleaved, so the machine itself may have changed."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from xbench.results import setups, stats
from xbench.results.document import Cell, Document, Interval, Result, Target


@dataclass(frozen=True)
class Change:
    result: Result
    target: str
    old: Cell | None
    new: Cell | None
    verdict: str  # a ratio's verdict, or added, missing, broke, fixed or untimed
    ratio: Interval | None = None  # new over old
    machine: tuple[float, ...] = ()  # the same ratio for each reference workload
    regressed: bool = False


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    differences: list[str]
    threshold: float | None


def change_in_time(old: Interval, new: Interval, machine: tuple[float, ...]) -> Interval:
    """An interval that holds whether the operator felt the machine's change fully or not at all."""
    raw = stats.quotient(new, old)
    return Interval(raw.value, raw.low / max((1, *machine)), raw.high / min((1, *machine)))


def compare(old: Document, new: Document, threshold: float | None = None) -> Comparison:
    pairs = _paired_targets(old.targets, new.targets)
    label_now = {before.label: after.label for before, after in pairs}
    earlier = {
        (result.key, label_now.get(cell.target, cell.target)): (result, cell)
        for result, cell in old.cells()
    }
    changes = []
    for result, cell in new.cells():
        before = earlier.pop((result.key, cell.target), None)
        added = Change(result, cell.target, None, cell, "added")
        changes.append(_changed(*before, result, cell, threshold) if before else added)
    # Leaving a cell out on purpose is no regression. Failing to reach it is.
    reached = {result.key for result in new.cases}
    same_sweep = (old.plan, old.shard) == (new.plan, new.shard)
    for (key, target), (result, cell) in earlier.items():
        lost = target in new.left_out or (same_sweep and key not in reached)
        regressed = lost and cell.status == "ok"
        changes.append(Change(result, target, cell, None, "missing", regressed=regressed))
    differences = setups.machine_changes(old, new)
    differences += setups.method_changes(old, new, ("sync", "seed", "best"))
    differences += setups.lineup_changes(old, new)
    for was, now in pairs:
        differences += setups.target_changes(was, now)
    return Comparison(changes, differences, threshold)


def _changed(was: Result, old: Cell, result: Result, new: Cell, threshold: float | None) -> Change:
    if not (old.time_ms and new.time_ms):
        verdict = "broke" if old.time_ms else "fixed" if new.time_ms else "untimed"
        return Change(result, new.target, old, new, verdict, regressed=verdict == "broke")
    references = (
        (was.reference_ms, result.reference_ms),
        (was.parallel_reference_ms, result.parallel_reference_ms),
    )
    machine = tuple(now.value / then.value for then, now in references if then and now)
    ratio = change_in_time(old.time_ms, new.time_ms, machine)
    verdict = stats.verdict(ratio)
    regressed = threshold is not None and verdict == "slower" and ratio.low > 1 + threshold
    return Change(result, new.target, old, new, verdict, ratio, machine, regressed)


def _paired_targets(old: list[Target], new: list[Target]) -> list[tuple[Target, Target]]:
    """By label, and then the most alike of one backend, as torch==2.12 and torch."""
    candidates = sorted(
        ((a, b) for a, b in product(old, new) if a.label == b.label or a.backend == b.backend),
        key=lambda pair: (pair[0].label != pair[1].label, len(setups.target_changes(*pair))),
    )
    pairs: list[tuple[Target, Target]] = []
    for before, after in candidates:
        if not any(before is a or after is b for a, b in pairs):
            pairs.append((before, after))
    return pairs
