"""How fast this device can compute and move data at best, from a matrix product and a copy."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

import numpy as np

from xbench.backends.base import Backend, Tensor
from xbench.ops.case import Spec
from xbench.protocol.messages import DeviceLimits

CACHED_BYTES = 128 << 10  # with its copy, this fits any core's second-level cache

Job = Callable[[], object]


def measure(backend: Backend, cache_bytes: int) -> DeviceLimits | None:
    if backend.settings.gpu is None:
        return _cpu(backend.settings.threads, cache_bytes)
    return _gpu(backend, cache_bytes)


def _best_rate(amount: float, work: Job) -> float:
    """Billions a second, in the fastest try: noise only ever slows a limit down."""
    times: list[float] = []
    while len(times) < 4 or sum(times) < 0.25:
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return amount / min(times) / 1e9


def _cpu(threads: int, cache_bytes: int) -> DeviceLimits:
    def on_every_thread(amount: float, new_job: Callable[[], Job]) -> float:
        jobs = [new_job() for _ in range(threads)]
        with ThreadPoolExecutor(threads) as pool:  # NumPy releases the interpreter's lock
            return _best_rate(amount * threads, lambda: list(pool.map(lambda job: job(), jobs)))

    def product(dtype: str) -> Job:
        a, b, out = (np.ones((768, 768), dtype) for _ in range(3))
        return partial(np.matmul, a, b, out=out)

    def copy(size: int) -> Job:
        return partial(np.copyto, np.ones(size, np.uint8), np.ones(size, np.uint8))

    bytes_each = max(2 * cache_bytes // threads, 32 << 20)
    cached_copy = copy(CACHED_BYTES)
    gflops = {
        dtype: on_every_thread(2 * 768**3, partial(product, dtype))
        for dtype in ("float32", "float64")
    }
    memory_gbps = on_every_thread(2 * bytes_each, partial(copy, bytes_each))
    # Calls this short would queue for the interpreter's lock, so one thread stands for all.
    one_thread_gbps = _best_rate(200 * CACHED_BYTES, lambda: [cached_copy() for _ in range(100)])
    return DeviceLimits(gflops, memory_gbps, threads * one_thread_gbps, cache_bytes)


def _gpu(backend: Backend, cache_bytes: int) -> DeviceLimits | None:
    matmul = getattr(backend.names("float32").get("xp"), "matmul", None)
    if matmul is None:
        return None

    def square(side: int, dtype: str) -> Tensor:
        return backend.upload(np.full((side, side), 0.01, dtype), Spec("x", (side, side), dtype))

    def gflops(dtype: str) -> float:
        x = square(8192, dtype)
        return _best_rate(2 * 8192**3, lambda: backend.sync(matmul(x, x)))

    large = square(12288, "float32")
    return DeviceLimits(
        gflops={dtype: gflops(dtype) for dtype in ("float32", "float16")},
        memory_gbps=_best_rate(8 * 12288**2, lambda: backend.sync(-large)),
        cache_gbps=None,
        cache_bytes=cache_bytes,
    )
