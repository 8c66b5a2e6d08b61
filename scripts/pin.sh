#!/usr/bin/env bash
# Rewrites pins.txt from pyproject.toml. Pass --upgrade to move every pin but torch's.
set -euo pipefail
cd "$(dirname -- "${BASH_SOURCE[0]}")/.."

.venv/bin/uv pip compile pyproject.toml --extra dev --extra jax --extra onnxruntime \
  --constraint <(echo torch==2.13.0) --universal --python-version 3.10 \
  --no-header --no-annotate --quiet --output-file scripts/pins.txt "$@"
