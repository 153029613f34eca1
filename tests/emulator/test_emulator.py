"""The emulator itself: it runs right programs, and stops wrong ones with the reason."""

import signal
import subprocess

import pytest

from support.emulator import BUILD, emulated, needs_emulator

pytestmark = needs_emulator


def run(scenario, **settings):
    command = [BUILD / "tests" / "emulator_scenarios", scenario]
    env = emulated(gpus=2, **settings)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    "scenario", ["collectives", "bf16 tiles", "fp16 tiles", "late copies", "limits"]
)
def test_instructions_and_limits_follow_the_documentation(scenario, backwards):
    result = run(scenario, reversed=backwards)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("host pointer", "an argument points at pageable host memory"),
        ("foreign pointer", "memory that GPU 1 may not access"),
        ("read past the end", "byte 512 of an allocation of 512 bytes"),
        ("write before the start", "a write before an allocation of 512 bytes"),
        ("past shared memory", "byte 1024 of 1024 bytes of shared memory"),
        ("misaligned", "misaligned address"),
        ("deadlock", "deadlock: lanes aaaaaaaa wait for their warp"),
        ("divergence", "divergence: lanes 00000001 wait for their warp"),
    ],
)
def test_a_wrong_program_is_stopped(scenario, message):
    result = run(scenario)
    assert result.returncode in (-signal.SIGABRT, 1)  # A sanitizer may be the first to notice.
    assert message in result.stderr
    assert "scenarios.cu" in result.stderr
