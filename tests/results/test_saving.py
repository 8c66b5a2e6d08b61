"""--save, --resume, and files that are not what they should be."""

import csv
import getpass
import json
import os
import re
import socket
from pathlib import Path

import pytest
from documents import document, model, saved
from msgspec.structs import replace
from support import DATA, FAULTY, QUICK, ROOT, refusal, shell, xbench

from xbench.errors import UsageError
from xbench.results import destinations, files
from xbench.results.document import Cell
from xbench.results.journal import Journal
from xbench.results.privacy import without_home

ADD = f"elementwise --op add --size 11,12,13 -b {FAULTY} {QUICK}"
TIMES = {3: (1, 2), 5: (3, 4), 7: (5, 6)}


def test_a_saved_run_shows_as_it_was_printed_and_holds_nothing_personal(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    outcome = xbench(f"{ADD} --save results.json")
    assert outcome == xbench("show results.json")
    text = Path("results.json").read_text()
    data = json.loads(text)
    assert (data["version"], data["complete"], len(data["cases"])) == (1, True, 3)
    assert data["targets"][0]["settings"]["threads"] == 1
    assert len(data["cases"][0]["cells"][0]["rounds"]) >= 2
    assert json.loads(xbench("show results.json --format json").out) == data
    for private in (
        "hunter2",
        f"{Path.home()}/",
        f'"{getpass.getuser()}"',
        socket.gethostname() + '"',
    ):
        assert private not in text


def test_only_a_path_that_starts_in_the_home_folder_is_shortened(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a")
    assert without_home("/home/a/k.py:python=/home/a/python") == "~/k.py:python=~/python"
    for elsewhere in ("/data/home/a/k.py", "/home/ab/k.py", "./home/a/k.py"):
        assert without_home(elsewhere) == elsewhere


def test_an_existing_file_needs_force():
    Path("results.json").write_text("mine")
    assert "--force" in refusal(f"{ADD} --save results.json")
    assert "not a results file" in refusal(f"{ADD} --save results.json --resume")
    assert Path("results.json").read_text() == "mine"
    assert xbench(f"{ADD} --size 11 --save results.json --force").code == 0


def test_resume_times_only_what_is_missing_and_refuses_a_changed_set_up(monkeypatch):
    xbench(f"{ADD} --save results.json")
    earlier = files.read("results.json")
    earlier.complete, earlier.cases = False, earlier.cases[:2]
    before = Path(saved("results.json", earlier)).read_bytes()
    resume = f"{ADD} --save results.json --resume"
    assert "--size 11,12,13" in refusal(f"{resume} --size 14")
    assert re.search("--sync.+run.+block", refusal(f"{resume} --sync block"))
    with monkeypatch.context() as changed:
        changed.setenv("FAULTY_VERSION", "2")
        changed.setattr("xbench.runtime.machine._cpu_name", lambda: "Other")
        message = refusal(resume)
    assert re.search("cpu.+Other.+faulty.+version.+1.+2", message)
    assert Path("results.json").read_bytes() == before
    assert xbench(resume).code == 0
    later = files.read("results.json")
    assert (later.complete, later.cases[:2], len(later.cases)) == (True, earlier.cases, 3)


def test_a_kill_at_any_byte_of_a_write_loses_only_the_case_in_hand():
    whole = document(TIMES)
    journal, states = Journal(document({}, plan="", complete=False), "results.json"), []
    for result in whole.cases:
        states.append(Path("results.json").read_bytes())
        journal.add([result])
    before, after = states[-1], Path("results.json").read_bytes()
    journal.close()
    for written in range(len(before) - len(files.TAIL), len(after)):
        Path("killed.json").write_bytes(after[:written] + before[written:])
        assert files.read("killed.json").cases in (whole.cases[:2], whole.cases)


def test_saving_writes_only_the_new_case(monkeypatch):
    sizes, write = [], files.os.pwrite
    monkeypatch.setattr(files.os, "pwrite", lambda *a: sizes.append(len(a[1])) or write(*a))
    journal = Journal(document(TIMES), "results.json")
    for group in range(10, 60):
        journal.add([replace(document(TIMES).cases[0], group=group)])
    assert len(set(sizes)) == 1
    journal.close()
    assert len(files.read("results.json").cases) == 53


def test_a_full_disk_keeps_the_earlier_cases():
    outcome = shell(f"ulimit -f 3; xbench {ADD} --size 1..10 --save results.json")
    assert outcome.code == 1
    assert "--resume" in outcome.text
    assert 0 < len(json.loads(Path("results.json").read_text())["cases"]) < 10
    assert "Unfinished" in xbench("show results.json").out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version":1', '"version":2'), "has format 2"),
        (lambda text: text[:-200], "is cut off or damaged"),
        (lambda text: text[:60], "is cut off or damaged"),
        (lambda text: '{"benchmarks": []}', "is JSON, but not xbench's results"),
        (lambda text: "[1]", "is JSON, but not xbench's results"),
        (lambda text: "", "is not a results file"),
        (lambda text: text.replace('"runs":4', '"runs":"4"'), "is damaged"),
        (lambda text: text.replace('"status":"ok"', '"status":"wrong"'), "is damaged"),
    ],
)
def test_other_files_get_a_clear_message(change, message):
    Path("odd.json").write_text(change(files.encode(document(TIMES)).decode()))
    assert message in refusal("show odd.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("chunk", [files.CHUNK, 4096])
def test_a_file_opens_however_it_was_saved_again(encoding, chunk, monkeypatch):
    monkeypatch.setattr(files, "CHUNK", chunk)
    made = document(dict.fromkeys(range(1, 20), (1, 2)), cpu="Größe™ 龙芯")
    data = json.loads(files.encode(made))
    text = json.dumps(data, sort_keys=True, ensure_ascii=False)
    Path("again.json").write_text(text, encoding)
    assert files.read("again.json") == made


@pytest.mark.parametrize(
    ("start", "message"),
    [(b"[1,", "is not a results file"), (b'{"format":"xbench-results",', "is over 2 GB")],
)
def test_a_huge_file_is_refused_without_being_read(start, message):
    Path("huge.json").write_bytes(start)
    os.truncate("huge.json", 3 << 30)
    outcome = shell("ulimit -v 1000000; xbench show huge.json")
    assert (outcome.code, message in outcome.text) == (2, True)


def test_an_endless_file_is_refused():
    assert "is not a results file" in refusal("show /dev/zero")


def test_a_replaced_file_keeps_its_mode():
    os.chmod(saved("results.json", document(TIMES)), 0o600)
    Journal(document(TIMES), "results.json").close()
    assert os.stat("results.json").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("option", ["", "--force", "--resume"])
def test_a_second_run_cannot_save_to_a_file_that_a_live_run_has(option):
    os.symlink("results.json", "link.json")
    with destinations.reserved("results.json", "--save", may_exist=False):
        assert "another xbench is saving to it" in refusal(f"{ADD} --save results.json {option}")
        before = Path(saved("results.json", document(TIMES))).read_bytes()
        why = "another xbench is saving to it" if option else "it exists"
        assert why in refusal(f"{ADD} --save link.json {option}")
        assert Path("results.json").read_bytes() == before
    with destinations.reserved("results.json", "--save", may_exist=True):
        pass
    assert sorted(os.listdir()) == ["link.json", "results.json"]


def test_resume_times_again_what_failed_or_timed_out():
    xbench(f"{ADD} --size 14 --save results.json")
    earlier = files.read("results.json")
    for result, status in zip(earlier.cases, ("failed", "timeout", "wrong"), strict=False):
        result.cells = [Cell(result.cells[0].target, status)]
    xbench(f"{ADD} --size 14 --save {saved('results.json', earlier)} --resume")
    later = files.read("results.json")
    statuses = [group[0].cells[0].status for group in later.groups().values()]
    assert (later.complete, statuses) == (True, ["ok", "ok", "wrong", "ok"])
    assert later.groups()[3] == earlier.groups()[3]


@pytest.mark.parametrize("group", [0, 9])
def test_a_case_that_a_file_holds_twice_is_named(group):
    made = model([("net", "stem", "convolution", 1, (1, 2))])
    made.cases.append(
        replace(made.cases[0], group=0, params=made.cases[0].params | {"batch": 1 + group})
    )
    message = refusal(f"show {saved('twice.json', made)}")
    assert "dwconv" in message
    assert "kernel 1" in message


def test_a_missing_file_is_named():
    with pytest.raises(UsageError, match=r"cannot read absent\.json"):
        files.read("absent.json")


def holds(new, old):
    """Whether a JSON value has all that an older one had."""
    if isinstance(old, dict):
        return all(holds(new.get(name, []), value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(holds, new, old))
    return new == old or repr(new) == old  # a float of --let was saved as text


@pytest.mark.parametrize("path", sorted(DATA.glob("results-*.json")), ids=lambda path: path.stem)
def test_every_saved_file_opens_whole(path):
    """These files are never edited."""
    Path("again.json").write_text(xbench(f"show '{path}' --format json").out)
    assert holds(json.loads(Path("again.json").read_text()), json.loads(path.read_text()))
    assert files.read("again.json") == files.read(path)
    for command in (f"show '{path}'", f"compare '{path}' '{path}' --fail-over 10%"):
        assert xbench(command).code == 0


@pytest.mark.parametrize("path", sorted(DATA.glob("results-*.csv")), ids=lambda path: path.stem)
def test_every_saved_file_has_the_numbers_that_it_had(path):
    totals = "--totals" if path.stem.endswith("-totals") else ""
    shown = xbench(f"show '{DATA / path.stem.removesuffix('-totals')}.json' --format csv {totals}")
    released = csv.reader(path.read_text().splitlines())
    for now, then in zip(csv.reader(shown.out.splitlines()), released, strict=True):
        assert now[: len(then)] == ["-0.5" if text == "'-0.5" else text for text in then]


@pytest.mark.parametrize("threads", [1, 2])
def test_the_reference_workloads_are_recorded(threads):
    cores = os.sched_getaffinity(0)
    xbench(f"create --op ones -b numpy --threads {threads} --max-time 1ms --save a.json")
    [case] = json.loads(Path("a.json").read_text())["cases"]
    assert case["reference_ms"]["value"] > 0
    assert ("parallel_reference_ms" in case) == (threads > 1)
    assert os.sched_getaffinity(0) == cores


def test_resume_refuses_an_edited_backend_file():
    source = (ROOT / "tests" / "kernels" / "faulty.py").read_text()
    command = f"elementwise --op add --size 11 -b mine.py {QUICK} --save a.json --resume"
    Path("mine.py").write_text(source)
    assert xbench(command).code == 0
    Path("mine.py").write_text(source + "# edited")
    assert re.search("mine: .*file", refusal(command))


@pytest.mark.parametrize(
    "command",
    [
        "report a.json -o layers.csv",
        "report a.json -o link.html",
        "show a.svg --plot a.svg",
        "run layers.csv --save new.svg --plot new.svg",
    ],
)
def test_no_output_replaces_a_file_of_another_kind(command):
    Path("layers.csv").write_text("channels,out_channels,resolution,kernel\n2,2,8,3")
    for name in ("a.json", "a.svg"):
        saved(name, document(TIMES))
    os.link("a.json", "link.html")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert "choose another name" in refusal(command)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_a_lone_surrogate_and_an_infinite_parameter_are_saved():
    made = document({7: (1, "failed")}, ["torch", "caf\udce9"], notes=["\ud800"])
    made.cases[0].cells[1].notes = ["cannot open \udcff"]
    case = replace(made.cases.pop(), params={"\udc80": "\udc80", "k": float("inf")})
    journal = Journal(made, "results.json")
    journal.add([case])
    journal.close()
    assert Path("results.json").read_text("utf-8")
    assert files.read("results.json") == made
    for form in ("table", "csv", "json", "markdown", "benchstat --plot plot.svg"):
        assert xbench(f"show results.json --format {form}").code == 0
    assert xbench("compare results.json results.json --format json").code == 0
