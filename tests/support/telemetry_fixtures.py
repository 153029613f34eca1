"""Fixtures for the tests of telemetry. A test file names this module in `pytest_plugins`."""

import os
import subprocess

import pytest

from support.wandb_server import Wandb
from support.watched_runs import ONLINE, ROOT, TINY_RUN


@pytest.fixture
def server():
    wandb = Wandb()
    yield wandb
    wandb.close()
    assert not wandb.violations, wandb.violations


@pytest.fixture
def watched(troupe, server, tmp_path):
    """Trains into tmp_path / name, with the test server as W&B, and returns standard error."""

    def run(*overrides, name="run", env=None, status=0):
        output, env = f"output={tmp_path / name}", {**server.env, **(env or {})}
        return troupe(*TINY_RUN, output, *overrides, env=env, status=status).stderr

    return run


@pytest.fixture
def endless(program, server, tmp_path):
    """Starts an online run that goes on until it is stopped."""
    started = []

    def start(*overrides):
        command = [program, *TINY_RUN, *ONLINE, f"output={tmp_path / 'run'}", "steps=1000000"]
        with (tmp_path / "stderr").open("w") as stderr:
            env = {**os.environ, **server.env}
            started.append(
                subprocess.Popen([*command, *overrides], env=env, cwd=ROOT, stderr=stderr)
            )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
