"""Tell an ONNX model from any other file without reading it whole, or importing onnx."""

from __future__ import annotations

import os
from typing import BinaryIO

from xbench.errors import UsageError

MOST_BYTES = 2**31  # protobuf's own limit
MOST_FIELDS = 100_000
NUMBER, BYTES = 0, 2  # protobuf's wire types
GRAPH = 7  # the field of a ModelProto


def check_outline(path: str) -> None:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > MOST_BYTES:
            raise UsageError(
                f"{path} is over 2 GB, which no ONNX model is. Larger weights go in external files"
            )
        if not _has_graph(file, size):
            raise UsageError(f"{path} is not a valid ONNX model; export it again")


def _has_graph(file: BinaryIO, size: int) -> bool:
    """Whether the file is a row of protobuf fields that ends where it does, with a graph."""
    found = False
    for _ in range(MOST_FIELDS):
        if file.tell() >= size:
            break
        field, wire_type = divmod(_varint(file), 8)
        if field == 0 or wire_type not in (NUMBER, BYTES):
            return False
        number = _varint(file)
        if wire_type == BYTES:
            file.seek(min(number, size), os.SEEK_CUR)
            found |= field == GRAPH
    return found and file.tell() == size


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        [byte] = file.read(1) or b"\0"
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number
