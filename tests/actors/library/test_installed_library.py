"""The examples build against an installed and then moved copy, outside the checkout, and learn."""

import os
import re
import shutil
from statistics import fmean

import pytest

from support.library_programs import ROOT, run_program
from support.watched_runs import read_rows


@pytest.fixture(scope="module")
def prefix(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run_program("cmake", "--install", program.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def flags(program):
    """A sanitized library needs a sanitized program."""
    is_sanitized = "TROUPE_SANITIZE:BOOL=ON" in (program.parent / "CMakeCache.txt").read_text()
    return ["-Wall", "-Wextra", "-pedantic", "-Werror", *["-fsanitize=address"] * is_sanitized]


@pytest.fixture
def home(prefix, tmp_path):
    return shutil.copytree(prefix / "share" / "troupe", tmp_path / "home")


def pkg_config(prefix, *options):
    (file,) = prefix.glob("**/troupe.pc")
    env = {"PKG_CONFIG_PATH": str(file.parent)}
    return run_program("pkg-config", *options, "troupe", env=env).stdout.split()


def compile_with_pkg_config(prefix, home, *command):
    (libdir,) = pkg_config(prefix, "--variable=libdir")
    found = pkg_config(prefix, "--cflags", "--libs")
    run_program(*command, *found, f"-Wl,-rpath,{libdir}", cwd=home)


def assert_learns(home, example, name):
    run_program(example, f"examples/library/{name}.yaml", "threads=1", cwd=home)
    rows = read_rows(home / "runs" / name)
    assert fmean(row["train/reward"] for row in rows[1:4]) < 0.1
    assert fmean(row["train/reward"] for row in rows[-3:]) > 0.8
    assert rows[0]["eval/reward"] < 0.2 and rows[-1]["eval/reward"] > 0.7
    assert len((ROOT / "examples" / "library" / f"{name}.c").read_text().splitlines()) < 100


def test_raft_builds_with_pkg_config_and_learns(prefix, home, flags):
    compile_with_pkg_config(prefix, home, "cc", "-std=c11", *flags, "examples/library/raft.c")
    assert_learns(home, home / "a.out", "raft")


def test_online_dpo_builds_with_find_package_and_learns(prefix, home, flags):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={' '.join(flags)}"]
    run_program("cmake", "-S", "examples/library", "-B", "build", *options, cwd=home)
    run_program("cmake", "--build", "build", "--target", "online_dpo", cwd=home)
    assert_learns(home, home / "build" / "online_dpo", "online_dpo")


def test_cpp_finds_the_installed_program_and_its_modules(prefix, home, flags):
    compile_with_pkg_config(prefix, home, "c++", *flags, "-x", "c++", "examples/library/raft.c")
    command = [home / "a.out", "examples/library/raft.yaml", "threads=1", "steps=1"]
    run_program(*command, "policy.parallel.tensor=2", cwd=home)
    program = prefix / "bin" / "troupe"
    aside = program.rename(program.with_name("aside"))
    try:
        assert "program is missing" in run_program(*command, cwd=home, status=2).stderr
    finally:
        aside.rename(program)


def test_the_library_exports_the_header_and_nothing_else(prefix):
    (library,) = prefix.glob("**/libtroupe.so")
    assert os.readlink(library) == "libtroupe.so.1"
    symbols = run_program("nm", "--dynamic", "--defined-only", library).stdout
    header = re.sub(r"/\*.*?\*/", "", (prefix / "include" / "troupe.h").read_text(), flags=re.S)
    declared = {f"{name}@@TROUPE_1" for name in re.findall(r"\b(troupe_\w+)\(", header)}
    assert {line.split()[-1] for line in symbols.splitlines()} == declared | {"TROUPE_1"}


def test_the_man_page_holds_every_commands_help(troupe, prefix):
    page = (prefix / "share" / "man" / "man1" / "troupe.1").read_text()
    for escape, sign in [("\\-", "-"), ("\\(aq", "'"), ("\\(ga", "`"), ("\\e", "\\")]:
        page = page.replace(escape, sign)
    commands = re.findall(r"^  (\w+) ", troupe("--help").stdout, flags=re.M)
    assert re.findall(r"^\.SS (\w+)", page, flags=re.M) == commands
    for command in ("run", "actor"):
        assert troupe(command, "--help").stdout in page


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("sc", ["scale", "score"]),
        ("run conf", []),  # Left to bash, which offers files.
        ("run a.yaml policy.optimizer.b", ["policy.optimizer.betas="]),
        ("generate model --p", ["--prompt"]),
    ],
)
def test_bash_completes(prefix, line, wanted):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))\n'
    script += '_troupe "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    completion = prefix / "share" / "bash-completion" / "completions" / "troupe"
    printed = run_program("bash", "-c", script, completion, prefix / "bin/troupe", *line.split())
    assert printed.stdout.split() == wanted
