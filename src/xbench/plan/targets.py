"""The -b syntax: NAME[==VERSION][:setting=value]..., as a comma list."""

from __future__ import annotations

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from xbench.errors import UsageError, suggest
from xbench.plan import options, values
from xbench.plan.options import Options, naming, one_of
from xbench.plan.values import BadValue

DEFAULT_BACKENDS = "torch,megengine"
MOST_TARGETS = 64

# Each backend's optional settings, or None where only its worker can tell.
Catalogue = Mapping[str, tuple[str, ...] | None]


@dataclass(frozen=True)
class Setting:
    parse: Callable[[str], Any]
    values: str
    help: str
    universal: bool = False  # the worker provides it, for every backend


def _threads(text: str) -> int:
    count, *more = options.thread_counts(text)
    if more:
        raise BadValue("a target has one thread count; --threads takes a list")
    return count


SETTINGS = {
    "device": Setting(options.device, "cpu, cuda[:N]", "Where it runs.", True),
    "threads": Setting(_threads, "N", "CPU threads.", True),
    "allocator": Setting(one_of("keep", "system"), "keep, system", "Keep freed memory.", True),
    "cache": Setting(one_of("warm", "cold"), "warm, cold", "cold rotates the inputs.", True),
    "placement": Setting(
        one_of("apart", "system"), "apart, system", "Keep busy threads on separate cores.", True
    ),
    "layout": Setting(one_of("nchw", "nhwc"), "nchw, nhwc", "Order of axes in memory."),
    "compile": Setting(values.switch, "off, on", "torch.compile, or MegEngine's trace."),
    "autotune": Setting(values.switch, "off, on", "Try the algorithms; on for CUDA."),
    "tf32": Setting(values.switch, "off, on", "Let CUDA round float32 to TF32."),
    "mkldnn": Setting(values.switch, "on, off", "Let torch use oneDNN."),
}
FREE_TEXT = {
    "label": ("TEXT", "The column's name."),
    "python": ("PATH", "The interpreter that has the framework."),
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

    @property
    def is_file(self) -> bool:
        return self.backend.endswith(".py")


def plan_targets(chosen: Options, catalogue: Catalogue) -> list[Target]:
    """The columns: each named target, for each value of --device, --threads and --layout."""
    named = parse_targets(DEFAULT_BACKENDS if chosen.backend is None else chosen.backend, catalogue)
    flags: dict[str, list[Any]] = {
        "device": chosen.device,
        "threads": chosen.threads or [],
        "layout": chosen.layout or [],
    }
    targets = []
    for position, target in enumerate(named):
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


def parse_targets(text: str, catalogue: Catalogue, trusted: bool = True) -> list[Target]:
    """An untrusted text, such as a suite's, may not make xbench run or install anything."""
    specs = [spec.strip().replace("\\,", ",") for spec in re.split(r"(?<!\\),", text)]
    if not any(specs):
        raise UsageError(f"--backend '{text}' names no backend. {suggest('', catalogue)}")
    targets = []
    for spec in filter(None, specs):
        with naming("--backend", spec):
            targets.append(_parse_target(spec, catalogue, trusted))
    return targets


def _parse_target(spec: str, catalogue: Catalogue, trusted: bool) -> Target:
    head, *pieces = re.split(r":(?=\s*[\w.-]+\s*=)", spec)
    name, pinned, version = (part.strip() for part in head.partition("=="))
    texts: dict[str, str] = {}
    for piece in pieces:
        setting, _, value = (part.strip() for part in piece.partition("="))
        setting = f"env.{setting[4:]}" if setting.lower().startswith("env.") else setting.lower()
        if texts.setdefault(setting, value) != value:
            raise BadValue(f"{setting} is set twice")
    env = {setting[4:]: texts[setting] for setting in texts if setting.startswith("env.")}
    if not trusted and (name.endswith(".py") or pinned or env or "python" in texts):
        raise BadValue(
            "a file, an interpreter, a version or an environment variable can be named "
            "only with -b on the command line"
        )
    backend = _file(name) if name.endswith(".py") else _name(name, catalogue)
    if pinned:
        _check_version(backend, version, texts, catalogue)
    if {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & set(env):
        raise BadValue("xbench sets the count of threads itself; choose it with threads=N")
    if "" in env or texts.get("label") == "":
        raise BadValue("a label or a variable's name cannot be empty")
    settings = {
        setting: _setting(setting, value)
        for setting, value in texts.items()
        if setting not in ("label", "python") and not setting.startswith("env.")
    }
    _refuse_lacking(backend, settings, catalogue)
    stem = os.path.basename(backend).removesuffix(".py") + (f"=={version}" if pinned else "")
    return Target(
        backend=backend,
        label=texts.get("label") or ":".join([stem, *map("=".join, texts.items())]),
        version=version or None,
        python=_interpreter(texts["python"]) if "python" in texts else None,
        settings=settings,
        env=env,
        labelled="label" in texts,
    )


def _name(name: str, catalogue: Catalogue) -> str:
    if name in catalogue or name.lower() in catalogue:
        return name if name in catalogue else name.lower()
    if ":" in name:
        raise BadValue("write each setting as :name=value, such as torch:compile=on")
    raise BadValue(f"no such backend. {suggest(name.lower(), catalogue)} A .py file also works.")


def _file(name: str) -> str:
    path = os.path.abspath(os.path.expanduser(name))
    if not os.path.isfile(path):
        raise BadValue(f"there is no file {path}")
    return path


def _check_version(backend: str, version: str, texts: dict[str, str], known: Catalogue) -> None:
    if not re.fullmatch(r"[0-9][0-9a-z.+]{0,40}", version):
        raise BadValue(f"'{version}' is not a version, such as 1.22.0")
    if "python" in texts or known.get(backend) is None:
        raise BadValue("a version applies only to a built-in backend, without python=")


def _setting(name: str, text: str) -> Any:
    if name not in SETTINGS:
        raise BadValue(f"'{name}' is no setting. {suggest(name, [*SETTINGS, *FREE_TEXT])}")
    return SETTINGS[name].parse(text)


def _interpreter(text: str) -> str:
    """Made absolute but not resolved: a venv's interpreter is a link out of the venv."""
    path = os.path.expanduser(text)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not found:
        raise BadValue(f"'{text}' is not a program; give a Python, such as .venv/bin/python")
    return os.path.abspath(found)


def lacking(settings: Mapping[str, Any], honoured: tuple[str, ...]) -> str | None:
    """Why a backend that honours these optional settings must refuse, if it must."""
    for name, value in settings.items():
        usual_layout = (name, value) == ("layout", "nchw")  # which every backend runs
        if not (SETTINGS[name].universal or name in honoured or usual_layout):
            return f"has no setting '{name}'; `xbench list` shows which backends do"
    return None


def _refuse_lacking(backend: str, settings: Mapping[str, Any], catalogue: Catalogue) -> None:
    honoured = catalogue.get(backend)
    if honoured is not None and (reason := lacking(settings, honoured)):
        raise BadValue(f"{backend} {reason}")


def _with_unique_labels(targets: list[Target]) -> list[Target]:
    seen: Counter[str] = Counter()
    unique = []
    for target in targets:
        seen[target.label] += 1
        count = seen[target.label]
        if count > 1 and target.labelled:
            raise UsageError(f"--backend: two targets have the label '{target.label}'; rename one")
        unique.append(replace(target, label=f"{target.label}#{count}") if count > 1 else target)
        if count > 1:
            seen[unique[-1].label] += 1
    return unique
