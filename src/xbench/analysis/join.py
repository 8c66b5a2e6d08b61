"""Several documents as one: by rows where they continue each other, else side by side."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from xbench.analysis import setups
from xbench.analysis.machines import against, same_hardware
from xbench.errors import UsageError
from xbench.results.document import CaseId, Document, Layer, Result
from xbench.results.files import read

FILE = "file"  # in Layer.swept: the number of the file that a joined list came from
UNPAIRED = (
    "The files were not interleaved. Where their hardware is the same, an interval allows for "
    "the machine's drift between the runs; between different machines it cannot."
)


class Stack(NamedTuple):
    """Files that continue each other."""

    path: str  # of the first
    whole: Document
    files: list[Document]


def read_joined(paths: Iterable[str]) -> Document:
    files = [(path, read(path)) for path in paths]
    if len(files) == 1:
        return files[0][1]
    names, documents = zip(*_unpacked(files), strict=True)
    alike = setups.labelled_alike(list(documents))
    stacks = [Stack(path, own, [own]) for path, own in zip(names, alike, strict=True)]
    # Shards first, so that each sweep is whole and in order however the files were listed.
    stacks = _stacked(stacks, lambda a, b: a.plan == b.plan and _continues(a, b))
    stacks = _stacked(stacks, _continues)
    whole = stacks[0].whole if len(stacks) == 1 else _side_by_side(stacks)
    commands = (setups.without_options(document.command, ("--shard",)) for _, document in files)
    command, *others = dict.fromkeys(map(tuple, commands))
    notes = [note for stack in stacks for note in _absent_shards(stack.files)]
    notes += [f"Also from: xbench {shlex.join(words)}" for words in others]
    return replace(whole, command=list(command), notes=whole.notes + list(dict.fromkeys(notes)))


def _unpacked(files: list[tuple[str, Document]]) -> Iterator[tuple[str, Document]]:
    """A file that was itself joined side by side gives its parts again."""
    for path, document in files:
        parts = [(f"{name}.json", part) for name, part in document.parts.items()]
        yield from parts or [(path, document)]


def _stacked(stacks: list[Stack], joins: Callable[[Document, Document], bool]) -> list[Stack]:
    found: list[Stack] = []
    for stack in stacks:
        for position, (path, whole, files) in enumerate(found):
            if joins(whole, stack.whole):
                found[position] = Stack(path, _by_rows(whole, stack.whole), files + stack.files)
                break
        else:
            found.append(stack)
    return found


def _absent_shards(documents: list[Document]) -> Iterator[str]:
    present = {(document.plan, *document.shard) for document in documents}
    for plan, count in dict.fromkeys((d.plan, d.shard[1]) for d in documents):
        absent = count - sum(own == plan and of == count for own, _, of in present)
        if absent > 0:
            first = next(k for k in range(1, count + 1) if (plan, k, count) not in present)
            more = f", and {absent - 1} more" if absent > 1 else ""
            yield f"Missing from these files: shard {first}/{count}{more}."


def _continues(first: Document, second: Document) -> bool:
    """Whether the second has further cases, or other lists, from the same set-up."""
    ours, theirs = ({listing.name for listing in d.listings} for d in (first, second))
    are_other_lists = bool(ours and theirs) and not ours & theirs and first.plan != second.plan
    return (
        same_hardware(first, second)
        and not setups.option_changes(first, second, "versus", "best")
        and [t.label for t in first.targets] == [t.label for t in second.targets]
        and not any(map(setups.target_changes, first.targets, second.targets))
        and (are_other_lists or not {r.key for r in first.cases} & {r.key for r in second.cases})
    )


def _merged(first: Document, second: Document) -> Document:
    return replace(
        first,
        complete=first.complete and second.complete,
        skipped=list(dict.fromkeys(first.skipped + second.skipped)),
        notes=list(dict.fromkeys(first.notes + second.notes)),
        conclusion=[],  # it would not hold for the other file's cells
        left_out=first.left_out | second.left_out,
    )


def _next_group(document: Document) -> int:
    numbers = [result.group for result in document.cases] + [x.group for x in document.layers]
    return max(numbers, default=-1) + 1


def _file_number(layer: Layer) -> int:
    number = layer.swept.get(FILE)
    return number if isinstance(number, int) else 1


def _by_rows(first: Document, second: Document) -> Document:
    shift = 0 if first.plan == second.plan else _next_group(first)
    added = [replace(result, group=result.group + shift) for result in second.cases]
    if second.method.sync != first.method.sync:
        note = f"timed with --sync {second.method.sync}, unlike the heading"
        for result in added:
            result.cells = [c.with_note("time", note) if c.time_ms else c for c in result.cells]
    whole = _merged(first, second)
    whole.planned, whole.shard = first.planned + second.planned, (1, 1)
    whole.cases = sorted(first.cases + added, key=lambda result: result.group)
    if first.plan == second.plan:
        return whole
    # The second file's lists each keep a total of their own, with no ratio to the first file's.
    before = max(map(_file_number, first.layers), default=1)
    unique = {listing.name: f"{listing.name} #{before + 1}" for listing in first.listings}
    whole.plan = f"{first.plan}+{second.plan}"
    whole.listings = first.listings + [
        replace(listing, name=unique.get(listing.name, listing.name)) for listing in second.listings
    ]
    whole.layers = first.layers + [
        replace(
            layer,
            group=layer.group + shift,
            listing=unique.get(layer.listing, layer.listing),
            swept=layer.swept | {FILE: before + _file_number(layer)},
        )
        for layer in second.layers
    ]
    return whole


def _check_side_by_side(stacks: list[Stack]) -> None:
    listed = next((stack for stack in stacks if stack.whole.layers), stacks[0])
    for stack in stacks:
        other, why = (
            stacks[0],
            setups.option_changes(stacks[0].whole, stack.whole, "sync", "versus"),
        )
        # One table has one set of names and counts, and would weigh every column by the first's.
        if stack.whole.layers and stack.whole.plan != listed.whole.plan:
            other, why = listed, ["they list different layers"]
        if why:
            raise UsageError(
                f"{stack.path} cannot stand beside {other.path}: {why[0]}. Show each alone"
            )


def _side_by_side(stacks: list[Stack]) -> Document:
    _check_side_by_side(stacks)
    first = stacks[0].whole
    parts = dict(zip(_names([x.path for x in stacks]), (x.whole for x in stacks), strict=True))
    whole, baselines = replace(first, parts=parts), first.measurements()
    results: dict[CaseId, Result] = {}
    targets, notes = [], [UNPAIRED]
    for name, part in parts.items():
        for target in part.targets:
            own = replace(target, label=f"{name} {target.label}")
            own.name = f"{name} {target.name}" if target.name else ""
            own.machine = target.machine or part.machine
            targets.append(own)
        taken = [_next_group(first) - 1, *(result.group for result in results.values())]
        shift = 0 if part.plan == first.plan else max(taken) + 1
        for (case, label), measured in part.measurements().items():
            result, cell, _ = measured
            # Under --versus, each target is its own baseline.
            if part is not first and first.method.versus is None:
                baseline = baselines.get((case, first.targets[0].label))
                cell = against(measured, baseline, same_hardware(first, part))
            results.setdefault(case, replace(result, cells=[], group=result.group + shift))
            results[case].cells.append(replace(cell, target=f"{name} {label}"))
        whole = _merged(whole, part)
        notes += [f"In {name}, {text}." for text in setups.estimator_changes(first, part)]
    cases = sorted(results.values(), key=lambda result: result.group)
    return replace(whole, targets=targets, cases=cases, notes=whole.notes + notes)


def _names(paths: list[str]) -> list[str]:
    """The shortest way to tell the files apart."""
    files = [Path(path).absolute() for path in paths]
    for names in ([file.stem for file in files], [file.parent.name for file in files]):
        if len(set(names)) == len(paths):
            return names
    return [f"{Path(path).stem}#{number}" for number, path in enumerate(paths, 1)]
