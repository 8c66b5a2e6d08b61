"""Workers that break, signals, and a machine that is short of something."""

import os
import re
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support import FAULTY, PROGRAM, QUICK, shell, xbench

from xbench.measure import machine
from xbench.measure.host import Host, clock, processes
from xbench.measure.samples import Probe
from xbench.results import files

ADD = f"elementwise --op add --size 12,13,14 {QUICK} --format csv"
FIRST_WINDOW = list(range(101, 114))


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
    """An xbench that has finished one window. One target hangs in the next; one is suspended."""
    command = f"{ADD} -b {FAULTY},{FAULTY}:env.FAULT=hang --save results.json"
    command = command.replace("12,13,14", f"{FIRST_WINDOW[0]}..{FIRST_WINDOW[-1]},1..13")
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
    assert [result.params["size"] for result in files.read("results.json").cases] == FIRST_WINDOW
    if number != signal.SIGKILL:
        assert (process.returncode, len(out.splitlines())) == (130, 1 + 2 * len(FIRST_WINDOW))
        assert err.endswith("Interrupted.\n") and "Traceback" not in err


def test_a_second_xbench_says_so_and_waits_for_its_turn():
    command = [PROGRAM, *shlex.split(f"{ADD} -b {FAULTY}")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with hanging() as first, subprocess.Popen(command, **pipes) as second:
        notice = second.stderr.readline()
        first.kill()
        out, _ = second.communicate()
    assert "Another xbench is running" in notice
    assert (second.returncode, out.count(",ok,")) == (0, 3)


def test_a_suspension_uses_no_budget_and_spoils_its_samples(monkeypatch):
    """Ctrl-Z shows as a leap of the clock. Here one comes with every tenth visit."""
    calls, ask = [], processes.Process.ask
    monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + 1000 * (len(calls) // 10))
    monkeypatch.setattr(processes.Process, "ask", lambda *a: calls.append(a) or ask(*a))
    monkeypatch.setattr(Host, "probe", lambda *_: Probe(1, 0, 1))  # so that nothing else is dropped
    monkeypatch.setattr(Host, "usual_probe", lambda *_: Probe(1, 0))
    monkeypatch.setattr(Host, "remember_probe", lambda *_: None)
    command = f"elementwise --op add --size 8 -b {FAULTY} --threads 1 --timeout 100"
    assert xbench(f"{command} --max-time 1 --precision 0.01% --save results.json").code == 0
    [cell] = files.read("results.json").cases[0].cells
    assert len(calls) > 20 and any(round_.dropped for round_ in cell.rounds)


def test_a_cell_that_timed_out_is_killed_at_once(monkeypatch):
    alive, probe = [], Host.probe

    def watching(*arguments):
        alive.append(psutil.pid_exists(int(Path("hanging").read_text())))
        return probe(*arguments)

    monkeypatch.setattr(Host, "probe", watching)
    xbench(f"{ADD} -b {FAULTY}:env.FAULT=hang --timeout 1")
    assert alive and not any(alive)


def test_a_worker_is_stopped_before_it_takes_all_the_memory(monkeypatch):
    monkeypatch.setattr(processes, "HARMLESS_BYTES", 200e6)
    monkeypatch.setattr(machine, "free_memory", lambda: 100e6)
    outcome = xbench(f"{ADD} -b {FAULTY}:env.FAULT=greedy")
    assert outcome.column("status") == ["ok", "unsupported", "ok"]
    assert re.search(r"stopped when it had taken 0\.[2-9] GB", outcome.rows[1]["note"])


def test_a_backend_that_starts_only_once_in_a_process_gets_one_for_each_case():
    outcome = xbench(f"{ADD} -b {FAULTY}:env.ONCE=1")
    assert outcome.column("status") == ["ok"] * 3
    assert any("the threads can be set only once" in note for note in outcome.column("note"))


def test_a_case_that_cannot_fit_is_refused_and_the_others_run():
    outcome = xbench(f"elementwise --op add --size 8,4000G -b {FAULTY} {QUICK} --format csv")
    assert outcome.column("status") == ["ok", "unsupported"]
    assert "GB is free; use a smaller --size" in outcome.rows[1]["note"]


def test_a_case_that_will_take_minutes_says_so_early(monkeypatch):
    monkeypatch.setattr("xbench.measure.cells.LONG_STEP", 0)
    outcome = xbench(f"{ADD} --depth 2 -b {FAULTY}:env.FAULT=hang --timeout 0.5")
    assert "may take minutes on faulty" in outcome.err and "use --depth 1" in outcome.err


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


@contextmanager
def spinning(cores):
    """A program that never pauses. Yields how to start another on the same cores."""
    there = {"preexec_fn": lambda: os.sched_setaffinity(0, cores)}
    with subprocess.Popen(["sh", "-c", "while :; do :; done"], **there) as neighbour:
        try:
            yield lambda command: subprocess.run(
                [PROGRAM, *shlex.split(command)], capture_output=True, text=True, **there
            )
        finally:
            neighbour.kill()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs Linux")
def test_samples_that_a_neighbour_disturbed_give_no_plain_number():
    with spinning(machine.cores()[-1:]) as run:
        done = run(f"{ADD} -b {FAULTY} --size 16M --shard 4/4")
    assert "other processes kept taking its cores" in done.stdout or "was busy" in done.stdout
    assert "--threads" not in done.stdout + done.stderr  # there is only one


@pytest.mark.skipif(machine.default_threads() < 2, reason="it needs two cores")
def test_beside_a_program_that_never_pauses_the_free_cores_are_used_and_a_resume_keeps_them():
    command = f"elementwise --op add --size 8 -b {FAULTY} --max-time 1ms --save a.json --resume"
    with spinning(machine.cores()[-2:]) as run:
        done = run(command)
    assert done.returncode == 0 and "keep 1 of the 2 cores busy" in done.stderr
    assert "1 thread" in done.stdout
    saved = files.read("a.json")
    assert (saved.targets[0].settings["threads"], saved.machine.cores) == (1, 2)
    saved.complete, saved.cases = False, []
    Path("a.json").write_bytes(files.encode(saved))
    there = ",".join(map(str, machine.cores()[-2:]))
    assert shell(f"taskset -c {there} xbench {command}").code == 0
    assert len(files.read("a.json").cases) == 1


def test_the_remedy_for_a_case_too_large_is_one_that_saves_memory():
    outcome = xbench(f"dwconv --resolution 100000 --kernel 3 -b {FAULTY} {QUICK} --format csv")
    assert outcome.rows[0]["note"].endswith("use a smaller --resolution")
