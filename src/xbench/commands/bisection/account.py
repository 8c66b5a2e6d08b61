"""What a bisection says: its plan, its steps and its answer."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from xbench.analysis.grid import Row, grids
from xbench.commands.bisection.search import Change, Search, most_steps
from xbench.envs.recipes import RECIPES
from xbench.envs.store import cache_folder
from xbench.report import words
from xbench.results.document import Document, Result


def plan(backend: str, releases: list[str], builds: int, may_install: bool) -> str:
    old, *between, new = releases
    found = words.counted(len(between), "release" if may_install else "installed release")
    text = f"Between {backend} {old} and {new}: {found}"
    if between:
        text += (
            f" ({', '.join(between)}), so up to {words.counted(most_steps(len(releases)), 'step')}"
        )
    if not builds:
        return f"{text}. No environment needs to be built."
    return (
        f"{text}.\nThis may build {words.counted(builds, 'environment')} of "
        f"{RECIPES[backend].size} each in {cache_folder() / 'envs'}, and one more for each release "
        "that is skipped. It holds at most 3 at a time, and keeps only those of the answer."
    )


def case(document: Document, result: Result) -> str:
    """The followed case by its name and shape, and by whatever else tells it from the others."""
    row, count = Row.of(result), len(document.cases)
    varying = {name for grid in grids(document) for name in grid.axes()[1]}
    beside = words.named(row, [name for name in row.display.beside if name in varying])
    choice = f"which changed most of {count} cases" if count > 1 else ""
    return ", ".join(filter(None, [words.brief(row), beside, choice]))


def faults(result: Result) -> str:
    untimed = [cell for cell in result.cells if cell.status != "ok"]
    return "; ".join(
        f"{cell.target} reads '{cell.status}': {'; '.join(cell.notes)}".rstrip(": .")
        for cell in untimed
    )


def _verdict(change: Change) -> str:
    shown = words.as_divided(change.ratio, change.new_time, change.old_time)
    return words.verdict(change.verdict, shown)


def _times(change: Change) -> str:
    old, new = (words.digits(time.value) for time in (change.old_time, change.new_time))
    return f"{old} ms to {new} ms, {_verdict(change)}"


def span(change: Change) -> str:
    return f"{change.old} to {change.new}: {_verdict(change)}"


def no_change(backend: str, case: str, ends: Change) -> str:
    pair = f"{backend} {ends.old} and {ends.new}"
    if ends.verdict == "same":
        return f"{pair} do not differ ({case}: {_times(ends)}), so there is nothing to bisect."
    return (
        f"{pair} do not differ clearly ({case}: {_times(ends)}), so nothing was bisected. "
        "To resolve a smaller change, raise --max-time or use a quieter machine."
    )


def answer(document: Document, search: Search, last: Change, may_install: bool) -> Iterator[str]:
    """`document` is the run of the last two releases, and `last` its change."""
    (old, new), overall = document.targets, search.overall
    pair = f"{old.backend} {last.old} and {last.new}"
    if last.verdict == overall.verdict:
        whole = f" The whole range is {_verdict(overall)}." if search.steps else ""
        yield f"The time changed between {pair}: {_times(last)}.{whole}"
    else:
        yield (
            f"No single release clearly made it {overall.verdict}. The search ended at "
            f"{pair}: {_times(last)}. The change came in several steps too small to resolve, or "
            "noise hid it; raise --max-time to tell which."
        )
    if within := [v for v in search.skipped if Version(last.old) < Version(v) < Version(last.new)]:
        names = words.listed(sorted(within, key=Version))
        yield f"The change may lie in a skipped release between those two: {names}."
    if search.elsewhere:
        others = "; ".join(map(span, sorted(search.elsewhere, key=lambda c: Version(c.old))))
        yield f"The change came in several steps. Bisect these ranges for the others: {others}."
    if old.python != new.python:
        yield f"The two also run on different versions of Python ({old.python}, {new.python})."
    if old.numpy != new.numpy and old.backend != "numpy":
        yield f"The two also run on different versions of NumPy ({old.numpy}, {new.numpy})."
    if not may_install:
        yield "With --no-install, only the installed releases were tried."
