"""Parameters of shapes and windows that several operators have."""

from xbench.ops.case import Case, Impossible, Param, by, flag

CHANNELS = Param(
    "channels",
    "count",
    "64",
    "Channels of the input.",
    columns=(
        *("c", "cin", "ci", "ic", "inc", "inch"),
        *("channel", "inchannel", "inchannels", "inputchannels", "channelsin"),
    ),
    short=" {}",
)
RESOLUTION = Param(
    "resolution",
    "size",
    "56",
    "Height and width of the input.",
    columns=("inputsize", "imagesize", "hw"),
    short="@{}",
    shrinks="extent",
)
KERNEL = Param(
    "kernel",
    "size",
    "1,3,5",
    "Height and width of the kernel.",
    columns=("kernelsize", "filtersize", "ksize"),
    short=" k{}",
    naming=True,
)
STRIDE = Param(
    "stride",
    "size",
    "1",
    "Step between windows.",
    neutral=1,
    listed_default="1",
    columns=("strides",),
    short=" s{}",
)
PADDING = Param(
    "padding",
    "size",
    "same",
    "Zeros on each side, or same.",
    ("same",),
    minimum=0,
    neutral="same",
    listed_default="0",
    columns=("pad", "pads"),
)
BIAS = Param(
    "bias",
    "switch",
    "off",
    "Add a bias; --bias off,on sweeps both.",
    neutral=False,
    columns=("hasbias", "usebias"),
)
SHAPE = Param("shape", "shape", None, "Shape of the input.", short=" {}", shrinks="extent")
AXIS = Param(
    "axis",
    "count",
    "-1",
    "The axis: from 0, or -1 for the last.",
    minimum=-8,
    columns=("dim",),
    short=" axis {}",
)


def op_param(default: str, text: str, words: tuple[str, ...]) -> Param:
    return Param("op", "word", default, text, words, bare=True, naming=True)


def spelt(case: Case, *sizes: str) -> str:
    """For a message: '--resolution 7 with --padding 1x2'."""
    return " with ".join(f"{flag(name)} {KERNEL.written(case.params[name])}" for name in sizes)


def check_axis(axis: int, shape: tuple[int, ...]) -> None:
    if not -len(shape) <= axis < len(shape):
        raise Impossible(
            f"--shape {by(shape)} has no --axis {axis}; give -1, or 0 to {len(shape) - 1}"
        )
