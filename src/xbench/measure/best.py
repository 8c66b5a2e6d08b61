"""--best: a short race among a target's settings. Its samples are thrown away."""

from contextlib import closing

from xbench.analysis import estimator, stats
from xbench.analysis.estimator import Estimate
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.window import Window
from xbench.protocol.messages import Alternatives
from xbench.runtime.connection import Fault

SECONDS_PER_RIVAL = 0.25


def with_best_settings(cell: WindowCell, context: Context) -> WindowCell:
    """A setting that the user chose is left alone."""
    options, live = context.options, cell.live
    if cell.fault:
        return cell
    try:
        alternatives = live.ask(Alternatives(cell.work), options.timeout)
    except Fault:
        return cell
    rivals = [
        WindowCell(cell.row, cell.column, live, cell.work, cell.folder, cell.setup, changes)
        for changes in alternatives
        if not changes.keys() & live.target.settings.keys()
    ]
    if not rivals:
        return cell
    race = WindowGroup(0, [[cell, *rivals]], by_case=False)
    budget = min(SECONDS_PER_RIVAL * len(race.cells), options.max_time or float("inf"))
    with closing(Window(context)) as window:
        window.groups.append(race)
        window.check(race)
        window.run(budget)
    winner = _winner(cell, window.estimates())
    winner.discard_samples()
    return winner


def _winner(default: WindowCell, estimates: dict[WindowCell, Estimate]) -> WindowCell:
    """The fastest of the settings that clearly beat the default, or else the default."""
    if default in estimates:
        contenders = [
            cell
            for cell, estimate in estimates.items()
            if stats.verdict(estimator.ratio(estimate, estimates[default])) == "faster"
        ]
    else:  # if other programs only kept it from getting a time, nothing has beaten it
        contenders = list(estimates) if default.fault else []
    return min(contenders, key=lambda cell: estimates[cell].time.value, default=default)
