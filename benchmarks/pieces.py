"""Whether a run that is sampled in pieces has the time of one that is sampled whole.

No option turns pieces off, so this uses xbench's inner classes, and puts both ways in one window.
"""

from contextlib import closing

from cases import Row, error

from xbench.api import _Logged
from xbench.job import Job, backend_sources
from xbench.measure import estimates, machine
from xbench.measure.budget import StopRule
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.host import Host
from xbench.measure.targets.launch import Launcher
from xbench.measure.targets.pool import WorkerPool
from xbench.measure.targets.threads import DefaultThreads
from xbench.measure.window import Window

SECONDS = 60


def pieces(raw):
    job, threads = Job("dwconv", {"device": "cpu"}, [], True), machine.default_threads()
    with closing(Host()) as host:
        launcher = Launcher(
            host, _Logged(), backend_sources(), True, DefaultThreads(threads), False
        )
        with (
            closing(WorkerPool(launcher)) as pool,
            closing(Window(Context(host, job.options, print), threads)) as window,
        ):
            pool.start(job.targets)
            for (case,) in job.plan.groups:
                for live in pool.targets:
                    whole, split = WindowCell(case, live, may_split=False), WindowCell(case, live)
                    group = WindowGroup(0, [[whole, split]], by_case=False)
                    window.check(group)
                    window.groups += [group] * bool(split.calibration.piece_layers)
            window.run(StopRule(0, SECONDS, SECONDS))
            found = window.estimated(window.judged())
    ratios = raw["pieces"] = [
        estimates.ratio(*(found[cell.number] for cell in reversed(group.cells))).value
        for group in window.groups
    ]
    measured = f"{min(ratios):.3f}-{max(ratios):.3f}× in {len(ratios)} cells"
    met = max(map(error, ratios)) <= 0.03
    yield Row("Main: sampled in pieces, over sampled whole", "within 3%", measured, met)
