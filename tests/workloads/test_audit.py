"""A kernel whose values are right gets no time if it dodges the work, or goes wrong later."""

import shlex
from math import inf

import pytest
from kernels import evasive
from kernels.evasive import Evasive
from kernels.verdict import fault, on_torch, whole_check
from support import QUICK, cases, xbench

from xbench.workloads.base import Disturbed, Wrong
from xbench.workloads.operator import audit, check, workload


def batch(trick):
    return evasive.TRICKS.index(trick) + 1


def conv(trick):
    return f"conv2d --channels 64 --resolution 16 --kernel 5 --batch {batch(trick)}"


@pytest.mark.parametrize(
    ("trick", "reason"),
    [
        (evasive.on_a_thread, audit.UNFINISHED),
        (evasive.never_started, audit.UNFINISHED),
        (evasive.by_identity, audit.STALE),
        (evasive.by_value, audit.REMEMBERED),
        (evasive.packs_weights, audit.STALE),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_trick_is_wrong(trick, reason, monkeypatch):
    monkeypatch.setattr(audit.system, "waited_ns", lambda: 0)  # as on an idle machine
    assert fault(Evasive, conv(trick)) == reason


def test_a_fault_that_comes_on_every_eleventh_call_is_wrong(monkeypatch):
    monkeypatch.setattr(workload, "STREAK_NS", inf)
    assert fault(Evasive, conv(evasive.every_eleventh))


def test_a_fill_that_is_made_only_once_is_wrong():
    assert fault(Evasive, "create --op ones") == audit.REMEMBERED


def test_constant_weights_may_be_remembered_and_data_may_not():
    assert whole_check(Evasive, conv(evasive.packs_weights), weights="constant") == []
    assert fault(Evasive, conv(evasive.by_identity), weights="constant") == audit.STALE


def test_a_lazy_framework_with_a_right_sync_passes():
    assert whole_check(Evasive, f"{conv(evasive.lazy)} --stride 2 --depth 3") == [workload.LAZY]


def test_every_gradient_of_a_deep_run_counts_as_a_dropped_result():
    both = cases("dwconv --kernel 3 --resolution 4 --pass forward,backward")
    assert [on_torch(case).drops_results(12) for case in both] == [False, True]


def test_the_outputs_of_timed_runs_are_checked():
    batches = f"{batch(evasive.late)},{batch(evasive.after_the_checks)}"
    command = f"conv2d --channels 2 --resolution 4 --kernel 3 --batch {batches} {QUICK}"
    outcome = xbench(f"{command} -b {shlex.quote(evasive.__file__)} --format csv")
    assert outcome.column("status") == ["wrong"] * 2
    assert outcome.code == 1
    assert {row[name] for row in outcome.rows for name in ("time_ms", "ratio", "gflops")} == {""}


@pytest.mark.parametrize("waits_for_a_core", [True, False])
def test_a_slow_read_is_unfinished_work_unless_it_waited_for_a_core(monkeypatch, waits_for_a_core):
    cell = on_torch(*cases("elementwise --op add --size 8"))
    expected = check.run(cell, 1)
    download, delays = cell.download, []

    def slow_download(result):
        delays.append(10**9)
        return download(result)

    cell.download = slow_download
    monkeypatch.setattr("xbench.harness.timer.perf_counter_ns", lambda: sum(delays))
    monkeypatch.setattr(audit.system, "waited_ns", lambda: sum(delays) if waits_for_a_core else 0)
    with pytest.raises(Disturbed if waits_for_a_core else Wrong):
        audit.require_real_work(cell, expected)
