"""Which definition and which workload a case has."""

from xbench.ops import operator
from xbench.ops.case import Case
from xbench.workloads.base import Definition, Workload
from xbench.workloads.expression.workload import Expression, ExpressionWorkload
from xbench.workloads.model.workload import ModelWorkload, WholeModel
from xbench.workloads.operator.workload import OperatorWorkload

# By the name of their command. Any other name is that of an operator.
KINDS: dict[str, tuple[Definition, type[Workload]]] = {
    "expr": (Expression(), ExpressionWorkload),
    "model": (WholeModel(), ModelWorkload),
}


def definition(name: str) -> Definition:
    return KINDS[name][0] if name in KINDS else operator(name)


def workload_of(case: Case) -> type[Workload]:
    return KINDS[case.operator][1] if case.operator in KINDS else OperatorWorkload
