# shellcheck shell=bash
# Set-up shared by the quickstart, the tests and the benchmarks. Source it from the repository root.

# "a|b" is met by either package; the first that the release offers is installed.
BUILD_PACKAGES=(
    gcc libc6-dev make cmake 'pkgconf|pkg-config' ca-certificates
    libzmq3-dev 'libmsgpack-c-dev|libmsgpack-dev' 'libcurl4-openssl-dev|libcurl4-gnutls-dev'
    libssl-dev libyaml-dev libjansson-dev libonig-dev libutf8proc-dev libxxhash-dev zlib1g-dev libcsv-dev
    libprotobuf-c-dev protobuf-c-compiler 'libmpich-dev|libopenmpi-dev'
)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

is_installed() {
    local name
    for name in ${1//|/ }; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] && return
    done
    return 1
}

first_offered() {
    local name
    for name in ${1//|/ }; do
        if [[ $(LC_ALL=C apt-cache policy "$name") == *'Candidate: '[0-9]* ]]; then
            echo "$name"
            return
        fi
    done
    die "apt offers no package $1 (on Ubuntu, enable the universe component)"
}

apt_get() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 "$@" >&2
}

# Installs those of the given packages that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "No apt here, so assuming the equivalents of these Debian packages: $*"
        return
    fi
    local package missing=() chosen=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || command -v sudo >/dev/null ||
        die "sudo is missing; as root, install these and run again: ${missing[*]}"

    say "Updating apt's package lists"
    apt_get update || say "Some lists did not update; going on with the rest"
    for package in "${missing[@]}"; do
        chosen+=("$(first_offered "$package")")
    done
    say "Installing with apt: ${chosen[*]}"
    apt_get install --yes --no-install-recommends --no-remove "${chosen[@]}"
}

# Installs what the build needs, and the given packages with it.
install_build_packages() {
    install_packages "${BUILD_PACKAGES[@]}" "$@"
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
    cmake -S . -B "$@" --log-level=WARNING >&2
}

# build_troupe FOLDER [CMAKE_OPTION...]
build_troupe() {
    say "Building in $1/"
    configure "$@" -DCMAKE_RULE_MESSAGES=OFF --no-warn-unused-cli
    cmake --build "$1" --parallel "$(nproc)" >&2
}

# install_requirements FOLDER INSTALLER...
install_requirements() {
    local options=(--quiet --no-compile --requirement)
    TMPDIR=$1 "${@:2}" "${options[@]}" tests/requirements.txt >&2 &&
        TMPDIR=$1 "${@:2}" --no-deps "${options[@]}" tests/requirements-no-deps.txt >&2
}

# Puts a Python environment with tests/requirements.txt first on PATH, making it on first use.
# Checkouts with the same requirements share one. TROUPE_VENV names another place for it.
use_python_environment() {
    local key folder
    key=$(cat tests/requirements*.txt | sha256sum | cut -c 1-16)
    folder=$(realpath -m "${TROUPE_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/troupe/venv-$key}")
    mkdir -p "$folder"
    (
        flock 9
        [[ -e $folder/ready-$key && -x $folder/bin/python ]] && exit
        say "Installing tests/requirements.txt into $folder (once; about 6 GB)"
        [[ -x $folder/bin/pip && -x $folder/bin/python ]] || python3 -m venv "$folder"
        pip=("$folder/bin/python" -m pip install --disable-pip-version-check)
        uv=("$folder/bin/uv" pip install --python "$folder/bin/python" --no-cache --system-certs)
        # uv takes a third of pip's time, but does not read pip's settings, such as a mirror.
        { "${pip[@]}" --quiet --no-compile uv==0.13.8 && install_requirements "$folder" "${uv[@]}"; } ||
            install_requirements "$folder" "${pip[@]}"
        # OpenRLHF is plain Python, but its wheels name one processor, and no Python after 3.12.
        "${pip[@]}" --quiet --no-compile --no-deps --python-version 3.12 --platform manylinux1_x86_64 \
            --target "$("$folder/bin/python" -c 'import site; print(site.getsitepackages()[0])')" \
            --requirement tests/requirements-openrlhf.txt >&2
        touch "$folder/ready-$key"
    ) 9>"$folder/setup.lock"
    PATH=$folder/bin:$PATH
    # Otherwise each process would compile PyTorch and transformers anew.
    unset PYTHONDONTWRITEBYTECODE
}
