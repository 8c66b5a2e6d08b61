"""Put the command line's options into the sweeps of a suite or a layer list."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from xbench.errors import UsageError, suggest
from xbench.ops import operator
from xbench.ops.case import BATCH, flag
from xbench.ops.dtypes import is_float
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.sweeps import Source, Sweep, every_param, params_of, parse_given, refuse_if_many
from xbench.results.document import Listing

# Overriding one of these sets it alike in every layer, which could be taken for scaling the model.
PER_LAYER = ("resolution", "channels", "out_channels")
# The parameter that is a multiple of the list's batch, in an operator that has no plain batch.
BATCH_MULTIPLE = {"linear": "rows", "matmul": "batch"}


def apply(given: Mapping[str, str], sources: list[Source], names: str) -> None:
    """Changes the sources. `names` is what a message calls them."""
    known = {"pass"}
    for source in sources:
        if "tag" in given:
            source.sweeps = _tagged(source.sweeps, given["tag"], names)
        for sweep in source.sweeps:
            known.update(params_of(sweep.operator))
    for source in sources:
        texts = {key: text for key, text in given.items() if key in every_param()}
        if source.listing and source.listing.is_model:
            texts.pop("batch", None)  # it was read at that batch
        for key, text in texts.items():
            if key not in known:
                raise UsageError(f"{flag(key)} {text}: no operator in {names} has this option")
        if "op" in texts:
            _choose_ops(source, texts.pop("op"))
        if source.listing:
            source.sweeps = _overridden_layers(source.sweeps, source.listing, texts)
        else:
            parsed = _parsed_by_operator(source.sweeps, texts)
            source.sweeps = [sweep.overridden(parsed[sweep.operator]) for sweep in source.sweeps]


def _parsed_by_operator(
    sweeps: list[Sweep], texts: Mapping[str, str]
) -> dict[str, dict[str, list[Any]]]:
    operators = dict.fromkeys(sweep.operator for sweep in sweeps)
    return {name: parse_given(name, texts) for name in operators}


def _tagged(sweeps: list[Sweep], text: str, names: str) -> list[Sweep]:
    tags = dict.fromkeys(tag for sweep in sweeps for tag in sweep.tags)
    wanted = text.lower().replace(",", " ").split()
    for tag in wanted or [""]:
        if tag not in tags:
            hint = suggest(tag, tags) if tags else "It has no tags."
            raise UsageError(f"--tag {tag}: no sweep in {names} has this tag. {hint}")
    return [sweep for sweep in sweeps if set(wanted) & set(sweep.tags)]


def _choose_ops(source: Source, text: str) -> None:
    """An op that some sweeps list selects those; any other goes to every sweep that can take it."""
    possible = {}
    for sweep in source.sweeps:
        param = params_of(sweep.operator).get("op")
        possible[sweep.operator] = param.words if param else ()
    every_op = tuple(dict.fromkeys(op for ops in possible.values() for op in ops))
    with naming("--op", text):
        if not every_op:
            raise syntax.BadValue("no operator here has this option")
        wanted = syntax.parse(replace(every_param()["op"], words=every_op), text)
    listed = {op for sweep in source.sweeps for op in sweep.given.get("op", ())}
    unlisted = set(wanted) - listed
    kept = []
    dropped: Counter[str] = Counter()
    for sweep in source.sweeps:
        takes = {*sweep.given.get("op", ()), *unlisted.intersection(possible[sweep.operator])}
        if ops := [op for op in wanted if op in takes]:
            kept.append(sweep.overridden({"op": ops}))
        elif sweep.layer:
            dropped[f"{sweep.operator} (by --op)"] += sweep.layer.count
    source.sweeps = kept
    if source.listing and dropped:
        source.listing.left_out |= dropped
        source.listing.covered = None


def _overridden_layers(
    layers: list[Sweep], listing: Listing, texts: Mapping[str, str]
) -> list[Sweep]:
    """Adds notes to the listing, on where the overrides do less or more than may be expected."""
    parsed = _parsed_by_operator(layers, texts)
    with naming("--batch", texts.get("batch")):
        batches = syntax.parse(BATCH, texts["batch"]) if "batch" in texts else []
    refuse_if_many(len(batches) * len(layers), f"{listing.name}, at every --batch,")
    has_floats = any(map(_is_float, layers))
    # A matmul's batch includes the heads, so it does not tell the list's.
    listed_batches = _distinct((layer for layer in layers if layer.operator != "matmul"), "batch")
    overridden = []
    unchanged: Counter[str] = Counter()
    for layer in layers:
        # A layer keeps the form of its shape. Beside floats, indices and casts keep their types.
        kept = operator(layer.operator).unused(set(layer.given))
        if (has_floats and not _is_float(layer)) or _listed(layer, "op", "") == "cast":
            kept.add("dtype")
        given = {key: values for key, values in parsed[layer.operator].items() if key not in kept}
        applied = set(given)
        rebatched = []
        if len(listed_batches) == 1:
            rebatched = _at_batches(layer, listed_batches[0], batches)
        if rebatched:
            given.pop("batch", None)
            applied.add("batch")
        overridden += [sweep.overridden(given) for sweep in rebatched or [layer]]
        for key in ("batch", "resolution", "channels"):
            if key in texts and key not in applied:
                unchanged[key] += 1
    for key, count in unchanged.items():
        listing.notes.append(
            f"{flag(key)} leaves the layers with a size or shape as they are: {count}."
        )
    for key in PER_LAYER:
        if key in texts and len(_distinct(layers, key)) > 1:
            listing.notes.append(
                f"{flag(key)} gives every layer this one value, in place of its own; "
                "it does not scale the network."
            )
    if listing.covered is not None and texts:
        listing.notes.append(f"Coverage is that of the model as built, without {flag(min(texts))}.")
    return overridden


def _at_batches(layer: Sweep, listed_batch: int, batches: list[int]) -> list[Sweep]:
    """The layer at each batch, if its rows, products or first axis hold the list's batch."""
    shapes = {key: _listed(layer, key, ()) for key in ("shape", "other_shape")}
    rank = max(2, *map(len, shapes.values()))  # a vector, or a broadcast operand, has no batch
    multiple = BATCH_MULTIPLE.get(layer.operator, "")
    per_item, remainder = divmod(_listed(layer, multiple, 1), listed_batch)
    rebatched = []
    for batch in batches:
        sizes: dict[str, list[Any]] = {
            key: [(batch, *shape[1:])]
            for key, shape in shapes.items()
            if len(shape) == rank and shape[0] == listed_batch
        }
        if multiple and not remainder:
            sizes[multiple] = [per_item * batch]
        if not sizes:
            return []
        variant = layer.variant | {"batch": batch} if len(batches) > 1 else layer.variant
        rebatched.append(replace(layer, given=layer.given | sizes, variant=variant, original=None))
    return rebatched


def _listed(layer: Sweep, name: str, default: Any) -> Any:
    """The one value that its list gives a layer."""
    return layer.given.get(name, [default])[0]


def _is_float(layer: Sweep) -> bool:
    return is_float(_listed(layer, "dtype", "float32"))


def _distinct(layers: Iterable[Sweep], name: str) -> list[Any]:
    return list({layer.given[name][0] for layer in layers if name in layer.given})
