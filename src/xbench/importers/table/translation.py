"""From the values in a row to the parameters of its operator.

Tables describe every type of layer in a convolution's columns.
"""

from math import prod

from xbench.importers.layer_work import LayerWork, LeftOut, conv_operator, pool
from xbench.importers.table.columns import MARKS
from xbench.importers.table.vocabulary import CONVOLUTION, LayerType
from xbench.ops.case import Impossible
from xbench.plan.sliding import FLAT_AXIS, Axis
from xbench.plan.sweeps import Shape, Values

IN_LINEAR = {"m": "rows", "k": "in_features", "n": "out_features", "out_channels": "out_features"}


def translated(kind: LayerType, cells: Values, *, is_scale_sim_depthwise: bool) -> LayerWork:
    given = _following_marks(cells)
    operator = kind.operator
    if operator in (CONVOLUTION, "conv2d") and (is_scale_sim_depthwise or cells.get("depthwise")):
        operator = "dwconv"
        channels = given.get("channels", 1)
        filters = given.get("out_channels", 1)
        if is_scale_sim_depthwise and filters != channels:  # it counts them for each channel
            given["out_channels"] = filters * channels
    if operator in (CONVOLUTION, "conv2d", "dwconv"):
        return _convolution(operator, given, kind.dims)
    if operator == "pool":
        if kind.dims:
            given.setdefault("dims", kind.dims)
        if kind.is_global:
            given.setdefault("output_size", (1,))
    elif operator == "linear":
        _to_features(given)
    elif operator in ("norm", "softmax") and "channels" in given and "shape" not in given:
        _to_shape(given)
    return LayerWork(operator, given)


def evenly_padded(work: LayerWork, *, ceil_mode: bool) -> LayerWork:
    """A pool in ceil mode, or with an even kernel and 'same' padding, pads one side more."""
    has_even_kernel = any(size % 2 == 0 for size in work.given.get("kernel", ()))
    is_same = has_even_kernel and work.given.get("padding") == "same"
    if work.operator != "pool" or not (is_same or ceil_mode):
        return work
    try:
        case = LayerWork("pool", work.given | {"padding": (0,)} if is_same else work.given).case()
    except Impossible:  # the plan says why
        return work
    if "stride" not in case.params:  # an adaptive or fractional pool
        return work
    sizes = zip(case.resolution, case.kernel, case.stride, case.padding, strict=True)
    axes = [
        Axis.inferred(size, kernel, stride, 1, None if is_same else padding, ceil_mode=ceil_mode)
        for size, kernel, stride, padding in sizes
    ]
    return pool(axes, **work.given)


def _following_marks(cells: Values) -> Values:
    """The values without those in MARKS, each of which sets a parameter or leaves the layer out."""
    given = {name: value for name, value in cells.items() if name not in MARKS}
    padding = given.get("padding", (0,))
    ends = (cells.get("pad_bottom", padding[0]), cells.get("pad_right", padding[-1]))
    if cells.get("transposed"):
        raise LeftOut("transposed")
    if cells.get("trans_a"):
        raise LeftOut("first transposed")
    if cells.get("kernel_depth", 1) > 1:
        raise LeftOut("3-D")
    if ends != (padding[0], padding[-1]):
        raise LeftOut("unevenly padded")
    if padding != "same" and len(padding) == 4:  # the sides, in an order that frameworks differ on
        if len(set(padding)) > 1:
            raise LeftOut("with padding for each side")
        given["padding"] = padding[:1]
    if cells.get("training"):
        given["pass"] = "backward"
    if cells.get("trans_b"):
        given["transpose"] = "b"
    return given


def _convolution(operator: str, given: Values, dims: int) -> LayerWork:
    if operator == CONVOLUTION:
        operator = conv_operator(given)
    sizes = {name: given[name] for name in FLAT_AXIS if isinstance(given.get(name), tuple)}
    if dims == 3 or any(len(size) == 3 for size in sizes.values()):
        raise LeftOut("3-D")
    for name, size in sizes.items():
        if dims == 1 and len(size) == 1:  # as an image of one row
            given[name] = (FLAT_AXIS[name], *size)
    channels = given.get("channels", 1)
    filters = given.get("out_channels", 1)
    if operator == "dwconv" and filters > channels and filters % channels == 0:
        return LayerWork("conv2d", given | {"groups": channels})
    if operator == "dwconv" and filters == 1:  # counted for each channel
        given.pop("out_channels", None)
    return LayerWork(operator, given)


def _to_features(given: Values) -> None:
    """Replaces a product's or an image's sizes with those of a linear layer."""
    for name, in_linear in IN_LINEAR.items():
        if name in given and in_linear not in given:
            given[in_linear] = given.pop(name)
    if "channels" in given and "in_features" not in given:
        given["in_features"] = given.pop("channels")
        # A kernel as large as the image takes all of it as one row.
        if _plane(given.get("kernel", (1,))) == _plane(given.get("resolution", (1,))):
            given["in_features"] *= prod(_plane(given.pop("kernel", (1,))))
            given.pop("resolution", None)
    if "batch" in given:
        given["rows"] = given.get("rows", 1) * given.pop("batch")


def _to_shape(given: Values) -> None:
    """Replaces an image's sizes with the shape that a norm or a softmax takes."""
    batch = given.pop("batch", 1)
    channels = given.pop("channels")
    plane = _plane(given.pop("resolution", ()))
    if given.get("op") in (None, "layer", "rms"):  # these work along the last axis
        given["shape"] = (batch, *plane, channels)
    else:
        given["shape"] = (batch, channels, *plane)
    if given.get("out_channels") == channels:
        del given["out_channels"]


def _plane(size: Shape) -> Shape:
    return size * 2 if len(size) == 1 else size
