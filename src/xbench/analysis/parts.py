"""The profiles of a row's cells, lined up as parts of the model with a time in each column."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from xbench.analysis.grid import GridRow, grouped
from xbench.results.document import Call, Cell, Measurement, PlacedKernel

OTHER = "(other)"
APART = {"layout": "(layout conversions)", "overhead": "(overhead)", "work": OTHER}
LIKE = 0.5  # the share of their calls that like blocks have in common
MAJORITY = 3  # like blocks fold if there are this many for each that * could be taken to mean
OUTLIER = 3  # what takes this many times as long as its fellows keeps its own name

ModulePath = tuple[str, ...]
Profiles = dict[int, list[PlacedKernel]]  # by column


@dataclass(eq=False)
class Part:
    name: str  # a module's path, an operator, or one of APART
    count: int = 1  # of the like blocks that it sums
    has_inner_parts: bool = False  # which its time leaves out
    has_outer_calls: bool = False  # of other modules, which a runtime fuses into its kernels
    times: dict[int, dict[str, float]] = field(default_factory=dict)  # by column, and by kernel

    @property
    def is_apart(self) -> bool:
        """From every module."""
        return self.name in APART.values()

    def add(self, column: int, kernel: str, ms: float) -> None:
        own = self.times.setdefault(column, {})
        own[kernel] = own.get(kernel, 0) + ms

    def ms(self, column: int) -> float:
        return sum(self.times.get(column, {}).values())

    def kernels(self, column: int) -> list[str]:
        """The longest first."""
        own = self.times.get(column, {})
        return sorted(filter(None, own), key=lambda name: -own[name])


@dataclass
class Split:
    """Some columns of a row. The parts of each add up to its time."""

    by_module: bool  # or else by operator
    cells: dict[int, Measurement]
    parts: list[Part]  # the longest first

    def ms(self, column: int) -> float:
        return sum(part.ms(column) for part in self.parts)


def why_missing(cell: Cell) -> str:
    if cell.profile and any(kernel.ms for kernel in cell.profile.kernels):
        return ""
    return (cell.profile and cell.profile.missing) or "none was taken"


def splits(row: GridRow, with_missing: bool = False) -> Iterator[Split]:
    """The columns that know their modules, and then those that know only their operators.

    `with_missing` adds the timed columns that have no profile, with all their time in OTHER.
    """
    timed = {at: own for at, own in enumerate(row.measurements) if own and own.cell.time_ms}
    profiles = {
        at: own.cell.profile.kernels
        for at, own in timed.items()
        if own.cell.profile and not why_missing(own.cell)
    }
    placed = {at: own for at, own in profiles.items() if any(x.module for x in _calls(own))}
    yield from _split(placed, timed, by_module=True)
    yield from _split({at: profiles[at] for at in profiles if at not in placed}, timed, False)
    if with_missing:
        yield from _split(
            {at: [PlacedKernel("", 1)] for at in timed if at not in profiles}, timed, False
        )


def summed(name: str, parts: Iterable[Part]) -> Part:
    total = Part(name)
    for part in parts:
        for column, times in part.times.items():
            for kernel, ms in times.items():
                total.add(column, kernel, ms)
    return total


def with_one_other(parts: list[Part]) -> list[Part]:
    apart = [part for part in parts if part.is_apart]
    return [part for part in parts if part not in apart] + ([summed(OTHER, apart)] if apart else [])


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


def _split(profiles: Profiles, timed: dict[int, Measurement], by_module: bool) -> Iterator[Split]:
    if not profiles:
        return
    fusions = _fusions(profiles)
    if by_module:
        part_of = _by_module(profiles, fusions)
    else:
        names = {x: "+".join(dict.fromkeys(map(_operator, own))) for x, own in fusions.items()}
        named = {name: Part(name) for name in names.values()}
        part_of = {call: named[name] for call, name in names.items()}
    apart = {kind: Part(name) for kind, name in APART.items()}
    for column, kernels in profiles.items():
        time = timed[column].cell.time_ms
        assert time
        scale = time.value / sum(kernel.ms for kernel in kernels)
        for kernel in (kernel for kernel in kernels if kernel.ms):
            part = part_of[kernel.calls[0]] if kernel.calls else apart[kernel.kind]
            part.add(column, kernel.name, kernel.ms * scale)
    parts = [part for part in dict.fromkeys([*part_of.values(), *apart.values()]) if part.times]
    ranked = sorted(parts, key=lambda part: -max(map(part.ms, profiles)))
    yield Split(by_module, {column: timed[column] for column in profiles}, ranked)


def _fusions(profiles: Profiles) -> dict[Call, list[Call]]:
    """For each call, the main calls of all that any column computes along with it.

    Those share a part in every column, or one column would seem to do their work for nothing.
    """
    every = dict.fromkeys(call for kernels in profiles.values() for call in _calls(kernels))
    together, absorbed = {call: [call] for call in every}, set()

    def absorb(main: Call, call: Call) -> None:
        absorbed.add(call)
        if together[main] is not together[call]:
            joined = together[main] + together[call]
            together.update(dict.fromkeys(joined, joined))

    norms = [
        {x for x in _calls(own) if _operator(x) == "aten::batch_norm"} for own in profiles.values()
    ]
    for kernels in profiles.values():
        mains = [kernel.calls[0] for kernel in kernels if kernel.calls]
        has_kernel = set(mains)
        for kernel in kernels:
            for call in (call for call in kernel.calls if call not in has_kernel):
                absorb(kernel.calls[0], call)
        # A batch norm that another column lacks was folded into the product before it.
        for before, call in pairwise(x for x in mains if not x.operator.startswith("Python")):
            if any(call in own for own in norms) and not all(call in own for own in norms):
                absorb(before, call)
    times = [_main_ms(kernels) for kernels in profiles.values()]
    found: dict[Call, list[Call]] = {}
    for calls in (calls for first, calls in together.items() if first == calls[0]):
        mains = [call for call in calls if call not in absorbed] or calls
        found |= dict.fromkeys(calls, _outweighing(calls, mains, times) or mains)
    return found


def _main_ms(kernels: list[PlacedKernel]) -> dict[Call, float]:
    times: dict[Call, float] = defaultdict(float)
    for kernel in (kernel for kernel in kernels if kernel.calls):
        times[kernel.calls[0]] += kernel.ms
    return times


def _outweighing(
    calls: list[Call], mains: list[Call], times: list[dict[Call, float]]
) -> list[Call]:
    """A fused module's calls, if they take far longer than the main ones where they run apart."""
    for own in grouped(calls, lambda call: call.module).values():
        if any(sum(ms[x] for x in own) > OUTLIER * sum(ms[x] for x in mains) > 0 for ms in times):
            return own
    return []


def _by_module(profiles: Profiles, fusions: dict[Call, list[Call]]) -> dict[Call, Part]:
    whole = _run_whole(profiles)
    homes: dict[Call, ModulePath] = {}  # the module in whose part each call counts
    for call, mains in fusions.items():
        home = _path(parent_of(main.module for main in mains))
        homes[call] = next((home[:n] for n in range(len(home)) if home[:n] in whole), home)
    folded = _folded(profiles, homes)
    rows = grouped(homes, lambda call: folded[homes[call]])
    part_of: dict[Call, Part] = {}
    for name, calls in rows.items():
        # A part that holds all of a block, such as a convolution with its norm, is that block.
        inside = {other[:n] for other in rows if other != name for n in range(len(other) + 1)}
        depths = {len(_path(parent_of([".".join(homes[x]), x.module]))) for x in calls}
        depth = min((n for n in depths if n and name[:n] not in inside), default=len(name))
        part = Part(
            ".".join(name[:depth]),
            count=len({homes[call][:depth] for call in calls}),
            has_inner_parts=name in inside,
            has_outer_calls=min(depths) < depth,
        )
        if part.has_inner_parts and any(homes[x] != _path(x.module) for x in calls):
            part.has_outer_calls = True
        part_of |= dict.fromkeys(calls, part)
    return part_of


def _run_whole(profiles: Profiles) -> set[ModulePath]:
    """The modules within which some column sees no others, as on a transformer's fast path."""
    found = set()
    for kernels in profiles.values():
        paths = {_path(call.module) for call in _calls(kernels)}
        found |= paths - {path[:length] for path in paths for length in range(len(path))}
    return found


@dataclass(eq=False)
class _Block:
    """The children of a module that have one index."""

    homes: set[ModulePath] = field(default_factory=set)
    shape: set[tuple[str, str]] = field(default_factory=set)  # its calls, without any number
    inner: set[ModulePath] = field(default_factory=set)  # its homes, from within it
    ms: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # by column


def _folded(profiles: Profiles, homes: dict[Call, ModulePath]) -> dict[ModulePath, ModulePath]:
    """Each home, with * for the index of like blocks."""
    times = {column: _main_ms(kernels) for column, kernels in profiles.items()}
    folded = {home: home for home in homes.values()}
    for depth in range(max(map(len, folded))):
        by_parent: dict[ModulePath, dict[str, _Block]] = defaultdict(lambda: defaultdict(_Block))
        for call, home in homes.items():
            if len(home) > depth and home[depth].isdigit():
                block = by_parent[folded[home][:depth]][home[depth]]
                block.homes.add(home)
                block.inner.add(home[depth + 1 :])
                block.shape.add((re.sub(r"\d+", "", call.module), _operator(call)))
                for column, ms in times.items():
                    block.ms[column] += ms[call]
        for siblings in by_parent.values():
            for block in _like_blocks(list(siblings.values())):
                folded |= {x: (*folded[x][:depth], "*", *x[depth + 1 :]) for x in block.homes}
    return folded


def _like_blocks(siblings: list[_Block]) -> list[_Block]:
    """Those for which * stands."""
    families = [
        [x for x in siblings if len(x.shape & own.shape) >= LIKE * len(x.shape | own.shape)]
        for own in siblings
    ]
    like = max(families, key=len)
    # Others that have the same inner paths would seem to be counted in too.
    confusable = [x for x in siblings if x not in like and x.inner == like[0].inner]
    if len(like) < max(2, MAJORITY * len(confusable)):
        return []
    for column in sorted({column for block in like for column in block.ms}):
        *others, slowest = sorted(like, key=lambda block: block.ms[column])
        if len(others) > 1 and slowest.ms[column] > OUTLIER * others[-1].ms[column] > 0:
            like = others
    return like
