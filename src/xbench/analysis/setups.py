"""What differs between the set-ups of two documents."""

import shlex
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import asdict

from xbench.results.document import Document, RecordedTarget, Value

LONGEST_LABEL = 28  # a longer code is numbered, and given above the table
# What is in effect on a target that does not record the setting.
UNRECORDED: dict[str, Value] = {
    "layout": "nchw",
    "compile": False,
    "autotune": False,
    "tf32": False,
    "mkldnn": True,
    "autocast": "off",
    "allocator": "settled",
    "cache": "warm",
    "weights": "input",
}


def written(value: object) -> str:
    """A parameter's or a setting's value, as it would be typed."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(value)


def without_options(
    command: list[str], valued: tuple[str, ...], switches: tuple[str, ...] = ()
) -> list[str]:
    kept = []
    words = iter(command)
    for word in words:
        if word in valued:
            next(words, None)  # its value
        elif word.partition("=")[0] not in valued + switches:
            kept.append(word)
    return kept


def changes(
    old: Mapping[str, object], new: Mapping[str, object], prefix: str = ""
) -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield f"{prefix}{name} was {written(old.get(name))}, is {written(new.get(name))}"


def recorded(target: RecordedTarget) -> dict[str, Value]:
    """Its settings, with the environment variables that it was given."""
    return target.settings | {f"env.{name}": text for name, text in target.env.items()}


def facts(target: RecordedTarget) -> dict[str, object]:
    """All that its times may depend on, but for the machine and the contents of its files."""
    names = ("backend", "version", "python", "numpy", "gpu")
    software = {name: getattr(target, name) for name in names}
    packages = {f"package {name}": version for name, version in target.packages.items()}
    return software | packages | UNRECORDED | recorded(target) | target.params


def short_name(name: str, text: str, targets: Iterable[RecordedTarget]) -> str:
    """What a label calls one of the targets' codes or set-ups: the text itself, or 'code 2'."""
    if len(text) <= LONGEST_LABEL and text.isprintable():
        return text
    texts = list(dict.fromkeys(target.params.get(name) for target in targets))
    return f"{name} {texts.index(text) + 1}"


def labelled_alike(documents: list[Document]) -> list[Document]:
    """Relabels columns where need be, so that a label means one target and one code in them all."""

    def work(target: RecordedTarget) -> tuple[object, ...]:
        return (target.own_label, *sorted(target.params.items()))

    targets = [target for document in documents for target in document.targets]
    labels = {target.label for target in targets}
    works = {work(target) for target in targets}
    if len(labels) == len(works) == len({(target.label, work(target)) for target in targets}):
        return documents

    return [d.relabelled({t.label: _label(t, targets) for t in d.targets}) for d in documents]


def _label(target: RecordedTarget, targets: list[RecordedTarget]) -> str:
    """Its own label, with the parameters that tell it from the other targets."""
    # Another model always has another revision, so that is named only where nothing else differs.
    same_model = [
        other
        for other in targets
        if other.own_label == target.own_label
        and other.params.get("model") == target.params.get("model")
    ]
    parts = [target.own_label]
    for name, text in reversed(target.params.items()):
        rivals = same_model if name == "revision" else targets
        if any(other.params.get(name) != text for other in rivals):
            parts.append(short_name(name, text, targets))
    return ": ".join(parts)


def target_changes(old: RecordedTarget, new: RecordedTarget) -> list[str]:
    texts = list(changes(facts(old), facts(new), f"{new.label}: "))
    if old.file_digest != new.file_digest:
        texts.append(f"{new.label}: its file, or a file that it reads, has changed")
    return texts


def option_changes(old: Document, new: Document, *names: str) -> list[str]:
    before, after = (asdict(d.method) | {"shard": "{}/{}".format(*d.shard)} for d in (old, new))
    return list(changes({n: before[n] for n in names}, {n: after[n] for n in names}, "--"))


def run_changes(old: Document, new: Document, *options: str) -> list[str]:
    """The changes in the machine, in these options, and in the list of targets."""
    were, are = ({"the list of targets": [t.label for t in d.targets]} for d in (old, new))
    machine = changes(asdict(old.machine), asdict(new.machine), "machine: ")
    return [*machine, *option_changes(old, new, *options), *changes(were, are)]


def estimator_changes(old: Document, new: Document) -> list[str]:
    were, are = (sorted({r.estimator for r in d.cases if r.estimator}) for d in (old, new))
    return list(changes({"the estimator": were}, {"the estimator": are})) if were and are else []


def same_cases(old: Document, new: Document) -> bool:
    """A command's digest may change between releases. Only `run` reads its cases from files."""
    return old.plan == new.plan or (old.command == new.command and old.command[:1] != ["run"])


def obstacles_to_resuming(old: Document, new: Document) -> list[str]:
    options = ("sync", "seed", "versus", "best", "explain", "profile", "shard")
    obstacles = run_changes(old, new, *options)
    for before, after in zip(old.targets, new.targets, strict=False):
        if before.label == after.label:
            obstacles += target_changes(before, after)
    if not same_cases(old, new):
        obstacles.append(f"the cases differ from those of: xbench {shlex.join(old.command)}")
    return obstacles
