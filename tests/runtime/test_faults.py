"""Workers that break, signals, and a machine that is short of something."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import FAULTY, PROGRAM, QUICK, xbench

from xbench.results import files
from xbench.runtime import connection, machine, neighbours, processes
from xbench.runtime.host import Host
from xbench.runtime.placement import default_threads
from xbench.worker import threads

ADD = f"elementwise --op add --size 12,13,14 {QUICK} --format csv"
FIRST_WINDOW = list(range(101, 114))


@pytest.mark.parametrize(
    ("fault", "status", "note"),
    [
        ("segfault", "failed", "Segmentation fault"),
        ("out-of-memory", "failed", "memory"),
        ("worker-killed", "failed", "worker"),
        ("exit", "failed", "giving up"),
        ("raise", "failed", "ZeroDivisionError"),
        ("flood", "failed", "printed"),
        ("hang", "timeout", "--timeout"),
    ],
)
def test_a_fault_costs_one_cell(fault, status, note):
    timeout = "--timeout 2" if fault == "hang" else ""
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
        assert "Traceback" not in err


def test_a_second_xbench_says_so_and_waits_for_its_turn():
    command = [PROGRAM, *shlex.split(f"{ADD} -b {FAULTY}")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with hanging() as first, subprocess.Popen(command, **pipes) as second:
        notice = second.stderr.readline()
        first.kill()
        out, _ = second.communicate()
    assert "Another xbench" in notice
    assert (second.returncode, out.count(",ok,")) == (0, 3)


def test_a_suspension_uses_no_budget(monkeypatch):
    """Ctrl-Z shows as a leap of the clock. Here one comes with every tenth visit."""
    calls, ask = [], processes.Process.ask
    monkeypatch.setattr(
        connection, "monotonic", lambda: time.monotonic() + 1000 * (len(calls) // 10)
    )
    monkeypatch.setattr(processes.Process, "ask", lambda *a: calls.append(a) or ask(*a))
    command = f"elementwise --op add --size 8 -b {FAULTY} --threads 1 --timeout 100"
    assert xbench(f"{command} --max-time 1 --precision 0.01% --save results.json").code == 0
    [cell] = files.read("results.json").cases[0].cells
    assert len(calls) > 20 and len(cell.rounds) > 3


def test_a_cell_that_timed_out_is_killed_at_once(monkeypatch):
    alive, read = [], Host.read_references

    def watching(*arguments):
        alive.append(psutil.pid_exists(int(Path("hanging").read_text())))
        return read(*arguments)

    monkeypatch.setattr(Host, "read_references", watching)
    xbench(f"{ADD} -b {FAULTY}:env.FAULT=hang --timeout 1")
    assert alive and not any(alive)


def test_a_worker_is_stopped_before_it_takes_all_the_memory(monkeypatch):
    monkeypatch.setattr(processes, "HARMLESS_BYTES", 200e6)
    monkeypatch.setattr(machine, "free_memory", lambda: 100e6)
    outcome = xbench(f"{ADD} -b {FAULTY}:env.FAULT=greedy")
    assert outcome.column("status") == ["ok", "unsupported", "ok"]
    assert "memory" in outcome.rows[1]["note"]


def test_a_backend_that_starts_only_once_in_a_process_gets_one_for_each_case():
    outcome = xbench(f"{ADD} -b {FAULTY}:env.ONCE=1")
    assert outcome.column("status") == ["ok"] * 3
    assert any("the threads can be set only once" in note for note in outcome.column("note"))


def test_a_case_that_cannot_fit_is_refused_and_the_others_run():
    outcome = xbench(f"elementwise --op add --size 8,4000G -b {FAULTY} {QUICK} --format csv")
    assert outcome.column("status") == ["ok", "unsupported"]
    assert "--size" in outcome.rows[1]["note"]


def test_a_case_that_will_take_minutes_says_so_early(monkeypatch):
    monkeypatch.setattr("xbench.measure.rounds.LONG_STEP", 0)
    outcome = xbench(f"{ADD} --depth 2 -b {FAULTY}:env.FAULT=hang --timeout 0.5")
    assert "minutes" in outcome.err and "--depth 1" in outcome.err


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
    assert (machine.cpu_limit(), default_threads(), machine.free_memory()) == (1.5, 1, 4000)


def test_a_cpu_limit_below_the_threads_gets_a_footnote(monkeypatch):
    monkeypatch.setattr(machine, "cpu_limit", lambda: 0.5)
    assert "cgroup" in xbench(f"{ADD} -b {FAULTY} --shard 1/3").rows[0]["note"]


@pytest.mark.skipif(not threads.sees_waiting(), reason="it needs Linux's scheduler statistics")
def test_a_worker_sees_that_another_program_takes_its_core():
    """Any further load only adds to the waiting."""
    allowed, watched = machine.cores(), threads.Threads()
    os.sched_setaffinity(0, allowed[-1:])
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as neighbour:
        try:
            before, start = watched.usage(), time.monotonic_ns()
            until = time.thread_time() + 0.1
            while time.thread_time() < until:
                pass
            share = threads.waiting_share(before, watched.usage(), time.monotonic_ns() - start, 1)
        finally:
            neighbour.kill()
            os.sched_setaffinity(0, allowed)
    assert share > 0.2


@pytest.mark.parametrize(
    ("idle", "free"),
    [
        (lambda t: [t, t, t], None),
        (lambda t: [t, 0, t], [0, 2]),
        (lambda t: [t, max(0, t - 1), t], None),  # it pauses after a second
        (lambda t: [0, 0, 0], []),
    ],
)
def test_only_a_program_that_never_pauses_holds_a_core(monkeypatch, idle, free):
    slept = []
    fake = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr(neighbours, "time", fake)
    monkeypatch.setattr(neighbours, "_idle_seconds", lambda: dict(enumerate(idle(sum(slept)))))
    assert neighbours.free_cores(3) == free


@pytest.mark.skipif(default_threads() < 2, reason="it needs two cores")
def test_a_run_takes_the_free_cores_and_a_resume_keeps_its_count(monkeypatch):
    command = f"elementwise --op add --size 8 -b {FAULTY} --max-time 1ms --save a.json --resume"
    monkeypatch.setattr(Host, "free_cores", lambda *_: machine.cores()[:1])
    assert xbench(command).code == 0
    saved = files.read("a.json")
    assert (saved.targets[0].settings["threads"], saved.machine.cores) == (1, len(machine.cores()))
    assert saved.targets[0].held_cores == default_threads() - 1
    saved.complete, saved.cases = False, []
    Path("a.json").write_bytes(files.encode(saved))
    monkeypatch.setattr(Host, "free_cores", lambda *_: None)
    assert xbench(f"{command} --format csv").column("threads") == ["1"]


def test_the_remedy_for_a_case_too_large_is_one_that_saves_memory():
    outcome = xbench(f"dwconv --resolution 100000 --kernel 3 -b {FAULTY} {QUICK} --format csv")
    assert "--resolution" in outcome.rows[0]["note"]


def test_a_killed_export_leaves_neither_files_nor_a_process(tmp_path):
    Path("temporary").mkdir()
    Path("model.py").write_text(
        "import os, time, torch\n"
        "def forward(x):\n"
        "    if torch.compiler.is_exporting():\n"
        "        open('pid.tmp', 'w').write(str(os.getpid())); os.rename('pid.tmp', 'pid')\n"
        "        time.sleep(99)\n"
        "    return x + 1\n"
        "def build(): return forward, torch.ones(4)"
    )
    variables = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    with subprocess.Popen([PROGRAM, "model", "model.py", *QUICK.split()], env=variables) as process:
        eventually(Path("pid").exists)
        assert list(Path("temporary").rglob("*.npz"))
        process.kill()
    eventually(lambda: not list(Path("temporary").glob("xbench-*")))
    eventually(lambda: not psutil.pid_exists(int(Path("pid").read_text())))
