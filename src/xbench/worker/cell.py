"""One cell's share of one round, in a process of its own. Each public method is a request."""

from __future__ import annotations

import gc
from functools import partial
from time import perf_counter_ns
from typing import Any

from numpy.random import RandomState

from xbench.backends.base import Backend, Settings, Tensor, Unsupported
from xbench.ops import OPERATORS, operator
from xbench.ops.case import Case
from xbench.ops.values import Array
from xbench.worker import limits, system
from xbench.worker.check import Checker, Wrong
from xbench.worker.faults import failure
from xbench.worker.protocol import Channel, Message
from xbench.worker.runs import Run, make_run, median_run, rotating, time_runs
from xbench.worker.threads import Threads, can_place

MOST_COPIES = 20_000  # for cache=cold; more would take seconds to make in every round
HALF_COLD = "only the first layer of a run finds its operands cold; use --depth 1 for all of it"
# A heap grows by fits and starts. It has settled after this many layers without new pages.
CALM_LAYERS, STRAY_FAULTS = 4, 8
NS_PER_HARMLESS_FAULT = 200_000  # a fault costs up to a few microseconds
RETAKE_NS, MOST_RETAKES = 1_000_000_000, 10  # for each round

for _name in OPERATORS:  # before the fork, once
    operator(_name)


def serve(channel: Channel, backend_class: type[Backend]) -> None:
    cell = Cell(backend_class)
    while True:
        request = channel.receive()
        channel.send(cell.answer(request))


class Cell:
    backend: Backend
    run: Run
    retake_ns = RETAKE_NS

    def __init__(self, backend_class: type[Backend]) -> None:
        self.backend_class = backend_class

    def answer(self, request: Message) -> Message:
        try:
            do = request.pop("do")
            if do not in ("configure", "sample"):
                self.threads.release()
            value = getattr(self, do)(**request)
            if do != "configure":  # threads that are yet to start would inherit the one core
                self.threads.part()
            return {"value": value}
        except Unsupported as error:
            return {"status": "unsupported", "note": str(error)}
        except Wrong as error:
            return {"status": "wrong", "note": str(error)}
        except BaseException as error:
            declined = hasattr(self, "backend") and isinstance(error, Exception)
            if declined and (reason := self.backend.refusal(error)):  # type: ignore[arg-type]
                return {"status": "unsupported", "note": reason}
            return failure(error, self.backend_class.__module__)

    def configure(self, settings: dict[str, Any]) -> None:
        own = Settings(**settings)
        self.backend = self.backend_class(own)
        wanted = own.placement == "apart" and own.gpu is None
        self.placed = wanted and self.backend.placeable and can_place(own.threads)
        self.threads = Threads(self.placed, self.backend.lead_thread)

    def describe(self) -> dict[str, Any]:
        gpu = None if self.backend.settings.gpu is None else self.backend.gpu_name()
        placement = {"placement": "apart" if self.placed else "system"}
        return {"gpu": gpu, "settings": placement | self.backend.in_effect()}

    def alternatives(self, case: Message) -> list[dict[str, Any]]:
        return self.backend.alternatives(Case.from_json(case))

    def limits(self, cache_bytes: int) -> dict[str, Any] | None:
        return limits.measure(self.backend, cache_bytes)

    def prepare(self, case: Message, seed: int, check: bool) -> dict[str, Any]:
        """Build the layer and call it once. Any compilation or tuning happens here."""
        self._load(case, seed)
        start = perf_counter_ns()
        self.layer = self.backend.build(self.case)  # first, as it may decline what upload cannot do
        building = perf_counter_ns() - start
        operands = self._upload(self.inputs)
        start = perf_counter_ns()
        result = self._call(operands)
        first_call = building + perf_counter_ns() - start
        if check:
            self.checker.outputs(self.inputs, result)
        self.operands = self._upload(self.inputs) if self.in_place else operands
        half_cold = self.backend.settings.cache == "cold" and self.depth > 1
        return {"first_call_ns": first_call, "notes": self.backend.notes + [HALF_COLD] * half_cold}

    def check_layer(self) -> int:
        """Check one layer on inputs made to expose faults. Returns about how long it takes."""
        times = []
        for inputs in self.definition.probes(self.case, self.checker.rng):
            operands = self._upload(inputs)
            with system.scribbled_memory():
                start = perf_counter_ns()
                result = self._call(operands)
                times.append(perf_counter_ns() - start)
            self.checker.outputs(inputs, result)
            self.checker.effects(operands, inputs, result)
            if self.definition.is_random(self.case):
                self.checker.randomness(partial(self._call, operands))
        return min(times)

    def check_run(self) -> None:
        """Check the last layer of a whole run, on the input that really reaches it."""
        inputs, remaining = list(self.inputs), self.depth

        def watched(*operands: Tensor) -> Tensor:
            nonlocal remaining
            remaining -= 1
            if remaining == 0 and operands:
                inputs[0] = self._download_input(operands[0])
            return self.layer(*operands)

        operands = self._upload(self.inputs) if self.in_place else self.operands
        result = make_run(self.case, watched, operands, self.depth)()
        self.backend.sync(result)
        self.checker.outputs(inputs, result)

    def arm(self, cache_bytes: int) -> None:
        """Make the run, and let the allocator reach the size that it needs."""
        system.fill_small_bins()
        if self.depth > 1:
            few = min(self.depth, 2)
            operands = self._upload(self.inputs) if self.in_place else self.operands
            self.backend.sync(make_run(self.case, self.layer, operands, few)())
        copies = [self.operands]
        if self.backend.settings.cache == "cold":
            size = sum(spec.bytes for spec in self.definition.operands(self.case))
            if size * MOST_COPIES < 2 * cache_bytes:
                raise Unsupported("cache=cold needs larger operands to rotate through the cache")
            copies += [self._upload(self.inputs) for _ in range(2 * cache_bytes // size + 1)]
        runs = [make_run(self.case, self.layer, operands, self.depth) for operands in copies]
        self.run = rotating(runs) if len(runs) > 1 else runs[0]
        gc.disable()

    def settle(self, seconds: float) -> float:
        """Run until the heap has stopped growing. Returns about how long a run then takes."""
        times: list[int] = []
        calm, deadline = 0, perf_counter_ns() + seconds * 1e9
        while not times or (calm < CALM_LAYERS and perf_counter_ns() < deadline):
            faults = system.page_faults()
            times.append(time_runs(self.run, self.backend.sync, 1, False))
            calm = 0 if self._grew(faults, times[-1]) else calm + self.depth
        return min(times)

    def sample(self, runs: int, warm: int, block: bool) -> dict[str, Any]:
        """A framework that frees late can grow its heap at any time. That sample is taken again."""
        if warm:
            time_runs(self.run, self.backend.sync, warm, block)
        self.threads.release()
        while (sample := self._sample(runs, block))["grew"] and self.retake_ns > 0:
            self.retake_ns -= max(sample["wall_ns"], RETAKE_NS // MOST_RETAKES)
        return sample

    def _sample(self, runs: int, block: bool) -> dict[str, Any]:
        faults, before, start = system.page_faults(), self.threads.usage(), perf_counter_ns()
        run_ns = median_run(self.run, self.backend.sync, runs, block)
        wall, after = perf_counter_ns() - start, self.threads.usage()
        ran, waited = (sum(after[t][n] - before[t][n] for t in after) for n in (0, 1))
        grew = self._grew(faults, wall)
        return {"run_ns": run_ns, "wall_ns": wall, "ran_ns": ran, "waited_ns": waited, "grew": grew}

    def _grew(self, faults_before: int, wall_ns: int) -> bool:
        faults = system.page_faults() - faults_before
        matter = faults > STRAY_FAULTS + wall_ns / NS_PER_HARMLESS_FAULT
        return matter and self.backend.settings.allocator == "keep"

    def floor(self, block: bool) -> float:
        """Nanoseconds that the loop and the sync add to each run, with no work to wait for."""
        result = self.run()
        self.backend.sync(result)
        count = 1000 if block else 10
        idle = (time_runs(lambda: result, self.backend.sync, count, block) for _ in range(3))
        return min(idle) / count

    def explain(self, case: Message, seed: int) -> dict[str, Any]:
        self._load(case, seed)
        peak = system.PeakMemory()
        operands = self._upload(self.inputs)
        run = make_run(self.case, self.backend.build(self.case), operands, min(self.depth, 3))
        self.backend.sync(run())
        on_gpu = self.backend.settings.gpu is not None
        peak_bytes = self.backend.gpu_peak_bytes() if on_gpu else peak.bytes()
        return {"peak_bytes": peak_bytes, "kernel": self.backend.kernel(self.case, run, operands)}

    def _load(self, case: Message, seed: int) -> None:
        self.case = Case.from_json(case)
        self.definition = operator(self.case.operator)
        self.depth = self.definition.depth(self.case)
        self.in_place = self.definition.in_place(self.case)
        rng = RandomState(seed)
        self.inputs = self.definition.inputs(self.case, rng)
        self.checker = Checker(self.backend, self.case, rng)

    def _upload(self, inputs: list[Array]) -> list[Tensor]:
        operands = []
        for array, spec in zip(inputs, self.definition.operands(self.case), strict=True):
            system.shift_heap(spec.bytes)
            operand = array.copy() if spec.role == "host" else self.backend.upload(array, spec)
            if spec.role != "host":
                self.backend.sync(operand)
            operands.append(operand)
        system.shift_heap(self.definition.result(self.case).bytes)
        system.fill_small_bins()
        return operands

    def _download_input(self, tensor: Tensor) -> Array:
        spec = self.definition.operands(self.case)[0]
        array: Array = tensor if spec.role == "host" else self.backend.download(tensor, spec)
        return array.copy()

    def _call(self, operands: list[Tensor]) -> Tensor:
        result = self.layer(*operands)
        self.backend.sync(result)
        return result
