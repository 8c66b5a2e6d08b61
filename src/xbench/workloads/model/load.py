"""Run a user's file, and take the model that it builds."""

import importlib.util
import inspect
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from xbench.worker.faults import import_remedy, users_traceback
from xbench.workloads.base import Misuse
from xbench.workloads.cases import HubModel, ModelRow, PythonModel, TorchSource
from xbench.workloads.model import pretrained
from xbench.workloads.model.model import Model
from xbench.workloads.model.tensors import tensors_in

RETURNS = (
    "It must return (model, inputs): a module or a function, and a tuple or a dict of its arguments"
)


def opened(source: TorchSource) -> Callable[[ModelRow], Model]:
    """Does the imports, and returns the function that builds the model for a row."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if isinstance(source, HubModel):
        with users_errors(source.name):
            return users_errors(source.name)(pretrained.opened(source))
    sys.argv = [source.path]
    sys.path.insert(0, os.path.dirname(source.path))
    spec = importlib.util.spec_from_file_location("xbench_model", source.path)
    assert spec and spec.loader
    file = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with users_errors(source.name):
        spec.loader.exec_module(file)
    if not callable(function := getattr(file, source.function, None)):
        raise Misuse(
            f"{source.name}: it has no function {source.function}(); add one, or name another as "
            f"FILE:NAME. {RETURNS}"
        )
    return partial(_built, source, function)


def _built(source: PythonModel, function: Callable[..., Any], row: ModelRow) -> Model:
    place, lets = f"{source.name}: {source.function}", dict(row.lets)
    try:
        inspect.signature(function).bind(**lets)
    except TypeError as error:
        raise Misuse(f"{place}{inspect.signature(function)} does not fit --let: {error}") from None
    with users_errors(source.name):
        built = function(**lets)
    match built:
        case (call, Mapping() as named) if callable(call):
            model = Model(call, (), dict(named))
        case (call, tuple() | list() as inputs) if callable(call):
            model = Model(call, tuple(inputs), {})
        case (call, torch.Tensor() as tensor) if callable(call):
            model = Model(call, (tensor,), {})
        case _:
            kinds = (type(x).__name__ for x in (built if isinstance(built, tuple) else [built]))
            raise Misuse(f"{place}() returned {', '.join(kinds)}. {RETURNS}")
    if any(map(torch.nn.parameter.is_lazy, tensors_in(call))):
        model.set_training(False)
        with users_errors(source.name):
            model.call_on_copies()  # a lazy module has no weights before its first call
    return model


@contextmanager
def users_errors(name: str) -> Iterator[None]:
    """Gives an error in the model its traceback. It also serves as a decorator."""
    try:
        yield
    except Misuse:
        raise
    except (Exception, SystemExit) as error:
        message = f"{name} failed under {sys.executable}:\n{users_traceback(error)}"
        raise Misuse("; ".join(filter(None, [message, import_remedy(error)]))) from None
