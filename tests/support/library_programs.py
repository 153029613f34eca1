"""Runs the tests' own programs that use libtroupe."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TINY = ["examples/library/raft.yaml", "threads=1", "steps=5", "batch_size=4", "eval.every=2"]
TINY += ["eval.max_rows=3", "rl.samples_per_prompt=3", "checkpoint.every=2"]


def run_program(path, *arguments, env=None, status=0, cwd=ROOT):
    result = subprocess.run(
        [path, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        timeout=300,
        cwd=cwd,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "restarting it" not in result.stderr, result.stderr
    return result


def in_place_of_run(path):
    """Stands in for the `troupe` fixture, with the program for `troupe run`."""
    return lambda _, *arguments, **options: run_program(path, *arguments, **options)
