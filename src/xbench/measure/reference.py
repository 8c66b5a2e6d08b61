"""A fixed workload that no framework touches. Its time tells how fast the machine was."""

from time import perf_counter

import numpy as np

_A, _B = np.ones((2, 32_768), np.float32)


def _work() -> None:
    """Vector arithmetic in cache, and interpreted calls. Changing it breaks old comparisons."""
    for _ in range(20):
        np.multiply(_A, _A, out=_B)
        np.add(_A, _B, out=_B)
    sum(map(abs, range(4000)))


def reference_ms() -> float:
    times = []
    for _ in range(2):  # the first finds the caches cold
        start = perf_counter()
        _work()
        times.append(perf_counter() - start)
    return min(times) * 1000
