"""What the command line's options do to a suite or a layer list.

An override also updates what was derived from the old value, as --kernel does a padding.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from xbench.errors import UsageError, suggest
from xbench.ops import operator, pool
from xbench.ops.case import BATCH, Case, Impossible, by, flag, per_axis
from xbench.ops.dtypes import is_float
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.sweeps import Source, Sweep, every_param, params_of, parse_given, refuse_if_many

Shape = tuple[int, ...]
Values = dict[str, Any]  # one for each parameter

# Pairs of parameters. If they were equal in a layer, overriding the second sets the first too.
FOLLOWERS = {
    "out_channels": "channels",
    "out_features": "in_features",
    "other_shape": "shape",
    "other_dtype": "dtype",
    "kv_heads": "heads",
    "kv_length": "length",
}
# The sizes of a sliding window along an axis that does nothing, as the height of a 1-D layer.
FLAT_AXIS = {"resolution": 1, "kernel": 1, "stride": 1, "dilation": 1, "padding": 0}
WINDOW = tuple(FLAT_AXIS)
# Overriding one of these sets it alike in every layer, which could be taken for scaling the model.
PER_LAYER = ("resolution", "channels", "out_channels")


def apply(given: Mapping[str, str], sources: list[Source], name: str) -> None:
    known = {"pass"}
    for source in sources:
        if "tag" in given:
            source.sweeps = _tagged(source.sweeps, given["tag"], name)
        for sweep in source.sweeps:
            known.update(params_of(sweep.operator))
    for source in sources:
        texts = {key: text for key, text in given.items() if key in every_param()}
        if any(listing.is_model for listing in source.listings):
            texts.pop("batch", None)  # it was read at that batch
        for key, text in texts.items():
            if key not in known:
                raise UsageError(f"{flag(key)} {text}: no operator in {name} has this option")
        if "op" in texts:
            _choose_ops(source, texts.pop("op"))
        names = dict.fromkeys(sweep.operator for sweep in source.sweeps)
        parsed = {each: parse_given(each, texts) for each in names}
        if source.listings:
            _override_layers(source, texts, parsed)
        else:
            source.sweeps = [sweep.overridden(parsed[sweep.operator]) for sweep in source.sweeps]


def _tagged(sweeps: list[Sweep], text: str, name: str) -> list[Sweep]:
    tags = dict.fromkeys(tag for sweep in sweeps for tag in sweep.tags)
    wanted = text.lower().replace(",", " ").split()
    for tag in wanted or [""]:
        if tag not in tags:
            hint = suggest(tag, tags) if tags else "It has no tags."
            raise UsageError(f"--tag {tag}: no sweep in {name} has this tag. {hint}")
    return [sweep for sweep in sweeps if set(wanted) & set(sweep.tags)]


def _override_layers(source: Source, texts: dict[str, str], parsed: dict[str, Values]) -> None:
    [listing], layers = source.listings, source.sweeps
    with naming("--batch", texts.get("batch")):
        batches = syntax.parse(BATCH, texts["batch"]) if "batch" in texts else []
    refuse_if_many(len(batches) * len(layers), f"{listing.name}, at every --batch,")
    has_floats = any(is_float(_own(sweep, "dtype", "float32")) for sweep in layers)
    # A matmul's batch includes the heads, so it does not tell the list's.
    own_batches = _own_values([sweep for sweep in layers if sweep.operator != "matmul"], "batch")
    source.sweeps, unchanged = [], Counter[str]()
    for sweep in layers:
        # A layer keeps the form of its shape. Beside floats, indices and casts keep their types.
        kept = operator(sweep.operator).unused(set(sweep.given))
        is_index = has_floats and not is_float(_own(sweep, "dtype", "float32"))
        if is_index or _own(sweep, "op", "") == "cast":
            kept.add("dtype")
        given = {key: values for key, values in parsed[sweep.operator].items() if key not in kept}
        applied = set(given)
        scaled = _at_batches(sweep, min(own_batches), batches) if len(own_batches) == 1 else []
        if scaled:
            given.pop("batch", None)
            applied.add("batch")
        source.sweeps += [each.overridden(given) for each in scaled or [sweep]]
        for key in ("batch", "resolution", "channels"):
            if key in texts and key not in applied:
                unchanged[key] += 1
    for key, count in unchanged.items():
        note = f"{flag(key)} leaves the layers with a size or shape as they are: {count}."
        listing.notes.append(note)
    for key in PER_LAYER:
        if key in texts and len(_own_values(layers, key)) > 1:
            listing.notes.append(
                f"{flag(key)} gives every layer this one value, in place of its own; "
                "it does not scale the network."
            )
    if listing.covered is not None and texts:
        listing.notes.append(f"Coverage is that of the model as built, without {flag(min(texts))}.")


def _own(layer: Sweep, name: str, default: Any) -> Any:
    """The value that its list gives a layer, whose sweep has one of each."""
    return layer.given.get(name, [default])[0]


def _own_values(layers: list[Sweep], name: str) -> set[Any]:
    return {layer.given[name][0] for layer in layers if name in layer.given}


def _at_batches(sweep: Sweep, own: int, batches: list[int]) -> list[Sweep]:
    """A layer at each batch, if it holds the list's `own` in its rows, products or first axis."""
    name = {"linear": "rows", "matmul": "batch"}.get(sweep.operator, "")
    per_item, rest = divmod(_own(sweep, name, 1), own)
    shapes = {key: _own(sweep, key, ()) for key in ("shape", "other_shape")}
    rank = max(2, *map(len, shapes.values()))
    batched = {
        key: shape for key, shape in shapes.items() if len(shape) == rank and shape[0] == own
    }
    scaled = []
    for batch in batches:
        sizes: Values = {key: [(batch, *shape[1:])] for key, shape in batched.items()}
        if name and not rest:
            sizes[name] = [per_item * batch]
        if sizes:
            fixed = sweep.fixed | {"batch": batch} if len(batches) > 1 else sweep.fixed
            scaled.append(replace(sweep, given=sweep.given | sizes, fixed=fixed, original=None))
    return scaled


def _choose_ops(source: Source, text: str) -> None:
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
    source.sweeps = chosen
    if dropped:
        [listing] = source.listings
        listing.left_out |= dropped
        listing.covered = None


def keeping_meaning(sweep: Sweep, chosen: Values, cuda: bool) -> Values:
    """One of the sweep's combinations, with what follows from its overrides. Raises Impossible."""
    original = sweep.original
    own = original.axes(cuda) if original else {}
    names = [name for name in sweep.overrides if name in own]
    if not original or all(chosen.get(name) in own[name] for name in names):
        return chosen  # one of the source's own cases
    # A suite may have swept the option. Only what holds at both of its ends is kept.
    adjusted = []
    for values in product(*({own[name][0], own[name][-1]} for name in names)):
        old = chosen | dict(zip(names, values, strict=True))
        adjusted.append(_adjusted(original, old, chosen, sweep.overrides))
    return adjusted[0] if all(each == adjusted[0] for each in adjusted) else chosen


def _adjusted(original: Sweep, old: Values, chosen: Values, overrides: Collection[str]) -> Values:
    new = dict(chosen)
    for follower, leader in FOLLOWERS.items():
        if follower in new and follower not in overrides and old[follower] == old.get(leader):
            new[follower] = new.get(leader, new[follower])
    is_depthwise = old.get("groups", 1) == old.get("channels") != 1
    if is_depthwise and "groups" not in overrides:  # it keeps its filters for each channel
        new["groups"] = new["channels"]
        if "out_channels" not in overrides and old["out_channels"] != "channels":
            new["out_channels"] = old["out_channels"] // old["channels"] * new["channels"]
    if "kernel" not in new:
        return new
    try:
        case = operator(original.operator).resolve(old)
    except Impossible:
        return new
    if original.layer and old.get("op") != new.get("op"):
        new |= {k: v for k, v in _same_windows(case, new["op"]).items() if k not in overrides}
    if "stride" not in case.params:
        return new
    was = {name: case.params.get(name, (1,) * len(case.kernel)) for name in WINDOW}
    if original.layer:
        new |= _on_its_own_axes(was, new, overrides)
        is_global = was["kernel"] == was["resolution"] and not any(was["padding"])
        if case.operator == "pool" and is_global and "kernel" not in overrides:
            new["kernel"] = new["resolution"]
    reach_may_change = "kernel" in overrides or "dilation" in overrides
    if reach_may_change and "padding" in original.given and "padding" not in overrides:
        new["padding"] = _padding(was, new, can_pad_unevenly=case.operator != "pool")
    return new


def _same_windows(case: Case, op: str) -> Values:
    """A pool's windows, in the parameters of another kind of pooling."""
    found: Values = {"output_size": pool.output_size(case)}
    if "stride" in case.params or op.startswith("adaptive"):
        return found
    if (windows := pool.sliding(case)) is None:
        raise Impossible(f"--op {op} cannot have this layer's windows, whose sizes or steps differ")
    return found | windows._asdict()


def _on_its_own_axes(was: Values, new: Values, overrides: Collection[str]) -> Values:
    """A 1-D layer is an image of one row, and --kernel 7 leaves it so."""
    lengths = zip(was["resolution"], was["kernel"], strict=True)
    flat = [axis == (1, 1) for axis in lengths]
    if all(flat) or not any(flat):
        return {}
    return {
        name: tuple(FLAT_AXIS[name] if is_flat else new[name][0] for is_flat in flat)
        for name in WINDOW
        if name in overrides and isinstance(new[name], tuple) and len(new[name]) == 1
    }


def _padding(was: Values, new: Values, can_pad_unevenly: bool) -> Shape | str:
    """Along each axis where the output was the input's size over the stride, it stays so."""
    if new["padding"] == "same" or new.get("op", "max") not in ("max", "avg"):
        return new["padding"]  # type: ignore[no-any-return]
    dims = len(was["kernel"])
    sizes = {"dilation": (1,)} | new
    if new["stride"] == "kernel":
        sizes["stride"] = new["kernel"]
    now = {name: per_axis(name, sizes[name], dims) for name in WINDOW}
    padding: list[Any] = []
    kept, centred = [], []
    for axis in range(dims):
        old_padding, old_reach, reach = was["padding"][axis], _reach(was, axis), _reach(now, axis)
        kept.append(_size_keeping_padding(was, axis, near=old_padding) == old_padding)
        if kept[-1] and reach != old_reach:
            padding.append(_size_keeping_padding(now, axis, near=reach // 2))
        else:
            padding.append(old_padding)
        centred.append(reach % 2 == 0 and padding[-1] == reach // 2)
    if all(kept) and (all(centred) or (None in padding and can_pad_unevenly)):
        return "same"
    if None in padding:
        raise Impossible(
            f"no even padding keeps the layer's size at --kernel {by(now['kernel'])}; "
            "give --padding too, or an odd kernel"
        )
    return tuple(padding)


def _reach(window: Values, axis: int) -> int:
    return int((window["kernel"][axis] - 1) * window["dilation"][axis])


def _size_keeping_padding(window: Values, axis: int, near: int) -> int | None:
    size, stride = window["resolution"][axis], window["stride"][axis]
    return even_padding(size, _reach(window, axis), stride, near, (size - 1) // stride + 1)


def even_padding(size: int, reach: int, stride: int, before: int, output: int) -> int | None:
    """The padding for both sides that gives this output, as near `before` as can be."""
    for padding in (before, before + 1, before - 1):
        if padding >= 0 and (size + 2 * padding - reach - 1) // stride + 1 == output:
            return padding
    return None
