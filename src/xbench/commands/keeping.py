"""--keep: the folder that takes the exported graphs, and what the profilers wrote."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from xbench.errors import UsageError
from xbench.measure.cells import WindowCell
from xbench.measure.scheduler import CannotKeep
from xbench.ops.case import Case
from xbench.plan.request import OutputFiles
from xbench.protocol.work import ModelWork
from xbench.results import destinations
from xbench.results.privacy import Privacy

LONGEST_NAME = 150


def check(outputs: OutputFiles, read: Iterable[str]) -> None:
    if (folder := outputs.keep) is None:
        return
    if not folder or (os.path.lexists(folder) and not os.path.isdir(folder)):
        raise UsageError(f"--keep {folder}: that is no folder; name one")
    places = [place for path in read for place in (Path(path).absolute(), Path(path).resolve())]
    holders = [str(place.parent) for place in places]
    destinations.check_distinct(folder, "--keep", holders, "where an input of this run lies")
    nearest = next(filter(Path.exists, [Path(folder), *Path(folder).absolute().parents]))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        raise UsageError(f"--keep {folder}: cannot write in {nearest}; choose another folder")


def refuse_if_in_use(outputs: OutputFiles) -> None:
    if outputs.keep and not outputs.force and any(Path(outputs.keep).glob("*")):
        raise UsageError(
            f"--keep {outputs.keep}: it is not empty. Name a new folder, or add --force to replace "
            "the files whose names xbench uses"
        )


class Keeper:
    def __init__(self, outputs: OutputFiles, privacy: Privacy, run_folder: Path) -> None:
        self._outputs = outputs
        self._privacy = privacy
        self._run_folder = run_folder
        self._names: set[str] = set()
        self._graphs: set[str] = set()

    @contextmanager
    def stem(self, cell: WindowCell) -> Iterator[Path]:
        """The start of the paths of a cell's files, which are kept afterwards, or else deleted."""
        with TemporaryDirectory(dir=self._run_folder) as scratch:
            yield Path(scratch, self._name(cell.column.label, cell))
            if folder := self._outputs.keep:
                try:
                    self._copy_graph(cell, scratch)
                    self._move(Path(scratch), Path(folder))
                except (OSError, UsageError) as error:
                    raise CannotKeep(f"cannot keep the files in {folder}: {error}") from None

    def _name(self, prefix: str, cell: WindowCell) -> str:
        """A file name that is safe in any file system, and that no other cell or graph has."""
        assert not isinstance(cell.row, Case)
        values = {name: x for name, x in cell.row.written().items() if x != "forward"}
        text = "-".join([prefix, *(f"{name}={x}" for name, x in values.items() if name != "input")])
        name = re.sub(r"[^\w.=-]+", "_", self._privacy.text(text), flags=re.ASCII)
        name = name.lstrip(".-")[:LONGEST_NAME]
        while name.lower() in self._names:
            name += "+"
        self._names.add(name.lower())
        return name

    def _copy_graph(self, cell: WindowCell, scratch: str) -> None:
        """Only a graph that this run made: the user has the others already."""
        import onnx  # it is slow to import

        model = cell.work.model if isinstance(cell.work, ModelWork) else None
        if not (model and model.graph) or model.graph.path in self._graphs:
            return
        self._graphs.add(model.graph.path)
        if Path(model.graph.path).is_relative_to(self._run_folder):
            name = self._name(re.sub(r"\.(py|onnx)\b", "", Path(model.name).name), cell)
            graph = onnx.load(model.graph.path)
            path = os.path.join(scratch, f"{name}.onnx")
            onnx.save(graph, path, save_as_external_data=True, location=f"{name}.onnx.data")
            if model.graph.values_file:
                shutil.copyfile(model.graph.values_file, Path(scratch, f"{name}.inputs.npz"))

    def _move(self, scratch: Path, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for file in scratch.iterdir():
            path = folder / file.name
            others = [self._outputs.save, self._outputs.plot]
            destinations.check_distinct(
                str(path), "--keep", others, "also another output of this run"
            )
            if self._outputs.force:
                path.unlink(missing_ok=True)  # so that nothing is written through a link
            with file.open("rb") as source, path.open("xb") as copy:
                shutil.copyfileobj(source, copy)
