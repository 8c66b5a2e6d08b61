"""Plots, the report page in a real browser, and users' text in every format."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from documents import changed, coded, document, model, saved, suite, tables
from markdown_it import MarkdownIt
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from support import refusal, xbench

from xbench.analysis.arrange import grids
from xbench.report import plots
from xbench.report.tables import build_report
from xbench.results.document import Interval, Layer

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


def opened(browser, results, width=1280):
    assert xbench(f"report {results} -o page.html").code == 0
    context = browser.new_context(offline=True, viewport={"width": width, "height": 720})
    page, surprises = context.new_page(), []
    address = Path("page.html").absolute().as_uri()
    page.on("request", lambda request: request.url == address or surprises.append(request))
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda seen: surprises.append(seen))
    page.goto(address)
    assert surprises == []
    return page


def test_the_page_opens_with_the_answer_works_offline_and_sorts_by_number(browser):
    slow = changed(document(TIMES), saw_full_speed=False, host_slowness=1.7)
    page = opened(browser, saved("results.json", slow))
    assert [text in page.inner_text(".answer") for text in ("4.5× faster", "1.7×")] == [True, True]
    assert "wrong" in page.inner_text("h1 + p")
    assert page.locator("img").evaluate("image => image.naturalWidth") > 0
    assert page.locator(".heat td").all_inner_texts() == ["0.17", "0.30", "-"]
    kernels = page.locator(".results tbody td:first-child")
    for order in (["7", "27", "17"], ["17", "27", "7"]):
        page.get_by_role("button", name="torch ms").click()
        assert kernels.all_inner_texts() == order


def test_several_families_end_with_the_mean_ratio_in_each():
    made = document({3: (2, 1), 5: (8, 1), 7: (1, 3)})
    made.cases[2].operator, made.cases[2].display.family = "pool", "pooling"
    assert tables(made)[-1] == [
        ["convolution", "2", "4.0× faster"],
        ["pooling", "1", "3.0× slower"],
    ]
    assert len(tables(document(TIMES))) == 1


LONG = [f"onnxruntime==1.{n}.0:weights=constant:threads=4" for n in range(18, 23)]
CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll('.scroll:has(.results)')]
    .filter(box => box.scrollWidth > box.clientWidth).length"""


def two_machines():
    made = (document({7: (1, 2, 3), 9: (5, 2, 1)}, LONG[:3], cpu=cpu) for cpu in ("AMD", "Intel"))
    return " ".join(saved(f"{each.machine.cpu}.json", each) for each in made)


def a_model():
    name = "encoder.layer.11.attention.output.dense"
    layers = [("net", name, family, 12, (1, 1.02, 3)) for family in ("matrix product", "attention")]
    return saved("model.json", model(layers, ["torch", "megengine", "onnxruntime"]))


def a_suite():
    return saved("suite.json", suite("run pooling --tag short", lambda *_: 1, LONG))


@pytest.mark.parametrize("results", [two_machines, a_model, a_suite])
def test_nothing_is_cut_off_on_a_laptop_or_a_phone(browser, results):
    page = opened(browser, results())
    assert page.evaluate(CUT_OFF) == 0
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.evaluate(CUT_OFF) == 0


def test_a_legend_holds_five_long_labels():
    figure = plots.figure_of(document({7: (1,) * 5, 9: (2,) * 5}, LONG))
    figure.draw_without_rendering()
    legend = figure.subfigs[0].legends[0].get_window_extent()
    assert figure.bbox.x0 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert not legend.overlaps(figure.axes[0].get_window_extent())


def test_a_models_plot_stacks_its_families_on_a_linear_axis():
    made = model([("net", "a", "pooling", 2, (1, 0.01)), ("net", "b", "attention", 1, (300, 5))])
    [axes] = drawn(made)
    assert plots.charts(grids(made), build_report(made))[0].legend == ["attention", "pooling"]
    assert axes.get_xscale() == "linear"
    ends = [end for bar in axes.patches for end in (bar.get_x(), bar.get_width())]
    assert ends == pytest.approx([0, 300, 300, 2, 0, 5, 5, 0.02])


def test_text_stays_text_in_the_page(browser):
    text = " ".join(TEXTS)
    page = opened(browser, with_text(text))
    assert page.locator("script").count() == 1
    assert any(text in cell for cell in page.locator(".results td").all_inner_texts())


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


def test_long_code_is_given_whole_once(browser):
    code = "y = x[i] | `<b>`\nif y.any():\n    y = " + "$x$ + " * 20 + "1"
    results = saved("results.json", coded({"x": ("torch", "x"), "code 2": ("torch", code)}))
    legend = "code 2:\n    " + code.replace("\n", "\n    ")
    text = xbench(f"show {results} --plot plot.svg").out
    assert (text.count(legend), text.count("if y.any"), text.count("code 2 ms")) == (1, 1, 1)
    tokens = MarkdownIt().parse(xbench(f"show {results} --format markdown").out)
    assert next(token.content for token in tokens if token.type == "fence") == legend + "\n"
    assert legend.partition("\n")[0] in ElementTree.parse("plot.svg").getroot().itertext()
    assert xbench(f"show {results} --format csv").rows[1]["code"] == code.replace("\n", "\\n")
    page = opened(browser, results)
    assert (page.inner_text(".names"), page.evaluate(CUT_OFF)) == (legend, 0)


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
    return plots.figure_of(made).axes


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


def test_a_bars_label_omits_what_goes_without_saying_and_breaks_between_parameters():
    made = suite("elementwise --op add --dtype f32,f64 --other-dtype f32,f64", lambda *_: 1)
    assert [label.get_text() for label in plots.figure_of(made).axes[0].get_yticklabels()] == [
        *("float32", "float32, other dtype float64", "float64, other dtype float32", "float64")
    ]
    made = model([("net", "stem", "convolution", 1, (1,))], ["torch:layout=nhwc"])
    made.layers[0].swept = {"resolution": 224, "batch": 8}
    [label] = plots.figure_of(made).axes[0].get_yticklabels()
    assert label.get_text() == "resolution 224, batch 8\ntorch:layout=nhwc"


def test_a_value_that_follows_from_the_axis_makes_no_panels():
    made = document(dict.fromkeys(range(1, 7), (1, 2)))
    for number, result in enumerate(made.cases):
        kernel = 1 + number % 3
        result.params |= {"kernel": kernel, "batch": 1 + number // 3, "stride": kernel}
        result.implied = {"stride": "= kernel"}
    assert "stride = kernel" in plots.charts(grids(made), build_report(made))[0].title
    assert [axes.get_title() for axes in drawn(made)] == ["batch 1", "batch 2"]


def test_the_page_never_replaces_its_own_results():
    results = saved("results.json", document(TIMES))
    before = Path(results).read_bytes()
    assert results in refusal(f"report {results} -o {results}")
    assert Path(results).read_bytes() == before


def odd_documents():
    net = [("net", "a", "pooling", 2, (1, "wrong")), ("net", "b", "attention", 1, (3, 5))]
    unfinished, empty = model(net, complete=False), model(net, complete=False)
    unfinished.cases, empty.cases = unfinished.cases[:1], []
    nothing_timed = document({7: ("failed", "unsupported"), 9: ("timeout", "wrong")})
    return [document({}), nothing_timed, document({7: (1,)}, ["torch"]), unfinished, empty]


@pytest.mark.parametrize("made", odd_documents())
def test_results_with_little_in_them_have_every_report(made):
    alone = saved("a.json", made)
    other = saved("b.json", replace(made, machine=replace(made.machine, cpu="Other")))
    for paths in (alone, f"{alone} {other}"):
        for options in ("", "--format markdown", "--format csv"):
            assert xbench(f"show {paths} {options}").code == 0
    assert xbench(f"show {alone} --plot plot.svg").code == 0
    assert xbench(f"report {alone} {other}").code == 0


def with_marks(made):
    made.cases[0].cells[0].time_ms = Interval(1, 0.85, 1.18)
    made.cases[1].cells[1] = made.cases[1].cells[1].with_note("time", "the caveat")
    return made


@pytest.mark.parametrize("values", [(3, 5, 7), (-0.5, 0.25, 0.5), ("a", "b", "c")])
def test_lines_and_bars_mark_the_times_that_the_table_marks(values):
    made = with_marks(document({3: (1, 2), 5: (3, 4), 7: (5, 6)}))
    for result, value in zip(made.cases, values, strict=True):
        result.params["kernel"] = value
    figure = plots.figure_of(made)
    [axes] = figure.axes
    assert [text.get_text() for text in axes.texts] == ["±18%", "[1]"]
    assert "[1] the caveat" in figure.get_supxlabel()
    if values[0] != "a":
        assert [text.xy for text in axes.texts] == [(values[0], 1), (values[1], 4)]


def test_a_total_and_a_heat_map_are_marked_too(browser):
    [axes] = drawn(with_marks(model([("net", x, "pooling", 1, (1, 2)) for x in "ab"])))
    assert "4.00 ms [1]" in [text.get_text() for text in axes.texts]
    page = opened(
        browser, saved("a.json", with_marks(document({3: (1, 2), 5: (3, 6), 7: (5, 10)})))
    )
    assert page.locator(".heat td").all_inner_texts() == ["2.0 *", "2.0 *", "2.0"]
