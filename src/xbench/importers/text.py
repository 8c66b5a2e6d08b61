"""Read a text file however it was saved."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext

from charset_normalizer import from_bytes

from xbench.errors import UsageError

MOST_BYTES = 10_000_000  # of a file that is read whole
BLOCK = 1 << 20
# Latin-1 decodes any bytes, so that a name in another code page costs only its spelling.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
MARKS = re.compile(r"\ufeff|\x1b\[[0-9;]*m")  # byte-order marks and ANSI colours


def text_blocks(path: str, name: str) -> Iterator[str]:
    """The text, with plain line ends. A file of up to MOST_BYTES is one block. - is stdin."""
    if path == "-" and sys.stdin is None:
        raise UsageError("cannot read standard input: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            first = file.read(MOST_BYTES)
            block = file.read(BLOCK)
            guess = from_bytes(first, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
            characters = codecs.getincrementaldecoder(guess.encoding if guess else "utf_8")
            decoder = io.IncrementalNewlineDecoder(characters("replace"), translate=True)
            yield MARKS.sub("", decoder.decode(first, final=not block).rstrip("\0\x1a"))
            while block:
                yield decoder.decode(block)
                block = file.read(BLOCK)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
