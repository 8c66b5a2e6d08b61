"""The value check finds a fault in any one place, and faults that ordinary inputs hide."""

import numpy as np
import pytest
import torch
from kernels.verdict import on_torch, verdict
from support import cases, checked
from torch.nn import functional

from xbench.ops import operator
from xbench.workloads.base import Wrong
from xbench.workloads.operator import check

LARGE = [
    "dwconv --batch 2 --channels 24 --resolution 40 --kernel 9 --depth 1 --bias on",
    "conv2d --batch 2 --channels 32 --groups 2 --resolution 30 --kernel 3 --stride 2 --dilation 2",
    "pool --op avg --channels 16 --kernel 3 --stride 2 --padding 1",
    "pool --op max --channels 16 --kernel 3 --stride 2",
    "matmul --batch 3 --m 100 --n 200 --k 150 --transpose b",
    "linear --rows 150 --in-features 300 --out-features 200 --bias on",
    "attention --heads 4 --kv-heads 2 --length 100 --causal on",
    "norm --op group --shape 2x64x20x20",
    "softmax --shape 20x50x40 --axis 1",
    "reduce --op mean --shape 100x6x100 --axis 1",
    "elementwise --op mul --shape 50x40x30 --other-shape 40x1",
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("text", LARGE)
def test_one_wrong_element_is_found_in_the_output_and_in_each_gradient(text, dtype):
    text += f" --dtype {dtype} --pass backward"
    [case] = cases(text)
    assert verdict(text) is None
    for number, spec in enumerate(operator(case.operator).outputs(case)):
        place = tuple(np.random.RandomState(number).randint(spec.shape).tolist())

        def spoilt(right, *operands, number=number, place=place):
            tensors = [tensor.clone() for tensor in right(*operands)]
            tensors[number][place] += 2 * tensors[number].abs().max()
            return tensors

        assert f"the {spec.name} at {list(place)} is" in verdict(text, spoilt)


@pytest.mark.parametrize(
    "text",
    [
        "dwconv --batch 4 --channels 48 --resolution 56 --kernel 3 --depth 1",
        "conv2d --channels 96 --resolution 28 --kernel 3 --dtype bfloat16",
        "matmul --size 300 --dtype uint8",
        "matmul --size 300 --dtype int64",
        "elementwise --op relu --size 100K",
        "elementwise --op eq --size 100K",
        "reduce --op argmax --shape 5000x50",
        "create --op ones --size 1M",
    ],
)
def test_one_element_that_is_left_at_zero_is_found(text):
    def spoilt(right, *operands):
        output = right(*operands)
        output.view(-1)[output.numel() * 3 // 7] = 0
        return output

    assert verdict(text) is None
    assert "values are off" in verdict(text, spoilt)


def test_random_numbers_are_checked_to_the_end():
    text = "create --op rand --size 1M"
    assert verdict(text) is None
    assert verdict(text, lambda right: functional.pad(right()[:-16], (0, 16)))
    assert verdict(text, lambda right: torch.cat([right()[: 15 << 16], right()[: 1 << 16] / 2]))


def test_a_long_float32_sum_may_be_taken_one_term_at_a_time():
    def in_order(right, x):
        return torch.from_numpy(x.numpy().cumsum(1)[:, -1])

    assert verdict("reduce --op sum --shape 2x4M", in_order) is None


def without(operand, index):
    def kernel(right, *operands):
        operands = [tensor.clone() for tensor in operands]
        operands[operand][index] = 0
        return right(*operands)

    return kernel


def without_last_key(right, query, key, value):
    return functional.scaled_dot_product_attention(query, key[:, :, :-1], value[:, :, :-1])


def softmax_without_last(right, x):
    powers = (x.float() - x.max()).exp()
    return (powers / powers[:, :-1].sum(1, keepdim=True)).to(x.dtype)


def rms_without_last(right, x, weight):
    squares = x[:, :-1].float().square().sum(1, keepdim=True) / x.shape[1]
    return (x * (squares + 1e-5).rsqrt() * weight).to(x.dtype)


WIDE_CONV = "conv2d --kernel 3 --resolution 7 --channels 512 --out-channels 16"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("text", "kernel"),
    [
        (WIDE_CONV, without(1, np.s_[:, -1])),
        (WIDE_CONV, without(1, np.s_[:, 200, 1, 1])),
        # With 16 channels or fewer, torch hangs in float16 on a CPU with AVX512-FP16.
        ("dwconv --kernel 27 --resolution 32 --channels 24", without(1, np.s_[..., -1, -1])),
        ("matmul --m 1 --n 1 --k 100K", without(0, np.s_[..., -1])),
        ("linear --rows 16 --in-features 4096 --out-features 64", without(0, np.s_[:, 1234])),
        ("reduce --op sum --shape 1M", without(0, -1)),
        ("reduce --op mean --shape 8x5000", without(0, np.s_[:, 0])),
        ("pool --op adaptive-avg --channels 8 --output-size 1", without(0, np.s_[..., -1, -1])),
        ("attention --heads 2 --length 4 --kv-length 2000", without_last_key),
        ("softmax --shape 8x4000", softmax_without_last),
        ("norm --op rms --shape 8x4000", rms_without_last),
    ],
)
def test_one_term_missing_from_a_long_16_bit_sum_is_found(text, kernel, dtype):
    text += f" --dtype {dtype} --depth 1"
    assert verdict(text) is None
    assert "values are off" in verdict(text, kernel)


def through(dtype):
    def kernel(right, *operands):
        return right(*(x.to(dtype).to(x.dtype) for x in operands))

    return kernel


def last_of_ties(right, x):
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1)


def rms_in_own_dtype(right, x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight


SMALL = "--channels 4 --resolution 8 --kernel 3 --depth 1"
HIDDEN = {
    "relu6": ("elementwise --op relu", lambda right, x: x.clamp(0, 6)),
    "a clamp far out": ("elementwise --op relu", lambda right, x: x.clamp(0, 1e30)),
    "tiny values flushed": ("elementwise --op relu", lambda right, x: x * (x > 1e-20)),
    "no integer is negative": ("elementwise --op relu --dtype int32", lambda right, x: x + 0),
    "8-bit integers": ("elementwise --op add --dtype int64", through(torch.int8)),
    "32-bit integers": ("elementwise --op mul --dtype int64", lambda r, x, y: r(x, y).int().long()),
    "integers as floats": ("elementwise --op add --dtype int32", through(torch.float32)),
    "floats compared coarsely": ("elementwise --op eq --dtype float64", through(torch.float32)),
    "ge for gt": ("elementwise --op gt", lambda right, x, y: x >= y),
    "floor division": ("elementwise --op int-div", lambda right, x, y: x // y),
    "a rounding cast": ("elementwise --op cast --other-dtype int32", lambda r, x: r(x.round())),
    "gelu by tanh": ("elementwise --op gelu", lambda r, x: functional.gelu(x, approximate="tanh")),
    "tanh by exp": ("elementwise --op tanh", lambda r, x: x.mul(2).expm1() / (x.mul(2).exp() + 1)),
    "bfloat16 as float16": ("matmul --size 8 --dtype bfloat16", through(torch.float16)),
    "a float32 product in 16 bits": ("matmul --size 256", through(torch.float16)),
    "a float64 product in 32 bits": (f"conv2d {SMALL} --dtype float64", through(torch.float32)),
    "a fused clamp": (f"dwconv {SMALL}", lambda right, x, w: right(x, w).clamp(-1e4, 1e4)),
    "16-bit integer factors": (f"conv2d {SMALL} --dtype int32", through(torch.int16)),
    "a maximum that starts at -10000": (f"pool --op max {SMALL}", lambda r, x: r(x).clamp(-1e4)),
    "a maximum that starts at 0": ("reduce --op max", lambda right, x: right(x).clamp(0)),
    "the last of ties": ("reduce --op argmax --shape 8x40", last_of_ties),
    "a maximum without the tail": ("reduce --op max --shape 100K", lambda r, x: r(x[:-1])),
    "another epsilon": ("norm --op rms", lambda r, x, w: functional.rms_norm(x, w.shape, w, 1e-6)),
    "a square that overflows": ("norm --op rms --shape 1x64 --dtype float16", rms_in_own_dtype),
}


@pytest.mark.parametrize("fault", HIDDEN)
def test_a_fault_that_ordinary_inputs_hide_is_found(fault):
    text, kernel = HIDDEN[fault]
    assert verdict(text) is None
    assert "values are off" in verdict(text, kernel)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_convolution_by_fft_is_right(dtype):
    def by_fft(right, x, weight):
        spectra = (torch.fft.rfft2(each.float(), (58, 58)) for each in (x, weight.flip(2, 3)[:, 0]))
        return torch.fft.irfft2(next(spectra) * next(spectra))[..., 13:45, 13:45].to(x.dtype)

    assert verdict(f"dwconv --kernel 27 --resolution 32 --depth 1 --dtype {dtype}", by_fft) is None


def test_attention_is_checked_on_queries_that_do_not_repeat():
    cell = on_torch(*cases("attention --heads 2 --length 20 --head-size 4 --causal on"))
    inputs = list(cell.rng.normal(size=(3, 1, 2, 20, 4)).astype("float32"))
    output = cell.call(cell.upload(inputs))
    check.outputs(cell, inputs, output)
    with pytest.raises(Wrong):
        check.outputs(cell, inputs, output.roll(5, 2))


@pytest.mark.parametrize(("resolution", "status"), [(20, "ok"), (112, "wrong")])
def test_megengine_has_a_footnote_where_it_sums_in_16_bits(runner, resolution, status):
    [case] = cases(f"pool --op adaptive-avg --resolution {resolution} --output-size 1 --dtype bf16")
    found, [note] = checked(runner("megengine"), case)
    assert (found, "in 16 bits" in note) == (status, True)
