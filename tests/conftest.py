"""Fixtures that every Python test shares."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(os.environ.get("TROUPE", ROOT / "build" / "troupe")).resolve()

# `device: auto` must give the CPU on any host. The emulator's GPUs are not hidden by this.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("TROUPE_CUDA_MODULE", None)
# No test may reach the developer's own W&B account.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ["NETRC"] = os.devnull
os.environ["WANDB_CONFIG_DIR"] = os.devnull


def run_troupe(*args, status=0, env=None, timeout=600, cwd=ROOT, stdin=None):
    """Runs the program and checks its exit status."""
    result = subprocess.run(
        [PROGRAM, *map(str, args)],
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        timeout=timeout,
        cwd=cwd,
        input=stdin,
        check=False,
    )
    assert result.returncode == status, result.stderr
    assert "restarting it" not in result.stderr, result.stderr  # A restart would hide a crash.
    return result


@pytest.fixture(scope="session")
def troupe():
    return run_troupe


@pytest.fixture(scope="session")
def program():
    return PROGRAM
