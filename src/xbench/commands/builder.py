"""The xbench side of a worker in which users' models are built, exported or recorded."""

from dataclasses import replace

from xbench.errors import UsageError, XbenchError
from xbench.plan.targets import Target
from xbench.protocol.calls import Recording
from xbench.protocol.messages import Build, Built, RecordCalls, Reply, WorkerRequest
from xbench.protocol.work import ModelRow, PythonModel, TorchModel
from xbench.runtime import machine
from xbench.runtime.connection import Fault
from xbench.runtime.pool import LiveTarget, WorkerPool
from xbench.runtime.processes import Process

COPIES = 3  # of a model's weights and inputs, that building and exporting it hold at once


class BuilderClient:
    """It starts at its first request. Its process holds the model that was built last."""

    def __init__(self, pool: WorkerPool, target: Target, timeout: float) -> None:
        self._pool, self._target, self._timeout = pool, target, timeout
        running = (live for live in pool.targets if live.target.label == target.label)
        self._live: LiveTarget | None = next(running, None)
        self._process: Process | None = None

    def ask(self, request: WorkerRequest[Reply], doing: str) -> Reply:
        """Raises Fault."""
        with self._pool.user.waiting(doing):
            self._live = self._live or self._pool.start_helper(self._target)
            if not (self._process and self._process.alive):
                self.close()
                self._process = self._live.fork(self._timeout, device="cpu")
            return self._process.ask(request)

    def build(
        self, torch_model: TorchModel, row: ModelRow, weights_file: str = "", call: bool = False
    ) -> Built:
        if isinstance(
            torch_model, PythonModel
        ):  # the modules that an earlier build imported have state
            self.close()
        request = Build(torch_model, row, machine.free_memory() // COPIES, weights_file, call)
        return self.ask(request, f"Building {torch_model.name}")

    def record(self, torch_model: TorchModel, row: ModelRow) -> tuple[Built, Recording]:
        try:
            built = self.build(torch_model, row)
            if built.inputs is None:
                raise Fault("unsupported", too_large(built))
            return built, self.ask(RecordCalls(torch_model.name), f"Running {torch_model.name}")
        except Fault as fault:
            raise as_error(fault, torch_model) from None

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None


def building_target(targets: list[Target], requirements: tuple[str, ...], exports: bool) -> Target:
    """The first torch target, or else xbench's own torch. A release's environment cannot export."""
    for target in targets:
        if target.backend == "torch" and not (exports and target.version):
            return target
    threads = {name: x for name, x in targets[0].settings.items() if name == "threads"}
    own = Target("torch", "the torch that builds the model", settings=threads)
    like = next((target for target in targets if target.backend == "torch"), None)
    if like:
        return replace(own, env=like.env, requirements=like.requirements)
    return replace(own, requirements=requirements)


def too_large(built: Built) -> str:
    return (
        f"its weights and inputs alone take {built.bytes / 1e9:,.1f} GB, too much for the memory "
        "that is free; use a smaller --batch or --dim"
    )


def as_error(fault: Fault, torch_model: TorchModel) -> XbenchError:
    if fault.is_misuse:
        return UsageError(fault.note)
    return XbenchError(f"{torch_model.name} could not be built: {fault.note}")
