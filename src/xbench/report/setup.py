"""The lines that say on what, and how, a document was measured."""

from __future__ import annotations

from collections.abc import Iterator

from xbench.analysis.machines import have_shared_target
from xbench.analysis.setups import UNRECORDED, recorded, written
from xbench.report import words
from xbench.report.words import SEPARATOR
from xbench.results.document import Document, Machine, RecordedTarget

# The heading has words of its own for these.
WORDED = ("device", "threads", "weights", "placement")
ESTIMATORS = {
    "fastest": "the fastest of its samples (fastest)",
    "median": "the median of its undisturbed samples (median)",
    "full-speed-median": (
        "the median of the samples taken while the machine ran at full speed (full-speed-median)"
    ),
}


def heading(document: Document) -> list[str]:
    """What a time covers, what ran it, and the settings that are unusual or that differ."""
    if not have_shared_target(document):
        return [_covers(document), *_targets(document)]
    parts = document.parts.items()
    return [_covers(document), *(f"{name}: {x}" for name, part in parts for x in _targets(part))]


def _covers(document: Document) -> str:
    depths = {result.depth for result in document.cases} or {1}
    one = words.counted(max(depths), "layer")
    layers = one if len(depths) == 1 else "one run (depth layers)"
    block = ", with a sync after each block of runs"
    sync = " and a full sync" if document.method.sync == "run" else block
    best = ", at the best settings for its case" * document.method.best
    return f"Each time covers {layers}{sync}{best}."


def _targets(document: Document) -> list[str]:
    targets = document.targets
    settings = [UNRECORDED | recorded(target) for target in targets]
    names = dict.fromkeys(name for own in settings for name in own if name != "weights")
    differing = [name for name in names if len({own.get(name) for own in settings}) > 1]
    place = "; ".join(dict.fromkeys(_device(target, document.machine) for target in targets))
    if "threads" not in differing and isinstance(threads := settings[0].get("threads"), int):
        place += f", {words.counted(threads, 'thread')}{' each' * (len(targets) > 1)}"
    if held := max(target.held_cores for target in targets):
        place += f", as other programs held {words.counted(held, 'core')}"
    parts = [place, *dict.fromkeys(f"{t.framework} {t.version}" for t in targets)]
    parts += _weights(targets)
    parts += [
        f"{name} {written(value)}"
        for name, value in settings[0].items()
        if name not in (*differing, *WORDED) and UNRECORDED.get(name) != value
    ]
    if all(map(_is_unpinned, targets)):
        parts.append("placement system")
    lines = [SEPARATOR.join(parts)]
    if differing:
        told = (f"{n} ({', '.join(written(own.get(n)) for own in settings)})" for n in differing)
        start = "Before --best, the" if document.method.best else "The"
        lines.append(f"{start} targets differ in {', '.join(told)}.")
    return lines


def _device(target: RecordedTarget, machine: Machine) -> str:
    device = "cpu" if target.gpu is None else target.settings.get("device")
    return f"{device}: {target.hardware(machine)}"


def _is_unpinned(target: RecordedTarget) -> bool:
    """Thread affinity is the default only where there are threads to keep apart."""
    settings = target.settings
    return settings.get("placement") == "system" and not target.gpu and settings.get("threads") != 1


def _weights(targets: list[RecordedTarget]) -> Iterator[str]:
    labels = [target.label for target in targets if target.settings.get("weights") == "constant"]
    if labels:
        yield "constant weights" + f" in {words.listed(labels)}" * (len(labels) < len(targets))


def details(document: Document) -> list[str]:
    machines = [target.machine or document.machine for target in document.targets]
    lines = list(
        dict.fromkeys(
            f"Machine: {', '.join([m.cpu, f'{m.cores} cores', *m.gpus, m.os])}" for m in machines
        )
    )
    for target in document.targets:
        own = ", ".join(f"{name}={written(value)}" for name, value in recorded(target).items())
        lines.append(
            f"{target.label}: {target.framework} {target.version}, Python {target.python}, "
            f"NumPy {target.numpy}; {own}"
        )
    return [*lines, _method(document), f"xbench {document.xbench}, started {document.started}"]


def _method(document: Document) -> str:
    parts = list(document.parts.values()) or [document]
    used = dict.fromkeys(result.estimator for part in parts for result in part.cases)
    said = ["Method: each output was checked."]
    if used:
        said.append(f"A time is {', or '.join(ESTIMATORS[name] for name in used)}.")
    if pieces := sum(cell.piece_layers is not None for _, cell in document.cells()):
        said.append(f"In {words.counted(pieces, 'slow cell')}, a sample was a part of a run.")
    return " ".join(said)
