import os
import platform
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from support import PROGRAM, ROOT, Quiet

from xbench.commands.workers import backend_modules, catalogue
from xbench.plan.targets import parse_targets
from xbench.runtime import machine
from xbench.runtime.host import Host
from xbench.runtime.placement import Placement, default_threads
from xbench.runtime.pool import WorkerPool

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # shrinking would start hundreds of processes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


QUICK_TESTS = (
    *("analysis/", "ops/", "measure/test_simulated", "results/test_upgrade", "test_architecture"),
    *("plan/test_sweeps", "plan/test_targets", "plan/test_overrides", "importers/test_onednn"),
    *("report/test_show", "report/test_caveats", "report/test_columns", "runtime/test_topology"),
)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # once, and not in each of xdist's workers
        command = shlex.join([sys.executable, str(ROOT / "tests" / "patient.py")])
        Path(PROGRAM).parent.mkdir(parents=True, exist_ok=True)
        Path(PROGRAM).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        Path(PROGRAM).chmod(0o755)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(QUICK_TESTS):
            item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not machine.may_have_gpu():
        pytest.skip("there is no NVIDIA GPU")
    # Where it has a wheel, a MegEngine that cannot be had is a failure.
    has_wheel = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if "megengine" in item.name and not has_wheel:
        pytest.skip("MegEngine has no wheel for this platform")


@pytest.fixture(scope="session", autouse=True)
def own_surroundings(tmp_path_factory):
    os.environ["XBENCH_LOCK_DIR"] = str(tmp_path_factory.mktemp("lock"))
    # Environments take minutes to build, so the tests keep theirs with the interpreter.
    kept, own = Path(sys.prefix, "xbench-tests"), tmp_path_factory.mktemp("cache")
    for folder in ("envs", "added"):
        (kept / folder).mkdir(parents=True, exist_ok=True)
        (own / folder).symlink_to(kept / folder)
    os.environ.setdefault("UV_PYTHON_INSTALL_DIR", str(kept / "pythons"))
    os.environ["XBENCH_CACHE_DIR"] = str(own)
    os.environ["COLUMNS"] = "80"
    for name in ("LANG", "LC_ALL"):
        os.environ[name] = "C.UTF-8"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def other_programs(monkeypatch):
    """They cost no cell its time, so no test needs an idle core."""
    monkeypatch.setattr("xbench.measure.cells.TOLERABLE", 1e9)


@pytest.fixture(scope="session")
def runner():
    """Gives the worker for a -b target. Each is started once."""
    started, threads = {}, Placement(default_threads())

    def runner_for(spec):
        if spec not in started:
            pool = WorkerPool(Host(), Quiet(), backend_modules(), threads, True, backward=True)
            stack.callback(pool.close)
            device = "" if "device=" in spec else ":device=cpu"
            pool.start(parse_targets(spec + device, catalogue()))
            started[spec] = pool.targets[0]
        return started[spec]

    with ExitStack() as stack:
        yield runner_for
