"""What follows when the command line changes one value of a layer: a kernel brings its padding."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import product
from typing import Any

from xbench.ops import operator, pool
from xbench.ops.case import Case, Impossible, by, per_axis
from xbench.plan.sweeps import Sweep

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
WINDOW = ("resolution", "kernel", "stride", "dilation", "padding")


def keeping_meaning(sweep: Sweep, cuda: bool) -> Callable[[Values], Values]:
    """A function that adjusts each of the sweep's combinations. It raises Impossible."""
    if sweep.original is None:
        return lambda chosen: chosen
    original, own = sweep.original, sweep.original.axes(cuda)
    names = [name for name in sweep.overrides if name in own]

    def adjusted(chosen: Values) -> Values:
        if all(chosen.get(name) in own[name] for name in names):  # one of the source's own cases
            return chosen
        # A suite may have swept the option. Only what holds at both of its ends is kept.
        ends = product(*(dict.fromkeys((own[name][0], own[name][-1])) for name in names))
        befores = (chosen | dict(zip(names, values, strict=True)) for values in ends)
        first, *others = (_adjusted(original, old, chosen, sweep.overrides) for old in befores)
        return first if all(other == first for other in others) else chosen

    return adjusted


def _adjusted(original: Sweep, old: Values, chosen: Values, overrides: Collection[str]) -> Values:
    new = dict(chosen)
    for follower, leader in FOLLOWERS.items():
        if follower in new and follower not in overrides and old[follower] == old.get(leader):
            new[follower] = new.get(leader, new[follower])
    if 1 < _number(old.get("groups")) == old.get("channels") and "groups" not in overrides:
        new["groups"] = new["channels"]  # depthwise, with so many filters for each channel
        if "out_channels" not in overrides and _number(old["out_channels"]):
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
    if original.layer and case.operator == "pool" and was["kernel"] == was["resolution"]:
        new |= {} if "kernel" in overrides or any(was["padding"]) else {"kernel": new["resolution"]}
    reach_may_change = "kernel" in overrides or "dilation" in overrides
    if reach_may_change and "padding" in original.given and "padding" not in overrides:
        new["padding"] = _padding(was, new, can_pad_unevenly=case.operator != "pool")
    return new


def _number(value: object) -> int:
    return value if isinstance(value, int) else 0


def _same_windows(case: Case, op: str) -> Values:
    """For another kind of pooling, which is described by other parameters."""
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
        name: tuple(int(name != "padding") if is_flat else new[name][0] for is_flat in flat)
        for name in WINDOW
        if name in overrides and isinstance(new[name], tuple) and len(new[name]) == 1
    }


def _padding(was: Values, new: Values, can_pad_unevenly: bool) -> Shape | str:
    """Along each axis where the output was the input's size over the stride, it stays so."""
    if new["padding"] == "same" or new.get("op", "max") not in ("max", "avg"):
        return new["padding"]  # type: ignore[no-any-return]
    dims = len(was["kernel"])
    sizes = (
        {"dilation": (1,)} | new | ({"stride": new["kernel"]} if new["stride"] == "kernel" else {})
    )
    now = {name: per_axis(name, sizes[name], dims) for name in WINDOW}
    padding: list[Any] = []
    kept, centred = [], []
    for axis in range(dims):
        n, k, s, d, p = (was[name][axis] for name in WINDOW)
        reach = (k - 1) * d
        kept.append(even_padding(n, reach, s, p, (n - 1) // s + 1) == p)
        n, k, s, d, _ = (now[name][axis] for name in WINDOW)
        changed, reach = (k - 1) * d != reach, (k - 1) * d
        found = even_padding(n, reach, s, reach // 2, (n - 1) // s + 1)
        padding.append(found if kept[-1] and changed else p)
        centred.append(reach % 2 == 0 and padding[-1] == reach // 2)
    if all(kept) and (all(centred) or (None in padding and can_pad_unevenly)):
        return "same"
    if None in padding:
        raise Impossible(
            f"no even padding keeps the layer's size at --kernel {by(now['kernel'])}; "
            "give --padding too, or an odd kernel"
        )
    return tuple(padding)


def even_padding(size: int, reach: int, stride: int, before: int, output: int) -> int | None:
    """The padding for both sides that gives this output, as near `before` as can be."""
    for padding in (before, before + 1, before - 1):
        if padding >= 0 and (size + 2 * padding - reach - 1) // stride + 1 == output:
            return padding
    return None
