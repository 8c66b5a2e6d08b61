"""A simulated machine whose true times are known, in place of xbench's Host.

Everything else is real: the command line, the scheduling, the worker's checks and its timed loop.
"""

import json
from dataclasses import dataclass, field
from itertools import count, cycle
from math import exp, inf
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from support import xbench

from xbench.backends import Backend
from xbench.protocol.messages import Failure, Loaded
from xbench.runtime.connection import Fault
from xbench.runtime.references import Reading
from xbench.worker.session import Session

REFERENCE_MS = 0.15


@dataclass
class Framework:
    """An asynchronous one. A layer of `add --size N` takes N × `ms` on its device."""

    ms: float = 0.01
    spell: float = 2.0  # how many times as long it takes in a slow spell
    offset: float = 0.0  # the standard deviation of each process's own log speed
    sync_ms: float = 0.0  # what a sync costs after any work
    slow_every: int = 0  # every n-th call takes ten times as long
    lazy: bool = False  # it computes only what leads to a synced result
    start_ms: float = 0.0  # of a layer's first call in a process
    calls: count = field(default_factory=count)


@dataclass
class Card:
    """An accelerator. Each process that uses it opens a context, which is slow."""

    machine: object = None
    start_ms: float = 2000
    exclusive: bool = False
    memory: float = 16e9
    others: int = 0  # programs
    throttled: list = field(default_factory=list)  # stretches in which it is 1.5 times slower
    timer_error: float = 1.0  # of its events
    contexts: int = 0
    opened: int = 0
    uuid = "GPU-simulated"

    def open_context(self):
        if self.exclusive and self.contexts:
            raise Fault("failed", "all CUDA-capable devices are busy or unavailable")
        self.contexts, self.opened = self.contexts + 1, self.opened + 1
        self.machine.ns += self.start_ms * 1e6

    def free_bytes(self):
        return self.memory

    def programs(self):
        return self.others + self.contexts

    def is_overheated(self):
        return self.machine.during(self.throttled)


@dataclass
class Machine:
    frameworks: list
    spells: list = field(default_factory=list)  # (start, end) in seconds
    busy: list = field(default_factory=list)  # stretches in which other programs take half
    reference_spell: float = 2.0
    history: dict = field(default_factory=dict)  # each cell's best time in earlier windows
    interrupt_at: float = inf
    card: Card | None = None
    seed: int = 0
    ns: float = 0.0
    forks: int = 0

    def __post_init__(self):
        self.random = Random(self.seed)
        self.clock = SimpleNamespace(now=lambda: self.ns / 1e9, pauses=0)
        self._unstarted = cycle(self.frameworks)
        if self.card:
            self.card.machine = self

    def during(self, stretches):
        return any(start <= self.ns / 1e9 < end for start, end in stretches)

    def read_clock(self):
        self.ns += 20
        return self.ns

    def start_worker(self, python, variables, load):
        return Worker(self, next(self._unstarted))

    def read_references(self, threads):
        self.ns += 0.5e6
        if self.ns > self.interrupt_at * 1e9:
            raise KeyboardInterrupt
        ms = REFERENCE_MS * (self.reference_spell if self.during(self.spells) else 1)
        ms *= self.random.uniform(1, 1.02)
        return Reading(ms, ms)

    def best_times(self):
        return dict(self.history)

    def remember_times(self, times):
        self.history |= {key: min(ms, self.history.get(key, inf)) for key, ms in times.items()}

    def watch_neighbours(self, own):
        return SimpleNamespace(can_tell=lambda: True, seconds=lambda: inf)

    def waiting_share(self, *_):
        return 0.5 if self.during(self.busy) else 0.0

    def find_card(self, device, name, variables):
        return self.card if device.startswith("cuda") else None

    def free_cores(self, wanted):
        return None

    def close(self):
        pass

    def run(self, options):
        """The outcome of an `elementwise --op add`, with a target for each framework."""
        targets = ",".join(f"numpy:label={name}" for name in "abcd"[: len(self.frameworks)])
        device = "" if "--device" in options else f"--device {'cuda' if self.card else 'cpu'}"
        return self.command(f"elementwise --op add -b {targets} {device} {options}")

    def command(self, line):
        with (
            patch("xbench.commands.execution.Host", lambda: self),
            patch("xbench.commands.workers.Host", lambda: self),
            patch("xbench.harness.timer.perf_counter_ns", self.read_clock),
            patch("xbench.worker.sampler.process_time_ns", lambda: self.ns),
            patch("xbench.harness.system.page_faults", lambda: 0),
            patch("xbench.harness.users_code.last_change", lambda: 0),
            patch("xbench.harness.system.heap_end", lambda: 0),
            patch("xbench.harness.system.free_heap_bytes", lambda: 0),
            patch("xbench.worker.threads.Threads.usage", lambda _: {}),
            patch("xbench.worker.sampler.waiting_share", self.waiting_share),
        ):
            return xbench(line)

    def rows(self, options):
        outcome = self.run(f"{options} --format csv")
        assert outcome.code == 0, outcome
        return outcome.rows

    def cases(self, options):
        return json.loads(self.run(f"{options} --format json").out)["cases"]


def spells(seed, share=0.5, longest=4.0):
    """Slow spells and calm stretches in turn, over two minutes."""
    random, found, now = Random(seed), [], -longest
    while now < 120:
        length = random.uniform(0.3, longest)
        found.append((now, now + length))
        now += length + random.uniform(0.3, longest) * (1 - share) / share
    return found


@dataclass
class Worker:
    machine: Machine
    framework: Framework
    has_fixed_addresses = True

    def loaded(self):
        return Loaded("simulated", "1", "3", np.__version__, {}, "settled", sees_waiting=True)

    def fork(self, settings, timeout):
        self.machine.ns += 10e6
        self.machine.forks += 1
        card = self.machine.card if settings["device"] != "cpu" else None
        return Process(Session(backend_for(self.machine, self.framework), settings), card)

    def close(self):
        pass


@dataclass
class Process:
    session: Session
    card: Card | None
    has_context = False
    pid = 0
    alive = True

    def ask(self, request, on_wait=None):
        if self.card and not self.has_context:
            self.card.open_context()
            self.has_context = True
        reply = self.session.answer(request)
        if isinstance(reply, Failure):
            raise Fault(**vars(reply))
        return reply

    def close(self):
        if self.has_context:
            self.card.contexts -= 1


def backend_for(machine, framework):
    luck, device = exp(machine.random.gauss(0, framework.offset)), SimpleNamespace(done=None)
    debts = {}  # for a lazy framework, the work that each result still needs

    class Simulated(Backend):
        placeable = False
        devices = ("cpu", "cuda", "xpu") if machine.card else ("cpu",)

        def gpu_name(self):
            return "Simulated 9000"

        def event_ms(self, run):
            start = machine.ns
            result = run()
            ms = (device.done - start) / 1e6 * machine.card.timer_error
            self.sync(result)
            return ms

        def upload(self, array, spec):
            tensor = array.copy()
            debts.pop(id(tensor), 0)
            return tensor

        def download(self, tensor, spec):
            return tensor

        def dtype(self, tensor):
            return tensor.dtype.name

        def sync(self, result):
            if owed := debts.pop(id(result), 0):
                device.done = machine.ns + owed
            if device.done is not None:
                machine.ns = max(machine.ns, device.done) + framework.sync_ms * 1e6
                device.done = None

        def alternatives(self, case):
            return [{"layout": "nhwc"}, {"compile": True}]

        def elementwise(self, case):
            return self.costing(np.add, case.size)

        def matmul(self, case):
            return self.costing(np.matmul, case.m**3)

        def costing(self, function, size):
            calls = count()
            by_settings = (0.5 if self.nhwc else 1) * (3 if self.settings.compile else 1)

            def layer(x, y):
                call = next(calls)
                ms = size * framework.ms * luck * by_settings * machine.random.uniform(1, 1.01)
                ms *= framework.spell if machine.during(machine.spells) else 1
                ms *= 2 if machine.during(machine.busy) else 1
                ms *= 1.5 if machine.card and machine.card.is_overheated() else 1
                every = framework.slow_every
                ms *= 10 if every and next(framework.calls) % every == 1 else 1
                machine.ns += 1000 + 1e6 * framework.start_ms * (call == 0)
                with np.errstate(all="ignore"):
                    result = function(x, y)
                if framework.lazy:
                    debts[id(result)] = debts.pop(id(x), 0) + ms * 1e6
                else:
                    device.done = max(device.done or 0, machine.ns) + ms * 1e6
                return result

            return layer

    return Simulated
