"""The recipes for many machines, as docs/recipes.md has them, through a real sshd on loopback."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, shell

from xbench.results import files

SSHD = "/usr/sbin/sshd"
SUITE = """
backend = "numpy"
threads = 1
max-time = "1ms"
[[sweep]]
operator = "create"
op = "ones"
size = "1..8"
"""
# xbench on the nodes. Its first run of shard 2 is killed once it has saved a case.
XBENCH = """
import os, sys
from xbench.cli import main
from xbench.measure import cells
from xbench.results.journal import Journal

cells.TOLERABLE = 1e9  # as in patient.py

def add_and_die(journal, group, add=Journal.add):
    add(journal, group)
    os.kill(os.getpid(), 9)

if "2/4" in sys.argv and not os.path.exists("part-2.json"):
    Journal.add = add_and_die
main()
"""


def recipe(heading):
    section = (ROOT / "docs" / "recipes.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(r"(?ms)^```sh\n(.*?)^```", section)[1]


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def server_options(folder, port):
    """The nodes share a home folder, and take turns on the cores."""
    home = folder / "remote"
    write_program(home / "xbench.py.in", XBENCH)
    python = shlex.join([sys.executable, str(home / "xbench.py.in")])
    write_program(home / "bin" / "xbench", f'#!/bin/sh\nexec {python} "$@"\n')
    shared = ("XBENCH_LOCK_DIR", "XBENCH_CACHE_DIR", "PYTHONPATH")
    variables = {name: os.environ.get(name, "") for name in shared}
    variables |= {"HOME": home, "PATH": f"{home}/bin:/usr/bin:/bin"}
    return {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "key",
        "AuthorizedKeysFile": folder / "key.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",  # it objects to a key under /tmp
        "PermitUserRC": "no",
        "PidFile": "none",
        "SetEnv": " ".join(f'"{name}={value}"' for name, value in variables.items()),
        "ForceCommand": 'cd "$HOME" && eval "$SSH_ORIGINAL_COMMAND"',
    }


def client_options(folder, port):
    """Every host name leads to the test's own server."""
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'key.pub').read_text()}")
    return {
        "HostName": "127.0.0.1",
        "Port": port,
        "IdentityFile": folder / "key",
        "IdentityAgent": "none",
        "UserKnownHostsFile": folder / "known",
        "BatchMode": "yes",
        "KexAlgorithms": "curve25519-sha256",  # the default takes longer than the test's commands
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Runs shell commands for which node1 and node2 can be reached by ssh."""
    ready = all(map(shutil.which, ("parallel", "rsync", "ssh", SSHD)))
    if not os.environ.get("CI") and not (ready and (os.geteuid() or os.path.isdir("/run/sshd"))):
        pytest.skip("it needs GNU parallel, rsync, ssh and sshd; see .ci/run")
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    for name, options in (("sshd", server_options), ("ssh", client_options)):
        lines = [f"{option} {value}\n" for option, value in options(folder, port).items()]
        (folder / f"{name}.conf").write_text("".join(lines))
    ssh = shlex.join([shutil.which("ssh"), "-F", str(folder / "ssh.conf")])
    write_program(folder / "bin" / "ssh", f'#!/bin/sh\nexec {ssh} "$@"\n')
    path = os.pathsep.join([str(folder / "bin"), os.path.dirname(sys.executable), os.defpath])
    log = folder / "sshd.log"
    log.touch()
    with subprocess.Popen([SSHD, "-D", "-f", folder / "sshd.conf", "-E", log]) as server:
        try:
            while "Server listening" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            yield lambda commands: shell(f"set -e\n{commands}", PATH=path, HOME=str(folder))
        finally:
            server.terminate()


@pytest.fixture(autouse=True)
def suite():
    Path("my.toml").write_text(SUITE)


def test_shards_under_gnu_parallel_with_one_killed_and_resumed(cluster):
    commands = recipe("With GNU parallel")
    first = cluster(commands)
    assert first.code == 1, first.err  # parallel's count of failed jobs
    before = [files.read(f"part-{number}.json") for number in (1, 2, 3, 4)]
    assert [len(part.cases) for part in before] == [2, 1, 2, 2]
    assert {"node1", "node2"} <= set(Path("jobs.log").read_text().split())

    second = cluster(commands)
    assert second.code == 0, second.err
    resumed = files.read("part-2.json")
    assert (resumed.complete, len(resumed.cases)) == (True, 2)
    assert resumed.cases[0] == before[1].cases[0]
    joined = shell("xbench show part-*.json --format csv")
    assert joined.column("size") == list("12345678")
    assert set(joined.column("status")) == {"ok"}


def test_one_sweep_on_each_machine_ends_in_one_page(cluster):
    outcome = cluster(recipe("Compare kinds of machine"))
    assert outcome.code == 0, outcome.err
    assert [len(files.read(f"{node}.json").cases) for node in ("node1", "node2")] == [8, 8]
    page = Path("machines.html").read_text()
    assert "node1" in page
    assert "node2" in page
