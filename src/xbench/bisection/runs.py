"""The user's command, run on other releases than those it names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from math import log
from typing import Any

from packaging.version import Version

from xbench.analysis import setups
from xbench.bisection.search import ReleaseChange, Step, Unusable
from xbench.errors import UsageError, XbenchError
from xbench.job import Job, User
from xbench.plan.targets import Target
from xbench.results.document import Cell, Document, Result
from xbench.results.privacy import without_home

EXAMPLE = "-b onnxruntime==1.18.0,onnxruntime==1.22.0"
LONGER, USUAL_SECONDS = 4, 4.0  # a longer run takes so many times --max-time, or these seconds


def ends_of(job: Job) -> tuple[str, str]:
    """The two releases that the command names, the older first."""
    versions = [target.version for target in job.targets if target.version]
    if len(job.targets) != 2 or len(versions) != 2 or len({t.backend for t in job.targets}) != 1:
        raise UsageError(
            f"--bisect needs two releases of one framework, such as {EXAMPLE}, "
            "and one value each of --threads, --device and --layout"
        )
    one, other = job.targets
    if (one.settings, one.env) != (other.settings, other.env):
        raise UsageError(
            "--bisect: the two targets differ in more than the release; set both alike"
        )
    if one.labelled or other.labelled:
        raise UsageError("--bisect names each target by its release; remove label=")
    if job.options.case_axis or job.options.shard != (1, 1):
        raise UsageError("--bisect compares releases on all the cases; remove --versus and --shard")
    old, new = sorted(versions, key=Version)
    if Version(old) == Version(new):
        raise UsageError(f"--bisect needs two different releases, such as {EXAMPLE}")
    return old, new


class Runs:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._pinned: dict[str, Any] = {}

    def ordinary(self, old: str, new: str, user: User) -> Document:
        """Every case, as if the user had named these two releases."""
        document = self._varied([old, new]).run(user)
        # Both default to what is available, which must not change between the steps.
        in_effect = document.targets[0].settings
        self._pinned = {name: in_effect[name] for name in ("device", "threads")}
        return document

    def one_case(self, group: int, releases: list[str], longer: bool, user: User) -> Result:
        """The first release is the baseline."""
        seconds = self._job.options.max_time
        job = self._varied(
            releases,
            shard=(group + 1, group + 1 + len(self._job.plan.groups)),  # that group alone
            max_time=LONGER * (seconds or USUAL_SECONDS) if longer else seconds,
            explain=self._job.options.explain and len(releases) == 2,
        )
        return job.run(user).cases[0]

    def step(self, group: int, old: str, middle: str, new: str, longer: bool, user: User) -> Step:
        """The middle is the baseline, so that both halves get a ratio from paired samples."""
        try:
            result = self.one_case(group, [middle, old, new], longer, user)
            if any(cell.status == "failed" for cell in result.cells):  # as on a busy machine
                result = self.one_case(group, [middle, old, new], longer, user)
        except XbenchError as error:  # both ends have run before, so the middle is at fault
            raise Unusable(str(error).strip().splitlines()[-1]) from None
        at_middle, at_old, at_new = result.cells
        if fault := next(filter(None, map(fault_of, (at_old, at_new))), None):
            raise XbenchError(f"{fault}. It ran in an earlier step")
        if not (at_middle.time_ms and at_old.time_ms and at_old.ratio):
            raise Unusable(fault_of(at_middle))
        second = change_in([at_middle, at_new], middle, new)
        assert second
        first = ReleaseChange(
            old, middle, at_old.time_ms, at_middle.time_ms, at_old.ratio.inverse()
        )
        return Step(first, second)

    def _varied(self, releases: list[str], **options: Any) -> Job:
        """A copy, as making a Job would read standard input or run a model again."""
        job = copy(self._job)
        job.options = replace(job.options, no_install=True, **options)
        job.targets = [self._target(version) for version in releases]
        job.command = [*_without_targets(job.command), "-b", without_home(self.named(releases))]
        return job

    def named(self, releases: Iterable[str]) -> str:
        """As -b takes them."""
        return ",".join(self._target(version).label.replace(",", "\\,") for version in releases)

    def _target(self, version: str) -> Target:
        given = self._job.targets[0]
        label = given.label.replace(f"=={given.version}", f"=={version}", 1)
        return replace(given, version=version, label=label, settings=given.settings | self._pinned)


def _without_targets(command: list[str]) -> list[str]:
    kept = setups.without_options(command, ("-b", "--backend"), ("--bisect",))
    return [word for word in kept if not word.startswith("-b")]  # as in -bnumpy==2.0.0


def fault_of(cell: Cell) -> str | None:
    if cell.status == "ok":
        return None
    return f"{cell.target} reads '{cell.status}': {'; '.join(cell.notes)}".rstrip(": .")


def change_in(cells: list[Cell], old: str, new: str) -> ReleaseChange | None:
    """From the baseline to the other cell, if both have a time."""
    before, after = cells
    if not (before.time_ms and after.time_ms and after.ratio):
        return None
    return ReleaseChange(old, new, before.time_ms, after.time_ms, after.ratio)


def most_changed(document: Document, old: str, new: str) -> Result | None:
    """Clear changes come first. A network's layers count by the time that they add or save."""
    counts: Counter[int] = Counter()
    for layer in document.layers:
        counts[layer.group] += layer.count

    def rank(pair: tuple[Result, ReleaseChange]) -> tuple[bool, bool, float]:
        result, change = pair
        milliseconds = counts[result.group] * abs(change.new_time.value - change.old_time.value)
        size = milliseconds if counts else abs(log(change.ratio.value))
        return change.is_clear, change.verdict != "same", size

    timed = [(r, change) for r in document.cases if (change := change_in(r.cells, old, new))]
    return max(timed, key=rank)[0] if timed else None
