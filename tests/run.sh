#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: tests/run.sh [lint] [test] [sanitize]

Installs what is missing (apt packages; once, a Python environment with PyTorch), then runs the
given stages, or all of them:
  lint      clang-format, clang-tidy, ruff, mypy and shellcheck
  test      the C and Python tests, on build/
  sanitize  most of those tests under the address and undefined-behaviour sanitizers, on build-sanitize/

The Python environment lives in ~/.cache/troupe, or in $TROUPE_VENV if that is set.
The CUDA toolkit is optional: without nvcc on PATH, the kernels are tested under emulation alone.
END
}

TEST_OPTIONS=(-DTROUPE_TESTS=ON -DTROUPE_WERROR=ON)

# Slow tests of figures, scripts and deadlines. Quicker ones take the same C code through the sanitizers.
NOT_SANITIZED=(-m 'not real_models' -k 'not (lost_actor and (stop or ppo)) and not (killed_scheduler and ppo)'
    --ignore tests/bench --ignore tests/cuda
    --ignore tests/actors/algorithms/test_known_optimum.py
    --ignore tests/actors/algorithms/test_losses_follow_trl.py
    --ignore tests/actors/placement/test_placed_runs.py
    --ignore tests/actors/telemetry/test_wandb_client.py)

build_for() {
    case $1 in
    test) build_troupe build "${TEST_OPTIONS[@]}" ;;
    sanitize) build_troupe build-sanitize "${TEST_OPTIONS[@]}" -DTROUPE_SANITIZE=ON -DTROUPE_CUDA=OFF ;;
    esac
}

# run_tests FOLDER [PYTEST_OPTION...]
# One worker more than cores, as the tests of deadlines and outages mostly wait.
run_tests() {
    say "Running the C tests in $1/"
    (cd "$1" && ctest --output-on-failure --no-tests=error --parallel "$(nproc)")
    say "Running the Python tests on $1/troupe"
    scripts/duckdb.sh || say "The Parquet tests will skip"
    TROUPE=$1/troupe python -m pytest --quiet --numprocesses $(($(nproc) + 1)) --dist loadfile \
        "${@:2}"
}

packages=(g++ python3-venv libcmocka-dev libsimde-dev jq openssl patchelf binutils iproute2)
(($#)) || set -- lint test sanitize
for stage in "$@"; do
    case $stage in
    lint)
        packages+=(shellcheck 'clang-format-14|clang-format' 'clang-tidy-14|clang-tidy'
            'libomp-14-dev|libomp-dev')
        ;;
    test | sanitize) ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
    esac
done

cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh
install_build_packages "${packages[@]}"
# Installing with pip leaves cores idle, so the builds run beside it.
(for stage in "$@"; do build_for "$stage"; done) &
use_python_environment
wait $!

for stage in "$@"; do
    case $stage in
    lint)
        configure build "${TEST_OPTIONS[@]}"
        tests/lint.sh
        ;;
    test) run_tests build ;;
    sanitize) run_tests build-sanitize "${NOT_SANITIZED[@]}" ;;
    esac
done
say "Passed in $SECONDS s: $*"
