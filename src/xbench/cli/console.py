"""Notices, questions and progress. All of it goes to standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

import click
from rich.console import Console

from xbench.report.words import counted, printable

LOG_EVERY = 15.0  # seconds between lines of progress where there is no terminal
ERASE_REST = "\x1b[K"  # of the line


def say(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not cost the results
        print("\n".join(map(printable, text.splitlines())), file=sys.stderr, flush=True)


class Terminal:
    """One line of status, redrawn only when told to: a refresh thread would disturb the samples."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._console = console if sys.stderr.isatty() and not console.is_dumb_terminal else None
        self._logged = self._began = monotonic()

    def _show(self, text: str) -> None:
        if self._console:
            with suppress(OSError):
                line = printable(text)[: self._console.width - 1]
                print(f"\r{line}{ERASE_REST}", end="", file=sys.stderr, flush=True)
        elif text and monotonic() - self._logged > LOG_EVERY:
            self._logged = monotonic()
            say(text)

    def clear(self) -> None:
        self._show("")

    def notice(self, text: str) -> None:
        self.clear()
        say(text)

    def confirm(self, question: str) -> bool:
        self.clear()
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return True
        return click.confirm(question, default=True, err=True)

    @contextmanager
    def waiting(self, text: str) -> Iterator[None]:
        self._show(text)
        try:
            yield
        finally:
            self.clear()

    def progress(self, done: float, total: int) -> None:
        text = f"Timing {counted(total, 'case')}: {done / total:.0%}"
        if done == 0:
            self._began = monotonic()
        else:
            seconds = round((monotonic() - self._began) / done * (total - done))
            text += f" (about {seconds // 60}:{seconds % 60:02} left)"
        self._show(text)
