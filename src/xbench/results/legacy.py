"""What the files of earlier releases leave unsaid, and later files say themselves."""

from msgspec.structs import replace

from xbench.results.document import Display, Listing, RecordedTarget, Result, Value

FAMILIES = {"dwconv": "convolution", "conv2d": "convolution", "pool": "pooling"}
NEUTRAL: dict[str, Value] = {
    "dims": 2,
    "depth": 1,
    "stride": 1,
    "dilation": 1,
    "groups": 1,
    "padding": "same",
    "bias": False,
    "broadcast": "none",
    "other_shape": "= shape",
    "other_dtype": "= dtype",
}


def speed_bias(result: Result) -> float:
    """How many times too fast a time may be. Inputs once repeated so soon that a CPU's branch
    predictor learnt them, which sped max pooling up by a quarter.
    """
    is_max_pool = result.operator == "pool" and str(result.params.get("op")).endswith("max")
    return 1.35 if is_max_pool and result.estimator == "median" else 1.0


def is_model(listing: Listing) -> bool:
    return listing.is_model or listing.model_ms is not None or listing.name.endswith(".onnx")


def has_weights(result: Result) -> bool:
    known = result.display.has_weights if result.display else None
    return result.operator in ("conv2d", "dwconv", "linear", "norm") if known is None else known


def display_of(result: Result) -> Display:
    if display := result.display:
        return replace(display, neutral={"dims": 2, "depth": 1} | display.neutral)
    op = result.params.get("op")
    return Display(
        family=FAMILIES.get(result.operator, result.operator),
        name=f"{op} pool" if result.operator == "pool" else str(op or result.operator),
        shape="",
        beside=[name for name in result.params if name != "op"],
        neutral=NEUTRAL,
        bare=["op", "dtype", "pass"],
        binary=["size"],
        naming=["op", "kernel"],
        layout_matters=result.operator == "dwconv",
    )


def settings_of(target: RecordedTarget) -> dict[str, Value]:
    """With what went unrecorded: JAX compiled, and ONNX Runtime took its weights as inputs."""
    unsaid: dict[str, dict[str, Value]] = {
        "jax": {"compile": True},
        "onnxruntime": {"weights": "input"},
    }
    return target.settings | unsaid.get(target.backend, {}) | target.settings
