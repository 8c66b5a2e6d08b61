"""The xbench side of a worker, and of the fresh processes that it forks."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from xbench.measure.addresses import fixed_addresses
from xbench.measure.clock import TICK, Clock
from xbench.results.document import Status
from xbench.worker.protocol import Channel, Message

BOOT = Path(__file__).parent.parent / "worker" / "boot.py"
MOST_OUTPUT = 32 << 20
LOAD_TIMEOUT = 300  # seconds; a first import from a network disk is slow


class Fault(Exception):
    """A request got no value."""

    def __init__(
        self, status: Status, note: str, trace: str | None = None, missing: str | None = None
    ) -> None:
        super().__init__(note)
        self.status, self.note, self.trace, self.missing = status, note, trace, missing


class Line:
    """A socket to a process, and the file that takes its output."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        ours, self.theirs = socket.socketpair()
        ours.settimeout(TICK)
        self.channel = Channel(ours)
        self.log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        with suppress(ConnectionError):  # receive() finds that it is gone, and why
            self.channel.send(message, descriptors)

    def receive(self, timeout: float, on_wait: Callable[[float], None] | None = None) -> Any:
        start = self.clock.now()
        while True:
            reply = None
            with suppress(TimeoutError):
                reply = self.channel.receive()
            waited = self.clock.now() - start
            if os.fstat(self.log.fileno()).st_size > MOST_OUTPUT:
                raise Fault("failed", f"the worker printed over 32 MB{self.last_words()}")
            if reply is not None:
                if "value" not in reply:
                    raise Fault(**reply)
                return reply["value"]
            if waited > timeout:
                raise Fault(
                    "timeout", f"no answer in {timeout:g} s; raise --timeout, or shrink the case"
                )
            if on_wait:
                on_wait(waited)

    def last_words(self) -> str:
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
        return Fault("failed", f"the worker {cause}{self.last_words()}")

    def close(self) -> None:
        for part in (self.channel.connection, self.theirs, self.log):
            part.close()


class Worker:
    """Holds one target's framework. It is started again if it dies."""

    def __init__(self, python: str, env: dict[str, str], load: Message, clock: Clock) -> None:
        self._python, self._env, self._load, self.clock = python, env, load, clock
        self._start()

    def _start(self) -> None:
        self._line = Line(self.clock)
        self._facts: Message | None = None
        descriptor = self._line.theirs.fileno()
        try:
            with fixed_addresses() as self.has_fixed_addresses:
                self._process = subprocess.Popen(
                    # Padded, as the length of the arguments moves the stack.
                    [self._python, "-s", str(BOOT), f"{descriptor:05}"],
                    env=self._env,
                    stdin=subprocess.DEVNULL,
                    stdout=self._line.log,
                    stderr=subprocess.STDOUT,
                    pass_fds=[descriptor],
                    start_new_session=True,  # out of reach of the terminal's Ctrl-C and Ctrl-Z
                )
        except OSError as error:
            self._line.close()
            raise Fault("failed", f"{self._python} does not start: {error.strerror}") from None
        self._line.theirs.close()
        self._line.send(self._load)

    def facts(self) -> Message:
        """Its versions. Waits for the import, so start every worker before asking any."""
        if self._facts is None:
            self._facts = self._receive()
        return self._facts

    def _receive(self) -> Any:
        try:
            return self._line.receive(LOAD_TIMEOUT)
        except EOFError:
            self._kill()
            raise self._line.death(self._process.returncode) from None

    def ask(self, message: Message, descriptors: Sequence[int] = ()) -> Any:
        self._line.send(message, descriptors)
        return self._receive()

    def fork(self, settings: dict[str, Any], timeout: float) -> Process:
        if self._process.poll() is not None:
            self.close()
            self._start()
        self.facts()
        line = Line(self.clock)
        try:
            pid = self.ask({"do": "fork"}, [line.theirs.fileno(), line.log.fileno()])
        except BaseException:
            line.close()
            raise
        line.theirs.close()
        return Process(self, pid, line, settings, timeout)

    def reap(self, pid: int) -> int | None:
        """Ends a forked process, and returns its exit code."""
        if self._process.poll() is not None:
            return None
        try:
            return int(self.ask({"do": "end", "pid": pid}))
        except Fault:
            return None

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        self._kill()
        self._line.close()


class Process:
    """One cell's process for one round. It is suspended except while it answers."""

    def __init__(
        self, worker: Worker, pid: int, line: Line, settings: dict[str, Any], timeout: float
    ) -> None:
        self.pid = pid
        self.on_wait: Callable[[float], None] | None = None
        self._worker, self._line, self._timeout = worker, line, timeout
        self._unsent: dict[str, Any] | None = settings
        self._ended = False

    def ask(self, do: str, **arguments: Any) -> Any:
        if self._unsent is not None:
            settings, self._unsent = self._unsent, None
            self.ask("configure", settings=settings)
        self._line.send({"do": do, **arguments})
        self._signal(signal.SIGCONT)
        try:
            value = self._line.receive(self._timeout, self.on_wait)
        except EOFError:
            self._ended = True
            raise self._line.death(self._worker.reap(self.pid)) from None
        self._signal(signal.SIGSTOP)  # an idle thread pool spins, and would slow the others
        return value

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def __enter__(self) -> Process:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After Ctrl-C the worker may be in the middle of a reply; its whole group is killed.
        if not self._ended and (kind is None or issubclass(kind, Exception)):
            self._worker.reap(self.pid)
        self._ended = True
        self._line.close()
