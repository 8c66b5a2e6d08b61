"""Whole commands on a simulated machine, against its true times."""

import json
import re
from itertools import combinations, pairwise
from pathlib import Path
from statistics import fmean

import pytest
from simulation import Framework, Machine, spells
from support import xbench

from xbench.measure.host import history
from xbench.measure.window import Window
from xbench.results import files

SWEEP = "--size 10,100,1000 --depth 12"  # runs of 1.2, 12 and 120 ms, the last in pieces


def numbers(rows, column="time_ms"):
    return [float(row[column]) for row in rows]


def unequal(seed, **machine):
    """b is twice as fast as a, and suffers less from spells."""
    frameworks = [Framework(0.01, 2.0, offset=0.015), Framework(0.005, 1.4, offset=0.015)]
    return Machine(frameworks, seed=seed, **{"spells": spells(seed)} | machine)


@pytest.fixture(scope="module")
def repeated():
    return [unequal(seed).rows(SWEEP) for seed in range(8)]


def test_times_and_ratios_are_those_at_full_speed(repeated):
    for rows in repeated:
        assert numbers(rows) == pytest.approx([1.2, 0.6, 12, 6, 120, 60], rel=0.04)
        assert numbers(rows[1::2], "ratio") == pytest.approx([0.5] * 3, rel=0.05)


def test_typical_ms_includes_the_spells():
    [row, _] = unequal(0, spells=[(0, 7)], known_speed=True).rows("--size 100")
    assert numbers([row]) + numbers([row], "typical_ms") == pytest.approx([1, 2], rel=0.04)


def test_a_ratio_is_the_quotient_of_the_times_beside_it(repeated):
    for rows in repeated:
        quotients = [b / a for a, b in zip(numbers(rows[::2]), numbers(rows[1::2]), strict=True)]
        assert numbers(rows[1::2], "ratio") == pytest.approx(quotients, rel=1e-4)


@pytest.mark.parametrize(
    ("value", "low", "high"),
    [("time_ms", "low_ms", "high_ms"), ("ratio", "ratio_low", "ratio_high")],
)
def test_an_interval_says_where_a_second_run_lands(repeated, value, low, high):
    pairs = [
        pair for a, b in combinations(repeated, 2) for pair in zip(a[1::2], b[1::2], strict=True)
    ]
    assert fmean(float(a[low]) <= float(b[value]) <= float(a[high]) for a, b in pairs) >= 0.9
    assert fmean(float(a[high]) / float(a[value]) for a, _ in pairs) < 1.06


def test_a_spell_that_the_probe_misses_shows_in_the_other_cells():
    rows = unequal(1, probe_spell=1.0, spells=spells(1, share=0.6, longest=1.0)).rows(SWEEP)
    assert numbers(rows) == pytest.approx([1.2, 0.6, 12, 6, 120, 60], rel=0.04)


def test_cores_that_the_host_has_put_far_apart_are_a_spell():
    rows = unequal(1, spells=[], apart=[(0, 5)], known_speed=True).rows("--size 100")
    assert numbers(rows) == pytest.approx([1, 0.5], rel=0.04)


def test_each_run_is_synced_unless_a_block_is_asked_for():
    each, block = (
        numbers(Machine([Framework(sync_ms=0.05)]).rows(f"--size 1 --max-time 0.2 --sync {sync}"))
        for sync in ("run", "block")
    )
    assert each == pytest.approx([0.061], rel=0.02)
    assert 0.01 < block[0] < 0.0115


@pytest.mark.parametrize(
    ("options", "ms"),
    [("--size 10 --sync block", 0.1), ("--size 10 --depth 5 --other-dtype float64", 0.5)],
)
def test_every_layer_and_run_is_computed_on_a_lazy_framework(options, ms):
    [row] = Machine([Framework(lazy=True)]).rows(f"{options} --max-time 0.3")
    assert float(row["time_ms"]) == pytest.approx(ms, rel=0.03)
    assert "lazy" in row["note"]


@pytest.mark.parametrize(("sync_ms", "pieces"), [(0, 2), (5, None)])
def test_a_slow_run_is_split_only_where_that_changes_nothing(sync_ms, pieces):
    [case] = Machine([Framework(sync_ms=sync_ms)]).cases("--size 1000 --depth 12")
    assert case["cells"][0].get("piece_layers") == pieces
    assert case["cells"][0]["time_ms"]["value"] == pytest.approx(120.6 + sync_ms, rel=0.01)


@pytest.mark.parametrize(("every", "mean"), [(3, 4.0), (20, 1.45)])
def test_a_kernel_that_is_slow_now_and_then_gets_its_mean(every, mean):
    steady, uneven = Machine([Framework(), Framework(slow_every=every)]).rows("--size 100")
    assert steady["note"] == ""
    said = re.search(r"their mean is ([\d.]+) ms", uneven["note"])
    assert float(said[1]) == pytest.approx(mean, rel=0.1)


def test_a_kernel_that_is_uneven_in_every_case_is_no_excuse_for_itself():
    rows = Machine([Framework(slow_every=3)]).rows("--size 100,110,120")
    assert all("their mean is" in row["note"] for row in rows)


def test_a_slow_check_does_not_cost_the_other_cases_their_rounds():
    machine = Machine([Framework(offset=0.05)])
    quick, _ = machine.cases("--size 10,100000")
    assert len(quick["cells"][0]["rounds"]) >= 6


def test_ctrl_c_during_explain_keeps_the_sampled_cases(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("xbench.measure.scheduler.explained", interrupt)
    monkeypatch.setattr("xbench.job.measure_limits", lambda pool: None)
    outcome = Machine([Framework()]).run("--size 10,20 --explain --max-time 0.1 --format csv")
    assert (outcome.code, outcome.column("status")) == (130, ["ok", "ok"])


@pytest.mark.parametrize(("every", "least"), [(3, 4.0), (20, 1.0)])
def test_pieces_do_not_hide_the_slow_calls_of_a_run(every, least):
    [case] = Machine([Framework(slow_every=every)]).cases("--size 1600 --depth 12 --max-time 10")
    assert "piece_layers" not in case["cells"][0]
    assert case["cells"][0]["time_ms"]["value"] >= least * 192


def test_a_spell_that_fills_the_budget_is_waited_out():
    machine = unequal(0, spells=[(0, 8)], known_speed=True)
    assert numbers(machine.rows("--size 100")) == pytest.approx([1, 0.5], rel=0.04)


def test_a_lowered_clock_widens_the_times_but_not_their_ratio():
    frameworks = [Framework(0.01, 1.15), Framework(0.005, 1.15)]
    machine = Machine(frameworks, spells=[(0, 1000)], probe_spell=1.15, known_speed=True)
    rows = machine.rows("--size 100")
    assert numbers(rows) == pytest.approx([1.15, 0.575], rel=0.02)
    assert numbers(rows, "low_ms") == pytest.approx([1, 0.5], rel=0.02)
    assert numbers(rows[1:], "ratio_low") == pytest.approx([0.5], rel=0.02)


def test_a_spell_that_outlasts_the_wait_gets_a_second_one():
    outcome = unequal(0, spells=[(0, 28)], known_speed=True).run(f"{SWEEP} --save a.json")
    assert "Waiting for its full speed" in outcome.err and "never reached" not in outcome.text
    times = [cell.time_ms.value for case in files.read("a.json").cases for cell in case.cells]
    assert times == pytest.approx([1.2, 0.6, 12, 6, 120, 60], rel=0.04)
    assert len(json.loads(Path("a.json").read_text())["cases"]) == 3


def test_the_file_has_the_times_from_the_spell_during_the_second_wait(monkeypatch):
    on_disk, go_on = [], Window.go_on
    monkeypatch.setattr(
        Window, "go_on", lambda *a: on_disk.append(files.read("a.json").cases) or go_on(*a)
    )
    unequal(0, spells=[(0, 18)], known_speed=True).run("--size 100,200 --save a.json")
    assert [[case.saw_full_speed for case in cases] for cases in on_disk] == [[], [False, False]]


def test_a_second_wait_that_was_in_vain_is_not_repeated():
    machine = unequal(0, spells=[(0, 1000)], known_speed=True)
    assert len(machine.rows("--size 100..135")) == 72
    assert machine.clock.now() == pytest.approx(52 + 26 + 26, rel=0.1)


def test_the_next_command_learns_of_a_wait_in_vain_until_full_speed_is_back(monkeypatch):
    monkeypatch.setattr(history, "cache_folder", Path.cwd)
    history.note_wait(2, in_vain=True)
    assert (history.waited_in_vain(2), history.waited_in_vain(1)) == (True, False)
    history.note_wait(2, in_vain=False)
    assert not history.waited_in_vain(2)
    history.note_wait(2, in_vain=True)
    monkeypatch.setattr(history, "VAIN_SECONDS", -1)
    assert not history.waited_in_vain(2)


def test_max_time_allows_no_wait():
    machine = unequal(0, spells=[(0, 1000)], known_speed=True)
    assert "Waiting" not in machine.run("--size 100 --max-time 3").err
    assert machine.clock.now() < 4


def test_a_run_that_never_sees_full_speed_says_so_and_widens_its_intervals():
    machine = unequal(0, spells=[(0, 1000)], known_speed=True)
    outcome = machine.run("--size 100 --save slow.json")
    assert "never reached full speed" in outcome.text and 22 < machine.clock.now() < 27
    first, second = files.read("slow.json").cases[0].cells
    assert first.time_ms.low < 1.05 and first.time_ms.value > 1.9
    assert second.ratio.low < 0.5 < second.ratio.high


def test_a_few_lucky_readings_of_the_probe_are_not_full_speed():
    cases = unequal(0, spells=[(0, 1000)], known_speed=True, probe_luck=0.1).cases(SWEEP)
    assert sum(case.get("saw_full_speed", True) for case in cases) == 0


@pytest.mark.parametrize("glimpse", [0.1, 0.15, 0.2])
def test_a_glimpse_of_full_speed_never_gives_a_ratio_of_two_speeds(glimpse):
    machine = unequal(0, spells=[(0, 5), (5 + glimpse, 1000)], known_speed=True)
    ratios = numbers(machine.rows(SWEEP)[1::2], "ratio")
    at_full_speed, in_a_spell = (pytest.approx(ratio, rel=0.1) for ratio in (0.5, 0.35))
    assert all(ratio in (at_full_speed, in_a_spell) for ratio in ratios)


def test_a_line_says_when_the_machine_was_slow_for_much_of_the_run():
    slow, calm = (unequal(0, spells=each).run(SWEEP).out for each in (spells(0, 0.7), []))
    assert "typical_ms" in slow and "typical_ms" not in calm


def test_a_fresh_process_serves_all_of_a_targets_cases():
    machine = unequal(0, spells=[])
    rounds = max(len(cell["rounds"]) for case in machine.cases(SWEEP) for cell in case["cells"])
    assert machine.forks == 2 * (rounds + 1)  # and one describes the target


def test_max_time_and_precision_end_a_window():
    def seconds(options, offset):
        machine = Machine([Framework(offset=offset)] * 2)
        machine.rows(f"--size 10,20 {options}")
        return machine.clock.now()

    assert seconds("--max-time 5", offset=0.1) == pytest.approx(10, rel=0.1)
    assert seconds("--max-time 5 --precision 20%", offset=0.01) < 5


def test_the_budget_goes_to_the_cases_that_need_it(monkeypatch):
    monkeypatch.setattr("xbench.measure.window._spread", lambda group, _: group.number / 10)
    known, vague = Machine([Framework()]).cases("--size 10,20 --max-time 3")
    assert len(known["cells"][0]["rounds"]) == 6 < len(vague["cells"][0]["rounds"])


@pytest.mark.parametrize("slow", [spells(0, 0.9), [(0, 1000)]])
def test_results_are_saved_at_least_every_30_seconds(monkeypatch, slow):
    machine, saves, draft = unequal(0, spells=slow, known_speed=True), [0], files.Saver.draft
    monkeypatch.setattr(
        files.Saver, "draft", lambda *a: saves.append(machine.clock.now()) or draft(*a)
    )
    assert len(machine.rows("--size 1000..1029 --save a.json")) == 60
    assert max(after - before for before, after in pairwise(saves)) < 30


def test_quick_cases_are_saved_before_a_slow_one_is_sampled(monkeypatch):
    machine, saves, append = Machine([Framework(1)]), [], files.Saver.append
    monkeypatch.setattr(
        files.Saver, "append", lambda *a: saves.append(machine.clock.now()) or append(*a)
    )
    rows = machine.rows("--size 1,20000,2 --save a.json")
    assert numbers(rows) == pytest.approx([1, 20000, 2], rel=0.02)
    assert saves[1] - saves[0] > 60


@pytest.mark.parametrize(("at", "cases"), [(0.5, 0), (3.5, 3)])
def test_ctrl_c_keeps_the_cases_that_have_enough_samples(at, cases):
    outcome = unequal(0, spells=[], interrupt_at=at).run(f"{SWEEP} --save a.json --format csv")
    assert (outcome.code, len(outcome.rows)) == (130, 2 * cases)
    assert len(files.read("a.json").cases) == cases


def test_best_chooses_the_fastest_settings():
    [row] = Machine([Framework()]).rows("--size 100 --best")
    assert "--best chose layout=nhwc" in row["note"]
    assert float(row["time_ms"]) == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize(("slower", "code"), [(1.0, 0), (1.3, 3)])
def test_compare_tells_slower_code_from_a_slower_hour(slower, code):
    Machine([Framework(offset=0.015)]).run("--size 100 --save old.json")
    Machine([Framework(0.01 * slower, offset=0.015)], spells(3, 0.8), known_speed=True).run(
        "--size 100 --save new.json"
    )
    assert xbench("compare old.json new.json --fail-over 10%").code == code
