"""A plan: the cases of a command, in the groups that are measured together."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import prod
from typing import Any

from xbench.errors import UsageError, suggest
from xbench.ops import operator
from xbench.ops.case import Case, Impossible, flag
from xbench.plan.options import Options, key
from xbench.plan.overrides import keeping_meaning
from xbench.plan.plan import Group, Plan, PlannedLayer
from xbench.plan.sweeps import Source, Sweep, params_of, refuse_if_many, variant_title
from xbench.plan.syntax import MOST_CASES
from xbench.protocol.work import Row

Key = tuple[Any, ...]  # what the cases of one group share
Variant = tuple[tuple[str, Any], ...]  # a value for each option that is swept over a list


def make_plan(source: Source, options: Options, cuda: bool) -> Plan:
    _check_size(sum(sweep.size(cuda) for sweep in source.sweeps))
    plan = Plan(options.case_axis, listings=source.listings)
    found: dict[Key, dict[Case, None]] = {}
    listed: dict[tuple[int, Variant], Key] = {}
    for number, sweep in _in_turns(source.sweeps):
        for chosen in sweep.combinations(cuda):
            try:
                case = operator(sweep.operator).resolve(keeping_meaning(sweep, chosen, cuda))
            except Impossible as error:
                if sweep.layer:  # a network without one of its layers would get too small a total
                    raise UsageError(f"{sweep.prefix}{error}") from None
                plan.skipped.append(str(error))
                continue
            rest = {name: value for name, value in chosen.items() if name != plan.versus}
            row = _row(sweep, rest, plan.versus) if plan.versus else (case,)
            found.setdefault(row, {})[case] = None
            if sweep.layer:
                listed[number, _variant(sweep, rest)] = row
    plan.skipped = list(dict.fromkeys(plan.skipped))
    if not found:
        raise UsageError(plan.skipped[0])
    plan.groups = list(dict.fromkeys(map(tuple, found.values())))
    numbers = {group: number for number, group in enumerate(plan.groups)}
    _add_layers(plan, source, {at: numbers[tuple(found[row])] for at, row in listed.items()})
    if plan.versus:
        _check_versus(plan, plan.versus, source)
        plan.groups = plan.groups if listed else _each_case_once(plan.groups)
    return plan


def plan_of_axes(
    axes: dict[str, list[Any]], options: Options, make_row: Callable[[dict[str, Any]], Row]
) -> Plan:
    """The cross product, for a command whose cases are not operators."""
    _check_size(prod(map(len, axes.values())))
    versus = next((name for name in axes if key(name) == options.case_axis), options.case_axis)
    if versus and len(axes.get(versus, ())) < 2:
        swept = [name for name in axes if axes[name][1:]]
        hint = suggest(versus, swept) if swept else "Nothing is swept."
        raise UsageError(f"--versus {versus} needs an axis with two or more values. {hint}")
    rows: dict[Key, list[Row]] = {}
    for values in product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        row = tuple(repr(value) for name, value in chosen.items() if name != versus)
        rows.setdefault(row, []).append(make_row(chosen))
    return Plan(versus, list(map(tuple, rows.values())))


def unused_options(given: Iterable[str], source: Source, plan: Plan) -> Iterator[str]:
    """Only a notice, as a script may loop over --op with the same options."""
    reached = {name for sweep in source.sweeps for name in sweep.given}
    used = {name for case in plan.operator_cases() for name in case.params}
    for sweep in source.sweeps:  # these take effect, although the cases may not name them
        definition = operator(sweep.operator)
        unnamed = {*definition.shorthands, *definition.optional} & sweep.given.keys()
        used |= unnamed - definition.unused(set(sweep.given))
    for name in given:
        if name in reached - used:
            yield f"{flag(name)} applies to none of these cases, and has no effect."


def _check_size(cases: int) -> None:
    if cases > MOST_CASES:
        most = f"the most is {MOST_CASES:,}"
        raise UsageError(f"that sweep has {cases:,} cases, and {most}; shorten a list")


def _in_turns(sweeps: list[Sweep]) -> list[tuple[int, Sweep]]:
    """Each with its number. Designs alternate, so that a slow spell falls on all of them alike."""
    designs: dict[str, list[tuple[int, Sweep]]] = {}
    for number, sweep in enumerate(sweeps):
        designs.setdefault(sweep.layer.listing if sweep.layer else "", []).append((number, sweep))
    placed = [((at + 0.5) / len(own), x) for own in designs.values() for at, x in enumerate(own)]
    return [numbered for _, numbered in sorted(placed, key=lambda pair: pair[0])]


def _row(sweep: Sweep, rest: dict[str, Any], axis: str) -> Key:
    """With --versus, the cases that differ only on that axis share a row.

    Two layers of a list never do, unless they were the same before the axis was overridden.
    """
    own = (sweep.original or sweep).given.get(axis, ()) if sweep.layer else ()
    return (sweep.operator, *rest.items(), *own)


def _each_case_once(groups: list[Group]) -> list[Group]:
    """A case that ignores a swept option, as an adaptive pool does the kernel, fits many rows."""
    seen: set[Row] = set()
    kept = []
    for group in groups:
        kept.append(tuple(case for case in group if case not in seen))
        seen.update(group)
    return [group for group in kept if group]


def _add_layers(plan: Plan, source: Source, groups: dict[tuple[int, Variant], int]) -> None:
    swept: dict[str, dict[Any, None]] = {}
    for name, value in (pair for _, variant in groups for pair in variant):
        swept.setdefault(name, {})[value] = None
    for (number, variant), group in sorted(groups.items(), key=lambda item: item[0][0]):
        if layer := source.sweeps[number].layer:
            plan.layers += [
                PlannedLayer(layer.name, layer.count, group, variant_title(own), layer.listing, own)
                for own in _totals_holding(dict(variant), swept)
            ]
        refuse_if_many(len(plan.layers), "that list, with every option swept,")


def _variant(sweep: Sweep, chosen: dict[str, Any]) -> Variant:
    params = params_of(sweep.operator)
    swept = {
        name: params[name].written(value)
        for name, value in chosen.items()
        if len(sweep.given.get(name, ())) > 1
    }
    return tuple((sweep.fixed | swept).items())


def _totals_holding(
    own: dict[str, Any], swept: dict[str, dict[Any, None]]
) -> Iterator[dict[str, Any]]:
    """A layer that lacks a swept option counts in the total of each of its values."""
    choices = ([own[name]] if name in own else values for name, values in swept.items())
    for chosen in product(*choices):
        yield dict(zip(swept, chosen, strict=True))


def _check_versus(plan: Plan, axis: str, source: Source) -> None:
    axes = dict.fromkeys(name for sweep in source.sweeps for name in params_of(sweep.operator))
    if any(axis in sweep.fixed for sweep in source.sweeps):
        raise UsageError(
            f"--versus {axis}: some layers hold the {axis} in their shapes. "
            "Without --versus, each value gets a total of its own"
        )
    if axis not in axes:
        raise UsageError(f"--versus {axis}: no such axis. {suggest(axis, axes)}")
    swept = any(len(sweep.axes(cuda=False).get(axis, ())) > 1 for sweep in source.sweeps)
    is_recorded = any(axis in case.params for case in plan.operator_cases())
    if is_recorded and any(len(group) > 1 for group in plan.groups):
        return
    if not swept:
        reason = f"needs two or more values; list them with {flag(axis)}"
    elif not is_recorded:
        reason = "is no axis of these cases; choose one of their columns"
    elif plan.skipped:
        reason = f"has one value left to compare, as {plan.skipped[0]}"
    else:
        reason = "has nothing to compare, as its values give the same case"
    raise UsageError(f"--versus {axis} {reason}")
