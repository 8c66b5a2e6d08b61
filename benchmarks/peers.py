"""The other ways to time an operator. Each measurement gets a fresh process, as a script has."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment

PLAIN = Path(__file__).with_name("plain.py")
PYTHONS = {
    "torch": sys.executable,
    "megengine": str(Environment("megengine", RECIPES["megengine"].version).python),
}
PEERS = ("blocked_autorange", "adaptive_autorange", "trimmed_mean")
# adaptive_autorange would spend its default of 10 s on every cell of a noisy machine.
LIMITS = {"blocked_autorange": {}, "adaptive_autorange": {"max_run_time": 0.5}}


class Plain:
    """Drives plain.py under the framework's interpreter."""

    def __init__(self, framework):
        self.framework = framework
        self.process = subprocess.Popen(
            [PYTHONS[framework], PLAIN, framework],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            bufsize=1,
        )
        self.seconds({"operator": "create", "op": "ones", "size": 1}, "trimmed_mean")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, *request):
        print(json.dumps(request) if request else "", file=self.process.stdin)
        return float(self.process.stdout.readline())

    @contextmanager
    def fresh(self, case):
        print(json.dumps(case), file=self.process.stdin)
        yield
        self.ask()

    def seconds(self, case, method):
        with self.fresh(case):
            if not method.endswith("autorange"):
                return self.ask(method)
            if self.framework == "torch":
                return self.ask("autorange", method, LIMITS[method])
            return getattr(self._remote_timer(), method)(**LIMITS[method]).median

    def _remote_timer(self):
        """MegEngine's Python has no torch. So the Timer decides here, and its loops run there."""
        from torch.utils.benchmark import Timer

        timer = Timer()
        timer._timeit = lambda number: max(self.ask("loop", number), 1e-9)
        return timer
