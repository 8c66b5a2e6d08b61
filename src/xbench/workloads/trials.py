"""Verdicts whose evidence is a time, which noise can fake once."""

from collections.abc import Callable

from xbench.harness.timer import Run, Sync, timed

LEAD_TO_ACCUSE, MOST_TRIALS = 8, 24


def shown_repeatedly(trial: Callable[[], bool]) -> bool:
    """Trials go on until one answer leads: no by one trial, or yes by many."""
    lead = 0
    for _ in range(MOST_TRIALS):
        lead += 1 if trial() else -1
        if lead < 0 or lead == LEAD_TO_ACCUSE:
            break
    return lead == LEAD_TO_ACCUSE


def framework_is_lazy(run: Run, sync: Sync, synced_run_ns: Callable[[], int]) -> bool:
    """Whether a result is computed only when it is itself synced, and not when a later one is."""

    def trial() -> bool:
        earlier = run()
        call_ns = synced_run_ns()
        forcing_ns = timed(sync, earlier)[0]
        idle_ns = timed(sync, earlier)[0]
        return forcing_ns > 2 * idle_ns + call_ns / 4

    return shown_repeatedly(trial)
