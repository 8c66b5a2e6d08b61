"""One command with --bisect, from its options to the document of its answer."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial

from xbench.bisection import account, releases
from xbench.bisection.runs import Runs, change_in, ends_of, fault_of, most_changed
from xbench.bisection.search import ReleaseChange, Search, Step, Unusable, most_steps
from xbench.errors import UsageError, XbenchError
from xbench.job import Job, User
from xbench.results import files
from xbench.results.document import Document, Result
from xbench.results.privacy import without_home


class Bisection:
    """It stands in for its Job. Making one checks the input, and installs nothing."""

    def __init__(self, job: Job, resume: bool) -> None:
        if resume:
            raise UsageError(
                "--bisect saves only its answer, so there is nothing to --resume. "
                "To go on after an interruption, name the range that it had reached"
            )
        self._range = ends_of(job)  # the releases that the change is known to lie between
        self._backend, self._may_install = job.targets[0].backend, not job.options.no_install
        self._runs = Runs(job)
        self._installer = releases.Installer(self._backend, self._may_install)
        self.document: Document | None = None  # the answer, or the run that shows why there is none

    def announce(self, user: User) -> tuple[list[str], int]:
        """Says and returns the range's releases, and how many environments they may need."""
        old, new = self._range
        lister = releases.on_index if self._may_install else releases.installed
        with user.waiting(f"Listing the releases of {self._backend}"):
            listed = [old, *lister(self._backend, old, new), new]
        absent = [v for v in listed if not releases.is_installed(self._backend, v)]
        ends = len({old, new} & set(absent))
        builds = (ends + min(len(absent) - ends, most_steps(len(listed)))) * self._may_install
        user.notice(account.plan(self._backend, listed, builds, not self._may_install))
        return listed, builds

    def run(self, user: User, save: str | None = None, resume: bool = False) -> Document:
        listed, builds = self.announce(user)
        if builds and not user.confirm("Go on?"):
            raise XbenchError("nothing was built. --no-install searches only installed releases")
        try:
            document = self._bisect(listed, _Agreed(user))
        except (KeyboardInterrupt, XbenchError):
            if self._range != (listed[0], listed[-1]):
                narrowed = self._runs.named(self._range)
                user.notice(f"To go on from the range that was reached, bisect -b {narrowed}")
            raise
        finally:
            self._installer.keep_only(self._range)
        self.document = document
        if save:
            files.write_whole(save, files.encode(document))
        return document

    def _bisect(self, listed: list[str], user: User) -> Document:
        for version in self._range:
            self._install(version, user)
        document = self._runs.ordinary(*self._range, user)
        followed = most_changed(document, *self._range)
        if followed is None:
            raise self._without_time(document, document.cases[0])
        case = account.following(document, followed)
        case += f", which changed most of {len(document.cases)} cases" * (len(document.cases) > 1)
        overall = self._settled(document, followed.group, user)
        if not overall.is_clear:
            document.conclusion = [account.no_change(self._backend, case, overall)]
            return document
        search, last = Search(listed, overall), overall
        if not search.is_done:
            user.notice(account.start(case, overall))
            self._narrow(search, followed.group, user)
        if search.steps:
            document = self._runs.ordinary(*self._range, user)
            last = self._settled(document, followed.group, user)
        document.notes += map(without_home, account.steps(case, search))
        document.conclusion = [
            *account.answer(self._backend, search, last),
            *account.confounders(document),
            *[account.ONLY_INSTALLED] * (not self._may_install),
        ]
        return document

    def _narrow(self, search: Search, group: int, user: User) -> None:
        while not search.is_done:
            middle = search.middle
            search.advance(partial(self._step, group, user))
            self._range = search.releases[0], search.releases[-1]
            self._installer.keep_only(self._range)
            user.notice(account.progress(search, middle))

    def _step(self, group: int, user: User, old: str, middle: str, new: str, longer: bool) -> Step:
        try:
            self._install(middle, user)
        except XbenchError as error:
            raise Unusable(str(error)) from None
        return self._runs.step(group, old, middle, new, longer, user)

    def _install(self, version: str, user: User) -> None:
        self._installer.install(version, _Agreed(user, silent=True))

    def _settled(self, document: Document, group: int, user: User) -> ReleaseChange:
        """The case's change. If that is unclear, a longer run takes its place in the document."""
        at = [result.group for result in document.cases].index(group)
        change = change_in(document.cases[at].cells, *self._range)
        if change is None or change.verdict == "unclear":
            document.cases[at] = self._runs.one_case(group, list(self._range), True, user)
            change = change_in(document.cases[at].cells, *self._range)
        if change is None:
            raise self._without_time(document, document.cases[at])
        return change

    def _without_time(self, document: Document, result: Result) -> XbenchError:
        self.document = document
        faults = "; ".join(filter(None, map(fault_of, result.cells)))
        return XbenchError(
            f"--bisect needs a time from both ends, and {faults}. Choose another case or release"
        )


class _Agreed:
    """A user who has agreed to the builds, and hears each notice once in all the runs."""

    def __init__(self, user: User, silent: bool = False) -> None:
        self._user = user
        self._say: Callable[[str], None] = (lambda _: None) if silent else cache(user.notice)

    def notice(self, text: str) -> None:
        self._say(text)

    def confirm(self, question: str) -> bool:
        return True

    def waiting(self, text: str) -> AbstractContextManager[Callable[[str], None]]:
        return self._user.waiting(text)

    def progress(self, done: float, total: int) -> None:
        self._user.progress(done, total)
