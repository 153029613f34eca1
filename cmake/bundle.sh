#!/usr/bin/env bash
# bundle.sh FOLDER adds to an installed copy what it needs to run on another host. CPack calls it.
# Needs Debian or Ubuntu, whose packages supply the libraries' licences.
set -euo pipefail
shopt -s inherit_errexit

# Left to the host: glibc, NVIDIA's libraries, and GCC's C++ runtime. A process loads one copy of
# that runtime, and the host's driver or cuBLASLt may need a newer one than ours.
HOST_LIBRARIES='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|stdc\+\+|gcc_s|cuda|cublasLt|nccl))\.so'

# Prints the path of every library that the given file needs and the archive must supply.
libraries_of() {
    local name path found
    found=$(ldd "$1")
    readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | while read -r name; do
        [[ $name =~ $HOST_LIBRARIES ]] && continue
        path=$(awk -v name="$name" '$1 == name { print $3 }' <<<"$found")
        [[ -f $path ]] || die "$1 needs $name, which is not installed"
        echo "$path"
    done
}

# Copies what the given file needs into lib/, and what those need in turn.
copy_libraries() {
    local paths path
    paths=$(libraries_of "$1")
    for path in $paths; do
        [[ -e $stage/lib/${path##*/} ]] && continue
        install -m 644 "$path" "$stage/lib/"
        realpath "$path" >>"$scratch/copied"
        copy_libraries "$path"
    done
}

copy_licences() {
    local paths packages package
    # A package may list its files under /lib, which is a link to /usr/lib.
    mapfile -t paths < <(sed 's|^/usr|*|' "$scratch/copied")
    packages=$(dpkg-query --search "${paths[@]}" | sed 's/: .*//' | sort -u) ||
        die "a library comes from no package, so its licence is unknown"
    cp -rL /usr/share/common-licenses "$stage/licenses/"
    echo "The libraries in lib/ come from these packages of $(source /etc/os-release && echo "$PRETTY_NAME")," \
        "changed only in their run paths:" >"$stage/licenses/SOURCES"
    for package in $packages; do
        cp "/usr/share/doc/${package%:*}/copyright" "$stage/licenses/${package%:*}"
    done
    # shellcheck disable=SC2016
    xargs dpkg-query --show -f '${Package}, built from ${source:Package} ${source:Version}\n' \
        <<<"$packages" >>"$stage/licenses/SOURCES"
}

# bundle FILE [RUN_PATH...] makes a file look for its libraries in lib/.
bundle() {
    local IFS=: paths
    paths=("\$ORIGIN/$(realpath --relative-to "${1%/*}" "$stage/lib")" "${@:2}")
    patchelf --set-rpath "${paths[*]}" "$1"
}

oldest_glibc() {
    readelf --version-info "$stage/bin/troupe" "$stage"/lib/*.so* | grep -o 'GLIBC_[0-9.]\+' |
        sort -V | tail -n 1 | cut -d _ -f 2
}

stage=$(realpath "$1")
cd "$(dirname "$(realpath "$0")")/.."
source scripts/setup.sh
for tool in patchelf readelf dpkg-query; do
    command -v $tool >/dev/null || die "the archive needs $tool; on Debian or Ubuntu: apt install patchelf binutils"
done
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$stage"/{lib,licenses}

# The MPI module keeps the host's MPI, which must match its launcher.
mapfile -t ours < <(find "$stage" -type f -name 'libtroupe*.so*' ! -name libtroupe_mpi.so)
for file in "$stage/bin/troupe" "${ours[@]}"; do
    copy_libraries "$file"
    if [[ ${file##*/} == libtroupe_* ]]; then bundle "$file" /usr/local/cuda/lib64; else bundle "$file"; fi
done
for file in "$stage"/lib/*.so*; do
    [[ ${file##*/} == libtroupe* ]] || bundle "$file"
done
copy_licences
if [[ -f $stage/lib/libtroupe_cuda.so ]]; then
    echo "lib/libtroupe_cuda.so contains NVIDIA's CUDA runtime, under the CUDA Toolkit's licence:" \
        "https://docs.nvidia.com/cuda/eula/" >"$stage/licenses/cuda-runtime"
    [[ -f $stage/lib/libtroupe_nccl.so ]] || say "With no NCCL module, this archive cannot shard an actor on GPUs"
else
    say "With no CUDA module, this archive computes on the CPU only"
fi

# For checking a GPU host.
tar -c --exclude=__pycache__ bench | tar -xC "$stage" --no-same-owner
ln -s share/troupe/configs "$stage/configs"
say "The archive is for hosts with glibc $(oldest_glibc) or newer"
