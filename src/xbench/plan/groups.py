"""A plan: the cases of a command, in the groups that are measured together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from xbench.errors import UsageError, suggest
from xbench.ops import operator
from xbench.ops.case import Case, Impossible
from xbench.plan.lists.layer import refuse_if_many
from xbench.plan.options import Options, flag
from xbench.plan.sweeps import Source, Sweep, params_of
from xbench.plan.values import MOST_CASES

Group = tuple[Case, ...]  # one case, or with --versus one for each value of that axis
Variant = tuple[tuple[str, Any], ...]  # a value for each option that is swept over a list


@dataclass(frozen=True)
class PlannedLayer:
    name: str
    count: int
    group: int
    variant: str  # with an option such as --dtype a,b, each value has its own total


@dataclass
class Plan:
    versus: str | None
    groups: list[Group] = field(default_factory=list)
    layers: list[PlannedLayer] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # the reason for each impossible combination

    def share(self, shard: tuple[int, int]) -> dict[int, Group]:
        """Every n-th group, by its number, so that slow neighbours go to different shards."""
        return dict(list(enumerate(self.groups))[shard[0] - 1 :: shard[1]])


def make_plan(source: Source, options: Options, cuda: bool) -> Plan:
    total = sum(sweep.size(cuda) for sweep in source.sweeps)
    if total > MOST_CASES:
        raise UsageError(
            f"that sweep has {total:,} cases, and the most is {MOST_CASES:,}; shorten a list"
        )
    plan = Plan(versus=options.case_axis)
    found: dict[tuple[Any, ...], dict[Case, None]] = {}
    listed: dict[tuple[int, Variant], tuple[Any, ...]] = {}
    for number, sweep in enumerate(source.sweeps):
        for chosen in sweep.combinations(cuda):
            if case := _resolve(sweep, chosen, plan):
                rest = {name: value for name, value in chosen.items() if name != plan.versus}
                key = (sweep.operator, *rest.items()) if plan.versus else (case,)
                found.setdefault(key, {})[case] = None
                if sweep.listing:
                    listed[number, _variant(sweep, rest)] = key
    plan.skipped = list(dict.fromkeys(plan.skipped))
    if not found:
        raise UsageError(plan.skipped[0])
    numbers: dict[Group, int] = {}
    for cases in found.values():
        numbers.setdefault(tuple(cases), len(numbers))
    plan.groups = list(numbers)
    swept: dict[str, dict[Any, None]] = {}
    for name, value in (pair for _, variant in listed for pair in variant):
        swept.setdefault(name, {})[value] = None
    for (number, variant), key in listed.items():
        if listing := source.sweeps[number].listing:
            group = numbers[tuple(found[key])]
            plan.layers += [
                PlannedLayer(listing.name, listing.count, group, title)
                for title in _totals_holding(dict(variant), swept)
            ]
        refuse_if_many(len(plan.layers), "that list, with every option swept,")
    _check_versus(plan, source)
    return plan


def unused_options(given: Iterable[str], source: Source, plan: Plan) -> Iterator[str]:
    """Only a notice, as a script may loop over --op with the same options."""
    reached = {name for sweep in source.sweeps for name in sweep.given}
    used = {name for group in plan.groups for case in group for name in case.params}
    for name in given:
        if name in reached - used:
            yield f"{flag(name)} applies to none of these cases, and has no effect."


def _resolve(sweep: Sweep, chosen: dict[str, Any], plan: Plan) -> Case | None:
    try:
        return operator(sweep.operator).resolve(chosen)
    except Impossible as error:
        if sweep.listing:  # a network without one of its layers would get too small a total
            raise UsageError(f"{sweep.prefix}{error}") from None
        plan.skipped.append(str(error))
        return None


def _variant(sweep: Sweep, chosen: dict[str, Any]) -> Variant:
    params = params_of(sweep.operator)
    swept = {
        name: params[name].written(value)
        for name, value in chosen.items()
        if len(sweep.given.get(name, ())) > 1
    }
    return tuple((sweep.fixed | swept).items())


def _totals_holding(own: dict[str, Any], swept: dict[str, dict[Any, None]]) -> Iterator[str]:
    """A layer that lacks a swept option counts in the total of each of its values."""
    choices = ([own[name]] if name in own else values for name, values in swept.items())
    for chosen in product(*choices):
        yield ", ".join(f"{name} {value}" for name, value in zip(swept, chosen, strict=True))


def _check_versus(plan: Plan, source: Source) -> None:
    if plan.versus is None:
        return
    axes = dict.fromkeys(name for sweep in source.sweeps for name in params_of(sweep.operator))
    if plan.versus not in axes:
        raise UsageError(f"--versus {plan.versus}: no such axis. {suggest(plan.versus, axes)}")
    if all(len(group) == 1 for group in plan.groups):
        raise UsageError(
            f"--versus {plan.versus} needs two or more values; list them with {flag(plan.versus)}"
        )
