"""benchdnn's input files, and oneDNN's logs."""

import tracemalloc
from pathlib import Path

import pytest
import torch
from lists import SHAPES, brief, fields, left_out, run
from support import listed, planned, refusal, shell

from xbench.importers import text

CONV = "ic4oc8ih10kh3ph1"
LINE = (
    "onednn_verbose,v1,{stamp}primitive,exec,cpu,convolution,jit:avx2,forward_inference,"
    "src:f32::blocked:abcd::f0 wei:f32::blocked:abcd::f0 bia:undef::undef::: dst:f32::blocked:abcd,"
    ",alg:convolution_direct,mb1_ic4oc8_ih10oh10kh3sh1dh0ph1_iw10ow10kw3sw1dw0pw1,0.{time}\n"
)


def test_benchdnn_shapes():
    names = "operator name count batch resolution kernel stride padding dilation bias"
    assert fields(listed(run(SHAPES)), names) == [
        "conv2d stem 1 1 32 3 2 1 1 on",
        "dwconv mix 4 2 8x6 3x5 1 2 2x1 on",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--mb=5 --dt=bf16 --dir=FWD_I\n", ["5 bfloat16 off"]),
        ("--cfg=bf16bf16bf16 ", ["2 bfloat16 on"]),
        ("--mb=5 --dir=FWD_D\n--reset\n", ["2 float32 on"]),
        ("--conv --mode=P -v1 --stag=abx,axb --alg=auto ", ["2 float32 on"]),
        ("--attr-post-ops=relu --attr-post-ops= --dir=FWD_I --bia-dt=f32 ", ["2 float32 on"]),
        ("--dt=f32,f16:f16:f16 ", ["2 float32 on", "2 float16 on"]),
    ],
)
def test_benchdnn_options_are_followed(options, expected):
    assert brief(options + CONV, "batch dtype bias") == expected


@pytest.mark.parametrize(
    ("options", "totals"),
    [
        ("--dir=FWD_B,FWD_I", ["dir fwd_b", "dir fwd_i"]),
        ("--alg=max,avg_p", ["alg max", "alg avg_p"]),
        ("--mb=0,2", ["mb 0", "mb 2"]),
        ("--stag=abx,axb", ["stag abx"]),
    ],
)
def test_each_values_total_has_the_layers_that_it_does_not_change(options, totals):
    run(f'{options}\nmb4{CONV}n"conv"\nic4ih10kh2n"pool"\n')
    layers = planned("run", "layers.csv").plan.layers
    expected = [(name, total) for name in ("conv", "pool") for total in totals]
    assert [(layer.name, layer.variant) for layer in layers] == expected


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (f"--dt=u8:s8:u8 {CONV}", "convolution (quantised)"),
        (f"--dir=BWD_W {CONV}", "convolution (BWD_W)"),
        (f"--attr-post-ops=relu {CONV}", "convolution (with --attr-post-ops)"),
        (f"--deconv {CONV}", "deconv"),
        ("--batch=more_shapes", "file included by --batch"),
        ("ic4oc8ih10oh9kh3ph0", "convolution (unevenly padded)"),
        ("ic4oc8id10kd3", "convolution (3-D)"),
        ("--pool ic4ih10kh3dh1", "pooling (dilated)"),
        ("2x1x4x4:1x3x4x4", "matmul (with a broadcast batch)"),
    ],
)
def test_what_cannot_be_followed_is_left_out_and_counted(line, kind):
    assert brief(f"{CONV}\n{line}\n", "operator count") == ["conv2d 1"]
    assert left_out(f"{CONV}\n{line}\n") == {kind: 1}


def test_pooling_and_product_descriptors():
    names = "op dims batch channels resolution kernel stride"
    assert brief("mb1ic4ih10oh5kh2sh2", names) == ["max 2 1 4 10 2 2"]
    assert brief("--pool --alg=avg_np ic4id8kd2 ic4iw9kw3", names) == [
        "avg 3 2 4 8 2 1",
        "avg 1 2 4 9 3 1",
    ]
    products = '8x16:16x32 m2n3k4 --wtag=acb 5x2x4:5x4x3_n"qk*12"'
    assert brief(products, "batch m k n transpose name count") == [
        "1 8 16 32 none 1",
        "1 2 4 3 none 1",
        "5 2 4 3 b qk 12",
    ]
    layers = "--ip mb3ic4ih2oc5\n--matmul --bia-dt=f32 2x4:4x6"
    assert brief(layers, "rows in_features out_features bias") == ["3 16 5 on", "2 4 6 on"]
    assert "line 1, column 1: the two shapes do not multiply" in refusal(run("8x16:15x32"))


def test_a_real_onednn_log_gives_the_convolutions_that_ran():
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    Path("model.py").write_text(
        "import torch\n"
        "x = torch.nn.Conv2d(8, 16, 3, 2, 1)(torch.ones(2, 8, 20, 20))\n"
        "print('halfway, loss 0.3')\n"
        "for _ in range(3): x = torch.nn.Conv2d(16, 16, 7, 1, 3, groups=16, bias=False)(x)\n"
    )
    outcome = shell("ONEDNN_VERBOSE=1 python model.py | xbench run - --dry-run --format csv")
    assert fields(outcome.rows, "operator batch channels resolution kernel bias count") == [
        "conv2d 2 8 20 3 on 1",
        "dwconv 2 16 10 7 off 3",
    ]
    assert "lacks the convolutions" in outcome.text


def test_a_log_of_mkl_dnn_0():
    start = "mkldnn_verbose,exec,convolution,{},forward_inference,fsrc:nchw fwei:oihw fbia:x "
    line = start + "fdst:nchw,alg:convolution_direct,mb1_g1ic4oc8_ih10oh8kh3sh1dh0ph0,0.1\n"
    log = line.format("jit:avx2") + line.format("jit_int8:avx512_core")
    assert brief(log, "out_channels resolution padding bias dtype") == ["8 10 0 on float32"]
    assert left_out(log) == {"convolution (quantised)": 1}


def test_a_log_counts_what_it_cannot_time():
    line = LINE.format(stamp="", time=1)
    log = line.replace(",,alg", ",attr-post-ops:eltwise_relu,alg")
    log += line.replace("forward_inference", "backward_data") + line.replace("convolution", "lrn")
    assert left_out(log) == {"fused eltwise_relu": 1, "backward convolution": 1, "lrn": 1}
    assert "line 2, column 150: the line is cut off" in refusal(run(line + line[:150]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_log_is_read_in_flat_memory(monkeypatch, encoding):
    monkeypatch.setattr(text, "MOST_BYTES", 20_000)
    monkeypatch.setattr(text, "BLOCK", 20_000)
    lines = (LINE.format(stamp=f"{n}.5,", time=n) for n in range(20_000))
    command = run("".join(lines).replace("\n", "\r\n").encode(encoding))
    assert fields(listed(command), "count") == ["20000"]
    tracemalloc.start()
    listed(command)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("layers.csv").stat().st_size / 4
