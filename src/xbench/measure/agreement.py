"""Hold a row's outputs against its baseline's, for the work that has no reference."""

import numpy as np

from xbench.harness.tolerance import difference, distance, hangs_on_rounding
from xbench.measure.cells import WindowCell
from xbench.measure.window import Window
from xbench.ops.case import Case
from xbench.ops.dtypes import EPSILON
from xbench.protocol.outputs import Outputs
from xbench.protocol.work import ExpressionRow
from xbench.runtime.connection import Fault

VIEW = "its result is a view, so it moves no data, while another column makes a copy"
UNCHECKED = "so it is timed unchecked"
BLANK = "its values are all NaN or infinite for these inputs"
LOOSE_DRIFT = 0.1  # where more than this may pass, the distance is shown


def hold_against_baseline(cells: list[WindowCell], window: Window) -> None:
    """If the baseline failed, the next column stands in for it. Of several model files, each is
    judged by its own first column, and only that one is set beside the baseline.
    """
    row = cells[0].row
    if isinstance(row, Case):
        return
    firsts: dict[str, WindowCell] = {}  # the first sound cell of each model
    is_view = {}
    for cell in cells:
        if cell.fault or not cell.outputs_file.exists():
            continue
        outputs = Outputs.load(cell.outputs_file)
        is_view[cell] = outputs.is_view
        baseline = firsts.get(outputs.model_name) or next(iter(firsts.values()), None)
        firsts.setdefault(outputs.model_name, cell)
        if not row.check:
            continue
        if outputs.unchecked or (outputs.is_blank and not baseline):
            cell.notes.append(f"{outputs.unchecked or BLANK}, {UNCHECKED}")
        elif baseline:
            _judge(cell, outputs, baseline, window)
    for cell in cells:
        cell.outputs_file.unlink(missing_ok=True)
        if is_view.get(cell) and not all(is_view.values()):
            cell.notes.append(VIEW)


def _judge(cell: WindowCell, ours: Outputs, baseline: WindowCell, window: Window) -> None:
    theirs = Outputs.load(baseline.outputs_file)
    label = baseline.column.label
    if theirs.unchecked or theirs.is_blank:
        why = BLANK if ours.is_blank else f"{label} has no result to compare with"
        cell.notes.append(f"{why}, {UNCHECKED}")
        return
    mismatch = difference(ours, theirs)
    if mismatch and (names := _given_otherwise(ours, theirs)):
        cell.notes.append(f"{label} was given other values for {names[0]}, {UNCHECKED}")
        return
    if mismatch and isinstance(cell.row, ExpressionRow) and not theirs.rounding:
        window.measure_rounding(baseline)
        theirs = Outputs.load(baseline.outputs_file)
        mismatch = difference(ours, theirs)
    if mismatch and hangs_on_rounding(theirs):
        cell.notes.append(f"rounding alone changes much of the result of {label}, {UNCHECKED}")
        return
    if ours.model_name != theirs.model_name or (ours.drift > LOOSE_DRIFT and not mismatch):
        if how_far := _how_far(ours, theirs):
            cell.notes.append(f"its outputs differ from those of {label} {how_far}")
    elif mismatch and not difference(ours, theirs, excuse_ties=True):
        cell.notes.append(f"it differs from {label} where values are tied, {UNCHECKED}")
    elif mismatch:
        cell.fault = Fault(
            "wrong",
            f"its result differs from that of {label} {mismatch}. Either side may be at fault; "
            "--no-check times it anyway",
        )
    else:
        pairs = dict.fromkeys(zip(ours.dtypes, theirs.dtypes, strict=True))
        cell.notes += [
            f"it gives {a} where {label} gives {b}" for a, b in pairs if a and b and a != b
        ]


def _how_far(ours: Outputs, theirs: Outputs) -> str:
    """Empty if float32's rounding explains it."""
    if [array.shape for array in ours.arrays] != [array.shape for array in theirs.arrays]:
        return "in shape"
    most = max(map(distance, ours.arrays, theirs.arrays))
    if most < EPSILON["float32"] ** 0.5:
        return ""
    return f"by {100 * most:.2g}%" if most < 0.99 else "entirely"


def _given_otherwise(ours: Outputs, theirs: Outputs) -> list[str]:
    """The names that the two codes use, and that hold other values on each side."""

    def alike(a: list[float] | None, b: list[float] | None) -> bool:
        return bool(a and b and len(a) == len(b) and np.allclose(a, b, 0.02, equal_nan=True))

    names = [name for side in (ours, theirs) for name in side.given if name not in side.unused]
    return [name for name in names if not alike(ours.given.get(name), theirs.given.get(name))]
