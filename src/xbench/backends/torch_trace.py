"""The kernels of each pass, from a trace of torch's profiler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from xbench.backends.base import Kernel, Unsupported

# Marking the modules costs more than Python itself does. So each pass is run twice: plain for the
# overhead, and marked for the kernels. An empty span shows what a span itself costs.
EMPTY, PLAIN, MARKED = "empty span", "plain pass", "marked pass"
MODULE = "module "  # how the name of a module's span begins
ON_HOST = ("cpu_op", "user_annotation")
ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
PYTHON = "Python"  # the name of a kernel that stands for time spent in Python
BACKWARD = "autograd::engine::evaluate_function: "
# Between its calls, a module that takes longer than this is at work in Python, and not dispatching.
BUSY_MS, BUSY_MS_PER_CALL, BUSY_SHARE = 0.3, 0.05, 0.02


@dataclass
class Span:
    name: str
    end_us: float
    ms: float = 0  # on the target's device, with that of its children
    sequence: int | None = None  # autograd's number, which a backward step shares with its forward
    children: list[Span] = field(default_factory=list)
    wall_ms: float = 0


def passes(events: list[dict[str, Any]], on_gpu: bool) -> Iterator[list[Kernel]]:
    outermost = _nested(events, on_gpu)
    spans = ([span for span in outermost if span.name == name] for name in (EMPTY, PLAIN, MARKED))
    for empty, plain, marked in zip(*spans, strict=True):
        if not marked.ms:
            raise Unsupported("torch's profiler sees no kernel on this device")
        least_ms = BUSY_SHARE * marked.ms
        kernels = [x for x in _kernels(marked, "", {}) if x.name != PYTHON or x.ms > least_ms]
        operators_ms = sum(x.ms for x in _kernels(plain, "", {}) if x.name != PYTHON)
        python_ms = sum(x.ms for x in kernels if x.name == PYTHON)
        overhead_ms = max(0, plain.wall_ms - empty.wall_ms - operators_ms - python_ms)
        name = "waiting for Python" if on_gpu else PYTHON
        yield [*kernels, Kernel(name, overhead_ms, kind="overhead")]


def _nested(events: list[dict[str, Any]], on_gpu: bool) -> list[Span]:
    """The host's events as trees."""
    device_ms: Counter[int] = Counter()  # by the host's event that launched the work
    for event in events:
        if event.get("cat") in ON_DEVICE:
            device_ms[event["args"].get("External id")] += event["dur"] / 1e3
    stack = [Span("", float("inf"))]
    on_host = (event for event in events if event.get("cat") in ON_HOST)
    for event in sorted(on_host, key=lambda event: (event["ts"], -event["dur"])):
        while stack[-1].end_us <= event["ts"] + event["dur"] / 2:
            stack.pop()
        args = event.get("args", {})
        span = Span(event["name"], event["ts"] + event["dur"], wall_ms=event["dur"] / 1e3)
        span.sequence = args.get("Sequence number")
        stack[-1].children.append(span)
        stack.append(span)
        if on_gpu:
            for enclosing in stack:
                enclosing.ms += device_ms[args.get("External id", -1)]
        else:
            span.ms = span.wall_ms
    return stack[0].children


def _kernels(span: Span, module: str, recorded_in: dict[int | None, str]) -> Iterator[Kernel]:
    """A span's outermost operators. `recorded_in` gathers the module of each autograd number."""
    for child in span.children:
        if child.name.startswith(MODULE):
            yield from _kernels(child, unquote(child.name.removeprefix(MODULE)), recorded_in)
        elif child.name.startswith(BACKWARD):
            forward = None if child.sequence is None else recorded_in.get(child.sequence)
            yield Kernel(child.name.removeprefix(BACKWARD), child.ms, forward)
        else:
            recorded_in |= dict.fromkeys(_sequences(child), module)
            if "::" in child.name:
                yield Kernel(child.name, child.ms, module)
            else:
                yield from _kernels(child, module, recorded_in)
    own_ms = span.ms - sum(child.ms for child in span.children)
    if span.name.startswith(("## Call CompiledFxGraph", "triton_")):
        yield Kernel("generated code", own_ms, module)
    elif own_ms > BUSY_MS + BUSY_MS_PER_CALL * len(span.children):
        yield Kernel(PYTHON, own_ms, module)


def _sequences(span: Span) -> Iterator[int | None]:
    yield span.sequence
    for child in span.children:
        yield from _sequences(child)
