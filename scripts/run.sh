#!/usr/bin/env bash
# Runs xbench with these arguments, after setting up .venv if need be.
set -euo pipefail
root=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"

set_up ""
exec "$venv/bin/xbench" "$@"
