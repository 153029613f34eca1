#!/usr/bin/env bash
# Installs what is missing, builds Troupe and times it beside TRL and llama.cpp. See `bench/run.sh --help`.
# `bench/run.sh sentiment` judges a model trained by the sentiment recipe instead,
# `bench/run.sh distillation` compares a student trained with and without a teacher,
# `bench/run.sh families` times pre-training, encoders, T5, experts and beams beside transformers,
# `bench/run.sh frontier` draws reward against KL for each method,
# `bench/run.sh scaling` times replicas, staleness, recovery and checkpoints,
# `bench/run.sh growth` a run at ten times the batch, the data, the steps and the length,
# `bench/run.sh sharding` the speed and memory of an actor's ranks, and
# `bench/run.sh dispatch` the scheduler's cost with up to 1,000 actors.
set -euo pipefail
caller=$PWD
cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh

install_build_packages python3-venv libopenblas0-openmp
if [[ ${1-} == dispatch ]]; then
    install_packages libcmocka-dev libsimde-dev g++
    configure build -DTROUPE_TESTS=ON
    cmake --build build --parallel "$(nproc)" --target dispatch_cost >&2
    exec build/tests/dispatch_cost
fi
[[ ${1-} != sharding ]] || install_packages mpich libmpich-dev
use_python_environment
build_troupe build
if [[ ${1-} =~ ^(sentiment|families|frontier|scaling|sharding|growth|distillation)$ ]]; then
    exec env --chdir="$caller" PYTHONPATH="$PWD" python -m "bench.$1" "${@:2}"
fi
cmake --build build --target ceiling >&2
llama=${XDG_CACHE_HOME:-$HOME/.cache}/troupe/llama.cpp
if [[ ! -d $llama ]] && command -v micromamba >/dev/null; then
    say "Installing llama.cpp with micromamba into $llama"
    micromamba create --quiet --yes --prefix "$llama" --override-channels --channel conda-forge \
        'llama.cpp=*=cpu*' >&2
fi
exec python -m bench "$@"
