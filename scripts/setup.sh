# Sourced by the other scripts. `set_up EXTRAS` makes sure that .venv holds xbench at pinned versions.

venv=$root/.venv

find_python() {
  local name
  for name in "${PYTHON:-python3}" python3.13 python3.12 python3.11 python3.10; do
    if "$name" -I -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))' \
      2>/dev/null; then
      echo "$name"
      return
    fi
  done
  echo "xbench needs Python 3.10 to 3.13. Install one, or name it: PYTHON=/path/to/python" >&2
  return 1
}

is_set_up() {
  local stamp=$venv/installed$1
  # A venv does not survive a move, so the stamp records where it was made.
  [[ -x $venv/bin/xbench && $stamp -nt $root/scripts/pins.txt && $stamp -nt $root/pyproject.toml ]] &&
    [[ $(<"$stamp") == "$root" ]]
}

install() {
  local python
  is_set_up "$1" && return  # by whoever held the lock first
  echo "Setting up $venv. This happens once, and may take a few minutes."
  if ! "$venv/bin/python" -I -m pip --version >/dev/null 2>&1; then
    python=$(find_python) && "$python" -I -m venv "$venv" || return
  fi
  if ! (cd "$root" && "$venv/bin/python" -I -m pip install --disable-pip-version-check \
    --constraint scripts/pins.txt --editable ".$1") >"$venv/install.log" 2>&1; then
    tail -n 15 "$venv/install.log"
    echo "The install failed. Check the network and the free space; the log is $venv/install.log"
    return 1
  fi
  echo "$root" | tee "$venv/installed" >"$venv/installed$1"
}

set_up() {
  is_set_up "$1" && return
  mkdir -p "$venv"
  (
    if command -v flock >/dev/null; then flock 9; fi
    install "$1"
  ) 9>"$venv/install.lock" >&2 </dev/null
}
