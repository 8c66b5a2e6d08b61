"""Two runs, cell by cell. They were not interleaved, so the machine itself may have changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

from xbench.analysis import estimator, setups, stats
from xbench.analysis.gate import Gate, Judgement, judge
from xbench.results.document import Cell, Document, Interval, Measurement, RecordedTarget, Result

PAYS_FAULTS = 0.05  # the share of a time from which its page faults could explain a difference
OTHER_ALLOCATOR = (
    "not comparable: the allocators differ, and the slower time pays for page faults. To compare "
    "like with like, give both runs the same one, as in -b NAME:allocator=keep"
)


class RatioAcrossRuns(NamedTuple):
    ratio: Interval  # new over old
    drift: tuple[float, ...]  # the same ratio for each reference workload
    comparable: bool  # false where a change of allocator could explain the ratio


@dataclass(frozen=True)
class CellChange:
    result: Result
    target: RecordedTarget
    old: Cell | None
    new: Cell | None
    verdict: str  # a ratio's verdict, or added, missing, broke, fixed or untimed
    ratio: Interval | None = None
    drift: tuple[float, ...] = ()
    comparable: bool = True
    regressed: bool = False
    may_hide: bool = False  # its interval lies on both sides of the threshold


@dataclass(frozen=True)
class RunComparison:
    changes: list[CellChange]
    differences: list[str]  # between the set-ups
    lost_targets: list[str]  # those of the old run that the new one lacks
    gate: Gate | None
    old_targets: list[RecordedTarget]
    new_targets: list[RecordedTarget]
    code_changed: bool  # some column is held against one of another code or model


def across_runs(old: Measurement, new: Measurement, *, one_machine: bool) -> RatioAcrossRuns | None:
    """On one machine, the reference workloads show its drift, and the interval allows for that."""
    if not (old.cell.time_ms and new.cell.time_ms):
        return None
    references = [
        (old.result.reference_ms, new.result.reference_ms),
        (old.result.parallel_reference_ms, new.result.parallel_reference_ms),
    ]
    drift = tuple(now.value / was.value for was, now in references if was and now and one_machine)
    # Whatever made the two times, the interval also holds for their fastest samples.
    by_estimator = new.cell.over_fastest / old.cell.over_fastest
    ratio = stats.change(old.cell.time_ms, new.cell.time_ms, (*drift, by_estimator))
    if (old.cell.stalls or new.cell.stalls) and old.cell.mean_ms and new.cell.mean_ms:
        ratio = estimator.reaching(ratio, new.cell.mean_ms / old.cell.mean_ms)
    slower = new.cell if ratio.value > 1 else old.cell
    if old.target.allocator != new.target.allocator and slower.fault_share >= PAYS_FAULTS:
        return RatioAcrossRuns(estimator.reaching(ratio, 1), drift, comparable=False)
    return RatioAcrossRuns(ratio, drift, comparable=True)


def compare(old: Document, new: Document, threshold: float | None = None) -> RunComparison:
    # Where each target ran one code, that may be what changed. Otherwise codes must match.
    any_code = _has_one_code_each(old) and _has_one_code_each(new)
    if not any_code:
        old, new = setups.labelled_alike([old, new])
    pairs = _paired_targets(old.targets, new.targets, any_code=any_code)
    old_labels = {after.label: before.label for before, after in pairs}
    changes = list(_cell_changes(old, new, old_labels, threshold))
    differences = setups.run_changes(old, new, "sync", "seed", "best")
    differences += setups.estimator_changes(old, new)
    differences += [text for pair in pairs for text in setups.target_changes(*pair)]
    lost_targets = [x.label for x in old.targets if x.label not in old_labels.values()]
    gate = None if threshold is None else _gate(changes, threshold)
    code_changed = any(before.params != after.params for before, after in pairs)
    return RunComparison(
        changes, differences, lost_targets, gate, old.targets, new.targets, code_changed
    )


def _has_one_code_each(document: Document) -> bool:
    return len({target.own_label for target in document.targets}) == len(document.targets)


def _cell_changes(
    old: Document, new: Document, old_labels: dict[str, str], threshold: float | None
) -> Iterator[CellChange]:
    """`old_labels` gives each new column's label in the old run."""
    unmatched = old.measurements()
    for (case, label), now in new.measurements().items():
        if label in old_labels and (was := unmatched.pop((case, old_labels[label]), None)):
            yield _change(was, now, threshold)
        else:
            yield CellChange(now.result, now.target, None, now.cell, "added")
    # Leaving a cell out on purpose is no regression. Failing to reach it is.
    reached = new.cases_by_id()
    same_sweep = setups.same_cases(old, new) and old.shard == new.shard
    for (case, _), (result, cell, target) in unmatched.items():
        lost = target.own_label in new.left_out or (same_sweep and case not in reached)
        regressed = lost and cell.status == "ok"
        yield CellChange(result, target, cell, None, "missing", regressed=regressed)


def _change(old: Measurement, new: Measurement, threshold: float | None) -> CellChange:
    change = partial(CellChange, new.result, new.target, old.cell, new.cell)
    if across := across_runs(old, new, one_machine=True):
        ratio, drift, comparable = across
        regressed, may_hide = judge(ratio, threshold)
        return change(stats.verdict(ratio), ratio, drift, comparable, regressed, may_hide)
    if old.cell.time_ms:
        return change("broke", regressed=True)
    return change("fixed" if new.cell.time_ms else "untimed")


def _gate(changes: list[CellChange], threshold: float) -> Gate:
    judged = [x for x in changes if x.regressed or (x.ratio and x.comparable)]
    uncompared = sum(not change.comparable for change in changes)
    return Gate(threshold, [Judgement(x.regressed, x.may_hide) for x in judged], uncompared)


def _paired_targets(
    old: list[RecordedTarget], new: list[RecordedTarget], *, any_code: bool
) -> list[tuple[RecordedTarget, RecordedTarget]]:
    """Pairs targets of one label, then the most alike of one backend, as torch==2.12 and torch."""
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
