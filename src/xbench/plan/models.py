"""`xbench model`: its models become columns, and its sizes, --let values and dtypes become rows."""

import os
from collections.abc import Collection
from typing import Any

from xbench.errors import UsageError
from xbench.plan.columns import Column, crossed
from xbench.plan.groups import plan_of_axes
from xbench.plan.inputs import inputs_text
from xbench.plan.options import Options
from xbench.plan.plan import Plan
from xbench.plan.request import Models, refuse_taken
from xbench.plan.targets import Catalogue, Target, plan_targets
from xbench.protocol.work import ModelRow, NamedModel, OnnxModel

TAKEN = ("model", "input", "dtype", "pass", "revision")  # the other parameters of a result


def model_columns(models: list[NamedModel], options: Options, catalogue: Catalogue) -> list[Column]:
    names = {model.name for model in models}
    onnx = [model.name for model in models if isinstance(model, OnnxModel)]
    default = "onnxruntime,openvino" if names == set(onnx) else "torch,onnxruntime"
    targets = plan_targets(options, catalogue, default)
    file_names_differ = len(set(map(os.path.basename, names))) == len(names)
    labels = {name: os.path.basename(name) if file_names_differ else name for name in names}

    def columns(target: Target) -> list[Column]:
        runnable = [x for x in models if not (x.name in onnx and target.backend == "torch")]
        if not runnable or target.backend in ("jax", "numpy", "megengine"):
            raise UsageError(f"{target.backend} cannot run {models[0].name}; use -b {default}")
        return [Column(labels[x.name], target, model=x.name, revision=x.revision) for x in runnable]

    if onnx and all(target.backend == "torch" for target in targets):
        raise UsageError(f"torch cannot run {onnx[0]}; add onnxruntime or openvino to -b")
    return crossed(targets, columns)


def model_plan(
    asked: Models, options: Options, has_rivals: bool, reserved: Collection[str]
) -> Plan:
    """`reserved` has the CSV's own columns, as each axis becomes one."""
    sizes = asked.sizes
    sizes.combinations()  # only to refuse too many
    taken = {*TAKEN, *reserved}
    if sizes.batches:
        taken.add("batch")
    refuse_taken(asked.lets, {*taken, *sizes.dims})
    titles = {name: f"dim {name}" if name in (*taken, "depth") else name for name in sizes.dims}
    axes: dict[str, list[Any]] = {"batch": sizes.batches}
    axes |= {titles[name]: values for name, values in sizes.dims.items()}
    axes |= asked.lets | {"dtype": asked.dtypes, "pass": asked.passes}

    def row(chosen: dict[str, Any]) -> ModelRow:
        dtype = chosen.pop("dtype", "")
        backward = chosen.pop("pass", "") == "backward"
        return ModelRow(
            axes=tuple(chosen.items()),
            batch=chosen["batch"] if sizes.batches else None,
            dims=tuple((name, chosen[title]) for name, title in titles.items()),
            lets=tuple((name, chosen[name]) for name in asked.lets),
            inputs_text=inputs_text(asked.inputs),
            dtype=dtype,
            backward=backward,
            check=has_rivals and asked.check,
        )

    return plan_of_axes({name: values for name, values in axes.items() if values}, options, row)
