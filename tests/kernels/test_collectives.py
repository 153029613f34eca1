"""How MPI and NCCL end when a rank is lost or wrong. ranks_collectives.c has the usual cases."""

import os
import re
import subprocess

import pytest

from support.emulator import BUILD, needs_emulator

PROGRAM = BUILD / "tests" / "kernels_mishaps"

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="this build has no MPI")


def outcome(mishap, *arguments, **settings):
    cache = (BUILD / "CMakeCache.txt").read_text()
    mpiexec = re.search(r"^MPIEXEC_EXECUTABLE:\w+=(.*)", cache, re.MULTILINE)[1]
    env = os.environ | {"MISHAP": mishap} | settings
    env["TROUPE_MPI_MODULE"] = str(BUILD / "libtroupe_mpi.so")
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = [mpiexec, "-n", "2", PROGRAM, *arguments]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("mishap", "messages"),
    [
        ("stopped", ["rank 0: rank 1 has not answered for 1 s", "progress 0"]),
        ("never started", ["rank 0: MPI did not start within 1 s"]),
        ("other length", ["out of step|MPI failed: .*runcat"]),
        ("other size", [r"of 3, but .* makes it rank \d of 2; start the ranks with .*mpiexec"]),
    ],
)
def test_mpi_ends_with_the_reason(mishap, messages):
    output = outcome(mishap)
    for message in messages:
        assert re.search(message, output), output


@needs_emulator
@pytest.mark.parametrize(
    ("mishap", "messages"),
    [
        ("stopped", ["rank 0: another rank has not answered for 1 s while transferring"]),
        ("absent", ["rank 0: another rank has not answered for 1 s while joining"]),
        ("one GPU", ["NCCL failed while joining: invalid usage: Duplicate GPU"]),
        ("other length", ["emulator: mismatched calls: .*ncclAllReduce of 392 bytes"]),
        ("host pointer", ["emulator: ncclAllReduce was given 400 bytes that are not all memory"]),
    ],
)
def test_nccl_ends_with_the_reason(mishap, messages):
    output = outcome(mishap, "fp32")
    for message in messages:
        assert re.search(message, output), output


@needs_emulator
def test_ranks_share_a_gpu_when_asked_to():
    assert outcome("one GPU", "fp32", TROUPE_RANKS_SHARE_GPU="1").count("all is well") == 2
