"""`xbench model`: its files become columns and its sizes rows, and each file is prepared once."""

import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

from xbench.commands.job import Job, User
from xbench.errors import UsageError, XbenchError
from xbench.importers.models import MODEL, check_dims, parse_dims, sizes
from xbench.importers.onnx.whole import OnnxFile
from xbench.importers.sources import path_of, refuse_pickle
from xbench.importers.torch.capture import capture
from xbench.ops.case import DTYPE, PASS, Case, by
from xbench.ops.dtypes import EPSILON, ITEM_BYTES
from xbench.plan import syntax
from xbench.plan.groups import Plan, plan_of_axes
from xbench.plan.options import Options, naming
from xbench.plan.targets import Catalogue, Column, Target, as_columns, plan_targets
from xbench.report.records import FIELDS
from xbench.workloads.inputs import Input

EXPORTER = "xbench.workloads.model.export"
TAKEN = ("model", "input", "dtype", "pass", "depth", *FIELDS)  # names that an axis cannot have


class ModelFile:
    def __init__(self, name: str) -> None:
        refuse_pickle(name)
        if not (found := MODEL.fullmatch(name)):
            raise UsageError(
                f"{name} is no model that xbench knows. Give an .onnx file, or a .py file whose "
                "build() returns the model and its inputs"
            )
        self.name, self.path = os.path.normpath(name), os.path.abspath(path_of(name))
        if not os.path.isfile(self.path):
            raise UsageError(f"there is no file {path_of(name)}")
        self.graph = OnnxFile(self.path, name) if found[1] else None
        self.function = found[3] or "build"
        self.digest = hashlib.sha256(Path(self.path).read_bytes()).hexdigest()[:12]
        self.prepared: dict[str, dict[str, Any]] = {}  # the fields of each row's Prepared
        self.inputs = ""  # in words, for the first row

    def open(self, case: Case, inputs: Sequence[str]) -> None:
        """Prepares a row of an ONNX file."""
        assert self.graph
        feeds = self.graph.feeds(case.batch, dict(case.dims), inputs)
        fed = sum(prod(x.shape) * ITEM_BYTES.get(x.dtype, 8) for x in feeds)
        known = {"onnx": self.path, "dtypes": self.graph.dtypes, "inputs": feeds}
        self.prepared[case.row] = known | {"bytes": self.graph.bytes + 2 * fed}
        self.inputs = self.inputs or _listed(feeds, case)

    def build(self, cases: list[Case], columns: list[Target], options: Options, user: User) -> None:
        """Prepares the rows of a Python file. Its workers take the weights of this build."""
        folder = Path(tempfile.mkdtemp(prefix="xbench-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        rows = list({case.row: case for case in cases}.values())
        stems = {case.row: str(folder / str(number)) for number, case in enumerate(rows)}
        exports = {
            # NumPy has no bfloat16 to feed a runtime with, so the runtime itself must cast.
            stems[case.row]: case.params | {"dtype": case.dtype * (case.dtype != "bfloat16")}
            for case in cases
            if not case.backward and any(column.backend != "torch" for column in columns)
        }
        shared = str(folder / "values.npz") if columns[1:] else ""
        own = {"path": self.path, "function": self.function, "shared": shared}
        request = own | {"name": self.name, "facts": str(folder / "facts.json"), "exports": exports}
        dims = {axis: size for axis, size in rows[0].dims if axis not in rows[0].onnx_axes}
        request |= {"batch": rows[0].batch, "dims": dims}
        # The environment of a release lacks the exporter.
        builders = [x for x in columns if not (x.backend == "torch" and x.version and exports)]
        builders = builders or [Target("torch", "torch")]
        patient, missing = replace(options, timeout=options.timeout * (len(exports) or 1)), {}
        try:
            doing = "Exporting" if exports else "Building"
            capture(request, builders, patient, user, EXPORTER, doing)
        except XbenchError as error:
            if isinstance(error, UsageError) or not (folder / "facts.json").exists():
                raise
            missing = {"refusal": f"the export did not finish: {str(error).splitlines()[0]}"}
        facts = json.loads((folder / "facts.json").read_bytes())
        check_dims({axis: [size] for axis, size in dims.items()}, facts["axes"], self.name)
        for text in facts["notices"]:
            user.notice(text)
        self.inputs = _listed(facts["inputs"], rows[0])
        for row, stem in stems.items():
            file = Path(f"{stem}.json")
            exported = json.loads(file.read_bytes()) if file.exists() else missing
            self.prepared[row] = own | exported | {"bytes": facts["bytes"]}


def _listed(inputs: Sequence[Any], case: Case) -> str:
    shown = []
    for x in (Input(*fields) for fields in inputs[:6]):
        ends = [f"{end:.10g}" for end in dict.fromkeys(x.bounds or ())]
        values = f" ({'all ' * (len(ends) == 1)}{'..'.join(ends)})" * bool(ends)
        shown.append(f"{x.name} {by(x.shape) or 'scalar'} {x.dtype}{values}")
    sizes = " and ".join(f"{title} {size}" for title, size in case.sizes)
    return (
        f" at {sizes}" * bool(sizes)
        + f": {', '.join(shown + ['...'] * bool(inputs[6:])) or 'none'}"
    )


def model_job(
    names: Sequence[str],
    given: Mapping[str, str],
    inputs: Sequence[str],
    command: Sequence[str],
    catalogue: Catalogue,
) -> Job:
    """No code of the user's is run before the job is."""
    options, files = Options.parse(given), list(map(ModelFile, names))
    columns = _columns(files, options, catalogue)
    graphs = [file.graph for file in files if file.graph]
    if inputs and not graphs:
        raise UsageError("--input is for an ONNX file; a .py file's function gives its own inputs")
    plan = _plan(files, given, inputs, options, compared=len(columns) > 1)
    for graph in graphs:  # so that the files get the same tokens
        for name, count in (pair for other in graphs for pair in other.table_rows.items()):
            graph.table_rows[name] = min(count, graph.table_rows.get(name, count))
    for file in files:
        if file.graph:
            others = {x for graph in graphs for x in graph.input_dtypes}
            others -= file.graph.input_dtypes.keys()
            own = [text for text in inputs if text.partition("=")[0].strip() not in others]
            for case in (case for group in plan.groups for case in group):
                file.open(case, own)

    def prepare(targets: list[Target], user: User) -> list[str]:
        cases = [case for group in plan.share(options.shard).values() for case in group]
        for file in files:
            own = [x for x in targets if x.unrecorded["prepared"] is file.prepared]
            if own and cases and not file.prepared:  # --bisect runs several jobs
                file.build(cases, own, options, user)
        several = len({file.inputs for file in files}) > 1
        return [f"Inputs{f' of {x.name}' * several}{x.inputs}." for x in files if x.inputs]

    notices = list(dict.fromkeys(text for graph in graphs for text in graph.notices))
    return Job(list(command), options, columns, plan, notices=notices, prepare=prepare)


def _columns(files: list[ModelFile], options: Options, catalogue: Catalogue) -> list[Target]:
    default = "onnxruntime,openvino" if all(x.graph for x in files) else "torch,onnxruntime"
    targets = plan_targets(options, catalogue, default)
    short = {file.name: os.path.basename(file.name) for file in files}
    labels = short if len(set(short.values())) == len(short) else {name: name for name in short}

    def columns(target: Target) -> list[Column]:
        own = [file for file in files if not (file.graph and target.backend == "torch")]
        if not own or target.backend in ("jax", "numpy", "megengine"):
            raise UsageError(f"{target.backend} cannot run {files[0].name}; use -b {default}")
        return [
            Column(labels[x.name], {"model": x.name}, {"digest": x.digest, "prepared": x.prepared})
            for x in own
        ]

    if all(x.backend == "torch" for x in targets) and (onnx := [x for x in files if x.graph]):
        raise UsageError(f"torch cannot run {onnx[0].name}; add onnxruntime or openvino to -b")
    return as_columns(targets, columns)


def _plan(
    files: list[ModelFile],
    given: Mapping[str, str],
    inputs: Sequence[str],
    options: Options,
    compared: bool,
) -> Plan:
    dims, shown = parse_dims(given.get("dim")), ", ".join(file.name for file in files)
    free = [axis for file in files if file.graph for axis in file.graph.inputs.free]
    if all(file.graph for file in files):
        check_dims(dims, free, shown)
    batches = list(dict.fromkeys(size.batch for size in sizes(shown, given.get("batch"), dims)))
    axes: dict[str, list[Any]] = {"batch": batches} if "batch" in given else {}
    titles = {name: f"dim {name}" if name in (*axes, *TAKEN) else name for name in dims}
    axes |= {titles[name]: values for name, values in dims.items()}
    for param in (replace(DTYPE, words=tuple(EPSILON)), PASS):
        if param.name in given:
            with naming(f"--{param.name}", given[param.name]):
                axes[param.name] = syntax.parse(param, given[param.name])

    def case(chosen: dict[str, Any]) -> Case:
        params = {"dtype": chosen.pop("dtype", ""), "pass": chosen.pop("pass", "forward")}
        params |= {
            "row": repr((*chosen.values(), params["dtype"])),
            "sizes": tuple(chosen.items()),
            "batch": chosen["batch"] if "batch" in given else None,
            "dims": tuple((name, chosen[title]) for name, title in titles.items()),
            "onnx_axes": tuple(free),
            "input": ", ".join(text.replace(" ", "") for text in inputs),
            "check": compared and not syntax.switch(given.get("no_check", "off")),
        }
        return Case("model", params)

    return plan_of_axes(axes, options, case)
