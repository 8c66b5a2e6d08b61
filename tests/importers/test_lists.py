"""Layer lists in CSV, and files that are no list."""

from contextlib import suppress
from math import prod
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lists import SHAPES, brief, damaged, fields, left_out, notices, run
from support import DATA, FAULTY, QUICK, listed, planned, refusal, xbench

from xbench.errors import UsageError
from xbench.ops import operator

CLEAN = """\
name,C_in,C_out,H,W,kernel_h,kernel_w,stride,pad_h,pad_w,groups,count
stem,3,16,32,24,3,3,2,1,1,1,1
mixé,16,16,16,12,7,5,1,3,2,16,4
"""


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
    plan = planned("run", name).plan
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
        CLEAN.encode("utf-32"),
        CLEAN + "\x1a",
        "\x1b[1m" + CLEAN.replace("\n", "\x1b[0m\n"),
        CLEAN.replace(",4\n", ",4  # the mixer, twice\n").replace(",1\n", ",1,// first, only\n"),
        CLEAN.replace("\nmix", "\nStage 2,,\nmix") + "Total,,,,,,,,,,,5\n",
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
        "matmul --m 2,3 --n 4 --k 5 --transpose none,b",
        "linear --bias",
        "attention --kv-heads 4 --causal",
        "norm",
        "reduce --axis 0,-1,all",
        "softmax",
        "elementwise --op cast,int-div --size 8",
    ],
)
def test_xbenchs_own_cases_run_again(command):
    own = xbench(f"{command} --dry-run --format csv")
    names = " ".join(own.rows[0])
    assert fields(listed("run -", own.out.encode()), names) == fields(own.rows, names)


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
        (CLEAN.replace(",W,", ",X,"), "needs a column 'resolution width'"),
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


SAMPLES = [
    CLEAN,
    SHAPES,
    '--matmul --dt=f32,bf16 --wtag=ba 2x8x4:2x4x3n"a*2"\n--pool --mb=0,3 ic4ih10oh5kh2sh2\n',
    "type,C_in,C_out,H,W,kernel,pad,ceil_mode\nmaxpool,8,8,9,9,2,same,1\nfc,8,4,1,1,1\nbn,8,,4,4\n",
    "operator,op,size,shape,dims,channels,resolution,kernel\npool,max,,,3,2,8,2\ncreate,ones,8\n",
    "onednn_verbose,v1,primitive,exec,cpu,convolution,jit,forward_training,src:f32::blocked:abcd,"
    ",alg:convolution_direct,g2mb2_ic8oc16_ih20oh10kh3sh2dh0ph1_iw20ow10kw3sw2dw0pw1,0.1\n",
    "[[sweep]]\noperator = 'pool'\nkernel = [2, '3x1']\nbackend = 'torch'\ntag = 'a'\n",
]


@settings(max_examples=400)
@given(st.binary(max_size=200) | damaged([sample.encode() for sample in SAMPLES]))
def test_any_bytes_give_cases_or_a_clear_error(data):
    run(data)
    with suppress(UsageError):
        assert planned("run", "layers.csv").rows()


HEAD = "name,channels,out_channels,resolution,kernel"


def test_a_users_own_target_column_drops_no_row():
    rows = listed(run(f"{HEAD},target\na,2,2,8,3,cpu\nb,2,2,8,5,npu\nc,2,2,8,3,npu\n"))
    assert fields(rows, "name count") == ["a 2", "b 1"]


def test_a_hash_starts_a_name_or_a_comment():
    outcome = xbench(
        run(f"{HEAD}\n#1,2.0,2.0,8.0,3.0\n# old,2,2,8,5\n") + " --dry-run --format csv"
    )
    assert outcome.column("name") == ["#1"]
    assert "1 starting with #" in outcome.err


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
    run(MIXED + "b,dwconv,,,,2,8,3")
    job = planned("run", "layers.csv", batch="1,2")
    assert [(layer.name, layer.variant) for layer in job.plan.layers] == [
        (name, f"batch {batch}") for name in "ab" for batch in (1, 2)
    ]
    [note] = job.plan.listings[0].notes
    assert {"--batch", "1."} <= set(note.split())


def test_layers_that_differ_in_batch_say_so():
    command = run(MIXED + "b,dwconv,,,1,2,8,3\nc,dwconv,,,4,2,8,3")
    out = xbench(f"{command} -b {FAULTY} {QUICK} --format markdown").out
    assert r"| b | dwconv | 2\@8 k3, batch 1 |" in out
    assert r"| c | dwconv | 2\@8 k3, batch 4 |" in out


@pytest.mark.parametrize("title", ["type", "Layer Type", "op", "kind", "operator", "module"])
def test_a_layers_type_is_followed_under_any_title(title):
    text = f"""name,{title},C_in,C_out,H,W,kernel
        a,MaxPool2d,8,8,12,12,2
        b,depthwise,8,8,12,12,3
        c,depthwise,8,16,12,12,3
        d,nn.Conv2d,8,4,12,12,3
        e,ReLU,4,4,10,10,-
        f,BatchNorm2d,4,4,10,10,
        g,GlobalAveragePooling2D,4,4,10,10,
        h,Flatten,4,4,1,1,
        i,FC,4,7,5,5,5
        """
    names = "operator op groups kernel output_size shape in_features out_features"
    assert brief(text, names) == [
        "pool max 2",
        "dwconv 3",
        "conv2d 8 3",
        "conv2d 1 3",
        "elementwise relu",
        "norm batch 1x4x10x10",
        "pool adaptive-avg 1",
        "linear 100 7",
    ]
    assert left_out(text) == {}


@pytest.mark.parametrize(
    ("title", "value", "expected"),
    [
        ("precision", "FP16", "conv2d float16 forward"),
        ("type", "torch.bfloat16", "conv2d bfloat16 forward"),
        ("format", "half", "conv2d float16 forward"),
        ("direction", "bwd", "conv2d float32 backward"),
        ("mode", "training", "conv2d float32 backward"),
        ("is_training", "true", "conv2d float32 backward"),
        ("depthwise", "yes", "dwconv float32 forward"),
        ("activation", "relu", "conv2d float32 forward"),
        ("units", "ms", "conv2d float32 forward"),
    ],
)
def test_a_column_that_says_what_a_layer_is_is_followed(title, value, expected):
    assert brief(f"{HEAD},{title}\na,2,2,8,3,{value}", "operator dtype pass") == [expected]


@pytest.mark.parametrize(
    ("title", "plain", "value", "kind"),
    [
        ("type", "conv", "LSTM", "LSTM"),
        ("type", "conv", "ConvTranspose2d", "ConvTranspose2d"),
        ("type", "conv", "Conv3d", "Conv3d (3-D)"),
        ("dtype", "fp32", "int8", "convolution (int8)"),
        ("pass", "fwd", "wgrad", "convolution (one gradient alone)"),
        ("transposed", "0", "1", "convolution (transposed)"),
        ("padding", "valid", '"(0, 0, 1, 1)"', "convolution (with padding for each side)"),
        ("pad,pad_bottom", "1,1", "0,1", "convolution (unevenly padded)"),
        ("input_type,weight_type", "f16,f16", "f16,f32", "convolution (of mixed dtypes)"),
        ("type,dilation", "maxpool,1", "maxpool,2", "maxpool (dilated)"),
    ],
)
def test_a_layer_that_xbench_cannot_express_is_left_out_and_counted(title, plain, value, kind):
    text = f"{HEAD},count,{title}\na,2,2,8,3,1,{plain}\nb,2,2,8,3,4,{value}\n"
    assert brief(text, "name") == ["a"]
    assert left_out(text) == {kind: 4}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEAD},type\na,2,2,8,3,maxpol", "Did you mean 'maxpool'?"),
        (f"{HEAD},type\na,2,2,8,3,pool", "pool needs a column 'op'"),
        (f"{HEAD},type\na,2,4,8,3,maxpool", "column 'out_channels' = 4: pool cannot do that"),
        (f"{HEAD},type\na,2,2,8,3,lstm", "1 lstm"),
        (f"{HEAD},precision\na,2,2,8,3,16", "column 'precision' = 16"),
        (f"{HEAD}\na,2,2,8,3\nb,2,2", "line 3, column 'resolution' = nothing"),
        (f"{HEAD}\na,2,2,8,3\nb;2;2;8;3", "line 3"),
        (f"{HEAD},stride\na,2,2,8,3,#REF!", "column 'stride' = #REF!"),
        (f"{HEAD},stride,count\na,2,2,8,3,#two,5", "column 'stride' = #two"),
        ("rows,in_features,out_features\n,8,16", "column 'rows' = nothing"),
        ("type,M,N,K\nlinear,,8,16", "column 'M' = nothing"),
        ("M,N,K\n8,16,", "column 'K' = nothing: matmul needs it"),
    ],
)
def test_a_malformed_row_is_an_error(text, cause):
    assert cause in refusal(run(text))


@pytest.mark.parametrize(
    ("text", "assumed"),
    [
        (f"{HEAD},batch\na,2,2,8,3,32\nb,2,2,8,5,", "batch 1 on line 3"),
        (f"{HEAD},stride_h,stride_w\na,2,2,8,3,,", "stride 1 on line 2"),
        ("batch,rows,in_features,out_features\n4,,8,16", "rows 4 on line 2"),
        ("heads,kv_heads,length,head_size\n4,,8,16", "kv_heads 4 on line 2"),
    ],
)
def test_what_an_empty_cell_stands_for_is_said(text, assumed):
    assert assumed in notices(text)


def test_a_cell_that_its_layer_has_no_use_for_may_be_empty():
    assert "on line" not in notices(f"{HEAD},stride,type\na,2,2,8,,,relu\nb,2,2,8,3,1,conv")


def test_scale_sims_mark_of_a_depthwise_layer():
    head = (
        "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter"
    )
    text = f"{head}\nDP1,9,9,3,3,4,1\nDP2,9,9,3,3,4,2\nConv,9,9,3,3,4,1\n"
    assert brief(text, "operator out_channels groups") == ["dwconv", "conv2d 8 4", "conv2d 1 1"]
    assert brief(f"{HEAD}\nDP1,4,1,9,3", "operator") == ["conv2d"]


def test_padding_in_words_and_ceil_mode():
    text = f"""{HEAD},type,stride,pad_h,pad_w,ceil_mode
        a,2,2,8,3,conv,1,VALID,valid
        b,2,2,8,3,conv,1,same,same
        c,2,2,8,2,maxpool,2,same,same
        d,2,2,8,3,maxpool,2,0,0,True
        """
    assert brief(text, "padding") == ["0", "1", "0", "1"]


def test_a_1d_convolution_has_one_row():
    text = f"{HEAD},type,padding\na,2,4,100,5,Conv1d,2"
    assert brief(text, "resolution kernel padding") == ["1x100 1x5 0x2"]


def test_lists_of_products():
    names = "operator batch m n k transpose"
    assert brief("Layer,M,N,K,\nfc,2,3,4,", names) == ["matmul 1 2 3 4 none"]
    assert brief("B,K,N,M,transB\n5,2,3,4,T", names) == ["matmul 5 4 3 2 b"]
    names = "operator rows in_features out_features"
    assert brief("type,M,N,K\nlinear,2,3,4", names) == ["linear 2 4 3"]
    assert brief("batch,in_features,out_features\n2,4,3", names) == ["linear 2 4 3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_that_reads_like_no_language_keeps_its_names(encoding):
    text = "name;m;n;k\n" + "é;952;26;1\né.;299;9;73\n" * 15
    assert brief(text.encode(encoding), "name") == ["é", "é."]


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "cp1251"])
def test_a_name_in_another_code_page_costs_only_its_spelling(encoding):
    text = CLEAN.replace("mixé", "\u0441\u043b\u043e\u0439")
    assert brief(text.encode(encoding), "kernel count") == ["3 1", "7x5 4"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("book.xlsx", b"PK\3\4\0\0\1" * 9, "xbench reads a layer list in CSV"),
        ("config.json", b'{"channels": 3, "kernel": 3}', "xbench reads a layer list in CSV"),
        ("net.prototxt", b"layer {\n  type: 'ReLU'\n}", "xbench reads a layer list in CSV"),
        ("model.pt", b"", "torch.load('model.pt', weights_only=False)"),
        ("model.pt2", b"", "torch.export.load('model.pt2').module()"),
        ("saved.json", (DATA / "results-format-1.json").read_bytes(), "xbench show saved.json"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_another_format_is_told_what_to_do(name, data, message):
    Path(name).write_bytes(data)
    assert message in refusal(f"run {name}")


def test_the_rerun_command_finds_a_list_under_the_home_folder(monkeypatch, tmp_path):
    expected = listed(run(CLEAN))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert listed("run '~/layers.csv'") == expected
    assert "--save layers.csv" in refusal("run '~/layers.csv' --save layers.csv --force")
    assert Path("layers.csv").read_text() == CLEAN
