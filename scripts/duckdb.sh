#!/usr/bin/env bash
# Installs DuckDB's C library from conda-forge where Troupe looks for it, so that it reads Parquet.
# Exits with 1 if it cannot.
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/troupe/duckdb
[[ -e ${TROUPE_DUCKDB:-$folder/lib/libduckdb.so} ]] && exit

for installer in micromamba mamba conda; do
    command -v "$installer" >/dev/null || continue
    mkdir -p "$(dirname "$folder")"
    exec 9>"$folder.lock"
    flock 9
    [[ -e $folder/lib/libduckdb.so ]] && exit
    echo "==> Installing libduckdb with $installer into $folder" >&2
    "$installer" create --quiet --yes --prefix "$folder" --override-channels \
        --channel conda-forge 'libduckdb>=1.4,<2' >&2
    exit
done
echo "Installing libduckdb takes micromamba, mamba or conda. Without them, get libduckdb.so from" \
    "DuckDB's releases and set TROUPE_DUCKDB to its path." >&2
exit 1
