"""What this machine is, and how much of it this process may use."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from xbench.results.document import Machine
from xbench.runtime import cards

DEVICES = Path("/sys/devices")
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
ASSUMED_CACHE = 32 << 20
LARGEST_GPU_CACHE = 128 << 20


def describe() -> Machine:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return Machine(_cpu_name(), len(cores()), system, list(gpus()))


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text().strip()
    except (OSError, ValueError):
        return ""


def _output(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=20
        ).strip()
    return ""


def _cpu_name() -> str:
    if named := re.search(r"(?m)^model name\s*:\s*(.+)", _read("/proc/cpuinfo")):
        return " ".join(re.sub(r"\((R|TM)\)", "", named[1]).split())
    # An Arm kernel gives only part numbers, which lscpu can name.
    if names := re.findall(r"(?m)^\s*Model name:\s*(\w.*)", _output("env", "LC_ALL=C", "lscpu")):
        return ", ".join(dict.fromkeys(names))
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


@cache
def gpus() -> tuple[str, ...]:
    return tuple(cards.names())


def may_have_gpu() -> bool:
    return bool(gpus()) or os.path.exists("/dev/nvidiactl")


def cores() -> list[int]:
    """The numbers of the logical CPUs that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class Cpu(NamedTuple):
    """A logical CPU. Where the system shows no topology, each is a core, and all are alike."""

    number: int
    siblings: str  # the list of its physical core's CPUs, which identifies that core
    socket: str
    capacity: float  # its speed, in any unit


def cpus() -> list[Cpu]:
    """The CPUs that this process may use, with what Linux shows of their cores and sockets."""
    # On Intel's hybrid processors, many kernels give all cores the same capacity.
    performance = _cpu_list(_read(DEVICES / "cpu_core/cpus"))
    if sys.platform == "darwin":  # macOS tells only how many there are, and places threads itself
        performance = set(range(int(_output("sysctl", "-n", "hw.perflevel0.physicalcpu") or 0)))
    usable = []
    for number in cores():
        folder = DEVICES / f"system/cpu/cpu{number}"
        siblings = _read(folder / "topology/thread_siblings_list")
        socket = _read(folder / "topology/physical_package_id")
        if performance:
            capacity = 1.0 if number in performance else 0.0
        else:
            capacity = float(_read(folder / "cpu_capacity") or 1)
        usable.append(Cpu(number, siblings, socket, capacity))
    return usable


def _cpu_list(text: str) -> set[int]:
    """From the kernel's notation, such as 0-3,8."""
    numbers: set[int] = set()
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", text):
        numbers.update(range(int(first), int(last or first) + 1))
    return numbers


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and each one above it, in cgroup v1 or v2. Any may set a limit."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            inner = Path(path.lstrip("/"))
            root = CGROUPS / controller if controllers else CGROUPS
            yield from (root / part for part in (inner, *inner.parents))


def cpu_limit() -> float | None:
    """The cores' worth of time that a cgroup allows."""
    limits = []
    for folder in _cgroups("cpu"):
        in_v1 = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = _read(folder / "cpu.max").split() or in_v1
        if quota.isdigit() and period.isdigit():
            limits.append(int(quota) / int(period))
    return min(limits, default=None)


def free_memory() -> int:
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():  # the page cache can be reclaimed, so count only anonymous memory
            used = re.findall(r"(?m)^(?:anon|total_rss) (\d+)", _read(folder / "memory.stat"))
            free.append(int(limit) - sum(map(int, used)))
    return max(0, int(min(free)))


@cache
def cache_bytes(device: str) -> int:
    """The last-level cache, over all the instances that this process's cores reach."""
    if device != "cpu":
        return LARGEST_GPU_CACHE
    instances = {}
    for core in cores():
        levels = sorted(DEVICES.glob(f"system/cpu/cpu{core}/cache/index*"))
        if levels and (size := re.fullmatch(r"(\d+)K", _read(levels[-1] / "size"))):
            instances[_read(levels[-1] / "shared_cpu_list")] = int(size[1]) << 10
    return sum(instances.values()) or ASSUMED_CACHE
