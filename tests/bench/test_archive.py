"""The relocatable archive, unpacked far from the build."""

import random
import re
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "archive.sh"
FROM_THE_HOST = {"libc", "libm", "libdl", "librt", "libpthread", "libresolv"}
FROM_THE_HOST |= {"libstdc++", "libgcc_s"}

# Stands in for the CUDA module: it needs one library of NVIDIA's and one that the program does not.
MODULE = "int cublas(void), _cmocka_run_group_tests(void);\n"
MODULE += "int module(void) { return cublas() + _cmocka_run_group_tests(); }"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def resolved(path):
    lines = re.findall(r"(\S+)\.so\S* => (/.*) \(", run("/usr/bin/ldd", path, env={}))
    return {name: Path(found).resolve().parent for name, found in lines}


@pytest.fixture(scope="module")
def unpacked(program, tmp_path_factory):
    build, far = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("far")
    (build / "troupe").symlink_to(program)
    compile_c = ("cc", "-shared", "-fPIC", "-xc", "-", f"-L{build}", "-o")
    run(*compile_c, build / "libcublasLt.so.13", input="int cublas(void) { return 0; }")
    run(*compile_c, build / "libtroupe_cuda.so", "-l:libcublasLt.so.13", "-lcmocka", input=MODULE)
    run(*compile_c, build / "libnccl.so.2", input="int cublas(void) { return 0; }")
    run(*compile_c, build / "libtroupe_nccl.so", "-l:libnccl.so.2", input=MODULE)
    run("tar", "-xzf", run(SCRIPT, build).strip(), "-C", far)
    (folder,) = far.iterdir()
    return folder.rename(far / "a new name").resolve()


def test_the_tiny_recipe_runs_with_an_empty_environment(unpacked):
    settings = ("steps=2", "device=cpu", "threads=1")
    run("bin/troupe", "run", "configs/ppo_tiny.yaml", *settings, cwd=unpacked, env={})
    assert (unpacked / "runs/ppo_tiny/model/model.safetensors").is_file()


def test_every_library_but_the_runtimes_resolves_inside(unpacked):
    folders = resolved(unpacked / "bin/troupe")
    inside = {name for name, folder in folders.items() if folder == unpacked / "lib"}
    assert inside == folders.keys() - FROM_THE_HOST
    assert {"libzmq", "libcurl", "libgomp", "libsodium"} <= inside


def test_the_module_brings_its_libraries_but_not_nvidias(unpacked):
    assert resolved(unpacked / "lib/libtroupe_cuda.so")["libcmocka"] == unpacked / "lib"
    assert not list(unpacked.glob("lib/libcublas*"))
    assert [path.name for path in unpacked.glob("lib/*nccl*")] == ["libtroupe_nccl.so"]


def test_each_package_has_its_licence(unpacked):
    packages = re.findall(r"(\S+), built from", (unpacked / "licenses/SOURCES").read_text())
    assert any(package.startswith("libzmq") for package in packages)
    assert all((unpacked / "licenses" / package).stat().st_size for package in packages)


def test_an_archive_of_40_mb_is_refused(program, tmp_path):
    (tmp_path / "troupe").symlink_to(program)
    (tmp_path / "noise").write_bytes(random.Random(0).randbytes(40_000_000))
    source = '.section .rodata\n.incbin "noise"\n'
    run("cc", "-shared", "-xassembler", "-", "-o", "libtroupe_cuda.so", input=source, cwd=tmp_path)
    result = subprocess.run([SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "must stay under 40000000" in result.stderr
    assert not list(tmp_path.glob("*.tar.gz"))
