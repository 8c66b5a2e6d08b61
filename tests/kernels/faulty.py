"""Elementwise addition in NumPy. With FAULT set, it misbehaves on vectors of 13 elements."""

import ctypes
import mmap
import os
import signal
import time
from pathlib import Path

import numpy as np

from xbench.backends import Backend


def flood():
    while True:
        os.write(1, b"chatter\n" * 100_000)


def hang():
    Path("hanging").write_text(str(os.getpid()))
    time.sleep(600)


def touch_new_pages():
    with mmap.mmap(-1, 1 << 20) as pages:
        pages.write(bytes(1 << 20))


def take_memory():
    hoard = [np.ones(300 << 20, np.uint8)]
    time.sleep(600 * len(hoard))


FAULTS = {
    "greedy": take_memory,
    "new-pages": touch_new_pages,
    "segfault": lambda: ctypes.string_at(0),
    "out-of-memory": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "worker-killed": lambda: os.kill(os.getppid(), signal.SIGKILL) or time.sleep(600),
    "exit": lambda: print("giving up") or os._exit(7),
    "raise": lambda: 1 / 0,
    "flood": flood,
    "hang": hang,
}


class Faulty(Backend):
    framework = "numpy"
    version = os.environ.get("FAULTY_VERSION", "1")

    started = False

    def __init__(self, settings):
        super().__init__(settings)
        if "ONCE" in os.environ and Faulty.started:
            raise RuntimeError("the threads can be set only once")
        Faulty.started = True

    def upload(self, array, spec):
        return array.copy()

    def download(self, tensor, spec):
        return tensor

    def dtype(self, tensor):
        return tensor.dtype.name

    def sync(self, result):
        pass

    def elementwise(self, case):
        fault = FAULTS.get(os.environ.get("FAULT")) if case.size == 13 else None

        def add(x, y):
            if fault:
                fault()
            return np.add(x, y)

        return add
