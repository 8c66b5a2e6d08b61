"""Where `xbench run` gets its sweeps, and how the command line overrides them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from xbench.errors import UsageError, suggest
from xbench.plan import values
from xbench.plan.lists.delimited import read_delimited
from xbench.plan.lists.onednn import is_onednn, read_onednn
from xbench.plan.options import flag, naming
from xbench.plan.suites import read_suite
from xbench.plan.sweeps import Source, Sweep, every_param, params_of, parse_given
from xbench.plan.targets import Catalogue
from xbench.plan.text import read_text

BUILT_IN = {
    path.stem: path
    for pattern in ("*.toml", "*.csv")
    for path in sorted(Path(__file__).with_name("builtin").glob(pattern))
}


def describe_built_in(name: str) -> str:
    """A suite's description, or the title above a list's header."""
    text = BUILT_IN[name].read_text(encoding="utf-8")
    if BUILT_IN[name].suffix == ".toml":
        return read_suite(text, name, {}).title
    return text.partition("\n")[0].lstrip("# ")


def read_source(name: str, given: Mapping[str, str], catalogue: Catalogue) -> Source:
    """`given` holds the command line's options, by name."""
    overrides = {key: text for key, text in given.items() if key in every_param()}
    if name.lower().endswith(".onnx"):
        source = _read_model(name, overrides.pop("batch", None))
    else:
        source = _read_file(name, catalogue)
    sweeps = _tagged(source.sweeps, given["tag"], name) if "tag" in given else source.sweeps
    if "op" in overrides:
        sweeps = _with_ops(sweeps, overrides.pop("op"))
    operators = dict.fromkeys(sweep.operator for sweep in sweeps)
    for key in overrides:
        if key != "pass" and not any(key in params_of(operator) for operator in operators):
            raise UsageError(f"{flag(key)} {overrides[key]}: no operator in {name} has this option")
    parsed = {operator: parse_given(operator, overrides) for operator in operators}
    unbatched = sum(map(_has_no_batch, sweeps)) if "batch" in overrides else 0
    notices = [f"--batch leaves the layers with a size or shape as they are: {unbatched}"]
    return replace(
        source,
        sweeps=[_overridden(sweep, parsed[sweep.operator]) for sweep in sweeps],
        notices=source.notices + notices * bool(unbatched),
    )


def _has_no_batch(sweep: Sweep) -> bool:
    return bool(sweep.listing and {"size", "shape"} & set(sweep.given))


def _overridden(sweep: Sweep, given: dict[str, list[object]]) -> Sweep:
    if _has_no_batch(sweep):
        given = {name: value for name, value in given.items() if name != "batch"}
    return sweep.overridden(given)


def _read_file(name: str, catalogue: Catalogue) -> Source:
    path = str(BUILT_IN.get(name.lower(), name))
    if path != "-" and not os.path.exists(path):
        raise UsageError(f"'{name}' is no file and no suite. {suggest(name.lower(), BUILT_IN)}")
    shown = "standard input" if path == "-" else name
    text = read_text(path, shown)
    if path.lower().endswith(".toml") or re.search(r"(?im)^[ \t]*\[\[ *sweep *\]\]", text):
        return read_suite(text, shown, catalogue)
    source = read_onednn(text, shown) if is_onednn(text) else read_delimited(text, shown)
    return replace(source, notices=[]) if name.lower() in BUILT_IN else source


def _read_model(path: str, batches: str | None) -> Source:
    from xbench.plan.lists.onnx_model import read_onnx  # onnx is slow to import

    with naming("--batch", batches):
        sizes = values.parse(every_param()["batch"], batches) if batches else [None]
    sources = [read_onnx(path, size) for size in sizes]
    sweeps = [
        replace(sweep, fixed={"batch": size} if len(sizes) > 1 else {})
        for size, source in zip(sizes, sources, strict=True)
        for sweep in source.sweeps
    ]
    return replace(sources[0], sweeps=sweeps)


def _tagged(sweeps: list[Sweep], text: str, name: str) -> list[Sweep]:
    tags = dict.fromkeys(tag for sweep in sweeps for tag in sweep.tags)
    wanted = text.lower().replace(",", " ").split()
    for tag in wanted or [""]:
        if tag not in tags:
            hint = suggest(tag, tags) if tags else "It has no tags."
            raise UsageError(f"--tag {tag}: no sweep in {name} has this tag. {hint}")
    return [sweep for sweep in sweeps if set(wanted) & set(sweep.tags)]


def _with_ops(sweeps: list[Sweep], text: str) -> list[Sweep]:
    """An op that some sweeps list selects those; any other goes to every sweep that can take it."""
    known = {s.operator: params_of(s.operator).get("op") for s in sweeps}
    words = {name: param.words if param else () for name, param in known.items()}
    every = tuple(dict.fromkeys(word for listed in words.values() for word in listed))
    with naming("--op", text):
        if not every:
            raise values.BadValue("no operator here has this option")
        ops = values.parse(replace(every_param()["op"], words=every), text)
    listed = {op for sweep in sweeps for op in sweep.given.get("op", ())}
    chosen = []
    for sweep in sweeps:
        own = sweep.given.get("op", ())
        taken = [op for op in ops if op in (own if op in listed else words[sweep.operator])]
        if taken:
            chosen.append(sweep.overridden({"op": taken}))
    return chosen
