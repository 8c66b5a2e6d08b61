"""Whether taking turns, or xbench's own loop, changes a time.

The machine drifts, so each way gets one round at a time, in turns. That needs xbench's inner
classes: a whole command for each reading would put seconds between them.
"""

import random
from contextlib import ExitStack
from statistics import median

from cases import Row, conv, pool, vector
from peers import KEEP_FREED_MEMORY, Plain

from xbench.api import _Logged
from xbench.job import Job, backend_sources
from xbench.measure.contender import Contender
from xbench.measure.lineup import Lineup
from xbench.measure.rounds import Conditions, Contest
from xbench.measure.stopping import Rule

CASES = [
    vector("elementwise", "add", 2048),
    vector("elementwise", "add", 1 << 20),
    pool("max", 56, 3),
    conv("conv2d", 28, 3, 1),
    conv("dwconv", 32, 7, 12),
    conv("dwconv", 16, 17, 12),
]
# A hand-written loop leaves its threads to the scheduler, so that is its like.
TARGETS = "torch,megengine,megengine:placement=system"
TURNS = 25


def _job(case):
    given = {name: str(value) for name, value in case.items() if name != "operator"}
    return Job(case["operator"], given | {"backend": TARGETS, "device": "cpu"}, [], True)


def _readings(case, lineup, plains):
    """For each way to take the time, one reading in ms from each turn."""
    [(resolved,)] = _job(case).plan.groups
    conditions = Conditions(lineup.clock, 0, False, 300, print)
    torch, megengine, unplaced = lineup.runners
    contests = [
        (way, Contest([Contender(resolved, r) for r in runners], conditions, Rule.of(0, None, 1)))
        for way, runners in (
            ("beside", [torch, megengine]),
            ("alone", [torch]),
            ("alone", [megengine]),
            ("alone", [unplaced]),
        )
    ]
    readings = {}
    for turn in range(TURNS):
        for way, taker in random.Random(turn).sample([*contests, *plains], len(contests) + 2):
            if way == "loop":
                times = {taker.framework: 1000 * taker.seconds(case, "steady_median")}
            else:
                taker.round()
                times = {c.runner.target.label: median(c.rounds[-1].ms) for c in taker.contenders}
            for label, ms in times.items():
                readings.setdefault(f"{way} {label}", []).append(ms)
    return readings


def _ratio(readings, first, second):
    return median(a / b for a, b in zip(readings[first], readings[second], strict=True))


def agreement(raw):
    with ExitStack() as stack:
        lineup = Lineup(stack, _Logged(), backend_sources(), may_install=True)
        lineup.start(_job(CASES[0]).targets, backward=False)
        plains = [
            ("loop", stack.enter_context(Plain(name, KEEP_FREED_MEMORY)))
            for name in ("torch", "megengine")
        ]
        found = raw["agreement"] = [_readings(case, lineup, plains) for case in CASES]

    def row(what, target, first, second, slack_ms=0.0):
        ratios = [_ratio(readings, first, second) for readings in found]
        near = [
            abs(ratio - 1) <= max(0.05, slack_ms / median(readings[second]))
            for ratio, readings in zip(ratios, found, strict=True)
        ]
        measured = f"{min(ratios):.2f}-{max(ratios):.2f}×; {sum(near)} of {len(near)} cases within"
        return Row(what, target, measured, all(near) if target else None)

    for name in ("torch", "megengine"):
        what = f"{name} beside the other framework, over alone"
        yield row(what, "within 5%", f"beside {name}", f"alone {name}")
    for label, target in (
        ("torch", "within 5%, or 1 µs"),
        ("megengine:placement=system", "within 5%, or 1 µs"),
        ("megengine", ""),
    ):
        loop = f"loop {label.partition(':')[0]}"
        yield row(f"{label} over a hand-written loop", target, f"alone {label}", loop, 0.001)
