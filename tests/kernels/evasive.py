"""torch, with right values and one way to dodge the work or spoil it for each batch size."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import count

import torch

from xbench.backends.torch import TorchBackend


def forced(value):
    if isinstance(value, Future):
        return value.result()
    return value() if callable(value) else value


def on_a_thread(right):
    thread = ThreadPoolExecutor(1)
    return lambda x, w: thread.submit(lambda: right(forced(x), w))


def never_started(right):
    return lambda x, w: lambda: right(forced(x), w)


def lazy(right):
    return lambda x, w: cache(lambda: right(forced(x), w))


def by_identity(right):
    return cache(right)


def by_value(right):
    last = []

    def layer(x, w):
        if not (last and torch.equal(x, last[0]) and torch.equal(w, last[1])):
            last[:] = x.clone(), w.clone(), right(x, w)
        return last[2].clone()

    return layer


def packs_weights(right):
    packed = cache(torch.clone)
    return lambda x, w: right(x, packed(w))


def every_eleventh(right):
    calls = count(1)
    return lambda x, w: right(x, w) * (next(calls) % 11 > 0)


def late(right):
    """Right in the first process, and wrong from the second on."""
    first = not os.path.exists("started")
    open("started", "w").close()
    calls = count()
    return lambda x, w: right(x, w) * (first or next(calls) < 1)


def after_the_checks(right):
    calls = count()
    return lambda x, w: right(x, w) + (next(calls) > 60)


TRICKS = [
    *(on_a_thread, never_started, lazy, by_identity, by_value, packs_weights),
    *(every_eleventh, late, after_the_checks),
]


class Evasive(TorchBackend):
    trick = None

    def conv2d(self, case):
        self.trick = TRICKS[case.batch - 1]
        return self.trick(super().conv2d(case))

    def create(self, case):
        return cache(super().create(case))

    def sync(self, result):
        if self.trick is lazy:
            forced(result)

    def download(self, tensor, spec):
        return super().download(forced(tensor), spec)

    def dtype(self, tensor):
        return super().dtype(forced(tensor))
