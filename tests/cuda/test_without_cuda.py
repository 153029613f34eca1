"""Machines that lack something: the CPU still works, and asking for a GPU says what to change."""

import json
import os
import re
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

import pytest

from support.emulator import MODULE, ROOT, emulated, needs_emulator

pytestmark = pytest.mark.unsanitized

RUN = ["run", ROOT / "configs" / "ppo_tiny.yaml", "steps=1", "batch_size=2", "threads=1"]


@pytest.fixture
def refusal(program, tmp_path):
    """Why device=cuda is refused, on a machine where device=cpu works."""

    def run(device, env, executable):
        command = [executable, *RUN, f"device={device}", f"output={tmp_path / device}"]
        env = {**os.environ, **env}
        return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)

    def explain(env, executable=program):
        on_cpu, on_gpu = (run(device, env, executable) for device in ("cpu", "cuda"))
        assert on_cpu.returncode == 0, on_cpu.stderr
        assert on_gpu.returncode == 2, on_gpu.stderr
        return on_gpu.stderr

    return explain


def empty_library(path, *options):
    command = ["cc", "-shared", "-xc", os.devnull, "-xnone", *options, "-o", path]
    subprocess.run(command, check=True)
    return path


def test_the_program_links_none_of_nvidias_libraries(program):
    linked = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    assert "libzmq" in linked
    assert not any(name in linked for name in ("libcuda", "libcublas", "troupe_cuda"))
    assert not any(name in linked for name in ("libnccl", "libmpi"))


def test_no_driver(refusal, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # Hides a real one.
    assert "no NVIDIA driver was found" in refusal({"LD_LIBRARY_PATH": str(tmp_path)})


def test_no_module(refusal, program, tmp_path):
    empty_library(tmp_path / "libcuda.so.1")
    message = refusal({"LD_LIBRARY_PATH": str(tmp_path)}, shutil.copy(program, tmp_path))
    assert "this build has no CUDA module" in message
    assert "nvcc" in message


def test_no_cublas(refusal, tmp_path):
    cublas = empty_library(tmp_path / "cublas.so", "-Wl,-soname,libcublasLt.so.0")
    module = empty_library(tmp_path / "module.so", "-Wl,--no-as-needed", cublas)
    message = refusal(emulated(module))
    assert "libcublasLt.so.0" in message
    assert "install cuBLAS" in message


@needs_emulator
def test_no_nccl_and_no_mpi(program, tmp_path):
    def missing():
        command = [tmp_path / "troupe", "doctor", "--json", "--precision=fp32", "--quick"]
        env = os.environ | emulated(tmp_path / MODULE.name)
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as doctor:
            rows = list(takewhile(lambda row: "case" not in row, map(json.loads, doctor.stdout)))
            doctor.kill()
        return {row["missing"]: row["detail"] for row in rows if "missing" in row}

    shutil.copy(program, tmp_path / "troupe")
    shutil.copy(MODULE, tmp_path)
    messages = missing()
    assert "this build has no NCCL module" in messages["NCCL"]
    assert "apt install mpich libmpich-dev" in messages["MPI"]
    nccl = empty_library(tmp_path / "nccl.so", "-Wl,-soname,libnccl.so.0")
    empty_library(tmp_path / "libtroupe_nccl_emulated.so", "-Wl,--no-as-needed", nccl)
    assert re.search("libnccl.so.0.*install NCCL", missing()["NCCL"])


def test_a_module_of_another_build(refusal, tmp_path):
    message = refusal(emulated(empty_library(tmp_path / "module.so")))
    assert "install both from one build" in message


@needs_emulator
@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"gpus": 0}, "shows no GPU; check `nvidia-smi`"),
        ({"driver": 12040}, "supports CUDA 12.4, and this build needs 13.0; update the driver"),
        ({"capability": 75}, "has compute capability 7.5"),
    ],
)
def test_no_usable_gpu(refusal, machine, message):
    assert message in refusal(emulated(**machine))


def test_the_project_configures_without_nvcc(tmp_path):
    """What it would compile is all C. The sanitizers' build, which has no module, compiles that."""
    folders = [*os.get_exec_path(), "/usr/local/cuda/bin"]
    hidden = [folder for folder in folders if Path(folder, "nvcc").exists()]
    if str(Path(shutil.which("cc")).parent) in hidden:
        pytest.skip("nvcc cannot be hidden without the C compiler")
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_IGNORE_PATH=" + ";".join(hidden)]
    env = {name: value for name, value in os.environ.items() if name != "CUDACXX"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert "No nvcc was found" in result.stdout
    compiled = json.loads((tmp_path / "compile_commands.json").read_text())
    assert {Path(entry["file"]).suffix for entry in compiled} == {".c"}

    # Other flags the second time would rebuild everything.
    subprocess.run(command, env=env, capture_output=True, check=True)
    assert json.loads((tmp_path / "compile_commands.json").read_text()) == compiled
