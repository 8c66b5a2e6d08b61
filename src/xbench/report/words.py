"""Numbers and parameters as they are shown."""

from __future__ import annotations

import re
from math import ceil, floor, log10

from xbench.results.document import Interval, Value
from xbench.results.grid import Axes, Row
from xbench.results.setups import written

SEPARATOR = " · "
VAGUE = 0.5  # a spread that leaves a number one digit

# A heading leaves these out. Their absence means exactly this.
UNREMARKABLE: Axes = {
    "stride": 1,
    "dilation": 1,
    "groups": 1,
    "padding": "same",
    "bias": False,
    "broadcast": "none",
}
SPEAK_FOR_THEMSELVES = ("op", "dtype", "pass", "target")


def printable(text: str) -> str:
    """Control characters as escapes, so that a name cannot steer a terminal or split a row."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda match: ascii(match[0])[1:-1],
        text,
    )


def digits(number: float, count: int = 3) -> str:
    """That many significant digits, never as an exponent."""
    rounded = float(f"{number:.{count}g}")
    decimals = count - 1 - floor(log10(abs(rounded))) if rounded else 0
    return f"{rounded:.{max(0, decimals)}f}"


def supported(number: float, spread: float) -> str:
    return digits(number, 3 if spread <= 0.05 else 2 if spread <= VAGUE else 1)


def time(interval: Interval) -> str:
    value = supported(interval.value, interval.spread)
    if interval.spread > 0.99:
        return f"{value} ×/{digits(1 + interval.spread, 2)}"
    return f"{value} ±{max(1, ceil(interval.spread * 100))}%"


def factor(value: float, spread: float = 0.0) -> str:
    """2.0×, or 1.08× where a second decimal matters."""
    return f"{digits(value, 3 if value < 1.5 and spread < 0.1 else 2)}×"


def span(ratio: Interval) -> str:
    count = 3 if ratio.spread < 0.2 else 2
    low, high = (digits(end, count - (end < 1 and count > 2)) for end in (ratio.low, ratio.high))
    return f"{low}-{high}×"


def verdict(name: str | None, ratio: Interval | None) -> str:
    if ratio is None or name in (None, "baseline", "same"):
        return name or ""
    if name == "unclear":
        return f"unclear {span(ratio)}"
    if ratio.spread > VAGUE:
        low, high = sorted(max(end, 1 / end) for end in (ratio.low, ratio.high))
        return f"{digits(low, 2)}-{digits(high, 2)}× {name}"
    return f"{factor(max(ratio.value, 1 / ratio.value), ratio.spread)} {name}"


def title(name: str) -> str:
    return name.replace("_", " ")


def value(name: str, given: Value | None) -> str:
    if given is None:
        return ""
    for unit, size in (("M", 1 << 20), ("K", 1 << 10)):
        if name == "size" and isinstance(given, int) and given % size == 0:
            return f"{given // size}{unit}"
    return written(given)


def phrases(axes: Axes) -> list[str]:
    return [
        value(name, given)
        if name in SPEAK_FOR_THEMSELVES
        else f"{title(name)} {value(name, given)}"
        for name, given in axes.items()
    ]


def remarkable(constant: Axes) -> Axes:
    def is_usual(name: str, given: Value) -> bool:
        own = name.removeprefix("other_")
        return UNREMARKABLE.get(name) == given or (
            own != name and given in (f"= {own}", constant.get(own))
        )

    return {name: given for name, given in constant.items() if not is_usual(name, given)}


def shape(row: Row) -> str:
    """A layer in brief: 'dwconv 64@56 k7 s2' is 64 channels at 56x56, kernel 7, stride 2."""
    params = row.params
    parts = [str(params.get("op", row.operator))]
    if "channels" in params:
        widened = f">{params['out_channels']}" if "out_channels" in params else ""
        parts.append(f"{params['channels']}{widened}@{params.get('resolution')}")
    parts += [value(name, params[name]) for name in ("size", "shape") if name in params]
    for name in ("kernel", "stride", "dilation", "groups", "output_size"):
        if name in params and UNREMARKABLE.get(name) != params[name]:
            parts.append(f"{name[0]}{params[name]}")
    return " ".join(parts if len(parts) > 1 else parts + phrases(params))


def layer_name(row: Row) -> str:
    return (row.layer.name if row.layer else "") or shape(row)
