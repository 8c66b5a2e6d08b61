"""--bisect: the user's job, run again on other releases, to find the one that changed a time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from xbench.analysis import setups
from xbench.commands.bisection import account
from xbench.commands.bisection.search import Change, Search, changes_in, most_changed, most_steps
from xbench.commands.job import Job, User
from xbench.envs import releases
from xbench.errors import UsageError, XbenchError
from xbench.plan.targets import Target
from xbench.results import files
from xbench.results.document import Document
from xbench.results.privacy import without_home

EXAMPLE = "-b onnxruntime==1.18.0,onnxruntime==1.22.0"
ONE_CASE_SECONDS = 12.0  # at most, as a run ends once its verdicts are clear


class Bisection:
    """It is run as a Job is. Making one checks the input, and installs nothing."""

    def __init__(self, job: Job, resume: bool) -> None:
        self._job, self._target = job, job.targets[0]
        self._range = _ends(job, resume)  # the releases that the change is known to lie between
        self._installer = releases.Installer(self._target.backend, not job.options.no_install)
        self.document: Document | None = None  # the answer, or the run that shows why there is none

    def announce(self, user: User) -> tuple[list[str], int]:
        """Says and returns the range's releases, and how many environments they may need."""
        (old, new), backend = self._range, self._target.backend
        may_install = self._installer.may_install
        lister = releases.on_index if may_install else releases.installed
        with user.waiting(f"Listing the releases of {backend}"):
            listed = [old, *lister(backend, old, new), new]
        absent = {each for each in listed if may_install and not self._installer.has(each)}
        builds = len(absent & {old, new}) + min(len(absent - {old, new}), most_steps(len(listed)))
        user.notice(account.plan(backend, listed, builds, may_install))
        return listed, builds

    def run(self, user: User, save: str | None = None, resume: bool = False) -> Document:
        listed, builds = self.announce(user)
        if builds and not user.confirm("Go on?"):
            raise XbenchError("nothing was built. --no-install searches only installed releases")
        try:
            self.document = self._bisect(listed, user)
        except (KeyboardInterrupt, XbenchError):
            if self._range != (listed[0], listed[-1]):
                narrowed = self._named(self._range)
                user.notice(f"To go on from the range that was reached, bisect -b {narrowed}")
            raise
        finally:
            self._installer.keep_only(self._range)
        if save:
            files.write_whole(save, files.encode(self.document))
        return self.document

    def _bisect(self, listed: list[str], user: User) -> Document:
        document = self._time(self._range, user)
        # Both default to what is available, which must not change between the steps.
        pinned = {name: document.targets[0].settings[name] for name in ("device", "threads")}
        self._target = replace(self._target, settings=self._target.settings | pinned)
        followed = most_changed(document, self._range)
        case, group = account.case(document, followed), followed.group
        overall = self._change(document, group)
        if not overall.is_clear:
            document.conclusion = [account.no_change(self._target.backend, case, overall)]
            return document
        search, steps = Search(listed, overall), [f"Bisecting {case}. {account.span(overall)}."]
        user.notice(steps[0])
        while middle := search.middle:
            steps.append(self._step(search, middle, group, user))
            user.notice(steps[-1])
            self._range = search.releases[0], search.releases[-1]
            self._installer.keep_only(self._range)
        if search.steps:  # a run of its own, which the choice of halves cannot have inflated
            document = self._time(self._range, user)
        last, may_install = self._change(document, group), self._installer.may_install
        document.notes += map(without_home, steps)
        document.conclusion = list(account.answer(document, search, last, may_install))
        return document

    def _step(self, search: Search, middle: str, group: int, user: User) -> str:
        three = (middle, *self._range)  # as the baseline, the middle is paired with both ends
        try:
            [result] = self._time(three, user, group).cases
            halves, fault = changes_in(result, three), account.faults(result)
        except XbenchError as error:
            halves, fault = [], str(error).strip().splitlines()[-1]
        if not halves:  # both ends have run before
            search.skip(middle)
            return f"Skipped {middle}: {fault.rstrip('.')}."
        search.keep_larger(halves)
        return f"Step {search.steps}. {'; '.join(map(account.span, halves))}."

    def _change(self, document: Document, group: int) -> Change:
        [result] = [result for result in document.cases if result.group == group]
        if changes := changes_in(result, self._range):
            return changes[0]
        self.document = document
        raise XbenchError(
            f"--bisect needs a time from both ends, and {account.faults(result)}. "
            "Choose another case or release"
        )

    def _time(self, versions: Sequence[str], user: User, group: int | None = None) -> Document:
        """Every case or one, as if the user had named these releases."""
        for version in versions:
            self._installer.install(version, user)
        job, options = self._job, self._job.options
        if group is not None or len(job.plan.groups) == 1:
            options = replace(options, max_time=options.max_time or ONE_CASE_SECONDS)
        options = replace(options, explain=options.explain and group is None)
        kept = setups.without_options(job.command, ("-b", "--backend"), ("--bisect",))
        command = [word for word in kept if not re.match(r"-b\s*\w+\s*==", word)]  # -bjax==0.6.0
        command[1:1] = ["-b", self._named(versions)]
        targets = [self._at(version) for version in versions]
        return replace(job, command=command, options=options, targets=targets, only=group).run(user)

    def _at(self, version: str) -> Target:
        """The column on another release. It keeps its settings, and its code or file."""
        label = self._target.label.replace(f"=={self._target.version}", f"=={version}", 1)
        return replace(self._target, version=version, label=label, name=self._target.name and label)

    def _named(self, versions: Sequence[str]) -> str:
        """As -b takes them."""
        return ",".join(self._at(version).label.replace(",", "\\,") for version in versions)


def _ends(job: Job, resume: bool) -> tuple[str, str]:
    """The two releases that the command names, the older first."""
    if resume:
        raise UsageError(
            "--bisect saves only its answer, so there is nothing to --resume. "
            "To go on after an interruption, name the range that it had reached"
        )
    if len({t.name or t.label for t in job.targets}) < len(job.targets):
        raise UsageError("--bisect follows one code or file; give only one, or bisect each in turn")
    versions = [target.version for target in job.targets if target.version]
    if len(job.targets) != 2 or len(versions) != 2 or len({t.backend for t in job.targets}) != 1:
        raise UsageError(
            f"--bisect needs two releases of one framework, such as {EXAMPLE}, "
            "and one value each of --threads, --device and --layout"
        )
    one, other = job.targets
    if (one.settings, one.env, one.params) != (other.settings, other.env, other.params):
        raise UsageError("--bisect: the targets differ in more than the release; set both alike")
    if not all(t.label.startswith(f"{t.backend}=={t.version}") for t in job.targets):
        raise UsageError("--bisect names each target by its release; remove label=")
    if job.options.case_axis or job.options.shard != (1, 1):
        raise UsageError("--bisect compares releases on all the cases; remove --versus and --shard")
    old, new = sorted(versions, key=Version)
    if Version(old) == Version(new):
        raise UsageError(f"--bisect needs two different releases, such as {EXAMPLE}")
    return old, new
