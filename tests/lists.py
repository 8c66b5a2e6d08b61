"""Write a layer list or a suite, and read back its cases."""

from pathlib import Path

from hypothesis import strategies as st
from support import listed, planned, xbench

SHAPES = """\
# two layers
mb1_ic3oc16_ih32oh16kh3sh2ph1n"stem"
g16ic16oc16ih8iw6oh8ow6kh3kw5dh1dw0n"mix*4"  # padding follows from the output
"""
PIECES = st.binary(max_size=4) | st.sampled_from(
    [piece.encode() for piece in [*'0,;"\n-x.[]=', "", "1e99", "9" * 30, "..", "same", "\ufeff"]]
)


def run(data):
    Path("layers.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    return "run layers.csv"


def fields(rows, names):
    return [" ".join(row[name] for name in names.split()) for row in rows]


def suite(text):
    Path("my.toml").write_text(text)
    return "run my.toml"


def brief(text, names, options=""):
    """The named fields of each of a list's cases, without the empty ones."""
    rows = listed(f"{run(text)} {options}")
    return [" ".join(row[name] for name in names.split() if row.get(name)) for row in rows]


def left_out(text):
    """How many layers of each kind a list loses."""
    run(text)
    [listing] = planned("run", "layers.csv").plan.listings
    return listing.left_out


def notices(text):
    outcome = xbench(f"{run(text)} --dry-run --format csv")
    assert outcome.code == 0, outcome.err
    return " ".join(outcome.err.split())


@st.composite
def damaged(draw, samples):
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(PIECES) + data[at + draw(st.integers(0, 3)) :]
    return data
