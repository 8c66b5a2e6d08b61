"""--bisect: the user's job, run again on other releases, to find the one that changed a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, log, log2
from typing import NamedTuple

from packaging.version import Version

from xbench.analysis import stats
from xbench.analysis.grid import GridRow
from xbench.commands.execution import Execution
from xbench.commands.job import Job
from xbench.commands.workers import User
from xbench.envs import releases
from xbench.envs.build import build, common_python, needed
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, cache_folder
from xbench.errors import UsageError, XbenchError
from xbench.plan.columns import Column
from xbench.report import words
from xbench.results import destinations, files
from xbench.results.document import Document, Interval, Result

EXAMPLE = "-b onnxruntime==1.18.0,onnxruntime==1.22.0"
ONE_CASE_SECONDS = 12.0  # at most, as a run ends once its verdicts are clear
CLEAR = ("faster", "slower")


class Change(NamedTuple):
    """Two releases that were timed side by side."""

    old: str
    new: str
    ratio: Interval  # the new time over the old

    @property
    def verdict(self) -> str:
        return stats.verdict(self.ratio)

    @property
    def is_clear(self) -> bool:
        return self.verdict in CLEAR

    def __str__(self) -> str:
        return f"{self.old} to {self.new}: {words.judged(self.ratio)}"


class Bisection:
    """It stands in for an Execution. Making one checks the input, and installs nothing."""

    def __init__(self, job: Job, user: User) -> None:
        self._job = job
        self._user = user
        self._column = job.columns[0]  # the pattern for each release's column
        self._backend = self._column.target.backend
        self._may_install = not job.options.no_install
        self._releases = _ends(job)  # the versions still in question, oldest first
        self._skipped: list[str] = []
        self._elsewhere: list[Change] = []  # clear changes in the halves that were not followed
        self._built: list[Environment] = []  # only these are ever removed
        self.document: Document | None = None  # the answer, or the run that shows why there is none

    @property
    def _range(self) -> tuple[str, str]:
        return self._releases[0], self._releases[-1]

    def announce(self) -> int:
        """Lists the range's releases, and returns how many environments they may need."""
        old, new = self._range
        list_releases = releases.on_index if self._may_install else releases.installed
        with self._user.waiting(f"Listing the releases of {self._backend}"):
            between = list_releases(self._backend, old, new)
        self._releases = [old, *between, new]
        steps = ceil(log2(len(between) + 1))
        text = words.counted(len(between), "release" if self._may_install else "installed release")
        if between:
            text += f" ({', '.join(between)}), so up to {words.counted(steps, 'step')}"
        self._user.notice(f"Between {self._backend} {old} and {new}: {text}.")
        lacking = {version for version in self._releases if self._lacking(version)}
        builds = len(lacking & {old, new}) + min(steps, len(lacking - {old, new}))
        if builds:
            size = RECIPES[self._backend].size
            self._user.notice(
                f"This may build {words.counted(builds, 'environment')} of {size} each in "
                f"{cache_folder() / 'envs'}, and one more for each release that is skipped. "
                "It holds at most 3 at a time, and keeps only those of the answer."
            )
        return builds

    def run(self) -> Document:
        whole = self._range
        if self.announce() and not self._user.confirm("Go on?"):
            raise XbenchError("nothing was built. --no-install searches only installed releases")
        try:
            self.document = self._bisect()
        except (KeyboardInterrupt, XbenchError):
            if self._range != whole:
                labels = [self._column_at(version).label for version in self._range]
                narrowed = ",".join(label.replace(",", "\\,") for label in labels)
                self._user.notice(f"To go on from the range that was reached, bisect -b {narrowed}")
            raise
        finally:
            self._remove_unneeded()
        if save := self._job.request.outputs.save:
            destinations.write_whole(save, files.encode(self.document))
        return self.document

    def _bisect(self) -> Document:
        document = self._time(self._range)
        # The device and the threads default to what is free, but must not change between steps.
        pinned = {name: document.targets[0].settings[name] for name in ("device", "threads")}
        target = replace(self._column.target, settings=self._column.target.settings | pinned)
        self._column = replace(self._column, target=target)
        followed = _most_changed(document)
        case = _case_name(document, followed)
        overall = self._change(document, followed.group)
        if not overall.is_clear:
            answer = f"Nothing to bisect in {case}. {overall}."
            if overall.verdict != "same":
                answer += " To resolve a smaller change, raise --max-time."
            document.conclusion = [answer]
            return document
        steps = [f"Bisecting {case}. {overall}."]
        self._user.notice(steps[0])
        while len(self._releases) > 2:
            steps.append(self._step(len(steps), overall, followed.group))
            self._user.notice(steps[-1])
            self._remove_unneeded()
        if len(steps) > 1:  # a run of its own, which the choice of halves cannot have inflated
            document = self._time(self._range)
        last = self._change(document, followed.group)
        document.notes += map(self._job.privacy.text, steps)
        document.conclusion = list(self._answer(document, overall, last))
        return document

    def _step(self, number: int, overall: Change, group: int) -> str:
        """Keeps the half in which the time moved further in the direction that it moved overall."""
        old, new = self._range
        position = len(self._releases) // 2
        middle = self._releases[position]
        try:  # as the baseline, the middle is paired with both ends
            document = self._time((middle, old, new), group)
        except XbenchError as error:
            return self._skip(middle, str(error).strip().splitlines()[-1])
        [result] = document.cases
        middle_cell, old_cell, new_cell = result.cells
        if not (old_cell.time_ms and new_cell.time_ms):  # both ran before, so blame no release
            raise self._without_ends(document)
        if not (old_cell.ratio and new_cell.ratio):
            return self._skip(middle, "; ".join([middle_cell.status, *middle_cell.notes]))
        earlier = Change(old, middle, old_cell.ratio.inverse())
        later = Change(middle, new, new_cell.ratio)
        direction = log(overall.ratio.value)
        if direction * log(earlier.ratio.value) > direction * log(later.ratio.value):
            self._releases, dropped = self._releases[: position + 1], later
        else:
            self._releases, dropped = self._releases[position:], earlier
        if dropped.is_clear:
            self._elsewhere.append(dropped)
        return f"Step {number}. {earlier}; {later}."

    def _skip(self, version: str, cause: str) -> str:
        self._releases.remove(version)
        self._skipped.append(version)
        return f"Skipped {version}: {cause.rstrip('.')}."

    def _answer(self, document: Document, overall: Change, last: Change) -> Iterator[str]:
        old, new = document.targets
        pair = f"{self._backend} {last.old} and {last.new}: {words.judged(last.ratio)}"
        if last.verdict == overall.verdict:
            whole = "" if last == overall else f" The whole range is {words.judged(overall.ratio)}."
            yield f"The time changed between {pair}.{whole}"
        else:
            yield (
                f"No single release clearly made it {overall.verdict}. The search ended at {pair}. "
                "The change came in small steps, or noise hid it; raise --max-time to tell which."
            )
        if within := releases.between(last.old, last.new, self._skipped):
            yield f"The change may lie in a skipped release: {words.listed(within)}."
        if others := "; ".join(map(str, self._elsewhere)):
            yield f"The time changed in other ranges too, which you can bisect in turn: {others}."
        if old.python != new.python:
            yield f"The two also run on different versions of Python ({old.python}, {new.python})."
        if old.numpy != new.numpy and self._backend != "numpy":
            yield f"The two also run on different versions of NumPy ({old.numpy}, {new.numpy})."
        if not self._may_install:
            yield "With --no-install, only the installed releases were tried."

    def _change(self, document: Document, group: int) -> Change:
        [result] = [result for result in document.cases if result.group == group]
        if not (ratio := result.cells[1].ratio):
            raise self._without_ends(document)
        return Change(*self._range, ratio)

    def _without_ends(self, document: Document) -> XbenchError:
        self.document = document
        return XbenchError(
            "--bisect needs a time from both ends; the footnotes say why one has none"
        )

    def _time(self, versions: Sequence[str], group: int | None = None) -> Document:
        """Times every group, or the one given, as if the user had named these releases."""
        minor = common_python([(self._backend, x) for x in versions], self._may_install)
        for version in versions:
            if environment := self._lacking(version, minor):
                if not environment.marker.exists():  # a damaged one stays the user's
                    self._built.append(environment)
                build(environment, self._user)
        job, options = self._job, self._job.options
        if group is not None or len(job.plan.groups) == 1:
            options = replace(options, max_time=options.max_time or ONE_CASE_SECONDS)
        options = replace(options, explain=options.explain and group is None)
        columns = [self._column_at(version) for version in versions]
        job = replace(job, options=options, columns=columns, only_group=group)
        return Execution(job, self._user).run()

    def _lacking(self, version: str, minor: str | None = None) -> Environment | None:
        """The environment to build for a release. With --no-install, the run says what it lacks."""
        environment = needed(self._backend, version, minor)
        return environment if self._may_install and environment and not environment.ready else None

    def _remove_unneeded(self) -> None:
        for environment in self._built:
            if environment.version not in self._range and environment.marker.exists():
                environment.remove()

    def _column_at(self, version: str) -> Column:
        """The column on another release. It keeps its settings, and its code or file."""
        target = self._column.target
        label = target.label.replace(f"=={target.version}", f"=={version}", 1)
        return replace(
            self._column, label=label, target=replace(target, version=version, label=label)
        )


def _most_changed(document: Document) -> Result:
    """Clear changes come first. A network's layers count by the time that they add or save."""
    counts: Counter[int] = Counter()
    for layer in document.layers:
        counts[layer.group] += layer.count

    def rank(result: Result) -> tuple[float, ...]:
        old, new = result.cells
        if not (old.time_ms and new.time_ms and new.ratio):
            return ()
        added = counts[result.group] * (new.time_ms.value - old.time_ms.value)
        size = added if counts else log(new.ratio.value)
        return new.verdict in CLEAR, new.verdict != "same", abs(size)

    return max(document.cases, key=rank)


def _case_name(document: Document, result: Result) -> str:
    """By its name and shape, and by whatever else tells it from the others."""
    row = GridRow.of(result)
    cases = document.cases
    varying = [n for n in row.display.beside if len({case.params.get(n) for case in cases}) > 1]
    choice = f"which changed most of {len(cases)} cases" if len(cases) > 1 else ""
    return ", ".join(filter(None, [words.layer_name(row), words.named(row, varying), choice]))


def _ends(job: Job) -> list[str]:
    """The two releases that the command names, the older first."""
    one, other = job.targets[0], job.targets[-1]
    if job.request.outputs.resume:
        raise UsageError("--bisect has nothing to --resume; name the range that it had reached")
    if len(job.targets) < len(job.columns):
        raise UsageError("--bisect follows one code or file; give only one, or bisect each in turn")
    if not (
        len(job.targets) == 2 and one.backend == other.backend and one.version and other.version
    ):
        raise UsageError(
            f"--bisect needs two releases of one framework, such as {EXAMPLE}, "
            "and one value each of --threads, --device and --layout"
        )
    alike = replace(other, version=one.version, label=one.label, labelled=one.labelled) == one
    if not alike or job.columns[0].params != job.columns[1].params:
        raise UsageError("--bisect: the targets differ in more than the release; set both alike")
    if not all(t.label.startswith(f"{t.backend}=={t.version}") for t in job.targets):
        raise UsageError("--bisect names each target by its release; remove label=")
    if job.options.case_axis or job.options.shard != (1, 1):
        raise UsageError("--bisect compares releases on all the cases; remove --versus and --shard")
    if Version(one.version) == Version(other.version):
        raise UsageError(f"--bisect needs two different releases, such as {EXAMPLE}")
    return sorted((one.version, other.version), key=Version)
