"""Hold a row's cells against its baseline, where their workers have saved outputs for that."""

from xbench.measure.cells import Context, WindowCell
from xbench.runtime.connection import Fault
from xbench.workloads.outputs import Outputs, held_against

VIEW = "its result is a view, so it moves no data, while another column makes a copy"


def hold_against_baseline(row: list[WindowCell], context: Context) -> None:
    """If the baseline failed, the next column stands in for it. Of several model files, each is
    judged by its own first column, and only that one is set beside the baseline.
    """
    firsts: dict[str, tuple[Outputs, str]] = {}
    is_view = {}
    for cell in row:
        path = context.outputs_file(cell)
        if cell.fault is None and path.exists():
            outputs = Outputs.load(path)
            is_view[cell] = outputs.is_view
            if baseline := firsts.get(outputs.source) or next(iter(firsts.values()), None):
                wrong, cell.notes = held_against(outputs, *baseline)
                cell.fault = Fault("wrong", wrong) if wrong else None
            firsts.setdefault(outputs.source, (outputs, cell.live.target.label))
        path.unlink(missing_ok=True)
    if not all(is_view.values()):
        for cell in filter(is_view.get, is_view):
            cell.notes.append(VIEW)
