"""Ways to run xbench, and to check one cell without timing it."""

import csv
import io
import os
import shlex
import signal
import subprocess
import sys
from contextlib import closing, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from xbench.cli import main
from xbench.commands.planning import job_of
from xbench.ops import operator
from xbench.plan.request import parse_request
from xbench.protocol.messages import Sample, Start
from xbench.runtime.connection import Fault
from xbench.workloads.operator.audit import CROWDED

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
INSTALLED = str(Path(sys.executable).with_name("xbench"))
PROGRAM = str(Path(sys.prefix, "xbench-tests", "bin", "xbench"))  # it runs patient.py
FRAMEWORKS = ("torch", "megengine", "jax", "onnxruntime", "numpy", "openvino")

# Enough for a time, and no more. One thread leaves a core to the tests.
QUICK = "--device cpu --threads 1 --max-time 1ms"
# A backend that starts at once, and breaks when told to.
FAULTY = shlex.quote(str(ROOT / "tests" / "kernels" / "faulty.py"))


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def text(self):
        """Everything that it printed, unwrapped."""
        return " ".join(f"{self.out} {self.err}".split())


def xbench(command, stdin=b""):
    """Runs a command line in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    given = {
        "argv": ["xbench", *shlex.split(command)],
        "stdin": io.TextIOWrapper(io.BytesIO(stdin)),
    }
    try:
        with patch.multiple(sys, **given), redirect_stdout(out), redirect_stderr(err):
            main()
    except SystemExit as end:
        return Outcome(end.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def shell(command, **variables):
    """Runs a shell command, in which `xbench` is PROGRAM."""
    path = os.pathsep.join([*map(os.path.dirname, (PROGRAM, INSTALLED)), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        env=os.environ | {"PATH": path} | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def listed(command, stdin=b""):
    """The cases of a command, as rows of CSV."""
    outcome = xbench(f"{command} --dry-run --format csv", stdin)
    assert outcome.code == 0, outcome.err
    return outcome.rows


def refusal(command, stdin=b""):
    """The message with which bad input is refused."""
    outcome = xbench(command, stdin)
    assert (outcome.code, outcome.out) == (2, ""), outcome
    return outcome.text


def cases(text):
    """The cases of an operator and its options, such as 'pool --op max --kernel 2,3'."""
    name, *words = text.split()
    given = {k[2:].replace("-", "_"): v for k, v in zip(words[::2], words[1::2], strict=True)}
    return [case for (case,) in planned(name, **given).plan.groups]


def planned(name, *arguments, **options):
    """The job of a command, whose options are given as text."""
    given = {option: [text] for option, text in options.items()}
    return job_of(parse_request(name, arguments, given), Quiet())


def checked(runner, case, seed=0, **settings):
    """A cell's status and notes, after every check that a timed cell gets."""
    return checked_together(runner, [case], seed, **settings)[0]


def checked_together(runner, cases, seed=0, **settings):
    """The same for each of several cases. One process takes them all, as in a round."""

    def check(case):
        if reason := operator(case.operator).undefined(case):
            return "unsupported", [reason]
        try:
            notes = process.ask(Start(0, case, seed, block=False, cache_bytes=1 << 20)).notes
            process.ask(Sample(0, seconds=0))
        except Fault as fault:
            if fault.note == CROWDED:  # its values have passed, and no test needs an idle core
                return "ok", []
            return fault.status, [fault.note]
        return "ok", notes

    with closing(runner.fork(300, **settings)) as process:
        return list(map(check, cases))


class Quiet:
    def notice(self, text):
        pass

    def confirm(self, question):
        return True

    def waiting(self, text):
        return nullcontext(lambda text: None)
