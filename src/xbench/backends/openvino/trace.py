"""Read a compiled OpenVINO model: which kernels it has, and how long each of them took."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xbench.backends.base import Kernel, Profiling


class Step(NamedTuple):
    """A node of a compiled model."""

    name: str
    kind: str  # such as Convolution
    primitive: str  # such as jit_avx2_f32
    fused: str  # the names of the nodes that it computes, with commas

    def as_kernel(self, ms: float) -> Kernel:
        sources = (self.name, *self.fused.split(","))
        is_layout = self.kind == "Reorder"
        return Kernel(self.kind, ms, nodes=sources, kind="layout" if is_layout else "work")


def steps(runtime_model: Any) -> dict[str, Step]:
    by_name = {}
    for node in runtime_model.get_ordered_ops():
        name, info = node.get_friendly_name(), node.get_rt_info()
        keys = ("layerType", "primitiveType", "originalLayersNames")
        by_name[name] = Step(name, *(info[key].astype(str) for key in keys))
    return by_name


def passes(
    task: Profiling, run: Callable[[], Any], request: Any, runtime_model: Any
) -> Iterator[list[Kernel]]:
    """Makes the task's passes with `run`, whose request has already made one inference."""
    by_name = steps(runtime_model)
    events = []  # in Chrome's trace format, laid end to end
    clock_us = 0.0
    before = _totals_ms(request, inferences=1)
    for inferences in range(2, task.passes + 2):
        run()
        after = _totals_ms(request, inferences)
        kernels = []
        for name, total_ms in after.items():
            step = by_name[name]
            ms = max(0, total_ms - before.get(name, 0))
            kernels.append(step.as_kernel(ms))
            span = {"name": name, "cat": step.kind, "ts": clock_us, "dur": ms * 1e3}
            args = {"kernel": step.primitive, "of": step.fused}
            events.append(span | {"ph": "X", "pid": 0, "args": args})
            clock_us += ms * 1e3
        before = after
        yield kernels
    Path(f"{task.stem}.trace.json").write_text(json.dumps(events))


def _totals_ms(request: Any, inferences: int) -> dict[str, float]:
    """Each node's milliseconds so far. OpenVINO gives their mean over all inferences."""
    return {
        counter.node_name: counter.real_time.total_seconds() * 1e3 * inferences
        for counter in request.profiling_info
        if counter.status == counter.Status.EXECUTED
    }
