"""What a worker asks of Linux and glibc. Each function does nothing where they are missing."""

import ctypes
import re
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import SystemRandom

_libc = ctypes.CDLL(None)

PR_SET_PDEATHSIG = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_PERTURB, M_ARENA_MAX = -1, -3, -4, -6, -8
LARGE_BLOCK = 32 << 20  # glibc maps a block of this size afresh, unless the heap has room for it
ALLOCATORS = {
    # glibc raises both thresholds as a program frees large blocks. These are where they end up.
    "settled": {M_MMAP_THRESHOLD: LARGE_BLOCK, M_TRIM_THRESHOLD: 2 * LARGE_BLOCK},
    # One arena, as a thread's own holds 64 MB at most, and maps anything larger afresh each time.
    "keep": {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0, M_ARENA_MAX: 1},
    "system": {},
}
PLUG = 1 << 20  # the size of the blocks that fill holes in the heap
MOST_FRAMES = 32  # that shift the stack; at a few hundred bytes each, they span some pages


def _call(name: str, *arguments: int) -> int | None:
    return int(getattr(_libc, name)(*arguments)) if hasattr(_libc, name) else None


def _address(name: str, size: int) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)((name, _libc))(size))


def die_with_parent(*, enabled: bool = True) -> None:
    """A suspended process cannot notice that its parent died; the kernel can."""
    _call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL if enabled else 0, 0, 0, 0)


def set_allocator(name: str) -> str:
    """Returns the name of the allocator that is then in effect."""
    took_effect = all(_call("mallopt", *option) for option in ALLOCATORS[name].items())
    return name if took_effect else "system"


class _MallInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_uint * 8), ("fordblks", ctypes.c_uint), ("rest", ctypes.c_uint))


def free_heap_bytes() -> int:
    if not hasattr(_libc, "mallinfo"):
        return 0
    return int(ctypes.CFUNCTYPE(_MallInfo)(("mallinfo", _libc))().fordblks)


def heap_end() -> int:
    return _address("sbrk", 0) if hasattr(_libc, "sbrk") else 0


def discard_free_heap() -> None:
    """Room that other work left in the heap would spare a large block its page faults. So this
    gives its pages back, and fills the holes with blocks that are never used.
    """
    _call("malloc_trim", 0)
    end = heap_end()
    while 0 < (plug := _address("malloc", PLUG)) <= end - PLUG:
        pass
    _libc.free(ctypes.c_void_p(plug))


@contextmanager
def scribbled_memory() -> Iterator[None]:
    """Fill new memory with junk, so that an unwritten output cannot hold an old right answer."""
    _call("mallopt", M_PERTURB, 0x9A)
    try:
        yield
    finally:
        _call("mallopt", M_PERTURB, 0)


def shift_heap(size: int) -> None:
    """Move the next block of this size. Addresses decide cache conflicts, and every process that a
    worker forks would otherwise inherit the same luck.
    """
    # A spacer at least as large comes from the same part of the heap. It is never touched.
    size = min(size, 64 << 20)
    _call("malloc", size + SystemRandom().randrange(max(4096, size // 4)))


def on_shifted_stack(work: Callable[[], None]) -> None:
    """The stack's address has slowed a small kernel by a third. Without a random shift, the size
    of the environment would decide it for every round alike.
    """

    def descend(frames: int) -> None:
        if frames:
            list(map(descend, [frames - 1]))  # a direct call takes no C stack since Python 3.11
        else:
            work()

    descend(SystemRandom().randrange(MOST_FRAMES))


def fill_small_bins() -> None:
    """Prevents tcache fragmentation. An aligned allocation splits small chunks off its ends. While
    glibc's tcache has room it keeps them, so a freed tensor cannot coalesce with them and is too
    small to reuse: each of the next seven runs would take new memory.
    """
    for block in [_address("malloc", size) for size in range(24, 200, 16) for _ in range(8)]:
        _libc.free(ctypes.c_void_p(block))


def waited_ns() -> int:
    """The time for which this process's threads were ready to run, but had no core."""
    total = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            total += int(file.read_bytes().split()[1])
    return total


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def kernel_ns() -> float:
    """The CPU time that the kernel has spent on this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_stime * 1e9


class PeakMemory:
    """The most memory that was added since this was made, without the libraries' own code."""

    def __init__(self) -> None:
        _call("malloc_trim", 0)
        self._start: int | None = None
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
            self._start = _kilobytes("VmRSS") - _library_kilobytes()

    def bytes(self) -> int | None:
        if self._start is None:
            return None
        return 1024 * max(0, _kilobytes("VmHWM") - _library_kilobytes() - self._start)


def _kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _library_kilobytes() -> int:
    """Other mapped files count as memory, since they may hold a model's weights."""
    mappings = Path("/proc/self/smaps").read_text(errors="replace")
    return sum(map(int, re.findall(r"\.so[.\d]*\n(?:.*\n)*?Rss: +(\d+)", mappings)))
