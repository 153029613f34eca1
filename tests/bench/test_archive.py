"""The relocatable archive, unpacked far from the build."""

import random
import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.unsanitized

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


def cpack(program, folder):
    """Packs the build, with the modules in folder/more beside its own."""
    config, more = program.parent / "CPackConfig.cmake", folder / "more"
    command = ["cpack", "-G", "TGZ", "--config", config, "-B", folder]
    return [*command, "-D", f"CPACK_INSTALLED_DIRECTORIES={more};lib"]


@pytest.fixture(scope="module")
def unpacked(program, tmp_path_factory):
    build, far = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("far")
    (build / "more").mkdir()
    compile_c = ("cc", "-shared", "-fPIC", "-xc", "-", f"-L{build}", "-o")
    for name in ("libcublasLt.so.13", "libnccl.so.2"):
        run(*compile_c, build / name, input="int cublas(void) { return 0; }")
    needs = ("-Wl,--no-as-needed", "-l:libcublasLt.so.13", "-l:libnccl.so.2", "-lcmocka")
    run(*compile_c, build / "more" / "libtroupe_stand_in.so", *needs, input=MODULE)
    run(*cpack(program, build))
    run("tar", "-xzf", *build.glob("*.tar.gz"), "-C", far)
    (folder,) = far.iterdir()
    return folder.rename(far / "it's a new name").resolve()


def test_the_tiny_recipe_runs_with_an_empty_environment(unpacked, tmp_path):
    settings = ("steps=2", "device=cpu", "threads=1")
    run(unpacked / "bin/troupe", "run", "ppo_tiny", *settings, cwd=tmp_path, env={})
    assert (tmp_path / "runs/ppo_tiny/model/model.safetensors").is_file()
    assert "new name/share/troupe/configs" in (tmp_path / "runs/ppo_tiny/config.yaml").read_text()
    assert (unpacked / "bench/gpu.sh").is_file() and (unpacked / "configs/ppo_tiny.yaml").is_file()


@pytest.mark.parametrize("file", ["bin/troupe", "lib*/**/libtroupe.so"])
def test_every_library_but_the_runtimes_resolves_inside(unpacked, file):
    folders = resolved(*unpacked.glob(file))
    inside = {name for name, folder in folders.items() if folder == unpacked / "lib"}
    assert inside == folders.keys() - FROM_THE_HOST
    assert {"libzmq", "libcurl", "libgomp", "libsodium"} <= inside


def test_the_module_brings_its_libraries_but_not_nvidias(unpacked):
    assert resolved(unpacked / "lib/libtroupe_stand_in.so")["libcmocka"] == unpacked / "lib"
    assert not list(unpacked.glob("lib/libcublas*"))
    assert not list(unpacked.glob("lib/libnccl*"))


def test_each_package_has_its_licence(unpacked):
    packages = re.findall(r"(\S+), built from", (unpacked / "licenses/SOURCES").read_text())
    assert any(package.startswith("libzmq") for package in packages)
    assert all((unpacked / "licenses" / package).stat().st_size for package in packages)


def test_an_archive_of_40_mb_is_refused(program, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "noise").write_bytes(random.Random(0).randbytes(40_000_000))
    only_the_noise = ["-D", "CPACK_INSTALL_CMAKE_PROJECTS=;", "-D", "CPACK_PRE_BUILD_SCRIPTS=;"]
    command = cpack(program, tmp_path) + only_the_noise
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "must stay under 40000000" in result.stderr
    assert not list(tmp_path.glob("*.tar.gz"))
