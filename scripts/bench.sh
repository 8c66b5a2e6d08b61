#!/usr/bin/env bash
# Times five built-in suites, saves a results file for each, and writes one page for them all.
# Copy it as a start for your own sweep.
set -uo pipefail
xbench=$(dirname -- "${BASH_SOURCE[0]}")/run.sh

full=false folder="" options=()
for word in "$@"; do
  if [[ $word == --full ]]; then
    full=true
  elif [[ -z $folder && ${#options[@]} == 0 && $word != -* ]]; then
    folder=$word
  else
    options+=("$word")
  fi
done
if [[ -z $folder ]]; then
  echo "Usage: bench.sh FOLDER [--full] [xbench options]" >&2
  echo "Without --full, the suites are cut down to suit two CPU cores. --full is meant for a GPU." >&2
  exit 2
fi
mkdir -p -- "$folder" || exit 2

failed=() saved=()
bench() {  # SUITE, then pairs of an option and its value that cut it down to size
  local suite=$1 smaller=()
  shift
  while (($#)); do
    # A repeated option adds to its list, so one that you give replaces ours here.
    $full || [[ " ${options[*]-} " == *" $1"[\ =]* ]] || smaller+=("$1" "$2")
    shift 2
  done
  "$xbench" run "$suite" --save "$folder/$suite.json" \
    ${smaller[@]+"${smaller[@]}"} ${options[@]+"${options[@]}"}
  local status=$?
  case $status in
    0) ;;
    130) exit 130 ;;
    *) failed+=("$suite") ;;
  esac
  # After status 2 the file, if there is one, is not from this run.
  [[ $status != 2 && -f $folder/$suite.json ]] && saved+=("$folder/$suite.json")
  echo
}

bench large-kernel --batch 1 --channels 64
bench edge-conv --batch 2
bench pooling --tag short
bench broadcast --size 1M
bench basic-ops --size 16,64K

if ((${#saved[@]})); then
  "$xbench" report -o "$folder/report.html" -- "${saved[@]}" || failed+=(report)
fi

if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
