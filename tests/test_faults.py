"""Workers that break, signals, and a machine that is short of something."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support import FAULTY, PROGRAM, QUICK, cases, xbench

from xbench.measure import clock, machine
from xbench.measure.contender import Contender
from xbench.results import files

ADD = f"elementwise --op add --size 12,13,14 {QUICK} --format csv"


@pytest.mark.parametrize(
    ("fault", "status", "note"),
    [
        ("segfault", "failed", "crashed (Segmentation fault"),
        ("out-of-memory", "failed", "most likely for lack of memory"),
        ("worker-killed", "failed", "the worker"),
        ("exit", "failed", "exit code 7; its last output: giving up"),
        ("raise", "failed", "ZeroDivisionError"),
        ("flood", "failed", "printed over 32 MB"),
        ("hang", "timeout", "raise --timeout"),
    ],
)
def test_a_fault_costs_one_cell(fault, status, note):
    timeout = "--timeout 2" * (fault == "hang")
    outcome = xbench(f"{ADD} -b {FAULTY},{FAULTY}:env.FAULT={fault} {timeout}")
    assert outcome.code == 1
    assert outcome.column("status") == ["ok", "ok", "ok", status, "ok", "ok"]
    assert note in outcome.rows[3]["note"]
    assert "chatter" not in outcome.err


def test_a_time_that_includes_page_faults_says_so():
    outcome = xbench(f"{ADD} -b {FAULTY}:env.FAULT=new-pages")
    assert ["page faults" in note for note in outcome.column("note")] == [False, True, False]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def hanging():
    """An xbench that has finished one case. One target hangs in the next; one is suspended."""
    command = f"{ADD} -b {FAULTY},{FAULTY}:env.FAULT=hang,{FAULTY} --save results.json"
    with psutil.Popen(
        [PROGRAM, *shlex.split(command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            eventually(Path("hanging").exists)
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_signal_keeps_the_finished_rows_and_leaves_no_worker(number):
    with hanging() as process:
        workers = process.children(recursive=True)
        assert psutil.STATUS_STOPPED in [worker.status() for worker in workers]
        process.send_signal(number)
        out, err = process.communicate()
    eventually(lambda: all(map(is_gone, workers)))
    assert [result.params["size"] for result in files.read("results.json").cases] == [12]
    if number != signal.SIGKILL:
        assert (process.returncode, len(out.splitlines()), err) == (130, 4, "Interrupted.\n")


def test_a_second_xbench_says_so_and_waits_for_its_turn():
    command = [PROGRAM, *shlex.split(f"{ADD} -b {FAULTY}")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with hanging() as first, subprocess.Popen(command, **pipes) as second:
        notice = second.stderr.readline()
        first.kill()
        out, _ = second.communicate()
    assert "Another xbench is running" in notice
    assert (second.returncode, out.count(",ok,")) == (0, 3)


def test_a_suspension_uses_no_budget_and_spoils_its_pair(monkeypatch):
    """Ctrl-Z shows as a leap of the clock. Here one comes with every 25th request for a sample."""
    calls, sample = [], Contender.sample
    monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + 1000 * (len(calls) // 25))
    monkeypatch.setattr(Contender, "sample", lambda *a: calls.append(a) or sample(*a))
    command = f"elementwise --op add --size 8 -b {FAULTY},{FAULTY} --threads 1 --timeout 100"
    assert xbench(f"{command} --max-time 1 --save results.json").code == 0
    for cell in files.read("results.json").cases[0].cells:
        assert sum(len(round_.dropped) for round_ in cell.rounds) >= len(calls) // 25 > 0


def test_a_case_that_cannot_fit_is_refused_and_the_others_run():
    outcome = xbench(f"elementwise --op add --size 8,4000G -b {FAULTY} {QUICK} --format csv")
    assert outcome.column("status") == ["ok", "unsupported"]
    assert "GB is free; use a smaller --size" in outcome.rows[1]["note"]


def test_a_case_that_will_take_minutes_says_so_early(monkeypatch):
    monkeypatch.setattr("xbench.measure.rounds.MINUTES", 0)
    outcome = xbench(f"elementwise --op add --size 8 --depth 2 -b {FAULTY} {QUICK}")
    assert "will take minutes on faulty" in outcome.err and "use --depth 1" in outcome.err


CGROUPS = {
    "0::/job/step": {
        "job/cpu.max": "150000 100000",
        "job/step/cpu.max": "max 100000",
        "job/memory.max": "5000",
        "job/memory.stat": "anon 1000\nfile 3000",
    },
    "3:cpu,cpuacct:/job\n2:memory:/job": {
        "cpu/cpu.cfs_quota_us": "-1",
        "cpu/job/cpu.cfs_quota_us": "150000",
        "cpu/job/cpu.cfs_period_us": "100000",
        "memory/job/memory.limit_in_bytes": "5000",
        "memory/job/memory.stat": "total_rss 1000",
    },
}


@pytest.mark.parametrize("membership", CGROUPS, ids=["v2", "v1"])
def test_a_cgroups_limits_count(membership, monkeypatch):
    for name, text in {"membership": membership, **CGROUPS[membership]}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", Path())
    monkeypatch.setattr(machine, "MEMBERSHIP", Path("membership"))
    assert (machine.cpu_limit(), machine.default_threads(), machine.free_memory()) == (1.5, 1, 4000)


def test_a_cpu_limit_below_the_threads_gets_a_footnote(monkeypatch):
    monkeypatch.setattr(machine, "cpu_limit", lambda: 0.5)
    assert "a cgroup allows 0.5 CPUs" in xbench(f"{ADD} -b {FAULTY} --shard 1/3").rows[0]["note"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs Linux")
def test_samples_that_a_neighbour_disturbed_give_no_plain_number():
    core = max(os.sched_getaffinity(0))
    on_one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, {core})}
    command = [PROGRAM, *shlex.split(f"{ADD} -b {FAULTY} --size 16M --shard 4/4")]
    with subprocess.Popen(["sh", "-c", "while :; do :; done"], **on_one_core) as neighbour:
        try:
            out = subprocess.run(command, capture_output=True, text=True, **on_one_core).stdout
        finally:
            neighbour.kill()
    assert "other processes kept taking its cores" in out or "the machine was busy" in out


class Waking:
    """A process whose run takes 0.7 ms, or 1 ms just after a suspension, unless it is stalled."""

    def __init__(self, stall_ms):
        self.stall_ms = stall_ms

    def ask(self, do, warm=0, **_):
        ns = 1e6 * (self.stall_ms or (0.7 if warm else 1.0))
        return {
            "prepare": {"first_call_ns": ns, "notes": []},
            "sample": {"run_ns": ns, "wall_ns": ns, "ran_ns": ns, "waited_ns": 0, "grew": False},
            "floor": 100,
        }.get(do, ns)


@pytest.mark.parametrize("stall_ms", [0, 5, 30, 400])
def test_a_stall_while_calibrating_does_not_cost_the_warm_up(runner, stall_ms):
    [case] = cases("elementwise --op add --size 16")
    contender = Contender(case, runner("torch"))
    contender.check(Waking(stall_ms), seed=0)
    contender.calibrate(Waking(stall_ms), block=False)
    for _ in range(2):
        contender.open_round()
        contender.sample(Waking(0), block=False)
    assert [round_.ms for round_ in contender.rounds] == [[0.7], [0.7]]
    assert contender.rounds[1].runs in (3, 4)
    assert contender.floor_seconds == 100 / 1e9


def test_the_remedy_for_a_case_too_large_is_one_that_saves_memory():
    outcome = xbench(f"dwconv --resolution 100000 --kernel 3 -b {FAULTY} {QUICK} --format csv")
    assert outcome.rows[0]["note"].endswith("use a smaller --resolution")
