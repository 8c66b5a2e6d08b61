"""Checks of the files that a command writes. None may replace a file that it reads."""

import os
from pathlib import Path

from xbench.commands import keeping
from xbench.errors import UsageError
from xbench.importers.sources import path_of
from xbench.plan.options import Options
from xbench.plan.request import Expressions, Models, OutputFiles, Request, Sources
from xbench.plan.targets import Target
from xbench.results import destinations
from xbench.results.document import FORMAT

SNIFFED_BYTES = 1 << 16


def check(request: Request, options: Options, targets: list[Target]) -> None:
    """Call this before any of the user's code is run."""
    outputs, subject = request.outputs, request.subject
    _check_profile(request, options)
    if outputs.resume and outputs.save is None:
        raise UsageError("--resume needs --save FILE, the file to go on with")
    if outputs.save:
        destinations.check_distinct(outputs.save, "--save", [outputs.plot], "also the plot")
    names = subject.names if isinstance(subject, Sources | Models) else []
    read = [*map(path_of, names), *(target.backend for target in targets if target.is_file)]
    read = list(filter(os.path.isfile, read))
    refuse_to_replace(outputs, read + [target.python for target in targets if target.python])
    if outputs.save is not None:
        destinations.check_writable(
            outputs.save, "--save", may_exist=outputs.force or outputs.resume
        )
    keeping.refuse_if_in_use(outputs)
    if outputs.keep or any(os.path.exists(path) for _, path in _written(outputs)):
        _refuse_indirect_inputs(request, read)


def _refuse_indirect_inputs(request: Request, read: list[str]) -> None:
    """An ONNX file's external weights, and whatever the user's code may open."""
    outputs, subject = request.outputs, request.subject
    for path in read:
        if path.lower().endswith(".onnx"):
            from xbench.importers.onnx.file import external_files  # onnx is slow to import

            refuse_to_replace(outputs, external_files(path, path))
    codes = [Path(path).read_text(errors="replace") for path in read if path.endswith(".py")]
    if isinstance(subject, Expressions):
        codes += [*subject.codes, *subject.setups]
    if codes:
        _refuse_what_code_may_read(outputs, codes)


def _check_profile(request: Request, options: Options) -> None:
    if not options.profile and request.outputs.keep is None:
        return
    option = "--profile" if options.profile else "--keep"
    if not isinstance(request.subject, Models | Expressions):
        raise UsageError(
            f"{option} is for `xbench model` and `xbench expr`. For the kernel behind an "
            "operator's time, use --explain"
        )
    if request.bisect:
        raise UsageError(f"--bisect takes no {option}; add that to a run of the releases it finds")


def refuse_to_replace(outputs: OutputFiles, read: list[str]) -> None:
    keeping.check(outputs, read)
    for option, path in _written(outputs):
        destinations.check_distinct(path, option, read, "also an input of this run")


def _written(outputs: OutputFiles) -> list[tuple[str, str]]:
    paths = {"--save": outputs.save, "--plot": outputs.plot}
    return [(option, path) for option, path in paths.items() if path is not None]


def _refuse_what_code_may_read(outputs: OutputFiles, codes: list[str]) -> None:
    """Only running it would tell what code reads. So a file that it names is spared, and so is
    any that does not look like an output.
    """
    for option, path in _written(outputs):
        if not os.path.exists(path) or _holds_results(path):
            continue
        is_named = any(os.path.basename(path) in code for code in codes)
        if is_named or (option == "--save" and not path.lower().endswith(".json")):
            raise UsageError(
                f"{option} {path}: that may be an input of this run's code. Choose another name, "
                "or delete it first"
            )


def _holds_results(path: str) -> bool:
    """An empty file counts too, as mktemp makes one."""
    with open(path, "rb") as file:
        start = file.read(SNIFFED_BYTES).replace(b"\0", b"")  # so that UTF-16 reads as ASCII
    return not os.path.getsize(path) or f'"{FORMAT}"'.encode() in start
