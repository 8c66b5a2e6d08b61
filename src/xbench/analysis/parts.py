"""The profiles of a row's cells, lined up as parts of the model with a time in each column."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from xbench.analysis.grid import GridRow, grouped
from xbench.results.document import Call, Cell, Measurement, PlacedKernel, Profile

OTHER = "(other)"
# The parts for kernels that compute no call of the model, by the kernel's kind.
UNPLACED = {"layout": "(layout conversions)", "overhead": "(overhead)", "work": OTHER}
LIKE = 0.5  # the share of their calls that like blocks have in common
MAJORITY = 3  # like blocks get a * only if they outnumber by this factor others that it would match
OUTLIER = 3  # a module that takes this many times as long as the rest of its part keeps its name

ModulePath = tuple[str, ...]
Profiles = dict[int, list[PlacedKernel]]  # by column
Homes = dict[Call, ModulePath]  # the module in whose part each call counts


@dataclass(eq=False)
class Part:
    name: str  # a module's path, an operator, or one of UNPLACED
    count: int = 1  # of the like blocks that it sums
    has_inner_parts: bool = False  # which its time leaves out
    has_outer_calls: bool = False  # of other modules, which a runtime fuses into its kernels
    times: dict[int, dict[str, float]] = field(default_factory=dict)  # by column, and by kernel

    @property
    def is_unplaced(self) -> bool:
        return self.name in UNPLACED.values()

    def add(self, column: int, kernel: str, ms: float) -> None:
        by_kernel = self.times.setdefault(column, {})
        by_kernel[kernel] = by_kernel.get(kernel, 0) + ms

    def ms(self, column: int) -> float:
        return sum(self.times.get(column, {}).values())

    def kernels(self, column: int) -> list[str]:
        """Their names, the longest-running first."""
        by_kernel = self.times.get(column, {})
        return sorted((name for name in by_kernel if name), key=lambda name: -by_kernel[name])


@dataclass
class Split:
    """The times of some columns of a row, each divided among the same parts."""

    by_module: bool  # or else by operator
    cells: dict[int, Measurement]
    parts: list[Part]  # the longest first

    def ms(self, column: int) -> float:
        return sum(part.ms(column) for part in self.parts)


def why_missing(cell: Cell) -> str:
    """Why a cell has no profile; empty if it has one."""
    profile = cell.profile or Profile()
    if any(kernel.ms for kernel in profile.kernels):
        return ""
    return profile.missing or "none was taken"


def splits(row: GridRow, *, with_missing: bool = False) -> Iterator[Split]:
    """A split of the columns that know their modules, and one of those that know only operators.

    `with_missing` adds the timed columns that have no profile, with all their time in OTHER.
    """
    with_modules: Profiles = {}
    with_operators: Profiles = {}
    missing: Profiles = {}
    for column, (_, cell, _) in row.timed.items():
        if cell.profile is None or why_missing(cell):
            missing[column] = [PlacedKernel("", 1)]
        elif any(call.module for call in _calls(cell.profile.kernels)):
            with_modules[column] = cell.profile.kernels
        else:
            with_operators[column] = cell.profile.kernels
    if with_modules:
        yield _split(row, with_modules, by_module=True)
    if with_operators:
        yield _split(row, with_operators, by_module=False)
    if missing and with_missing:
        yield _split(row, missing, by_module=False)


def summed(name: str, parts: Iterable[Part]) -> Part:
    total = Part(name)
    for part in parts:
        for column, times in part.times.items():
            for kernel, ms in times.items():
                total.add(column, kernel, ms)
    return total


def with_one_other(parts: list[Part]) -> list[Part]:
    """With the unplaced parts summed as one."""
    placed = [part for part in parts if not part.is_unplaced]
    unplaced = [part for part in parts if part.is_unplaced]
    return [*placed, summed(OTHER, unplaced)] if unplaced else placed


def parent_of(modules: Iterable[str]) -> str:
    """The innermost module that is or holds each of these."""
    levels = zip(*map(_path, modules), strict=False)
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _calls(kernels: Iterable[PlacedKernel]) -> list[Call]:
    return [call for kernel in kernels for call in kernel.calls]


def _operator(call: Call) -> str:
    return call.operator.partition("#")[0]


def _path(module: str) -> ModulePath:
    return tuple(module.split(".")) if module else ()


def _ancestors(path: ModulePath) -> list[ModulePath]:
    """The modules around this one, starting with the whole model."""
    return [path[:length] for length in range(len(path))]


def _ms_by_call(kernels: list[PlacedKernel]) -> dict[Call, float]:
    """A kernel's time counts for its main call. Any other call has 0."""
    times: dict[Call, float] = defaultdict(float)
    for kernel in kernels:
        if kernel.calls:
            times[kernel.calls[0]] += kernel.ms
    return times


def _split(row: GridRow, profiles: Profiles, *, by_module: bool) -> Split:
    main_calls = _main_calls(profiles)
    part_of = _module_parts(profiles, main_calls) if by_module else _operator_parts(main_calls)
    unplaced = {kind: Part(name) for kind, name in UNPLACED.items()}
    for column, kernels in profiles.items():
        scale = row.ms(column) / sum(kernel.ms for kernel in kernels)
        for kernel in kernels:
            part = part_of[kernel.calls[0]] if kernel.calls else unplaced[kernel.kind]
            if kernel.ms:
                part.add(column, kernel.name, kernel.ms * scale)
    parts = [part for part in dict.fromkeys([*part_of.values(), *unplaced.values()]) if part.times]
    parts.sort(key=lambda part: -max(map(part.ms, profiles)))
    return Split(by_module, {column: row.timed[column] for column in profiles}, parts)


def _main_calls(profiles: Profiles) -> dict[Call, list[Call]]:
    """For each call, the calls after which its part is named.

    Calls that any column fuses share a part in every column, or one column would seem to do their
    work for nothing.
    """
    fusions = list(_fusions(profiles))
    absorbed = {call for _, call in fusions}
    times = [_ms_by_call(kernels) for kernels in profiles.values()]
    every_call = [call for kernels in profiles.values() for call in _calls(kernels)]
    main_calls: dict[Call, list[Call]] = {}
    for group in _connected(every_call, fusions):
        mains = [call for call in group if call not in absorbed] or group
        main_calls |= dict.fromkeys(group, _far_slower_module(group, mains, times) or mains)
    return main_calls


def _fusions(profiles: Profiles) -> Iterator[tuple[Call, Call]]:
    """Pairs of a kernel's main call and a call that some column computes in that kernel."""
    norms = [
        {call for call in _calls(kernels) if _operator(call) == "aten::batch_norm"}
        for kernels in profiles.values()
    ]
    # A batch norm that some column lacks was folded there into the product before it.
    folded_norms = set.union(*norms) - set.intersection(*norms)
    for kernels in profiles.values():
        mains = [kernel.calls[0] for kernel in kernels if kernel.calls]
        has_own_kernel = set(mains)
        for kernel in kernels:
            yield from ((kernel.calls[0], x) for x in kernel.calls if x not in has_own_kernel)
        operators = [call for call in mains if not call.operator.startswith("Python")]
        yield from ((before, call) for before, call in pairwise(operators) if call in folded_norms)


def _connected(calls: list[Call], pairs: list[tuple[Call, Call]]) -> list[list[Call]]:
    """The calls in groups, such that the two of each pair are in one group."""
    group_of = {call: [call] for call in calls}
    for first, second in pairs:
        if group_of[first] is not group_of[second]:
            merged = group_of[first] + group_of[second]
            group_of |= dict.fromkeys(merged, merged)
    return [group for call, group in group_of.items() if call == group[0]]


def _far_slower_module(
    group: list[Call], mains: list[Call], times: list[dict[Call, float]]
) -> list[Call]:
    """A fused module's calls, if they take far longer than the main ones where they run apart."""
    for calls in grouped(group, lambda call: call.module).values():
        for ms in times:
            if sum(ms[call] for call in calls) > OUTLIER * sum(ms[call] for call in mains) > 0:
                return calls
    return []


def _operator_parts(main_calls: dict[Call, list[Call]]) -> dict[Call, Part]:
    by_name: dict[str, Part] = {}
    part_of = {}
    for call, mains in main_calls.items():
        name = "+".join(dict.fromkeys(map(_operator, mains)))
        part_of[call] = by_name.setdefault(name, Part(name))
    return part_of


def _module_parts(profiles: Profiles, main_calls: dict[Call, list[Call]]) -> dict[Call, Part]:
    homes = _homes(profiles, main_calls)
    starred = _starred(profiles, homes)
    calls_by_path = grouped(homes, lambda call: starred[homes[call]])
    part_of: dict[Call, Part] = {}
    for path, calls in calls_by_path.items():
        others = {other for other in calls_by_path if other != path}
        part = _module_part(path, {call: homes[call] for call in calls}, others)
        part_of |= dict.fromkeys(calls, part)
    return part_of


def _homes(profiles: Profiles, main_calls: dict[Call, list[Call]]) -> Homes:
    """A call counts for the parent of its main calls, or for a module around that which is opaque.

    A module is opaque if some column sees no others within it, as on a transformer's fast path.
    """
    opaque: set[ModulePath] = set()
    for kernels in profiles.values():
        paths = {_path(call.module) for call in _calls(kernels)}
        opaque |= paths - {outer for path in paths for outer in _ancestors(path)}
    homes = {}
    for call, mains in main_calls.items():
        parent = _path(parent_of(main.module for main in mains))
        homes[call] = next((outer for outer in _ancestors(parent) if outer in opaque), parent)
    return homes


def _module_part(path: ModulePath, homes: Homes, other_paths: set[ModulePath]) -> Part:
    """The part for the calls in `homes`, whose starred home is `path`."""
    holds_other_part = other_paths | {outer for other in other_paths for outer in _ancestors(other)}
    # For each call, the depth of the module that holds both the call and its home.
    depths = {len(_path(parent_of([".".join(home), call.module]))) for call, home in homes.items()}
    # A part that holds all of a block, such as a convolution with its norm, is named as that block.
    whole_blocks = [depth for depth in depths if depth and path[:depth] not in holds_other_part]
    depth = min(whole_blocks, default=len(path))
    has_inner_parts = path in holds_other_part
    has_moved_calls = any(home != _path(call.module) for call, home in homes.items())
    return Part(
        ".".join(path[:depth]),
        count=len({home[:depth] for home in homes.values()}),
        has_inner_parts=has_inner_parts,
        has_outer_calls=min(depths) < depth or (has_inner_parts and has_moved_calls),
    )


@dataclass(eq=False)
class _Block:
    """A numbered child of a module, such as layers.3."""

    homes: set[ModulePath] = field(default_factory=set)  # that lie within it
    inner_paths: set[ModulePath] = field(default_factory=set)  # the same, relative to the block
    calls: set[tuple[str, str]] = field(default_factory=set)  # module and operator, unnumbered
    ms: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # by column

    def is_like(self, other: _Block) -> bool:
        return len(self.calls & other.calls) >= LIKE * len(self.calls | other.calls)


def _starred(profiles: Profiles, homes: Homes) -> dict[ModulePath, ModulePath]:
    """Each home, with * for the index of like blocks. Outer indices are replaced first."""
    times = {column: _ms_by_call(kernels) for column, kernels in profiles.items()}
    starred = {home: home for home in homes.values()}
    for depth in range(max(map(len, starred))):
        by_parent: dict[ModulePath, dict[str, _Block]] = defaultdict(lambda: defaultdict(_Block))
        for call, home in homes.items():
            if len(home) > depth and home[depth].isdigit():
                block = by_parent[starred[home][:depth]][home[depth]]
                block.homes.add(home)
                block.inner_paths.add(home[depth + 1 :])
                block.calls.add((re.sub(r"\d+", "", call.module), _operator(call)))
                for column, ms in times.items():
                    block.ms[column] += ms[call]
        for parent, siblings in by_parent.items():
            for block in _like_blocks(list(siblings.values())):
                starred |= {home: (*parent, "*", *home[depth + 1 :]) for home in block.homes}
    return starred


def _like_blocks(siblings: list[_Block]) -> list[_Block]:
    """The largest family of like blocks, without any that is far slower than the rest."""
    like = max(([other for other in siblings if other.is_like(x)] for x in siblings), key=len)
    # A reader would take the * to include unlike blocks that have the same inner paths.
    confusable = [x for x in siblings if x not in like and x.inner_paths == like[0].inner_paths]
    if len(like) < max(2, MAJORITY * len(confusable)):
        return []
    for column in sorted({column for block in like for column in block.ms}):
        *others, slowest = sorted(like, key=lambda block: block.ms[column])
        if len(others) > 1 and slowest.ms[column] > OUTLIER * others[-1].ms[column] > 0:
            like = others
    return like
