"""Results on standard output, and in picture files."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial

import click
from rich.console import Console

from xbench.cli.console import say
from xbench.cli.help import SectionedOption
from xbench.errors import UsageError
from xbench.report import coverage, flat, precision, terminal
from xbench.report.markdown import markdown
from xbench.report.records import Record, main_records, missing_profiles, total_records
from xbench.report.tables import build_report
from xbench.report.text_table import Report
from xbench.results import destinations, files
from xbench.results.document import Document

FORMATS = ("table", "csv", "json", "markdown", "benchstat")
WITH_REMARKS = ("table", "markdown")  # for the other formats, remarks go to standard error
IN_ASCII = str.maketrans({"·": "|", "×": "x", "±": "~"})
WIDTH_PER_EXTRA_COLUMN = 45


def format_option(formats: tuple[str, ...] = FORMATS) -> SectionedOption:
    return SectionedOption(
        ["--format", "form"],
        type=click.Choice(formats, case_sensitive=False),
        default="table",
        show_default=True,
        metavar="NAME",
        help=f"One of {', '.join(formats)}.",
        section="Output",
    )


def plot_option() -> SectionedOption:
    return SectionedOption(
        ["--plot"], metavar="FILE", help="Also draw a .png or .svg.", section="Output"
    )


def totals_option() -> SectionedOption:
    return SectionedOption(
        ["--totals"],
        is_flag=True,
        help="Print a list's totals in place of its layers, in any format but benchstat.",
        section="Output",
    )


def check_totals(form: str, has_layers: bool) -> None:
    if not has_layers:
        raise UsageError("--totals needs a layer list or a model: other cases have no total")
    if form == "benchstat":
        raise UsageError("--totals has no benchstat format, as a total has no samples; use csv")


def check_plot(path: str | None) -> None:
    if path is None:
        return
    if not path.lower().endswith((".png", ".svg")):
        raise UsageError(f"--plot {path}: the name must end in .png or .svg")
    destinations.check_writable(path, "--plot", may_exist=True)


def write_plot(document: Document, path: str | None) -> None:
    if path and document.cases:
        from xbench.report.plots import picture  # matplotlib is slow to import

        destinations.write_whole(path, picture(document, path[-3:].lower()))


def print_document(document: Document, form: str, totals: bool = False) -> None:
    if form not in WITH_REMARKS:
        caveats = [
            *document.notes,
            *coverage.of_document(document),
            *precision.sentence(document, only_warning=True),
            *missing_profiles(document),
            *document.conclusion,
        ]
        for text in caveats:
            say(text)
    if form == "json" and not totals:
        _write(files.encode(document).decode())
    elif form == "benchstat":
        _write(flat.as_benchstat(document))
    else:
        compared = max(map(len, document.groups().values()), default=1)
        columns = compared if document.method.versus else len(document.targets)
        if document.layers:
            columns += 2  # for their names and shapes
        records = partial(total_records if totals else main_records, document)
        print_any(form, records, partial(build_report, document, totals), columns)


def print_any(
    form: str,
    records: Callable[[], list[Record]],
    report: Callable[[], Report],
    columns: int = 2,
) -> None:
    if form == "csv":
        _write(flat.as_csv(records()))
    elif form == "json":
        _write(files.to_json(records()).decode() + "\n")
    elif form == "markdown":
        _write(markdown(report()))
    else:
        print_report(report(), _width(columns))


def print_report(report: Report, width: int | None = None) -> None:
    console = Console(highlight=False, soft_wrap=True, no_color=bool(os.environ.get("NO_COLOR")))
    is_utf = console.encoding.startswith("utf") and not _asks_for_ascii()
    for line in terminal.lines(report, width or _width(2)):
        line.plain = line.plain if is_utf else line.plain.translate(IN_ASCII)
        if console.is_terminal and not console.no_color:
            console.print(line)
        else:
            print(line.plain)


def _asks_for_ascii() -> bool:
    """Python writes UTF-8 even under LANG=C, where the terminal may not show it."""
    return (os.environ.get("LC_ALL") or os.environ.get("LANG")) in ("C", "POSIX")


def _width(columns: int) -> int:
    """In a pipe there is no edge, so a table of many columns is kept whole."""
    roomy = 80 + WIDTH_PER_EXTRA_COLUMN * max(0, columns - 2)
    return max(20, shutil.get_terminal_size((roomy, 24)).columns)


def _write(text: str) -> None:
    """Programs read these formats as UTF-8, whatever the locale."""
    sys.stdout.flush()
    data = memoryview(text.encode(errors="backslashreplace"))
    while data:  # under PYTHONUNBUFFERED, a write may take only a part
        data = data[sys.stdout.buffer.write(data) :]
