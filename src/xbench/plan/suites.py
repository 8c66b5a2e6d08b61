"""Suite files: TOML, with a [[sweep]] for each sweep. Nothing in one is evaluated."""

import re
import reprlib
import sys
from typing import Any

from xbench.errors import OTHER_WORK, UsageError, suggest
from xbench.ops import OPERATORS
from xbench.plan.options import OPTIONS, key, naming
from xbench.plan.sweeps import Source, Sweep, every_param, params_of, parse_given, refuse_if_many
from xbench.plan.syntax import BadValue, as_text
from xbench.plan.targets import Catalogue, parse_targets

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
# The timing options that a suite may set.
SUITE_OPTIONS = [name for name in OPTIONS if name not in ("shard", "no_install")]
COMMAND_LINE_ONLY = ("save", "resume", "force", "plot", "format", "dry_run", "shard", "no_install")

MOST_KEY_PARTS = 8
TEXT_OR_COMMENT = re.compile(
    r'"""(?:[^\\]|\\.)*?(?:"{3,5}|\\?\Z)|"(?:[^"\\\n]|\\.)*"?'
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*",
    re.S,
)


def read_suite(text: str, name: str, catalogue: Catalogue) -> Source:
    document = _document(text, name)
    description = _shown(document.pop("description", ""))
    tables = document.pop("sweep", None)
    shared = _texts(document, name, ["sweep", "description", "version", *every_param()])
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise UsageError(f"{name} has no sweeps; start each with a line that reads [[sweep]]")
    sweeps = []
    options: dict[str, str] = {}
    least_cases = 0
    for number, table in enumerate(tables, 1):
        place = f"{name}, sweep {number}"
        in_table = _texts(_with_standard_keys(table, place), place, list(every_param()))
        texts = shared | in_table
        sweep = _sweep(texts, in_table, place)
        sweeps.append(sweep)
        least_cases += max(map(len, (sweep.tags, *sweep.given.values())))
        refuse_if_many(least_cases, name)  # before the lists of many sweeps fill the memory
        if number == 1:
            options = {option: texts[option] for option in SUITE_OPTIONS if option in texts}
        if differing := [x for x in SUITE_OPTIONS if texts.get(x) != options.get(x)]:
            raise UsageError(
                f"{place}, key '{min(differing)}': it holds for the whole run, so every sweep must "
                "agree; set it once, above the first [[sweep]]"
            )
    taken = {"pass", *(param for sweep in sweeps for param in params_of(sweep.operator))}
    if unused := [param for param in shared if param in every_param() and param not in taken]:
        raise UsageError(f"{name}, key '{unused[0]}': no sweep's operator has it; remove it")
    _check_options(options, name, catalogue)
    return Source(sweeps, description=description, options=options)


def _document(text: str, name: str) -> dict[str, Any]:
    """The parsed file, without its version."""
    _check_limits(text, name)
    try:
        document = _with_standard_keys(tomllib.loads(text), name)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None
    version = _shown(document.pop("version", FORMAT))
    if version != str(FORMAT):
        raise UsageError(
            f"{name}, key 'version' = {version}: this xbench reads version {FORMAT}. "
            "Correct the key, or upgrade xbench"
        )
    return document


def _check_limits(text: str, name: str) -> None:
    """Before parsing: tomllib's time and memory grow with the square of a dotted key's parts."""
    bare = TEXT_OR_COMMENT.sub(lambda match: "\n" * match[0].count("\n"), text)
    if dotted := re.search(rf"\.(?:[^.,=\n]*\.){{{MOST_KEY_PARTS - 1}}}", bare):
        line = bare.count("\n", 0, dotted.start()) + 1
        raise UsageError(
            f"{name}, line {line}: a dotted key has over {MOST_KEY_PARTS} parts. "
            "A suite's keys are plain names, such as kernel"
        )
    refuse_if_many(bare.count("[["), name)


def _shown(value: object) -> str:
    """A value, for a message. A table may be nested too deeply for str()."""
    return reprlib.repr(value) if isinstance(value, dict | list) else str(value)


def _with_standard_keys(table: dict[str, Any], place: str) -> dict[str, Any]:
    keyed = {}
    for name, value in table.items():
        if key(name) in keyed:
            raise UsageError(f"{place}, key '{key(name)}': it is given twice, in two spellings")
        keyed[key(name)] = value
    return keyed


def _texts(table: dict[str, Any], place: str, more_keys: list[str]) -> dict[str, str]:
    """Each value as it would be typed on the command line."""
    known = ["operator", "tag", *more_keys, *SUITE_OPTIONS]
    texts = {}
    for name, value in table.items():
        if name in COMMAND_LINE_ONLY:
            raise UsageError(f"{place}, key '{name}': give this option on the command line")
        if name not in known:
            raise _unknown_key(place, name, known)
        with naming(f"{place}, key '{name}' =", _shown(value)):
            if isinstance(value, dict):
                raise BadValue("write a number, a text or a list")
            texts[name] = as_text(value)
    return texts


def _unknown_key(place: str, name: str, known: list[str]) -> UsageError:
    spelt = [option.replace("_", "-") for option in known]
    return UsageError(f"{place}: unknown key '{name}'. {suggest(name, spelt)}")


def _sweep(texts: dict[str, str], in_table: dict[str, str], place: str) -> Sweep:
    """`texts` includes the keys above the first sweep, which this operator need not have."""
    if "operator" not in texts:
        raise UsageError(f"{place}: the key 'operator' is missing. {suggest('', OPERATORS)}")
    name = texts["operator"].strip().lower()
    with naming(f"{place}, key 'operator' =", texts["operator"]):
        if name not in OPERATORS:
            raise BadValue(f"'{name}' is unknown. {suggest(name, OPERATORS)} {OTHER_WORK}")
    known = ["operator", "tag", *params_of(name), "pass", *SUITE_OPTIONS]
    for option in in_table:
        if option not in known:
            raise _unknown_key(f"{place} ({name})", option, known)
    tags = tuple(texts.get("tag", "").lower().replace(",", " ").split())
    sweep = Sweep(name, parse_given(name, texts, place), tags=tags)
    try:
        sweep.axes(cuda=False)  # it refuses keys that exclude each other
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
    return sweep


def _check_options(options: dict[str, str], name: str, catalogue: Catalogue) -> None:
    for option, text in options.items():
        with naming(f"{name}, key '{option}' =", text):
            OPTIONS[option].parse(text)
    if "backend" in options:
        try:
            parse_targets(options["backend"], catalogue, trusted=False)
        except UsageError as error:
            raise UsageError(f"{name}, key 'backend': {error}") from None
