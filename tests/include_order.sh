#!/usr/bin/env bash
# Fails if a file of the product includes one from a higher layer.
# Usage: tests/include_order.sh [ROOT]
set -euo pipefail
cd "${1:-$(dirname "$(realpath "$0")")/..}"

# One layer a line, the highest first. docs/architecture.md says what each folder holds.
LAYERS='
actors/cli
actors/library actors/algorithms actors/scheduler
actors/cluster
actors/telemetry
actors/placement
actors/inputs
actors/roles
actors/steps
actors/config actors/rewards
engines/train
engines/generate
engines/data
engines/models
engines/tensor
engines/parallel
engines/text
engines/store
protocol
kernels
base
include
'

# shellcheck disable=SC2016 # The dollars are awk's.
find actors engines protocol kernels base include -regextype egrep -regex '.*\.(c|h|cu|cuh)' -print0 |
    LAYERS=$LAYERS xargs -0 awk '
    function folder_of(path, parts) {
        split(path, parts, "/")
        return parts[1] in depth ? parts[1] : parts[1] "/" parts[2]
    }
    function refuse(why) {
        print FILENAME ":" FNR ": " why
        failed = 1
    }
    BEGIN {
        for (layer = split(ENVIRON["LAYERS"], layers, "\n"); layer > 0; layer--)
            for (i = split(layers[layer], folders, " "); i > 0; i--)
                depth[folders[i]] = layer
    }
    FNR == 1 {
        own = folder_of(FILENAME)
        if (!(own in depth))
            refuse(own " has no layer; add it to tests/include_order.sh")
    }
    /^[ \t]*#[ \t]*include[ \t]*["<]/ && own in depth {
        split($0, words, /["<>]/)
        other = folder_of(words[2])
        if (words[2] ~ /(^|\/)\.\.\//)
            refuse("name " words[2] " from the root of the tree")
        else if (other in depth ? depth[other] < depth[own] : other ~ /^(tests|bench|examples)\//)
            refuse(own " may not include " words[2] ", which is above it")
    }
    END { exit failed }'
