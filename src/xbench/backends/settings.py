"""How a setting is declared, those that several backends share, and a target's values for them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any


@dataclass(frozen=True)
class Setting:
    """One `name=value` of -b. The default's type makes it a switch, a whole number or text."""

    name: str
    default: bool | int | str
    help: str = ""
    choices: tuple[str, ...] = ()  # the words that text may be; none means any

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise ValueError(f"'{self.name}' cannot name a setting; use a-z, 0-9 and _")
        if not isinstance(self.default, bool | int | str):
            raise ValueError(f"the default of {self.name} must be a bool, an int or a str")

    @property
    def values(self) -> str:
        """What it may be set to, for help."""
        if isinstance(self.default, bool):
            return "on, off" if self.default else "off, on"
        return ", ".join(self.choices) or ("N" if isinstance(self.default, int) else "TEXT")


def by_name(*settings: Setting) -> dict[str, Setting]:
    return {setting.name: setting for setting in settings}


# Every backend has these. A default of "auto" is resolved before the backend computes anything.
UNIVERSAL = by_name(
    Setting("device", "auto", "Where it runs.", ("cpu", "cuda[:N]", "xpu[:N]", "mps")),
    Setting("threads", 1, "CPU threads."),
    Setting("allocator", "settled", "keep avoids page faults.", ("settled", "keep", "system")),
    Setting("cache", "warm", "cold rotates the inputs.", ("warm", "cold")),
    Setting("placement", "apart", "Keep busy threads on separate cores.", ("apart", "system")),
    Setting("weights", "auto", "Constant weights may be packed ahead.", ("constant", "input")),
)

LAYOUT = Setting("layout", "nchw", "Order of axes in memory.", ("nchw", "nhwc"))
COMPILE = Setting("compile", False, "torch.compile, MegEngine's trace, or jit; on for JAX.")
AUTOTUNE = Setting("autotune", False, "Try the algorithms; on for CUDA.")
TF32 = Setting("tf32", False, "Let CUDA round float32 to TF32.")

# Each built-in backend's optional settings, here as the xbench process cannot import an adapter.
BUILT_IN = {
    "torch": by_name(
        LAYOUT,
        COMPILE,
        AUTOTUNE,
        TF32,
        Setting("mkldnn", True, "Let torch use oneDNN."),
        Setting("autocast", "off", "Mixed precision.", ("off", "bfloat16", "float16")),
    ),
    "megengine": by_name(LAYOUT, COMPILE, AUTOTUNE, TF32),
    "jax": by_name(LAYOUT, COMPILE, AUTOTUNE, TF32),
    "onnxruntime": by_name(AUTOTUNE, TF32),
    "numpy": by_name(),
    "openvino": by_name(),
}
SETTINGS = UNIVERSAL | {
    name: setting for settings in BUILT_IN.values() for name, setting in settings.items()
}


@dataclass(init=False)
class Settings:
    """A target's values, as attributes. A setting that was not chosen has its default."""

    device: str  # "cpu", or an accelerator with its number, as in "cuda:0"
    threads: int
    autotune: bool
    layout: str
    compile: bool
    tf32: bool
    allocator: str
    cache: str
    placement: str
    weights: str

    def __init__(
        self, device: str, threads: int, autotune: bool | None = None, **chosen: Any
    ) -> None:
        vars(self).update({name: setting.default for name, setting in SETTINGS.items()}, **chosen)
        self.device, self.threads = device, threads
        self.compile = chosen.get("compile")  # type: ignore[assignment]  # a backend fills in None
        self.autotune = device != "cpu" if autotune is None else autotune

    @property
    def gpu(self) -> int | None:
        return None if self.device == "cpu" else int(self.device.partition(":")[2])

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A backend's own settings."""
