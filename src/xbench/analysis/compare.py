"""Two runs, cell by cell. They were not interleaved, so the machine itself may have changed."""

from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from xbench.analysis import estimator, setups, stats
from xbench.analysis.gate import Gate, Judgement, judge
from xbench.analysis.grid import Entry
from xbench.results import legacy
from xbench.results.document import Cell, Document, Interval, RecordedTarget, Result

PAYS_FAULTS = 0.05  # the share of a time from which its page faults could explain a difference
OTHER_ALLOCATOR = (
    "not comparable: the allocators differ, and the slower time pays for page faults. To compare "
    "like with like, give both runs the same one, as in -b NAME:allocator=keep"
)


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
    comparable: bool = True  # false where the change of allocator could explain the ratio


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    differences: list[str]
    threshold: float | None
    lost_targets: list[str]  # those of the old run that the new one lacks

    @property
    def gate(self) -> Gate | None:
        judged = [
            Judgement(change.regressed, change.may_hide)
            for change in self.changes
            if change.regressed or (change.ratio and change.comparable)
        ]
        uncompared = sum(not change.comparable for change in self.changes)
        return None if self.threshold is None else Gate(self.threshold, judged, uncompared)


def allocator_explains(ratio: Interval, old: Cell, new: Cell, *targets: RecordedTarget) -> bool:
    slower = new if ratio.value > 1 else old
    return len({target.allocator for target in targets}) > 1 and slower.fault_share >= PAYS_FAULTS


def change(before: Entry, after: Entry, one_machine: bool) -> Interval | None:
    """New over old, for two runs that were not interleaved.

    On one machine, a change in the reference workloads is drift, and the interval allows for it.
    """
    was, now, (old, new) = before.result, after.result, _by_one_method(before, after)
    if not (old.time_ms and new.time_ms):
        return None
    drift = _drift(was, now) if one_machine else ()
    if was.estimator != now.estimator:
        drift += (legacy.speed_bias(was) / legacy.speed_bias(now),)
    ratio = stats.change(old.time_ms, new.time_ms, drift)
    if (old.stalls or new.stalls) and old.mean_ms and new.mean_ms:
        return estimator.reaching(ratio, new.mean_ms / old.mean_ms)
    return ratio


def _by_one_method(was: Entry, now: Entry) -> tuple[Cell, Cell]:
    """Across methods, both times are estimated anew from their saved samples."""

    def anew(cell: Cell) -> Cell:
        rounds = [round_.ms for round_ in cell.rounds if round_.ms]
        return replace(cell, time_ms=estimator.time_of(rounds)) if cell.time_ms and rounds else cell

    is_alike = was.result.estimator == now.result.estimator
    return (was.cell, now.cell) if is_alike else (anew(was.cell), anew(now.cell))


def _drift(was: Result, now: Result) -> tuple[float, ...]:
    before, after = ((x.reference_ms, x.parallel_reference_ms) for x in (was, now))
    return tuple(b.value / a.value for a, b in zip(before, after, strict=True) if a and b)


def compare(old: Document, new: Document, threshold: float | None = None) -> Comparison:
    # Where each target ran one code, that may be what changed. Otherwise codes must match.
    one_each = all(len({t.own_label for t in d.targets}) == len(d.targets) for d in (old, new))
    old, new = (old, new) if one_each else setups.labelled_alike([old, new])
    pairs = _paired_targets(old.targets, new.targets, one_each)
    label_now = {before.label: after.label for before, after in pairs}
    targets = {target.label: target for target in old.targets + new.targets}
    were = {target.label: target for target in old.targets}
    earlier = {(r.key, label_now.get(c.target, c.target)): Entry(r, c) for r, c in old.cells()}
    changes = [
        _changed(
            before, Entry(result, cell), were[before.cell.target], targets[cell.target], threshold
        )
        if (before := earlier.pop((result.key, cell.target), None))
        else Change(result, targets[cell.target], None, cell, "added")
        for result, cell in new.cells()
    ]
    # Leaving a cell out on purpose is no regression. Failing to reach it is.
    reached = {result.key for result in new.cases}
    same_sweep = (old.plan, old.shard) == (new.plan, new.shard)
    for (key, label), (result, cell) in earlier.items():
        lost = targets[label].own_label in new.left_out or (same_sweep and key not in reached)
        regressed = lost and cell.status == "ok"
        changes.append(Change(result, targets[label], cell, None, "missing", regressed=regressed))
    differences = setups.run_changes(old, new, "sync", "seed", "best")
    anew = ", so both sides are estimated anew from their saved samples"
    differences += [text + anew for text in setups.estimator_changes(old, new)]
    differences += [text for pair in pairs for text in setups.target_changes(*pair)]
    lost_targets = [target.label for target in old.targets if target.label not in label_now]
    return Comparison(changes, differences, threshold, lost_targets)


def _changed(
    was: Entry,
    now: Entry,
    old_target: RecordedTarget,
    target: RecordedTarget,
    threshold: float | None,
) -> Change:
    old, new = _by_one_method(was, now)
    if ratio := change(was, now, one_machine=True):
        comparable = not allocator_explains(ratio, old, new, old_target, target)
        ratio = ratio if comparable else estimator.reaching(ratio, 1)
        verdict, drift = stats.verdict(ratio), _drift(was.result, now.result)
        return Change(
            now.result,
            target,
            old,
            new,
            verdict,
            ratio,
            drift,
            *judge(ratio, threshold),
            comparable,
        )
    lack = "broke" if old.time_ms else "fixed" if new.time_ms else "untimed"
    return Change(now.result, target, old, new, lack, regressed=lack == "broke")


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
