"""A running command's document, and its file if it has one."""

from __future__ import annotations

from xbench.results import files
from xbench.results.document import Document, Result


class Journal:
    def __init__(self, document: Document, path: str | None) -> None:
        self._document = document
        self._saver = files.Saver(path, document) if path else None

    def add(self, group: list[Result]) -> None:
        self._document.cases += group
        if self._saver:
            self._saver.append(group)

    def close(self) -> None:
        self._document.cases.sort(key=lambda result: result.group)
        if self._saver:
            self._saver.close(self._document.complete)
