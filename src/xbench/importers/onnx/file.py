"""Open an ONNX file, and find the files in which it keeps its weights."""

import os
import re
from collections.abc import Iterator
from math import prod
from typing import Any, TypeVar

import onnx

from xbench.errors import UsageError

Message = TypeVar("Message")

MOST_BYTES = 2**31  # protobuf's own limit
SMALL = 64  # elements; a larger constant is a weight, and never a shape
# An absolute path, a way up, a backslash or a NUL.
UNSAFE_LOCATION = re.compile(r"^/|(^|/)\.\.(/|$)|[\\\0]")


def load(path: str, name: str) -> onnx.ModelProto:
    """The graph without the values of its weights. No external file is read."""
    try:
        if os.path.getsize(path) > MOST_BYTES:
            raise UsageError(
                f"{name} is over 2 GB, which no ONNX model is. Larger weights go in external files"
            )
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except MemoryError:
        raise UsageError(f"cannot read {name}: it does not fit in memory") from None
    except Exception:  # protobuf's errors depend on which of its implementations is installed
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise UsageError(f"{name} is not a valid ONNX model; export it again")
    for tensor in model.graph.initializer:
        if prod(tensor.dims) > SMALL:
            tensor.ClearField("raw_data")
    return model


def every(kind: type[Message], message: Any) -> Iterator[Message]:
    """Every message of this kind: a tensor may lie in an attribute, a subgraph or a function."""
    if isinstance(message, kind):
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            parts = [value] if hasattr(value, "ListFields") else value  # it may be repeated
            for part in parts:
                yield from every(kind, part)


def external_files(path: str, name: str) -> list[str]:
    """The files that the model names for its weights. They need not exist."""
    folder = os.path.dirname(path)
    return [os.path.join(folder, str(location)) for location in _locations(load(path, name))]


def checked_external_files(model: onnx.ModelProto, path: str, name: str) -> list[str]:
    """The real paths of its weights. A runtime will open them, so each must lie in its folder."""
    folder = os.path.dirname(path)
    # A model that is a link, as in Hugging Face's cache, has the link's and its target's folder.
    homes = (os.path.realpath(folder), os.path.dirname(os.path.realpath(path)))
    files = set()
    for location in _locations(model):
        is_plain = isinstance(location, str) and not UNSAFE_LOCATION.search(location)
        file = os.path.realpath(os.path.join(folder, location)) if is_plain else ""
        if not any(file.startswith(os.path.join(home, "")) for home in homes):
            raise UsageError(
                f"{name} keeps weights in {location!r}, which leads out of its own folder. "
                "xbench reads no such file; save the model with its data beside it"
            )
        if not os.path.isfile(file):
            raise UsageError(f"{name} keeps weights in {location!r}, which is not beside it")
        files.add(file)
    return sorted(files)


def _locations(model: onnx.ModelProto) -> set[str]:
    entries = (entry for tensor in every(onnx.TensorProto, model) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}
