"""Several documents as one: by rows where they continue each other, else side by side."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from xbench.analysis import setups
from xbench.analysis.machines import against, same_hardware
from xbench.errors import UsageError
from xbench.results.document import Document, Layer, Listing, Result
from xbench.results.files import read

UNPAIRED = (
    "The files were not interleaved. Where their hardware is the same, an interval allows for "
    "the machine's drift between the runs; between different machines it cannot."
)


def read_joined(paths: Iterable[str]) -> Document:
    files = [(path, read(path)) for path in paths]
    if len(files) == 1:
        return files[0][1]
    stacks: list[tuple[str, Document]] = []
    members: list[list[Document]] = []
    names, documents = zip(*_unpacked(files), strict=True)
    for path, document in zip(names, setups.labelled_alike(list(documents)), strict=True):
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
    layers, listings = first.layers, first.listings
    if not one_sweep:
        more_layers, more_listings = _kept_apart(first, second, shift)
        layers, listings = layers + more_layers, listings + more_listings
    return _merged(
        first,
        second,
        cases=sorted(first.cases + added, key=lambda result: result.group),
        layers=layers,
        listings=listings,
        planned=first.planned + second.planned,
        shard=(1, 1),
        plan=first.plan if one_sweep else f"{first.plan}+{second.plan}",
    )


def _kept_apart(first: Document, second: Document, shift: int) -> tuple[list[Layer], list[Listing]]:
    """The second file's lists, each with a total of its own and no ratio to the first file's."""
    number = first.plan.count("+") + 2
    variant = f"file {number}"
    taken = {listing.name for listing in first.listings}

    def unique(name: str) -> str:
        return f"{name} #{number}" if name in taken else name

    layers = [
        replace(
            layer,
            group=layer.group + shift,
            variant=", ".join(filter(None, [variant, layer.variant])),
            listing=unique(layer.listing),
        )
        for layer in second.layers
    ]
    return layers, [replace(listing, name=unique(listing.name)) for listing in second.listings]


def _side_by_side(stacks: list[tuple[str, Document]]) -> Document:
    whole = stacks[0][1]
    for path, document in stacks[1:]:
        if differences := setups.method_changes(whole, document, ("sync", "versus")):
            raise UsageError(
                f"{path} cannot stand beside {stacks[0][0]}: {differences[0]}. Show each alone"
            )
    _refuse_different_lists(stacks)
    first = stacks[0][1]
    parts = dict(zip(_names([path for path, _ in stacks]), (d for _, d in stacks), strict=True))
    bases = {result.key: result for result in first.cases}
    results: dict[tuple[Any, ...], Result] = {}
    taken = {layer.group for layer in first.layers} | {result.group for result in first.cases}
    targets = []
    for name, document in parts.items():
        targets += [
            replace(
                t,
                label=f"{name} {t.label}",
                name=t.name and f"{name} {t.name}",
                machine=t.machine or document.machine,
            )
            for t in document.targets
        ]
        shift = 0 if document.plan == first.plan else max(taken, default=-1) + 1
        for result in document.cases:
            cells = result.cells
            # Under --versus, each target is its own baseline.
            if document is not first and first.method.versus is None:
                base = bases.get(result.key)
                baseline = base.cell(first.targets[0].label) if base else None
                one_machine = same_hardware(first, document)
                cells = [against(cell, result, baseline, base, one_machine) for cell in cells]
            empty = replace(result, cells=[], group=result.group + shift)
            merged = results.setdefault(result.key, empty)
            merged.cells += [replace(cell, target=f"{name} {cell.target}") for cell in cells]
            taken.add(merged.group)
        whole = _merged(whole, document)
    cases = sorted(results.values(), key=lambda result: result.group)
    notes = [*whole.notes, UNPAIRED]
    for name, document in parts.items():
        notes += [f"In {name}, {text}." for text in setups.estimator_changes(first, document)]
    return replace(whole, targets=targets, cases=cases, notes=notes, parts=parts)


def _refuse_different_lists(stacks: list[tuple[str, Document]]) -> None:
    """One table has one set of names and counts, and would weigh every column by the first's."""
    lists = [(path, document) for path, document in stacks if document.layers]
    for path, document in lists[1:]:
        if document.plan != lists[0][1].plan:
            raise UsageError(
                f"{path} cannot stand beside {lists[0][0]}: they list different layers. "
                "Show each alone"
            )


def _names(paths: list[str]) -> list[str]:
    """The shortest way to tell the files apart."""
    for names in (
        [Path(path).stem for path in paths],
        [Path(path).absolute().parent.name for path in paths],
    ):
        if len(set(names)) == len(paths):
            return names
    return [f"{Path(path).stem}#{number}" for number, path in enumerate(paths, 1)]
