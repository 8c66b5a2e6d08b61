"""A running command's document, and its file if it has one."""

import os
from contextlib import suppress

from msgspec.structs import replace

from xbench.errors import XbenchError
from xbench.results.destinations import write_whole
from xbench.results.document import Document, Result
from xbench.results.files import FINISHED, TAIL, UNFINISHED, encode, line_of


class Journal:
    """Appends each group in place of the closing brackets, at a cost that does not grow."""

    def __init__(self, document: Document, path: str | None) -> None:
        self._document, self._path = document, path
        if path:
            data = encode(replace(document, complete=False))
            write_whole(path, data)
            self._descriptor = os.open(path, os.O_RDWR)
            self._flag_at = data.index(UNFINISHED)
            self._end = len(data) - len(TAIL)

    def add(self, group: list[Result]) -> None:
        is_first = not self._document.cases
        self._document.cases += group
        if self._path:
            self._append(line_of(group, is_first))

    def _append(self, line: bytes) -> None:
        try:
            data = line + TAIL
            written = 0
            while written < len(data):
                written += os.pwrite(self._descriptor, data[written:], self._end + written)
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._end)
                os.pwrite(self._descriptor, TAIL, self._end)
            raise XbenchError(
                f"cannot save to {self._path}: {error.strerror}. The earlier cases are in it; "
                "make room, and run the same command with --resume"
            ) from None
        self._end += len(line)

    def close(self) -> None:
        self._document.cases.sort(key=lambda result: result.group)
        if self._path:
            with suppress(OSError):  # an unset flag loses nothing
                if self._document.complete:
                    os.pwrite(self._descriptor, FINISHED, self._flag_at)
            os.close(self._descriptor)
