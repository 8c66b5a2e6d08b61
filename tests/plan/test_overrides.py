"""Options on top of a list or a suite, --versus, and two designs."""

import json
import logging
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from lists import brief, fields, run, suite
from support import FAULTY, QUICK, ROOT, listed, planned, refusal, xbench

import xbench as library
from xbench.commands.execution import Execution
from xbench.ops import operator

WINDOWS = "type,channels,out_channels,groups,resolution,kernel,stride,padding\n"


def output_shapes(source, **given):
    plan = planned("run", source, **given).plan
    cases = [plan.groups[layer.group][0] for layer in plan.layers]
    return [operator(case.operator).result(case).shape for case in cases]


@pytest.mark.parametrize("network", ["convnext-t", "resnet-50", "slak-t", "mobilenet-v2"])
@pytest.mark.parametrize(
    "given",
    [{"kernel": "13"}, {"kernel": "4"}, {"kernel": "1"}, {"kernel": "9x1"}, {"dilation": "3"}],
    ids=str,
)
def test_a_network_keeps_every_layers_size(network, given):
    assert output_shapes(network, **given) == output_shapes(network)


@pytest.mark.parametrize(
    ("row", "options", "names", "expected"),
    [
        ("conv,4,8,1,16,3,1,1", "--kernel 7,13", "kernel padding", ["7 3", "13 6"]),
        ("conv,4,8,1,16,3,1,1", "--kernel 7 --padding 0", "padding", ["0"]),
        ("conv,4,8,1,16,3,1,0", "--kernel 7", "padding", ["0"]),
        ("conv,4,8,1,16,3,1,1x0", "--kernel 7", "padding", ["3x0"]),
        ("conv,4,8,1,16,4,4,0", "--kernel 2,4,8", "padding", ["0", "0", "3"]),
        ("conv,4,8,1,16,3,1,1", "--stride 2 --dilation 2", "stride padding", ["2 2"]),
        ("maxpool,4,4,1,16,3,2,1", "--kernel 2,5", "stride padding", ["2 0", "2 2"]),
        ("avgpool,4,4,1,7,7,1,0", "--resolution 14", "kernel", ["14"]),
        ("maxpool,4,4,1,16,2,2,0", "--op adaptive-avg", "output_size", ["8"]),
        ("gap,4,4,1,16", "--op max", "kernel padding", ["16 0"]),
        (
            "conv1d,4,8,1,99,3,1,1",
            "--kernel 7 --stride 2",
            "kernel stride padding",
            ["1x7 1x2 0x3"],
        ),
        ("conv1d,4,8,1,99,3,1,1", "--resolution 50", "resolution", ["1x50"]),
        ("conv,4,4,1,16,3,1,1", "--channels 32", "channels out_channels", ["32 32"]),
        ("conv,4,8,1,16,3,1,1", "--channels 32", "channels out_channels", ["32 8"]),
        ("conv,4,8,4,16,3,1,1", "--channels 32", "out_channels groups", ["64 32"]),
        ("conv2d,4,4,4,16,3,1,1", "--channels 32", "out_channels groups", ["32 32"]),
        ("conv,4,4,1,16,3,1,1", "--channels 32 --out-channels 2", "out_channels", ["2"]),
    ],
)
def test_an_override_keeps_a_layers_meaning(row, options, names, expected):
    assert brief(WINDOWS + row, names, options) == expected


def test_a_size_that_no_padding_keeps_is_refused():
    command = run(WINDOWS + "maxpool,4,4,1,16,3,1,1")
    assert "line 2: no even padding keeps the layer's size" in refusal(f"{command} --kernel 2")


MODEL = """operator,op,batch,channels,resolution,kernel,shape,other_shape,rows,in_features,\
out_features,m,n,k,dtype,other_dtype
dwconv,,2,4,8,3,,,,,,,,,float32
elementwise,add,,,,,2x4x6x6,2x4x6x6,,,,,,,float32,float32
elementwise,mul,,,,,2x36x4,4,,,,,,,float32,float32
linear,,,,,,,,72,4,8,,,,float32
matmul,,6,,,,,,,,,5,5,5,float32
elementwise,add,,,,,36,36,,,,,,,int64,int64
"""


def test_batch_reaches_the_layers_that_hold_it_in_another_size():
    assert brief(MODEL, "batch shape other_shape rows", "--batch 8") == [
        "8",
        "8x4x6x6 8x4x6x6",
        "8x36x4 4",
        "288",
        "24",
        "36 36",
    ]


def test_dtype_reaches_both_operands_and_no_index():
    assert brief(MODEL, "dtype other_dtype", "--dtype half")[1::4] == [
        "float16 float16",
        "int64 int64",
    ]


def test_what_an_override_does_to_a_total_is_said():
    text = xbench("run resnet-50 --resolution 64 --dry-run").text
    assert "it does not scale the network" in text
    text = xbench(f"{run(MODEL)} --op mul --dry-run").text
    assert "covers 1 of the 6 layers" in text


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        ("kernel = 3\npadding = 1", "--kernel 7", ["7 3"]),
        ("kernel = 3\npadding = [0, 1]", "--kernel 7", ["7 0", "7 3"]),
        ("kernel = [3, 5]\npadding = 1", "--kernel 5,7", ["5 1", "7 1"]),
        ("kernel = 3\npadding = 1", "--dilation 2", ["3 2"]),
    ],
)
def test_an_override_keeps_a_suites_meaning(keys, options, expected):
    command = suite(f"[[sweep]]\noperator = 'dwconv'\nresolution = 16\n{keys}")
    assert fields(listed(f"{command} {options}"), "kernel padding") == expected


def test_versus_an_overridden_axis_keeps_each_layer_apart():
    run(WINDOWS + "conv,4,8,1,16,3,1,1\nconv,4,8,1,16,5,1,1")
    plan = planned("run", "layers.csv", kernel="3,7", versus="kernel").plan
    paddings = [[case.padding[0] for case in plan.groups[layer.group]] for layer in plan.layers]
    assert paddings == [[1, 3], [1, 1]]


def test_versus_lists_each_case_once():
    rows = listed("pool --op max,adaptive-max --versus op")
    assert fields(rows, "op kernel") == ["max 2", "adaptive-max ", "max 3"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("conv2d --kernel 3,99 --padding 0 --versus kernel", "--kernel 99 is larger than"),
        ("conv2d --kernel 1 --padding same,0 --versus padding", "give the same case"),
        ("conv2d --kernel 3 --versus kernel", "needs two or more values"),
        ("conv2d --kernel 3,99 --padding 0 --versus dtype", "needs two or more values"),
        ("matmul --size 8,16 --versus size", "is no axis of these cases"),
    ],
)
def test_versus_says_why_it_has_nothing_to_compare(options, reason):
    assert reason in refusal(options)


def test_two_designs_alternate_and_share_what_is_the_same():
    Path("a.csv").write_text("type,size\nrelu,1\nrelu,2\nrelu,3\nrelu,9")
    Path("b.csv").write_text("type,size\ngelu,1\ngelu,2\ngelu,3\nrelu,9")
    job = planned("run", "a.csv", "b.csv")
    assert [case.op for (case,) in job.plan.groups] == ["relu", "gelu"] * 3 + ["relu"]
    assert [(x.listing, x.group) for x in job.plan.layers] == [
        *(("a.csv", group) for group in (0, 2, 4, 6)),
        *(("b.csv", group) for group in (1, 3, 5, 6)),
    ]
    own = xbench("run a.csv b.csv --dry-run --format csv")
    assert listed("run -", own.out.encode()) == own.rows
    assert "is a suite" in refusal("run a.csv pooling")


def test_two_designs_get_their_totals_and_keep_their_coverage():
    Path("a.csv").write_text("type,size\nadd,8\nlstm,8")
    Path("b.csv").write_text("type,size,count\nadd,8,3")
    outcome = xbench(f"run a.csv b.csv -b {FAULTY} {QUICK} --save out.json")
    assert "b.csv ms" in outcome.text
    listings = json.loads(Path("out.json").read_text())["listings"]
    assert {x["name"]: x.get("left_out") for x in listings} == {"a.csv": {"lstm": 1}, "b.csv": None}


def test_the_example_designs_are_read():
    examples = ROOT / "examples"
    rows = listed(f"run '{examples}/square.csv' '{examples}/strips.csv'")
    assert sorted(fields(rows, "kernel padding")) == ["1x31 0x15", "31 15", "31x1 15x0"]
    pool, conv = (str(examples / f"down_{kind}.csv") for kind in ("pool", "dwconv"))
    assert output_shapes(pool) == output_shapes(conv)


def test_from_python_a_tuple_is_a_list_and_a_notice_says_so(caplog, monkeypatch):
    def untimed(execution):
        return SimpleNamespace(
            shapes=[x.params["shape"] for x in execution.job.rows()],
            notes=[],
            conclusion=[],
            is_profiled=False,
        )

    monkeypatch.setattr(Execution, "run", untimed)
    monkeypatch.setattr("xbench.api.main_records", lambda document: document.shapes)
    with caplog.at_level(logging.WARNING, "xbench"):
        assert library.run("softmax", shape="8x512") == [(8, 512)]
        assert caplog.text == ""
        assert library.run("softmax", shape=(8, 512, 768)) == [(8,), (512,), (768,)]
        assert 'write shape="8x512x768"' in caplog.text
    assert library.run("softmax", shape=np.arange(2, 4), depth=np.int64(2)) == [(2,), (3,)]


@pytest.mark.parametrize("device", ["cuda", "xpu:1", "mps"])
def test_any_gpu_gets_a_gpus_defaults(device):
    assert listed(f"dwconv --device {device}")[0]["batch"] == "64"


def test_a_dry_run_says_when_a_gpu_would_change_its_cases(monkeypatch):
    monkeypatch.setattr("xbench.runtime.machine.may_have_gpu", lambda: True)
    assert "list those with --device cuda" in xbench("dwconv --dry-run").text
    assert xbench("dwconv --device cpu --dry-run").err == ""
    assert xbench("run resnet-50 --dry-run").err == ""
