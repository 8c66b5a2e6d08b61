"""Which workload times a piece of work."""

from xbench.backends.base import Backend, Unsupported
from xbench.ops.case import Case
from xbench.protocol.work import ExpressionWork, Work
from xbench.workloads.base import Workload
from xbench.workloads.expression.workload import ExpressionWorkload
from xbench.workloads.model.on_graph import GraphWorkload
from xbench.workloads.operator.workload import OperatorWorkload


def workload_of(backend: Backend, work: Work, seed: int) -> Workload:
    if isinstance(work, Case):
        return OperatorWorkload(backend, work, seed)
    if isinstance(work, ExpressionWork):
        return ExpressionWorkload(backend, work, seed)
    if backend.model_format() == "onnx":
        return GraphWorkload(backend, work, seed)
    if backend.model_format() == "torch":
        from xbench.workloads.model.on_torch import TorchWorkload  # it imports torch

        return TorchWorkload(backend, work, seed)
    raise Unsupported("this backend's class defines neither torch_model nor onnx_model")


def alternatives(backend: Backend, work: Work) -> list[dict[str, object]]:
    """Changes of settings for --best to race."""
    if isinstance(work, Case):
        return backend.alternatives(work)
    is_torch_model = not isinstance(work, ExpressionWork) and backend.model_format() == "torch"
    return [{"layout": "nhwc"}] if is_torch_model else []
