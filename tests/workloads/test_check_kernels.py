"""Hand-written softmax, attention and norm kernels: right ones pass, and the usual bugs do not."""

import pytest
import torch
from kernels.verdict import verdict


def row_maximum(x):
    return x.amax(-1, keepdim=True)


def shifted(x, shift=row_maximum):
    powers = (x - shift(x).detach()).exp()
    return powers / powers.sum(-1, keepdim=True)


def scaled_before_shifting(x):
    powers = (x * 1.4426950408889634 - row_maximum(x).detach() * 1.4426950408889634).exp2()
    return powers / powers.sum(-1, keepdim=True)


RIGHT = {
    "shifted": shifted,
    "by log-sum-exp": lambda x: (x - x.logsumexp(-1, keepdim=True)).exp(),
    "in base 2": scaled_before_shifting,
}
OVERFLOWING = {
    "no maximum": lambda x: shifted(x, torch.zeros_like),
    "a clamp for the maximum": lambda x: shifted(x.clamp(-80, 80), torch.zeros_like),
    "a clamp before the maximum": lambda x: shifted(x.clamp(max=500)),
    "one maximum for all rows": lambda x: shifted(x, torch.max),
    "a maximum that starts at 0": lambda x: shifted(x, lambda x: row_maximum(x).clamp(0)),
    "the largest magnitude": lambda x: shifted(x, lambda x: row_maximum(x.abs())),
    "the first value": lambda x: shifted(x, lambda x: x[..., :1]),
    "a maximum without the tail": lambda x: shifted(x, lambda x: row_maximum(x[..., :-1])),
    "the mean": lambda x: shifted(x, lambda x: x.mean(-1, keepdim=True)),
}
SOFTMAXES = [
    "softmax --shape 2x3000",
    "attention --heads 1 --length 70 --causal on",
    "attention --heads 2 --length 1 --kv-length 300 --head-size 80",
]


def with_softmax(text, softmax):
    def attention(right, query, key, value):
        scores = query.float() @ key.float().mT * query.shape[-1] ** -0.5
        if "causal" in text:
            scores = scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)
        return (softmax(scores) @ value.float()).to(query.dtype)

    return attention if "attention" in text else lambda right, x: softmax(x.float()).to(x.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("text", SOFTMAXES)
def test_a_softmax_passes_only_if_it_handles_overflow(text, dtype):
    passing = [
        name
        for name, softmax in (RIGHT | OVERFLOWING).items()
        if verdict(f"{text} --dtype {dtype}", with_softmax(text, softmax)) is None
    ]
    assert passing == list(RIGHT)


def test_a_maximum_that_sees_masked_keys_is_wrong():
    def attention(right, query, key, value):
        scores = query @ key.mT / 8
        powers = (scores - row_maximum(scores)).exp().tril()
        return powers / powers.sum(-1, keepdim=True) @ value

    assert verdict("attention --heads 1 --length 40 --causal on", attention)


def attention_in_own_dtype(cut, query, key, value):
    return (query @ key.mT / 8).softmax(-1) @ cut(value)


def softmax(cut, x):
    powers = (x.float() - row_maximum(x).detach()).exp()
    return (powers / cut(powers.sum(-1, keepdim=True))).to(x.dtype)


def attention(cut, query, key, value):
    return (softmax(cut, query.float() @ key.float().mT / 8) @ value.float()).to(query.dtype)


def standardized(x, cut_mean, cut_variance):
    x = x.float() - cut_mean(x.float().mean(-1, keepdim=True))
    return x * (cut_variance(x.square().mean(-1, keepdim=True)) + 1e-5).rsqrt()


def by_mean(cut, x, weight, bias):
    return (standardized(x, cut, torch.clone) * weight + bias).to(x.dtype)


def by_variance(cut, x, weight, bias):
    return (standardized(x, torch.clone, cut) * weight + bias).to(x.dtype)


def rms(cut, x, weight):
    return (standardized(x, torch.zeros_like, cut) * weight).to(x.dtype)


def group(cut, x, weight, bias):
    normal = standardized(x.reshape(len(x), 2, -1), torch.clone, cut).reshape(x.shape)
    return (normal * weight[:, None] + bias[:, None]).to(x.dtype)


def gelu(cut, x):
    return (x.float() * cut(torch.special.ndtr(x.float()))).to(x.dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("text", "kernel"),
    [
        ("softmax --shape 4x5000", softmax),
        ("attention --heads 1 --length 512", attention),
        ("attention --heads 2 --length 100", attention_in_own_dtype),
        ("norm --op layer --shape 64x768", by_mean),
        ("norm --op layer --shape 64x768", by_variance),
        ("norm --op layer --shape 1x8192", by_mean),
        ("norm --op rms --shape 1x4096", rms),
        ("norm --op group --groups 2 --shape 2x8x900", group),
        ("elementwise --op silu --size 1K", lambda cut, x: x * cut(x.sigmoid())),
        ("elementwise --op gelu --size 1K", gelu),
    ],
)
def test_a_16_bit_gradient_that_lacks_a_term_is_wrong(text, kernel, dtype):
    def found(cut):
        def forward(right, *operands):
            return kernel(cut, *operands)

        return verdict(f"{text} --dtype {dtype} --pass backward", forward, differentiate=True)

    assert found(torch.clone) is None
    assert "gradient" in found(lambda x: x.detach() + 0 * x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_halved_gradient_is_wrong_and_is_not_blamed_on_rounding(dtype):
    def halved(right, query, key, value):
        return attention(torch.clone, query / 2 + query.detach() / 2, key, value)

    text = f"attention --heads 2 --length 512 --dtype {dtype} --pass backward"
    fault = verdict(text, halved, differentiate=True)
    assert ("query gradient" in fault, "16 bits" in fault) == (True, False)


@pytest.mark.parametrize(("dtype", "float_"), [("int32", torch.float32), ("int64", torch.float64)])
@pytest.mark.parametrize(
    "text",
    [
        "matmul --m 3 --n 3 --k 5000",
        "conv2d --channels 600 --out-channels 2 --resolution 3 --kernel 3",
        "reduce --op sum --shape 4x100K",
    ],
)
def test_a_long_sum_of_integers_in_floats_is_wrong(text, dtype, float_):
    def in_floats(right, *operands):
        floats = [x.to(float_) for x in operands]
        return (floats[0].sum(1) if "reduce" in text else right(*floats)).to(operands[0].dtype)

    assert verdict(f"{text} --dtype {dtype}") is None
    assert verdict(f"{text} --dtype {dtype}", in_floats)
