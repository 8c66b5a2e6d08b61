"""A worker imports its framework once and runs no op. It forks a fresh process for each round."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from xbench.worker import system, threads
from xbench.worker.protocol import Channel, Message


def serve(descriptor: int) -> None:
    system.die_with_parent()
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    channel = Channel(socket.socket(fileno=descriptor))
    with suppress(EOFError, ConnectionError):
        request = channel.receive()
        backend = _load(channel, request)
        # From here it always listens, so it can end its whole group when xbench is gone.
        system.die_with_parent(False)
        while True:
            request = channel.receive()
            if request["do"] == "fork":
                channel.send({"value": _fork(channel, backend)})
            else:
                channel.send({"value": _end(request["pid"])})
    os.killpg(0, signal.SIGKILL)


def _load(channel: Channel, request: Message) -> Any:
    sys.path += [entry for entry in request["path"] if entry not in sys.path]
    kept = request["settings"].get("allocator", "keep") == "keep" and system.keep_freed_memory()
    try:
        _import_numpy()
        from xbench.worker import adapters, cell  # noqa: F401  (so that no round imports it)

        backend = adapters.load(request["backend"], request["settings"], request["backward"])
    except BaseException as error:
        channel.send(_failure_to_load(error, request["backend"]))
        raise EOFError from None
    gc.collect()
    gc.freeze()
    value = {
        "framework": backend.framework,
        "version": backend.version,
        "honours": backend.honours,
        "python": sys.version.split()[0],
        "numpy": sys.modules["numpy"].__version__,
        "allocator": "keep" if kept else "system",
        "sees_waiting": threads.sees_waiting(),
    }
    channel.send({"value": value})
    return backend


def _import_numpy() -> None:
    """With one BLAS thread, since a pool does not survive a fork. Frameworks keep their own."""
    chosen = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import_module("numpy")
    os.environ["OPENBLAS_NUM_THREADS"] = chosen or os.environ["OMP_NUM_THREADS"]


def _failure_to_load(error: BaseException, source: str) -> Message:
    from xbench.worker.faults import failure

    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return {**failure(error, source), "missing": missing}


def _fork(channel: Channel, backend: Any) -> int:
    line, log = channel.descriptors
    pid = os.fork()
    if pid == 0:
        try:
            system.die_with_parent()
            channel.connection.close()
            os.set_inheritable(line, False)
            for stream in (1, 2):
                os.dup2(log, stream)
            import_module("xbench.worker.cell").serve(Channel(socket.socket(fileno=line)), backend)
        finally:
            os._exit(1)
    os.close(line)
    os.close(log)
    return pid


def _end(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
