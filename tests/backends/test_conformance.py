"""Every operator on every backend, against the reference."""

import os
from contextlib import suppress

import pytest
from declined import declines
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.verdict import on_torch
from support import FRAMEWORKS, cases, checked, checked_together

from xbench.errors import UsageError
from xbench.ops import OPERATORS, create, elementwise, norm, operator, pool, reduce
from xbench.ops.dtypes import DTYPES, SMALLEST_NORMAL

# For a longer search: XBENCH_TEST_EXAMPLES=300, and XBENCH_TEST_SCALE=8 for larger shapes.
EXAMPLES = int(os.environ.get("XBENCH_TEST_EXAMPLES", 2))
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


def conform(runner, chosen, seed=0, **settings):
    """Each case passes the whole check, or is one that its backend is known to decline."""
    chosen = [case for case in chosen if not operator(case.operator).undefined(case)]
    faults = []
    for case, (status, notes) in zip(
        chosen, checked_together(runner, chosen, seed, **settings), strict=True
    ):
        may_decline = declines(runner.target.backend, case, settings.get("layout"))
        # On a long row, a framework that sums in 16 bits really is far off.
        drifts = SCALE > 1 and status == "wrong" and "in 16 bits" in notes[0]
        if not (status == "ok" or (status == "unsupported" and may_decline) or drifts):
            faults.append((case, status, notes))
    assert faults == []


def every(ops):
    return "--op " + ",".join(ops)


# A gradient over an axis of length 1 may be a view of an operand, or lose the axis.
THIN = [
    "dwconv --channels 1 --resolution 1x5 --kernel 1x3 --depth 2 --bias on",
    "conv2d --channels 3 --out-channels 1 --resolution 1 --kernel 1 --bias on",
    f"pool {every(pool.OPS)} --channels 1 --resolution 1x6 --kernel 1x3 --output-size 1x2",
    "pool --op max,avg --channels 2 --resolution 1 --kernel 1",
    "matmul --m 1 --n 3 --k 1",
    "linear --rows 1 --in-features 3 --out-features 1 --bias on",
    "attention --heads 1 --length 1 --head-size 4",
    f"norm {every(norm.OPS)} --shape 1x4x1",
    "softmax --shape 3x1",
    f"reduce {every(reduce.OPS)} --shape 9x1,9",
    f"elementwise {every(elementwise.OPS)} --shape 1x9x1",
    "elementwise --op add,mul --shape 9x1 --other-shape 1",
]


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_every_op_and_pass_with_axes_of_length_1(runner, backend):
    chosen = [case for text in THIN for case in cases(f"{text} --pass forward,backward")]
    chosen += cases(f"create {every(create.OPS)} --size 1")
    assert {case.operator for case in chosen} == set(OPERATORS)
    conform(runner(backend), chosen, threads=1)  # the drawn cases and the traps have more


def test_torchs_elementwise_gradients_pass_over_each_dtypes_range(runner):
    text = f"elementwise {every(elementwise.OPS)} --size 4K --dtype f64,f16,bf16 --pass backward"
    conform(runner("torch"), cases(text), threads=1)


def test_megengine_differentiates_a_16_bit_vectors_sum(runner):
    chosen = cases("reduce --op sum,mean --shape 64 --dtype f16,bf16 --pass backward")
    assert [status for status, _ in checked_together(runner("megengine"), chosen)] == ["ok"] * 4


def draw_and_conform(runner, data):
    chosen = []
    for name in OPERATORS:
        with suppress(UsageError):
            chosen += cases(f"{name} {data.draw(SWEEPS[name])}")
    nhwc = data.draw(st.integers(0, 3)) == 3 and "layout" in runner.worker.loaded().honours
    layout = {"layout": "nhwc"} if nhwc else {}
    conform(runner, chosen, data.draw(st.integers(0, 1000)), **layout)


@pytest.mark.parametrize("backend", FRAMEWORKS)
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_drawn_cases_of_each_operator(runner, backend, data):
    draw_and_conform(runner(backend), data)


@pytest.mark.gpu
@settings(max_examples=12)
@given(data=st.data())
def test_drawn_cases_on_cuda(runner, data):
    draw_and_conform(runner("torch:device=cuda"), data)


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
    "elementwise --op relu --size 64 --depth 2 --pass backward",
]


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_what_a_framework_would_quietly_get_wrong_is_composed_exactly(runner, backend):
    traps = [case for text in TRAPS for case in cases(text) if not declines(backend, case)]
    for case, (status, notes) in zip(traps, checked_together(runner(backend), traps), strict=True):
        assert status == "ok", (case, notes)


UNUSUAL = {
    "torch": ["reduce --op sum --dtype uint8", "reduce --op max", "pool --op fractional-max"],
    "megengine": ["matmul --size 8 --dtype f16", "elementwise --op add-inplace"],
    "jax": ["reduce --op sum --dtype int32", "elementwise --op add-inplace"],
    "numpy": ["reduce --op sum --dtype uint8", "elementwise --op add --other-dtype int32"],
    "onnxruntime": ["elementwise --op add-inplace", "create --op from-host"],
    "openvino": ["elementwise --op add-inplace"],
}


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_only_an_unusual_call_has_a_footnote(runner, backend):
    small = {"reduce": "--shape 8x8", "pool": "--channels 1", "elementwise": "--size 64"}
    texts = [*UNUSUAL[backend], "reduce --op sum", "elementwise --op add"]
    chosen = [cases(f"{text} {small.get(text.split()[0], '')}")[0] for text in texts]
    found = [(status, bool(notes)) for status, notes in checked_together(runner(backend), chosen)]
    assert found == [("ok", True)] * len(UNUSUAL[backend]) + [("ok", False)] * 2


def test_openvinos_cast_to_bfloat16_is_timed(runner):
    [case] = cases("elementwise --op cast --size 4K --other-dtype bf16")
    assert checked(runner("openvino"), case)[0] == "ok"


def test_what_megengine_cannot_do_in_nhwc_is_declined(runner):
    chosen = cases("norm --op batch,group --shape 2x4,2x4x3x3 --pass forward,backward")
    chosen += cases("elementwise --op int-div --shape 2x3x2x2 --dtype int32,uint8")
    conform(runner("megengine"), chosen, layout="nhwc")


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
