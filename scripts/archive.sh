#!/usr/bin/env bash
set -euo pipefail
shopt -s inherit_errexit

usage() {
    cat <<'END'
Usage: scripts/archive.sh [BUILD_FOLDER]

Packs the program and its modules in BUILD_FOLDER (by default build/), with their libraries,
into an archive that runs wherever it is unpacked. Writes it to that folder and prints its path.
Needs Debian or Ubuntu, whose packages supply the libraries' licences.
END
}

MAX_BYTES=40000000
MODULE=libtroupe_cuda.so
# Left to the host: glibc, NVIDIA's libraries, and GCC's C++ runtime. A process loads one copy of
# that runtime, and the host's driver or cuBLASLt may need a newer one than ours.
HOST_LIBRARIES='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|stdc\+\+|gcc_s|cuda|cublasLt))\.so'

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

# shellcheck disable=SC2016
copy_programs() {
    install "$build/troupe" "$stage/bin/"
    copy_libraries "$build/troupe"
    patchelf --set-rpath '$ORIGIN/../lib' "$stage/bin/troupe"
    [[ -f $build/$MODULE ]] && copy_libraries "$build/$MODULE"
    patchelf --set-rpath '$ORIGIN' "$stage"/lib/*
    if [[ -f $build/$MODULE ]]; then
        install -m 644 "$build/$MODULE" "$stage/lib/"
        patchelf --set-rpath '$ORIGIN:/usr/local/cuda/lib64' "$stage/lib/$MODULE"
        echo "lib/$MODULE contains NVIDIA's CUDA runtime, under the CUDA Toolkit's licence:" \
            "https://docs.nvidia.com/cuda/eula/" >"$stage/licenses/cuda-runtime"
    else
        say "There is no $build/$MODULE, so this archive computes on the CPU only"
    fi
}

# They need nothing but the host's NCCL or MPI, which must match its driver or its launcher.
# shellcheck disable=SC2016
copy_collectives() {
    if [[ -f $build/libtroupe_nccl.so ]]; then
        install -m 644 "$build/libtroupe_nccl.so" "$stage/lib/"
        patchelf --set-rpath '$ORIGIN:/usr/local/cuda/lib64' "$stage/lib/libtroupe_nccl.so"
    elif [[ -f $build/$MODULE ]]; then
        say "There is no $build/libtroupe_nccl.so, so this archive cannot shard an actor on GPUs"
    fi
    if [[ -f $build/libtroupe_mpi.so ]]; then
        install -m 644 "$build/libtroupe_mpi.so" "$stage/lib/"
    fi
}

oldest_glibc() {
    readelf --version-info "$stage"/{bin,lib}/* | grep -o 'GLIBC_[0-9.]\+' | sort -V | tail -n 1 |
        cut -d _ -f 2
}

[[ ${1-} == -h || ${1-} == --help ]] && usage && exit
[[ $# -gt 1 || ${1-} == -* ]] && usage >&2 && exit 2
root=$(dirname "$(realpath "$0")")/..
build=$(realpath -m "${1:-$root/build}")
cd "$root"
source scripts/setup.sh
[[ -x $build/troupe ]] || die "there is no $build/troupe; build it first"
install_packages patchelf binutils

name=$("$build/troupe" --version | tr ' ' -)-linux-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
stage=$scratch/$name
mkdir -p "$stage"/{bin,lib,licenses}
copy_programs
copy_collectives
copy_licences
cp -r configs bench docs LICENSE README.md "$stage/"
tar -C "$scratch" --exclude=__pycache__ --sort=name --owner=0 --group=0 --numeric-owner \
    -czf "$scratch/archive" "$name"

bytes=$(stat -c %s "$scratch/archive")
((bytes < MAX_BYTES)) ||
    die "the archive takes $bytes bytes, and must stay under $MAX_BYTES; build for fewer" \
        "CMAKE_CUDA_ARCHITECTURES, or without debug information"
mv "$scratch/archive" "$build/$name.tar.gz"
say "Packed $((bytes / 1000000)) MB, for hosts with glibc $(oldest_glibc) or newer"
echo "$build/$name.tar.gz"
