"""The table of docs/support.md is what the adapters do."""

import re

import pytest
from kernels.inside import inside
from support import ROOT, cases

from xbench.backends import BUILT_IN
from xbench.ops.dtypes import DTYPES, HALVES, is_float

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
ROWS = {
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
}
SHORT = dict(zip(DTYPES, ["f64", "f32", "f16", "bf16", "i64", "i32", "u8"], strict=True))
LACKING = {
    "megengine": ("float64", "int64"),
    "onnxruntime": ("bfloat16",),
    "numpy": ("bfloat16",),
    "openvino": ("float64", "int64", *HALVES),  # its 16-bit types depend on the CPU
}


def cell(row, outcomes, dtypes):
    """The dtypes that run natively, then in brackets those that are composed."""
    floats = " ".join(SHORT[dtype] for dtype in dtypes if is_float(dtype))

    def listed(kind):
        found = [case.dtype for case, each in zip(row, outcomes, strict=True) if each == kind]
        words = "all" if found == dtypes else " ".join(map(SHORT.get, found))
        return words.replace(floats, "floats") if " " in floats else words

    return f"{listed('native')} ({listed('composed')})".replace("()", "").strip() or "none"


def written(backend):
    text = (ROOT / "docs" / "support.md").read_text()
    table = re.search(r"(?m)^\| Case .*\n(?:\|.*\n)+", text)[0]
    titles, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    column = [title.lower().replace(" ", "") for title in titles].index(backend)
    return {row[0]: row[column] for row in rows}


@pytest.mark.parametrize("backend", BUILT_IN)
def test_the_support_table(backend):
    dtypes = [dtype for dtype in DTYPES if dtype not in LACKING.get(backend, ())]
    rows = {name: cases(f"{text} --dtype {','.join(dtypes)}") for name, text in ROWS.items()}
    outcomes = dict(zip(rows, inside(backend, "outcomes", "nchw", [*rows.values()]), strict=True))
    assert {name: cell(rows[name], outcomes[name], dtypes) for name in rows} == written(backend)
    if "layout" in BUILT_IN[backend]:
        tried = dtypes.index("float32")
        [found] = inside(backend, "outcomes", "nhwc", [[rows[name][tried] for name in SPATIAL]])
        lost = [name for name, x in zip(SPATIAL, found, strict=True) if x != outcomes[name][tried]]
        assert lost == (["max pool, 3-D"] if backend == "megengine" else [])
