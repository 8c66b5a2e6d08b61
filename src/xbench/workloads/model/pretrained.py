"""Load a transformers or timm model from its folder, and make inputs that suit it."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from xbench.protocol.work import HubModel, ModelRow
from xbench.workloads.base import Misuse
from xbench.workloads.model.model import Model

SEQUENCE, IMAGE_SIDE, AUDIO_SECONDS = 128, 224, 5  # where the model does not fix them
PRETRAINING_HEADS = ("ForMaskedLM", "ForPreTraining")  # which nobody deploys


def model_factory(hub_model: HubModel) -> Callable[[ModelRow], Model]:
    """Does the imports, and returns the function that builds the model for a row."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error"}
    # torchvision fails here beside a build of torch that is not its own, such as a CPU one. Only
    # its detection operators need this part, and neither library uses those.
    skipped = "torchvision._meta_registrations"
    sys.modules.setdefault(skipped, ModuleType(skipped))
    config = _settings(hub_model, "config.json")
    if "pretrained_cfg" in config:
        return partial(_from_timm, hub_model, config, import_module("timm"))
    return partial(_from_transformers, hub_model, _class_of(hub_model, config))


def _settings(hub_model: HubModel, file: str) -> Any:
    path = Path(hub_model.path).with_name(file)
    return json.loads(path.read_bytes()) if path.exists() else {}


def _remark(hub_model: HubModel, what: str) -> str:
    revision = f" at revision {hub_model.revision[:12]}" if hub_model.revision else ""
    return f"{hub_model.name}{revision} is timed as {what}."


def _from_timm(hub_model: HubModel, config: dict[str, Any], timm: Any, row: ModelRow) -> Model:
    name, pretrained_cfg = config["architecture"], config["pretrained_cfg"]
    classes = config.get("num_classes", pretrained_cfg.get("num_classes", 0))
    arguments = {"num_classes": classes} | config.get("model_args", {})
    # Not create_model, which would follow a config's links to other repositories and to pickles.
    module = timm.models.model_entrypoint(name)(pretrained=False, **arguments)
    weights = Path(hub_model.path).with_name("model.safetensors")
    module.load_state_dict(import_module("safetensors.torch").load_file(weights))
    channels, height, width = pretrained_cfg["input_size"]
    image = _image(channels, height, width, dict(row.dims))
    return Model(module, (image,), {}, ("height", "width"), _remark(hub_model, f"timm's {name}"))


def _class_of(hub_model: HubModel, config: dict[str, Any]) -> Any:
    transformers = import_module("transformers")
    [name, *_] = config.get("architectures") or [""]
    is_known = isinstance(getattr(transformers, name, None), type)
    if "auto_map" in config and not is_known:
        raise Misuse(
            f"{hub_model.name} needs code from its own repository, which xbench does not run. "
            "If you trust it, load it in a .py file's build()"
        )
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise Misuse(
            f"{hub_model.name}: transformers {transformers.__version__} knows no model of type "
            f"'{config.get('model_type')}'; choose a later one with --with"
        )
    if is_known and not name.endswith(PRETRAINING_HEADS):
        return getattr(transformers, name)
    return transformers.AutoModel


def _loaded(hub_model: HubModel, model_class: Any) -> Any:
    folder = os.path.dirname(hub_model.path)
    module, loading = model_class.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    # Every release must get the same tokens, and the same values for weights that the file lacks.
    torch.manual_seed(0)
    for name, weight in sorted(module.named_parameters()):
        if name in loading["missing_keys"]:
            torch.nn.init.normal_(weight, std=0.02)
    if not getattr(module, "is_quantized", False):
        module.float()  # releases differ on whether they keep the dtype of the file
    return module


def _from_transformers(hub_model: HubModel, model_class: Any, row: ModelRow) -> Model:
    module = _loaded(hub_model, model_class)
    takes = inspect.signature(module.forward).parameters
    inputs, axes = _main_inputs(hub_model, module, dict(row.dims))
    what = type(module).__name__
    feeds_own_decoder = what.endswith(("ForSequenceClassification", "ForQuestionAnswering"))
    if "decoder_input_ids" in takes and not feeds_own_decoder:
        start = getattr(module.config, "decoder_start_token_id", None) or 0
        inputs["decoder_input_ids"] = torch.tensor([[start]])
        what += ": the encoder and the decoder's first step, without generating"
    elif module.can_generate():
        what += ": one forward pass over the prompt, without generating"
    elif _settings(hub_model, "modules.json"):
        what += ", without the pooling that sentence-transformers adds"
    if "use_cache" in takes:
        inputs["use_cache"] = False
    if "interpolate_pos_encoding" in takes and dict(row.dims).keys() & {"height", "width"}:
        inputs["interpolate_pos_encoding"] = True
    return Model(module, (), inputs, axes, _remark(hub_model, what))


def _main_inputs(
    hub_model: HubModel, module: Any, dims: dict[str, int]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The inputs by name, and the names of the axes that `dims` may set."""
    config, kind = module.config, module.main_input_name
    preprocessor = _settings(hub_model, "preprocessor_config.json")
    if kind == "input_ids":
        inputs = _tokens(hub_model, getattr(config, "text_config", config), dims)
        if module.can_generate() or not hasattr(config, "vision_config"):
            return inputs, ("sequence",)
        inputs["pixel_values"] = _pixels(config.vision_config, preprocessor, dims)  # as in CLIP
        return inputs, ("sequence", "height", "width")
    if kind == "pixel_values":
        return {kind: _pixels(config, preprocessor, dims)}, ("height", "width")
    if kind == "input_features" and hasattr(config, "num_mel_bins"):  # Whisper's 30 seconds
        return {kind: torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)}, ()
    if kind == "input_values":
        samples = dims.get("samples", AUDIO_SECONDS * preprocessor.get("sampling_rate", 16_000))
        return {kind: torch.randn(1, samples)}, ("samples",)
    raise Misuse(
        f"{hub_model.name} takes {kind}, which xbench cannot make. Load it in a .py file's "
        "build(), which gives its own inputs"
    )


def _tokens(hub_model: HubModel, config: Any, dims: dict[str, int]) -> dict[str, Any]:
    most = getattr(config, "max_position_embeddings", None) or sys.maxsize
    length = dims.get("sequence", min(SEQUENCE, most))
    if length > most:
        raise Misuse(f"--dim sequence={length}: {hub_model.name} has {most} positions")
    special = [getattr(config, f"{name}_token_id", None) for name in ("eos", "bos", "pad")]
    ordinary = torch.tensor([token for token in range(config.vocab_size) if token not in special])
    tokens = ordinary[torch.randint(len(ordinary), (1, length))]
    end = getattr(config, "eos_token_id", None)
    if isinstance(end, int) and end < config.vocab_size:
        tokens[0, -1] = end  # a classifier may read its result there
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def _pixels(config: Any, preprocessor: dict[str, Any], dims: dict[str, int]) -> torch.Tensor:
    """An image of the size that the model's preprocessor gives."""
    crop = preprocessor.get("crop_size") if preprocessor.get("do_center_crop", True) else None
    size = crop or preprocessor.get("size") or getattr(config, "image_size", IMAGE_SIDE)
    if isinstance(size, dict):
        size = [size.get(side) or size["shortest_edge"] for side in ("height", "width")]
    height, width = (size, size) if isinstance(size, int) else size
    return _image(getattr(config, "num_channels", 3), height, width, dims)


def _image(channels: int, height: int, width: int, dims: dict[str, int]) -> torch.Tensor:
    return torch.randn(1, channels, dims.get("height", height), dims.get("width", width))
