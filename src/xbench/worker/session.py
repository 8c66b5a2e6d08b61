"""A fresh process: it holds a target's cells for one round, and answers requests about them."""

from __future__ import annotations

from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Backend, Settings, Unsupported
from xbench.harness import system, users_code
from xbench.ops import OPERATORS, operator
from xbench.protocol.messages import (
    Alternatives,
    Build,
    Calibration,
    Describe,
    Description,
    Explain,
    Explanation,
    Export,
    Failure,
    MeasureLimits,
    MeasureRounding,
    OutputShapes,
    Profiled,
    Quantise,
    RecordCalls,
    Sample,
    Samples,
    Start,
    TakeProfile,
    TimeByEvents,
    WorkerRequest,
)
from xbench.worker import limits, profiler
from xbench.worker.faults import failure
from xbench.worker.sampler import Sampler
from xbench.worker.threads import Threads
from xbench.workloads.base import Disturbed, Misuse, Workload, Wrong
from xbench.workloads.compared import ComparedWorkload
from xbench.workloads.kinds import alternatives, workload_of
from xbench.workloads.model.base import ModelWorkload

if TYPE_CHECKING:
    from xbench.workloads.model.builder import Builder

SHARED_HELPERS = (
    "its helper threads shared a core with other programs, which can lengthen a short run"
)

for _name in OPERATORS:  # before the fork, once
    operator(_name)


class Session:
    def __init__(
        self, backend_class: type[Backend], settings: dict[str, Any], threads: Threads | None = None
    ) -> None:
        self._backend_class = backend_class
        self._settings = Settings(**settings)
        self._samplers: dict[int, Sampler] = {}
        self._backend: Backend | None = None  # the instance that worked last
        self._builder: Builder | None = None
        self._threads = threads or Threads()

    def answer(self, request: WorkerRequest[Any]) -> object:
        """The request's own reply, or a Failure."""
        try:
            if not isinstance(request, Sample):
                self._threads.unpin(always=True)  # new threads would inherit a single core
            return self._reply(request)
        except BaseException as error:
            return self._failure(error)
        finally:
            if self._backend and self._is_placed(self._backend):
                self._threads.pin(self._backend.lead_thread, self._settings.threads)

    def _reply(self, request: WorkerRequest[Any]) -> object:
        match request:
            case Sample():
                return self._sample(request)
            case Start():
                return self._start(request)
            case MeasureRounding():
                self._turn_to_cell(request.cell).workload.measure_rounding(request.outputs_file)
                return None
            case TakeProfile():
                return self._profile(request)
            case Describe():
                return self._describe()
            case Alternatives():
                return alternatives(self._new_backend(), request.work)
            case Explain():
                return _explain(self._new_workload(request))
            case TimeByEvents():
                return _time_by_events(self._new_workload(request))
            case OutputShapes():
                return _output_shapes(self._new_workload(request))
            case MeasureLimits():
                return limits.measure(self._new_backend(), request.cache_bytes)
            case Build():
                return self._model_builder().build(request)
            case Export():
                return self._model_builder().export(request)
            case RecordCalls():
                return self._model_builder().record(request)
            case Quantise():  # with no backend, whose thread pool forbids others
                from xbench.workloads.model.quantise import quantise

                return quantise(request)
        raise TypeError(request)

    def _failure(self, error: BaseException) -> Failure:
        match error:
            case Misuse():
                return Failure("failed", str(error), is_misuse=True)
            case Unsupported():
                return Failure("unsupported", str(error))
            case Disturbed():
                return Failure("failed", str(error))
            case Wrong():
                return Failure("wrong", str(error))
            case Exception() if self._backend and (reason := self._backend.refusal(error)):
                return Failure("unsupported", reason)
        return failure(error, self._backend_class.__module__)

    def _new_backend(self) -> Backend:
        kind = self._settings.device.partition(":")[0]
        if kind not in self._backend_class.devices:
            raise Unsupported(f"this backend has no {kind.upper()} support")
        return self._turn_to(self._backend_class(self._settings))

    def _new_workload(self, request: Explain | TimeByEvents | OutputShapes) -> Workload:
        return workload_of(self._new_backend(), request.work, request.seed)

    def _model_builder(self) -> Builder:
        from xbench.workloads.model.builder import Builder  # it imports torch

        self._new_backend()  # which gives torch the target's settings
        self._builder = self._builder or Builder()
        return self._builder

    def _turn_to_cell(self, cell: int) -> Sampler:
        self._turn_to(self._samplers[cell].workload.backend)
        return self._samplers[cell]

    def _turn_to(self, backend: Backend) -> Backend:
        if self._backend and self._backend is not backend:
            self._backend.rest()
        self._backend = backend
        return backend

    def _is_placed(self, backend: Backend) -> bool:
        wanted = self._settings.placement == "apart" and self._settings.gpu is None
        return wanted and backend.placeable and self._threads.can_place(self._settings.threads)

    def _start(self, request: Start) -> Calibration:
        backend = self._new_backend()
        self._samplers.pop(request.cell, None)  # its tensors, if it starts again in this process
        if self._threads.shares_held_cores(backend.lead_thread):
            backend.notes.append(SHARED_HELPERS)
        workload = workload_of(backend, request.work, request.seed)
        calibration = request.calibration
        if calibration is None:
            calibration = replace(workload.check(request), code_changed=users_code.last_change())
        backend.keep_tuning()
        self._samplers[request.cell] = Sampler(
            workload, calibration, request.block, request.cache_bytes
        )
        return calibration

    def _sample(self, request: Sample) -> Samples:
        sampler = self._turn_to_cell(request.cell)
        sampler.warm_up()
        self._threads.unpin()
        return sampler.sample(request.seconds, request.fewest, self._threads)

    def _profile(self, request: TakeProfile) -> Profiled:
        workload = self._turn_to_cell(request.cell).workload
        assert isinstance(workload, ComparedWorkload)
        del self._samplers[request.cell]  # the next cell's profile needs the memory
        return profiler.profile(workload, request)

    def _describe(self) -> Description:
        backend = self._new_backend()
        gpu = None if self._settings.gpu is None else backend.gpu_name()
        placement = "apart" if self._is_placed(backend) else "system"
        return Description(gpu, backend.recorded() | {"placement": placement})


def _explain(workload: Workload) -> Explanation:
    peak = system.PeakMemory()
    run = workload.make_run(min(workload.depth, 3))
    workload.sync(run())
    peak_bytes = peak.bytes()
    if workload.backend.settings.gpu is not None:
        peak_bytes = workload.backend.gpu_peak_bytes(run)  # the first call's includes autotuning
    return Explanation(workload.kernel(run), peak_bytes)


def _output_shapes(workload: Workload) -> list[tuple[int, ...]]:
    assert isinstance(workload, ModelWorkload)
    return [array.shape for array, _ in workload.arrays(workload.run())]


def _time_by_events(workload: Workload) -> float | None:
    run = workload.make_run(workload.depth)
    workload.sync(run())
    readings = [workload.backend.event_ms(run) for _ in range(15)]
    times = [ms for ms in readings if ms]
    return median(times) if times else None
