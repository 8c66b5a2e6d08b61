"""What NVML, NVIDIA's management library, reports. Other makers' cards report nothing."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import pynvml as nvml

Value = TypeVar("Value")

OVERHEATED = (
    nvml.nvmlClocksThrottleReasonHwSlowdown
    | nvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | nvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | nvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)


class Card:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.uuid = str(nvml.nvmlDeviceGetUUID(handle))
        mode = self._ask(nvml.nvmlDeviceGetComputeMode, nvml.NVML_COMPUTEMODE_DEFAULT)
        self.exclusive: bool = mode == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS  # one context only

    def free_bytes(self) -> int | None:
        memory = self._ask(nvml.nvmlDeviceGetMemoryInfo, None)
        return int(memory.free) if memory else None

    def programs(self) -> int:
        """How many processes have a context on it. In a container, their ids are not ours."""
        return len(self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, []))

    def is_overheated(self) -> bool:
        """The ordinary power limit does not count, as any heavy kernel meets it."""
        return bool(self._ask(nvml.nvmlDeviceGetCurrentClocksEventReasons, 0) & OVERHEATED)

    def _ask(self, query: Callable[..., Value], default: Value) -> Value:
        """Many queries are not supported on some cards, or in a container."""
        with suppress(nvml.NVMLError):
            return query(self._handle)
        return default


def names() -> list[str]:
    """The name of each NVIDIA card. Without a driver there are none."""
    try:
        return [str(nvml.nvmlDeviceGetName(handle)) for handle in _handles()]
    except nvml.NVMLError:
        return []


def _handles() -> list[Any]:
    nvml.nvmlInit()
    return [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]


def find_card(device: str, name: str | None, variables: dict[str, str]) -> Card | None:
    """The card that a backend calls `device` and `name`, under these environment variables."""
    kind, _, number = device.partition(":")
    if kind != "cuda":
        return None
    with suppress(nvml.NVMLError, IndexError, StopIteration):
        handles = _handles()
        visible = (os.environ | variables).get("CUDA_VISIBLE_DEVICES")
        chosen = visible.split(",")[int(number)].strip() if visible else number
        if not chosen.isdigit():
            return Card(next(h for h in handles if nvml.nvmlDeviceGetUUID(h).startswith(chosen)))
        # CUDA counts the fastest card first and NVML goes by bus, so the name decides.
        namesakes = [h for h in handles if not name or nvml.nvmlDeviceGetName(h) == name]
        if len(namesakes) == 1:
            return Card(namesakes[0])
        if len(namesakes) == len(handles):
            return Card(handles[int(chosen)])
    return None
