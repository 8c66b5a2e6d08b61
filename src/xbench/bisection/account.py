"""What a bisection says: its plan, its steps and its answer."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from xbench.analysis import stats
from xbench.analysis.grid import Row, grids
from xbench.bisection.search import ReleaseChange, Search, Step, most_steps
from xbench.envs.recipes import RECIPES
from xbench.envs.store import cache_folder
from xbench.report import words
from xbench.results.document import Document, Result

MOST_AT_ONCE = 3  # environments: a range's ends and its middle
ONLY_INSTALLED = "With --no-install, only the installed releases were tried."


def plan(backend: str, releases: list[str], builds: int, only_installed: bool) -> str:
    old, *between, new = releases
    found = words.counted(len(between), "installed release" if only_installed else "release")
    text = f"Between {backend} {old} and {new}: {found}"
    if between:
        steps = words.counted(most_steps(len(releases)), "step")
        text += f" ({', '.join(between)}), so up to {steps}"
    if not builds:
        return f"{text}. No environment needs to be built."
    return (
        f"{text}.\nThis may build {words.counted(builds, 'environment')} of "
        f"{RECIPES[backend].size} each in {cache_folder() / 'envs'}, and one more for each release "
        f"that is skipped. It holds at most {MOST_AT_ONCE} at a time, and keeps only those of the "
        "answer."
    )


def following(document: Document, result: Result) -> str:
    """The case by its name and shape, and by whatever else tells it from the others."""
    row = Row.of(result)
    varying = {name for grid in grids(document) for name in grid.axes()[1]}
    beside = words.named(row, [name for name in row.display.beside if name in varying])
    return ", ".join(filter(None, [words.brief(row), beside]))


def _times(change: ReleaseChange) -> str:
    old, new = (words.digits(time.value) for time in (change.old_time, change.new_time))
    return f"{old} ms to {new} ms, {_verdict(change)}"


def _verdict(change: ReleaseChange) -> str:
    shown = words.as_divided(change.ratio, change.new_time, change.old_time)
    return words.verdict(change.verdict, shown)


def _range(change: ReleaseChange) -> str:
    return f"{change.old} to {change.new}: {_verdict(change)}"


def _step(number: int, halves: Step) -> str:
    return f"Step {number}. {_range(halves.first)}; {_range(halves.second)}."


def _skipped(version: str, reason: str) -> str:
    return f"Skipped {version}: {reason.rstrip('.')}."


def progress(search: Search, tried: str) -> str:
    if tried in search.skipped:
        return _skipped(tried, search.skipped[tried])
    return _step(len(search.steps), search.steps[-1])


def no_change(backend: str, case: str, ends: ReleaseChange) -> str:
    pair = f"{backend} {ends.old} and {ends.new}"
    if ends.verdict == "same":
        return f"{pair} do not differ ({case}: {_times(ends)}), so there is nothing to bisect."
    return (
        f"{pair} do not differ clearly ({case}: {_times(ends)}), so nothing was bisected. "
        "To resolve a smaller change, raise --max-time or use a quieter machine."
    )


def start(case: str, overall: ReleaseChange) -> str:
    return f"Bisecting {case}. {_range(overall)}."


def steps(case: str, search: Search) -> Iterator[str]:
    yield f"Bisected {case}. {_range(search.overall)}."
    yield from (_step(number, each) for number, each in enumerate(search.steps, 1))
    yield from (_skipped(*each) for each in search.skipped.items())


def answer(backend: str, search: Search, last: ReleaseChange) -> Iterator[str]:
    """`last` is from a run of its own, so the choice of halves cannot have inflated it."""
    pair = f"{backend} {last.old} and {last.new}"
    found = last.verdict == search.overall.verdict
    if found:
        yield f"The time changed between {pair}: {_times(last)}."
    elif last.verdict == "unclear" and (seen := _seen_in_a_step(search, last)):
        yield (
            f"The time probably changed between {pair}: the last step read {_verdict(seen)}, but "
            "the final run was too noisy to confirm it. Time the two again on a quieter machine."
        )
    else:
        yield (
            f"No single release clearly made it {search.overall.verdict}. The search ended at "
            f"{pair}: {_times(last)}. The change came in several steps too small to resolve, or "
            "noise misled the search; raise --max-time to tell which."
        )
    if within := [v for v in search.skipped if Version(last.old) < Version(v) < Version(last.new)]:
        names = words.listed(sorted(within, key=Version))
        yield f"The change may lie in a skipped release between those two: {names}."
    rest = stats.verdict(stats.quotient(search.overall.ratio, last.ratio))
    if search.elsewhere:
        others = "; ".join(map(_range, sorted(search.elsewhere, key=lambda c: Version(c.old))))
        yield f"The change came in several steps. Bisect these ranges for the others: {others}."
    elif found and rest == search.overall.verdict:
        yield "The change came in several steps: the rest of it is spread over other releases."


def _seen_in_a_step(search: Search, last: ReleaseChange) -> ReleaseChange | None:
    halves = (h for step in search.steps for h in step if (h.old, h.new) == (last.old, last.new))
    return next((half for half in halves if half.verdict == search.overall.verdict), None)


def confounders(document: Document) -> Iterator[str]:
    """What else the two environments differ in, as an old release may need an old Python."""
    old, new = document.targets
    differing = [("Python", old.python, new.python)]
    differing += [("NumPy", old.numpy, new.numpy)] * (old.backend != "numpy")
    if changes := [f"{name} ({one}, {other})" for name, one, other in differing if one != other]:
        yield f"The two also run on different versions of {words.listed(changes)}."
