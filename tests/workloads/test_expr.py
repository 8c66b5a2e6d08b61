"""`xbench expr`, on the real frameworks."""

import json
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import FAULTY, QUICK, listed, refusal, xbench

import xbench as api
from xbench.harness.tolerance import difference
from xbench.measure.agreement import UNCHECKED
from xbench.protocol.inputs import Input
from xbench.protocol.outputs import Outputs


def timed(*codes, options="-b numpy"):
    return xbench(f"expr {options} {QUICK} --format csv -- {shlex.join(codes)}")


def statuses(outcome):
    return outcome.column("status")


def noted(outcome, words):
    return [words in note for note in outcome.column("note")]


# A framework takes seconds to start, so the tests of single cells share one command on each.
SHARED_COMMANDS = {
    "torch": (
        "-b torch:threads=2 --input x=8x4 -s 'm = nn.Linear(4, 4)'",
        {
            "copy": "x + 1",
            "view": "x.T",
            "in place": "assert x.min() < 0; x.abs_()",
            "no gradients": "assert not m(x).requires_grad",
            "gradients": "torch.autograd.grad(m(x).sum(), m.weight)",
            "elsewhere": "x.to('meta') + 1",
            "setting": "torch.set_num_threads(1); x + 1",
            "numpy threads": "from xbench.backends import blas; assert blas.threads() == 2",
        },
    ),
    "megengine": (
        "-b megengine --input x=8x4",
        {
            "copy": "x + 0",
            "view": "x.transpose(1, 0)",
            "in place": "assert float(x.min()) < 0; x[...] = F.abs(x)",
            "random": "mge.random.normal(size=(8, 4))",
        },
    ),
    "jax": (
        "-b jax:label=jit,jax:compile=off:label=eager --input x=8x4 --input i=8:int64:0..3 "
        "-s 'w = dict(a=jnp.ones(4))'",
        {
            "traced": "assert all(isinstance(a, jax.core.Tracer) for a in (x, w['a'])); "
            "(x * w['a']).block_until_ready()",
            "masked": "x[x > 0]",
            "from the set-up": "assert w['a'].dtype == 'float32'; w['a'][i]",
            "from the code": "jit: jnp.ones(4)[i]",
            "transposed": "jit: x.T",
        },
    ),
}


@cache
def shared_outcome(framework):
    options, codes = SHARED_COMMANDS[framework]
    return timed(*codes.values(), options=f"{options} --no-check")


def cells(framework, name, words=""):
    """Each target's status for a code of a shared command, and whether its note has the words."""
    code = SHARED_COMMANDS[framework][1][name].removeprefix("jit: ")
    rows = [row for row in shared_outcome(framework).rows if row["code"] == code]
    return [(row["status"], words in row["note"]) if words else row["status"] for row in rows]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("'x +'", "syntax error"),
        ("x -s 'def'", "--setup"),
        ("x --input x", "NAME=SHAPE"),
        ("x --input x=4,4", "4096x256"),
        ("x --input 'x={n}'", "--let n="),
        ("x --input 'x={__import__(1)}'", "braces"),
        ("x --input x=4:int8:0..200", "-128..127"),
        ("x --input x=4:3..1", "rise"),
        ("x --input x=1.0", "x=[1.0]"),
        ("x --input x=[1,a]", "numbers in brackets"),
        ("x --input x=[0.5]:int64", "whole numbers"),
        ("x --input x=[300]:int8", "-128..127"),
        ("x --with -rfile", "not a requirement"),
        ("x --input x=4:floot32", "float32"),
        ("x --input x=4 --input x=8", "twice"),
        ("x --input if=4", "Python name"),
        ("x --let xp=1", "taken"),
        ("x --let status=1", "taken"),
        ("x --input x=4:int32 --dtype f16", "--dtype"),
        ("x -b onnxruntime", "xbench model"),
        ("x -b torch,openvino", "xbench model"),
        ("'jax: x' -b torch", "-b"),
        ("'toch: x'", "torch"),
        ("'jax: x' -b jax,torch", "no code is for torch"),
        ("x --fail-over 10%", "baseline"),
    ],
)
def test_bad_input_is_refused_before_a_framework_loads(arguments, cause, monkeypatch):
    monkeypatch.setattr("xbench.commands.execution.Execution.run", None)
    assert cause in refusal(f"expr {arguments}")


def test_rows_are_the_product_of_lets_and_dtypes():
    rows = listed("expr x --input 'x={2*n}x3' --let n=1K..4K:x4 --let how=up,0.5 --dtype f16,i8")
    assert {(row["n"], row["how"], row["dtype"]) for row in rows} == {
        (n, how, dtype)
        for n in ("1024", "4096")
        for how in ("up", "0.5")
        for dtype in ("float16", "int8")
    }


def test_the_code_sees_its_lets_as_python_values():
    lets = "--let n=2K --let shape=2x3 --let rate=0.5 --let mode=up --let keep=True"
    code = "assert (n, shape, rate, mode, keep, x.shape) == (2048, (2, 3), .5, 'up', True, (2, 3))"
    assert statuses(timed(code, options=f"-b numpy {lets} --input 'x={{shape}}'")) == ["ok"]


def test_columns_follow_the_targets_and_then_the_codes():
    outcome = timed("b: x + y", "x + 1", options="-b numpy,numpy:label=b --input x=4 -s 'b: y = 1'")
    assert [(row["target"], row["code"], row["status"]) for row in outcome.rows] == [
        ("numpy", "x + 1", "ok"),
        ("b", "x + y", "ok"),
        ("b", "x + 1", "ok"),
    ]


def test_inputs_follow_the_seed_and_fill_their_range():
    assert np.array_equal(*(Input("x", (9,), "float32").values(3) for _ in "12"))
    assert len({Input(x, (9,), "float32").values(n).tobytes() for x in "xy" for n in (0, 1)}) == 4
    assert set(Input("i", (999,), "int64", (-2, 2)).values(0)) == {-2, -1, 0, 1, 2}
    assert len(set(Input("i", (9999,), "int8").values(0))) == 256
    assert np.abs(Input("i", (99,), "int64").values(0)).max() > 2**60
    assert Input("x", (9999,), "float64").values(0).std() == pytest.approx(1, abs=0.05)
    assert Input("z", (9,), "complex64").values(0).imag.all()


@pytest.mark.parametrize(
    ("targets", "lacking"),
    [("numpy,torch,jax", ()), ("numpy,megengine", ("float64", "int64", "complex64"))],
)
def test_each_framework_gets_numpys_inputs_or_declines_the_dtype(targets, lacking):
    options = f"-b {targets} --input x=3x5 --dtype f32,f64,int8,int16,i64,bool,complex64"
    rows = timed("x", options=options).rows
    declined = {row["dtype"]: row["status"] for row in rows if row["status"] != "ok"}
    assert declined == dict.fromkeys(lacking, "unsupported")
    assert len(rows) == 7 * len(targets.split(","))


def test_results_must_agree_with_the_baselines():
    right = ["(x.sum(), [x * 2, 3])", "(float(x.sum()), (x + x, 3))"]
    wrong = [
        "(x.sum(), [x * 2.01, 3])",
        "(x.sum(), [x * 2, 4])",
        "(x.sum(), [2 * x[None], 3])",
        "x",
    ]
    outcome = timed(*right, *wrong, options="-b numpy --input x=64")
    assert (outcome.code, statuses(outcome)) == (1, ["ok"] * 2 + ["wrong"] * 4)
    assert outcome.column("time_ms")[2:] == [""] * 4
    assert noted(outcome, "first at [0]")[2] and noted(outcome, "(1, 64)")[4]
    unchecked = xbench(f"expr x 'x + 1' -b numpy --input x=64 --no-check {QUICK}")
    assert unchecked.code == 0 and "not checked" in unchecked.text


@pytest.mark.parametrize(
    ("ours", "theirs", "dtype", "agree"),
    [
        ([1.00001, np.nan, np.inf], [1, np.nan, np.inf], "float32", True),
        ([1.01], [1.0], "float32", False),
        ([1.01], [1.0], "bfloat16", True),
        ([1.00001], [1.0], "float64", False),
        ([np.nan], [1.0], "float16", False),
        ([1e30, 1.0, 2.0], [1e30, 1.0, 1.0], "float32", False),
        ([2**60 + 1], [2**60], "int64", False),
    ],
)
def test_only_the_dtypes_rounding_is_allowed(ours, theirs, dtype, agree):
    both = (Outputs([np.array(values)], [dtype], []) for values in (ours, theirs))
    assert (difference(*both) is None) == agree


def test_another_dtype_and_a_view_get_footnotes():
    outcome = timed("x.T.copy()", "x.T", "x.T.astype('f8')", options="-b numpy --input x=8x4")
    assert statuses(outcome) == ["ok"] * 3
    assert noted(outcome, "view") == [False, True, False]
    assert noted(outcome, "float64") == [False, False, True]
    assert not any(
        noted(timed("x.T", "x.swapaxes(0, 1)", options="-b numpy --input x=8x4"), "view")
    )


@pytest.mark.parametrize("framework", ["torch", "megengine"])
def test_a_view_is_told_from_a_copy(framework):
    assert cells(framework, "view", "view") == [("ok", True)]
    assert cells(framework, "copy", "view") == [("ok", False)]


def test_a_random_result_is_no_view_in_megengine():
    assert cells("megengine", "random", "view") == [("ok", False)]


def test_a_transpose_is_no_view_in_jax():
    assert cells("jax", "transposed", "view") == [("ok", False)]


def test_what_cannot_be_compared_is_timed_unchecked():
    codes = ["x + 1", "np.random.rand(64)", "np.empty(64, 'f')", "object()", "None"]
    outcome = timed(*codes, options="-b numpy --input x=64")
    assert (statuses(outcome), noted(outcome, UNCHECKED)) == (["ok"] * 5, [False] + [True] * 4)


@pytest.mark.parametrize("codes", [("x + b", "x", "x + c"), ("x", "x + b", "x + c")])
def test_a_code_that_leaves_out_a_tensor_of_the_set_up_is_wrong(codes):
    outcome = timed(*codes, options="-b numpy --input x=8 -s 'b = np.ones(8); c = 2 * b'")
    assert statuses(outcome) == ["ok", "wrong", "wrong"]


OWN_DRAWS = (
    "-b numpy:label=a,numpy:label=b -s 'a: w = np.random.randn(8)' -s 'b: w = np.random.rand(8)'"
)


def test_an_unused_tensor_that_differs_excuses_nothing():
    outcome = timed("a: x", "b: x + 1", options=f"--input x=8 {OWN_DRAWS}")
    assert statuses(outcome) == ["ok", "wrong"]


def test_results_are_compared_only_where_the_set_ups_drew_the_same():
    outcome = timed("w * 2", "a: w * 3", options=OWN_DRAWS)
    assert statuses(outcome) == ["ok", "wrong", "ok"]
    assert noted(outcome, UNCHECKED) == [False, False, True]


def test_code_that_returns_nothing_is_checked_by_the_input_that_it_changes():
    codes = ["np.sort(x)", "assert x[0] > x.min(); x.sort()", "x.partition(3)"]
    outcome = timed(*codes, options="-b numpy --input x=4K")
    assert statuses(outcome) == ["ok", "ok", "wrong"]
    assert noted(outcome, "put back")[:2] == [False, True]


@pytest.mark.parametrize("framework", ["torch", "megengine"])
def test_an_input_that_the_code_changes_is_put_back_before_each_run(framework):
    assert cells(framework, "in place", "put back") == [("ok", True)]


def test_a_name_that_the_code_rebinds_starts_afresh():
    outcome = timed("x = x + 1", "x + 1", "x += 1", options="-b numpy --input x=8")
    assert statuses(outcome) == ["ok"] * 3 and not any(noted(outcome, UNCHECKED))


def test_gradients_are_recorded_only_when_asked_for():
    assert cells("torch", "no gradients") == cells("torch", "gradients") == ["ok"]


def test_jax_jits_the_code_with_the_arrays_as_arguments():
    assert cells("jax", "traced") == ["ok", "failed"]
    assert cells("jax", "masked", "jax:compile=off") == [("unsupported", True), ("ok", False)]


def test_every_tensor_of_the_result_is_synced():
    Path("lazy.py").write_text(
        "from xbench.backends.numpy import NumpyBackend\n"
        "made = []\n"
        "def queued(x):\n"
        "    made.append(x + 1)\n"
        "    return made[-1]\n"
        "class Lazy(NumpyBackend):\n"
        "    def sync(self, result):\n"
        "        made[:] = [x for x in made if x is not result]\n"
    )
    results = ["queued(x)", "queued(x), queued(x)", "{'a': queued(x), 'b': [queued(x), 1]}"]
    codes = [f"assert not made; {result}" for result in results]
    assert statuses(timed(*codes, options="-b lazy.py --input x=8 --no-check")) == ["ok"] * 3


def test_a_block_of_runs_is_not_synced_just_once_on_a_lazy_framework():
    Path("lazy.py").write_text(
        "import time\n"
        "from xbench.backends.numpy import NumpyBackend\n"
        "class Lazy(NumpyBackend):\n"
        "    def sync(self, result):\n"
        "        if result.flags.writeable:\n"
        "            time.sleep(0.001)\n"
        "        result.flags.writeable = False\n"
    )
    [row] = timed("x + 1", options="-b lazy.py --input x=8 --sync block").rows
    assert float(row["time_ms"]) >= 1  # a sleep is never shorter


def test_a_fault_in_the_code_costs_one_cell():
    codes = ["x", "y = x\ny.nope()\ny", "os.abort()", "time.sleep(99)", "np.ones(2**45)", "exit()"]
    outcome = timed(*codes, options="-b numpy --input x=8 -s 'import os, time' --timeout 2s")
    assert statuses(outcome) == ["ok", "failed", "failed", "timeout", "failed", "failed"]
    assert noted(outcome, "y.nope()")[1] and noted(outcome, "emory")[4]


def test_a_missing_import_names_the_remedy():
    [note] = timed("1", options="-b numpy -s 'import no_such_package'").column("note")
    assert "--with no_such_package" in note and "python=" in note


def test_what_the_code_prints_stays_out_of_the_results():
    assert statuses(timed("print('a,b')")) == ["ok"]


def test_versus_and_the_gate_compose():
    command = f"expr 'time.sleep(n / 1000)' -s 'import time' --let n=1,8 -b numpy {QUICK}"
    outcome = xbench(f"{command} --versus n --fail-over 10% --fail-unclear --format csv")
    assert (outcome.code, outcome.column("verdict")[0]) == (3, "baseline")


def test_saved_code_is_shown_and_never_run():
    code = "open('ran', 'w').close(); x  # </code><b>|"
    command = f"expr {shlex.quote(code)} x --input 'x={{n}}' --let n=4,8 -b numpy {QUICK}"
    assert xbench(f"{command} --save a.json --plot a.svg").code == 0
    Path("ran").unlink()
    for reading in ("show a.json", "compare a.json a.json", "report a.json -o a.html"):
        assert xbench(reading).code == 0
    assert not Path("ran").exists() and "</code><b>" not in Path("a.html").read_text()
    assert [row["code"] for row in api.load("a.json")] == [code, "x"] * 2
    assert json.loads(Path("a.json").read_text())["command"][1] == code


def test_a_suite_may_not_hold_code():
    Path("s.toml").write_text('version = 1\n[[sweep]]\noperator = "expr"\ncode = "1"\n')
    assert "'code'" in refusal("run s.toml")
    Path("s.toml").write_text('version = 1\n[[sweep]]\noperator = "expr"\n')
    assert "'expr'" in refusal("run s.toml")


def test_from_python_and_on_a_backend_of_ones_own():
    rows = api.run(
        "expr",
        "x * k",
        input={"x": (2, 3)},
        let={"k": [2, 3]},
        backend=["numpy", shlex.split(FAULTY)[0]],
        threads=1,
        max_time="1ms",
    )
    assert [(row["k"], row["status"]) for row in rows] == [(2, "ok")] * 2 + [(3, "ok")] * 2


@pytest.mark.parametrize(
    ("right", "rival", "wrong", "inputs"),
    [
        ("x.mean()", "x[::-1].copy().mean()", "np.float32(0)", "x=1M"),
        ("np.linalg.inv(x) @ x", "np.eye(256, dtype='f')", "np.linalg.inv(x).T @ x", "x=256x256"),
        ("(x - x.mean()).sum()", "np.float32(0)", "x.sum()", "x=64K"),
        (
            "x.argsort(kind='stable')",
            "(-x).argsort(kind='stable')[::-1]",
            "(-x).argsort()",
            "x=64K",
        ),
    ],
)
def test_rounding_is_measured_and_not_guessed(right, rival, wrong, inputs):
    outcome = timed(right, rival, wrong, options=f"-b numpy --input {inputs}")
    assert statuses(outcome) == ["ok", "ok", "wrong"]


def test_a_result_that_hangs_on_rounding_does_not_pass_for_checked():
    outcome = timed(
        "(x * 1e9).astype(int)", "np.zeros(len(x), int)", options="-b numpy --input x=1K"
    )
    assert noted(outcome, UNCHECKED) == [False, True]


def test_rounding_is_measured_on_jax_which_has_its_inputs_compiled_in():
    outcome = timed("xp.linalg.inv(x) @ x", options="-b jax,numpy --input x=256x256")
    assert (statuses(outcome), noted(outcome, UNCHECKED)) == (["ok"] * 2, [False] * 2)


def test_results_without_a_finite_value_agree_with_nothing():
    options = "-b numpy --input x=8:1..2"
    assert (
        noted(timed("np.log(-x)", "np.sqrt(-x)", "x / 0", options=options), UNCHECKED) == [True] * 3
    )
    assert statuses(timed("x", "np.sqrt(-x)", options=options)) == ["ok", "wrong"]


def test_only_the_indices_of_tied_values_are_excused_and_only_on_request():
    def outputs(indices):
        return Outputs([np.array([3.0, 2, 0, 0]), np.array(indices)], ["float32", "int64"])

    baseline = outputs([5, 1, 2, 4])
    assert "first at [2]" in difference(outputs([5, 1, 7, 2]), baseline)
    assert difference(outputs([5, 1, 7, 2]), baseline, excuse_ties=True) is None
    assert "first at [0]" in difference(outputs([1, 5, 2, 4]), baseline, excuse_ties=True)


@pytest.mark.parametrize(
    ("given", "first", "last", "wrong"),
    [
        (
            "--input x=1K:0..50 --dtype int32,float16",
            "x.argsort(kind='stable')",
            "len(x) - 1 - x[::-1].argsort(kind='stable')",
            "(-x).argsort()",
        ),
        (
            "-s 'x = np.random.randint(0, 20, (64, 8))'",
            "x.argsort(0, 'stable')[:5]",
            "63 - x[::-1].argsort(0, 'stable')[:5]",
            "x.argsort(0)[-5:]",
        ),
        ("--input x=8x64:int8:0..9", "x.argmax(1)", "63 - x[:, ::-1].argmax(1)", "x.argmin(1)"),
        ("--input x=8x64:int8:0..9", "x.argmax()", "511 - x[::-1, ::-1].argmax()", "x.argmin()"),
    ],
)
def test_another_order_of_ties_is_unchecked_and_other_indices_are_wrong(given, first, last, wrong):
    outcome = timed(first, last, wrong, options=f"-b numpy {given}")
    rows = len(outcome.rows) // 3
    assert statuses(outcome) == ["ok", "ok", "wrong"] * rows
    assert noted(outcome, "tied") == noted(outcome, UNCHECKED) == [False, True, False] * rows


def test_integers_beside_tied_floats_do_not_pass_for_checked():
    outcome = timed("0 * x, i", "0 * x, i + 100", options="-b numpy --input x=8 --input i=8:int32")
    assert noted(outcome, UNCHECKED) == [False, True]


def test_an_iterator_is_drained_inside_the_timer():
    codes = [
        "numpy: [x + 1, x + 2]",
        "(x + n for n in (1, 2))",
        "{0: x + 1, 1: map(lambda n: x + n, [2])}",
    ]
    outcome = timed(*codes, options="-b numpy,jax,torch:compile=on --input x=8")
    assert (statuses(outcome), noted(outcome, UNCHECKED)) == (["ok"] * 7, [False] * 7)


def test_a_generators_time_is_that_of_its_work():
    [row] = timed("0, map(time.sleep, [0.004, 0.004])", options="-b numpy -s 'import time'").rows
    assert float(row["time_ms"]) >= 8  # a sleep is never shorter


def test_nested_values_that_the_code_changes_are_put_back():
    setup = "-s 'data = [3, 1, 2]; d = dict(a=[np.zeros(2)], b={1})'"
    codes = [
        "assert data[0] == 3; data.sort()",
        "assert not d['a'][0].any(); d['a'][0] += 1; d['b'].pop()",
    ]
    outcome = timed(*codes, options=f"-b numpy {setup} --no-check")
    assert (statuses(outcome), noted(outcome, "put back")) == (["ok"] * 2, [True] * 2)


def test_jax_keys_and_pytrees_are_waited_for_and_checked():
    setup = "-s 'pair = lambda *a: jax.tree_util.Partial(print, *a)'"
    codes = [f"pair(jax.random.split(jax.random.key({n})), x)" for n in (0, 0, 1)]
    assert statuses(timed(*codes, options=f"-b jax --input x=8 {setup}")) == ["ok", "ok", "wrong"]


def test_an_int64_input_leaves_a_jax_set_up_in_float32():
    assert cells("jax", "from the set-up", "float64") == [("ok", False)] * 2
    assert cells("jax", "from the code", "float64") == [("ok", True)]


def test_literal_inputs_and_float_lets_keep_their_values():
    code = "assert w.tolist() == [[0.5, k]] and i.tolist() == [2, 0] and i.dtype == 'int64'"
    options = "-b numpy --input w=[[0.5,{k}]] --input i=[2,0]:int64 --let k=-0.5 --save a.json"
    assert statuses(timed(code, options=options)) == ["ok"]
    assert api.load("a.json")[0]["k"] == -0.5


def test_a_result_on_another_device_gets_no_time():
    assert cells("torch", "elsewhere", "meta") == [("unsupported", True)]


def test_a_set_up_makes_its_tensors_on_the_targets_device():
    Path("card.py").write_text(  # torch's meta device stands in for a card
        "import torch\n"
        "from xbench.backends.torch import TorchBackend\n"
        "class Card(TorchBackend):\n"
        "    def __init__(self, settings):\n"
        "        super().__init__(settings)\n"
        "        self.device, self.on_cuda = torch.device('meta'), False\n"
        "    def gpu_name(self): return 'card'\n"
        "    def sync(self, result): pass\n"
        "    def device_of(self, x): return 'cuda:0' if x.is_meta else 'cpu'\n"
    )
    setup = "-s 'm = nn.Linear(4, 4); x = torch.randn(2, 4)'"
    codes = ["y = m(x); assert y.is_meta; y", "torch.ones(4)"]
    outcome = timed(*codes, options=f"-b card.py:device=cuda {setup} --no-check")
    assert (statuses(outcome), noted(outcome, "on the CPU")) == (["ok"] * 2, [False, True])


def test_a_setting_that_the_code_changes_is_told():
    assert cells("torch", "setting", "threads to 1") == [("ok", True)]
    assert cells("torch", "copy", "threads to") == [("ok", False)]


def test_numpy_has_the_headings_threads_on_any_backend():
    assert cells("torch", "numpy threads") == ["ok"]


def test_autocast_computes_in_its_dtype_and_passes_the_check():
    outcome = timed("x @ x", options="-b numpy,torch:autocast=bfloat16 --input x=32x32")
    assert (statuses(outcome), noted(outcome, "gives bfloat16")) == (["ok"] * 2, [False, True])
