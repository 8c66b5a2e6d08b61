"""A model on its way from planning, through preparing, to the history of its times."""

from pathlib import Path

from support import QUICK, listed, xbench

from xbench.runtime import history

MODEL = "import torch\ndef build(): return torch.nn.Linear({0}, 4), (torch.ones(2, {0}),)"


def test_a_dry_run_checks_the_axes_of_a_model_that_will_be_quantised():
    Path("model.py").write_text(MODEL.format(4))
    [row] = listed("model model.py -b onnxruntime --dtype int8 --dim input:0=3")
    assert (row["input:0"], row["dtype"]) == ("3", "int8")


def test_an_edited_model_starts_a_new_history_on_a_runtime_that_never_imports_it(monkeypatch):
    monkeypatch.setattr(history, "cache_folder", Path.cwd)
    for width in (4, 512):
        Path("model.py").write_text(MODEL.format(width))
        assert xbench(f"model model.py -b onnxruntime {QUICK}").code == 0
    assert len(history.best_times()) == 2
