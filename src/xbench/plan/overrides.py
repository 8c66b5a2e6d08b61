"""Which sweeps of a suite or a list the command line's options select, and which they change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs

from xbench.errors import UsageError, suggest
from xbench.ops import operator
from xbench.ops.case import flag
from xbench.ops.dtypes import is_float
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.sweeps import Source, Sweep, every_param, params_of, parse_given

# Overriding one of these sets it alike in every layer, which could be taken for scaling the model.
PER_LAYER = ("resolution", "channels", "out_channels")


def tagged(sweeps: list[Sweep], text: str, name: str) -> list[Sweep]:
    tags = dict.fromkeys(tag for sweep in sweeps for tag in sweep.tags)
    wanted = text.lower().replace(",", " ").split()
    for tag in wanted or [""]:
        if tag not in tags:
            hint = suggest(tag, tags) if tags else "It has no tags."
            raise UsageError(f"--tag {tag}: no sweep in {name} has this tag. {hint}")
    return [sweep for sweep in sweeps if set(wanted) & set(sweep.tags)]


def refuse_unknown(sources: list[Source], texts: Mapping[str, str], name: str) -> None:
    operators = {sweep.operator for source in sources for sweep in source.sweeps}
    for key, text in texts.items():
        if key != "pass" and not any(key in params_of(each) for each in operators):
            raise UsageError(f"{flag(key)} {text}: no operator in {name} has this option")


def overridden(source: Source, texts: Mapping[str, str]) -> Source:
    """`texts` holds the options that are some operator's parameters."""
    texts = dict(texts)
    if "op" in texts:
        source = _with_ops(source, texts.pop("op"))
    names = dict.fromkeys(sweep.operator for sweep in source.sweeps)
    parsed = {name: parse_given(name, texts) for name in names}
    if not source.listings:
        sweeps = [sweep.overridden(parsed[sweep.operator]) for sweep in source.sweeps]
        return replace(source, sweeps=sweeps)
    has_floats = any(is_float(_own(sweep, "dtype", "float32")) for sweep in source.sweeps)
    batches = parse_given("conv2d", {"batch": texts["batch"]})["batch"] if "batch" in texts else []
    own_batch = _own_batch(source.sweeps)
    sweeps, unchanged = [], Counter[str]()
    for sweep in source.sweeps:
        given = _for_layer(sweep, parsed[sweep.operator], has_floats)
        scaled = [_scaled(sweep, own_batch, batch) for batch in batches if own_batch]
        if scaled and all(scaled):
            given.pop("batch", None)
            for batch, sizes in zip(batches, scaled, strict=True):
                fixed = sweep.fixed | ({"batch": batch} if len(batches) > 1 else {})
                resized = replace(sweep, given=sweep.given | sizes, fixed=fixed, original=None)
                sweeps.append(resized.overridden(given))
            given["batch"] = batches
        else:
            sweeps.append(sweep.overridden(given))
        unchanged.update(key for key in ("batch", *PER_LAYER[:2]) if key in texts.keys() - given)
    notes = [
        f"{flag(key)} leaves the layers with a size or shape as they are: {count}."
        for key, count in unchanged.items()
    ]
    for key in (key for key in PER_LAYER if key in texts):
        if len({_own(sweep, key, None) for sweep in source.sweeps} - {None}) > 1:
            notes.append(
                f"{flag(key)} gives every layer this one value, in place of its own; "
                "it does not scale the network."
            )
    [listing] = source.listings
    if listing.covered is not None and texts:
        notes.append(f"Coverage is that of the model as built, without {flag(min(texts))}.")
        listing = structs.replace(listing, model_ms=None, variant_ms={})
    return replace(
        source, sweeps=sweeps, listings=[structs.replace(listing, notes=[*listing.notes, *notes])]
    )


def _own(sweep: Sweep, name: str, default: Any) -> Any:
    return sweep.given.get(name, [default])[0]


def _for_layer(sweep: Sweep, given: dict[str, list[Any]], has_floats: bool) -> dict[str, list[Any]]:
    """A layer keeps the form of its shape. Beside floats, indices and casts keep their types."""
    kept = operator(sweep.operator).unused(set(sweep.given))
    is_index = has_floats and not is_float(_own(sweep, "dtype", "float32"))
    if is_index or _own(sweep, "op", "") == "cast":
        kept.add("dtype")
    return {name: value for name, value in given.items() if name not in kept}


def _own_batch(sweeps: list[Sweep]) -> int | None:
    """The list's batch, if its layers agree. Matmuls are ignored, as theirs includes the heads."""
    found = {_own(sweep, "batch", None) for sweep in sweeps if sweep.operator != "matmul"} - {None}
    return found.pop() if len(found) == 1 else None


def _scaled(sweep: Sweep, own: int, batch: int) -> dict[str, list[Any]]:
    """The sizes of a layer that holds the batch in its rows, its products or its first axis."""
    if sweep.operator in ("linear", "matmul"):
        name = "rows" if sweep.operator == "linear" else "batch"
        each, rest = divmod(_own(sweep, name, 1), own)
        return {} if rest else {name: [each * batch]}
    shapes = {name: _own(sweep, name, ()) for name in ("shape", "other_shape")}
    rank = max(2, *map(len, shapes.values()))
    return {
        name: [(batch, *shape[1:])]
        for name, shape in shapes.items()
        if len(shape) == rank and shape[0] == own
    }


def _with_ops(source: Source, text: str) -> Source:
    """An op that some sweeps list selects those; any other goes to every sweep that can take it."""
    known = {s.operator: params_of(s.operator).get("op") for s in source.sweeps}
    words = {name: param.words if param else () for name, param in known.items()}
    every = tuple(dict.fromkeys(word for listed in words.values() for word in listed))
    with naming("--op", text):
        if not every:
            raise syntax.BadValue("no operator here has this option")
        ops = syntax.parse(replace(every_param()["op"], words=every), text)
    listed = {op for sweep in source.sweeps for op in sweep.given.get("op", ())}
    chosen, dropped = [], Counter[str]()
    for sweep in source.sweeps:
        own = sweep.given.get("op", ())
        taken = [op for op in ops if op in (own if op in listed else words[sweep.operator])]
        if taken:
            chosen.append(sweep.overridden({"op": taken}))
        elif sweep.layer:
            dropped[f"{sweep.operator} (by --op)"] += sweep.layer.count
    listings = [
        structs.replace(
            x, left_out=x.left_out | dropped, covered=None, model_ms=None, variant_ms={}
        )
        if dropped
        else x
        for x in source.listings
    ]
    return replace(source, sweeps=chosen, listings=listings)
