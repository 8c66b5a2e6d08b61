"""The formulas of docs/operators.md, on shapes that are small enough to work out on paper."""

import pytest
from support import cases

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
    ],
)
def test_layers_feed_each_other_only_where_the_output_fits(text, chain):
    case = cases(f"{text} --depth 5")[0]
    assert operator(case.operator).chain(case) == chain
