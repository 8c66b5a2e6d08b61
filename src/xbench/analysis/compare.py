"""Two runs, cell by cell. They were not interleaved, so the machine itself may have changed."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import inf

from xbench.analysis import setups, stats
from xbench.results import legacy
from xbench.results.document import Cell, Document, Interval, RecordedTarget, Result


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
    may_hide: bool = False  # its interval lies on both sides of the threshold


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    differences: list[str]
    threshold: float | None
    lost_targets: list[str]  # those of the old run that the new one lacks


def change(was: Result, old: Cell, now: Result, new: Cell, one_machine: bool) -> Interval | None:
    """New over old, for two runs that were not interleaved.

    On one machine, a change in the reference workloads is drift, and the interval allows for it.
    """
    if not (old.time_ms and new.time_ms):
        return None
    drift = _drift(was, now) if one_machine else ()
    ratio = stats.change(old.time_ms, new.time_ms, drift)
    if was.estimator == now.estimator:
        return ratio
    drift += (legacy.speed_bias(was) / legacy.speed_bias(now),)
    # A plain median includes slow spells, so it may match the other file's time or its median of
    # all samples. The interval covers both comparisons.
    alike = stats.change(_typical(was, old, old.time_ms), _typical(now, new, new.time_ms), drift)
    return Interval(ratio.value, min(ratio.low, alike.low), max(ratio.high, alike.high))


def _drift(was: Result, now: Result) -> tuple[float, ...]:
    references = (
        (was.reference_ms, now.reference_ms),
        (was.parallel_reference_ms, now.parallel_reference_ms),
    )
    return tuple(after.value / before.value for before, after in references if before and after)


def _typical(result: Result, cell: Cell, time: Interval) -> Interval:
    typical = cell.typical_ms
    if result.estimator == "median" or typical is None:
        return time
    return Interval(typical, time.low * typical / time.value, time.high * typical / time.value)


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
    differences += setups.estimator_changes(old, new)
    differences += setups.target_list_changes(old, new)
    for was, now in pairs:
        differences += setups.target_changes(was, now)
    lost_targets = [target.label for target in old.targets if target.label not in label_now]
    return Comparison(changes, differences, threshold, lost_targets)


def _changed(was: Result, old: Cell, result: Result, new: Cell, threshold: float | None) -> Change:
    ratio = change(was, old, result, new, one_machine=True)
    if ratio is None:
        verdict = "broke" if old.time_ms else "fixed" if new.time_ms else "untimed"
        return Change(result, new.target, old, new, verdict, regressed=verdict == "broke")
    verdict = stats.verdict(ratio)
    limit = inf if threshold is None else 1 + threshold
    regressed = verdict == "slower" and ratio.low > limit
    may_hide = not regressed and ratio.high > limit
    drift = _drift(was, result)
    return Change(result, new.target, old, new, verdict, ratio, drift, regressed, may_hide)


def _paired_targets(
    old: list[RecordedTarget], new: list[RecordedTarget]
) -> list[tuple[RecordedTarget, RecordedTarget]]:
    """By label, and then the most alike of one backend, as torch==2.12 and torch."""
    candidates = sorted(
        ((a, b) for a, b in product(old, new) if a.label == b.label or a.backend == b.backend),
        key=lambda pair: (pair[0].label != pair[1].label, len(setups.target_changes(*pair))),
    )
    pairs: list[tuple[RecordedTarget, RecordedTarget]] = []
    for before, after in candidates:
        if not any(before is a or after is b for a, b in pairs):
            pairs.append((before, after))
    return pairs
