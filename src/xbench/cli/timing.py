"""What the timing commands do: parse a request, run it, print it, and choose the exit code."""

import signal
import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import click

from xbench.analysis import setups
from xbench.analysis.gate import against_baseline
from xbench.cli import INTERRUPTED, gate, output
from xbench.cli.console import Terminal, say
from xbench.cli.timing_options import declared
from xbench.commands.heading import layers_of
from xbench.commands.job import Job
from xbench.commands.run import dry_run, run
from xbench.errors import XbenchError
from xbench.measure.kinds import bare_result
from xbench.plan.request import OutputFiles, Request, parse_request
from xbench.report import coverage
from xbench.report.changes import gate_lines
from xbench.report.records import case_records
from xbench.report.remarks import MOST_SKIPPED
from xbench.report.tables import listing_report
from xbench.results.document import Document

CPU_DEFAULTS = (
    "These cases have a CPU's defaults. If every target can use the GPU, the run takes CUDA's: "
    "list those with --device cuda."
)


@dataclass(frozen=True)
class _Flags:
    """What click has parsed, beside the options that say what is timed and how."""

    form: str
    save: str | None
    force: bool
    resume: bool
    plot: str | None
    keep: str | None
    dry_run: bool
    bisect: bool
    fail_over: str | None
    fail_unclear: bool
    arguments: tuple[str, ...] = ()
    totals: bool = False


def command(name: str) -> click.Command:
    declaration = declared(name)
    declaration.callback = partial(_invoke, name)
    return declaration


def _invoke(name: str, **values: Any) -> int:
    """An option whose name ends in _ goes to the request as text, to be parsed there."""
    flags = _Flags(**{key: value for key, value in values.items() if not key.endswith("_")})
    given = {
        key.removesuffix("_"): value if isinstance(value, tuple) else [str(value)]
        for key, value in values.items()
        if key.endswith("_") and value not in (None, False)
    }
    request = replace(
        parse_request(name, flags.arguments, given),
        command=_rerun_command(),
        outputs=OutputFiles(flags.save, flags.force, flags.resume, flags.plot, flags.keep),
        bisect=flags.bisect,
        fail_over=gate.threshold(flags.fail_over, flags.fail_unclear),
    )
    output.check_plot(flags.plot)
    if flags.dry_run:
        _list_cases(dry_run(request, Terminal()), flags)
        return 0
    return _time(request, flags)


def _time(request: Request, flags: _Flags) -> int:
    terminal = Terminal()

    def show_unfinished(document: Document) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not cut the rows
        terminal.clear()
        output.print_document(document, flags.form, flags.totals)

    try:
        document = run(request, terminal, partial(_on_plan, flags=flags), show_unfinished)
    except KeyboardInterrupt:
        terminal.notice("Interrupted.")
        return INTERRUPTED
    finally:
        terminal.clear()
    if request.fail_over is None:
        _show(document, flags)
        return _exit_code(document)
    verdict = against_baseline(document, request.fail_over)
    if verdict.cells:
        document.conclusion += gate_lines(verdict)
    _show(document, flags)
    if not verdict.cells:
        raise XbenchError("no cell has a ratio to its baseline, so --fail-over checked nothing")
    return gate.REGRESSION if verdict.fails(flags.fail_unclear) else _exit_code(document)


def _on_plan(job: Job, flags: _Flags) -> None:
    if flags.totals:
        output.check_totals(flags.form, has_layers=bool(job.plan.layers))
    if flags.dry_run or flags.form not in output.WITH_REMARKS:
        for reason in job.plan.skipped[:MOST_SKIPPED]:
            say(f"Skipped: {reason}")


def _show(document: Document, flags: _Flags) -> None:
    try:
        output.print_document(document, flags.form, flags.totals)
    finally:  # a closed pipe must not cost the plot
        output.write_plot(document, flags.plot)


def _list_cases(job: Job, flags: _Flags) -> None:
    _on_plan(job, flags)
    results = [bare_result(n, row) for n, group in job.groups().items() for row in group]
    layers = layers_of(job.plan)
    if job.gpu_plan and job.gpu_plan.groups != job.plan.groups:
        say(CPU_DEFAULTS)
    for listing in job.plan.listings:
        for sentence in coverage.sentences(listing, layers):
            say(sentence)
    form = "table" if flags.form == "benchstat" else flags.form
    output.print_any(form, partial(case_records, results, layers), partial(listing_report, results))


def _exit_code(document: Document) -> int:
    statuses = {cell.status for _, cell in document.cells()}
    if statuses == {"unsupported"}:
        say("Nothing could be timed.")
        return 1
    if not statuses:
        say("This shard has no cases.")
    return 0 if statuses <= {"ok", "unsupported"} else 1


def _rerun_command() -> list[str]:
    """Without what concerns only this run's files, so that anyone can paste it."""
    # Bytes that are not UTF-8 can be opened as paths, but not saved as JSON.
    words = [
        word.encode(errors="surrogateescape").decode(errors="replace") for word in sys.argv[1:]
    ]
    return setups.without_options(words, ("--save", "--plot", "--keep"), ("--force", "--resume"))
