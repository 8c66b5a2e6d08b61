#!/usr/bin/env bash
# Runs the tests, after setting up .venv if need be. Arguments go to pytest.
set -euo pipefail
root=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"

set_up "[dev,jax,onnxruntime]"
cd "$root"
# Most of the time goes into starting frameworks, on one core. -n 0 runs one test at a time.
exec "$venv/bin/pytest" -n 2 --dist loadfile "$@"
