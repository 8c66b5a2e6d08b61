"""A torch or ONNX model as a layer list, at each size that --batch and --dim ask for."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from xbench.errors import UsageError, suggest
from xbench.importers.collector import LayerCollector
from xbench.importers.layer_work import LeftOut
from xbench.importers.torch_calls import work_of
from xbench.plan.request import Sizes
from xbench.plan.sweeps import ListedLayer, Source
from xbench.protocol.calls import Recording
from xbench.protocol.messages import Built
from xbench.protocol.work import ModelRow, NamedModel, OnnxModel, TorchModel

WORTH_NAMING = 0.02  # of the model's time
UNSTEADY = "The model's work differs from call to call; these are the layers of its first call."

# Has a worker build a torch model at a size, and record its operators.
Recorder = Callable[[TorchModel, ModelRow], tuple[Built, Recording]]


def check_dims(dims: Iterable[str], free: list[str], shown: str) -> None:
    for name in dims:
        if name not in free:
            hint = suggest(name, dict.fromkeys(free)) if free else "It is for a model's inputs."
            raise UsageError(f"--dim {name}: {shown} has no free axis of this name. {hint}")


def read_model(model: NamedModel, sizes: Sizes, record: Recorder) -> Source:
    """Once for each size, as only the model knows how its layers follow its inputs."""
    axes = {"batch": sizes.batches, **sizes.dims}
    swept = [axis for axis, values in axes.items() if len(values) > 1]
    sources = []
    for batch, dims in sizes.combinations():
        if isinstance(model, OnnxModel):
            from xbench.importers.onnx.reader import read_onnx  # onnx is slow to import

            source = read_onnx(model.path, model.name, batch, dims)
        else:
            built, recording = record(model, ModelRow(batch=batch, dims=tuple(dims.items())))
            source = read_recording(built, recording, model.name)
        for sweep in source.sweeps:
            sweep.variant = {axis: dims.get(axis, batch) for axis in swept}
        sources.append(source)
    least_covered = min(
        (source.listing for source in sources if source.listing),
        key=lambda listing: (listing.covered or 0, not listing.heavy_left_out),
    )
    sweeps = [sweep for source in sources for sweep in source.sweeps]
    return replace(sources[0], sweeps=sweeps, listing=least_covered)


def read_recording(built: Built, recording: Recording, name: str) -> Source:
    """A torch model's calls as layers, with their share of the time of all its operators."""
    layers = LayerCollector(name, merge=True, is_model=True)
    covered = 0.0
    left_out_shares: dict[str, float] = defaultdict(float)
    on_images = channels_last = 0
    total_ns = max(1, sum(recorded.ns for recorded in recording.calls))
    for recorded in recording.calls:
        call = recorded.call
        share = recorded.ns / total_ns
        title = recorded.module or call.op
        try:
            work = work_of(call)
        except LeftOut as why:
            layers.leave_out(call.op, why, cost=0)  # the measured share says more
            left_out_shares[call.op] += share
            continue
        layers.add(work, ListedLayer(title, 1, f"{name}, layer '{title}'"))
        covered += share
        if "resolution" in work.given:
            on_images += 1
            if any(tensor.channels_last for tensor in call.inputs):
                channels_last += 1
    notes = [] if recording.is_steady else [UNSTEADY]
    notes += built.warnings
    if channels_last:
        notes.append(
            f"{channels_last} of its {on_images} convolutions and pools ran "
            "channels-last; --layout nhwc times them so."
        )
    ranked = sorted(left_out_shares.items(), key=lambda item: -item[1])
    if large := [f"{op} {share:.0%}" for op, share in ranked if share > WORTH_NAMING]:
        notes.append(f"The largest shares of its time that are left out: {', '.join(large[:3])}.")
    source = layers.source(notes=notes, covered=min(covered, 1.0))
    return replace(source, free_axes=built.axes)
