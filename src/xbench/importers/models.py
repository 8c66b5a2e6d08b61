"""A torch or ONNX model as a layer list, at each size that --batch and --dim ask for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from xbench.errors import UsageError, suggest
from xbench.importers.collector import LayerCollector, LeftOut
from xbench.importers.model_names import NamedModel, OnnxModel
from xbench.importers.torch_calls import work_of
from xbench.plan.request import Sizes
from xbench.plan.sweeps import ListedLayer, Source
from xbench.protocol.calls import Recording
from xbench.protocol.messages import Built
from xbench.protocol.work import ModelRow, TorchModel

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
    swept = [axis for axis, own in {"batch": sizes.batches, **sizes.dims}.items() if len(own) > 1]
    sources = []
    for batch, dims in sizes.combinations():
        if isinstance(model, OnnxModel):
            from xbench.importers.onnx.reader import read_onnx  # onnx is slow to import

            sources.append(read_onnx(model.path, model.name, batch, dims))
        else:
            built, recording = record(model, ModelRow(batch=batch, dims=tuple(dims.items())))
            sources.append(read_recording(built, recording, model.name))
        for sweep in sources[-1].sweeps:
            sweep.fixed = {axis: dims.get(axis, batch) for axis in swept}
    listings = [source.listings[0] for source in sources]
    least = min(listings, key=lambda listing: (listing.covered or 0, not listing.heavy_left_out))
    sweeps = [sweep for source in sources for sweep in source.sweeps]
    return replace(sources[0], sweeps=sweeps, listings=[least])


def read_recording(built: Built, recording: Recording, name: str) -> Source:
    """A torch model's calls as layers, with their share of the time of all its operators."""
    layers, covered = LayerCollector(name, merge=True, is_model=True), 0.0
    lacking: dict[str, float] = defaultdict(float)
    channels_last: Counter[bool] = Counter()
    total_ns = max(1, sum(recorded.ns for recorded in recording.calls))
    for recorded in recording.calls:
        call = recorded.call
        share = recorded.ns / total_ns
        title = recorded.module or call.op
        try:
            found = work_of(call)
        except LeftOut as why:
            layers.leave_out(call.op, why, cost=0)  # the measured share says more
            lacking[call.op] += share
            continue
        layers.add(found, ListedLayer(title, 1, f"{name}, layer '{title}'"))
        covered += share
        if "resolution" in found.given:
            channels_last[any(tensor.channels_last for tensor in call.inputs)] += 1
    notes = [] if recording.is_steady else [UNSTEADY]
    notes += built.warnings
    if channels_last[True]:
        notes.append(
            f"{channels_last[True]} of its {channels_last.total()} convolutions and pools ran "
            "channels-last; --layout nhwc times them so."
        )
    ranked = sorted(lacking.items(), key=lambda item: -item[1])
    if large := [f"{op} {share:.0%}" for op, share in ranked if share > WORTH_NAMING]:
        notes.append(f"The largest shares of its time that are left out: {', '.join(large[:3])}.")
    source = layers.source(notes=notes)
    source.dims, source.listings[0].covered = built.axes, min(covered, 1.0)
    return source
