"""Parameters of shapes and windows that several operators have."""

from xbench.ops.case import Case, Param, flag

CHANNELS = Param("channels", "count", "64", "Channels of the input.", short=" {}")
RESOLUTION = Param("resolution", "size", "56", "Height and width of the input.", short="@{}")
KERNEL = Param("kernel", "size", "1,3,5", "Height and width of the kernel.", short=" k{}")
STRIDE = Param("stride", "size", "1", "Step between windows.", neutral=1, short=" s{}")
PADDING = Param(
    "padding", "size", "same", "Zeros on each side, or same.", ("same",), minimum=0, neutral="same"
)
BIAS = Param("bias", "switch", "off", "Add a bias; --bias off,on sweeps both.", neutral=False)
SHAPE = Param("shape", "shape", None, "Shape of the input.", short=" {}")
AXIS = Param(
    "axis", "count", "-1", "The axis: from 0, or -1 for the last.", minimum=-8, short=" axis {}"
)


def op_param(default: str, text: str, words: tuple[str, ...]) -> Param:
    return Param("op", "word", default, text, words)


def as_options(case: Case, *sizes: str) -> str:
    """For a message: '--resolution 7 with --padding 1x2'."""
    return " with ".join(f"{flag(name)} {KERNEL.written(case.params[name])}" for name in sizes)
