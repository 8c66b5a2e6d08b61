"""Built-in suites and suite files."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from lists import suite
from support import DATA, FAULTY, PROGRAM, QUICK, ROOT, listed, refusal, shell, xbench

from xbench.importers.sources import BUILT_IN

SUITE = """\
dtype = "float16"

[[sweep]]
operator = "dwconv"
kernel = "3..7:2"
resolution = 16

[[sweep]]
operator = "pool"
op = ["max", "avg"]
kernel = "3x2"
"""


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("large-kernel", 6),
        ("edge-conv", 2),
        ("broadcast", 900),
        ("basic-ops", 72),
        ("replknet-table1", 30),
    ],
)
def test_built_in_grids(name, count):
    assert len(listed(f"run {name}")) == count


def test_the_pooling_grid_by_dims_and_tag():
    assert Counter(row["dims"] for row in listed("run pooling")) == {"1": 18, "2": 68, "3": 68}
    assert len(listed("run pooling --tag short")) == 10


def test_list_shows_every_suite_and_setting():
    words = xbench("list").out.split()
    assert {*BUILT_IN, "onnxruntime", "allocator", "env.NAME"} <= set(words)


def test_a_suite_file_gives_what_its_options_would():
    alone = listed("dwconv --dtype half --kernel 3,5,7 --resolution 16")
    rows = listed(suite(SUITE))
    assert [{name: row[name] for name in alone[0]} for row in rows[:3]] == alone
    assert [(row["op"], row["dtype"]) for row in rows[3:]] == [
        ("max", "float16"),
        ("avg", "float16"),
    ]


def test_a_format_1_suite_still_opens():
    assert len(listed(f"run '{DATA / 'suite-format-1.toml'}'")) == 10


def test_the_command_line_overrides_a_suite():
    rows = listed("run large-kernel --batch 1 --kernel 3 -b torch")
    assert [(r["batch"], r["kernel"], r["channels"]) for r in rows] == [("1", "3", "256")] * 2
    assert {row["op"] for row in listed("run basic-ops --op zeros,add")} == {"zeros", "add"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_suite_reads_however_it_was_saved(encoding, line_end):
    text = SUITE.replace("kernel", "Kernel").replace("= 16", "= 16.0").replace("\n", line_end)
    Path("saved.toml").write_bytes(text.encode(encoding))
    assert listed("run saved.toml") == listed(suite(SUITE))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("kernal = 3", "my.toml, sweep 2: unknown key 'kernal'. Did you mean 'kernel'?"),
        ("stride = 0", "my.toml, sweep 2, key 'stride' = 0"),
        ("groups = 2", "my.toml, sweep 2 (pool): unknown key 'groups'"),
        ("batch = ", "my.toml is not valid TOML"),
        ("batch = '1+1'", "key 'batch' = 1+1"),
        ("save = 'x.json'", "key 'save': give this option on the command line"),
        ("sync = 'block'", "key 'sync': it holds for the whole run"),
    ],
)
def test_an_error_names_the_file_and_the_key(line, message):
    assert message in refusal(suite(SUITE + line))


@pytest.mark.parametrize(
    "target", ["evil.py", "torch:python=/bin/sh", "torch==1.0", "torch:ENV.LD_PRELOAD=x.so"]
)
def test_a_suite_cannot_name_anything_to_run_or_install(target):
    Path("evil.py").write_text("open('ran', 'w')")
    assert "only with -b on the command line" in refusal(suite(f"backend = '{target}'\n{SUITE}"))
    assert not Path("ran").exists()


def test_an_unknown_suite_suggests_the_nearest():
    assert "Did you mean 'pooling'?" in refusal("run poling")


def test_a_suites_timing_options_apply():
    text = "sync = 'block'\n[[sweep]]\noperator = 'elementwise'\nop = 'add'\nsize = 64"
    assert "sync after each block of runs" in xbench(f"{suite(text)} -b {FAULTY} {QUICK}").text


def test_bench_sh_goes_on_past_a_failure_and_passes_options_on():
    Path("my results").mkdir()
    Path("my results/edge-conv.json").write_text("mine")
    # The last shards are empty for the small workloads, and hold one case for the others.
    options = f"-b {FAULTY} {QUICK} --shard 900/900"
    shutil.copy(ROOT / "scripts" / "bench.sh", ".")
    Path("run.sh").symlink_to(PROGRAM)  # the real one would first set up a .venv
    outcome = shell(f"./bench.sh 'my results' {options}")
    assert outcome.code == 1
    assert "Failed: edge-conv" in outcome.err
    assert Path("my results/edge-conv.json").read_text() == "mine"
    assert len(list(Path("my results").glob("*.json"))) == 5
    assert Path("my results/report.html").exists()


def test_an_option_that_no_case_uses_is_named():
    assert "--kernel applies to none" in xbench("pool --op adaptive-avg --kernel 3 --dry-run").err
    assert xbench("pool --op adaptive-avg,max --kernel 3 --dry-run").err == ""
    Path("my.toml").write_text('kernel = 3\n[[sweep]]\noperator = "create"')
    assert "key 'kernel': no sweep's operator has it" in refusal("run my.toml")


@pytest.mark.parametrize(
    "line",
    ["a" + ".a" * 20_000 + " = 1", "[" + '"a" . ' * 3000 + "a]", "x = {" + "1." * 3000 + "a = 1}"],
    ids=["key", "table", "inline"],
)
def test_a_long_dotted_key_is_refused_before_it_is_parsed(line):
    assert "line 13: a dotted key has over 8 parts" in refusal(suite(f"{SUITE}\n{line}"))


def test_many_large_sweeps_are_refused_before_they_are_all_read():
    sweep = "[[sweep]]\noperator = 'matmul'\nsize = '1..100000'\n"
    assert "over 100,000 cases" in refusal(suite(sweep * 3 + "[[sweep]]\nunread = 1"))
    ranges = ",".join(f"{n}..90000" for n in range(1, 4))
    assert "the most is 100,000" in refusal(f"matmul --size {ranges},unread")


def test_dots_in_texts_and_comments_are_no_keys():
    dots = "." * 30
    assert listed(suite(f'description = """\n{dots}"""  # {dots}\n{SUITE}')) == listed(suite(SUITE))


@pytest.mark.parametrize("key", ["batch", "version"])
def test_a_deeply_nested_value_is_refused(key):
    nested = "{a.a.a.a.a.a.a = " * 200 + "1" + "}" * 200
    assert "my.toml" in refusal(suite(f"{key} = {nested}\n{SUITE}"))


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_file_that_is_mostly_punctuation_is_not_taken_for_utf_16(end):
    assert "dotted key" in refusal(suite("a" + ".a" * 3000 + f"=1{end}"))
