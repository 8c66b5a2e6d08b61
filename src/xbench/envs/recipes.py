"""What each built-in backend's framework needs in order to import."""

import platform
from dataclasses import dataclass

from packaging.version import Version

from xbench.errors import UsageError


@dataclass(frozen=True)
class Recipe:
    name: str  # the same for -b, pip and import
    version: str  # installed when none is asked for
    oldest: str  # the first release that its adapter runs, on Python 3.10
    size: str  # of its environment, to tell the user before a build
    pythons: tuple[str, ...] = ("3.13", "3.12", "3.11", "3.10")  # the newest first
    extras: str = ""  # as a requirement writes them
    companions: tuple[str, ...] = ()  # packages that it or its adapter needs, and does not declare
    left_out: tuple[str, ...] = ()  # dependencies that it declares, and runs without
    numpy_2_from: str = "0"  # its first release that works with NumPy 2
    processors: tuple[str, ...] = ()  # with wheels; none means all

    def requirements(self, version: str) -> list[str]:
        wanted = [f"{self.name}{self.extras}=={version}"]
        if self.name != "numpy":
            wanted.append("numpy" if Version(version) >= Version(self.numpy_2_from) else "numpy<2")
        return [*wanted, *self.companions]

    def refuse_if_too_old(self, version: str) -> None:
        if Version(version) < Version(self.oldest):
            raise UsageError(
                f"{self.name}=={version} is older than xbench supports. Use {self.name}=="
                f"{self.oldest} or newer, or try an install of your own: -b {self.name}:python=PATH"
            )

    def obstacle(self) -> str | None:
        """Why it cannot be installed on this machine, if so."""
        if self.processors and platform.machine() not in self.processors:
            return f"{self.name} has no wheel for {platform.machine()} processors"
        return None


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("torch", version="2.13.0", oldest="1.12.0", size="up to 7 GB", numpy_2_from="2.3"),
        Recipe(
            "megengine",
            version="1.13.0",
            oldest="1.13.0",
            size="1.8 GB",
            pythons=("3.10",),
            # The headless OpenCV stands in for the one that needs libGL.
            companions=("setuptools==80.10.2", "opencv-python-headless==4.11.0.86"),
            left_out=("opencv-python", "pyarrow"),
            numpy_2_from="2",
            processors=("x86_64",),
        ),
        # Older releases of JAX bring jaxlib only with an extra.
        Recipe(
            "jax",
            version="0.10.2",
            oldest="0.4.18",
            size="600 MB",
            extras="[cpu]",
            numpy_2_from="0.4.26",
        ),
        Recipe(
            "onnxruntime",
            version="1.32.0",
            oldest="1.12.0",
            size="200 MB",
            companions=("onnx",),
            numpy_2_from="1.19",
        ),
        Recipe("numpy", version="2.4.6", oldest="1.21.2", size="80 MB"),
        Recipe(
            "openvino",
            version="2026.5.1",
            oldest="2024.0.0",
            size="260 MB",
            left_out=("openvino-telemetry",),
            numpy_2_from="2024.4",
        ),
    )
}
