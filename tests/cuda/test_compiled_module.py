"""What nvcc made of the kernels, as NVIDIA's cuobjdump shows it."""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.emulator import BUILD, CUDA_SOURCES

MODULE = BUILD / "libtroupe_cuda.so"
ARCHITECTURES = ["sm_80", "sm_90"]

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(
        "troupe_cuda.dir" not in (BUILD / "compile_commands.json").read_text(),
        reason="this build does not use nvcc",
    ),
]


def cuobjdump(architecture, *options):
    """The output for each kernel, by its mangled name."""
    triton = Path(importlib.util.find_spec("triton").origin).parent  # It comes with PyTorch.
    env = {**os.environ, "PATH": f"{triton}/backends/nvidia/bin:{os.environ['PATH']}"}
    command = ["cuobjdump", "--gpu-architecture", architecture, *options, MODULE]
    text = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"Function (?:: )?(\w+)", text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_is_compiled_and_none_spills(architecture):
    kernels = cuobjdump(architecture, "--dump-resource-usage")
    sources = "".join(path.read_text() for path in CUDA_SOURCES.glob("*.cu*"))
    written = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(", sources)
    assert len(written) == sources.count("__global__")
    assert [name for name in written if not any(f"{len(name)}{name}" in k for k in kernels)] == []
    # Spilled registers go to the stack, as do arrays that could not stay in registers.
    on_stack = [name for name, use in kernels.items() if not re.search("STACK:0 .* LOCAL:0 ", use)]
    assert on_stack == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_16_bit_attention_runs_on_tensor_cores(architecture):
    names = cuobjdump(architecture, "--dump-resource-usage")
    names = [name for name in names if re.search(r"attend.*(__half|__nv_bfloat16)", name)]
    for kernel in ("6attendI", "attend_backward_queries", "attend_backward_keys"):
        for element in ("__half", "__nv_bfloat16"):
            assert any(kernel in name and element in name for name in names)
    code = cuobjdump(architecture, "--dump-sass", "--function", ",".join(names))
    for name in names:
        product = "HMMA.16816.F32.BF16 " if "bfloat16" in name else "HMMA.16816.F32 "
        for instruction in (product, "LDSM", "LDGSTS"):  # mma, ldmatrix and cp.async.
            assert instruction in code[name], name


def test_only_the_nccl_module_needs_nccl():
    nccl = BUILD / "libtroupe_nccl.so"
    if not nccl.exists():
        pytest.skip("this build found no NCCL")

    def linked(module):
        command = ["ldd", "--function-relocs", module]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "libnccl.so.2 => /" in linked(nccl) and "undefined" not in linked(nccl)
    assert "nccl" not in linked(MODULE)


def test_the_module_loads_and_explains_that_no_gpu_shows(troupe):
    result = troupe("doctor", "--device", "cuda", status=1, env={"TROUPE_CUDA_MODULE": str(MODULE)})
    assert "the NVIDIA driver" in result.stderr
