"""Other programs that compete for the cores."""

import multiprocessing
import random
import time
from contextlib import contextmanager


def bursts():
    """It spins and sleeps in turn, each for 0.1 to 1.5 s."""
    draw = random.Random(0).uniform
    while True:
        until = time.monotonic() + draw(0.1, 1.5)
        while time.monotonic() < until:
            pass
        time.sleep(draw(0.1, 1.5))


def spin():
    while True:
        pass


@contextmanager
def beside(program):
    process = multiprocessing.get_context("spawn").Process(target=program, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
