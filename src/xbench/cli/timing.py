"""What the timing commands do: parse a request, run it, print it, and choose the exit code."""

import signal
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
from xbench.plan.request import OutputFiles, parse_request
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


def command(name: str) -> click.Command:
    return declared(name, partial(_time, name))


def _time(
    name: str,
    *,
    form: str,
    save: str | None,
    force: bool,
    resume: bool,
    plot: str | None,
    keep: str | None,
    list_only: bool,
    bisect: bool,
    fail_over: str | None,
    fail_unclear: bool,
    arguments: tuple[str, ...] = (),
    totals: bool = False,
    **flags: Any,
) -> int:
    given = {
        key.removesuffix("_"): value if isinstance(value, tuple) else [str(value)]
        for key, value in flags.items()
        if value not in (None, False)
    }
    request = parse_request(
        name,
        arguments,
        given,
        command=_rerun_command(click.get_current_context().obj or []),
        outputs=OutputFiles(save, force, resume, plot, keep),
        bisect=bisect,
        fail_over=gate.threshold(fail_over, fail_unclear),
    )
    output.check_plot(plot)
    terminal = Terminal()

    def on_plan(job: Job) -> None:
        if totals:
            output.check_totals(form, has_layers=bool(job.plan.layers))
        if list_only or form not in output.WITH_REMARKS:
            for reason in job.plan.skipped[:MOST_SKIPPED]:
                say(f"Skipped: {reason}")

    def show(document: Document) -> None:
        terminal.clear()
        output.print_document(document, form, totals)

    def show_unfinished(document: Document) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not cut the rows
        show(document)

    if list_only:
        job = dry_run(request, terminal)
        on_plan(job)
        _list_cases(job, form)
        return 0
    try:
        document = run(request, terminal, on_plan, show_unfinished)
    except KeyboardInterrupt:
        terminal.notice("Interrupted.")
        return INTERRUPTED
    finally:
        terminal.clear()
    verdict = None if request.fail_over is None else against_baseline(document, request.fail_over)
    if verdict and verdict.cells:
        document.conclusion += gate_lines(verdict)
    if form not in output.WITH_REMARKS:
        for note in document.notes:
            say(note)
    try:
        show(document)
    finally:
        output.write_plot(document, plot)
    if verdict and verdict.fails(fail_unclear):
        return gate.REGRESSION
    if verdict and not verdict.cells:
        raise XbenchError("no cell has a ratio to its baseline, so --fail-over checked nothing")
    return _exit_code(document)


def _list_cases(job: Job, form: str) -> None:
    results = [bare_result(n, row) for n, group in job.groups().items() for row in group]
    layers = layers_of(job.plan)
    if job.gpu_plan and job.gpu_plan.groups != job.plan.groups:
        say(CPU_DEFAULTS)
    for listing in job.plan.listings:
        for sentence in coverage.sentences(listing, layers):
            say(sentence)
    listed = "table" if form == "benchstat" else form
    output.print_any(
        listed, lambda: case_records(results, layers), partial(listing_report, results)
    )


def _exit_code(document: Document) -> int:
    statuses = {cell.status for _, cell in document.cells()}
    if statuses == {"unsupported"}:
        say("Nothing could be timed.")
        return 1
    if not statuses:
        say("This shard has no cases.")
    return 0 if statuses <= {"ok", "unsupported"} else 1


def _rerun_command(words: list[str]) -> list[str]:
    """Without what concerns only this run's files, so that anyone can paste it."""
    return setups.without_options(words, ("--save", "--plot", "--keep"), ("--force", "--resume"))
