#!/usr/bin/env bash
# Runs every linter, and fails if any did. `tests/run.sh lint` sets up what this needs.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh

# Layout and findings change between LLVM releases, so only this one's can fail the run.
LLVM_VERSION=14
failed=()

check() {
    say "$1"
    "${@:2}" || failed+=("$1")
}

# check_llvm TOOL FUNCTION calls FUNCTION with the program to use.
check_llvm() {
    if command -v "$1-$LLVM_VERSION" >/dev/null; then
        check "$1" "$2" "$1-$LLVM_VERSION"
    else
        say "$1 is not version $LLVM_VERSION here, so its findings are only advice"
        "$2" "$1" || true
    fi
}

# files_ending_in 'c|h'
files_ending_in() {
    find . -regextype egrep \( -path './build*' -o -path ./runs -o -name '.?*' \) -prune -o \
        -regex ".*\.($1)" -print0
}

format_c() {
    files_ending_in 'c|h|cpp|cu|cuh' | xargs -0 "$1" --dry-run --Werror
}

# clang-tidy checks a file once for each way that it is compiled, so every instruction set is seen.
# It sees CUDA sources as the emulator compiles them, and not as nvcc does.
tidy_c() {
    mkdir -p build/lint
    jq 'map(select(.command | contains("/troupe_cuda.dir/") | not))' build/compile_commands.json \
        >build/lint/compile_commands.json
    files_ending_in 'c|cpp|cu' | xargs -0 -n 1 -P "$(nproc)" "$1" -p build/lint --quiet 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

check_llvm clang-format format_c
check 'ruff check' ruff check --quiet
check 'ruff format' ruff format --check --quiet
check mypy mypy --no-error-summary
check shellcheck shellcheck --external-sources .ci/run ./*/*.sh
check_llvm clang-tidy tidy_c

((${#failed[@]} == 0)) || die "these linters failed: ${failed[*]}"
