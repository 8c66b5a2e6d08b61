"""The check of values, on a torch kernel in this process."""

from functools import partial

import numpy as np
from support import cases

from xbench.backends.base import Settings
from xbench.backends.torch import TorchBackend
from xbench.ops import operator
from xbench.workloads.operator.check import Checker, Wrong


def verdict(text, kernel=lambda right, *operands: right(*operands), differentiate=False):
    """Why the kernel is wrong, or None. It is given the right layer before its operands."""
    [case] = cases(text)
    definition, backend = operator(case.operator), TorchBackend(Settings("cpu", 1))
    rng = np.random.RandomState(0)
    checker, layer = Checker(backend, case, rng), partial(kernel, backend.build(case))
    layer = backend.differentiate(layer) if differentiate else layer
    probes = [*definition.probes(case, rng), *definition.negative_probes(case, rng)]
    try:
        for inputs in [*probes, definition.inputs(case, rng)]:
            checker.outputs(inputs, layer(*map(backend.upload, inputs, definition.operands(case))))
    except Wrong as fault:
        return str(fault)
    return None
