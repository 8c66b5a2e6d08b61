"""Read a text file however it was saved."""

from __future__ import annotations

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from math import inf
from string import digits
from typing import BinaryIO

from charset_normalizer import from_bytes

from xbench.errors import UsageError

MOST_BYTES = 10_000_000  # of a file that is read whole
BLOCK = 1 << 20
SAMPLE = 1 << 16  # bytes that tell the encoding of a larger one
# Latin-1 decodes any bytes, so that a name in another code page costs only its spelling.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
MARKS = re.compile(r"\ufeff|\x1b\[[0-9;]*m")  # byte-order marks and ANSI colours


class TextFile:
    """`start` is the text up to just past MOST_BYTES, with plain line ends."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name, self._file = name, file
        data = file.read(MOST_BYTES + 4)  # whole characters of UTF-16 and UTF-32
        self._size = len(data)
        encoding = _encoding(data if len(data) <= MOST_BYTES else data[:SAMPLE])
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        text = self._decoder.decode(data, final=len(data) <= MOST_BYTES)
        self.start = MARKS.sub("", text.rstrip("\0\x1a"))

    def whole(self) -> str:
        if self._size > MOST_BYTES:
            raise UsageError(
                f"{self.name} is over 10 MB, the most for a suite or a list; split or trim it"
            )
        return self.start

    def lines(self, most_bytes: int) -> Iterator[str]:
        """Every line, in flat memory. Of a line that is longer than a block, only the end."""
        too_large = f"{self.name} is over {most_bytes / 1e9:g} GB, the most for a log; trim it"
        if self._size > MOST_BYTES and os.fstat(self._file.fileno()).st_size > most_bytes:
            raise UsageError(too_large)
        *lines, rest = self.start.split("\n")
        yield from lines
        while block := self._file.read(BLOCK):
            self._size += len(block)
            if self._size > most_bytes:  # a pipe has no size to ask for
                raise UsageError(too_large)
            *lines, rest = (rest[-BLOCK:] + self._decoder.decode(block)).split("\n")
            yield from lines
        yield rest


def _encoding(data: bytes) -> str:
    """charset_normalizer ranks candidates as prose. A list is numbers, so the most digits win."""
    found = from_bytes(data, cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    return max(found, key=lambda match: _share_of_digits(str(match))).encoding


def _share_of_digits(text: str) -> float:
    return sum(map(text.count, digits)) / max(len(text), 1)


@contextmanager
def open_text(path: str, name: str) -> Iterator[TextFile]:
    """The path - is standard input."""
    if path == "-" and sys.stdin is None:
        raise UsageError("cannot read standard input: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            yield TextFile(file, name)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
