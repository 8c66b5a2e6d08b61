"""Every operator on every backend, against the reference."""

import os

import pytest
from backends.verdict import on_torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import FRAMEWORKS, cases, checked, checked_together

from xbench.errors import UsageError
from xbench.ops import OPERATORS, create, elementwise, norm, operator, pool, reduce
from xbench.ops.dtypes import DTYPES, SMALLEST_NORMAL

# For a longer search: XBENCH_TEST_EXAMPLES=300, and XBENCH_TEST_SCALE=8 for larger shapes.
EXAMPLES = int(os.environ.get("XBENCH_TEST_EXAMPLES", 5))
SCALE = int(os.environ.get("XBENCH_TEST_SCALE", 1))


def size(low, high, dims=2):
    return st.lists(st.integers(low, high).map(str), min_size=dims, max_size=dims).map("x".join)


DTYPE = st.sampled_from(DTYPES) | st.just("float32")
SWITCH = st.sampled_from(["on", "off"])
LENGTH = st.integers(1, 40 * SCALE)
SHAPE = st.integers(1, 4).flatmap(
    lambda dims: size(1, round((4000 * SCALE**2) ** (1 / dims)), dims)
)
LAYERS = {
    "depth": st.integers(1, 3),
    "dtype": DTYPE,
    "pass_": st.sampled_from(["forward", "backward"]),
}
FLOAT_LAYERS = LAYERS | {"dtype": st.sampled_from(list(SMALLEST_NORMAL))}


def options(**strategies):
    flags = {f"--{name.strip('_').replace('_', '-')}": each for name, each in strategies.items()}
    return st.fixed_dictionaries(flags).map(lambda d: " ".join(f"{k} {v}" for k, v in d.items()))


def convolution(**own):
    return options(
        batch=st.integers(1, 3),
        resolution=size(1, 12 * SCALE),
        kernel=size(1, 8 + SCALE),
        stride=size(1, 3) | st.just(1),
        padding=size(0, 4) | st.just("same"),
        dilation=size(1, 2),
        bias=SWITCH,
        **LAYERS,
        **own,
    )


def pooling(dims):
    return options(
        op=st.sampled_from(pool.OPS),
        dims=st.just(dims),
        batch=st.integers(1, 2),
        channels=st.integers(1, 5),
        resolution=size(3, round(11 * SCALE ** (2 / dims)), dims),
        kernel=size(2, 4, dims),
        stride=size(1, 3, dims),
        padding=size(0, 1, dims),
        output_size=size(1, 4, dims),
        **LAYERS,
    )


SWEEPS = {
    "dwconv": convolution(channels=st.integers(1, 9 * SCALE)),
    "conv2d": st.integers(1, 3).flatmap(
        lambda groups: convolution(
            groups=st.just(groups),
            channels=st.integers(1, 3 * SCALE).map(lambda n: n * groups),
            out_channels=st.integers(1, 3 * SCALE).map(lambda n: n * groups),
        )
    ),
    "pool": st.integers(1, 3).flatmap(pooling),
    "matmul": options(
        batch=st.integers(1, 3),
        m=LENGTH,
        n=LENGTH,
        k=LENGTH,
        transpose=st.sampled_from(["none", "b"]),
        **LAYERS,
    ),
    "linear": options(
        rows=LENGTH,
        in_features=LENGTH,
        out_features=LENGTH | st.just("in-features"),
        bias=SWITCH,
        **LAYERS,
    ),
    "attention": st.integers(1, 3).flatmap(
        lambda kv_heads: options(
            batch=st.integers(1, 2),
            kv_heads=st.just(kv_heads),
            heads=st.integers(1, 3).map(lambda n: n * kv_heads),
            length=LENGTH,
            kv_length=LENGTH | st.just("length"),
            head_size=st.sampled_from([1, 3, 8, 16, 64]),
            causal=SWITCH,
            **FLOAT_LAYERS,
        )
    ),
    "norm": options(
        op=st.sampled_from(norm.OPS),
        shape=SHAPE,
        groups=st.sampled_from(["auto", 1]),
        **FLOAT_LAYERS,
    ),
    "softmax": options(shape=SHAPE, axis=st.integers(-1, 2), **FLOAT_LAYERS),
    "reduce": options(
        op=st.sampled_from(reduce.OPS),
        shape=SHAPE,
        axis=st.integers(-1, 2) | st.just("all"),
        **LAYERS,
    ),
    "elementwise": options(
        op=st.sampled_from(elementwise.OPS),
        shape=st.sampled_from(["7", "1x7", "5x7", "3x5x1", "2x3x5x7", f"{40 * SCALE**2}x5x7"]),
        other_shape=st.sampled_from(["shape", "1", "7", "5x1"]),
        other_dtype=DTYPE | st.just("dtype"),
        **LAYERS,
    ),
    "create": options(op=st.sampled_from(create.OPS), size=st.integers(1, 5000), dtype=DTYPE),
}


def lacks(backend, case):
    """Whether the framework has nothing to build this from."""
    if backend == "numpy" and (
        case.operator in ("dwconv", "conv2d", "pool") or case.params.get("op") == "gelu"
    ):
        return True
    return case.backward and backend in ("onnxruntime", "openvino", "numpy")


def conforms(runner, name, text, seed, layout):
    try:
        [case] = cases(f"{name} {text}")
    except UsageError:
        assume(False)
    assume(not operator(name).undefined(case))
    nhwc = layout and "layout" in runner.worker.loaded().honours
    status, notes = checked(runner, case, seed, layout="nhwc" if nhwc else "nchw")
    # On a long row, a framework that sums in 16 bits really is far off.
    assert status in ("ok", "unsupported") or (SCALE > 1 and "in 16 bits" in notes[0]), notes
    # Giving up is no way to pass: plain float32 must work everywhere.
    if {case.dtype, case.params.get("other_dtype", "float32")} == {"float32"} and not nhwc:
        assert status == "ok" or lacks(runner.target.backend, case), notes


def drawn(examples):
    def decorate(test):
        layout = st.sampled_from([False, False, False, True])
        strategies = {"data": st.data(), "seed": st.integers(0, 1000), "layout": layout}
        return settings(max_examples=examples)(given(**strategies)(test))

    return decorate


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("backend", FRAMEWORKS)
@drawn(EXAMPLES)
def test_any_case_is_right_or_unsupported(runner, backend, name, data, seed, layout):
    conforms(runner(backend), name, data.draw(SWEEPS[name]), seed, layout)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATORS)
@drawn(12)
def test_any_case_on_cuda(runner, name, data, seed, layout):
    conforms(runner("torch:device=cuda"), name, data.draw(SWEEPS[name]), seed, layout)


TRAPS = [
    "dwconv --channels 4 --resolution 6 --kernel 4,13,51x5 --depth 2",
    "pool --op adaptive-max --channels 2 --resolution 32,2 --output-size 3",
    "pool --op avg --channels 2 --resolution 8 --kernel 3 --stride 1 --padding 1 --depth 3",
    "pool --op fractional-max --channels 2 --resolution 16 --kernel 3 --output-size 6",
    "elementwise --op add-inplace --shape 5x7 --other-shape 7 --depth 2",
    "elementwise --op div --size 9 --dtype int32 --other-dtype uint8",
    "pool --op max --channels 2 --resolution 6x7x8 --kernel 3x2x3 --stride 2",
    "attention --heads 4 --kv-heads 2 --length 3 --kv-length 9 --head-size 8 --causal on",
    "norm --shape 2x4x2000",
    "softmax --shape 3x4x5",
    "reduce --op sum,argmax --shape 40x3 --axis 0,all",
    "reduce --op sum --shape 40x3 --pass backward",
]


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_what_a_framework_would_quietly_get_wrong_is_composed_exactly(runner, backend):
    traps = [case for text in TRAPS for case in cases(text) if not lacks(backend, case)]
    for case, (status, notes) in zip(traps, checked_together(runner(backend), traps), strict=True):
        assert status == "ok", (case, notes)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("pool --op max --kernel 3 --stride 2 --dtype float16", "a MegEngine bug"),
        ("elementwise --op add --dtype float64", "no float64"),
        ("elementwise --op add --other-dtype int64", "no int64"),
        ("elementwise --op add-inplace --dtype int32", "takes only float32"),
        ("dwconv --kernel 3 --resolution 8 --dtype bfloat16", "no bfloat16 convolution"),
    ],
)
def test_megengine_declines_what_it_would_fake(runner, text, reason):
    status, [note] = checked(runner("megengine"), cases(text)[0])
    assert (status, reason in note) == ("unsupported", True)


def test_megengine_marks_composed_pooling(runner):
    [case] = cases("pool --op max --dims 3 --channels 2 --resolution 8 --kernel 2")
    assert checked(runner("megengine"), case)[1][0].startswith("composed from two 2-D poolings")


@pytest.mark.parametrize(
    "text",
    [
        "dwconv --channels 4 --resolution 12 --kernel 7 --depth 500 --bias on",
        "dwconv --channels 4 --resolution 12 --kernel 3 --depth 200 --dtype float16",
        "conv2d --channels 4 --resolution 12 --kernel 3 --depth 500",
        "elementwise --op mul,div,gelu,add-inplace --size 64 --depth 3000 --dtype float16",
        "pool --op avg --channels 1 --resolution 4 --kernel 3 --stride 1 --padding 1 --depth 900",
        "elementwise --op exp,log,sin,cos,tanh,sigmoid --size 64 --depth 500 --dtype float16",
        "elementwise --op silu,gelu-tanh,sqrt,square,cube --size 64 --depth 500 --dtype float16",
        "matmul --size 16 --depth 500 --dtype float16,float32",
        "linear --rows 16 --in-features 16 --bias on --depth 500",
        "norm --shape 4x8x16 --depth 500 --dtype float16,float32",
        "softmax --shape 4x64 --depth 500 --dtype float16",
    ],
)
def test_values_stay_normal_and_finite_at_any_depth(text):
    for case in cases(text):
        output = on_torch(case).make_run(case.depth)().double().abs()
        assert output.isfinite().all()
        assert (output >= SMALLEST_NORMAL[case.dtype]).double().mean() > 0.97
