"""Several documents as one: by rows where they continue each other, else side by side."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from xbench.errors import UsageError
from xbench.results import setups, stats
from xbench.results.document import Cell, Document, Result

UNPAIRED = (
    "Columns from different files were not interleaved. Their ratios include any drift of the "
    "machines between the runs, and their intervals do not."
)


def join(files: list[tuple[str, Document]]) -> Document:
    if len(files) == 1:
        return files[0][1]
    stacks: list[tuple[str, Document]] = []
    members: list[list[Document]] = []
    for path, document in files:
        for position, (name, stack) in enumerate(stacks):
            if _continues(stack, document):
                stacks[position] = (name, _by_rows(stack, document))
                members[position].append(document)
                break
        else:
            stacks.append((path, document))
            members.append([document])
    whole = stacks[0][1] if len(stacks) == 1 else _side_by_side(stacks)
    commands = (setups.without_options(document.command, ("--shard",)) for _, document in files)
    command, *others = dict.fromkeys(map(tuple, commands))
    notes = [note for documents in members for note in _absent_shards(documents)]
    notes += [f"Also from: xbench {shlex.join(words)}" for words in others]
    return replace(whole, command=list(command), notes=whole.notes + list(dict.fromkeys(notes)))


def _absent_shards(documents: list[Document]) -> Iterator[str]:
    present = {(document.plan, *document.shard) for document in documents}
    for plan, count in dict.fromkeys((d.plan, d.shard[1]) for d in documents):
        found = sum(own == plan and of == count for own, _, of in present)
        if found < count:
            first = next(k for k in range(1, count + 1) if (plan, k, count) not in present)
            more = f", and {count - found - 1} more" * (count - found > 1)
            yield f"Missing from these files: shard {first}/{count}{more}."


def _continues(first: Document, second: Document) -> bool:
    return (
        first.machine.hardware == second.machine.hardware
        and not setups.method_changes(first, second, ("versus", "best"))
        and [t.label for t in first.targets] == [t.label for t in second.targets]
        and not any(map(setups.target_changes, first.targets, second.targets))
        and not {r.key for r in first.cases} & {r.key for r in second.cases}
    )


def _merged(first: Document, second: Document, **fields: Any) -> Document:
    return replace(
        first,
        complete=first.complete and second.complete,
        skipped=list(dict.fromkeys(first.skipped + second.skipped)),
        notes=list(dict.fromkeys(first.notes + second.notes)),
        left_out=first.left_out | second.left_out,
        **fields,
    )


def _by_rows(first: Document, second: Document) -> Document:
    one_sweep = first.plan == second.plan
    numbers = [part.group for part in first.cases] + [part.group for part in first.layers]
    shift = 0 if one_sweep else max(numbers, default=-1) + 1
    added = [replace(result, group=result.group + shift) for result in second.cases]
    if second.method.sync != first.method.sync:
        note = f"timed with --sync {second.method.sync}, unlike the heading"
        added = [
            replace(
                r, cells=[replace(c, notes=[*c.notes, note]) if c.time_ms else c for c in r.cells]
            )
            for r in added
        ]
    layers = first.layers
    if not one_sweep:  # each list keeps a total of its own
        variant = " ".join(second.command[1:2])
        layers = layers + [
            replace(layer, group=layer.group + shift, variant=f"{variant} {layer.variant}".strip())
            for layer in second.layers
        ]
    return _merged(
        first,
        second,
        cases=sorted(first.cases + added, key=lambda result: result.group),
        layers=layers,
        planned=first.planned + second.planned,
        shard=(1, 1),
        plan=first.plan if one_sweep else f"{first.plan}+{second.plan}",
    )


def _side_by_side(stacks: list[tuple[str, Document]]) -> Document:
    whole = stacks[0][1]
    for path, document in stacks[1:]:
        if differences := setups.method_changes(whole, document, ("sync", "versus")):
            raise UsageError(
                f"{path} cannot stand beside {stacks[0][0]}: {differences[0]}. Show each alone"
            )
    _refuse_different_lists(stacks)
    results: dict[tuple[Any, ...], Result] = {}
    taken = {layer.group for layer in whole.layers} | {result.group for result in whole.cases}
    targets = []
    for name, (_, document) in zip(_names([path for path, _ in stacks]), stacks, strict=True):
        labels = {target.label: f"{name} {target.label}" for target in document.targets}
        targets += [
            replace(t, label=labels[t.label], machine=t.machine or document.machine)
            for t in document.targets
        ]
        shift = 0 if document.plan == stacks[0][1].plan else max(taken, default=-1) + 1
        for result in document.cases:
            empty = replace(result, cells=[], group=result.group + shift)
            merged = results.setdefault(result.key, empty)
            merged.cells += [replace(cell, target=labels[cell.target]) for cell in result.cells]
            taken.add(merged.group)
        whole = _merged(whole, document)
    if whole.method.versus is None:  # otherwise each target is its own baseline
        own = {target.label for target in targets[: len(stacks[0][1].targets)]}
        for result in results.values():
            baseline = result.cell(targets[0].label)
            result.cells = [c if c.target in own else _rebased(c, baseline) for c in result.cells]
    cases = sorted(results.values(), key=lambda result: result.group)
    return replace(whole, targets=targets, cases=cases, notes=[*whole.notes, UNPAIRED])


def _refuse_different_lists(stacks: list[tuple[str, Document]]) -> None:
    """One table has one set of names and counts, and would weigh every column by the first's."""
    lists = [(path, document) for path, document in stacks if document.layers]
    for path, document in lists[1:]:
        if document.plan != lists[0][1].plan:
            raise UsageError(
                f"{path} cannot stand beside {lists[0][0]}: they list different layers. "
                "Show each alone"
            )


def _rebased(cell: Cell, baseline: Cell | None) -> Cell:
    notes = cell.time_notes
    if not (cell.time_ms and baseline and baseline.time_ms):
        return replace(cell, ratio=None, verdict=None, notes=notes)
    ratio = stats.quotient(cell.time_ms, baseline.time_ms)
    return replace(cell, ratio=ratio, verdict=stats.verdict(ratio), notes=notes)


def _names(paths: list[str]) -> list[str]:
    """The shortest way to tell the files apart."""
    for names in (
        [Path(path).stem for path in paths],
        [Path(path).absolute().parent.name for path in paths],
    ):
        if len(set(names)) == len(paths):
            return names
    return [f"{Path(path).stem}#{number}" for number, path in enumerate(paths, 1)]
