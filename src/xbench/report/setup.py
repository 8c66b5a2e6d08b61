"""The lines that say how a document was measured, and on what hardware."""

import textwrap
from collections.abc import Iterable, Iterator
from os.path import basename

from xbench.analysis.arrange import subject
from xbench.analysis.grid import distinct, grouped
from xbench.analysis.machines import have_shared_target
from xbench.analysis.setups import UNRECORDED, recorded, short_name, written
from xbench.report import words
from xbench.report.words import SEPARATOR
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
    lines = [f"{name}: {line}" for name, part in document.parts.items() for line in _targets(part)]
    return [_covers(document), *lines]


def _covers(document: Document) -> str:
    displays = [result.display for result in document.cases]
    units = list(dict.fromkeys(display.unit for display in displays if display.unit))
    depths = {result.depth for result in document.cases if not result.display.unit}
    if max(depths, default=1) > 1 and not document.layers:
        units.append(f"{max(depths)} layers" if len(depths) == 1 else "as many layers as its depth")
    elif depths and units:
        units.append("one layer")
    covers = f"covers {' or '.join(units)} and" if units else "includes"
    sync = "a full sync" if document.method.sync == "run" else "a sync after each block of runs"
    best = ", at the best settings for its case" if document.method.best else ""
    unchecked = [display.check == "none" for display in displays]
    text = f"Each time {covers} {sync}{best}."
    if any(unchecked):
        text += f" {'The' if all(unchecked) else 'Some'} results are not checked."
    return text


def legend(document: Document) -> list[str]:
    revisions = {target.params.get("revision") for target in document.targets}
    if subject(document) and len(revisions) == 1:  # the title names the model
        return []
    parts = document.parts.values() if have_shared_target(document) else [document]
    return legend_of(target for part in parts for target in part.targets)


def legend_of(targets: Iterable[RecordedTarget]) -> list[str]:
    return _legend_lines(_legend_entries(targets))


def legend_of_change(old: list[RecordedTarget], new: list[RecordedTarget]) -> list[str]:
    """What both runs ran, and then what only the old and only the new one did."""
    before, after = list(_legend_entries(old)), list(_legend_entries(new))
    entries = [entry for entry in before if entry in after]
    entries += [(f"old {key}", text) for key, text in before if (key, text) not in after]
    entries += [(f"new {key}", text) for key, text in after if (key, text) not in before]
    return _legend_lines(entries)


def _legend_entries(targets: Iterable[RecordedTarget]) -> Iterator[tuple[str, str]]:
    """What the columns run, such as their set-up and code, where their labels do not give it."""
    columns = {target.label: target for target in targets}.values()
    params = dict.fromkeys(param for target in columns for param in target.params.items())
    for name, text in sorted(params, key=lambda param: param[0] != "setup"):
        having = [target for target in columns if target.params.get(name) == text]
        if _all_labels_show(having, basename(text) if name == "model" else text, text):
            continue
        others = {target.own_label for target in columns if target not in having}
        if _all_labels_show(having, short := short_name(name, text, columns)):
            yield short, text
        elif others:
            labels = distinct(x.label if x.own_label in others else x.own_label for x in having)
            yield f"{name} of {words.listed(labels, most=None)}", text
        else:
            yield name, text


def _legend_lines(entries: Iterable[tuple[str, str]]) -> list[str]:
    lines = []
    for key, text in entries:
        block = textwrap.indent(text.expandtabs(4), "    ").split("\n")
        lines += [f"{key}:", *block] if len(block) > 1 else [f"{key}: {text}"]
    return list(map(words.printable, lines))


def _all_labels_show(targets: list[RecordedTarget], *forms: str) -> bool:
    return all(any(f" {form}:" in f" {x.label}:" for form in forms) for x in targets)


def _targets(document: Document) -> list[str]:
    targets = document.targets
    place = "; ".join(dict.fromkeys(_device(target, document.machine) for target in targets))
    threads, *others = {target.settings.get("threads") for target in targets}
    if isinstance(threads, int) and not others:
        place += f", {words.counted(threads, 'thread')}{' each' if len(targets) > 1 else ''}"
    if held := max(target.held_cores for target in targets):
        place += f", as other programs held {words.counted(held, 'core')}"
    versions, warnings = [], []
    for framework, alike in grouped(targets, lambda target: target.framework).items():
        pairs = distinct((x.version, ".".join(x.python.split(".")[:2])) for x in alike)
        if len({python for _, python in pairs}) == 1:
            versions += [f"{framework} {version}" for version, _ in pairs]
        else:
            versions += [f"{framework} {version} on Python {python}" for version, python in pairs]
            warnings.append(
                f"{framework} runs on different versions of Python here, which changes times too."
            )
    return [SEPARATOR.join([place, *versions, *_settings(document)]), *warnings]


def _settings(document: Document) -> Iterator[str]:
    """Added packages, and the unusual or differing settings that no label already gives."""
    targets = {target.own_label: target for target in document.targets}
    labels: dict[str, list[str]] = {}
    for label, target in targets.items():
        for name, version in target.packages.items():
            labels.setdefault(f"{name} {version}", []).append(label)
        for name, value in recorded(target).items():
            if _is_notable(name, target, document) and f"{name}={written(value)}" not in label:
                text = f"{value} weights" if name == "weights" else f"{name} {written(value)}"
                labels.setdefault(text, []).append(label)
    for text, having in labels.items():
        yield f"{text} in {words.listed(having)}" if len(having) < len(targets) else text


def _is_notable(name: str, target: RecordedTarget, document: Document) -> bool:
    value = recorded(target)[name]
    if name in ("device", "threads"):  # the heading starts with these, where all targets agree
        return any(other.settings.get(name) != value for other in document.targets)
    if name == "placement":  # pinning is the default, but only where there are threads to pin
        return value == "system" and not target.gpu and target.settings.get("threads") != 1
    if name == "weights" and not any(r.display.has_weights for r in document.cases):
        return False
    return value != UNRECORDED.get(name)


def _device(target: RecordedTarget, machine: Machine) -> str:
    device = "cpu" if target.gpu is None else target.settings.get("device")
    return f"{device}: {target.hardware(machine)}"


def details(document: Document) -> list[str]:
    machines = [target.machine or document.machine for target in document.targets]
    lines = [f"Machine: {', '.join([m.cpu, f'{m.cores} cores', *m.gpus, m.os])}" for m in machines]
    for target in document.targets:
        settings = ", ".join(f"{name}={written(value)}" for name, value in recorded(target).items())
        packages = "".join(f", {name} {version}" for name, version in target.packages.items())
        lines.append(
            f"{target.own_label}: {target.framework} {target.version}, Python {target.python}, "
            f"NumPy {target.numpy}{packages}; {settings}"
        )
    lines += [_method(document), f"xbench {document.xbench}, started {document.started}"]
    return list(dict.fromkeys(lines))


def _method(document: Document) -> str:
    parts = list(document.parts.values()) or [document]
    used = dict.fromkeys(r.estimator for part in parts for r in part.cases if r.estimator)
    checks = dict.fromkeys(
        # A single column has no baseline to be held against.
        CHECKS["none" if check == "baseline" and len(part.targets) == 1 else check]
        for part in parts
        for check in (result.display.check for result in part.cases)
    )
    texts = [f"Method: results were {', or '.join(checks or ['not checked'])}."]
    if used:
        texts.append(f"A time is {', or '.join(ESTIMATORS[name] for name in used)}.")
    if pieces := sum(cell.piece_layers is not None for _, cell in document.cells()):
        texts.append(f"In {words.counted(pieces, 'slow cell')}, a sample was a part of a run.")
    return " ".join(texts)
