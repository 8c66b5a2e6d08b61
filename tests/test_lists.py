"""Layer lists in CSV, and oneDNN's descriptors."""

from contextlib import suppress
from math import prod
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FAULTY, QUICK, listed, refusal, shell, xbench

from xbench.errors import UsageError
from xbench.job import Job
from xbench.ops import operator

CLEAN = """\
name,C_in,C_out,H,W,kernel_h,kernel_w,stride,pad_h,pad_w,groups,count
stem,3,16,32,24,3,3,2,1,1,1,1
mixé,16,16,16,12,7,5,1,3,2,16,4
"""
SHAPES = """\
# two layers
mb1_ic3oc16_ih32oh16kh3sh2ph1n"stem"
g16ic16oc16ih8iw6oh8ow6kh3kw5dh1dw0n"mix*4"  # padding follows from the output
"""


def run(data):
    Path("layers.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    return "run layers.csv"


def fields(rows, names):
    return [" ".join(row[name] for name in names.split()) for row in rows]


@pytest.mark.parametrize(
    ("name", "rows", "layers", "weights", "macs"),
    [
        ("replknet-31b", 13, 53, 8_060_416, 2_541_865_984),
        ("convnext-t", 4, 18, 324_576, 105_106_176),
        ("slak-t", 12, 54, 3_270_840, 1_384_191_690),
        ("mobilenet-v2", 10, 17, 64_224, 20_716_416),
        ("resnet-50", 23, 53, 23_454_912, 4_087_136_256),
    ],
)
def test_built_in_networks(name, rows, layers, weights, macs):
    plan = Job(name, {}, [], is_operator=False).plan
    found = []
    for layer in plan.layers:
        [case] = plan.groups[layer.group]
        weight, output = operator(case.operator).operands(case)[1], operator("conv2d").result(case)
        found += [(weight.size, output.size * prod(weight.shape[1:]))] * layer.count
    assert (len(plan.layers), len(found)) == (rows, layers)
    assert tuple(map(sum, zip(*found, strict=True))) == (weights, macs)


def test_a_list_gives_its_cases_and_says_how_it_read_the_columns():
    outcome = xbench(run(CLEAN.replace("count", "count,comment")) + " --dry-run --format csv")
    assert fields(outcome.rows, "operator batch resolution kernel stride padding depth count") == [
        "conv2d 1 32x24 3 2 1 1 1",
        "dwconv 1 16x12 7x5 1 3x2 1 4",
    ]
    assert outcome.err.count("C_in as channels") == 1
    assert "Ignored: comment" in outcome.err


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My network, version 2\n\n" + CLEAN,
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("kernel_h", "Filter Height").replace("C_in", "IN_CHANNELS"),
        CLEAN.replace(",3,", ",3.0,"),
        CLEAN.replace(",", ";").replace(";3;", ";3,0;"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_files_come_as_people_save_them(saved):
    assert listed(run(saved)) == listed("run -", CLEAN.encode())


def test_missing_values_mean_a_plain_layer_and_batch_overrides():
    command = run("N,channels,out_channels,resolution,kernel\n4,8,8,16,3")
    assert fields(listed(command), "batch padding stride groups depth") == ["4 0 1 1 1"]
    assert fields(listed(f"{command} --batch 2"), "batch") == ["2"]


def test_repeated_shapes_are_timed_once():
    assert fields(listed(run(CLEAN + CLEAN.splitlines()[2])), "count") == ["1", "8"]


@pytest.mark.parametrize(
    "command",
    [
        "dwconv --kernel 4,51x5 --bias",
        "conv2d --groups 2 --pass forward,backward",
        "pool --op max,adaptive-avg,fractional-max --dims 2,3",
        "run basic-ops",
        "run broadcast --size 1M",
        "elementwise --shape 4x1 --other-shape 3",
        "run slak-t",
    ],
)
def test_xbenchs_own_cases_run_again(command):
    own = xbench(f"{command} --dry-run --format csv")
    assert listed("run -", own.out.encode())[0].keys() >= own.rows[0].keys()
    assert fields(listed("run -", own.out.encode()), " ".join(own.rows[0])) == fields(
        own.rows, " ".join(own.rows[0])
    )


def test_xbenchs_own_results_run_again():
    command = "elementwise --op add --size 8,9"
    timed = xbench(f"{command} -b {FAULTY},{FAULTY} {QUICK} --format csv")
    assert fields(listed(run(timed.out)), "op size count") == ["add 8 1", "add 9 1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",7,", ",seven,"), "layers.csv, line 3, column 'kernel_h' = seven"),
        (CLEAN.replace(",7,", ",,"), "layers.csv, line 3, column 'kernel_h' = nothing"),
        (CLEAN.replace(",7,", ",99,"), "layers.csv, line 3: --kernel 99x5 is larger"),
        (CLEAN.replace(",4\n", ",4,9\n"), "line 3, column 13"),
        (CLEAN.replace("C_out", "in_channels"), "'C_in' and 'in_channels' both mean channels"),
        (CLEAN.replace("C_out", "K"), "'K' could be kernel or out_channels"),
        (CLEAN.replace(",W,", ",X,"), "'H' has no column for the resolution's width"),
        ("channels,resolution,kernel\n8,16,3", "needs a column 'out_channels'"),
        (CLEAN.splitlines()[0], "no layers under it"),
        ("", "has no header"),
        ("\x89PNG\0\0\1" * 20, "layers.csv"),
        (SHAPES.replace("kh3sh2", "sh2"), "layers.csv, line 2, column 1: 'kh' is missing"),
        (SHAPES.replace("ph1n", "ph1zz"), "line 2, column 30: cannot read"),
    ],
)
def test_a_bad_list_is_refused_with_its_place(text, message):
    assert message in refusal(run(text))


def test_a_huge_list_is_refused():
    assert "over 10 MB" in refusal(run(CLEAN + "\n" * 10_000_000))
    assert "over 100,000 cases" in refusal(run("c,oc,hw,kernel\n" + "1,1,1,1\n" * 100_001))


def test_benchdnn_shapes():
    names = "operator name count batch resolution kernel stride padding dilation"
    assert fields(listed(run(SHAPES)), names) == [
        "conv2d stem 1 1 32 3 2 1 1",
        "dwconv mix 4 2 8x6 3x5 1 2 2x1",
    ]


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


SAMPLES = [
    CLEAN,
    SHAPES,
    "operator,op,size,shape,dims,channels,resolution,kernel\npool,max,,,3,2,8,2\ncreate,ones,8\n",
    "onednn_verbose,v1,primitive,exec,cpu,convolution,jit,forward_training,src:f32::blocked:abcd,"
    ",alg:convolution_direct,g2mb2_ic8oc16_ih20oh10kh3sh2dh0ph1_iw20ow10kw3sw2dw0pw1,0.1\n",
    "[[sweep]]\noperator = 'pool'\nkernel = [2, '3x1']\nbackend = 'torch'\ntag = 'a'\n",
]
PIECES = st.binary(max_size=4) | st.sampled_from(
    [piece.encode() for piece in [*'0,;"\n-x.[]=', "", "1e99", "9" * 30, "..", "same", "\ufeff"]]
)


@st.composite
def damaged(draw, samples):
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(PIECES) + data[at + draw(st.integers(0, 3)) :]
    return data


@settings(max_examples=600)
@given(st.binary(max_size=200) | damaged([sample.encode() for sample in SAMPLES]))
def test_any_bytes_give_cases_or_a_clear_error(data):
    run(data)
    with suppress(UsageError):
        assert Job("layers.csv", {}, [], is_operator=False).listing()[0]


HEAD = "name,channels,out_channels,resolution,kernel"


def test_a_users_own_target_column_drops_no_row():
    rows = listed(run(f"{HEAD},target\na,2,2,8,3,cpu\nb,2,2,8,5,npu\nc,2,2,8,3,npu\n"))
    assert fields(rows, "name count") == ["a 2", "b 1"]


def test_a_hash_starts_a_name_or_a_comment():
    outcome = xbench(
        run(f"{HEAD}\n#1,2.0,2.0,8.0,3.0\n# old,2,2,8,5\n") + " --dry-run --format csv"
    )
    assert outcome.column("name") == ["#1"]
    assert "Lines left out: 1 starting with #" in outcome.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{HEAD},padding\na,2,2,8,7x1,"3,0"', "column 'padding'"),
        (f"{HEAD},count\na,2,2,8,3,".replace(",", ";") + "1.000", "column 'count'"),
        ("C_in,C_out,H (out),W (out),kernel\n2,2,8,8,3", "needs a column 'resolution'"),
    ],
)
def test_what_could_mean_two_things_is_refused(text, cause):
    assert cause in refusal(run(text))


MIXED = "name,operator,op,shape,batch,channels,resolution,kernel\na,elementwise,relu,4x4\n"


def test_each_total_of_a_swept_option_holds_every_layer():
    outcome = xbench(run(MIXED + "b,dwconv,,,,2,8,3") + f" --batch 1,2 -b torch {QUICK}")
    headings = [line for line in outcome.out.splitlines() if " layer" in line and "batch" in line]
    assert [line.split(" · ")[:2] for line in headings] == [
        ["2 layers", "batch 1"],
        ["2 layers", "batch 2"],
    ]
    assert "--batch leaves the layers with a size or shape as they are: 1" in outcome.err


def test_layers_that_differ_in_batch_say_so():
    out = xbench(run(MIXED + "b,dwconv,,,1,2,8,3\nc,dwconv,,,4,2,8,3") + f" -b torch {QUICK}").out
    assert "b · batch 1" in out and "c · batch 4" in out
