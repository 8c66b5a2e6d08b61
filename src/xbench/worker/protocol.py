"""Requests and replies, as lines of JSON on a socket of their own.

A request is {"do": name, ...}. A reply is {"value": ...} or {"status", "note", "trace"}.
Only one message is under way at a time, and tensors never cross.
"""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptors: list[int] = []  # those that came with the last message
        self._partial = b""

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        line = json.dumps(message).encode() + b"\n"
        sent = socket.send_fds(self.connection, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.connection.sendall(line[sent:])

    def receive(self) -> Message:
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
        message: Message = json.loads(self._partial)
        self._partial = b""
        return message
