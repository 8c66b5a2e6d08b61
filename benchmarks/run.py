"""Measure xbench against its targets and its peers, and print a Markdown table.

Run nothing else meanwhile. With no PART it runs them all, which takes most of an hour.
"""

import json
import subprocess
from functools import partial

import click
import speed
from agreement import agreement
from cases import XBENCH
from regressions import regressions
from same_code import real_difference, same_code
from with_pyperf import with_pyperf

PARTS = {
    "quiet": partial(same_code, False),
    "busy": partial(same_code, True),
    "pyperf": with_pyperf,
    "difference": real_difference,
    "agreement": agreement,
    "one-case": speed.one_case,
    "main-job": speed.main_job,
    "help": speed.help_text,
    "scaling": speed.scaling,
    "compare": regressions,
}


@click.command(help=__doc__)
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--raw", "raw_file", type=click.File("w"), help="Also write every reading, as JSON.")
def main(parts, raw_file):
    subprocess.run([XBENCH, "env", "install", "megengine"], check=True)
    subprocess.run([XBENCH, "doctor"], check=True)
    print("\n| At default settings | Target | Measured | Met |\n|---|---|---|---|")
    raw = {}
    try:
        for name in parts or PARTS:
            for row in PARTS[name](raw):
                met = "" if row.met is None else "yes" if row.met else "**no**"
                print(f"| {row.what} | {row.target} | {row.measured} | {met} |", flush=True)
    finally:
        if raw_file:
            json.dump(raw, raw_file)


if __name__ == "__main__":
    main()
