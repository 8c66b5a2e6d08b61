"""Short names for targets whose labels, such as several lines of code, are too long for a title."""

from __future__ import annotations

from string import ascii_uppercase

from msgspec.structs import replace
from rich.cells import cell_len

from xbench.results.document import Document

LONGEST = 32


def shortened(document: Document) -> tuple[Document, dict[str, str]]:
    """The document with [A], [B] and so on for such labels, and the label that each stands for."""
    parts = document.parts.values() or [document]
    labels = dict.fromkeys(target.label for part in parts for target in part.targets)
    names = {
        label: f"[{ascii_uppercase[number % 26] * (1 + number // 26)}]"
        for number, label in enumerate(labels)
        if cell_len(label) > LONGEST or "\n" in label
    }
    legend = {name: label for label, name in names.items()}
    for file in document.parts:
        names |= {f"{file} {label}": f"{file} {name}" for name, label in legend.items()}
    return _renamed(document, names) if names else document, legend


def _renamed(document: Document, names: dict[str, str]) -> Document:
    def name(label: str) -> str:
        return names.get(label, label)

    return replace(
        document,
        targets=[replace(target, label=name(target.label)) for target in document.targets],
        listings=[replace(x, model_target=name(x.model_target)) for x in document.listings],
        cases=[
            replace(case, cells=[replace(cell, target=name(cell.target)) for cell in case.cells])
            for case in document.cases
        ],
        parts={file: _renamed(part, names) for file, part in document.parts.items()},
    )
