"""The check of values, on a torch kernel in this process."""

from functools import partial

import pytest
from support import cases

from xbench.backends.base import Settings
from xbench.backends.torch import TorchBackend
from xbench.protocol.messages import Start
from xbench.workloads.base import Wrong
from xbench.workloads.operator import check
from xbench.workloads.operator.cell import LoadedCell
from xbench.workloads.operator.workload import OperatorWorkload


def on_torch(case):
    return LoadedCell(TorchBackend(Settings("cpu", 1)), case, seed=0)


def verdict(text, kernel=lambda right, *operands: right(*operands), differentiate=False):
    """Why the kernel is wrong, or None. It is given the right layer before its operands."""
    cell = on_torch(*cases(text))
    layer = partial(kernel, cell.layer)
    cell.layer = cell.backend.differentiate(layer) if differentiate else layer
    try:
        check.probes(cell)
        check.run(cell, 1)
    except Wrong as fault:
        return str(fault)
    return None


def whole_check(adapter, text, seed=0, **settings):
    """The notes of a cell that passes every check, in this process. Raises Wrong."""
    [case] = cases(text)
    workload = OperatorWorkload(adapter(Settings("cpu", 1, **settings)), case, seed)
    return workload.check(Start(0, case, seed, block=False, cache_bytes=0)).notes


def fault(adapter, text, seed=0, **settings):
    with pytest.raises(Wrong) as raised:
        whole_check(adapter, text, seed, **settings)
    return str(raised.value)
