"""Whether a second run gives the same numbers, with xbench and its peers taking turns."""

import os
import tempfile
from contextlib import ExitStack
from itertools import combinations
from statistics import fmean, median

from cases import MAIN, MAIN_CASES, MIXED, Row, error, p90, saved_run, suite, wall
from neighbours import beside, bursts, spin
from peers import PEERS, PLAIN, PYTHONS, Plain

RUNS = int(os.environ.get("XBENCH_BENCHMARK_RUNS", 10))
FRAMEWORKS = ("torch", "megengine")


def _cells(document):
    return [cell for case in document["cases"] for cell in case["cells"]]


def _times(document):
    return [cell.get("time_ms", {}).get("value") for cell in _cells(document)]


def _errors(runs):
    """Of the times and of the ratios, over all pairs of runs. A run is a list of times."""

    def over(a, b):
        return a / b if a and b else None

    def all_pairs(lists):
        pairs = (zip(*pair, strict=True) for pair in combinations(lists, 2))
        return [error(over(a, b)) for pair in pairs for a, b in pair]

    return all_pairs(runs), all_pairs([list(map(over, run[1::2], run[::2])) for run in runs])


def _seconds_in_samples(document):
    total = 0
    for case in document["cases"]:
        depth = case["params"].get("depth", 1)
        for cell in case["cells"]:
            share = cell.get("piece_layers", depth) / depth
            total += share * sum(each["runs"] * sum(each["ms"]) for each in cell.get("rounds", []))
    return total / 1000


def repeats(name, bursty, raw):
    label = f"{name.capitalize()}{', bursty neighbour' * bursty}"
    cases, found = MAIN_CASES if name == "main" else MIXED, raw.setdefault(label, {})
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        command = MAIN if name == "main" else ["run", suite(folder, cases)]
        # Beside the neighbour only xbench has a target, and the peers take several times as long.
        peers = () if bursty else PEERS
        plains = [stack.enter_context(Plain(framework)) for framework in FRAMEWORKS if peers]
        if bursty:
            stack.enter_context(beside(bursts))
        for _ in range(RUNS):
            document, seconds = saved_run(*command)
            found.setdefault("xbench", []).append(document)
            found.setdefault("wall", []).append(seconds)
            for peer in peers:
                times = [plain.seconds(case, peer) for case in cases for plain in plains]
                found.setdefault(peer, []).append(times)
            if name == "main" and not bursty:
                found.setdefault("script", []).append(_ten_run_script())
    yield from _error_rows(label, found, peers, (0.15, 0.10) if bursty else (0.12, 0.08))
    yield from full_speed_rows(label, found["xbench"])
    yield from _interval_rows(label, found["xbench"])
    if "script" in found:
        yield from _cost_rows(found)


def _ten_run_script():
    """No one interpreter holds both frameworks, so the script runs once for each."""
    script = PLAIN.with_name("ten_runs.py")
    return sum(wall(python, script, framework) for framework, python in PYTHONS.items())


def _error_rows(label, found, peers, most):
    runs = {"xbench": list(map(_times, found["xbench"]))} | {peer: found[peer] for peer in peers}
    errors = {method: _errors(own) for method, own in runs.items()}
    for at, what in enumerate(("a time", "the ratio")):
        ours = errors["xbench"][at]
        measured = f"{p90(ours):.1%} (median {median(ours):.1%})"
        measured += "".join(f"; {peer} {p90(errors[peer][at]):.0%}" for peer in peers)
        target = f"≤ {most[at]:.0%}"
        yield Row(f"{label}: repeat error of {what}, p90", target, measured, p90(ours) <= most[at])
    if peers:
        share = p90(errors["xbench"][0]) / min(p90(errors[peer][0]) for peer in peers)
        yield Row(
            f"{label}: that of a time, over the best peer's",
            "≤ 0.33",
            f"{share:.2f}",
            share <= 1 / 3,
        )
    cases = [case for document in found["xbench"] for case in document["cases"]]
    slow = fmean(case.get("slow_share", 0) for case in cases)
    never = fmean(not case.get("saw_full_speed", True) for case in cases)
    measured = f"{slow:.0%}; {never:.0%}; {median(found['wall']):.0f} s"
    yield Row(
        f"{label}, {RUNS} runs: slow spells; cases never at full speed; median wall time",
        "",
        measured,
    )


def full_speed_rows(label, documents):
    """Without the runs that said that they never reached full speed."""
    sound = [d for d in documents if all(case.get("saw_full_speed", True) for case in d["cases"])]
    if 1 < len(sound) < len(documents):
        times, ratios = _errors(list(map(_times, sound)))
        what = f"{label}: the same two errors, in the {len(sound)} runs that reached full speed"
        yield Row(what, "", f"{p90(times):.1%}; {p90(ratios):.1%}")


def _interval_rows(label, documents):
    runs = [[cell.get("time_ms") for cell in _cells(document)] for document in documents]
    pairs = [pair for two in combinations(runs, 2) for pair in zip(*two, strict=True) if all(pair)]
    overlap = fmean(a["low"] <= b["high"] and b["low"] <= a["high"] for a, b in pairs)
    half = median((x["high"] - x["low"]) / 2 / x["value"] for run in runs for x in run if x)
    yield Row(
        f"{label}: two runs' intervals overlap; median half-width",
        "≥ 90%; ≤ 7%",
        f"{overlap:.0%}; {half:.1%}",
        overlap >= 0.9 and half <= 0.07,
    )
    both_ways = pairs + [(b, a) for a, b in pairs]
    inside = fmean(a["low"] <= b["value"] <= a["high"] for a, b in both_ways)
    yield Row(f"{label}: a second run lands inside the interval", "", f"{inside:.0%}")


def _cost_rows(found):
    inside = sum(map(_seconds_in_samples, found["xbench"])) / sum(found["wall"])
    yield Row("Main: share of the wall time in samples", "≥ 55%", f"{inside:.0%}", inside >= 0.55)
    ours, theirs = median(found["wall"]), median(found["script"])
    measured = f"{ours / theirs:.2f}× ({ours:.1f} s, {theirs:.1f} s)"
    yield Row("Main: wall time over a script of ten runs", "≤ 1.5×", measured, ours <= 1.5 * theirs)


def spinning(raw):
    with beside(spin):
        busy, _ = saved_run(*MAIN)
    threads = busy["targets"][0]["settings"]["threads"]
    quiet, _ = saved_run(*MAIN, "--threads", str(threads))
    raw["spinning"] = [busy, quiet]
    ratios = [a / b for a, b in zip(_times(busy), _times(quiet), strict=True) if a and b]
    near = sum(error(ratio) <= 0.15 for ratio in ratios)
    measured = f"{len(ratios)} times, {near} within; {min(ratios):.2f}-{max(ratios):.2f}×"
    what = f"Main beside a spinning program, over quiet at {threads} thread"
    yield Row(what, "12 times, within 15%", measured, near == 12)
