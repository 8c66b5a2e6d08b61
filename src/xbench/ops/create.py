"""Making a new vector."""

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import DTYPE, Case, Param, Spec
from xbench.ops.dtypes import is_float
from xbench.ops.params import op_param
from xbench.ops.reference import Region, Regions, exactly, slices
from xbench.ops.values import Array, Probes

OPS = ("zeros", "ones", "rand", "from-host")


class Create(Operator):
    params = (
        op_param(",".join(OPS), "What fills the vector.", OPS),
        Param("size", "count", "64K", "Elements in the vector.", short=" {}"),
        DTYPE,
    )
    examples = ("--op zeros,rand --size 16,2K,64K --sync block", "--op from-host --size 1M")
    family = "creation"
    bandwidth_bound = True

    def forward_operands(self, case: Case) -> list[Spec]:
        return [Spec("input", (case.size,), case.dtype, "host")] if case.op == "from-host" else []

    def result(self, case: Case) -> Spec:
        return Spec("output", (case.size,), case.dtype)

    def flops(self, case: Case) -> int:
        return 0

    def undefined(self, case: Case) -> str | None:
        if case.op == "rand" and not is_float(case.dtype):
            return "rand draws floats from 0 to 1, not integers"
        if case.op == "from-host" and case.dtype == "bfloat16":
            return "a NumPy array on the host cannot hold bfloat16"
        return None

    def is_random(self, case: Case) -> bool:
        return bool(case.op == "rand")

    def probes(self, case: Case, rng: RandomState) -> Probes:
        yield [values.wide(spec, rng, zeros=True) for spec in self.operands(case)]

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        centre, radius = {"ones": (1, 0), "rand": (0.5, 0.5)}.get(case.op, (0, 0))
        for chunk in slices(case.size, 1):
            expected = exactly(inputs[0][chunk]) if inputs else np.array(centre)
            yield Region(output.shape, (chunk,), expected, slack=radius)
