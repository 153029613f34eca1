"""Running the program on the emulated CUDA module of tests/emulator."""

import os
import platform
import struct
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TROUPE", ROOT / "build" / "troupe")).resolve().parent
MODULE = BUILD / "tests" / "libtroupe_cuda_emulated.so"
CUDA_SOURCES = ROOT / "kernels" / "cuda"

needs_emulator = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def emulated(module=MODULE, **settings):
    """The environment for a machine with these TROUPE_EMULATOR_* settings."""
    env = {"TROUPE_CUDA_MODULE": str(module)}
    for name, value in settings.items():
        if name == "ledger":
            value.mkdir(exist_ok=True)
        env[f"TROUPE_EMULATOR_{name.upper()}"] = str(value if name == "ledger" else int(value))
    return env


class Counts(NamedTuple):
    allocations: int
    synchronizations: int
    launches: int
    graph_launches: int
    captures: int


def counts(ledger):
    """What the processes that kept this ledger did, in all."""
    rows = [struct.unpack_from("5Q", path.read_bytes()) for path in ledger.iterdir()]
    return Counts(*map(sum, zip(*rows, strict=True)))
