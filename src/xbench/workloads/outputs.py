"""The outputs of code that has no reference, and whether they agree with the baseline's."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

import numpy as np

from xbench.ops.dtypes import EPSILON
from xbench.ops.values import Array

BLOCK = 1 << 20  # elements that are compared at a time
LOOSE_DRIFT = 0.1  # where more than this may pass, the distance is shown
UNCHECKED = "so it is timed unchecked"
_EPSILON = EPSILON | {"complex64": EPSILON["float32"], "complex128": EPSILON["float64"]}


@dataclass
class Outputs:
    """A worker saves them, and xbench holds them against the baseline's."""

    arrays: list[Array]
    dtypes: list[str]  # the framework's, as NumPy has no bfloat16; empty for a Python number
    computed_in: list[str]  # further dtypes whose rounding reached them
    input_elements: int = 0
    unchecked: str = ""  # why they cannot be compared, such as "its result is random"
    source: str = ""  # between different ones, a difference is shown and not judged
    set_up: dict[str, list[float]] = field(default_factory=dict)  # a few values of each tensor
    unused: list[str] = field(default_factory=list)  # those of them that the code cannot reach
    is_view: bool = False
    drift: float = 0  # the distance that rounding may add up to, where they are a deep network's

    def save(self, path: str) -> None:
        facts = json.dumps(vars(self) | {"arrays": len(self.arrays)})
        np.savez(path, *self.arrays, facts=facts)

    @classmethod
    def load(cls, path: Path) -> Outputs:
        with np.load(path, allow_pickle=False) as file:
            facts = json.loads(str(file["facts"]))
            return cls(**facts | {"arrays": [file[f"arr_{n}"] for n in range(facts["arrays"])]})


def difference(ours: Outputs, theirs: Outputs) -> str | None:
    """Where they differ by more than rounding can explain, if they do."""
    if len(ours.arrays) != len(theirs.arrays):
        return f"in the count of values, {len(ours.arrays)} against {len(theirs.arrays)}"
    shared = [*ours.computed_in, *theirs.computed_in]
    for number, (actual, wanted) in enumerate(zip(ours.arrays, theirs.arrays, strict=True)):
        dtypes = [ours.dtypes[number], theirs.dtypes[number], *shared]
        epsilon = max(_EPSILON.get(dtype, EPSILON["float64"]) for dtype in dtypes)
        found = _difference(actual, wanted, epsilon, ours.input_elements)
        if found and not _distance(actual, wanted) < max(ours.drift, theirs.drift):
            return f"in value {number + 1}, " * (len(ours.arrays) > 1) + found
    return None


def _difference(actual: Array, wanted: Array, epsilon: float, input_elements: int) -> str | None:
    if actual.shape != wanted.shape:
        return f"in shape, {actual.shape} against {wanted.shape}"
    if np.array_equal(actual, wanted):
        return None
    ours, theirs = actual.reshape(-1), wanted.reshape(-1)
    if {actual.dtype.kind, wanted.dtype.kind} & {"f", "c"}:
        # Half the dtype's digits, as frameworks sum in different orders. A long sum can also
        # cancel to nearly zero, which leaves only the rounding of its terms.
        relative, terms = epsilon**0.5, input_elements / max(1, wanted.size)
        cancelling = 4 * min(epsilon, EPSILON["float32"]) * terms**0.5 * (terms > 4)
        with np.errstate(all="ignore"):
            floor = relative * _typical_size(theirs) + cancelling
            blocks = (slice(at, at + BLOCK) for at in range(0, ours.size, BLOCK))
            close = [_close(ours[block], theirs[block], relative, floor) for block in blocks]
        wrong = ~np.concatenate(close)
    else:
        wrong = ours != theirs
    if not wrong.any():
        return None
    first = int(wrong.argmax())
    values = f"{_shown(ours[first])} against {_shown(theirs[first])}"
    if not actual.ndim:
        return f"in value, {values}"
    index = ", ".join(map(str, np.unravel_index(first, actual.shape)))
    return f"in {wrong.sum():,} of {wrong.size:,} elements, first at [{index}], {values}"


def _close(ours: Array, theirs: Array, relative: float, floor: float) -> Array:
    wide = np.result_type(ours, theirs, np.float64)
    close: Array = np.isclose(ours.astype(wide), theirs.astype(wide), relative, floor, True)
    return close


def _typical_size(values: Array) -> float:
    """The median, as one huge value must not excuse all the others."""
    sizes = np.abs(values[:: max(1, values.size // BLOCK) | 1].astype(complex))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _shown(value: np.generic) -> str:
    return f"{value.item():.6g}" if value.dtype.kind in "fc" else str(value)


def _distance(actual: Array, wanted: Array) -> float:
    """The relative L2 distance or, for labels and indices, the share that differ."""
    if actual.shape != wanted.shape:
        return inf
    if "f" not in (actual.dtype.kind, wanted.dtype.kind):
        return float(np.mean(actual != wanted)) if actual.size else 0
    with np.errstate(all="ignore"):
        errors = np.where(
            actual == wanted, 0, actual.astype(np.result_type(actual, float)) - wanted
        )
        size = np.linalg.norm(wanted[np.isfinite(wanted)].astype(errors.dtype))
        return float(np.nan_to_num(np.linalg.norm(errors) / size, nan=inf)) if errors.any() else 0


def _how_far(ours: Outputs, theirs: Outputs) -> str:
    """Empty if float32's rounding explains it."""
    if [x.shape for x in ours.arrays] != [x.shape for x in theirs.arrays]:
        return "in shape"
    most = max(map(_distance, ours.arrays, theirs.arrays))
    if most < EPSILON["float32"] ** 0.5:
        return ""
    return f"by {100 * most:.2g}%" if most < 0.99 else "entirely"


def _set_ups_differ(ours: Outputs, theirs: Outputs) -> list[str]:
    def alike(a: list[float] | None, b: list[float] | None) -> bool:
        return bool(a and b and len(a) == len(b) and np.allclose(a, b, 0.02, equal_nan=True))

    names = [name for side in (ours, theirs) for name in side.set_up if name not in side.unused]
    return [name for name in names if not alike(ours.set_up.get(name), theirs.set_up.get(name))]


def held_against(ours: Outputs, theirs: Outputs, baseline: str) -> tuple[str | None, list[str]]:
    """Why ours is wrong, if it is, and otherwise its footnotes."""
    if ours.unchecked or theirs.unchecked:
        return None, [f"{baseline} has no result to compare with, {UNCHECKED}"] * (
            not ours.unchecked
        )
    found = difference(ours, theirs)
    if found and (names := _set_ups_differ(ours, theirs)):
        return None, [f"{baseline} was given other values for {names[0]}, {UNCHECKED}"]
    if ours.source != theirs.source or (ours.drift > LOOSE_DRIFT and not found):
        how_far = _how_far(ours, theirs)
        return None, [f"its outputs differ from those of {baseline} {how_far}"] * bool(how_far)
    if found:
        return (
            f"its result differs from that of {baseline} {found}. Either side may be at fault; "
            "--no-check times it anyway"
        ), []
    pairs = dict.fromkeys(zip(ours.dtypes, theirs.dtypes, strict=True))
    return None, [
        f"it gives {a} where {baseline} gives {b}" for a, b in pairs if a and b and a != b
    ]
