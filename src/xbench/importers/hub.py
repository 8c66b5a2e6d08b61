"""Models on the Hugging Face hub, and local folders like them. Workers get only a folder."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xbench.errors import UsageError
from xbench.protocol.work import HubModel

PREFIX = "hf:"
# A revision stands after the repository, or after the path of an ONNX file.
NAME = re.compile(
    r"(?P<repository>[\w.-]+(/[\w.-]+)?)(@(?P<early>[\w.-]+)(?=/.+\.onnx))?"
    r"(/(?P<file>.+\.onnx))?(@(?P<late>[\w./-]+))?",
    re.I,
)
# Neither code nor a pickle is ever downloaded.
WANTED = ["config.json", "preprocessor_config.json", "modules.json", "model*.safetensors*"]


def hub_model(name: str) -> HubModel:
    """Downloads the files, unless they are in the hub's cache or `name` is a folder."""
    folder = os.path.expanduser(name.removeprefix(PREFIX))
    revision = ""
    if not os.path.isdir(folder):
        folder, revision = _download(name, WANTED)
    config = _read_json(name, Path(folder, "config.json"))
    _refuse_code_and_pickles(name, Path(folder), config)
    packages = ["timm"] if "pretrained_cfg" in config else ["transformers"]
    if config.get("use_timm_backbone", bool(config.get("backbone"))):
        packages.append("timm")
    return HubModel(name, os.path.abspath(f"{folder}/config.json"), revision, tuple(packages))


def files_of(model: HubModel) -> list[str]:
    folder = Path(model.path).parent
    return [str(path) for pattern in WANTED for path in sorted(folder.glob(pattern))]


def onnx_file(name: str) -> tuple[str, str]:
    """Downloads an ONNX file and its external weights. Returns its path and its revision."""
    from xbench.importers.onnx.file import external_files  # onnx is slow to import

    file = _parsed(name)["file"]
    folder, revision = _download(name, [file])
    path = os.path.join(folder, file)
    if not os.path.isfile(path):
        raise UsageError(f"{name}: the repository has no file {file}")
    if weights := [os.path.relpath(data, folder) for data in external_files(path, name)]:
        _download(name, weights, revision)
    return path, revision


def is_onnx(name: str) -> bool:
    match = NAME.fullmatch(name.removeprefix(PREFIX))
    return bool(match and match["file"])


def _parsed(name: str) -> re.Match[str]:
    if match := NAME.fullmatch(name.removeprefix(PREFIX)):
        return match
    raise UsageError(
        f"{name} is no folder. For the hub, write hf:OWNER/NAME[@REVISION] or "
        "hf:OWNER/NAME/PATH.onnx"
    )


def _download(name: str, patterns: list[str], revision: str | None = None) -> tuple[str, str]:
    """The folder in the hub's cache, and its commit."""
    from huggingface_hub import snapshot_download  # it is slow to import
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[misc]
        """Only on a terminal, and gone once it is done."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **options | {"disable": None, "leave": False})

    parts = _parsed(name)
    revision = revision or parts["early"] or parts["late"]
    try:
        folder = snapshot_download(
            parts["repository"], revision=revision, allow_patterns=patterns, tqdm_class=Progress
        )
    except Exception as error:  # the hub's errors and its HTTP library's share no narrower base
        raise UsageError(f"{name}: {_cause(error)}") from None
    return str(folder), os.path.basename(folder)


def _cause(error: BaseException) -> str:
    from huggingface_hub import errors

    cause = error.__cause__ or error  # any refusal may come wrapped in "not in the cache"
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError) or isinstance(cause, errors.GatedRepoError):
        return "this model is gated; accept its terms on the hub, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision; give a branch, a tag or a commit"
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return "the hub has no such model, or does not show it; check the name, or set HF_TOKEN"
    if isinstance(error, OSError) and error.errno:
        return f"it cannot be stored ({error.strerror}); set HF_HOME to a folder with room"
    return (
        "it is not in the cache, and the hub cannot be reached; check the network, HF_ENDPOINT "
        "and HF_HUB_OFFLINE"
    )


def _read_json(name: str, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UsageError(
            f"{name} has no {path.name}, so it is no transformers or timm model. "
            "For an ONNX file in it, add the file's path"
        ) from None
    except (OSError, ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise UsageError(f"{name}: its {path.name} is damaged; download or save the model again")
    return content


def _refuse_code_and_pickles(name: str, folder: Path, config: dict[str, Any]) -> None:
    """A model with classes of its own is refused by the worker, which knows transformers'."""
    for key, value in _settings(config):
        if "implementation" in key and "/" in str(value):
            raise UsageError(f"{name} needs a kernel from the hub, and xbench runs no such code")
    files = [config.get("transformers_weights", "model.safetensors")]
    if (index := folder / "model.safetensors.index.json").exists():
        shards = _read_json(name, index).get("weight_map")
        files = list(shards.values()) if isinstance(shards, dict) else [None]
    if not all(str(file).endswith(".safetensors") and (folder / file).is_file() for file in files):
        raise UsageError(
            f"{name} has no weights in safetensors, and xbench loads no pickle, as that can run "
            "any code. If you trust it, load it in a .py file's build()"
        )


def _settings(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Every key and value, including those of nested configs, such as a backbone's."""
    for key, value in config.items():
        yield key, value
        if isinstance(value, dict):
            yield from _settings(value)
