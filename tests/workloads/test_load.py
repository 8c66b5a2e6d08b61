"""A user's file as a model. It is loaded in this process, which spares the import of torch."""

import sys
from pathlib import Path

import pytest
import torch

from xbench.protocol.work import ModelRow, PythonModel
from xbench.workloads.base import Misuse
from xbench.workloads.model.load import model_factory


@pytest.fixture(autouse=True)
def own_path_and_arguments(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", [])


def fitted(text, **row):
    path = Path("model.py").absolute()
    path.write_text(f"import numpy, torch\n{text}")
    model = model_factory(PythonModel("model.py", str(path), "build"))(ModelRow(**row))
    model.fit(ModelRow(**row))
    return model


@pytest.mark.parametrize(
    ("text", "row", "cause"),
    [
        ("", {}, "has no function build"),
        ("def build(): return torch.nn.ReLU()", {}, "returned ReLU"),
        ("import no_such_package", {}, "--with no_such_package.*python="),
        ("def build(kernel): pass", {"lets": (("size", 3),)}, r"\(kernel\) does not fit --let"),
        (
            "def build(): return (lambda x, extra: x), (torch.ones(1, 4), numpy.ones((1, 4)))",
            {"batch": 4},
            "resize extra",
        ),
    ],
)
def test_a_file_that_gives_no_model_for_the_row_is_told_why(text, row, cause):
    with pytest.raises(Misuse, match=cause):
        fitted(text, **row)


def test_a_plain_function_serves_as_a_model():
    model = fitted("def build(): return torch.neg, torch.ones(3)", batch=2)
    assert model.call_on_copies().tolist() == [-1, -1]


def test_a_build_takes_the_first_builds_values_and_tells_which_it_lacks():
    first = fitted("def build(): return torch.nn.Linear(2, 2, bias=False), torch.ones(2)")
    second = fitted("def build(): torch.rand(1); return torch.nn.Linear(2, 2), torch.ones(2)")
    assert first.share_values("values.npz") == []
    assert not torch.equal(first.call.weight, second.call.weight)
    [lacking] = second.share_values("values.npz")
    assert lacking is second.call.bias and torch.equal(first.call.weight, second.call.weight)
