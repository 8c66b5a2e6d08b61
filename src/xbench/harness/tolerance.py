"""Whether two results differ by more than rounding can explain."""

from collections.abc import Iterator
from math import inf

import numpy as np

from xbench.ops.dtypes import EPSILON
from xbench.ops.values import Array
from xbench.protocol.outputs import Outputs

BLOCK = 1 << 20  # elements that are compared at a time
EPSILONS = EPSILON | {"complex64": EPSILON["float32"], "complex128": EPSILON["float64"]}
# Right results lie within some 20 times the move that rounding the inputs causes, and wrong ones
# beyond 100,000 times. A 16-bit float has too few digits for so wide a margin.
MOVES_ALLOWED, MOVES_ALLOWED_IN_16_BITS = 256, 4
TIPS_ALLOWED = 2  # for each element that rounding the inputs tips over a step
MOST_TIPPED = 0.05  # of the elements; with more, a wrong result could pass
TIED_WITHIN = 4  # units in the last place


def difference(ours: Outputs, theirs: Outputs, *, excuse_ties: bool = False) -> str | None:
    """Where ours differ from theirs, which are the baseline's, if they do."""
    if len(ours.arrays) != len(theirs.arrays):
        return f"in the count of values, {len(ours.arrays)} against {len(theirs.arrays)}"
    for number in range(len(ours.arrays)):
        if where := _difference(ours, theirs, number, excuse_ties):
            return f"in value {number + 1}, {where}" if len(ours.arrays) > 1 else where
    return None


def add_rounding(outputs: Outputs, nudged: list[Outputs], epsilon: float) -> None:
    """`nudged` are results for inputs that were each moved by about `epsilon` of their size."""
    shapes = [array.shape for array in outputs.arrays]
    if any([array.shape for array in result.arrays] != shapes for result in nudged):
        return
    margin = MOVES_ALLOWED if epsilon <= EPSILON["float32"] else MOVES_ALLOWED_IN_16_BITS
    for number, array in enumerate(outputs.arrays):
        moved = [result.arrays[number] for result in nudged]
        rounding = margin * max(_usual_move(other, array) for other in moved)
        own_epsilon = _epsilon(outputs, number)
        tipped = 0
        for other in moved:
            changed = _beyond(other, array, own_epsilon, rounding)
            changed &= ~_may_index_ties(other, array, outputs, own_epsilon)
            tipped = max(tipped, int(changed.sum()))
        outputs.rounding.append(rounding)
        outputs.tipped.append(tipped)


def hangs_on_rounding(outputs: Outputs) -> bool:
    """Whether rounding alone changes so much of an output that no difference proves anything."""
    pairs = zip(outputs.tipped, outputs.arrays, strict=False)
    return any(tipped > MOST_TIPPED * array.size for tipped, array in pairs)


def distance(actual: Array, wanted: Array) -> float:
    """The relative L2 distance or, for labels and indices, the share that differ."""
    if actual.shape != wanted.shape:
        return inf
    if "f" not in (actual.dtype.kind, wanted.dtype.kind):
        return float(np.mean(actual != wanted)) if actual.size else 0
    with np.errstate(all="ignore"):
        wide = actual.astype(np.result_type(actual, float))
        errors = np.where(actual == wanted, 0, wide - wanted)
        size = np.linalg.norm(wanted[np.isfinite(wanted)].astype(errors.dtype))
        return float(np.nan_to_num(np.linalg.norm(errors) / size, nan=inf)) if errors.any() else 0


def _epsilon(outputs: Outputs, number: int) -> float:
    """The epsilon of the coarsest dtype that reached one array."""
    dtypes = [outputs.dtypes[number], *outputs.computed_in]
    return max(EPSILONS.get(dtype, EPSILON["float64"]) for dtype in dtypes)


def _difference(ours: Outputs, theirs: Outputs, number: int, excuse_ties: bool) -> str | None:
    actual, wanted = ours.arrays[number], theirs.arrays[number]
    if actual.shape != wanted.shape:
        return f"in shape, {actual.shape} against {wanted.shape}"
    if np.array_equal(actual, wanted):
        return None
    epsilon = max(_epsilon(ours, number), _epsilon(theirs, number))
    rounding, tipped = (theirs.rounding[number], theirs.tipped[number]) if theirs.tipped else (0, 0)
    wrong = _beyond(actual, wanted, epsilon, rounding)
    if excuse_ties:
        wrong &= ~_may_index_ties(actual, wanted, theirs, epsilon)
    if wrong.sum() <= TIPS_ALLOWED * min(tipped, MOST_TIPPED * wrong.size):
        return None
    if distance(actual, wanted) < max(ours.drift, theirs.drift):
        return None
    first = int(wrong.argmax())
    both = f"{_shown(actual.flat[first])} against {_shown(wanted.flat[first])}"
    if not actual.ndim:
        return f"in value, {both}"
    index = ", ".join(map(str, np.unravel_index(first, actual.shape)))
    return f"in {wrong.sum():,} of {wrong.size:,} elements, first at [{index}], {both}"


def _are_floats(*arrays: Array) -> bool:
    return any(array.dtype.kind in "fc" for array in arrays)


def _beyond(actual: Array, wanted: Array, epsilon: float, rounding: float) -> Array:
    """Which elements differ, as a flat mask.

    Floats may differ in the last half of their digits, as frameworks sum in different orders.
    """
    actual, wanted = actual.reshape(-1), wanted.reshape(-1)
    if not _are_floats(actual, wanted):
        return np.asarray(actual != wanted)
    wide = np.result_type(actual, wanted, np.float64)
    relative = epsilon**0.5
    close = np.empty(actual.size, bool)
    with np.errstate(all="ignore"):
        absolute = relative * _typical_size(wanted) + rounding
        for start in range(0, actual.size, BLOCK):
            block = slice(start, start + BLOCK)
            pair = actual[block].astype(wide), wanted[block].astype(wide)
            close[block] = np.isclose(*pair, relative, absolute, equal_nan=True)
    return ~close


def _sample(values: Array) -> Array:
    """Evenly spaced values. The step is odd, so that it does not follow one column."""
    return values.reshape(-1)[:: max(1, values.size // BLOCK) | 1].astype(complex)


def _typical_size(values: Array) -> float:
    """The median, as one huge value must not excuse all the others."""
    sizes = np.abs(_sample(values))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _usual_move(moved: Array, values: Array) -> float:
    """What nine elements in ten stay within."""
    if not _are_floats(values):
        return 0.0
    with np.errstate(all="ignore"):
        moves = np.abs(_sample(moved) - _sample(values))
    moves = moves[np.isfinite(moves)]
    return float(np.quantile(moves, 0.9)) if moves.size else 0.0


def _may_index_ties(actual: Array, wanted: Array, outputs: Outputs, epsilon: float) -> Array:
    """Where two integers may both be right, as the indices of tied values. It is a flat mask.

    Those values are the ones that they select from an operand, as for an argsort, or the ones
    beside them in another output, as for a topk.
    """
    ties = np.zeros(wanted.size, bool)
    if actual.dtype.kind not in "iu" or wanted.dtype.kind not in "iu":
        return ties
    for operand in outputs.operands:
        for ours, theirs in _selections(operand, np.stack([actual, wanted]).astype(np.intp)):
            ties |= _are_tied(ours, theirs, epsilon).reshape(-1)
    for values in outputs.arrays:
        if values.shape == wanted.shape and values.dtype.kind == "f":
            order = np.argsort(values, axis=None)
            ties_next = _are_tied(values.take(order[:-1]), values.take(order[1:]), epsilon)
            ties[order[:-1][ties_next]] = ties[order[1:][ties_next]] = True
    return ties


def _selections(operand: Array, pair: Array) -> Iterator[Array]:
    """What a stacked pair of index arrays selects from an operand, in each way that fits it."""
    if pair.min(initial=0) < 0:
        return
    highest = pair.max(initial=0)
    if highest < operand.size:
        yield operand.take(pair)
    for axis, length in enumerate(operand.shape):
        # An argmax has dropped the axis, and an argsort or a topk has kept it.
        indices = np.expand_dims(pair, axis + 1) if pair[0].ndim == operand.ndim - 1 else pair
        if indices[0].ndim != operand.ndim or highest >= length:
            continue
        if np.array_equal(np.delete(indices.shape[1:], axis), np.delete(operand.shape, axis)):
            yield np.take_along_axis(operand[None], indices, axis + 1)


def _are_tied(one: Array, other: Array, epsilon: float) -> Array:
    """Which values are equal, but for rounding."""
    wide = np.result_type(one, float)
    tolerance = TIED_WITHIN * epsilon if _are_floats(one) else 0
    tied: Array = np.isclose(one.astype(wide), other.astype(wide), tolerance, 0, equal_nan=True)
    return tied


def _shown(value: np.generic) -> str:
    return f"{value.item():.6g}" if value.dtype.kind in "fc" else str(value)
