"""Numbers and parameters as they are shown."""

import re
import textwrap
from collections.abc import Container
from math import ceil, floor, isclose, log10

from rich.cells import cell_len

from xbench.analysis import stats
from xbench.analysis.grid import TARGET, Axes, GridRow, is_neutral
from xbench.analysis.setups import written
from xbench.results.document import Display, Interval, Value

SEPARATOR = " · "
VAGUE = 0.5  # an interval with a larger spread is printed as its two ends


def printable(text: str) -> str:
    """Control characters as escapes, so that a name cannot steer a terminal or split a row."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda match: ascii(match[0])[1:-1],
        text,
    )


def wrapped(text: str, width: int, indent: str = "    ") -> list[str]:
    """Lines that break at a separator where they can, and never inside a word."""
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    lines: list[str] = []
    for part in printable(text).split(SEPARATOR):
        if lines and cell_len(lines[-1] + SEPARATOR + part) <= width:
            lines[-1] += SEPARATOR + part
        else:
            lines += wrapper.wrap(part)
    return lines


def separated(*texts: str) -> str:
    """The texts that are not empty, with separators between them."""
    return SEPARATOR.join(text for text in texts if text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(texts: list[str], most: int | None = 6) -> str:
    """'a, b and c', or 'a, b and 5 more'."""
    if most and len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1} more"]
    return f"{', '.join(texts[:-1])} and {texts[-1]}" if len(texts) > 1 else "".join(texts)


def digits(number: float, count: int = 3) -> str:
    """That many significant digits, never as an exponent."""
    rounded = float(f"{number:.{count}g}")
    decimals = count - 1 - floor(log10(abs(rounded))) if rounded else 0
    return f"{rounded:.{max(0, decimals)}f}"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def plus_minus(spread: float) -> str:
    return f"±{max(1, ceil(round(spread * 100, 6)))}%"


def uncertainty(time: Interval) -> str:
    """What stands beside a time that is less precise than the rest of its run."""
    if time.spread > VAGUE:
        return f"({digits(time.low, 2)}-{digits(time.high, 2)})"
    return plus_minus(time.spread)


def as_divided(ratio: Interval, time: Interval | None, baseline: Interval | None) -> Interval:
    """The ratio that a reader gets by dividing the rounded times. A paired one stays as it is."""
    if not (time and baseline and isclose(ratio.value, time.value / baseline.value)):
        return ratio
    shown = float(digits(time.value)) / float(digits(baseline.value))
    return Interval(shown, ratio.low, ratio.high)


def shown_ratio(row: GridRow, column: int) -> Interval | None:
    """A cell's ratio as every table and sentence gives it."""
    ratio = row.ratio(column)
    return as_divided(ratio, row.time(column), row.time(0)) if ratio else None


def factor(ratio: Interval) -> str:
    """How many times faster or slower: 2.0×, or 1.08× where a second decimal matters."""
    times = max(ratio.value, 1 / ratio.value)
    return f"{digits(times, 3 if times < 1.5 or times >= 100 else 2)}×"


def span(ratio: Interval) -> str:
    is_narrow = ratio.spread < 0.2
    low, high = (digits(x, 3 if is_narrow and x >= 1 else 2) for x in (ratio.low, ratio.high))
    return f"{low}-{high}×"


def verdict(name: str | None, ratio: Interval | None) -> str:
    if ratio is None or name in (None, "baseline", "same"):
        return name or ""
    if name == "unclear":
        return f"unclear {span(ratio)}"
    if ratio.spread > VAGUE:
        low, high = sorted(max(end, 1 / end) for end in (ratio.low, ratio.high))
        return f"{digits(low, 3 if low < 1.1 else 2)}-{digits(high, 2)}× {name}"
    return f"{factor(ratio)} {name}"


def judged(ratio: Interval | None) -> str:
    return verdict(stats.verdict(ratio), ratio) if ratio else ""


def relative(ratio: Interval, baseline: str) -> str:
    """'2.0× faster than torch', or '1.02× the time of torch (unclear 0.9-1.2×)'."""
    name = stats.verdict(ratio)
    if name in ("faster", "slower"):
        return f"{factor(ratio)} {name} than {baseline}"
    return f"{digits(ratio.value)}× the time of {baseline} ({judged(ratio)})"


def title(name: str) -> str:
    return name.replace("_", " ")


def value(name: str, given: Value | None, display: Display) -> str:
    if given is None:
        return ""
    for unit, size in (("M", 1 << 20), ("K", 1 << 10)):
        if name in display.binary and isinstance(given, int) and given % size == 0:
            return f"{given // size}{unit}"
    return written(given)


def phrases(axes: Axes, display: Display) -> list[str]:
    texts = []
    for name, given in axes.items():
        text = value(name, given, display)
        texts.append(text if name in (TARGET, *display.bare) else f"{title(name)} {text}")
    return texts


def notable(axes: Axes, display: Display, names: Container[str] | None = None) -> list[str]:
    """The phrases for these names, or for all, without the values that go without saying."""
    wanted = (name for name in axes if names is None or name in names)
    return phrases({n: axes[n] for n in wanted if not is_neutral(n, axes, display)}, display)


def named(row: GridRow, names: list[str]) -> str:
    """A row by its values on these axes: 'kernel 7, float16'."""
    return ", ".join(phrases({n: v for n, v in row.params.items() if n in names}, row.display))


def layer_name(row: GridRow) -> str:
    if row.layer and row.layer.name:
        return row.layer.name
    return f"{row.display.name} {row.display.shape}".strip()
