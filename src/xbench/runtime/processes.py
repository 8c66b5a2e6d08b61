"""The xbench side of a worker, and of the fresh processes that it forks."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from xbench.protocol.messages import End, Fork, Load, Loaded, Reply, WorkerRequest
from xbench.runtime import machine
from xbench.runtime.connection import Clock, Connection, Fault

BOOT = Path(__file__).parents[1] / "worker" / "boot.py"
LOAD_TIMEOUT = 300  # seconds; a first import from a network disk is slow
# A process is stopped once it holds this many times the memory that is still free.
GREED, HARMLESS_BYTES = 2, 1 << 30
QUERY_PERSONALITY, ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000


class Worker:
    """Holds one target's framework. It is started again if it dies."""

    def __init__(self, python: str, variables: dict[str, str], load: Load, clock: Clock) -> None:
        self._python, self._variables, self._load, self._clock = python, variables, load, clock
        self._start()

    def _start(self) -> None:
        self._connection = connection = Connection(self._clock)
        self._loaded: Loaded | None = None
        descriptor = connection.theirs.fileno()
        try:
            with _fixed_addresses() as self.has_fixed_addresses:
                self._process = subprocess.Popen(
                    # Padded, as the length of the arguments moves the stack.
                    [self._python, "-s", str(BOOT), f"{descriptor:05}"],
                    env=self._variables,
                    stdin=subprocess.DEVNULL,
                    stdout=connection.log,
                    stderr=subprocess.STDOUT,
                    pass_fds=[descriptor],
                    start_new_session=True,  # out of reach of the terminal's Ctrl-C and Ctrl-Z
                )
        except OSError as error:
            connection.close()
            raise Fault("failed", f"{self._python} does not start: {error.strerror}") from None
        connection.theirs.close()
        connection.send(self._load)

    def loaded(self) -> Loaded:
        """Waits for the import, so start every worker before asking any."""
        if self._loaded is None:
            self._loaded = self._receive()
        return self._loaded

    def fork(self, settings: dict[str, Any], timeout: float = LOAD_TIMEOUT) -> Process:
        if self._process.poll() is not None:
            self._kill()
            self._connection.close()
            self._start()
        self.loaded()
        connection = Connection(self._clock)
        try:
            pid = self._ask(Fork(settings), [connection.theirs.fileno(), connection.log.fileno()])
        except BaseException:
            connection.close()
            raise
        connection.theirs.close()
        return Process(pid, connection, timeout, self._end)

    def _end(self, pid: int) -> int | None:
        # After Ctrl-C a reply may still be under way; closing the worker then ends them all.
        if self._process.poll() is None and not self._connection.awaiting_reply:
            with suppress(Fault):
                return self._ask(End(pid))
        return None

    def _ask(self, request: WorkerRequest[int], descriptors: Sequence[int] = ()) -> int:
        self._connection.send(request, descriptors)
        return int(self._receive())

    def _receive(self) -> Any:
        try:
            return self._connection.receive(LOAD_TIMEOUT)
        except EOFError:
            self._kill()
            raise self._connection.death(self._process.returncode) from None

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        self._kill()
        self._connection.close()


class Process:
    """A fresh process. It is suspended except while it answers, as an idle thread pool spins."""

    def __init__(
        self, pid: int, connection: Connection, timeout: float, end: Callable[[int], int | None]
    ) -> None:
        self.pid = pid
        self.alive = True
        self._connection, self._timeout, self._end = connection, timeout, end

    def ask(
        self, request: WorkerRequest[Reply], on_wait: Callable[[float], None] = lambda _: None
    ) -> Reply:
        """Raises Fault. A process that gave no reply at all is killed at once."""

        def watch(waited: float) -> None:
            self._require_room()
            on_wait(waited)

        self._connection.send(request)
        self._signal(signal.SIGCONT)
        try:
            reply: Reply = self._connection.receive(self._timeout, watch)
        except EOFError:
            self.alive = False
            raise self._connection.death(self._end(self.pid)) from None
        finally:
            if self._connection.awaiting_reply:
                self._kill()
            else:
                self._signal(signal.SIGSTOP)
        return reply

    def _require_room(self) -> None:
        """A framework's own workspace can be far larger than the case's tensors."""
        with suppress(psutil.Error):
            taken = psutil.Process(self.pid).memory_info().rss
            if taken > HARMLESS_BYTES and taken > GREED * (free := machine.free_memory()):
                raise Fault(
                    "unsupported",
                    f"the worker was stopped when it had taken {taken / 1e9:.1f} GB of memory, "
                    f"and left {free / 1e9:.1f} GB free; shrink the case",
                )

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def _kill(self) -> None:
        if self.alive:
            self.alive = False
            if self._connection.awaiting_reply:  # it may be waiting for a compiler that hangs
                with suppress(psutil.Error):
                    for child in psutil.Process(self.pid).children(recursive=True):
                        child.kill()
            self._end(self.pid)

    def close(self) -> None:
        self._kill()
        self._connection.close()


@contextmanager
def _fixed_addresses() -> Iterator[bool]:
    """Turns off address randomisation for the programs started meanwhile. Yields whether it could.

    Where a library is loaded decides conflicts in the caches and the branch predictor, by up to 3%
    for a small case. Every round inherits that from its worker, so no interval would show it.
    """
    personality = getattr(ctypes.CDLL(None), "personality", lambda _: -1)
    usual = personality(QUERY_PERSONALITY)
    allowed = usual != -1 and personality(usual | ADDR_NO_RANDOMIZE) != -1
    try:
        yield allowed
    finally:
        if allowed:
            personality(usual)
