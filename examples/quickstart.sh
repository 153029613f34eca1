#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: examples/quickstart.sh [key=value ...]

Installs the apt packages that are missing, builds Troupe, teaches distilgpt2 to write positive
film reviews with PPO, and prints replies from before and after. Each key=value overrides a setting
of configs/ppo_sentiment.yaml, such as steps=10 or output=my_run. An earlier run is moved aside,
unless resume=auto is given to continue it. A run takes 2.3 GB of disk with its checkpoint.
END
}

SHOWN_PROMPTS=6

# print_replies FILE compares the first evaluation of a run with the last.
print_replies() {
    jq --slurp --raw-output --argjson shown "$SHOWN_PROMPTS" '
        def rounded: . * 100 | round / 100;
        def one_line: if type == "string" then gsub("\\s+"; " ") else tojson end;
        group_by(.step)
        | (if length > 1 then [first, last] else . end)
        | map({rows: ., name: (if .[0].step == 0 then "before" else "after " end)}) as $sides
        | (range([$shown, (first | length)] | min) as $i
           | "\n\(first[$i].prompt | one_line) ...",
             ($sides[] | .rows[$i] as $row
              | "  \(.name) \($row.response | one_line)  [reward \($row.reward | rounded)]")),
          "\nMean reward on \(first | length) held-out prompts:",
          ($sides[] | "  \(.name)  \(.rows | map(.reward) | add / length | rounded)")
    ' "$1"
}

# The recipe runs from the repository root, but the caller's paths start where the caller is.
output=runs/ppo_sentiment
overrides=()
for argument in "$@"; do
    key=${argument%%=*} value=${argument#*=}
    case $argument in
    -h | --help) usage && exit ;;
    output=?*)
        output=$(realpath --canonicalize-missing --no-symlinks -- "$value")
        argument=output=$output
        ;;
    *.model=* | data.train=* | data.eval=*)
        [[ ! -e $value ]] || argument=$key=$(realpath --no-symlinks -- "$value")
        ;;
    ?*=*) ;;
    *) usage >&2 && exit 2 ;;
    esac
    overrides+=("$argument")
done

cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh
install_build_packages jq
build_troupe build

say "Training (models are downloaded from huggingface.co on first use)"
build/troupe run configs/ppo_sentiment.yaml resume=never "${overrides[@]}"

if [[ -s $output/eval_samples.jsonl ]]; then
    print_replies "$output/eval_samples.jsonl"
else
    say "The run made no evaluation, so there are no replies to compare"
fi
printf '\nTry the trained model:\n  %q generate %q --prompt "This film is"\n' \
    "$PWD/build/troupe" "$(realpath "$output")"
