"""Measure xbench against its targets and its peers, and print a Markdown table.

Run nothing else meanwhile. With no PART it runs them all, which takes about an hour.
"""

import json
import subprocess
from functools import partial

import click
import speed
from cases import XBENCH
from models import models
from pieces import pieces
from regressions import regressions
from repeats import repeats, spinning
from same_code import real_difference, same_code
from same_machine import same_machine

PARTS = {
    "main": partial(repeats, "main", False),
    "mixed": partial(repeats, "mixed", False),
    "main-bursty": partial(repeats, "main", True),
    "mixed-bursty": partial(repeats, "mixed", True),
    "spinning": spinning,
    "pieces": pieces,
    "same-code": same_code,
    "difference": real_difference,
    "compare": regressions,
    "same-machine": same_machine,
    "models": models,
    "suites": speed.suites,
    "help": speed.help_text,
    "scaling": speed.scaling,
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
