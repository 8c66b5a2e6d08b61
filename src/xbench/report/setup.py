"""The lines that say how a document was measured, and on what hardware."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from os.path import basename

from xbench.analysis.grid import subject
from xbench.analysis.machines import have_shared_target
from xbench.analysis.setups import UNRECORDED, recorded, written
from xbench.report import words
from xbench.report.words import SEPARATOR
from xbench.results import legacy
from xbench.results.document import Document, Machine, RecordedTarget

CHECKS = {
    "reference": "checked against a reference",
    "baseline": "held against the baseline's, unless a footnote says otherwise",
    "none": "not checked",
}
ESTIMATORS = {
    "fastest": "the fastest of its samples",
    "median": "the median of its undisturbed samples",
    "full-speed-median": "the median of the samples taken while the machine ran at full speed",
}


def heading(document: Document) -> list[str]:
    """What a time covers, what ran it, and the settings that are unusual or that differ."""
    if not have_shared_target(document):
        return [_covers(document), *_targets(document)]
    parts = document.parts.items()
    return [_covers(document), *(f"{name}: {x}" for name, part in parts for x in _targets(part))]


def _covers(document: Document) -> str:
    displays = list(map(legacy.display_of, document.cases))
    units = list(dict.fromkeys(display.unit for display in displays if display.unit))
    depths = {r.depth for r, own in zip(document.cases, displays, strict=True) if not own.unit}
    if max(depths, default=1) > 1 and not document.layers:
        units.append(f"{max(depths)} layers" if len(depths) == 1 else "as many layers as its depth")
    elif depths and units:
        units.append("one layer")
    covers = f"covers {' or '.join(units)} and" if units else "includes"
    sync = "a full sync" if document.method.sync == "run" else "a sync after each block of runs"
    best = ", at the best settings for its case" * document.method.best
    unchecked = [display.check == "none" for display in displays]
    warning = f" {'The' if all(unchecked) else 'Some'} results are not checked." * any(unchecked)
    return f"Each time {covers} {sync}{best}.{warning}"


def legend(document: Document) -> list[str]:
    parts = document.parts.values() if have_shared_target(document) else [document]
    return [] if subject(document) else legend_of(x for part in parts for x in part.targets)


def legend_of(targets: Iterable[RecordedTarget]) -> list[str]:
    """What the columns run, such as their set-up and code, where their labels do not give it."""
    columns, lines = {target.label: target for target in targets}.values(), []
    params = dict.fromkeys(param for target in columns for param in target.params.items())
    for name, text in sorted(params, key=lambda param: param[0] != "setup"):
        own = [target for target in columns if target.params.get(name) == text]
        others = {target.own_label for target in columns if target not in own}
        names = [*dict.fromkeys(x.label if x.own_label in others else x.own_label for x in own)]
        key = name + f" of {words.listed(names, most=len(names))}" * bool(others)
        numbered = re.search(rf"\b{re.escape(name)} \d+\b", own[0].label)  # such as "code 2"
        key = numbered[0] if numbered and all(numbered[0] in x.label for x in own) else key
        forms = [text, basename(text)] if name == "model" else [text]
        if not all(any(f" {form}:" in f" {x.label}:" for form in forms) for x in own):
            block = textwrap.indent(text.expandtabs(4), "    ").split("\n")
            lines += [f"{key}:", *block] if len(block) > 1 else [f"{key}: {text}"]
    return list(map(words.printable, lines))


def _targets(document: Document) -> list[str]:
    targets = document.targets
    place = "; ".join(dict.fromkeys(_device(target, document.machine) for target in targets))
    threads, *others = {target.settings.get("threads") for target in targets}
    if isinstance(threads, int) and not others:
        place += f", {words.counted(threads, 'thread')}{' each' * (len(targets) > 1)}"
    if held := max(target.held_cores for target in targets):
        place += f", as other programs held {words.counted(held, 'core')}"
    versions = dict.fromkeys(f"{target.framework} {target.version}" for target in targets)
    return [SEPARATOR.join([place, *versions, *_settings(document)])]


def _settings(document: Document) -> Iterator[str]:
    """Those that are unusual or that differ, unless a target's label already gives them."""
    targets = {target.own_label: target for target in document.targets}
    labels: dict[str, list[str]] = {}
    for label, target in targets.items():
        for name, value in recorded(target).items():
            if _is_notable(name, target, document) and f"{name}={written(value)}" not in label:
                text = f"{value} weights" if name == "weights" else f"{name} {written(value)}"
                labels.setdefault(text, []).append(label)
    for text, own in labels.items():
        yield text + f" in {words.listed(own)}" * (len(own) < len(targets))


def _is_notable(name: str, target: RecordedTarget, document: Document) -> bool:
    value = recorded(target)[name]
    if name in ("device", "threads"):  # the heading starts with these, where all targets agree
        return any(other.settings.get(name) != value for other in document.targets)
    if name == "placement":  # pinning is the default, but only where there are threads to pin
        return value == "system" and not target.gpu and target.settings.get("threads") != 1
    if name == "weights" and not any(map(legacy.has_weights, document.cases)):
        return False
    return value != UNRECORDED.get(name)


def _device(target: RecordedTarget, machine: Machine) -> str:
    device = "cpu" if target.gpu is None else target.settings.get("device")
    return f"{device}: {target.hardware(machine)}"


def details(document: Document) -> list[str]:
    machines = [target.machine or document.machine for target in document.targets]
    lines = [f"Machine: {', '.join([m.cpu, f'{m.cores} cores', *m.gpus, m.os])}" for m in machines]
    for target in document.targets:
        own = ", ".join(f"{name}={written(value)}" for name, value in recorded(target).items())
        lines.append(
            f"{target.own_label}: {target.framework} {target.version}, Python {target.python}, "
            f"NumPy {target.numpy}; {own}"
        )
    lines += [_method(document), f"xbench {document.xbench}, started {document.started}"]
    return list(dict.fromkeys(lines))


def _method(document: Document) -> str:
    parts = list(document.parts.values()) or [document]
    used = dict.fromkeys(result.estimator for part in parts for result in part.cases)
    checks = dict.fromkeys(
        # A single column has no baseline to be held against.
        CHECKS["none" if check == "baseline" and len(part.targets) == 1 else check]
        for part in parts
        for check in (legacy.display_of(result).check for result in part.cases)
    )
    said = [f"Method: results were {', or '.join(checks or ['not checked'])}."]
    if used:
        said.append(f"A time is {', or '.join(ESTIMATORS[name] for name in used)}.")
    if pieces := sum(cell.piece_layers is not None for _, cell in document.cells()):
        said.append(f"In {words.counted(pieces, 'slow cell')}, a sample was a part of a run.")
    return " ".join(said)
