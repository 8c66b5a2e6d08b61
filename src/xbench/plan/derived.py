"""An override also updates the values that were derived from the old one.

So --kernel updates a padding that kept the layer's size, and --channels a depthwise layer's groups.
"""

from collections.abc import Collection
from itertools import product

from xbench.ops import operator, pool
from xbench.ops.case import Case, Impossible, by, per_axis
from xbench.plan.sliding import FLAT_AXIS, Axis, same_output
from xbench.plan.sweeps import Shape, Sweep, Values

# Pairs of parameters. If they were equal in a layer, overriding the second sets the first too.
FOLLOWERS = {
    "out_channels": "channels",
    "out_features": "in_features",
    "other_shape": "shape",
    "other_dtype": "dtype",
    "kv_heads": "heads",
    "kv_length": "length",
}
Geometry = dict[str, Shape]  # each parameter in FLAT_AXIS, with a size for each spatial axis


def with_derived_values(sweep: Sweep, chosen: Values, *, cuda: bool) -> Values:
    """One of the sweep's combinations, with what follows from its overrides. Raises Impossible."""
    if not sweep.original:
        return chosen
    original_axes = sweep.original.axes(cuda=cuda)
    replaced = {name: original_axes[name] for name in sweep.overrides if name in original_axes}
    if all(chosen.get(name) in values for name, values in replaced.items()):
        return chosen  # the source has this case itself
    # A suite may have swept the option. Only what follows from both its ends is kept.
    candidates = []
    for ends in product(*({values[0], values[-1]} for values in replaced.values())):
        old = chosen | dict(zip(replaced, ends, strict=True))
        new = chosen | _followers(old, chosen, sweep.overrides)
        if "kernel" in new:
            _update_geometry(sweep.original, old, new, sweep.overrides)
        candidates.append(new)
    return candidates[0] if all(new == candidates[0] for new in candidates) else chosen


def _followers(old: Values, new: Values, overrides: Collection[str]) -> Values:
    derived = {}
    for follower, leader in FOLLOWERS.items():
        if follower in new and follower not in overrides and old[follower] == old.get(leader):
            derived[follower] = new[leader]
    is_depthwise = old.get("groups", 1) == old.get("channels") != 1
    if is_depthwise and "groups" not in overrides:  # it keeps its filters for each channel
        derived["groups"] = new["channels"]
        if "out_channels" not in overrides and old["out_channels"] != "channels":
            derived["out_channels"] = old["out_channels"] // old["channels"] * new["channels"]
    return derived


def _update_geometry(original: Sweep, old: Values, new: Values, overrides: Collection[str]) -> None:
    """Changes `new`, the values of a convolution or a pool."""
    try:
        old_case = operator(original.operator).resolve(old)
    except Impossible:
        return
    if original.layer and old.get("op") != new.get("op"):
        windows = _same_windows(old_case, new["op"])
        new |= {name: value for name, value in windows.items() if name not in overrides}
    if "stride" not in old_case.params:  # an adaptive or fractional pool
        return
    ones = (1,) * len(old_case.kernel)
    before = {name: old_case.params.get(name, ones) for name in FLAT_AXIS}
    if original.layer:
        new |= _keeping_flat_axes(before, new, overrides)
        is_global = before["kernel"] == before["resolution"] and not any(before["padding"])
        if old_case.operator == "pool" and is_global and "kernel" not in overrides:
            new["kernel"] = new["resolution"]
    reach_may_change = "kernel" in overrides or "dilation" in overrides
    has_listed_padding = "padding" in original.given and "padding" not in overrides
    slides = new.get("op") in (None, "max", "avg")
    if reach_may_change and has_listed_padding and slides and new["padding"] != "same":
        new["padding"] = _padding(before, new, can_pad_unevenly=old_case.operator != "pool")


def _same_windows(case: Case, op: str) -> Values:
    """A pool's windows, in the parameters of another kind of pooling."""
    output: Values = {"output_size": pool.output_size(case)}
    if "stride" in case.params or op.startswith("adaptive"):
        return output
    if (windows := pool.sliding(case)) is None:
        raise Impossible(f"--op {op} cannot have this layer's windows, whose sizes or steps differ")
    return output | windows._asdict()


def _keeping_flat_axes(before: Geometry, new: Values, overrides: Collection[str]) -> Values:
    """A 1-D layer is an image of one row, and --kernel 7 leaves it so."""
    flat = [sizes == (1, 1) for sizes in zip(before["resolution"], before["kernel"], strict=True)]
    if all(flat) or not any(flat):
        return {}
    return {
        name: tuple(flat_size if is_flat else new[name][0] for is_flat in flat)
        for name, flat_size in FLAT_AXIS.items()
        if name in overrides and isinstance(new[name], tuple) and len(new[name]) == 1
    }


def _padding(before: Geometry, new: Values, *, can_pad_unevenly: bool) -> Shape | str:
    """Along each axis where the output had the size that 'same' gives, it keeps that size."""
    sizes = {"dilation": (1,)} | new
    if new["stride"] == "kernel":
        sizes["stride"] = new["kernel"]
    after = {name: per_axis(name, sizes[name], len(before["kernel"])) for name in FLAT_AXIS}
    paddings: list[int | None] = []
    all_were_same = all_are_centred = True
    for index, old_padding in enumerate(before["padding"]):
        old_axis = _same_sized(before, index, old_padding)
        new_axis = _same_sized(after, index)
        was_same = old_axis.padding == old_padding
        padding = new_axis.padding if was_same and new_axis.reach != old_axis.reach else old_padding
        paddings.append(padding)
        all_were_same &= was_same
        all_are_centred &= padding == new_axis.reach / 2
    if all_were_same and (all_are_centred or (None in paddings and can_pad_unevenly)):
        return "same"
    if None in paddings:
        raise Impossible(
            f"no even padding keeps the layer's size at --kernel {by(after['kernel'])}; "
            "give --padding too, or an odd kernel"
        )
    return tuple(padding for padding in paddings if padding is not None)


def _same_sized(geometry: Geometry, index: int, padding: int | None = None) -> Axis:
    """One axis, with the output that 'same' gives. Without a padding, its kernel is centred."""
    resolution, kernel, stride, dilation = (
        geometry[name][index] for name in ("resolution", "kernel", "stride", "dilation")
    )
    if padding is None:
        padding = (kernel - 1) * dilation // 2
    return Axis(resolution, kernel, stride, dilation, padding, same_output(resolution, stride))
