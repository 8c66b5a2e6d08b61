"""--with, with= and inline dependencies, from the command line to the saved results."""

from pathlib import Path

import pytest
from support import QUICK, refusal, xbench
from wheels import publish, use_index

from xbench.results import files


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("XBENCH_CACHE_DIR", str(tmp_path / "cache"))
    use_index(monkeypatch)
    for version in ("1.0", "2.0"):
        publish("helper", version)
    publish("other", "1.0")


def packages():
    return [target.packages for target in files.read("a.json").targets]


def test_two_versions_of_a_library_are_two_columns():
    targets = "-b numpy:with=helper==1.0,numpy:with=helper==2.0 --with other"
    code = "'float(helper.__version__)' -s 'import helper, other'"
    outcome = xbench(f"expr {code} {targets} {QUICK} --save a.json")
    assert packages() == [{"other": "1.0", "helper": version} for version in ("1.0", "2.0")]
    assert "2 against 1" in outcome.text and "other 1.0" in outcome.text


def test_a_comma_separates_packages_but_not_the_ends_of_a_range():
    xbench(f"expr 1 -b numpy --with 'helper>=1,<2,other' {QUICK} --save a.json")
    assert packages() == [{"helper": "1.0", "other": "1.0"}]


def test_a_model_and_a_backend_declare_their_own():
    header = '# /// script\n# dependencies = ["{0}"]\n# ///\nimport {0}\n'
    Path("model.py").write_text(
        header.format("helper") + "import torch\ndef build(): return torch.relu, torch.ones(4)"
    )
    Path("mine.py").write_text(
        header.format("other") + "from xbench.backends.numpy import NumpyBackend as Base\n"
        "class Mine(Base): pass"
    )
    assert xbench(f"model model.py -b torch {QUICK} --save a.json").code == 0
    assert packages() == [{"helper": "2.0"}]
    assert xbench(f"expr 1 -b mine.py {QUICK} --save a.json --force").code == 0
    assert packages() == [{"other": "1.0"}]


def test_nothing_is_installed_with_no_install_or_for_a_suite():
    assert "--no-install" in xbench(f"expr 1 -b numpy --with helper --no-install {QUICK}").err
    for line in ('backend = "numpy:with=helper"', 'with = "helper"'):
        Path("suite.toml").write_text(f'{line}\n[[sweep]]\noperator = "dwconv"')
        assert "suite.toml" in refusal("run suite.toml")
    assert not Path("cache/added").exists()
