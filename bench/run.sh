#!/usr/bin/env bash
# Installs what is missing, builds Troupe and times it beside TRL. See `bench/run.sh --help`.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh

install_build_packages python3-venv libopenblas0-openmp
use_python_environment
build_troupe build
exec python -m bench "$@"
