"""Run a user's file, and take the model that it builds."""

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

from xbench.harness.users_code import import_remedy, run_file, users_traceback
from xbench.protocol.work import HubModel, ModelRow, PythonModel, TorchModel
from xbench.workloads.base import Misuse
from xbench.workloads.model import pretrained
from xbench.workloads.model.model import Model
from xbench.workloads.model.tensors import tensors_in

RETURNS = (
    "It must return (model, inputs): a module or a function, and a tuple or a dict of its arguments"
)


def model_factory(torch_model: TorchModel) -> Callable[[ModelRow], Model]:
    """Does the imports, and returns the function that builds the model for a row."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if isinstance(torch_model, HubModel):
        with users_errors(torch_model.name):
            factory = pretrained.model_factory(torch_model)
        return users_errors(torch_model.name)(factory)
    sys.argv = [torch_model.path]
    sys.path.insert(0, os.path.dirname(torch_model.path))
    with users_errors(torch_model.name):
        file = run_file("xbench_model", torch_model.path)
    if not callable(function := getattr(file, torch_model.function, None)):
        raise Misuse(
            f"{torch_model.name}: it has no function {torch_model.function}(); add one, or name "
            f"another as FILE:NAME. {RETURNS}"
        )
    return partial(_built, torch_model, function)


def _built(torch_model: PythonModel, function: Callable[..., Any], row: ModelRow) -> Model:
    place = f"{torch_model.name}: {torch_model.function}"
    lets = dict(row.lets)
    try:
        inspect.signature(function).bind(**lets)
    except TypeError as error:
        raise Misuse(f"{place}{inspect.signature(function)} does not fit --let: {error}") from None
    with users_errors(torch_model.name):
        built = function(**lets)
    match built:
        case (call, Mapping() as named) if callable(call):
            model = Model(call, (), dict(named))
        case (call, tuple() | list() as inputs) if callable(call):
            model = Model(call, tuple(inputs), {})
        case (call, torch.Tensor() as tensor) if callable(call):
            model = Model(call, (tensor,), {})
        case _:
            values = built if isinstance(built, tuple) else [built]
            kinds = ", ".join(type(value).__name__ for value in values)
            raise Misuse(f"{place}() returned {kinds}. {RETURNS}")
    if any(map(torch.nn.parameter.is_lazy, tensors_in(call))):
        model.set_mode(training=False)
        with users_errors(torch_model.name):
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
        if remedy := import_remedy(error):
            message += f"; {remedy}"
        raise Misuse(message) from None
