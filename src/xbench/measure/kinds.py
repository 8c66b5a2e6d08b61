"""What measuring must know of each kind of work: an operator, an expression or a model."""

from xbench.ops import operator
from xbench.ops.case import Case
from xbench.protocol.work import (
    ExpressionRow,
    ExpressionWork,
    ModelRow,
    ModelWork,
    PythonModel,
    Row,
    Work,
)
from xbench.results.document import Display, Result


def bare_result(group: int, row: Row) -> Result:
    if not isinstance(row, Case):
        return Result(group, row.operator, row.written(), [], display=_display(row))
    definition = operator(row.operator)
    display = Display(**definition.display(row))
    return Result(group, row.operator, definition.written(row), [], row.implied, display=display)


def _display(row: ExpressionRow | ModelRow) -> Display:
    if isinstance(row, ExpressionRow):
        axes = row.lets
        display = Display("expression", "expr", shape="", unit="one run of the code")
        display.bare = ["input", "dtype"]
    else:
        axes = row.axes
        unit = "one training step (forward and backward)" if row.backward else "one forward pass"
        display = Display("model", "model", shape="", unit=unit, neutral={"pass": "forward"})
        display.bare = ["input", "dtype", "pass"]
    display.beside = display.naming = [name for name, _ in axes]
    display.check = "baseline" if row.check else "none"
    return display


def shares_process(work: Work) -> bool:
    """With the other cells of its column. A user's code may change anything in its process."""
    if isinstance(work, ModelWork):
        return not isinstance(work.model.torch_model, PythonModel)
    return isinstance(work, Case)


def needed_bytes(work: Work, on_card: bool) -> int:
    """Beside its tensors, a cell holds copies of them and of its outputs, for the check."""
    if isinstance(work, Case):
        size = operator(work.operator).bytes(work)
    elif isinstance(work, ExpressionWork):
        size = sum(each.spec.bytes for each in work.row.inputs)
    else:  # a model's weights are held twice while it loads, and a third time as gradients
        return work.model.bytes * (3 if work.row.backward else 2)
    return size * (3 if on_card else 5)


def shrinking_options(row: Row, memory: bool) -> str:
    """Advice for a case that takes too long or, with `memory`, too much memory."""
    if isinstance(row, Case):
        return operator(row.operator).shrinking_options(row, memory)
    if isinstance(row, ExpressionRow):
        return "a smaller --input or --setup"
    return "a smaller --batch or --dim, or fewer targets"
