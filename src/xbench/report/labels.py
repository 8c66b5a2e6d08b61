"""What each column runs, where its title cannot say: its code or file, or a label that is long."""

from __future__ import annotations

from collections import defaultdict
from string import ascii_uppercase

from rich.cells import cell_len

from xbench.report import words
from xbench.results.document import Document, RecordedTarget

LONGEST = 32


def shortened(document: Document) -> tuple[Document, list[str]]:
    """The document with labels that fit a title, and the lines of its legend."""
    parts = document.parts.values() or [document]
    names, legend = short_labels([target for part in parts for target in part.targets])
    for file in document.parts:
        names |= {f"{file} {label}": f"{file} {name}" for label, name in names.items()}
    return document.relabelled(names), legend


def short_labels(targets: list[RecordedTarget]) -> tuple[dict[str, str], list[str]]:
    """[A], [B] and so on in place of long texts, and a legend of all that the labels leave out."""
    letters: dict[str, str] = {}
    names: dict[str, str] = {}
    unsaid: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for target in targets:
        label = target.label
        said = [text for text in target.params.values() if f" {label}".endswith(f" {text}")]
        if cell_len(label) > LONGEST or "\n" in label:
            text, count = max(said, key=len, default=label), len(letters)
            letters.setdefault(text, f"[{ascii_uppercase[count % 26] * (1 + count // 26)}]")
            names[label] = label.removesuffix(text) + letters[text]
        for name, text in target.params.items():
            if text and text not in said:
                unsaid[name, text][names.get(label, label)] = None
    count, legend = len({target.label for target in targets}), []
    for (name, text), own in sorted(unsaid.items(), key=lambda item: item[0][0] != "setup"):
        whose = f" of {words.listed(list(own), most=count)}" * (len(own) < count)
        legend += _entry(f"{name}{whose}:", text)
    return names, legend + [x for text, letter in letters.items() for x in _entry(letter, text)]


def _entry(key: str, text: str) -> list[str]:
    """The lines of a text stay one under the other."""
    key = words.printable(key)
    return [
        f"{' ' * cell_len(key) if number else key} {words.printable(line.expandtabs(4))}"
        for number, line in enumerate(text.strip("\n").split("\n"))
    ]
