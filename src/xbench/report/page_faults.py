"""The note on cells that spend much of their time on page faults."""

from msgspec.structs import replace

from xbench.report import words
from xbench.results.document import Cell, Document, RecordedTarget

LARGE_SHARE = 0.25


def note(shares: list[float], targets: list[RecordedTarget]) -> str:
    low, high = words.percent(min(shares)), words.percent(max(shares))
    share = high if low == high else f"{low.removesuffix('%')}-{high}"
    text = f"page faults on fresh memory take {share} of this time, as in a plain program"
    names = {target.backend for target in targets if target.allocator != "keep"}
    if not names:
        return text
    name = names.pop() if len(names) == 1 else "NAME"
    return f"{text}; -b {name}:allocator=keep times without them"


def with_footnote(document: Document) -> Document:
    """With one note, which all such cells share."""
    cells = [cell for _, cell in document.cells() if cell.fault_share >= LARGE_SHARE]
    if not cells:
        return document
    labels = {cell.target for cell in cells}
    targets = [target for target in document.targets if target.label in labels]
    return _with_note(document, note([cell.fault_share for cell in cells], targets))


def _with_note(document: Document, text: str) -> Document:
    def noted(cell: Cell) -> Cell:
        return cell.with_note("time", text) if cell.fault_share >= LARGE_SHARE else cell

    return replace(
        document,
        cases=[replace(result, cells=list(map(noted, result.cells))) for result in document.cases],
        parts={name: _with_note(part, text) for name, part in document.parts.items()},
    )
