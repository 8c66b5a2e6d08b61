"""A worker imports its framework once and runs no op. It starts a fresh process for each round."""

from __future__ import annotations

import faulthandler
import gc
import os
import shutil
import signal
import site
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from xbench.backends import telemetry
from xbench.backends.settings import Settings
from xbench.harness import system
from xbench.harness.users_code import users_files
from xbench.protocol.channel import Channel
from xbench.protocol.messages import End, Fork, Load, Loaded
from xbench.worker import threads
from xbench.worker.faults import failure

if TYPE_CHECKING:  # it needs NumPy, which is imported only once its threads are set
    from xbench.backends.base import Backend

# On macOS a forked child can abort inside Apple's frameworks.
BY_EXEC = os.environ.get("XBENCH_START", "exec" if sys.platform == "darwin" else "fork") == "exec"
_START_VARIABLES = dict(os.environ)  # before any framework changes them


def serve(descriptor: int) -> None:
    system.die_with_parent()
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    channel = Channel(socket.socket(fileno=descriptor))
    load = channel.receive()
    try:
        backend, loaded = _load(load)
    except BaseException as error:
        channel.send(failure(error, load.backend))
        os.killpg(0, signal.SIGKILL)
    running: set[int] = set()
    with suppress(EOFError, ConnectionError):
        channel.send(loaded)
        # From here it always listens, so it can end its whole group when xbench is gone.
        system.die_with_parent(enabled=False)
        while True:
            request = channel.receive()
            if isinstance(request, End):
                running.remove(request.pid)
                channel.send(_kill(request.pid))
                continue
            pid = (
                _exec(request, channel, load) if BY_EXEC else _fork(request, channel, backend, load)
            )
            running.add(pid)
            for passed in channel.descriptors:
                os.close(passed)
            channel.send(pid)
    for pid in running:  # or it could write to the folder meanwhile
        _kill(pid)
    shutil.rmtree(load.run_folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _load(request: Load) -> tuple[type[Backend], Loaded]:
    threads.set_affinity(0, request.cores)  # before a framework counts them, or starts threads
    sys.path[:] = dict.fromkeys([*request.first_path, *sys.path, *request.last_path])
    for folder in request.first_path:
        site.addsitedir(folder)  # for the added packages' .pth files
    settings = Settings(**request.settings)
    allocator = system.set_allocator(settings.allocator)
    telemetry.switch_off()
    _import_numpy()
    from xbench.worker import adapters, session  # noqa: F401  (so that no round imports it)

    backend = adapters.load(request.backend, settings, backward=request.backward)
    gc.collect()
    gc.freeze()
    return backend, Loaded(
        framework=backend.framework,
        version=backend.version,
        python=sys.version.split()[0],
        numpy=sys.modules["numpy"].__version__,
        honours=backend.declared(),
        allocator=allocator,
        sees_waiting=threads.sees_waiting(),
        model_format=backend.model_format(),
        newest_opset=backend.newest_opset,
        files=users_files() if request.backend.endswith(".py") else [],
        starts_by_exec=BY_EXEC,
    )


def _import_numpy() -> None:
    """With one BLAS thread, since a pool does not survive a fork. Frameworks keep their own."""
    chosen = os.environ.get("OPENBLAS_NUM_THREADS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import_module("numpy")
    os.environ["OPENBLAS_NUM_THREADS"] = chosen or os.environ["OMP_NUM_THREADS"]


def _fork(request: Fork, parent: Channel, backend: type[Backend], load: Load) -> int:
    descriptor, log = parent.descriptors
    pid = os.fork()
    if pid == 0:
        try:
            parent.connection.close()
            for stream in (1, 2):
                os.dup2(log, stream)
            _serve_round(descriptor, backend, load, request)
        finally:
            os._exit(1)
    return pid


def _exec(request: Fork, parent: Channel, load: Load) -> int:
    """It returns once the new process has imported the framework, or has failed to."""
    descriptor, log = parent.descriptors
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.set_inheritable(True)
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-s", sys.argv[0], f"{theirs.fileno():05}", "round"],
            _START_VARIABLES,
            file_actions=[(os.POSIX_SPAWN_DUP2, log, stream) for stream in (1, 2)],
        )
        theirs.close()
        with suppress(EOFError, ConnectionError):  # xbench finds that it is gone, and why
            child = Channel(ours)
            child.send([load, request], [descriptor])
            child.receive()
    return pid


def serve_by_exec(descriptor: int) -> None:
    """The main function of a process that `_exec` starts."""
    system.die_with_parent()
    faulthandler.enable()
    with socket.socket(fileno=descriptor) as connection:
        parent = Channel(connection)
        load, request = parent.receive()
        backend, loaded = _load(load)
        parent.send(loaded)
    _serve_round(parent.descriptors[0], backend, load, request)


def _serve_round(descriptor: int, backend: type[Backend], load: Load, request: Fork) -> None:
    from xbench.worker.session import Session

    system.die_with_parent()
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    session = Session(backend, request.settings, threads.Threads(load.cores, load.held_cores))

    def answer_requests() -> None:
        while True:
            channel.send(session.answer(channel.receive()))

    system.on_shifted_stack(answer_requests)


def _kill(pid: int) -> int:
    """Returns the exit code."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
