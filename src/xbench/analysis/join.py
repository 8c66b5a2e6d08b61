"""Several documents as one: by rows where they continue each other, else side by side."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from xbench.analysis import setups
from xbench.analysis.grid import grouped
from xbench.analysis.machines import against, joined_label, same_hardware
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
    stacks = [Stack(path, file, [file]) for path, file in zip(names, alike, strict=True)]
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
    """Appends each stack to the first earlier one that it `joins`."""
    joined: list[Stack] = []
    for stack in stacks:
        for position, (path, whole, files) in enumerate(joined):
            if joins(whole, stack.whole):
                joined[position] = Stack(path, _by_rows(whole, stack.whole), files + stack.files)
                break
        else:
            joined.append(stack)
    return joined


def _absent_shards(documents: list[Document]) -> Iterator[str]:
    for (_, count), shards in grouped(documents, lambda d: (d.plan, d.shard[1])).items():
        present = {document.shard[0] for document in shards}
        absent = count - len(present)
        if absent > 0:
            first = next(number for number in range(1, count + 1) if number not in present)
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


def _with_remarks_of_both(first: Document, second: Document) -> Document:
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
    whole = _with_remarks_of_both(first, second)
    whole.planned = first.planned + second.planned
    whole.shard = (1, 1)
    whole.cases = sorted(first.cases + added, key=lambda result: result.group)
    if first.plan == second.plan:
        return whole
    # The second file's lists each keep a total of their own, with no ratio to the first file's.
    files_before = max(map(_file_number, first.layers), default=1)
    unique = {listing.name: f"{listing.name} #{files_before + 1}" for listing in first.listings}
    whole.plan = f"{first.plan}+{second.plan}"
    whole.listings = first.listings + [
        replace(listing, name=unique.get(listing.name, listing.name)) for listing in second.listings
    ]
    whole.layers = first.layers + [
        replace(
            layer,
            group=layer.group + shift,
            listing=unique.get(layer.listing, layer.listing),
            swept=layer.swept | {FILE: files_before + _file_number(layer)},
        )
        for layer in second.layers
    ]
    return whole


def _check_side_by_side(stacks: list[Stack]) -> None:
    def refuse(stack: Stack, other: Stack, why: str) -> NoReturn:
        raise UsageError(f"{stack.path} cannot stand beside {other.path}: {why}. Show each alone")

    lists = [stack for stack in stacks if stack.whole.layers]
    for stack in stacks:
        # One table has one set of names and counts, and would weigh every column by the first's.
        if stack.whole.layers and stack.whole.plan != lists[0].whole.plan:
            refuse(stack, lists[0], "they list different layers")
        if changes := setups.option_changes(stacks[0].whole, stack.whole, "sync", "versus"):
            refuse(stack, stacks[0], changes[0])


def _side_by_side(stacks: list[Stack]) -> Document:
    _check_side_by_side(stacks)
    first = stacks[0].whole
    names = _short_names([stack.path for stack in stacks])
    parts = {name: stack.whole for name, stack in zip(names, stacks, strict=True)}
    whole = replace(first, parts=parts)
    targets, notes = [], [UNPAIRED]
    for name, part in parts.items():
        targets += [
            replace(
                target,
                label=joined_label(name, target.label),
                name=joined_label(name, target.name) if target.name else "",
                machine=target.machine or part.machine,
            )
            for target in part.targets
        ]
        whole = _with_remarks_of_both(whole, part)
        notes += [f"In {name}, {text}." for text in setups.estimator_changes(first, part)]
    cases = _cases_side_by_side(parts)
    return replace(whole, targets=targets, cases=cases, notes=whole.notes + notes)


def _cases_side_by_side(parts: dict[str, Document]) -> list[Result]:
    """Each case once, with every file's cells, whose ratios are to the very first column."""
    first = next(iter(parts.values()))
    baselines = first.measurements()
    results: dict[CaseId, Result] = {}
    for name, part in parts.items():
        taken = [_next_group(first) - 1, *(result.group for result in results.values())]
        shift = 0 if part.plan == first.plan else max(taken) + 1
        for (case, label), measured in part.measurements().items():
            result, cell, _ = measured
            # Under --versus, each target is its own baseline.
            if part is not first and first.method.versus is None:
                baseline = baselines.get((case, first.targets[0].label))
                cell = against(measured, baseline, one_machine=same_hardware(first, part))
            results.setdefault(case, replace(result, cells=[], group=result.group + shift))
            results[case].cells.append(replace(cell, target=joined_label(name, label)))
    return sorted(results.values(), key=lambda result: result.group)


def _short_names(paths: list[str]) -> list[str]:
    """The shortest way to tell the files apart."""
    files = [Path(path).absolute() for path in paths]
    for names in ([file.stem for file in files], [file.parent.name for file in files]):
        if len(set(names)) == len(paths):
            return names
    return [f"{Path(path).stem}#{number}" for number, path in enumerate(paths, 1)]
