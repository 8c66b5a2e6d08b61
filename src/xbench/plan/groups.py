"""Expand sweeps into rows, and group the rows that --versus compares."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from xbench.errors import UsageError, suggest
from xbench.ops import operator
from xbench.ops.case import Case, Impossible, flag
from xbench.plan.derived import with_derived_values
from xbench.plan.options import Options, key
from xbench.plan.plan import Group, Plan, PlannedLayer
from xbench.plan.sweeps import Sweep, Values, params_of, refuse_if_many, variant_title
from xbench.plan.syntax import MOST_CASES
from xbench.protocol.work import Row
from xbench.results.document import Listing

GroupKey = tuple[Any, ...]  # what the rows of one group share


class LayerVariant(NamedTuple):
    """A layer of a list, at one value of each option that is swept over it."""

    sweep_number: int
    swept: tuple[tuple[str, Any], ...]


def plan_of_sweeps(
    sweeps: Sequence[Sweep], listings: list[Listing], versus: str | None, *, cuda: bool
) -> Plan:
    _check_size(sum(sweep.size(cuda=cuda) for sweep in sweeps))
    cases: dict[GroupKey, dict[Case, None]] = defaultdict(dict)  # ordered sets
    layer_keys: dict[LayerVariant, GroupKey] = {}
    skipped = []
    for number in _designs_alternating(sweeps):
        sweep = sweeps[number]
        for chosen in sweep.combinations(cuda=cuda):
            try:
                values = with_derived_values(sweep, chosen, cuda=cuda)
                case = operator(sweep.operator).resolve(values)
            except Impossible as error:
                if sweep.layer:  # a network without one of its layers would get too small a total
                    raise UsageError(f"{sweep.prefix}{error}") from None
                skipped.append(str(error))
                continue
            shared = {name: value for name, value in chosen.items() if name != versus}
            group_key = _versus_key(sweep, shared, versus) if versus else (case,)
            cases[group_key][case] = None
            if sweep.layer:
                layer_keys[LayerVariant(number, _swept_options(sweep, shared))] = group_key
    if not cases:
        raise UsageError(skipped[0])
    groups: list[Group] = list(dict.fromkeys(map(tuple, cases.values())))
    numbers = {group: number for number, group in enumerate(groups)}
    group_of = {layer: numbers[tuple(cases[group_key])] for layer, group_key in layer_keys.items()}
    layers = _planned_layers(sweeps, group_of)
    plan = Plan(versus, groups, layers, list(dict.fromkeys(skipped)), listings)
    if versus:
        _check_versus(plan, versus, sweeps)
        if not layers:
            plan.groups = _each_case_once(groups)
    return plan


def plan_of_axes(
    axes: dict[str, list[Any]], options: Options, make_row: Callable[[Values], Row]
) -> Plan:
    """The cross product, for a command whose rows are not operators."""
    _check_size(prod(map(len, axes.values())))
    versus = next((name for name in axes if key(name) == options.case_axis), options.case_axis)
    swept = [name for name, values in axes.items() if len(values) > 1]
    if versus and versus not in swept:
        hint = suggest(versus, swept) if swept else "Nothing is swept."
        raise UsageError(f"--versus {versus} needs an axis with two or more values. {hint}")
    rows: dict[GroupKey, list[Row]] = defaultdict(list)
    for values in product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        # By repr, as 1, 1.0 and True are equal, yet are three values of a --let.
        group_key = tuple(repr(value) for name, value in chosen.items() if name != versus)
        rows[group_key].append(make_row(chosen))
    return Plan(versus, list(map(tuple, rows.values())))


def unused_options(given: Iterable[str], sweeps: Sequence[Sweep], plan: Plan) -> Iterator[str]:
    """Only a notice, as a script may loop over --op with the same options."""
    reached = {name for sweep in sweeps for name in sweep.given}
    used = {name for case in plan.operator_cases() for name in case.params}
    for (
        sweep
    ) in sweeps:  # shorthands and optional parameters take effect, although no case has them
        definition = operator(sweep.operator)
        unnamed = {*definition.shorthands, *definition.optional} & sweep.given.keys()
        used |= unnamed - definition.unused(set(sweep.given))
    for name in given:
        if name in reached - used:
            yield f"{flag(name)} applies to none of these cases, and has no effect."


def _check_size(cases: int) -> None:
    if cases > MOST_CASES:
        raise UsageError(
            f"that sweep has {cases:,} cases, and the most is {MOST_CASES:,}; shorten a list"
        )


def _designs_alternating(sweeps: Sequence[Sweep]) -> list[int]:
    """The sweeps' numbers, in an order that spreads each design evenly over the run.

    If the machine is slow for a while, that then falls on all designs alike.
    """
    designs: dict[str, list[int]] = defaultdict(list)
    for number, sweep in enumerate(sweeps):
        designs[sweep.layer.listing if sweep.layer else ""].append(number)
    progress = {}
    for numbers in designs.values():
        for position, number in enumerate(numbers):
            progress[number] = (position + 0.5) / len(numbers)
    return sorted(progress, key=lambda number: progress[number])


def _versus_key(sweep: Sweep, shared: Values, versus: str) -> GroupKey:
    """Cases that differ only on the axis of --versus share a group.

    Two layers of a list never do, unless they were the same before the axis was overridden.
    """
    as_listed = (sweep.original or sweep).given.get(versus, ()) if sweep.layer else ()
    return (sweep.operator, *shared.items(), *as_listed)


def _each_case_once(groups: list[Group]) -> list[Group]:
    """A case that ignores a swept option, as an adaptive pool does the kernel, fits many groups."""
    seen: set[Row] = set()
    kept = []
    for group in groups:
        if unseen := tuple(case for case in group if case not in seen):
            kept.append(unseen)
        seen.update(group)
    return kept


def _swept_options(sweep: Sweep, chosen: Values) -> tuple[tuple[str, Any], ...]:
    swept = dict(sweep.variant)
    for name, value in chosen.items():
        if len(sweep.given.get(name, ())) > 1:
            swept[name] = params_of(sweep.operator)[name].written(value)
    return tuple(swept.items())


def _planned_layers(
    sweeps: Sequence[Sweep], group_of: dict[LayerVariant, int]
) -> list[PlannedLayer]:
    """Each layer, in the order of its list, once for each total that it counts in."""
    every_value: dict[str, dict[Any, None]] = defaultdict(dict)  # of each swept option
    for variant in group_of:
        for name, value in variant.swept:
            every_value[name][value] = None
    planned = []
    for variant in sorted(group_of, key=lambda variant: variant.sweep_number):
        layer = sweeps[variant.sweep_number].layer
        assert layer
        # A layer that lacks a swept option counts in the total of each of its values.
        choices = every_value | {name: [value] for name, value in variant.swept}
        for values in product(*choices.values()):
            swept = dict(zip(choices, values, strict=True))
            title = variant_title(swept)
            planned.append(
                PlannedLayer(
                    layer.name, layer.count, group_of[variant], title, layer.listing, swept
                )
            )
        refuse_if_many(len(planned), "that list, with every option swept,")
    return planned


def _check_versus(plan: Plan, axis: str, sweeps: Sequence[Sweep]) -> None:
    axes = dict.fromkeys(name for sweep in sweeps for name in params_of(sweep.operator))
    if any(axis in sweep.variant for sweep in sweeps):
        raise UsageError(
            f"--versus {axis}: some layers hold the {axis} in their shapes. "
            "Without --versus, each value gets a total of its own"
        )
    if axis not in axes:
        raise UsageError(f"--versus {axis}: no such axis. {suggest(axis, axes)}")
    is_swept = any(len(sweep.axes(cuda=False).get(axis, ())) > 1 for sweep in sweeps)
    is_recorded = any(axis in case.params for case in plan.operator_cases())
    if is_recorded and any(len(group) > 1 for group in plan.groups):
        return
    if not is_swept:
        reason = f"needs two or more values; list them with {flag(axis)}"
    elif not is_recorded:
        reason = "is no axis of these cases; choose one of their columns"
    elif plan.skipped:
        reason = f"has one value left to compare, as {plan.skipped[0]}"
    else:
        reason = "has nothing to compare, as its values give the same case"
    raise UsageError(f"--versus {axis} {reason}")
