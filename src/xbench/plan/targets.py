"""The -b syntax: NAME[==VERSION][:setting=value]..., as a comma list."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from packaging.version import InvalidVersion, Version

from xbench.backends.settings import SETTINGS, UNIVERSAL, Setting
from xbench.errors import UsageError, suggest
from xbench.plan import options, syntax
from xbench.plan.options import Options, naming, one_of
from xbench.plan.syntax import BadValue
from xbench.results.privacy import MASK, shown_value

DEFAULT_BACKENDS = "torch,megengine"
MOST_TARGETS = 64
ENV = "env."  # the start of a setting that is an environment variable

# Each backend's optional settings, or None where only its worker can tell.
Catalogue = Mapping[str, Collection[str] | None]
# The settings that are no backend's, each with its placeholder and its help.
FREE_TEXT = {
    "label": ("TEXT", "The column's name."),
    "python": ("PATH", "The interpreter that has the framework."),
    "with": ("REQUIREMENT", "A package to add for it. May be repeated."),
    "env.NAME": ("VALUE", "An environment variable for the worker."),
}


@dataclass(frozen=True)
class Target:
    backend: str  # a name, or the path of a .py file
    label: str
    version: str | None = None
    python: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # only those that were asked for
    env: dict[str, str] = field(default_factory=dict)
    optional: bool = False  # nobody named it, so the run may go on without it
    labelled: bool = False
    requirements: tuple[str, ...] = ()  # packages to add on top of its interpreter

    @property
    def is_file(self) -> bool:
        return self.backend.endswith(".py")


def plan_targets(
    chosen: Options, catalogue: Catalogue, default: str = DEFAULT_BACKENDS
) -> list[Target]:
    """Each named target, for each value of --device, --threads and --layout."""
    named = parse_targets(default if chosen.backend is None else chosen.backend, catalogue)
    flags: dict[str, list[Any]] = {
        "device": chosen.device,
        "threads": chosen.threads or [],
        "layout": chosen.layout or [],
    }
    targets = []
    for position, target in enumerate(_with_folders(named)):
        axes = {name: flags[name] for name in flags if flags[name] and name not in target.settings}
        for combination in product(*axes.values()):
            added = dict(zip(axes, combination, strict=True))
            suffix = "".join(f":{name}={added[name]}" for name in axes if len(axes[name]) > 1)
            with naming("--layout", ",".join(flags["layout"])):
                _refuse_lacking(target.backend, added, catalogue)
            targets.append(
                replace(
                    target,
                    label=target.label + suffix,
                    settings=added | target.settings,
                    optional=chosen.backend is None and position > 0,
                )
            )
            if len(targets) > MOST_TARGETS:
                raise UsageError(f"over {MOST_TARGETS} targets; shorten -b, --threads or --device")
    return _with_unique_labels(targets)


def split_targets(text: str) -> list[str]:
    """At each comma that no backslash escapes."""
    return re.split(r"(?<!\\),", text)


def parse_targets(text: str, catalogue: Catalogue, *, trusted: bool = True) -> list[Target]:
    """An untrusted text, such as a suite's, may not make xbench run or install anything."""
    specs = [spec.strip().replace("\\,", ",") for spec in split_targets(text)]
    specs = [spec for spec in specs if spec]
    if not specs:
        raise UsageError(f"--backend '{text}' names no backend. {suggest('', catalogue)}")
    targets = []
    for spec in specs:
        without_secrets = re.sub(r"(?i)(env\.[^=]*=).*", r"\1...", spec)
        with naming("--backend", without_secrets):
            targets.append(_parse_target(spec, catalogue, trusted=trusted))
    return targets


def _parse_target(spec: str, catalogue: Catalogue, *, trusted: bool) -> Target:
    head, *pieces = re.split(r":(?=\s*[\w.-]+\s*=)", spec)
    name, pinned, version = (part.strip() for part in head.partition("=="))
    given = list(dict.fromkeys(map(_setting_and_value, pieces)))
    requirements = tuple(value for setting, value in given if setting == "with")
    texts: dict[str, str] = {}
    for setting, value in given:
        if setting != "with" and texts.setdefault(setting, value) != value:
            raise BadValue(f"{setting} is set twice")
    label = texts.pop("label", None)
    python = texts.pop("python", None)
    env = {key.removeprefix(ENV): texts.pop(key) for key in list(texts) if key.startswith(ENV)}
    is_file = name.endswith(".py")
    if not trusted and (is_file or pinned or env or requirements or python is not None):
        raise BadValue(
            "a file, an interpreter, a version, a package or an environment variable can be named "
            "only with -b on the command line"
        )
    backend = _file(name) if is_file else _name(name, catalogue)
    is_plug_in = catalogue.get(backend) is None
    if pinned:
        _check_version(version)
        if is_plug_in or python is not None:
            raise BadValue("a version applies only to a built-in backend, without python=")
    if "" in env or label == "":
        raise BadValue("a label or a variable's name cannot be empty")
    _check_variables(env)
    settings = {
        setting: _parse_setting(setting, text, is_plug_in=is_plug_in)
        for setting, text in texts.items()
    }
    _refuse_lacking(backend, settings, catalogue)
    stem = os.path.basename(backend).removesuffix(".py") + pinned + version
    return Target(
        backend=backend,
        label=label or ":".join([stem, *(_in_label(setting, text) for setting, text in given)]),
        version=version or None,
        python=None if python is None else _interpreter(python),
        settings=settings,
        env=env,
        labelled=label is not None,
        requirements=requirements,
    )


def _check_variables(env: dict[str, str]) -> None:
    if {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & set(env):
        raise BadValue("xbench sets the count of threads itself; choose it with threads=N")
    if any(value.startswith(MASK) for value in env.values()):
        raise BadValue("results do not hold this variable's value; put it in place of the mask")


def _setting_and_value(piece: str) -> tuple[str, str]:
    setting, _, value = (part.strip() for part in piece.partition("="))
    if setting.lower().startswith(ENV):  # a variable's name keeps its case
        return ENV + setting[len(ENV) :], value
    return setting.lower(), value


def _in_label(setting: str, value: str) -> str:
    shown = shown_value(setting.removeprefix(ENV), value) if setting.startswith(ENV) else value
    return f"{setting}={shown}"


def _name(name: str, catalogue: Catalogue) -> str:
    for spelling in (name, name.lower()):
        if spelling in catalogue:
            return spelling
    if ":" in name:
        raise BadValue("write each setting as :name=value, such as torch:compile=on")
    raise BadValue(f"no such backend. {suggest(name.lower(), catalogue)} A .py file also works.")


def _file(name: str) -> str:
    path = os.path.abspath(os.path.expanduser(name))
    if not os.path.isfile(path):
        raise BadValue(f"there is no file {path}")
    return path


def _check_version(version: str) -> None:
    try:
        # The pattern keeps it a plain folder name.
        Version(version if re.fullmatch(r"[0-9][0-9a-z.+]{0,40}", version) else "")
    except InvalidVersion:
        raise BadValue(f"'{version}' is not one version, such as 1.22.0") from None


def _parse_setting(name: str, text: str, *, is_plug_in: bool) -> Any:
    if name in SETTINGS:
        return _parse_value(SETTINGS[name], text)
    if is_plug_in:
        return text  # until its worker tells which settings it has
    raise BadValue(f"'{name}' is no setting. {suggest(name, [*SETTINGS, *FREE_TEXT])}")


def _parse_value(setting: Setting, text: str) -> Any:
    if setting.name == "device":
        return options.device(text)
    if setting.name == "threads":
        return _thread_count(text)
    if isinstance(setting.default, bool):
        return syntax.switch(text)
    if isinstance(setting.default, int):
        return syntax.whole_number(text, minimum=0)
    if setting.choices:
        words = {choice.lower(): choice for choice in setting.choices}
        return words[one_of(*words)(text)]
    return text


def _thread_count(text: str) -> int:
    count, *more = options.thread_counts(text)
    if more:
        raise BadValue("a target has one thread count; --threads takes a list")
    return count


def accepted(target: Target, declared: Mapping[str, Mapping[str, Any]]) -> Target:
    """The target with its own settings parsed, now that its worker has declared them."""
    settings = dict(target.settings)
    with naming("--backend", target.label):
        for name in settings:
            if name in SETTINGS:
                continue
            if name not in declared:
                known = dict.fromkeys([*SETTINGS, *declared, *FREE_TEXT])
                raise BadValue(f"'{name}' is no setting. {suggest(name, known)}")
            settings[name] = _parse_value(Setting(**declared[name]), settings[name])
    if reason := lacking(settings, declared):
        raise UsageError(f"{target.label} {reason}")
    return replace(target, settings=settings)


def _interpreter(text: str) -> str:
    """Made absolute but not resolved: a venv's interpreter is a link out of the venv."""
    path = os.path.expanduser(text)
    program = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not program:
        raise BadValue(f"'{text}' is not a program; give a Python, such as .venv/bin/python")
    return os.path.abspath(program)


def lacking(settings: Mapping[str, Any], honoured: Collection[str]) -> str | None:
    """Why a backend that honours these optional settings must refuse, if it must."""
    for name, value in settings.items():
        usual_layout = (name, value) == ("layout", "nchw")  # which every backend runs
        if not (name in UNIVERSAL or name in honoured or usual_layout):
            return f"has no setting '{name}'; `xbench list` shows which backends do"
    return None


def _refuse_lacking(backend: str, settings: Mapping[str, Any], catalogue: Catalogue) -> None:
    honoured = catalogue.get(backend)
    if honoured is not None and (reason := lacking(settings, honoured)):
        raise BadValue(f"{backend} {reason}")


def _with_folders(targets: list[Target]) -> list[Target]:
    """Two files of one name are labelled as old/kernel and kernel."""
    paths = {target.backend for target in targets if target.is_file}

    def label(target: Target) -> str:
        name = os.path.basename(target.backend)
        namesakes = [path for path in paths if os.path.basename(path) == name]
        if target.labelled or len(namesakes) < 2:
            return target.label
        folder = os.path.relpath(os.path.dirname(target.backend), os.path.commonpath(namesakes))
        return target.label if folder == "." else f"{folder}/{target.label}"

    return [replace(target, label=label(target)) for target in targets]


def _with_unique_labels(targets: list[Target]) -> list[Target]:
    labels = list(numbered(target.label for target in targets))
    for target, label in zip(targets, labels, strict=True):
        if target.labelled and label != target.label:
            raise UsageError(f"--backend: two targets have the label '{target.label}'; rename one")
    return [replace(target, label=label) for target, label in zip(targets, labels, strict=True)]


def numbered(labels: Iterable[str]) -> Iterator[str]:
    """A label that comes again gets a number, as in torch#2."""
    seen: Counter[str] = Counter()
    for label in labels:
        seen[label] += 1
        if seen[label] > 1:
            label = f"{label}#{seen[label]}"
            seen[label] += 1
        yield label
