#!/usr/bin/env bash
# Runs every linter, and fails if any did. `tests/run.sh lint` sets up what this needs.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh

# Layout and findings change between LLVM releases, so only this one's can fail the run.
LLVM_VERSION=14
LINT=build-lint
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
        say "$1 is not version $LLVM_VERSION here, so its findings are only advice: see $LINT/$1.log"
        mkdir -p "$LINT"
        "$2" "$1" &>"$LINT/$1.log" || true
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

# tidy CLANG_TIDY [OPTION...] checks the files that its input names.
tidy() {
    xargs -0 -r -n 1 -P "$(nproc)" "$@" -p "$LINT/once" --quiet 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

# tidy_joined CLANG_TIDY FOLDER EXTENSION
# C++ files take longer to read their headers than to check, so a folder's are checked as one. Only
# if that finds something are they checked one by one, which says where.
tidy_joined() {
    local sources=("$2"/*."$3") joined=$LINT/joined/sources.$3
    # The first file that includes a header stands for the others.
    awk '/^#include/ { if ($0 in first && first[$0] != FILENAME) next; first[$0] = FILENAME } 1' \
        "${sources[@]}" >"$joined"
    jq --arg from "$PWD/${sources[0]}" --arg to "$PWD/$joined" \
        'map(select(.file == $from) | .file = $to | .command |= (split($from) | join($to)))' \
        "$LINT/once/compile_commands.json" >"$LINT/joined/compile_commands.json"
    cp "$2/.clang-tidy" "$LINT/joined/"
    "$1" -p "$LINT/joined" "$joined" &>/dev/null ||
        printf '%s\0' "${sources[@]}" | tidy "$1"
}

# It sees CUDA sources as the emulator compiles them, and not as nvcc does.
tidy_c() {
    local status=0
    configure "$LINT" -DTROUPE_TESTS=ON -DTROUPE_CUDA=OFF
    mkdir -p "$LINT/once" "$LINT/joined"
    jq 'unique_by(.file)' "$LINT/compile_commands.json" >"$LINT/once/compile_commands.json"
    {
        tidy_joined "$1" kernels/cuda cu || status=1
        tidy_joined "$1" tests/emulator cpp && exit "$status"
    } &
    files_ending_in 'c|cpp|cu' | grep -zvE '^./(kernels/cuda/[^/]*\.cu|tests/emulator/[^/]*\.cpp)$' |
        tidy "$1" || status=1
    wait $! && return "$status"
}

check 'include order' tests/include_order.sh
check_llvm clang-format format_c
check 'ruff check' ruff check --quiet
check 'ruff format' ruff format --check --quiet
check mypy mypy --no-error-summary
check shellcheck shellcheck --external-sources .ci/run ./*/*.sh
check_llvm clang-tidy tidy_c

((${#failed[@]} == 0)) || die "these linters failed: ${failed[*]}"
