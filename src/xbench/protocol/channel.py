"""Messages as lines of JSON on a socket."""

import json
import socket
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any


def encode(message: Any) -> str:
    return json.dumps(_tagged(message))


def decode(line: str | bytes) -> Any:
    return json.loads(line, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    """JSON has neither dataclasses nor tuples."""
    if is_dataclass(value):
        kind = f"{type(value).__module__.removeprefix('xbench.')}:{type(value).__name__}"
        return {"$type": kind} | {x.name: _tagged(getattr(value, x.name)) for x in fields(value)}
    if isinstance(value, tuple):
        return {"$tuple": list(map(_tagged, value))}
    if isinstance(value, dict):
        return {key: _tagged(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_tagged, value))
    return value


def _untagged(value: dict[str, Any]) -> Any:
    if "$type" in value:
        module, _, name = value.pop("$type").partition(":")
        return getattr(import_module(f"xbench.{module}"), name)(**value)
    return tuple(value["$tuple"]) if "$tuple" in value else value


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptors: list[int] = []  # the last file descriptors that came with a message
        self._partial = b""

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        line = encode(message).encode() + b"\n"
        sent = socket.send_fds(self.connection, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.connection.sendall(line[sent:])

    def receive(self) -> Any:
        """Raises EOFError once the other end is gone. It may be called again after a timeout."""
        while not self._partial.endswith(b"\n"):
            try:
                data, descriptors, _, _ = socket.recv_fds(self.connection, 1 << 16, 2)
            except ConnectionError:
                raise EOFError from None
            if not data:
                raise EOFError
            self.descriptors = descriptors or self.descriptors
            self._partial += data
        line, self._partial = self._partial, b""
        return decode(line)
