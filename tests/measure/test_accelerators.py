"""Whole commands on a simulated accelerator, and what stands in for a card elsewhere."""

from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
from simulation import Card, Framework, Machine
from support import FAULTY, QUICK, xbench

from xbench.protocol.messages import Describe
from xbench.runtime import cards, machine
from xbench.runtime.connection import Fault
from xbench.runtime.lock import CoreLock

SWEEP = "--size 10,100 --depth 12"
TRUE_MS = [1.2, 0.6, 12, 6]


def with_card(**card):
    frameworks = [Framework(0.01, offset=0.01, start_ms=50), Framework(0.005, offset=0.01)]
    return Machine(frameworks, card=Card(**card))


def times(cases):
    return [cell["time_ms"]["value"] for case in cases for cell in case["cells"]]


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_slow_start_costs_neither_the_times_nor_the_rounds(exclusive):
    simulated = with_card(exclusive=exclusive)
    cases = simulated.cases(SWEEP)
    assert times(cases) == pytest.approx(TRUE_MS, rel=0.03)
    cells = [cell for case in cases for cell in case["cells"]]
    assert min(len(cell["rounds"]) for cell in cells) >= 3
    assert simulated.card.opened <= 12 and simulated.card.contexts == 0
    assert {"not paired" in " ".join(cell.get("notes", [])) for cell in cells} == {exclusive}


def test_best_and_explain_work_on_a_card_that_allows_one_context():
    rows = with_card(exclusive=True, start_ms=10).rows("--size 50,100 --best --explain")
    assert [float(row["time_ms"]) for row in rows] == pytest.approx([0.25, 0.125, 0.5, 0.25], 0.04)
    assert not any("--explain found no" in row["note"] for row in rows)


@pytest.mark.parametrize("overheated", [[], [(0, 999)]])
def test_an_overheated_card_gets_a_footnote(overheated):
    rows = with_card(start_ms=10, throttled=overheated).rows(SWEEP)
    assert {"heat" in row["note"] for row in rows} == {bool(overheated)}


def test_a_slow_host_does_not_judge_a_cards_times():
    def run(**host):
        frameworks = [Framework(0.0126, spell=1), Framework(0.01, spell=1)]
        simulated = Machine(frameworks, card=Card(start_ms=10), **host)
        [case] = simulated.cases("--size 100")
        return case["cells"]

    cells = run(spells=[(0, 999)])
    assert cells == run() and cells[1]["verdict"] == "faster"


def test_a_case_too_large_for_the_card_is_refused_before_it_is_allocated():
    rows = with_card(memory=1.1e9).rows("--size 10,4M")
    assert [row["status"] for row in rows] == ["ok"] * 2 + ["unsupported"] * 2
    assert "1.3 GB of memory on the card, and 1.1 GB is free" in rows[2]["note"]


@pytest.mark.parametrize("others", [0, 1])
def test_another_program_on_the_card_gets_a_footnote(others):
    rows = with_card(others=others).rows("--size 10")
    assert {"another program was on the card" in row["note"] for row in rows} == {bool(others)}


def test_the_backend_says_which_devices_exist_and_auto_takes_only_nvidias(monkeypatch):
    def device(options):
        return with_card(start_ms=1).rows(f"--size 10 --max-time 1ms {options}")[0]["device"]

    monkeypatch.setattr(machine, "may_have_gpu", lambda: False)
    assert [device(f"--device {name}") for name in ("cuda", "xpu", "auto")] == [
        *("cuda:0", "xpu:0", "cpu")
    ]
    monkeypatch.setattr(machine, "may_have_gpu", lambda: True)
    assert device("--device auto") == "cuda:0"
    outcome = with_card().run("--size 10 --device mps")
    assert outcome.code == 1 and "has no MPS support" in outcome.err


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_torch_says_when_it_lacks_a_device(runner, kind):
    with pytest.raises(Fault, match=f"has no {kind} device"):
        runner("torch").ask(Describe(), device=f"{kind}:0")


@pytest.mark.parametrize(
    ("card", "framework", "broken"),
    [
        ({}, {}, None),
        ({"timer_error": 1.1}, {}, "event timer"),
        ({}, {"ms": 1e-6, "sync_ms": 1}, "8 times the work takes 1.0"),
    ],
)
def test_doctor_on_a_card(monkeypatch, card, framework, broken):
    Path("small.toml").write_text('[[sweep]]\noperator = "elementwise"\nop = "add"\nsize = 8')
    monkeypatch.setattr("xbench.commands.checkup.SUITE", "small.toml")
    monkeypatch.setattr("xbench.commands.checkup.CARD_SIZES", "8,16")
    simulated = Machine([Framework(**framework)], card=Card(start_ms=10, **card))
    outcome = simulated.command("doctor --device cuda -b numpy")
    lines = [line for line in outcome.out.splitlines() if line.startswith("broken")]
    assert (outcome.code, "cuda:0 Simulated 9000" in outcome.out) == (bool(broken), True)
    assert broken in lines[0] if broken else lines == []


def test_doctor_on_the_cpu(monkeypatch):
    monkeypatch.setattr("xbench.commands.checkup.LEAST_GROWTH", 0)  # no test judges a real time
    outcome = xbench("doctor --device cpu -b numpy:threads=1")
    assert outcome.code == 0, outcome.out
    assert "outputs are right in" in outcome.out and "8 times the work" in outcome.out


def test_doctor_fails_if_nothing_can_use_the_device():
    outcome = xbench(f"doctor --device cuda -b {FAULTY}")
    assert outcome.code == 1 and "no backend can use cuda:0" in outcome.out


@pytest.mark.gpu
def test_doctor_on_a_real_card():
    outcome = xbench("doctor --device cuda -b torch")
    assert outcome.code == 0 and "the device's event timer" in outcome.out, outcome.out


def test_rounds_can_start_by_exec(monkeypatch):
    monkeypatch.setenv("XBENCH_START", "exec")
    Path("counting.py").write_text(
        Path(FAULTY.strip("'")).read_text() + "\nprint(os.getpid(), file=open('imports', 'a'))"
    )
    command = f"elementwise --op add --size 12,13 -b counting.py:env.FAULT=segfault {QUICK}"
    outcome = xbench(f"{command} --format csv")
    assert outcome.column("status") == ["ok", "failed"]
    assert "Segmentation fault" in outcome.rows[1]["note"]
    assert len(set(Path("imports").read_text().split())) >= 4


def test_runs_on_other_cores_take_turns_only_on_the_same_card(monkeypatch):
    taken = []
    monkeypatch.setattr("xbench.runtime.lock._lock", lambda _, byte: not taken.append(byte))

    def places(core, card):
        monkeypatch.setattr(machine, "cores", lambda: [core])
        taken.clear()
        with CoreLock(print).turn([card]):
            return set(taken)

    assert places(0, "GPU-a") & places(1, "GPU-a")
    assert not places(0, "GPU-a") & places(1, "GPU-b")


@pytest.fixture
def nvml(monkeypatch):
    """Three cards behind the real library's names. A handle is a card's index."""
    state = SimpleNamespace(names=["T4", "H100", "T4"], reasons=0)

    def unsupported(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(state.names),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda handle: state.names[handle],
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}abc",
        "nvmlDeviceGetComputeMode": lambda handle: pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        "nvmlDeviceGetMemoryInfo": unsupported,
        "nvmlDeviceGetCurrentClocksEventReasons": lambda handle: state.reasons,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state


@pytest.mark.parametrize(
    ("device", "name", "visible", "uuid"),
    [
        ("cuda:0", "H100", None, "GPU-1abc"),  # CUDA counts the fastest first
        ("cuda:1", None, "0,2", "GPU-2abc"),
        ("cuda:0", "T4", "GPU-2a", "GPU-2abc"),
        ("cuda:1", "T4", None, None),  # it cannot be known which
        ("cuda:0", "Radeon", None, None),
        ("xpu:0", None, None, None),
    ],
)
def test_which_card_a_device_is(nvml, device, name, visible, uuid):
    card = cards.find_card(device, name, {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    assert (card and card.uuid) == uuid


@pytest.mark.parametrize(
    ("reasons", "overheated"),
    [
        (pynvml.nvmlClocksThrottleReasonGpuIdle, False),
        (pynvml.nvmlClocksThrottleReasonSwPowerCap, False),
        (pynvml.nvmlClocksThrottleReasonHwThermalSlowdown, True),
    ],
)
def test_what_a_card_tells(nvml, reasons, overheated):
    nvml.reasons = reasons
    card = cards.find_card("cuda:0", "H100", {})
    assert (card.is_overheated(), card.exclusive, card.free_bytes()) == (overheated, True, None)


def test_the_cards_are_named_by_nvml_and_a_missing_driver_means_none(nvml, monkeypatch):
    def no_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    assert cards.names() == ["T4", "H100", "T4"]
    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    assert cards.names() == []


def test_an_arm_processor_is_named_by_lscpu(monkeypatch):
    monkeypatch.setattr(machine, "_read", lambda path: "processor : 0\nCPU part : 0xd40")
    monkeypatch.setattr(machine, "_output", lambda *_: "Vendor ID: ARM\n  Model name:  Neoverse-V1")
    assert machine._cpu_name() == "Neoverse-V1"
