"""The tables of docs/support.md are what the adapters do."""

import re

import pytest
from backends.inside import inside
from support import ROOT, cases

from xbench.backends import BUILT_IN
from xbench.ops import operator
from xbench.ops.dtypes import DTYPES, HALVES

IMAGE = "--channels 2 --resolution 8"
SPATIAL = {
    "dwconv, conv2d": f"dwconv {IMAGE} --kernel 3 --depth 1 --bias on",
    "conv2d, even kernel": f"conv2d {IMAGE} --kernel 2",
    "conv2d, backward": f"conv2d {IMAGE} --kernel 3 --pass backward",
    "max pool, 2x2": f"pool {IMAGE} --op max --kernel 2",
    "max pool, 3-D": f"pool {IMAGE} --op max --dims 3 --kernel 3",
    "avg pool, 3x3 at stride 3": f"pool {IMAGE} --op avg --kernel 3",
    "adaptive-avg, uneven windows": f"pool {IMAGE} --op adaptive-avg --output-size 3",
    "fractional-max": f"pool {IMAGE} --op fractional-max --kernel 3 --output-size 3",
    "max pool, backward": f"pool {IMAGE} --op max --kernel 3 --pass backward",
    "group norm": "norm --op group --shape 2x4x3x3 --groups 2",
    "batch norm": "norm --op batch --shape 2x4x3x3",
    **{op: f"elementwise --op {op} {IMAGE}" for op in ("add", "gelu", "add-inplace", "add-alpha")},
}
ATTENTION = "attention --heads 2 --length 4 --head-size 8"
TABLES = {
    "nchw": {
        **SPATIAL,
        **{op: f"elementwise --op {op} --size 8" for op in ("exp", "silu", "cube", "int-div")},
        "matmul": "matmul --size 8",
        "linear, with bias": "linear --rows 2 --in-features 8 --bias on",
        "attention": ATTENTION,
        "attention, backward": f"{ATTENTION} --pass backward",
        **{f"{op} norm": f"norm --op {op} --shape 2x8" for op in ("layer", "rms")},
        "softmax": "softmax --shape 2x8",
        **{op: f"reduce --op {op} --shape 2x8" for op in ("sum", "argmax")},
        **{op: f"create --op {op} --size 8" for op in ("ones", "rand", "from-host")},
    },
    "nhwc": SPATIAL,
}


def cell(row, outcomes):
    """The dtypes that run natively, then in brackets those that are composed."""
    words = {}
    for kind in ("native", "composed"):
        dtypes = [case.dtype for case, each in zip(row, outcomes, strict=True) if each == kind]
        short = re.sub(r"loat|nt", "", " ".join(dtypes)).replace("ui", "u")
        words[kind] = short.replace("f64 f32 f16 bf16", "floats").replace(
            "floats i64 i32 u8", "all"
        )
    composed = words["composed"] and f"({words['composed']})"
    return f"{words['native']} {composed}".strip() or "none"


def found(backend):
    # Whether OpenVINO has a 16-bit type depends on the CPU.
    dtypes = ",".join(d for d in DTYPES if backend != "openvino" or d not in HALVES)
    layouts = TABLES if "layout" in BUILT_IN[backend] else ["nchw"]
    rows = {
        (layout, name): [
            case
            for case in cases(f"{text} --dtype {dtypes}")
            if not operator(case.operator).undefined(case)
        ]
        for layout in layouts
        for name, text in TABLES[layout].items()
    }
    outcomes = inside(backend, "outcomes", [[key[0], row] for key, row in rows.items()])
    return dict(zip(rows, map(cell, rows.values(), outcomes), strict=True))


def written(backend):
    text = (ROOT / "docs" / "support.md").read_text()
    cells = {}
    for layout, table in zip(
        TABLES, re.findall(r"(?m)^\| Case .*\n(?:\|.*\n)+", text), strict=True
    ):
        titles, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
        names = [title.lower().replace(" ", "") for title in titles]
        if backend in names:
            cells |= {(layout, row[0]): row[names.index(backend)] for row in rows}
    return cells


@pytest.mark.parametrize("backend", BUILT_IN)
def test_the_support_tables(backend):
    assert written(backend) == found(backend)
