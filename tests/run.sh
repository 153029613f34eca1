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
With both of the last two, a Python test that the sanitizers take is not run on build/ as well.

The Python environment lives in ~/.cache/troupe, or in $TROUPE_VENV if that is set.
The CUDA toolkit is optional: without nvcc on PATH, the kernels are tested under emulation alone.
END
}

cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh

TEST_OPTIONS=(-DTROUPE_TESTS=ON -DTROUPE_WERROR=ON -DTROUPE_JOIN_SOURCES=ON)

# Slow tests, and those of memory. Quicker ones take the same C code through the sanitizers.
C_NOT_SANITIZED='cuda_ops_fp|cuda_cases|cuda_mixed|round_trip|dispatch_cost|parallel_layouts_[^2]'
NOT_SANITIZED='unsanitized or real_models'

is_asked() {
    [[ " ${stages[*]} " == *" $1 "* ]]
}

# build FOLDER [CMAKE_OPTION...]
build() {
    CMAKE_GENERATOR=Ninja build_troupe "$@" "${TEST_OPTIONS[@]}" 2>&1 |
        sed -uE '/^\[[0-9]+\/[0-9]+\] /d' >&2
}

# run_tests FOLDER C_TESTS_TO_LEAVE_OUT [PYTEST_OPTION...]
run_tests() {
    say "Running the C tests in $1/"
    (cd "$1" && ctest --output-on-failure --no-tests=error --exclude-regex "$2" --parallel "$(nproc)") ||
        failed+=("the C tests in $1/")
    say "Running the Python tests on $1/troupe"
    TROUPE=$1/troupe python -m pytest --quiet --numprocesses "$(nproc)" --dist loadfile "${@:3}" ||
        failed+=("the Python tests on $1/troupe")
}

# start NAME COMMAND... runs it on the time that the tests leave, many of which mostly wait.
start() {
    set -m
    (renice 19 "$BASHPID" >/dev/null && "${@:2}") </dev/null &>"$logs/$1" &
    set +m
    running[$1]=$!
}

finish() {
    local status=0
    say "Waiting for $1"
    wait "${running[$1]}" || status=$?
    unset "running[$1]"
    cat "$logs/$1" >&2
    return "$status"
}

start_on_python() {
    ! python3 -c 'import ensurepip' 2>/dev/null || use_python_environment
}

clean_up() {
    for job in "${running[@]}"; do
        kill -- "-$job" 2>/dev/null || true
    done
    rm -r "$logs"
}

packages=(g++ ninja-build python3-venv libcmocka-dev libsimde-dev git jq openssl patchelf binutils
    iproute2 mpich libmpich-dev)
(($#)) || set -- lint test sanitize
stages=("$@")
for stage in "$@"; do
    case $stage in
    lint)
        packages+=(shellcheck 'clang-format-14|clang-format' 'clang-tidy-14|clang-tidy'
            'libomp-14-dev|libomp-dev')
        ;;
    test | sanitize) packages+=(slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge) ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
    esac
done
! is_asked sanitize || packages+=(libc6-dbg) # leaks.supp names a function inside libc.

declare -A running=()
failed=()
logs=$(mktemp -d)
trap clean_up EXIT

# apt leaves the cores idle. If this has no Python yet, or fails, it is tried again below.
start Python start_on_python
install_build_packages "${packages[@]}"
! is_asked sanitize || start build-sanitize build build-sanitize -DTROUPE_SANITIZE=ON -DTROUPE_CUDA=OFF
! is_asked test || build build
finish Python || true
use_python_environment
! is_asked lint || start lint tests/lint.sh
if is_asked test || is_asked sanitize; then
    scripts/duckdb.sh || say "The Parquet tests will skip"
fi

if is_asked test && is_asked sanitize; then
    run_tests build '^$' -k "$NOT_SANITIZED or test_installed_library.py"
elif is_asked test; then
    run_tests build '^$'
fi
if is_asked sanitize; then
    finish build-sanitize
    # The MPI and NCCL modules export a table of the same name and size.
    export ASAN_OPTIONS=detect_odr_violation=1
    export LSAN_OPTIONS="suppressions='$PWD/tests/leaks.supp':print_suppressions=0"
    run_tests build-sanitize "$C_NOT_SANITIZED" -m "not ($NOT_SANITIZED)"
fi
! is_asked lint || finish lint || failed+=(lint)
((${#failed[@]} == 0)) || die "these failed after $SECONDS s:$(printf '\n  %s' "${failed[@]}")"
say "Passed in $SECONDS s: $*"
