"""Two runs, cell by cell. They were not interleaved, so the machine itself may have changed."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from xbench.analysis import estimator, setups, stats
from xbench.analysis.gate import Gate, Judgement, judge
from xbench.results import legacy
from xbench.results.document import Cell, Document, Interval, RecordedTarget, Result


@dataclass(frozen=True)
class Change:
    result: Result
    target: RecordedTarget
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

    @property
    def gate(self) -> Gate | None:
        judged = [
            Judgement(c.regressed, c.may_hide) for c in self.changes if c.ratio or c.regressed
        ]
        return None if self.threshold is None else Gate(self.threshold, judged)


def change(was: Result, old: Cell, now: Result, new: Cell, one_machine: bool) -> Interval | None:
    """New over old, for two runs that were not interleaved.

    On one machine, a change in the reference workloads is drift, and the interval allows for it.
    """
    old, new = _by_one_method(was, old, now, new)
    if not (old.time_ms and new.time_ms):
        return None
    drift = _drift(was, now) if one_machine else ()
    if was.estimator != now.estimator:
        drift += (legacy.speed_bias(was) / legacy.speed_bias(now),)
    ratio = stats.change(old.time_ms, new.time_ms, drift)
    if (old.stalls or new.stalls) and old.mean_ms and new.mean_ms:
        return estimator.reaching(ratio, new.mean_ms / old.mean_ms)
    return ratio


def _by_one_method(was: Result, old: Cell, now: Result, new: Cell) -> tuple[Cell, Cell]:
    """Across methods, both times are estimated anew from their saved samples."""

    def anew(cell: Cell) -> Cell:
        rounds = [round_.ms for round_ in cell.rounds if round_.ms]
        return replace(cell, time_ms=estimator.time_of(rounds)) if cell.time_ms and rounds else cell

    return (old, new) if was.estimator == now.estimator else (anew(old), anew(new))


def _drift(was: Result, now: Result) -> tuple[float, ...]:
    references = (
        (was.reference_ms, now.reference_ms),
        (was.parallel_reference_ms, now.parallel_reference_ms),
    )
    return tuple(after.value / before.value for before, after in references if before and after)


def compare(old: Document, new: Document, threshold: float | None = None) -> Comparison:
    # Where each target ran one code, that may be what changed. Otherwise codes must match.
    one_each = all(len({t.own_label for t in d.targets}) == len(d.targets) for d in (old, new))
    old, new = (old, new) if one_each else setups.labelled_alike([old, new])
    pairs = _paired_targets(old.targets, new.targets, one_each)
    label_now = {before.label: after.label for before, after in pairs}
    targets = {target.label: target for target in old.targets + new.targets}
    earlier = {
        (result.key, label_now.get(cell.target, cell.target)): (result, cell)
        for result, cell in old.cells()
    }
    changes = []
    for result, cell in new.cells():
        before = earlier.pop((result.key, cell.target), None)
        added = Change(result, targets[cell.target], None, cell, "added")
        changes.append(_changed(*before, added, cell, threshold) if before else added)
    # Leaving a cell out on purpose is no regression. Failing to reach it is.
    reached = {result.key for result in new.cases}
    same_sweep = (old.plan, old.shard) == (new.plan, new.shard)
    for (key, label), (result, cell) in earlier.items():
        lost = targets[label].own_label in new.left_out or (same_sweep and key not in reached)
        regressed = lost and cell.status == "ok"
        changes.append(Change(result, targets[label], cell, None, "missing", regressed=regressed))
    differences = setups.machine_changes(old, new)
    differences += setups.method_changes(old, new, ("sync", "seed", "best"))
    anew = ", so both sides are estimated anew from their saved samples"
    differences += [text + anew for text in setups.estimator_changes(old, new)]
    differences += setups.target_list_changes(old, new)
    for was, now in pairs:
        differences += setups.target_changes(was, now)
    lost_targets = [target.label for target in old.targets if target.label not in label_now]
    return Comparison(changes, differences, threshold, lost_targets)


def _changed(was: Result, old: Cell, now: Change, new: Cell, threshold: float | None) -> Change:
    result = now.result
    old, new = _by_one_method(was, old, result, new)
    ratio = change(was, old, result, new, one_machine=True)
    if ratio is None:
        verdict = "broke" if old.time_ms else "fixed" if new.time_ms else "untimed"
        return Change(result, now.target, old, new, verdict, regressed=verdict == "broke")
    verdict, drift = stats.verdict(ratio), _drift(was, result)
    regressed, may_hide = judge(ratio, threshold)
    return Change(result, now.target, old, new, verdict, ratio, drift, regressed, may_hide)


def _paired_targets(
    old: list[RecordedTarget], new: list[RecordedTarget], any_code: bool
) -> list[tuple[RecordedTarget, RecordedTarget]]:
    """By label, and then the most alike of one backend, as torch==2.12 and torch."""
    candidates = sorted(
        ((a, b) for a, b in product(old, new) if a.label == b.label or a.backend == b.backend),
        key=lambda pair: (pair[0].label != pair[1].label, len(setups.target_changes(*pair))),
    )
    pairs: list[tuple[RecordedTarget, RecordedTarget]] = []
    for before, after in candidates:
        is_free = not any(before is a or after is b for a, b in pairs)
        if is_free and (any_code or before.params == after.params):
            pairs.append((before, after))
    return pairs
