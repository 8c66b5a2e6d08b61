"""The formulas of docs/operators.md, on shapes that are small enough to work out on paper."""

from pathlib import Path

import pytest
from support import cases, refusal

from xbench.ops import operator

IMAGE = "--batch 2 --channels 4 --resolution 5"


@pytest.mark.parametrize(
    ("text", "shape", "flops", "useful", "size"),
    [
        # Along an axis of 5, a kernel of 3 has 13 taps on the image and 2 on padding.
        (f"dwconv {IMAGE} --kernel 3", (2, 4, 5, 5), 2 * 200 * 9, 2 * 8 * 13**2, 4 * (400 + 36)),
        (f"dwconv {IMAGE} --kernel 4", (2, 4, 5, 5), 2 * 200 * 16, 2 * 8 * 16**2, 4 * (400 + 64)),
        (f"dwconv {IMAGE} --kernel 31", (2, 4, 5, 5), 400 * 961, 2 * 8 * 25**2, 4 * (400 + 3844)),
        (
            f"conv2d {IMAGE} --kernel 3 --out-channels 6 --groups 2 "
            "--stride 2 --padding 0 --bias on",
            (2, 6, 2, 2),
            48 * (2 * 18 + 1),
            48 * (2 * 18 + 1),
            4 * (200 + 108 + 6 + 48),
        ),
        (f"conv2d {IMAGE} --kernel 1 --pass backward", (2, 4, 5, 5), 4800, 4800, 4 * 2 * 416),
        (f"pool --op max {IMAGE} --kernel 2", (2, 4, 2, 2), 32 * 4, 32 * 4, 4 * (200 + 32)),
        (f"pool --op adaptive-avg {IMAGE} --output-size 2", (2, 4, 2, 2), 288, 288, 4 * 232),
        ("elementwise --op eq --size 100 --broadcast row", (10, 10), 100, 100, 40 + 400 + 100),
        (
            "elementwise --op add --size 101 --broadcast outer --dtype uint8 --other-dtype half",
            (10, 10),
            100,
            100,
            10 + 20 + 200,
        ),
        ("create --op from-host --size 10 --dtype float64", (10,), 0, 0, 160),
        ("matmul --batch 2 --m 3 --n 4 --k 5", (2, 3, 4), 240, 240, 4 * (30 + 40 + 24)),
        ("matmul --size 4 --m 1 --pass backward", (1, 1, 4), 96, 96, 4 * 2 * (4 + 16 + 4)),
        ("linear --rows 2 --in-features 3 --out-features 4 --bias on", (2, 4), 56, 56, 4 * 30),
        # Of the 3 x 5 pairs of a query and a key, the mask leaves 1 + 2 + 3.
        (
            "attention --heads 4 --kv-heads 2 --length 3 --kv-length 5 --head-size 8 --causal on",
            (1, 4, 3, 8),
            4 * 4 * 15 * 8,
            4 * 4 * 6 * 8,
            4 * (96 + 80 + 80 + 96),
        ),
        ("norm --op rms --shape 3x4", (3, 4), 48, 48, 4 * (12 + 4 + 12)),
        # The mean and the variance are read, and have no gradient.
        ("norm --op batch --shape 2x3x4 --pass backward", (2, 3, 4), 144, 144, 4 * (96 + 12 + 6)),
        ("softmax --shape 3x4", (3, 4), 60, 60, 4 * 24),
        ("reduce --op argmax --shape 2x3x4 --axis 1", (2, 4), 24, 24, 4 * 24 + 8 * 8),
        ("reduce --op sum --shape 2x3 --axis all", (), 6, 6, 4 * 7),
        ("elementwise --op cast --size 10", (10,), 10, 10, 40 + 20),
        ("elementwise --op mul --size 10 --pass backward", (10,), 30, 30, 4 * 60),
    ],
)
def test_shape_flops_and_bytes_of_one_layer(text, shape, flops, useful, size):
    [case] = cases(text)
    definition = operator(case.operator)
    assert definition.result(case).shape == shape
    assert (definition.flops(case), definition.useful_flops(case)) == (flops, useful)
    assert definition.bytes(case) == size


@pytest.mark.parametrize(
    ("text", "chain"),
    [
        ("dwconv --kernel 3", 5),
        ("dwconv --kernel 3 --stride 2", 1),
        ("conv2d --kernel 3 --out-channels 8", 1),
        ("elementwise --op add", 5),
        ("elementwise --op gt", 1),
        ("elementwise --op exp", 1),
        ("matmul --size 8 --m 3", 5),
        ("linear --out-features 8", 1),
    ],
)
def test_layers_feed_each_other_only_where_the_output_fits(text, chain):
    case = cases(f"{text} --depth 5")[0]
    assert operator(case.operator).chain(case) == chain


@pytest.mark.parametrize(
    ("text", "name", "shape"),
    [
        ("dwconv --resolution 56 --kernel 7 --stride 2", "dwconv", "64@56 k7 s2"),
        ("pool --op max --kernel 3 --stride 1", "max pool", "64@56 k3"),
        ("linear --rows 197 --out-features 3072", "linear", "197x768>3072"),
        ("attention --length 1 --kv-length 512", "attention", "h12 len 1/512 d64"),
        ("elementwise --op add --size 64K", "add", "64K"),
    ],
)
def test_a_layer_in_brief(text, name, shape):
    [case] = cases(text)
    display = operator(case.operator).display(case)
    assert (display["name"], display["shape"]) == (name, shape)


@pytest.mark.parametrize(
    ("text", "for_time", "for_memory"),
    [
        ("dwconv --batch 8", "--batch 1", "--batch 1"),
        ("dwconv", "--depth 1", "a smaller --resolution"),
        ("elementwise --size 1G", "a smaller --size", "a smaller --size"),
        ("matmul --m 1 --depth 2", "--depth 1", "a smaller --n or --k"),
    ],
)
def test_advice_names_an_option_that_would_help(text, for_time, for_memory):
    case = cases(text)[0]
    advice = [operator(case.operator).shrinking_options(case, memory) for memory in (False, True)]
    assert advice == [for_time, for_memory]


@pytest.mark.parametrize(
    ("shapes", "image"),
    [("2x3x4x5", True), ("1x197x768", False), ("1x56x56x96 --other-shape 96", False)],
)
def test_a_layout_applies_only_where_all_operands_are_images(shapes, image):
    [case] = cases(f"elementwise --op mul --shape {shapes}")
    assert {spec.image for spec in operator(case.operator).operands(case)} == {image}


@pytest.mark.parametrize(
    "command",
    [
        *(f"linear --dtype {dtype}" for dtype in ("int8", "i8", "qint8", "fp8", "complex64")),
        "elementwise --op erf",
        "conv3d",
        "run sort.toml",
    ],
)
def test_what_no_operator_does_points_to_expr_and_model(command):
    Path("sort.toml").write_text('[[sweep]]\noperator = "sort"')
    message = refusal(command)
    assert "xbench expr" in message and "xbench model" in message
    assert "'uint8'?" not in message
