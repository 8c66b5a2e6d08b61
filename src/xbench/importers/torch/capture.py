"""Run a user's torch model once, in a process of its own, to learn its layers."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xbench.envs.build import User, needed, provide
from xbench.errors import UsageError, XbenchError
from xbench.plan.options import Options
from xbench.plan.targets import Target
from xbench.runtime.placement import default_threads

BOOT = str(Path(__file__).parents[2] / "worker" / "boot.py")
# As in a worker, glibc keeps freed memory, so that the pass and its layers are timed alike.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def capture(
    request: Mapping[str, Any],
    targets: list[Target],
    options: Options,
    user: User,
    module: str = f"{__package__}.record",
    doing: str = "Running",
) -> dict[str, Any]:
    """The module's answer, under the first torch target's interpreter, threads and variables."""
    target = next((x for x in targets if x.backend == "torch"), Target("torch", "torch"))
    python = target.python or sys.executable
    if not target.python and (environment := needed("torch", target.version)):
        python = str(provide(environment, user, not options.no_install))
    threads = target.settings.get("threads") or targets[0].settings.get("threads")
    allocator = KEEP_FREED_MEMORY if target.settings.get("allocator") != "system" else {}
    name = request["name"]
    with tempfile.TemporaryDirectory(prefix="xbench-") as folder, user.waiting(f"{doing} {name}"):
        output, errors, log = (Path(folder, file) for file in ("output", "errors", "log"))
        asked = {**request, "threads": threads or default_threads(), "folder": folder}
        try:
            with log.open("wb") as printed:
                code = subprocess.call(
                    [python, BOOT, "-m", module, json.dumps(asked)],
                    env=os.environ | allocator | target.env,
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=printed,
                    timeout=options.timeout,
                )
        except subprocess.TimeoutExpired:
            late = f"{name} was not built and run within {options.timeout:g} s; raise --timeout"
            raise XbenchError(late) from None
        except OSError as error:
            raise XbenchError(f"cannot start {python}: {error.strerror}") from None
        if errors.exists():
            raise UsageError(errors.read_text(encoding="utf-8", errors="replace"))
        if output.exists():
            label = target.label if target in targets else ""
            return {**json.loads(output.read_bytes()), "target": label}
        with log.open("rb") as printed:
            printed.seek(max(0, log.stat().st_size - 2000))
            tail = printed.read().decode(errors="replace")
    how = f"by signal {-code}" if code < 0 else f"with exit code {code}"
    raise XbenchError(f"{name} ended {how} under {python}.\n{tail}".rstrip())
