"""Results on disk: one JSON document, with a line for each group so that it can grow."""

import json
import os
import re
from contextlib import suppress
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from xbench.errors import UsageError
from xbench.results.document import FORMAT, VERSION, Document, Result
from xbench.results.upgrade import upgrade

MOST_BYTES = 2 << 30
CHUNK = 4 << 20
TAIL = b"]}\n"
UNFINISHED, FINISHED = b'"complete":false', b'"complete":true '  # same length, to overwrite
NOT_JSON = (ValueError, RecursionError)


def to_json(value: object) -> bytes:
    """A lone surrogate, as in a file name that is not UTF-8, is written as JSON's escape for it."""
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def encode(document: Document) -> bytes:
    head = to_json(replace(document, cases=[])).removesuffix(b"]}")
    lines = [line_of(group, first=not n) for n, group in enumerate(document.groups().values())]
    return b"".join([head, b"\n", *lines, TAIL])


def line_of(group: list[Result], first: bool) -> bytes:
    return (b"" if first else b",") + to_json(group)[1:-1] + b"\n"


def read(path: str | os.PathLike[str]) -> Document:
    try:
        with open(path, "rb") as file:
            return _parsed(_text(_bytes_of(file, path)), path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except MemoryError:
        raise UsageError(f"cannot read {path}: it does not fit in memory") from None


def _bytes_of(file: BinaryIO, path: object) -> bytes:
    """A large file is read whole only if one of its ends names the format."""
    chunks = [file.read(CHUNK)]
    if len(chunks[0]) < CHUNK:
        return chunks[0]
    size = os.fstat(file.fileno()).st_size  # 0 for a pipe
    # A program that sorts the keys puts the name after the cases.
    end = os.pread(file.fileno(), CHUNK, (size - CHUNK) // 4 * 4) if size >= CHUNK else b""
    if f'"{FORMAT}"' not in _text(chunks[0] + end):
        raise _not_results(path)
    while max(size, len(chunks) * CHUNK) <= MOST_BYTES:
        chunks.append(file.read(CHUNK))
        if len(chunks[-1]) < CHUNK:
            return b"".join(chunks)
    raise UsageError(
        f"{path} is over {MOST_BYTES >> 30} GB, the most for results; split the sweep with --shard"
    )


def _not_results(path: object) -> UsageError:
    return UsageError(f"{path} is not a results file. Make one with --save FILE")


def _text(data: bytes) -> str:
    """PowerShell's > writes UTF-16, and a kill may cut the last character."""
    return data.decode(json.detect_encoding(data), errors="replace").strip()


def _parsed(text: str, path: object) -> Document:
    try:
        raw = json.loads(text)
    except NOT_JSON:
        raw = _salvage(text, path)
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise UsageError(f"{path} is JSON, but not xbench's results. Make those with --save")
    if isinstance(raw.get("version"), int) and raw["version"] > VERSION:
        raise UsageError(
            f"{path} has format {raw['version']}, and this xbench reads up to {VERSION}; upgrade it"
        )
    try:
        document = msgspec.convert(raw, Document)
        _check_groups(document)
    except (msgspec.ValidationError, *NOT_JSON) as error:
        raise UsageError(f"{path} is damaged: {error}. Restore it, or run again") from None
    if "revision" not in raw:
        upgrade(document)
    return document


def _check_groups(document: Document) -> None:
    """A group is one case, or one for each value of --versus. A merge by hand may break that."""
    axis = document.method.versus
    for part in document.parts.values():
        _check_groups(part)
    if document.parts:
        return
    for group in document.groups().values():
        seen = set()
        for result in group:
            if (column := result.key if axis else None) in seen:
                case = ", ".join(f"{name} {value}" for name, value in result.params.items())
                raise msgspec.ValidationError(
                    f"group {result.group} has a case too many: {result.operator} with {case}"
                )
            seen.add(column)


def _salvage(text: str, path: object) -> object:
    """What a run that was killed in the middle of a write has left."""
    if not re.match(r'\{\s*"format":\s*"' + FORMAT, text):
        raise _not_results(path)
    head, *lines = text.split("\n")
    if UNFINISHED.decode() in head:
        for whole in (lines, lines[:-1]):
            with suppress(*NOT_JSON):
                return json.loads("".join([head, *whole, TAIL.decode()]))
    raise UsageError(f"{path} is cut off or damaged. Copy it again, or run again")
