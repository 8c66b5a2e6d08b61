"""--bisect. Times and builds are made up; uv lists the releases of an index in a folder."""

import json
from math import prod
from pathlib import Path

import documents
import pytest
from msgspec.structs import replace
from simulation import Framework, Machine
from support import QUICK, refusal, xbench

import xbench as library
from xbench.commands import bisection
from xbench.commands.execution import Execution
from xbench.envs import build, releases
from xbench.envs.store import Environment, environments
from xbench.errors import XbenchError
from xbench.measure.kinds import bare_result
from xbench.results import files
from xbench.results.document import Layer

VERSIONS = [f"1.{minor}.0" for minor in range(4, 13)]  # 1.10 sorts before 1.4 as text
ENDS = "-b numpy==1.4.0,numpy==1.12.0"
BISECT = f"create --op ones --size 8 {ENDS} --bisect"


class World:
    """Releases whose times the test chooses."""

    def __init__(self):
        self.factors = {}  # by how much a release changes the time, or (release, size)
        self.statuses = {}
        self.spread = lambda job: 0.005
        self.unbuildable, self.interrupt_at = set(), None
        self.built, self.most_held = [], 0

    def build(self, environment, user):
        if environment.version in self.unbuildable:
            raise XbenchError(f"{environment} has no wheel for this machine")
        for part in ("bin/python", "pyvenv.cfg", "lib/python/site-packages/numpy/__init__.py"):
            (environment.folder / part).parent.mkdir(parents=True, exist_ok=True)
            (environment.folder / part).touch()
        environment.marker.touch()
        self.built.append(environment.version)
        self.most_held = max(self.most_held, len(environments()))

    def install(self, *versions):
        for version in versions:
            self.build(Environment("numpy", version), None)
        self.built.clear()

    def time(self, version, size):
        assert Environment("numpy", version).ready
        if version == self.interrupt_at:
            raise KeyboardInterrupt
        if self.statuses.get(version) == "no import":
            raise XbenchError(f"numpy=={version} cannot run:\nTraceback\nImportError: no libm")
        so_far = VERSIONS[: VERSIONS.index(version) + 1]
        factors = (self.factors.get(key, 1) for v in so_far for key in (v, (v, size)))
        return self.statuses.get(version) or size * prod(factors)

    def run(self, job):
        made = documents.document({}, [t.label for t in job.targets], command=job.request.command)
        for number, (case,) in job.groups().items():
            result = bare_result(number, case)
            for target in job.targets:
                time = self.time(target.version, result.params["size"])
                baseline = next(iter(result.cells), None)
                result.cells.append(documents.cell(target.label, time, baseline, self.spread(job)))
            made.cases.append(result)
        return made


def held():
    return {environment.version for environment in environments()}


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Takes the files of a package index. Only their names and attributes are ever read."""
    folder = tmp_path / "index" / "numpy"
    folder.mkdir(parents=True)
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        monkeypatch.setenv(name, folder.parent.as_uri())

    def publish(files):
        links = [f'<a href="numpy-{name}" {marks}>x</a>' for name, marks in files.items()]
        (folder / "index.html").write_text("\n".join(links))
        return folder / "index.html"

    return publish


@pytest.fixture
def world(tmp_path, monkeypatch):
    made = World()
    monkeypatch.setenv("XBENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(releases, "on_index", lambda *_: VERSIONS[1:-1])
    monkeypatch.setattr(bisection, "build", made.build)
    monkeypatch.setattr(bisection, "common_python", lambda *_: None)
    monkeypatch.setattr(Execution, "run", lambda execution: made.run(execution.job))
    made.factors["1.10.0"] = 2
    return made


WHEEL = "py3-none-any.whl"


def test_the_releases_are_those_that_could_be_installed_under_any_python(index):
    index(
        {
            **{f"{version}-{WHEEL}": "" for version in ("1.8.0", "1.9.0", "1.10.0", "3.0.0")},
            f"1.9.0rc1-{WHEEL}": "",
            f"1.9.1-{WHEEL}": 'data-yanked=""',
            "1.9.2.tar.gz": "",
            "1.9.3-cp312-cp312-win_amd64.whl": "",
            "2.1.0-cp310-none-any.whl": "",
            f"2.2.0-{WHEEL}": 'data-requires-python="&gt;=3.11"',
            f"2.3.0-{WHEEL}": 'data-requires-python="&gt;=3.13"',
        }
    )
    assert releases.on_index("numpy", "1.8", "3") == ["1.9.0", "1.10.0", "2.1.0", "2.2.0", "2.3.0"]
    assert releases.on_index("numpy", "2.1.0", "2.4.0") == ["2.2.0", "2.3.0"]
    assert releases.on_index("numpy", "1.9.0", "1.10.0") == []


@pytest.mark.parametrize("local", ["", "+cpu"])
def test_an_index_with_local_versions(index, local):
    index({f"2.{n}.0+{build}-{WHEEL}": "" for n in range(4, 9) for build in ("cpu", "cu126")})
    found = releases.on_index("numpy", f"2.5.0{local}", f"2.8.0{local}")
    assert found == [f"2.6.0{local}", f"2.7.0{local}"]


@pytest.mark.parametrize(("page", "cause"), [(b"", "no wheel"), (b"\xff", "uv said")])
def test_an_index_that_is_empty_or_broken_is_an_error(index, page, cause):
    index({}).write_bytes(page)
    outcome = xbench(f"{BISECT} --dry-run")
    assert (outcome.code, outcome.out) == (1, "")
    assert cause in outcome.text


def answer(options=""):
    return [
        row["target"].removeprefix("numpy==")
        for row in xbench(f"{BISECT} {options} --format csv").rows
    ]


@pytest.mark.parametrize("factor", [0.2, 1.1])
@pytest.mark.parametrize("at", range(1, len(VERSIONS)))
def test_one_change_is_found_wherever_it_lies(world, at, factor):
    world.factors = {VERSIONS[at]: factor}
    assert answer() == VERSIONS[at - 1 : at + 1]
    assert len(world.built) == 2 + 3  # the ends, and a step for each halving


@pytest.mark.parametrize(
    ("factors", "found", "elsewhere"),
    [
        ({"1.6.0": 1.3, "1.11.0": 3}, "1.11.0", "1.4.0 to 1.8.0"),
        ({"1.6.0": 3, "1.11.0": 1.3}, "1.6.0", "1.8.0 to 1.12.0"),
        ({"1.7.0": 0.1, "1.10.0": 20}, "1.10.0", "1.4.0 to 1.8.0"),
        ({"1.5.0": 8, "1.10.0": 0.25}, "1.5.0", "1.8.0 to 1.12.0"),
    ],
)
def test_of_several_changes_the_larger_in_the_overall_direction_leads(
    world, factors, found, elsewhere
):
    world.factors = factors
    assert answer("--save b.json")[1] == found
    assert elsewhere in files.read("b.json").conclusion[1]


def test_it_announces_steps_and_ends_with_the_neighbours(world):
    outcome = xbench(BISECT)
    assert outcome.code == 0
    assert "7 releases" in outcome.err and "5 environments" in outcome.err
    for fact in ("1.4.0 to 1.8.0: same", "1.8.0 to 1.12.0: 2.0× slower", "1.10.0: 2.0× slower"):
        assert fact in " ".join(outcome.out.split())
    assert (len(world.built), world.most_held, held()) == (5, 3, {"1.9.0", "1.10.0"})


def test_the_csv_and_the_file_are_those_of_an_ordinary_run(world):
    ends = "-bnumpy==1.12.0 --backend numpy==1.4.0"
    outcome = xbench(f"create --op ones --size 8,9 {ends} --bisect --format csv --save b.json")
    assert outcome.column("target") == ["numpy==1.9.0", "numpy==1.10.0"] * 2
    assert outcome.column("verdict") == ["baseline", "slower"] * 2
    assert "1.9.0 and 1.10.0" in outcome.err
    assert xbench("show b.json --format csv").out == outcome.out
    assert "Step 3." in xbench("show b.json").out


def test_from_python(world):
    records = library.run("create", op="ones", size=8, backend=ENDS[3:], bisect=True)
    assert [record["target"] for record in records] == ["numpy==1.9.0", "numpy==1.10.0"]


def test_environments_that_were_there_stay_even_if_damaged(world):
    world.install("1.4.0", "1.5.0", "1.8.0")
    Environment("numpy", "1.8.0").python.unlink()
    assert xbench(BISECT).code == 0
    assert held() == {"1.4.0", "1.5.0", "1.8.0", "1.9.0", "1.10.0"}


def test_a_sweep_follows_the_case_that_changed_most(world):
    world.factors = {("1.6.0", 1): 0.2, ("1.11.0", 100): 3}
    outcome = xbench(f"create --op ones --size 100,1,5 {ENDS} --bisect")
    assert "3 cases" in outcome.text
    assert "1.5.0 and 1.6.0: 5.0× faster" in outcome.text


def test_a_network_follows_the_layer_that_changed_its_total_most(world):
    world.factors, run = {("1.6.0", 1): 5, ("1.11.0", 2): 1.5}, world.run
    layers = [Layer("once", 1, 0), Layer("often", 10, 1)]
    world.run = lambda job: replace(run(job), layers=layers)
    outcome = xbench(f"create --op ones --size 1,2 {ENDS} --bisect --format csv")
    assert outcome.column("target")[:2] == ["numpy==1.10.0", "numpy==1.11.0"]


@pytest.mark.parametrize(("spread", "said"), [(0.005, "same"), (0.2, "unclear")])
def test_ends_that_do_not_differ(world, spread, said):
    world.factors, world.spread = {}, lambda job: spread
    outcome = xbench(f"{BISECT} --format csv")
    assert (outcome.code, outcome.column("target")) == (0, ["numpy==1.4.0", "numpy==1.12.0"])
    assert said in outcome.err
    assert world.built == ["1.4.0", "1.12.0"]


def test_an_answer_that_the_final_run_cannot_confirm_blames_no_release(world):
    world.spread = lambda job: 0.9 if len(job.targets) == 2 and len(world.built) > 2 else 0.005
    assert "No single release" in xbench(BISECT).text
    assert held() == {"1.9.0", "1.10.0"}


def test_a_creeping_change_blames_no_release(world):
    world.factors = dict.fromkeys(VERSIONS, 1.015)
    text = xbench(BISECT).text
    assert "No single release" in text


@pytest.mark.parametrize("fault", ["no wheel", "no import", "wrong", "unsupported", "failed"])
def test_a_release_without_a_time_is_skipped(world, fault):
    if fault == "no wheel":
        world.unbuildable = {"1.8.0", "1.10.0"}
    else:
        world.statuses = {"1.8.0": fault, "1.10.0": fault}
    outcome = xbench(BISECT)
    assert outcome.code == 0
    assert "Skipped 1.8.0: " in outcome.text
    assert {"no import": "no libm"}.get(fault, fault) in outcome.text
    assert "1.9.0 and 1.11.0" in outcome.text
    assert "1.10.0" in outcome.text.partition("1.9.0 and 1.11.0")[2]
    assert held() == {"1.9.0", "1.11.0"}


@pytest.mark.parametrize("status", ["wrong", "unsupported"])
def test_an_end_without_a_time_is_an_error(world, status):
    world.statuses["1.4.0"] = status
    outcome = xbench(f"{BISECT} --format csv --save b.json")
    assert (outcome.code, outcome.column("status")) == (1, [status, "ok"])
    assert not Path("b.json").exists()


def test_a_step_that_times_nothing_blames_no_release_and_says_how_to_go_on(world):
    """As when other programs take the cores."""
    time = world.time
    world.time = lambda version, size: "failed" if "1.10.0" in world.built else time(version, size)
    outcome = xbench(f"{BISECT} --format csv")
    assert (outcome.code, outcome.column("status")) == (1, ["failed"] * 3)
    assert "Skipped" not in outcome.err
    assert "bisect -b numpy==1.8.0,numpy==1.12.0" in outcome.err


def test_ctrl_c_keeps_the_range_and_says_how_to_go_on(world):
    world.interrupt_at = "1.10.0"
    Path("b.json").write_text("earlier")
    outcome = xbench(f"{BISECT} --save b.json --force")
    assert (outcome.code, outcome.out, Path("b.json").read_text()) == (130, "", "earlier")
    assert "bisect -b numpy==1.8.0,numpy==1.12.0" in outcome.err
    assert held() == {"1.8.0", "1.12.0"}


def test_a_dry_run_and_a_refusal_build_nothing(world, monkeypatch):
    outcome = xbench(f"{BISECT} --dry-run --format json")
    assert (outcome.code, len(json.loads(outcome.out))) == (0, 1)
    assert "5 environments" in outcome.err
    monkeypatch.setattr("xbench.cli.console.Terminal.confirm", lambda *_: False)
    assert (xbench(BISECT).code, world.built) == (1, [])


def test_no_install_searches_the_installed_releases_without_the_index(world, monkeypatch):
    world.install("1.4.0", "1.7.0", "1.11.0", "1.12.0")
    monkeypatch.delattr(releases, "on_index")
    text = xbench(f"{BISECT} --no-install").text
    assert "1.7.0 and 1.11.0" in text
    assert "--no-install" in text
    assert (world.built, len(held())) == ([], 4)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", "one framework"),
        ("-b numpy==1.4.0,numpy", "one framework"),
        ("-b numpy==1.4.0,jax==1.5.0", "one framework"),
        ("-b numpy==1.4,numpy==1.4.0", "different"),
        (f"{ENDS} --threads 1,2", "--threads"),
        (f"{ENDS}:threads=1", "alike"),
        (f"{ENDS}:label=new", "label="),
        (f"{ENDS} --shard 1/2", "--shard"),
        (f"{ENDS} --dtype float32,float64 --versus dtype", "--versus"),
        (f"{ENDS} --save b.json --resume", "--resume"),
    ],
)
def test_what_cannot_be_bisected_is_refused(world, options, said):
    assert said in refusal(f"create --op ones {options} --bisect")


def test_a_job_times_every_case_on_two_releases_and_one_on_three(monkeypatch):
    monkeypatch.setattr(build, "has_here", lambda name, version: True)
    monkeypatch.setattr(releases, "on_index", lambda *_: ["2"])
    runs, run = [], Execution.run
    monkeypatch.setattr(Execution, "run", lambda self: runs.append(run(self)) or runs[-1])
    old, new = Framework(0.01), Framework(0.02)
    outcome = Machine([old, new, new, old, new, old, new]).command(
        "elementwise --op add --size 100,200 -b numpy==1,numpy==3 --device cpu --max-time 0.2 "
        "--bisect --format csv"
    )
    assert [len(each.cases) for each in runs] == [2, 1, 2]
    assert [target.label for target in runs[1].targets] == ["numpy==2", "numpy==1", "numpy==3"]
    assert outcome.column("target") == ["numpy==1", "numpy==2"] * 2


def test_an_expression_keeps_its_code_on_every_release(monkeypatch):
    """Real workers. Every release is the installed NumPy, so only the times are made up."""
    monkeypatch.setattr(build, "has_here", lambda name, version: True)
    monkeypatch.setattr(releases, "on_index", lambda *_: ["2"])
    run = Execution.run

    def with_known_times(execution):
        made = run(execution)
        [result] = made.cases
        assert {cell.status for cell in result.cells} == {"ok"}
        result.cells = []
        for target in execution.job.targets:
            time, baseline = 1 + (target.version == "3"), next(iter(result.cells), None)
            result.cells.append(documents.cell(target.label, time, baseline, 0.005))
        return made

    monkeypatch.setattr(Execution, "run", with_known_times)
    command = f"expr 'x + 1' --input x=8 -b numpy==1,numpy==3 {QUICK} --bisect --format csv"
    rows = xbench(command).rows
    assert [(r["target"], r["code"]) for r in rows] == [
        ("numpy==2", "x + 1"),
        ("numpy==3", "x + 1"),
    ]
    assert "one code" in refusal(command.replace("expr", "expr x"))
