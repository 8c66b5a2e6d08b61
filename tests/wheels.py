"""A package index in the working folder, with wheels of one tiny module each."""

from pathlib import Path
from zipfile import ZipFile


def use_index(monkeypatch):
    Path("index").mkdir(exist_ok=True)
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        monkeypatch.setenv(name, Path("index").absolute().as_uri())


def publish(package, version, *needs, code="", python="py3"):
    """`python` is the wheel's tag, such as cp310."""
    folder, info = Path("index", package), f"{package}-{version}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    fields = ["Metadata-Version: 2.1", f"Name: {package}", f"Version: {version}"]
    fields += [f"Requires-Dist: {need}" for need in needs]
    with ZipFile(folder / f"{package}-{version}-{python}-none-any.whl", "w") as wheel:
        wheel.writestr(f"{package}/__init__.py", f"__version__ = '{version}'\n{code}")
        wheel.writestr(f"{info}/METADATA", "\n".join(fields))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    links = [f'<a href="{path.name}">x</a>' for path in folder.glob("*.whl")]
    (folder / "index.html").write_text("\n".join(links))
