"""Read a text file however it was saved."""

from __future__ import annotations

import codecs
import sys

from xbench.errors import UsageError

MOST_BYTES = 10_000_000
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str, name: str) -> str:
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MOST_BYTES + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise UsageError(f"{name} is over 10 MB, the most for a text list; split or trim it")
    return decode(data, name)


def decode(data: bytes, name: str) -> str:
    """The text with plain line ends."""
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError:  # an older spreadsheet's
        text = data.decode("cp1252", errors="replace")
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise UsageError(f"{name} is not text. Save it as CSV, or name an ONNX model *.onnx")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:200]
    if start.count(0) > len(start) // 3:  # UTF-16 without its mark
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return "utf-8"
