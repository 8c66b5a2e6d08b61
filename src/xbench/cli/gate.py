"""--fail-over and --fail-unclear, which `compare` and the timing commands share."""

from xbench.cli.help import SectionedOption
from xbench.errors import UsageError
from xbench.plan.options import naming, percentage

REGRESSION = 3


def options(than: str) -> list[SectionedOption]:
    return [
        SectionedOption(
            ["--fail-over"],
            metavar="PERCENT",
            help=f"Exit 3 if a cell is surely slower than {than} by more than this, or stopped "
            "working.",
            section="Verdict",
        ),
        SectionedOption(
            ["--fail-unclear"],
            is_flag=True,
            help="Also exit 3 if a cell's interval is too wide to rule that out.",
            section="Verdict",
        ),
    ]


def threshold(fail_over: str | None, fail_unclear: bool) -> float | None:
    if fail_unclear and fail_over is None:
        raise UsageError("--fail-unclear needs the slowdown to rule out, as in --fail-over 10%")
    with naming("--fail-over", fail_over):
        return None if fail_over is None else percentage(fail_over)
