"""Layer, RMS, group and batch normalisation, as they run at inference."""

from __future__ import annotations

from dataclasses import replace
from math import gcd
from typing import Any

from xbench.ops.base import Operator
from xbench.ops.case import DEPTH, DTYPE, PASS, SHAPE, Case, Impossible, Param, Spec, by, op_param
from xbench.ops.dtypes import is_float

OPS = ("layer", "rms", "group", "batch")
EPSILON = 1e-5  # added to the variance, in every op and dtype
TOKENS, IMAGE = (512, 768), (1, 64, 56, 56)
USUAL_GROUPS = 32
FLOPS_PER_ELEMENT = {"layer": 7, "rms": 4, "group": 7, "batch": 2}


def is_per_channel(case: Case) -> bool:
    """Whether the weights lie along axis 1, as in an image, and not along the last axis."""
    return case.op in ("group", "batch")


class Norm(Operator):
    params = (
        op_param(",".join(OPS), "The kind of normalisation.", OPS),
        replace(
            SHAPE,
            default="auto",
            words=("auto",),
            help=f"Shape of the input; auto is {by(TOKENS)}, or {by(IMAGE)} for group and batch.",
        ),
        Param(
            "groups",
            "count",
            "auto",
            f"Groups of channels, for group; auto is {USUAL_GROUPS}, or a divisor of it that fits.",
            ("auto",),
            columns=("g", "group", "numgroups"),
            short=" g{}",
        ),
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--op layer,rms --shape 197x768,1x4096", "--op group --shape 1x320x64x64")
    family = "normalisation"
    bandwidth_bound = True

    def layer_name(self, case: Case) -> str:
        return f"{case.op} norm"

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params = dict(chosen)
        per_channel = is_per_channel(Case(self.name, chosen))
        if params["shape"] == "auto":
            params["shape"] = IMAGE if per_channel else TOKENS
        shape = params["shape"]
        if per_channel and len(shape) < 2:
            raise Impossible(
                f"--op {params['op']} needs a batch and channels in --shape, as in 1x{shape[0]}"
            )
        if params["op"] != "group":
            del params["groups"]
        elif params["groups"] == "auto":
            params["groups"] = gcd(USUAL_GROUPS, shape[1])
        elif shape[1] % params["groups"]:
            raise Impossible(
                f"--groups {params['groups']} does not divide the {shape[1]} channels of "
                f"--shape {by(shape)}"
            )
        return Case(self.name, params)

    def forward_operands(self, case: Case) -> list[Spec]:
        lengths = (case.shape[1 if is_per_channel(case) else -1],)
        operands = [
            replace(self.result(case), name="input"),
            Spec("weight", lengths, case.dtype, "weight"),
        ]
        if case.op != "rms":
            operands.append(Spec("bias", lengths, case.dtype, "bias"))
        if case.op == "batch":
            operands += [
                Spec(name, lengths, case.dtype, "weight", differentiable=False)
                for name in ("mean", "variance")
            ]
        return operands

    def result(self, case: Case) -> Spec:
        image = is_per_channel(case) and len(case.shape) > 2
        return Spec("output", case.shape, case.dtype, image=image)

    def flops(self, case: Case) -> int:
        return self.result(case).size * FLOPS_PER_ELEMENT[case.op] * (3 if case.backward else 1)

    def undefined(self, case: Case) -> str | None:
        return None if is_float(case.dtype) else "normalisation is defined on floats"
