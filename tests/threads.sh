#!/usr/bin/env bash
# Builds troupe with the thread sanitizer in build-threads/, and gives it the runs of
# tests/threads/races.py. Arguments go to pytest. `tests/run.sh` sets up what this needs.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh

# The sanitizer does not see OpenMP's barriers, so every run has threads=1.
build_troupe build-threads -DTROUPE_CUDA=OFF -DTROUPE_MPI=OFF \
    -DCMAKE_C_FLAGS='-fsanitize=thread -g1'
use_python_environment
# Older sanitizers cannot place their shadow memory under newer kernels' wider randomization.
TROUPE=build-threads/troupe setarch --addr-no-randomize \
    python -m pytest --quiet tests/threads/races.py "$@"
