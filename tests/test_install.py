"""The package as users get it, in a fresh venv outside the checkout."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from support import ROOT, shell

pytestmark = pytest.mark.wheel


def succeeds(*words):
    outcome = shell(shlex.join(map(str, words)))
    assert outcome.code == 0, outcome.text
    return outcome


def wheel():
    # By default this makes the sdist first, and the wheel from that.
    succeeds(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


@pytest.mark.parametrize("package", [wheel, lambda: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_torch_and_megengine_run_from_an_install(package):
    succeeds(sys.executable, "-m", "venv", "fresh")
    succeeds("fresh/bin/pip", "install", "-q", "-c", ROOT / "scripts" / "pins.txt", package())
    xbench = ["fresh/bin/xbench"]
    job = ["dwconv", "--kernel", "7,17,27", "--device", "cpu", "--max-time", "0.5"]
    outcome = succeeds(*xbench, *job, "--save", "main.json", "--format", "csv")
    assert outcome.column("status") == ["ok"] * 12
    megengine = json.loads(Path("main.json").read_text())["targets"][1]
    assert (megengine["framework"], megengine["numpy"][:2]) == ("megengine", "1.")
    succeeds(
        *xbench, "run", "edge-conv", "--batch", "1", "--max-time", "0.5", "--save", "edge.json"
    )
    succeeds(*xbench, "run", "resnet-50", "--dry-run")
    succeeds(*xbench, "report", "main.json", "edge.json", "-o", "page.html")
    page = Path("page.html").read_text()
    assert [word for word in ("dwconv", "conv2d", "<img") if word not in page] == []
