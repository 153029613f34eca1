#!/usr/bin/env bash
# Checks and times Troupe on this host's GPU, and installs nothing. See `bench/gpu.sh --help`.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec python3 -m bench.gpu "$@"
