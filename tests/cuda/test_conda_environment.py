"""An active conda environment that holds a broken part of NVIDIA's stack."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.emulator import ROOT

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def activated(tmp_path):
    """The variables of a stand-in, with NCCL's header and libraries that cannot be linked."""
    prefix = tmp_path / "conda"
    for folder in "bin", "include", "lib":
        (prefix / folder).mkdir(parents=True)
    (prefix / "include" / "nccl.h").write_text("#define NCCL_VERSION_CODE 22800\n")
    for name in "libnccl.so", "libnccl.so.2", "libcudart.so", "libcuda.so.1":
        (prefix / "lib" / name).touch()

    def ahead(name, folder):
        return {name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))}

    env = {"CONDA_PREFIX": str(prefix)} | ahead("CMAKE_PREFIX_PATH", prefix)
    return env | ahead("PATH", prefix / "bin") | ahead("LD_LIBRARY_PATH", prefix / "lib")


def test_a_build_without_nvcc_takes_nothing_from_it(activated, tmp_path):
    folders = [*os.get_exec_path(), "/usr/local/cuda/bin"]
    hidden = [folder for folder in folders if Path(folder, "nvcc").exists()]
    if str(Path(shutil.which("cc")).parent) in hidden:
        pytest.skip("nvcc cannot be hidden without the C compiler")
    build = tmp_path / "build"
    command = ["cmake", "-S", ROOT, "-B", build, "-DCMAKE_IGNORE_PATH=" + ";".join(hidden)]
    env = {name: value for name, value in os.environ.items() if name != "CUDACXX"} | activated
    subprocess.run([*command, "-DTROUPE_MPI=OFF"], env=env, capture_output=True, check=True)
    found = (build / "CMakeCache.txt").read_text()
    assert not any(f"{activated['CONDA_PREFIX']}/{part}" in found for part in ("include", "lib"))
    assert "kernels/nccl" not in (build / "compile_commands.json").read_text()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_build_with_nvcc_leaves_out_an_nccl_that_does_not_link(activated, tmp_path):
    build = tmp_path / "build"
    command = ["cmake", "-S", ROOT, "-B", build, "-DTROUPE_MPI=OFF"]
    done = subprocess.run(command, env=os.environ | activated, capture_output=True, check=True)
    warning = " ".join(done.stderr.decode().split())
    assert f"{activated['CONDA_PREFIX']}/lib/libnccl.so does not link" in warning
    compiled = (build / "compile_commands.json").read_text()
    assert "kernels/cuda" in compiled and "kernels/nccl" not in compiled


def test_the_cpu_trains_and_a_gpu_names_what_it_lacks(troupe, activated, tmp_path):
    run = ["run", "configs/ppo_tiny.yaml", "steps=1", "batch_size=2", "threads=1"]
    troupe(*run, f"output={tmp_path / 'auto'}", env=activated)
    assert (tmp_path / "auto" / "model" / "model.safetensors").is_file()
    refused = troupe(*run, "device=cuda", f"output={tmp_path / 'cuda'}", env=activated, status=2)
    assert "libcuda.so.1" in refused.stderr
