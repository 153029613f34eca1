#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [TARGET...]]
# Builds the fuzzer and runs each target for that much CPU time (default 300), one at a time.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."

OUT=build-fuzz
seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(ls tests/fuzz/corpus)

declare -A words_from=(
    [checkpoint]='engines/models actors/scheduler'
    [config]='actors/config'
    [megatron]='engines/data/corpus/token_file.c'
    [message]='protocol/message.c'
    [parquet]=engines/data
    [reward]='actors/rewards'
    [rows]=engines/data
    [safetensors]='engines/store/shard.c engines/store/layout.c'
    [template]='engines/text/jinja'
    [tokenizer]='engines/text'
)

# The short strings in a parser's source are the words of its language.
dictionary() {
    # shellcheck disable=SC2086 # The value is a list.
    grep -rohE --include='*.c' '"([^"\\]|\\.)*"' ${words_from[$1]} | grep -E '^"[!-[^-~]{1,32}"$' | sort -u
    cat tests/fuzz/values.dict
}

# libFuzzer's own limit is on wall time. At this one the kernel sends SIGXCPU, which entry.c
# takes as the end. It does not count child processes, where Parquet is read.
fuzz() (
    mkdir -p "$OUT/corpus/$1" "$OUT/found"
    dictionary "$1" >"$OUT/$1.dict"
    ulimit -S -t "$seconds"
    wall_limit=0
    [[ $1 != parquet ]] || wall_limit=$seconds
    FUZZ_TARGET=$1 TMPDIR=/dev/shm exec "${FUZZER:-$OUT/fuzzer}" -dict="$OUT/$1.dict" -max_len=8192 \
        -timeout=60 -rss_limit_mb=2048 -malloc_limit_mb=512 -close_fd_mask=2 -print_final_stats=1 \
        -max_total_time="$wall_limit" -artifact_prefix="$OUT/found/$1-" "$OUT/corpus/$1" "tests/fuzz/corpus/$1"
)

if [[ ! -v FUZZER ]]; then
    [[ -e build/CMakeCache.txt ]] || cmake -B build
    cmake --build build --target troupe_core -j "$(nproc)"
    make -s -j "$(nproc)" -f tests/fuzz/Makefile
fi
status=0
TIMEFORMAT='%U %S'
for target in "${targets[@]}"; do
    log=$OUT/$target.log result=passed
    if ! { time fuzz "$target"; } &>"$log"; then
        result="FAILED, see $log" status=1
    fi
    awk -v target="$target" -v result="$result" '
        $3 == "cov:" { edges = $4 }
        /^stat::number_of_executed_units/ { inputs = $2 }
        END { printf "%s: %d CPU seconds, %d inputs, %d edges, %s\n", target, $1 + $2, inputs, edges, result }
    ' "$log"
done
exit "$status"
