"""Bugs planted in a copy of the real CUDA sources, which the emulated op cases must catch."""

import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from support.emulator import BUILD, CUDA_SOURCES, emulated, needs_emulator

pytestmark = [pytest.mark.unsanitized, needs_emulator]


def emulator_commands():
    """How the build compiles each source of the emulated module, and into which object."""
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if "troupe_cuda_emulated.dir" in entry["command"]:
            words = shlex.split(entry["command"])
            output = words.index("-o")
            yield Path(entry["file"]), words[:output], Path(entry["directory"], words[output + 1])


@pytest.fixture
def plant(tmp_path):
    """Builds the module with `old` replaced in one file, of which `unit` is compiled again."""

    def build(name, old, new, unit=None):
        unit = unit or name
        text = (CUDA_SOURCES / name).read_text()
        assert text.count(old) == 1
        copies = tmp_path / "kernels" / "cuda"
        copies.mkdir(parents=True)
        (copies / unit).write_text((CUDA_SOURCES / unit).read_text())
        (copies / name).write_text(text.replace(old, new))
        commands = list(emulator_commands())
        compiler, *options = next(words for source, words, _ in commands if source.name == unit)
        others = [output for source, _, output in commands if source.name != unit]
        planted, module = tmp_path / "planted.o", tmp_path / "planted.so"
        compile_unit = [f"-I{tmp_path}", *options, "-w", "-c", copies / unit, "-o", planted]
        subprocess.run([compiler, *compile_unit], check=True)
        library = BUILD / "tests" / "emulator" / "libemulator.a"
        subprocess.run([compiler, "-shared", planted, *others, library, "-o", module], check=True)
        return module

    return build


def check(troupe, case, status, env, precision="bf16"):
    options = ["--device", "cuda", "--precision", precision, "--case", case, "--quick"]
    return troupe("doctor", *options, status=status, env=env)


@pytest.mark.parametrize(
    ("name", "before", "unit", "case"),
    [
        ("column_sums.cu", "sums[thread] = sum;", None, "linear"),
        ("numbers.cuh", "x = combine(x, parts[i]);", "logprobs.cu", "logprobs"),
    ],
    ids=["before a read", "before an overwrite"],
)
def test_a_missing_barrier_is_caught(troupe, plant, name, before, unit, case):
    module = plant(name, f"{before}\n    __syncthreads();", before, unit)
    assert "FAIL" in check(troupe, case, 1, emulated(module)).stdout


def test_a_write_out_of_bounds_is_caught(troupe, plant):
    write = "angles[row * 2 * half + half + i] = sine;"
    module = plant("rotary.cu", write, write + " angles[rows * 2 * half] = 0;")
    assert "out of bounds" in check(troupe, "rotary", -signal.SIGABRT, emulated(module)).stderr


def test_a_host_read_of_device_memory_is_caught(troupe, plant):
    module = plant("transfers.cu", "+ done, gpu.staging, n);", "+ done, from.data, n);")
    result = check(troupe, "transfer", -signal.SIGABRT, emulated(module))
    assert "host code touched device memory" in result.stderr


def test_a_missing_synchronization_is_caught(troupe, plant):
    module = plant("transfers.cu", "synchronize(gpu);\n        memcpy(", "memcpy(")
    assert "FAIL" in check(troupe, "transfer", 1, emulated(module)).stdout


def test_a_contest_of_algorithms_that_differ_in_their_bits_is_caught(troupe, plant):
    module = plant("invariant_products.cu", "candidate) == wanted)", "candidate).size())")
    report = check(troupe, "linear_repeats", 1, emulated(module), "fp32").stdout
    assert "repeated y[" in report
    assert "repeated dx[" in report
