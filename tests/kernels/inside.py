"""Drives an adapter directly, in the interpreter that has its framework.

`inside(backend, name, ...)` calls this file's function of that name there, and returns its result.
"""

import json
import os
import sys
import time
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np

from xbench.backends.base import Settings, Unsupported
from xbench.ops import operator
from xbench.ops.case import Spec
from xbench.ops.dtypes import EVERY_DTYPE
from xbench.protocol import channel
from xbench.workloads.operator import check
from xbench.workloads.operator.cell import LoadedCell


@cache
def server(backend):
    """It imports the framework once, forks for each request, and ends with the tests."""
    from support import ROOT, Quiet

    from xbench.envs import build, pythons, recipes, store

    environment = store.Environment(backend, recipes.RECIPES[backend].version)
    here = pythons.has_here(backend)
    python = sys.executable if here else build.provide(environment, Quiet(), may_install=True)
    variables = {"PYTHONPATH": str(ROOT / "src"), "OPENBLAS_NUM_THREADS": "1"}
    variables["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # nothing here is timed
    command = [python, "-W", "ignore", __file__, backend]
    return Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | variables, text=True)


def inside(backend, function, *arguments):
    process, reply = server(backend), Path("reply.json").absolute()
    request = channel.encode([str(reply), function, *arguments])
    print(request, file=process.stdin, flush=True)
    assert process.stdout.readline() == "0\n", reply.exists() and reply.read_text()
    return json.loads(reply.read_text())


class Layer(LoadedCell):
    """One case on an instance of its own."""

    def __init__(self, adapter, case, threads=1, **settings):
        super().__init__(adapter(Settings("cpu", threads, **settings)), case, seed=0)
        self.layer = self.backend.build(case)

    def draw(self):
        arrays = self.definition.inputs(self.case, self.rng)
        return arrays, self.upload(arrays)

    __call__, check = LoadedCell.call, check.outputs


def outcome(adapter, case, layout):
    """'native' or 'composed' if the output is right, or None if the case is declined."""
    if operator(case.operator).undefined(case):
        return None
    try:
        layer = Layer(adapter, case, layout=layout)
        arrays, operands = layer.draw()
        layer.check(arrays, layer(operands))
    except Unsupported:
        return None
    except Exception as error:
        if adapter(Settings("cpu", 1)).refusal(error):
            return None
        raise AssertionError(case) from error
    composed = any(note.startswith("composed") for note in layer.backend.notes)
    return "composed" if composed else "native"


def outcomes(adapter, layout, rows):
    return [[outcome(adapter, case, layout) for case in row] for row in rows]


def in_turn(adapter, cases):
    """Several instances, each with two sets of operands."""
    both = ({"weights": "constant"}, {"weights": "input"})
    layers = [Layer(adapter, case, **each) for case in cases for each in both]
    calls = [(layer, *layer.draw()) for _ in range(2) for layer in layers] * 2
    for layer, arrays, operands in calls:
        layer.check(arrays, layer(operands))  # at once, as the next call may reuse its memory
    return len(calls)


def overwritten(adapter, cases):
    """Whether the operands take new values, which the next call then computes with."""
    answers = []
    for case in cases:
        layer = Layer(adapter, case, weights="input")
        (old, operands), (new, _) = layer.draw(), layer.draw()
        layer(operands)
        versions = [getattr(tensor, "_version", None) for tensor in operands]
        done = all(map(layer.backend.overwrite, operands, new, layer.specs))
        assert versions == [getattr(tensor, "_version", None) for tensor in operands]
        layer.check(new if done else old, layer(operands))
        answers.append(done)
    return answers


def lacking_dtypes(adapter):
    """Those that it declines. Every other must come back as it went, at any rank."""
    backend, lacking = adapter(Settings("cpu", 1)), []
    for dtype in EVERY_DTYPE:
        try:
            backend.require(dtype)
        except Unsupported:
            lacking.append(dtype)
            continue
        for shape in ((), (1,), (3, 1, 4)):
            values = np.resize([-3, 0, 100], shape) + (2j if dtype == "complex64" else 0)
            array = np.asarray(values).astype("float32" if dtype == "bfloat16" else dtype)
            spec = Spec("x", shape, dtype)
            tensor = backend.upload(array, spec)
            backend.sync(tensor)
            back = backend.download(tensor, spec)
            assert (backend.dtype(tensor), back.dtype, back.shape) == (dtype, array.dtype, shape)
            assert np.array_equal(back, array), spec
    return lacking


def with_weights(adapter, case):
    """For each setting, whether the output follows a later change to the weights' memory."""
    follows = {}
    for weights in ("auto", "constant", "input"):
        layer = Layer(adapter, case, weights=weights)
        (_, operands), (new, _) = layer.draw(), layer.draw()
        result = layer.definition.result(layer.case)
        before = layer.backend.download(layer(operands), result).copy()
        layer.backend.overwrite(operands[1], new[1], layer.specs[1])
        changed = (layer.backend.download(layer(operands), result) != before).any()
        follows[weights] = [layer.backend.recorded()["weights"], bool(changed)]
    return follows


def composed_on_cuda(adapter, case, releases):
    """Whether each release of ONNX Runtime would get a composed graph. No session is opened."""
    from xbench.backends.onnxruntime import graph

    answers = []
    for release in releases:
        graph.RELEASE, backend = tuple(release), adapter(Settings("cuda:0", 1))
        backend._layer = lambda *_: None
        backend.build(case)
        answers.append(any(note.startswith("composed") for note in backend.notes))
    return answers


def idle_share(adapter, case):
    """The share of a core that a subclass's threads still take after rest()."""
    layer = Layer(type("Mine", (adapter,), {}), case, threads=2)
    layer(layer.draw()[1])
    layer.backend.rest()
    used, start = time.process_time(), time.perf_counter()
    time.sleep(0.02)
    return (time.process_time() - used) / (time.perf_counter() - start)


def threads_added(adapter, case):
    """How many threads each of three instances starts, at two threads each."""
    counts, layers = [len(os.listdir("/proc/self/task"))], []
    for _ in range(3):
        layers.append(Layer(adapter, case, threads=2))
        layers[-1](layers[-1].draw()[1])
        counts.append(len(os.listdir("/proc/self/task")))
    return np.diff(counts).tolist()


def serve(name):
    statuses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a framework may print
    module = import_module(f"xbench.backends.{name}")
    [adapter] = (value for key, value in vars(module).items() if key.lower() == f"{name}backend")
    adapter.preload(Settings("cpu", 1), backward=True)
    for reply, function, *arguments in map(channel.decode, sys.stdin):
        if not os.fork():
            try:
                Path(reply).write_text(json.dumps(globals()[function](adapter, *arguments)))
                os._exit(0)
            except Exception:
                Path(reply).write_text(traceback.format_exc())
                os._exit(1)
        print(os.wait()[1], file=statuses, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
