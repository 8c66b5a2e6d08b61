"""The options and the help of the commands that time: each operator, `expr`, `model` and `run`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem

from xbench.cli import gate, output
from xbench.cli.help import Command, SectionedOption
from xbench.importers.sources import BUILT_IN
from xbench.ops import OPERATORS, operator
from xbench.ops.case import PASS, Param, flag
from xbench.ops.dtypes import EVERY_DTYPE
from xbench.plan.options import OPTIONS
from xbench.plan.sweeps import every_param, params_of
from xbench.plan.targets import DEFAULT_BACKENDS

SWEEPS = (
    "Each option under Cases takes a list, and the rows are their cross product: 7,17,27 or "
    "3..31:2 or 16..256:x2. A size is 7 or 51x5, and 64K is 65536."
)
RUN = (
    "SOURCE is a built-in suite or network (see `xbench list`), a suite file, a layer list in CSV, "
    "oneDNN descriptors, a model as for `xbench model`, or - for standard input. Options override "
    "what it says. Several lists or models are timed in turn, and their totals compared."
)
EXPR = (
    "Each CODE is Python, and its result is its last expression. It sees the inputs, the --let "
    "names, np, device, dtype, the framework's usual names (torch and F, jax and jnp, mge and F), "
    "and xp for its array module. A prefix such as 'torch:' confines a code or a set-up to the "
    "targets of that backend or label. Without -b, the targets are the prefixes' backends, or "
    "else torch."
)
MODEL = (
    "MODEL is hf:OWNER/NAME[@REVISION] on the Hugging Face hub, hf:OWNER/NAME/PATH.onnx, a folder "
    "that holds such a model, an ONNX file, or a .py file whose build() returns a torch module or "
    "a function, and its inputs; model.py:NAME calls another function. A torch model is exported "
    "for the ONNX runtimes. Without -b, the targets are torch,onnxruntime, or for ONNX files "
    "onnxruntime,openvino."
)


def declared(name: str) -> click.Command:
    """The command, without its callback."""
    if name in OPERATORS:
        command = _operator_command(name)
    else:
        command = {"expr": _expr_command, "model": _model_command, "run": _run_command}[name]()
    runs_code = name in ("expr", "model")
    shared = _shared_options(default_backends=None if runs_code else DEFAULT_BACKENDS)
    for option in [*shared, *gate.options(than="the baseline"), *_output_options()]:
        # The other commands take these two only to refuse them with the remedy.
        option.hidden = option.name in ("profile_", "keep") and not runs_code
        command.params.append(option)
    return command


def _operator_command(name: str) -> Command:
    params = params_of(name)
    options: list[click.Parameter] = [_case_option(param) for param in params.values()]
    if PASS.name not in params:
        forward = "Only forward exists here.  [default: forward]"
        options.append(_list_option(PASS.name, "LIST", forward))
    _, _, summary = OPERATORS[name]
    examples = tuple(f"{name} {example}" for example in operator(name).examples)
    return Command(name, params=options, help=f"{summary}\n\n{SWEEPS}", examples=examples)


def _run_command() -> Command:
    options = [
        _arguments("SOURCE...", shell_complete=_complete_source),
        _list_option("tag", "LIST", "Only the suite's sweeps that have such a tag."),
        _list_option("dim", "NAME=N", "The size of an ONNX input's free axis."),
        *(_case_option(param, overriding=True) for param in every_param().values()),
        output.totals_option(),
    ]
    examples = ("run large-kernel --batch 1 -b torch", "run layers.csv --batch 8")
    return Command("run", params=options, help=RUN, examples=examples)


def _expr_command() -> Command:
    inputs = (
        "A seeded tensor, such as x=4096x256, x={n}x256 or i=4K:int64:0..999, or values: w=[1,2]."
    )
    dtypes = f"Of the inputs that name none. Any of {', '.join(EVERY_DTYPE)}.  [default: float32]"
    options = [
        _arguments("CODE..."),
        _list_option("input", "NAME=SHAPE[:DTYPE][:LOW..HIGH]", inputs),
        _list_option("let", "NAME=VALUES", "An axis to sweep, such as n=1K..64K:x4."),
        _list_option("setup", "CODE", "Runs before the timer. May be repeated."),
        _list_option("dtype", "LIST", dtypes),
        _no_check_option(),
    ]
    examples = (
        "expr 'xp.sort(x)' --input x=512x256 -b numpy,jax",
        "expr 'x**3' 'x*x*x' --input x={n} --let n=1K..1M:x32",
    )
    return Command("expr", params=options, help=EXPR, examples=examples)


def _model_command() -> Command:
    dim = "The size of a free axis, such as sequence=128. x:1 is axis 1 of the argument x."
    inputs = "The values of an ONNX input, such as input_ids=1x128:0..999 or speed=[1.0]."
    let = "A keyword argument for build() to sweep, such as kernel=3,7,11."
    dtype = (
        "Cast the weights and inputs to float32, float16, bfloat16 or float64, or quantise: int8."
    )
    backward = "backward is a forward and a backward pass in train mode.  [default: forward]"
    options = [
        _arguments("MODEL...", type=click.Path(readable=False)),  # so that a shell completes files
        _list_option("batch", "LIST", "The inputs' first axis.  [default: the model's]"),
        _list_option("dim", "NAME=LIST", dim),
        _list_option("let", "NAME=VALUES", let),
        _list_option("input", "NAME=SHAPE[:DTYPE][:LOW..HIGH]", inputs),
        _list_option("dtype", "LIST", dtype),
        _list_option("pass", "LIST", backward),
        _no_check_option(),
    ]
    examples = (
        "model unet.py -b torch,torch:compile=on,onnxruntime,openvino --batch 1,8",
        "model hf:microsoft/resnet-50 -b onnxruntime,openvino --dtype float32,int8",
        "model float.onnx int8.onnx -b onnxruntime",
    )
    return Command("model", params=options, help=MODEL, examples=examples)


def _arguments(metavar: str, **settings: Any) -> click.Parameter:
    return click.Argument(["arguments"], nargs=-1, required=True, metavar=metavar, **settings)


def _no_check_option() -> SectionedOption:
    text = "Time results that differ from the baseline's too."
    return SectionedOption(["--no-check", "no_check_"], is_flag=True, help=text, section="Cases")


def _complete_source(ctx: click.Context, param: click.Parameter, typed: str) -> list[Any]:
    suites = [name for name in BUILT_IN if name.startswith(typed)]
    return suites or [CompletionItem(typed, type="file")]


def _list_option(
    name: str, metavar: str, text: str, section: str = "Cases", **settings: Any
) -> SectionedOption:
    names = [flag(name), f"{name}_", *{"backend": ["-b"], "setup": ["-s"]}.get(name, [])]
    return SectionedOption(
        names, multiple=True, metavar=metavar, help=text, section=section, **settings
    )


def _case_option(param: Param, overriding: bool = False) -> SectionedOption:
    text = param.help
    if overriding:
        users = [name for name in OPERATORS if param.name in params_of(name)]
        text = f"For {', '.join(users)}."
    else:
        if param.kind in ("word", "dtype"):
            text += f" Any of {', '.join(param.words)}."
        cuda = f"; {param.cuda_default} on CUDA" if param.cuda_default else ""
        text += f"  [default: {param.default}{cuda}]" if param.default else ""

    def complete(ctx: click.Context, option: click.Parameter, typed: str) -> list[str]:
        return [word for word in param.words if word.startswith(typed)]

    bare = {"is_flag": False, "flag_value": "on"} if param.kind == "switch" else {}
    metavar = "[LIST]" if bare else "LIST"
    return _list_option(param.name, metavar, text, "Cases", shell_complete=complete, **bare)


def _shared_options(default_backends: str | None) -> Iterable[SectionedOption]:
    for name, option in OPTIONS.items():
        names = [flag(name), f"{name}_"]
        default = default_backends if name == "backend" else option.default
        text = option.help + (f"  [default: {default}]" if default else "")
        if option.metavar is None:
            yield SectionedOption(names, is_flag=True, help=option.help, section=option.section)
        elif option.is_list:
            yield _list_option(name, option.metavar, text, option.section)
        else:
            yield SectionedOption(names, metavar=option.metavar, help=text, section=option.section)
    text = "A package to add on top of each target's interpreter. May be repeated."
    yield _list_option("with", "REQUIREMENT", text, "Targets")


def _output_options() -> list[SectionedOption]:
    option = partial(SectionedOption, section="Output")
    return [
        output.format_option(),
        option(["--save"], metavar="FILE", help="Save the results as JSON, as they come."),
        option(["--keep"], metavar="DIR", help="Keep the graphs, and the profilers' traces."),
        option(["--force"], is_flag=True, help="Let --save and --keep replace existing files."),
        option(["--resume"], is_flag=True, help="Time only what the --save file lacks."),
        output.plot_option(),
        SectionedOption(
            ["--bisect"],
            is_flag=True,
            help="With -b NAME==OLD,NAME==NEW: find the release that changed the time.",
            section="Targets",
        ),
        option(["--dry-run"], is_flag=True, help="List the cases, and time nothing."),
    ]
