#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: examples/pipeline.sh [key=value ...]

Takes a base model through SFT. From that model it then trains a reward model, PPO against the
reward model, and DPO. Each stage reads the last one's model/ folder. The settings go to every stage.
Ctrl-C saves the stage and exits; the same command goes on from there.

  MODEL   the base model (HuggingFaceTB/SmolLM2-135M)
  DATA    preference pairs (configs/data/courtesy.jsonl); SFT takes their chosen replies
  OUTPUT  the folder for the four runs (runs/pipeline)
  TROUPE  the program (build/troupe, or the one installed with this script)
END
}

[[ ${1-} != -h && ${1-} != --help ]] || { usage && exit; }

root=$(dirname "$(realpath "$0")")/..
troupe=$root/build/troupe
[[ -x $troupe || ! -x $root/../../bin/troupe ]] || troupe=$root/../../bin/troupe
troupe=${TROUPE:-$troupe}
output=${OUTPUT:-runs/pipeline}
settings=("$@")
[[ -x $troupe ]] || { echo "error: $troupe is missing; build it with examples/quickstart.sh" >&2 && exit 2; }

# An interrupted run exits 0, and the next stage must not start from its half-trained model.
trap 'exit 130' INT

# A setting's value is YAML, and a path must stay text there.
path() {
    printf "%s='%s'" "$1" "${2//\'/\'\'}"
}

# stage NAME RECIPE START [key=value ...]
stage() {
    printf '==> %s\n' "$1" >&2
    "$troupe" run "$root/configs/$2.yaml" "$(path output "$output/$1")" "$(path policy.model "$3")" \
        "$(path data.train "${DATA:-$root/configs/data/courtesy.jsonl}")" "${@:4}" "${settings[@]}"
}

stage sft sft "${MODEL:-HuggingFaceTB/SmolLM2-135M}"
stage reward_model reward_model "$output/sft/model"
stage ppo ppo_pipeline "$output/sft/model" \
    "$(path reward.model "$output/reward_model/model")" \
    "$(path critic.model "$output/reward_model/model")"
stage dpo dpo "$output/sft/model"
printf 'Talk to a result: %q chat %q\n' "$troupe" "$output/ppo"
