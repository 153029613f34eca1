"""Runs one side's command and watches it from outside, in the same way for every side."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import psutil

POLL_SECONDS = 0.02
MEMORY_POLL_SECONDS = 0.1

Row = dict[str, Any]


class BenchmarkError(Exception):
    pass


class Side(Protocol):
    """A trainer that appends a row with `step` and `time/step` to metrics.jsonl as a step ends."""

    def command(self, output: Path, steps: int) -> list[str]: ...

    def environment(self) -> dict[str, str]: ...


@dataclass(frozen=True)
class Run:
    steps: list[Row]
    seconds_to_first_step: float
    peak_bytes: int  # 0 unless memory was watched.


def median_after_first(runs: list[Run], key: str = "time/step") -> float:
    """A run's first step pays for allocation and cold caches, so it is left out."""
    return statistics.median(float(row[key]) for run in runs for row in run.steps[1:])


def read_steps(output: Path) -> list[Row]:
    """The training steps that have been written in full."""
    try:
        lines = (output / "metrics.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    except FileNotFoundError:
        return []
    return [row for row in map(json.loads, lines) if row["step"] > 0]


def tree_pss(pid: int) -> int:
    """Summed proportional set size, in which a page shared within the tree counts once."""
    root = psutil.Process(pid)
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It just ended.
            total += process.memory_full_info().pss
    return total


def watch(process: "subprocess.Popen[bytes]", output: Path, memory: bool) -> tuple[float, int]:
    """Waits for the process. Returns when its first step ended, and its peak memory."""
    peak = 0
    while process.poll() is None and not read_steps(output):
        if memory:
            peak = max(peak, tree_pss(process.pid))
        time.sleep(MEMORY_POLL_SECONDS if memory else POLL_SECONDS)
    first_step_end = time.monotonic()
    while memory and process.poll() is None:
        peak = max(peak, tree_pss(process.pid))
        time.sleep(MEMORY_POLL_SECONDS)
    process.wait()
    return first_step_end, peak


def measure(side: Side, steps: int, scratch: Path, *, memory: bool = False) -> Run:
    """Reading memory walks page tables and slows the run, so such a run's times are not used."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        output, log = Path(folder, "run"), Path(folder, "log")
        command, environment = side.command(output, steps), os.environ | side.environment()
        start = time.monotonic()
        with (
            log.open("wb") as file,
            subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process,
        ):
            try:
                first_step_end, peak = watch(process, output, memory)
            finally:
                process.kill()
        rows = read_steps(output)
        if process.returncode != 0 or len(rows) != steps:
            raise BenchmarkError(
                f"{' '.join(command)}\nexited with {process.returncode} after {len(rows)} of "
                f"{steps} steps:\n{log.read_text(encoding='utf-8', errors='replace')[-3000:]}"
            )
    return Run(rows, first_step_end - start - rows[0]["time/step"], peak)


def in_turns(rounds: int, *sides: Callable[[], float]) -> list[list[float]]:
    """Each side's times. The order alternates, so that a machine that drifts favours no side."""
    times: list[list[float]] = [[] for _ in sides]
    pairs = list(zip(times, sides, strict=True))
    for index in range(rounds):
        for own, seconds in reversed(pairs) if index % 2 else pairs:
            own.append(seconds())
    return times
