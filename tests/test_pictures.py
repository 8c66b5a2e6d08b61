"""Plots, the report page in a real browser, and users' text in every format."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from documents import document, saved
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright
from support import refusal, xbench

from xbench.report.plots import Layout
from xbench.results.document import Layer
from xbench.results.grid import grids

TIMES = {7: (9, 1.5), 17: (100, 30), 27: (20, "wrong")}
TEXTS = ["<script>alert(1)</script>", "[bold]x[/bold]", "a|b", "$x$", "=1+1", "_a_ `b`", "&amp;"]


def with_text(text):
    made = document(TIMES, ["torch", text], layers=[Layer(text, 1, 0)])
    return saved("results.json", made)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def opened(browser, results):
    assert xbench(f"report {results} -o page.html").code == 0
    page, surprises = browser.new_context(offline=True).new_page(), []
    address = Path("page.html").absolute().as_uri()
    page.on("request", lambda request: request.url == address or surprises.append(request))
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda seen: surprises.append(seen))
    page.goto(address)
    assert surprises == []
    return page


def test_the_page_works_offline_and_sorts_by_number(browser):
    page = opened(browser, saved("results.json", document(TIMES)))
    assert "megengine is fastest in 2 of 3: kernel 7; kernel 17." in page.inner_text("body")
    assert page.locator("img").evaluate("image => image.naturalWidth") > 0
    assert page.locator(".heat td").all_inner_texts() == ["0.17", "0.30", "-"]
    kernels = page.locator(".results tbody td:first-child")
    for order in (["7", "27", "17"], ["17", "27", "7"]):
        page.get_by_role("button", name="torch ms").click()
        assert kernels.all_inner_texts() == order


def test_text_stays_text_in_the_page(browser):
    text = " ".join(TEXTS)
    page = opened(browser, with_text(text))
    assert page.locator("script").count() == 1
    assert text in page.locator(".results td").all_inner_texts()


@pytest.mark.parametrize("text", TEXTS)
def test_text_stays_text_in_the_terminal_markdown_and_csv(text, monkeypatch):
    results = with_text(text)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert f"{text} ms" in xbench(f"show {results}").out
    parser = MarkdownIt().enable("table")
    tokens = parser.parse(xbench(f"show {results} --format markdown").out)
    shown = [[(part.type, part.content) for part in token.children or []] for token in tokens]
    assert [("text", text)] in shown
    row = xbench(f"show {results} --format csv").rows[1]
    assert {row["target"], row["name"]} == {"'=1+1" if text == "=1+1" else text}


def test_control_characters_cannot_steer_a_terminal():
    assert "a\\x1b[2Jb" in xbench(f"show {with_text('a' + chr(27) + '[2Jb')}").out


def test_text_stays_text_in_a_plot():
    made = document({7: (1,) * len(TEXTS)}, TEXTS)
    xbench(f"show {saved('results.json', made)} --plot plot.svg")
    texts = ElementTree.parse("plot.svg").findall(".//{*}text")
    assert set(TEXTS) <= {element.text.strip() for element in texts}


def test_a_png_is_written():
    assert xbench(f"show {saved('results.json', document(TIMES))} --plot plot.png").code == 0
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def drawn(made):
    figure = Figure(layout="constrained")
    Layout(grids(made)[0]).draw(figure.subfigures(), 7)
    return figure.axes


def test_a_numeric_axis_gets_lines_bands_and_a_log_scale_where_needed():
    [axes] = drawn(document(TIMES))
    assert (axes.get_xlabel(), axes.get_yscale(), len(axes.collections)) == ("kernel", "log", 2)
    assert axes.lines[0].get_ydata() == pytest.approx([9, 100, 20])
    assert drawn(document({3: (1, 2), 5: (2, 3)}))[0].get_yscale() == "linear"


def test_words_get_bars_and_a_further_axis_gets_panels():
    made = document(dict.fromkeys(range(1, 7), (1, 2)))
    for number, result in enumerate(made.cases):
        result.params |= {"kernel": 1 + number % 3, "resolution": 16 << number // 3}
    assert [axes.get_title() for axes in drawn(made)] == ["resolution 16", "resolution 32"]
    for number, result in enumerate(made.cases):
        result.params |= {"kernel": 3, "resolution": 16, "dtype": f"type{number}"}
    assert len(drawn(made)[0].patches) == 12


def test_the_page_never_replaces_its_own_results():
    results = saved("results.json", document(TIMES))
    assert "one of the results files" in refusal(f"report {results} -o {results}")
