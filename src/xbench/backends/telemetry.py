"""Keeps frameworks from reporting their use. It must run before they are imported."""

import os
import sys


def switch_off() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO has no such variable. It uses a stub when this package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
