"""Read a text file however it was saved."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from math import inf
from string import digits

from charset_normalizer import from_bytes

from xbench.errors import UsageError

MOST_BYTES = 10_000_000  # of a file that is read whole
MOST_LOG_BYTES = 2_000_000_000
BLOCK = 1 << 20
SAMPLE = 1 << 16  # bytes that tell the encoding of a larger one
# Latin-1 decodes any bytes, so that a name in another code page costs only its spelling.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
MARKS = re.compile(r"\ufeff|\x1b\[[0-9;]*m")  # byte-order marks and ANSI colours


def text_blocks(path: str, name: str) -> Iterator[str]:
    """With plain line ends. The first holds all of a file of MOST_BYTES. - is standard input."""
    if path == "-" and sys.stdin is None:
        raise UsageError("cannot read standard input: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            data, block = file.read(MOST_BYTES), file.read(BLOCK)
            size, stated = len(data), 0 if path == "-" else os.path.getsize(path)
            raw = codecs.getincrementaldecoder(_encoding(data[:SAMPLE] if block else data))
            decoder = io.IncrementalNewlineDecoder(raw("replace"), translate=True)
            yield MARKS.sub("", decoder.decode(data, final=not block).rstrip("\0\x1a"))
            while block:
                if max(size := size + len(block), stated) > MOST_LOG_BYTES:
                    raise UsageError(
                        f"{name} is over 2 GB, the most for a log (a list may have 10 MB); trim it"
                    )
                yield decoder.decode(block)
                block = file.read(BLOCK)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None


def _encoding(data: bytes) -> str:
    """charset_normalizer ranks candidates as prose. A list is numbers, so the most digits win."""
    found = from_bytes(data, cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False)
    return max(found, key=lambda match: _share_of_digits(str(match))).encoding


def _share_of_digits(text: str) -> float:
    return sum(map(text.count, digits)) / max(len(text), 1)
