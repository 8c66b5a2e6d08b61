"""Whole commands on a simulated machine, against its true times."""

from itertools import combinations, pairwise
from pathlib import Path
from statistics import fmean, median

import pytest
from simulation import Framework, Machine, spells
from support import QUICK, xbench

from xbench.measure import speed
from xbench.results import files
from xbench.results.journal import Journal
from xbench.runtime import history

ALWAYS = [(0, 1000)]
SWEEP = "--size 10,100,1000 --depth 12"  # runs of 1.2, 12 and 120 ms, the last in pieces


@pytest.fixture
def other_programs():
    """Here they are simulated, and do cost a cell its time."""


def numbers(rows, column="time_ms"):
    return [float(row[column]) for row in rows]


def unequal(seed, **machine):
    """b is twice as fast as a, and suffers less from spells."""
    frameworks = [Framework(0.01, 2.0, offset=0.015), Framework(0.005, 1.4, offset=0.015)]
    return Machine(frameworks, seed=seed, **{"spells": spells(seed)} | machine)


def history_of(command):
    machine = unequal(0, spells=[])
    machine.run(command)
    return machine.history


@pytest.fixture(scope="module")
def repeated():
    calm = history_of(SWEEP)
    return [unequal(seed, history=dict(calm)).rows(SWEEP) for seed in range(4)]


def test_times_and_ratios_are_those_at_full_speed(repeated):
    for rows in repeated:
        assert numbers(rows) == pytest.approx([1.2, 0.6, 12, 6, 120, 60], rel=0.04)
        assert numbers(rows[1::2], "ratio") == pytest.approx([0.5] * 3, rel=0.05)


def test_typical_ms_and_mean_ms_include_the_spells():
    [row, _] = unequal(0, spells=[(0, 3)], history=history_of("--size 100")).rows("--size 100")
    assert numbers([row]) + numbers([row], "typical_ms") == pytest.approx([1, 2], rel=0.05)
    assert 1.2 < float(row["mean_ms"]) < 2 and list(row)[-1] == "mean_ms"


def test_a_changing_host_brings_no_footnote(repeated):
    assert {row["note"] for rows in repeated for row in rows} == {""}


def test_an_interval_says_where_a_second_run_lands(repeated):
    value, low, high = "time_ms", "low_ms", "high_ms"
    pairs = [
        pair for a, b in combinations(repeated, 2) for pair in zip(a[1::2], b[1::2], strict=True)
    ]
    assert fmean(float(a[low]) <= float(b[value]) <= float(a[high]) for a, b in pairs) >= 0.9
    assert median(float(a[high]) / float(a[low]) for a, _ in pairs) < 1.25


def test_the_references_and_the_history_change_no_number():
    command = "--size 100 --max-time 1 --precision 0%"
    faster_day = Machine([Framework(0.001), Framework(0.001)])
    faster_day.rows(command)
    slowed = unequal(1, reference_spell=3.0, history=faster_day.history)
    assert slowed.rows(command) == unequal(1, reference_spell=1.0).rows(command)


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
@pytest.mark.parametrize("size", [100, 2500])
def test_a_kernel_that_is_slow_now_and_then_gets_its_mean(every, mean, size):
    steady, uneven = Machine([Framework(), Framework(slow_every=every)]).rows(
        f"--size {size} --max-time {size / 100}"
    )
    mean *= size / 100
    assert steady["note"] == ""
    assert "mean_ms" in uneven["note"] and uneven["verdict"] == "unclear"
    assert numbers([uneven], "mean_ms") == pytest.approx([mean], rel=0.2)


def test_all_the_cells_that_stall_share_one_footnote():
    out = Machine([Framework(slow_every=3)]).run("--size 100,110,120").out
    assert (out.count("[1]"), out.count("[2]"), out.count("mean_ms")) == (2, 0, 1)


def test_a_slow_check_does_not_cost_the_other_cases_their_rounds():
    machine = Machine([Framework(offset=0.05)])
    quick, _ = machine.cases("--size 10,100000")
    assert len(quick["cells"][0]["rounds"]) >= 6


def test_ctrl_c_during_explain_keeps_the_sampled_cases(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("xbench.measure.scheduler.explained", interrupt)
    monkeypatch.setattr("xbench.commands.execution.measure_limits", lambda targets: None)
    outcome = Machine([Framework()]).run("--size 10,20 --explain --max-time 0.1 --format csv")
    assert (outcome.code, outcome.column("status")) == (130, ["ok", "ok"])


@pytest.mark.parametrize(("every", "least"), [(3, 4.0), (20, 1.0)])
def test_pieces_do_not_hide_the_slow_calls_of_a_run(every, least):
    [case] = Machine([Framework(slow_every=every)]).cases("--size 1600 --depth 12 --max-time 10")
    assert "piece_layers" not in case["cells"][0]
    assert case["cells"][0]["time_ms"]["value"] >= least * 192


def test_a_spell_that_fills_a_run_is_named_once_and_not_waited_for():
    machine = unequal(0, spells=ALWAYS, history=history_of(SWEEP))
    outcome = machine.run(f"{SWEEP} --save slow.json")
    assert outcome.text.count("2.0× slower than") == 1 and "[1]" not in outcome.text
    assert machine.clock.now() < 8
    assert [case.saw_full_speed for case in files.read("slow.json").cases] == [False] * 3


def test_a_longer_max_time_goes_on_until_the_host_recovers():
    machine = unequal(0, spells=[(0, 15)], history=history_of("--size 100"))
    [case] = machine.cases("--size 100 --max-time 60")
    assert [cell["time_ms"]["value"] for cell in case["cells"]] == pytest.approx([1, 0.5], rel=0.05)
    assert "saw_full_speed" not in case and 15 < machine.clock.now() < 20


def test_a_spell_that_only_the_reference_workloads_feel_marks_nothing():
    machine = Machine([Framework(spell=1.0), Framework(0.005, spell=1.0)], reference_spell=2.5)
    machine.cases("--size 100")
    machine.spells = ALWAYS
    [case] = machine.cases("--size 100")
    assert case.get("host_slowness", 1) == pytest.approx(1, abs=0.05)


def test_one_slow_cell_of_several_is_not_blamed_on_the_host():
    earlier = dict.fromkeys("abc", 1.0)
    assert speed.slowness({"a": 1.1, "b": 0.9, "c": 2.0, "new": 9.0}, earlier) == 1.1
    assert speed.slowness({"a": 1.4, "b": 0.9, "c": 2.0, "new": 9.0}, earlier) == 2.0


@pytest.mark.parametrize("other", ["--size 200", "--size 100 --sync block", "--size 100 --seed 1"])
def test_other_work_is_not_held_against_an_earlier_time(other):
    [case] = unequal(0, spells=ALWAYS, history=history_of("--size 100")).cases(other)
    assert case["host_slowness"] == 1


def test_whole_runs_that_stall_are_not_held_against_their_pieces():
    machine = Machine([Framework(slow_every=3)])
    [short], [long] = (machine.cases(f"--size 1600 --depth 12 --max-time {s}") for s in (0.5, 10))
    assert [case["cells"][0].get("piece_layers") for case in (short, long)] == [1, None]
    assert long["host_slowness"] == 1


def test_the_history_keeps_the_best_of_the_last_day(monkeypatch):
    monkeypatch.setattr(history, "cache_folder", Path.cwd)
    for hour, times in enumerate([{"a": 0.2}, {"a": 0.4, "b": 0.5}, {"b": 0.3}]):
        monkeypatch.setattr(history.time, "time", lambda hour=hour: 3600.0 * hour)
        history.remember(times)
    assert history.best_times() == {"a": 0.2, "b": 0.3}
    monkeypatch.setattr(history.time, "time", lambda: history.KEPT_SECONDS + 60.0)
    assert history.best_times() == {"b": 0.3}


def test_an_edited_module_or_a_performance_variable_starts_a_new_history(monkeypatch):
    monkeypatch.setattr(history, "cache_folder", Path.cwd)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))

    def cells_known_after_a_run():
        assert xbench(f"expr -b numpy -s 'import helper' 'helper.n' {QUICK}").code == 0
        return len(history.best_times())

    Path("helper.py").write_text("n = 1")
    assert [cells_known_after_a_run(), cells_known_after_a_run()] == [1, 1]
    Path("helper.py").write_text("n = 22")
    assert cells_known_after_a_run() == 2
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "SSE41")
    assert cells_known_after_a_run() == 3


@pytest.mark.parametrize("glimpse", [0.03, 0.15])
def test_a_glimpse_of_full_speed_shows_in_the_intervals(glimpse):
    rows = unequal(0, spells=[(0, 2), (2 + glimpse, 1000)]).rows(SWEEP)
    for row, slow_ms in zip(rows, [2.4, 0.84, 24, 8.4, 240, 84], strict=True):
        assert float(row["high_ms"]) > 0.95 * slow_ms and row["note"] == ""
    for a, b in zip(rows[::2], rows[1::2], strict=True):
        least, most = (
            float(b["low_ms"]) / float(a["high_ms"]),
            float(b["high_ms"]) / float(a["low_ms"]),
        )
        assert least <= float(b["ratio"]) <= most and float(b["ratio_low"]) < 0.37


def test_a_busy_machine_gives_a_time_only_from_undisturbed_samples():
    [row] = Machine([Framework()], busy=[(0, 1), (1.05, 1000)]).rows("--size 100")
    assert numbers([row]) == pytest.approx([1], rel=0.02)
    outcome = Machine([Framework()], busy=ALWAYS).run("--size 100 --format csv")
    assert (outcome.code, outcome.column("status")) == (1, ["failed"])


@pytest.mark.parametrize(
    ("rival", "flags", "code"),
    [
        (Framework(0.01), "--fail-unclear", 0),
        (Framework(0.005), "--fail-unclear", 0),
        (Framework(0.013), "", 3),
        (Framework(0.01, slow_every=3), "", 0),
        (Framework(0.01, slow_every=3), "--fail-unclear", 3),
    ],
)
def test_a_run_gates_against_its_baseline(rival, flags, code):
    machine = Machine([Framework(0.01), rival], spells(2))
    assert machine.run(f"--size 100 --fail-over 10% {flags}").code == code


def test_a_gate_also_holds_between_cases_and_needs_something_to_compare():
    gated = Machine([Framework()]).run("--size 100,130 --versus size --fail-over 10% --format csv")
    assert (gated.code, len(gated.rows)) == (3, 2) and "10%" in gated.err
    for options in ("--fail-over 10%", "--size 1,2 --versus size --fail-unclear"):
        assert Machine([Framework()]).run(options).code == 2


def test_a_fresh_process_serves_all_of_a_targets_cases():
    machine = unequal(0, spells=[])
    rounds = max(len(cell["rounds"]) for case in machine.cases(SWEEP) for cell in case["cells"])
    assert machine.forks == 2 * (rounds + 1)  # and one describes the target


def test_a_quiet_machine_stops_early_and_a_noisy_one_at_its_budget():
    def seconds(options, offset):
        machine = Machine([Framework(offset=offset), Framework(0.001, offset=offset)])
        machine.rows(f"--size 100,200 --max-time 4 {options}")
        return machine.clock.now()

    assert 7 < seconds("--precision 0.01%", offset=0.1) <= 8.2
    assert seconds("", offset=0.01) < 6.5


def test_the_budget_goes_to_the_cases_that_are_not_settled():
    # A fixed cost leaves the small case's ratio on the margin between `same` and `slower`.
    machine = Machine([Framework(offset=0.004), Framework(sync_ms=0.03, offset=0.004)])
    vague, known = machine.rows("--size 100,1000 --max-time 3")[1::2]
    assert (vague["verdict"], known["verdict"]) == ("unclear", "same")
    assert int(vague["samples"]) > 4 * int(known["samples"])


def test_results_are_saved_at_least_every_30_seconds(monkeypatch):
    machine, saves, append = unequal(0, spells=ALWAYS), [0], Journal.add
    monkeypatch.setattr(Journal, "add", lambda *a: saves.append(machine.clock.now()) or append(*a))
    assert len(machine.rows("--size 1000..1029 --save a.json")) == 60
    assert max(after - before for before, after in pairwise(saves)) < 30


def test_quick_cases_are_saved_before_a_slow_one_is_sampled(monkeypatch):
    machine, saves, append = Machine([Framework(1)]), [], Journal.add
    monkeypatch.setattr(Journal, "add", lambda *a: saves.append(machine.clock.now()) or append(*a))
    rows = machine.rows("--size 1,20000,2 --save a.json")
    assert numbers(rows) == pytest.approx([1, 20000, 2], rel=0.02)
    assert saves[1] - saves[0] > 60


@pytest.mark.parametrize(("at", "cases"), [(0.5, 0), (2.5, 3)])
def test_ctrl_c_keeps_the_cases_that_have_enough_samples(at, cases):
    outcome = unequal(0, spells=[], interrupt_at=at).run(f"{SWEEP} --save a.json --format csv")
    assert (outcome.code, len(outcome.rows)) == (130, 2 * cases)
    assert len(files.read("a.json").cases) == cases


def test_best_chooses_the_fastest_settings():
    [row] = Machine([Framework()]).rows("--size 100 --best")
    assert "--best chose layout=nhwc" in row["note"]
    assert float(row["time_ms"]) == pytest.approx(0.5, rel=0.02)


def test_a_quiet_race_does_not_vouch_for_the_samples_after_it():
    machine = Machine([Framework()], busy=[(0.2, 1000)])  # from halfway through the race
    assert machine.run("--size 100 --best --format csv").column("status") == ["failed"]


@pytest.mark.parametrize(("slower", "code"), [(1.0, 0), (1.3, 3)])
def test_compare_tells_slower_code_from_a_slower_hour(slower, code):
    Machine([Framework(offset=0.015)]).run("--size 100 --save old.json")
    Machine([Framework(0.01 * slower, offset=0.015)], spells(3, 0.6)).run(
        "--size 100 --save new.json"
    )
    assert xbench("compare old.json new.json --fail-over 10%").code == code
