"""Two runs at once would spoil each other's samples, so they take turns, a window at a time."""

import fcntl
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from zlib import crc32

from xbench.runtime import machine

# Not the user's own temporary folder: the other run may be another user's.
FOLDER = "/tmp"
# A run that is suspended in mid-window keeps its turn, so nobody waits for ever.
LONGEST_WAIT = 60.0
# Each card has a place in the file beyond those of the cores, chosen by its id.
FIRST_CARD, CARD_PLACES = 1 << 20, 1 << 24


class CoreLock:
    """Locks go by core and by card, so that runs on different ones do not wait for each other."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        """`notice` may get the same text many times, and should show it once."""
        self._cores = machine.cores()
        self._notice = notice
        self.overlapped = False  # the last turn was taken without the lock

    @contextmanager
    def turn(self, cards: Iterable[str] = (), cores: bool = True) -> Iterator[None]:
        places = {FIRST_CARD + crc32(uuid.encode()) % CARD_PLACES for uuid in cards}
        if cores:
            places.update(self._cores)
        descriptor = _open(os.path.join(os.environ.get("XBENCH_LOCK_DIR", FOLDER), "xbench.lock"))
        try:
            if descriptor is not None:
                self._wait(descriptor, sorted(places))
            yield
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _wait(self, descriptor: int, places: list[int]) -> None:
        # Place n has two bytes: 2n is its queue, and 2n + 1 its lock. Whoever holds the queue is
        # next, so neither run starves.
        queues = [2 * place for place in places]
        locks = [2 * place + 1 for place in places]
        deadline = time.monotonic() + (0 if self.overlapped else LONGEST_WAIT)
        for byte in queues + locks:
            while not _lock(descriptor, byte):
                self._notice("Another xbench is running on this hardware; taking turns with it.")
                if time.monotonic() > deadline:
                    self.overlapped = True
                    self._notice("The other xbench keeps its turn; going on beside it.")
                    return
                time.sleep(0.05)
        for byte in queues:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)
        self.overlapped = False


def _open(path: str) -> int | None:
    # In a shared folder, O_CREAT is refused on another user's file even if it is writable.
    # So open it, else create it, else open the one that another run has just created.
    for flags in (0, os.O_CREAT | os.O_EXCL, 0):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | flags)
            if flags:
                os.fchmod(descriptor, 0o666)
            return descriptor
    return None


def _lock(descriptor: int, byte: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # a file system without locks
        pass
    return True
