"""The same code against itself, where the true ratio is 1, and against 10% more of itself."""

from statistics import fmean, median

from cases import CASES, Row, conv, error, p90, timed

REPEATS = ("torch", "megengine", "torch")


def same_code(raw):
    found = raw["same code"] = []
    for seed, framework in enumerate(REPEATS):
        found += timed(CASES, backend=[framework] * 2, seed=seed)[1::2]
    worst = p90([error(record["ratio"]) for record in found])
    each = ", ".join(
        f"{name} {p90([error(x['ratio']) for x in found if x['framework'] == name]):.1%}"
        for name in dict.fromkeys(REPEATS)
    )
    called = fmean(record["verdict"] in ("faster", "slower") for record in found)
    what = f"Same code twice, {len(found)} cases"
    yield Row(f"{what}: p90 error", "≤ 3%", f"{worst:.1%} ({each})", worst <= 0.03)
    yield Row(f"{what}: called faster or slower", "≤ 2%", f"{called:.1%}", called <= 0.02)


def real_difference(raw):
    shapes = [("dwconv", r, k) for r in (16, 24, 32) for k in (3, 7)] + [("dwconv", 16, 13)]
    shapes += [("conv2d", 14, 1), ("conv2d", 14, 3), ("conv2d", 28, 3)]
    cases = [conv(*shape, [20, 22]) for shape in shapes]
    found = raw["difference"] = []
    for seed, framework in enumerate(REPEATS):
        found += timed(cases, backend=framework, versus="depth", seed=seed)[1::2]
    share = fmean(record["verdict"] == "slower" for record in found)
    ratio = median(record["ratio"] for record in found if record["ratio"])
    measured = f"{share:.0%} of {len(found)}; median ratio {ratio:.3f}"
    yield Row("Depth 20 against 22: found", "≥ 90%", measured, share >= 0.9)
