"""A socket to another process, the file that takes its output, and why it gave no reply."""

import os
import signal
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import IO, Any

from xbench.protocol.channel import Channel
from xbench.protocol.messages import Failure
from xbench.results.document import Status

MOST_OUTPUT = 32 << 20
TICK = 0.1  # seconds; a wait for a reply reads the clock at least this often
PAUSE = 1.0  # so a longer gap between two readings means that xbench was suspended


class Clock:
    """Time that passes while xbench is awake, so that Ctrl-Z uses up no budget or timeout."""

    def __init__(self) -> None:
        self.pauses = 0
        self._awake = 0.0
        self._last = monotonic()

    def now(self) -> float:
        now = monotonic()
        gap = now - self._last
        self._last = now
        if gap > PAUSE:
            self.pauses += 1
        else:
            self._awake += gap
        return self._awake


@dataclass(eq=False)
class Fault(Exception):
    """A request got no reply of its type."""

    status: Status
    note: str
    trace: str | None = None  # the rest are as in a Failure
    missing: str | None = None
    is_misuse: bool = False

    def __str__(self) -> str:
        return self.note


class Connection:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        ours, self.theirs = socket.socketpair()
        ours.settimeout(TICK)
        self._channel = Channel(ours)
        self.log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self.awaiting_reply = False

    def send(self, request: object, descriptors: Sequence[int] = ()) -> None:
        self.awaiting_reply = True
        with suppress(ConnectionError):  # receive() finds that it is gone, and why
            self._channel.send(request, descriptors)

    def receive(self, timeout: float, on_wait: Callable[[float], None] = lambda _: None) -> Any:
        """Raises Fault, or EOFError if the other process is gone."""
        start = self._clock.now()
        while True:
            with suppress(TimeoutError):
                reply = self._channel.receive()
                self.awaiting_reply = False
            waited = self._clock.now() - start
            if os.fstat(self.log.fileno()).st_size > MOST_OUTPUT:
                raise Fault("failed", f"the worker printed over 32 MB{self._last_words()}")
            if not self.awaiting_reply:
                if isinstance(reply, Failure):
                    raise Fault(**vars(reply))
                return reply
            if waited > timeout:
                raise Fault(
                    "timeout", f"no answer in {timeout:g} s; raise --timeout, or shrink the case"
                )
            on_wait(waited)

    def _last_words(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        tail = os.pread(self.log.fileno(), 8192, max(0, size - 8192)).decode(errors="replace")
        lines = tail.partition("Fatal Python error")[0].strip().splitlines()
        return f"; its last output: {lines[-1].strip()[-200:]}" if lines else ""

    def death(self, code: int | None) -> Fault:
        if code == -signal.SIGKILL:
            cause = "was killed, most likely for lack of memory; shrink the case"
        elif code is not None and code < 0:
            cause = f"crashed ({signal.strsignal(-code)})"
        else:
            cause = "ended unexpectedly" + ("" if code is None else f" with exit code {code}")
        return Fault("failed", f"the worker {cause}{self._last_words()}")

    def close(self) -> None:
        for part in (self._channel.connection, self.theirs, self.log):
            part.close()
