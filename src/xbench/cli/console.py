"""Notices, questions and progress. All of it goes to standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from xbench.report.words import printable

LOG_EVERY = 15.0  # seconds between lines of progress where there is no terminal


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not cost the results
        print("\n".join(map(printable, text.splitlines())), file=sys.stderr, flush=True)


class Terminal:
    """It redraws only when told to: a refresh thread would disturb the samples."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = sys.stderr.isatty() and not console.is_dumb_terminal
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[left]}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", left="")
        self._logged = self._began = monotonic()

    def _show(self, text: str, done: float = 0, total: int = 1, left: str = "") -> None:
        if self._live:
            self._bar.update(self._task, description=text, completed=done, total=total, left=left)
            self._bar.start()
            self._bar.console.show_cursor()  # so that Ctrl-Z or a kill cannot leave it hidden
            self._bar.refresh()
        elif monotonic() - self._logged > LOG_EVERY:
            self._logged = monotonic()
            say(f"{text} {left}".strip())

    def clear(self) -> None:
        if self._live:
            with suppress(OSError):
                self._bar.stop()

    def notice(self, text: str) -> None:
        shown = self._bar.live.is_started
        self.clear()
        say(text)
        if shown:
            self._bar.start()
            self._bar.console.show_cursor()

    def confirm(self, question: str) -> bool:
        self.clear()
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return True
        return click.confirm(question, default=True, err=True)

    @contextmanager
    def waiting(self, text: str) -> Iterator[Callable[[str], None]]:
        self._show(text)
        try:
            yield self._show
        finally:
            self.clear()

    def progress(self, done: float, total: int) -> None:
        if done == 0:
            self._began = monotonic()
        seconds = round((monotonic() - self._began) / (done or 1) * (total - done))
        left = f"(about {seconds // 60}:{seconds % 60:02} left)" if done else ""
        self._show(f"Timing {total} case{'s' * (total > 1)}: {done / total:.0%}", done, total, left)
