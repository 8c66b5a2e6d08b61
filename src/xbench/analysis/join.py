"""Several documents as one: by rows where they continue each other, else side by side."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from xbench.analysis import setups
from xbench.analysis.grid import Entry
from xbench.analysis.machines import against, same_hardware
from xbench.errors import UsageError
from xbench.results.document import Document, Layer, Result
from xbench.results.files import read

UNPAIRED = (
    "The files were not interleaved. Where their hardware is the same, an interval allows for "
    "the machine's drift between the runs; between different machines it cannot."
)


@dataclass
class Stack:
    """Files that continue each other."""

    path: str  # of the first
    whole: Document
    members: list[Document]


def read_joined(paths: Iterable[str]) -> Document:
    files = [(path, read(path)) for path in paths]
    if len(files) == 1:
        return files[0][1]
    stacks: list[Stack] = []
    names, documents = zip(*_unpacked(files), strict=True)
    for path, document in zip(names, setups.labelled_alike(list(documents)), strict=True):
        if stack := next((own for own in stacks if _continues(own.whole, document)), None):
            stack.whole = _by_rows(stack.whole, document)
            stack.members.append(document)
        else:
            stacks.append(Stack(path, document, [document]))
    whole = stacks[0].whole if len(stacks) == 1 else _side_by_side(stacks)
    commands = (setups.without_options(document.command, ("--shard",)) for _, document in files)
    command, *others = dict.fromkeys(map(tuple, commands))
    notes = [note for stack in stacks for note in _absent_shards(stack.members)]
    notes += [f"Also from: xbench {shlex.join(words)}" for words in others]
    return replace(whole, command=list(command), notes=whole.notes + list(dict.fromkeys(notes)))


def _unpacked(files: list[tuple[str, Document]]) -> Iterator[tuple[str, Document]]:
    """A file that was itself joined side by side gives its parts again."""
    for path, document in files:
        parts = [(f"{name}.json", part) for name, part in document.parts.items()]
        yield from parts or [(path, document)]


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
        same_hardware(first, second)
        and not setups.option_changes(first, second, "versus", "best")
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
        conclusion=[],  # it would not hold for the other file's cells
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
            replace(r, cells=[c.with_note("time", note) if c.time_ms else c for c in r.cells])
            for r in added
        ]
    whole = _merged(first, second, planned=first.planned + second.planned, shard=(1, 1))
    whole.cases = sorted(first.cases + added, key=lambda result: result.group)
    if one_sweep:
        return whole
    # The second file's lists each keep a total of their own, with no ratio to the first file's.
    number = first.plan.count("+") + 2
    unique = {listing.name: f"{listing.name} #{number}" for listing in first.listings}
    whole.listings = first.listings + [
        replace(x, name=unique.get(x.name, x.name)) for x in second.listings
    ]
    whole.layers = first.layers.copy()
    for x in second.layers:
        variant = ", ".join(filter(None, [f"file {number}", x.variant]))
        whole.layers.append(
            Layer(x.name, x.count, x.group + shift, variant, unique.get(x.listing, x.listing))
        )
    return replace(whole, plan=f"{first.plan}+{second.plan}")


def _side_by_side(stacks: list[Stack]) -> Document:
    whole = first = stacks[0].whole
    listed = next((stack for stack in stacks if stack.whole.layers), stacks[0])
    for stack in stacks:
        other, why = stacks[0], setups.option_changes(first, stack.whole, "sync", "versus")
        # One table has one set of names and counts, and would weigh every column by the first's.
        if stack.whole.layers and stack.whole.plan != listed.whole.plan:
            other, why = listed, ["they list different layers"]
        if why:
            raise UsageError(
                f"{stack.path} cannot stand beside {other.path}: {why[0]}. Show each alone"
            )
    parts = dict(zip(_names([x.path for x in stacks]), (x.whole for x in stacks), strict=True))
    bases = {result.key: result for result in first.cases}
    results: dict[tuple[Any, ...], Result] = {}
    taken = {layer.group for layer in first.layers} | {result.group for result in first.cases}
    targets, notes = [], [UNPAIRED]
    for name, document in parts.items():
        for t in document.targets:
            own = replace(t, label=f"{name} {t.label}", name=t.name and f"{name} {t.name}")
            targets.append(replace(own, machine=t.machine or document.machine))
        shift = 0 if document.plan == first.plan else max(taken, default=-1) + 1
        one_machine = same_hardware(first, document)
        for result, cell in document.cells():
            # Under --versus, each target is its own baseline.
            if document is not first and first.method.versus is None:
                base, label = bases.get(result.key), first.targets[0].label
                pair = [first.targets[0], *(t for t in document.targets if t.label == cell.target)]
                cell = against(Entry(result, cell), base, label, one_machine, pair)
            empty = replace(result, cells=[], group=result.group + shift)
            merged = results.setdefault(result.key, empty)
            merged.cells.append(replace(cell, target=f"{name} {cell.target}"))
            taken.add(merged.group)
        whole = _merged(whole, document)
        notes += [f"In {name}, {text}." for text in setups.estimator_changes(first, document)]
    cases = sorted(results.values(), key=lambda result: result.group)
    return replace(whole, targets=targets, cases=cases, notes=whole.notes + notes, parts=parts)


def _names(paths: list[str]) -> list[str]:
    """The shortest way to tell the files apart."""
    files = [Path(path).absolute() for path in paths]
    for names in ([file.stem for file in files], [file.parent.name for file in files]):
        if len(set(names)) == len(paths):
            return names
    return [f"{Path(path).stem}#{number}" for number, path in enumerate(paths, 1)]
