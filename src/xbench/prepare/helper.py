"""The xbench side of a worker that times nothing: it builds, exports, records or quantises."""

from dataclasses import replace

from xbench.errors import UsageError, XbenchError
from xbench.plan.targets import Target
from xbench.protocol.calls import Recording
from xbench.protocol.messages import Build, Built, RecordCalls, Reply, WorkerRequest
from xbench.protocol.work import ModelRow, PythonModel, TorchModel
from xbench.runtime import machine
from xbench.runtime.connection import Fault
from xbench.runtime.pool import WorkerPool
from xbench.runtime.processes import Process

COPIES = 3  # building and exporting a model hold so many copies of its weights and inputs


class Helper:
    """Its worker starts at the first request, and holds the model that was built last."""

    def __init__(self, pool: WorkerPool, target: Target, timeout: float) -> None:
        self._pool, self._target, self._timeout = pool, target, timeout
        self._live = pool.by_label.get(target.label)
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
        self, model: TorchModel, row: ModelRow, weights_file: str = "", call: bool = False
    ) -> Built:
        """Raises Fault."""
        if isinstance(model, PythonModel):
            self.close()  # the modules that an earlier build imported have state
        request = Build(model, row, most_bytes(), weights_file, call)
        return self.ask(request, f"Building {model.name}")

    def record(self, model: TorchModel, row: ModelRow) -> tuple[Built, Recording]:
        try:
            built = self.build(model, row)
            if built.inputs is None:
                raise Fault("unsupported", too_large(built))
            return built, self.ask(RecordCalls(model.name), f"Running {model.name}")
        except Fault as fault:
            raise as_error(fault, model) from None

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None


def building_target(targets: list[Target], requirements: tuple[str, ...], exports: bool) -> Target:
    """The first torch target, or else xbench's own torch. A release's environment cannot export."""
    on_torch = [target for target in targets if target.backend == "torch"]
    for target in on_torch:
        if not (exports and target.version):
            return target
    threads = {name: value for name, value in targets[0].settings.items() if name == "threads"}
    own_torch = Target("torch", "the torch that builds the model", settings=threads)
    if on_torch:
        return replace(own_torch, env=on_torch[0].env, requirements=on_torch[0].requirements)
    return replace(own_torch, requirements=requirements)


def quantising_target(targets: list[Target]) -> Target:
    """The default ONNX Runtime, as an older release may lack the quantiser."""
    for target in targets:
        if target.backend == "onnxruntime" and not (target.version or target.python):
            return target
    return Target("onnxruntime", "the ONNX Runtime that quantises")


def most_bytes() -> int:
    """A model whose weights and inputs take more is neither called nor exported."""
    return machine.free_memory() // COPIES


def too_large(built: Built) -> str:
    return (
        f"its weights and inputs alone take {built.bytes / 1e9:,.1f} GB, too much for the memory "
        "that is free; use a smaller --batch or --dim"
    )


def as_error(fault: Fault, model: TorchModel) -> XbenchError:
    if fault.is_misuse:
        return UsageError(fault.note)
    return XbenchError(f"{model.name} could not be built: {fault.note}")
