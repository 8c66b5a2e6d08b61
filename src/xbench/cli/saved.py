"""The commands that read saved results. They need no framework."""

import os
from functools import partial

import click

from xbench.analysis.compare import compare
from xbench.analysis.join import read_joined
from xbench.cli import gate, output
from xbench.cli.console import say
from xbench.cli.help import Command, SectionedOption
from xbench.errors import UsageError
from xbench.report.changes import comparison_report, conclusions
from xbench.report.records import change_records
from xbench.results import destinations, files

JOINING = (
    "Files from one sweep join by rows. Files from different machines, or that hold the same "
    "cases, stand side by side: each target against itself in the first file."
)
PATHS = click.Argument(["paths"], metavar="FILE...", nargs=-1, required=True, type=click.Path())
PAGE = SectionedOption(
    ["-o", "--output", "page"],
    metavar="FILE",
    default="report.html",
    show_default=True,
    help="The page to write.",
    section="Output",
)


def command(name: str) -> click.Command:
    return {"show": _show, "report": _report, "compare": _compare}[name]


@click.command(
    "show",
    cls=Command,
    params=[PATHS, output.format_option(), output.totals_option(), output.plot_option()],
    help=f"Print saved results in any format. {JOINING}",
    examples=("show results.json --format markdown", "show intel.json amd.json"),
)
def _show(paths: tuple[str, ...], form: str, totals: bool, plot: str | None) -> None:
    output.check_plot(plot)
    if plot:
        destinations.check_distinct(plot, "--plot", paths, "one of the results files")
    document = read_joined(paths)
    if totals:
        output.check_totals(form, has_layers=bool(document.layers))
    output.write_plot(document, plot)
    if form not in output.WITH_REMARKS and not document.complete:
        say("These results are from an unfinished run.")
    output.print_document(document, form, totals)


@click.command(
    "report",
    cls=Command,
    params=[PATHS, PAGE],
    help=f"Write saved results as one HTML page that works offline. {JOINING}",
    examples=("report results.json -o page.html", "report intel.json amd.json -o cpus.html"),
)
def _report(paths: tuple[str, ...], page: str) -> None:
    from xbench.report.page import page as render  # matplotlib is slow to import

    destinations.check_writable(page, "--output", may_exist=True)
    document = read_joined(paths)
    destinations.check_distinct(page, "--output", paths, "one of the results files")
    if os.path.exists(page) and not page.lower().endswith((".html", ".htm")):
        raise UsageError(f"--output {page}: it exists, and is no .html file; choose another name")
    destinations.write_whole(page, render(document).encode(errors="backslashreplace"))
    say(f"Wrote {page}")


@click.command(
    "compare",
    cls=Command,
    params=[
        *(click.Argument([which], type=click.Path()) for which in ("old", "new")),
        *gate.options(than="it was"),
        output.format_option(("table", "csv", "json", "markdown")),
    ],
    examples=("compare old.json new.json", "compare old.json new.json --fail-over 10%"),
)
def _compare(old: str, new: str, fail_over: str | None, fail_unclear: bool, form: str) -> int:
    threshold = gate.threshold(fail_over, fail_unclear)
    comparison = compare(files.read(old), files.read(new), threshold)
    report = partial(comparison_report, comparison, (old, new))
    output.print_any(form, lambda: change_records(comparison), report)
    if form not in output.WITH_REMARKS:
        for text in [*(f"Differs: {x}" for x in comparison.differences), *conclusions(comparison)]:
            say(text)
    if comparison.gate and not comparison.gate.cells:
        raise UsageError(
            f"--fail-over checked nothing, as no cell has comparable times in {old} and {new}"
        )
    return gate.REGRESSION if comparison.gate and comparison.gate.fails(fail_unclear) else 0
