"""How long xbench itself takes, and how it scales."""

import subprocess
import sys
import time
from contextlib import suppress
from statistics import median

import psutil
from cases import XBENCH, Row, wall


def _in_turns(first, second, repeats):
    pairs = [(first(), second()) for _ in range(repeats)]
    return median(a / b for a, b in pairs), *map(median, zip(*pairs, strict=True))


def help_text(raw):
    ratio, ours, theirs = raw["help"] = _in_turns(
        lambda: wall(XBENCH, "--help"), lambda: wall(sys.executable, "-c", "import click, rich"), 30
    )
    measured = f"{ratio:.2f}× ({ours * 1000:.0f} ms, {theirs * 1000:.0f} ms)"
    yield Row("`xbench --help`, over importing click and rich", "≤ 2×", measured, ratio <= 2)


def suites(raw):
    for name, most in (("quick", 60), ("resnet-50", 43)):
        seconds = raw[name] = [wall(XBENCH, "run", name, "--device", "cpu") for _ in range(3)]
        measured = f"{median(seconds):.0f} s ({min(seconds):.0f}-{max(seconds):.0f} s)"
        yield Row(f"Wall time of `run {name}`", f"≤ {most} s", measured, median(seconds) <= most)


def _sweep(count):
    """Its seconds, and the largest size in MB that its long-lived worker reached."""
    command = [XBENCH, "elementwise", "--op", "add", "--size", f"1..{count}", "-b", "torch"]
    start, sizes = time.monotonic(), [0]
    with psutil.Popen(
        [*command, "--max-time", "1ms"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes += [worker.memory_info().rss / 1e6 for worker in process.children()]
            time.sleep(0.2)
    assert process.returncode == 0
    return time.monotonic() - start, max(sizes)


def scaling(raw):
    before, many, after = raw["scaling"] = [_sweep(count) for count in (100, 1000, 100)]
    ratio = many[0] / ((before[0] + after[0]) / 2)
    yield Row("Wall time of 1,000 cases, over 100", "≤ 11×", f"{ratio:.1f}×", ratio <= 11)
    measured, flat = f"{many[1]:.0f} MB, {before[1]:.0f} MB", many[1] < 1.02 * before[1]
    yield Row("The worker's memory after 1,000 cases and after 100", "flat", measured, flat)
