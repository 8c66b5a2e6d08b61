"""The default count of threads and their cores, on made-up machines as Linux would show them."""

import os
from pathlib import Path
from types import SimpleNamespace

import documents
import pytest
from support import FAULTY, xbench

from xbench.analysis.compare import compare
from xbench.plan.targets import parse_targets
from xbench.protocol.messages import Describe
from xbench.runtime import machine, placement


def core(*cpus, socket=0, capacity=None):
    """The files of one physical core."""
    facts = {
        "topology/thread_siblings_list": ",".join(map(str, cpus)),
        "topology/physical_package_id": socket,
        "cpu_capacity": capacity,
    }
    return {
        f"system/cpu/cpu{n}/{name}": v for n in cpus for name, v in facts.items() if v is not None
    }


def arm(*capacities):
    return len(capacities), [core(n, capacity=each) for n, each in enumerate(capacities)]


MACHINES = {
    "laptop": (8, [core(n, n + 4) for n in range(4)]),
    "hybrid": (
        22,
        [
            *(core(n, n + 1, capacity=1024) for n in range(0, 12, 2)),
            *(core(n, capacity=1024) for n in range(12, 22)),
            {"cpu_core/cpus": "0-11"},
        ],
    ),
    "server": (128, [core(n, n + 64, socket=n // 32) for n in range(64)]),
    "server, sockets in turn": (128, [core(n, n + 64, socket=n % 2) for n in range(64)]),
    "server, siblings adjacent": (128, [core(2 * n, 2 * n + 1, socket=n // 32) for n in range(64)]),
    "big.LITTLE": arm(414, 414, 414, 414, 1002, 1002, 1024, 1024),
    "container": (6, []),
    "VM of one core": (2, [core(0, 1)]),
    "VM of a socket for each CPU": (4, [core(n, socket=n) for n in range(4)]),
    "one big core": arm(400, 400, 1024),
}


@pytest.fixture
def on(monkeypatch):
    """Puts this process on a made-up machine, perhaps with an affinity mask and a CPU limit."""

    def move_to(name, mask=None, limit=None):
        count, parts = MACHINES[name]
        for path, text in (item for part in parts for item in part.items()):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(f"{text}\n")
        masks = [mask or range(count)]
        monkeypatch.setattr(machine, "DEVICES", Path())
        monkeypatch.setattr(machine, "cpu_limit", lambda: limit)
        monkeypatch.setattr("sys.platform", "linux")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: masks[-1], raising=False)
        monkeypatch.setattr(
            os, "sched_setaffinity", lambda _, new: masks.append(new), raising=False
        )

    return move_to


def chosen(specs="numpy", resumed=None, free=None):
    """The default, each target's cores, and the cores of xbench itself."""
    targets, before = parse_targets(specs, {"numpy": ()}), machine.cores()
    host = SimpleNamespace(free_cores=lambda wanted: free)
    with placement.placed(host, targets, resumed, print) as threads:
        found = threads, [threads.cores_for(t.settings) for t in targets], machine.cores()
    assert machine.cores() == before
    return found


@pytest.mark.parametrize(
    ("name", "mask", "limit", "count", "cores"),
    [
        ("laptop", None, None, 4, range(4)),
        ("hybrid", None, None, 6, range(0, 12, 2)),
        ("server", None, None, 32, range(32)),
        ("server, sockets in turn", None, None, 32, range(0, 64, 2)),
        ("server, siblings adjacent", None, None, 32, range(0, 64, 2)),
        ("big.LITTLE", None, None, 4, range(4, 8)),
        ("container", None, None, 6, range(6)),
        ("VM of one core", None, None, 2, range(2)),
        ("VM of a socket for each CPU", None, None, 4, range(4)),
        ("one big core", None, None, 1, [1, 2]),
        ("laptop", [1, 2, 5, 7], None, 3, [1, 2, 7]),
        ("laptop", [3], None, 1, [3]),
        ("hybrid", range(12, 20), None, 8, range(12, 20)),
        ("server", range(28, 44), None, 12, range(32, 44)),
        ("server", None, 4.5, 4, range(32)),
        ("container", None, 0.5, 1, range(6)),
    ],
)
def test_the_default_is_the_performance_cores_of_one_socket(on, name, mask, limit, count, cores):
    on(name, mask, limit)
    threads, [given], watched = chosen()
    assert (threads.threads, sorted(given), watched) == (count, list(cores), list(cores))


@pytest.mark.parametrize(("answer", "count"), [("4", 4), ("", 6)])
def test_macos_tells_only_how_many_performance_cores_it_has(on, monkeypatch, answer, count):
    on("container")
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(machine, "_output", lambda *_: answer)
    assert placement.default_threads() == count


@pytest.mark.parametrize("name", MACHINES)
def test_any_count_has_a_cpu_for_each_thread_and_leads_on_a_performance_core(on, name):
    on(name)
    cpus = machine.cpus()
    for threads in range(1, len(cpus) + 1):
        cores = placement.cores_for(threads, cpus)
        assert len(set(cores)) >= threads
        assert cpus[cores[0]] in placement.preferred(cpus)


def test_more_threads_take_whole_cores_first_and_leave_other_targets_where_they_were(on):
    on("server")
    _, cores, _ = chosen("numpy:threads=1,numpy:threads=64,numpy:placement=system")
    assert list(map(sorted, cores)) == [list(range(count)) for count in (32, 64, 128)]


def test_cores_that_other_programs_hold_are_left_to_them(on):
    on("big.LITTLE")
    threads, cores, watched = chosen(free=[4, 6, 7])
    assert (threads.threads, threads.lost_threads, cores, watched) == (3, 1, [[7, 6, 4]], [4, 6, 7])


@pytest.mark.parametrize(
    ("name", "watched"),
    [("server", [*range(32), *range(64, 96)]), ("VM of a socket for each CPU", [0, 1, 2, 3])],
)
def test_free_cores_are_sought_only_on_the_socket_that_the_run_uses(on, name, watched):
    on(name)
    seen = []
    host = SimpleNamespace(free_cores=lambda wanted: seen.extend(machine.cores()))
    with placement.placed(host, parse_targets("numpy", {"numpy": ()}), None, print):
        assert seen == watched


def saved_with(threads):
    document = documents.document({}, ["numpy"])
    document.targets[0].settings["threads"] = threads
    return document


@pytest.mark.parametrize("count", [1, 8])
def test_a_resumed_run_keeps_its_count(on, count):
    on("laptop")
    threads, [cores], _ = chosen(resumed=saved_with(count), free=[0, 1])
    assert (threads.threads, len(cores)) == (count, max(count, 4))


def test_compare_names_a_change_of_the_count():
    [difference] = compare(saved_with(8), saved_with(4)).differences
    assert {"threads", "8", "4"} <= set(difference.replace(",", "").split())


@pytest.mark.skipif(len(machine.cores()) < 2, reason="it needs two CPUs")
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="it needs Linux")
def test_each_worker_really_starts_on_its_own_cores(monkeypatch):
    first, second, *_ = machine.cores()
    monkeypatch.setattr(placement, "cores_for", lambda threads, _: [second, first][:threads])
    report = "\nFaulty.version = '+'.join(map(str, sorted(os.sched_getaffinity(0))))"
    Path("mask.py").write_text(Path(FAULTY.strip("'")).read_text() + report)
    command = "elementwise --op add --size 8 -b mask.py --threads 1,2 --device cpu --max-time 1ms"
    versions = xbench(f"{command} --format csv").column("version")
    assert versions == [f"{second}", f"{first}+{second}"]


LOG_STACK = """
def recorded(self):
    with open("stacks", "a") as log:
        print(Path("/proc/self/syscall").read_text().split()[-2], file=log)
    return Backend.recorded(self)

Faulty.recorded = recorded
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/syscall"), reason="it shows the stack pointer")
def test_fresh_processes_do_not_share_one_stack_address(runner):
    file = Path("stack.py").absolute()
    file.write_text(Path(FAULTY.strip("'")).read_text() + LOG_STACK)
    for _ in range(20):
        runner(str(file)).ask(Describe())
    offsets = {int(pointer, 16) % 4096 for pointer in Path("stacks").read_text().split()}
    assert len(offsets) > 3
