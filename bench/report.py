"""The results as Markdown."""

import os
import platform
import re
import statistics
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from bench.measure import Run, median_after_first

PHASES = ("generate", "score", "update", "sync")


@dataclass(frozen=True)
class Result:
    name: str
    rounds: list[Run]
    peak_bytes: int


def table(rows: list[list[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def comparison(results: list[Result]) -> str:
    """Ratios are to the first result."""
    base = median_after_first(results[0].rounds)
    rows = [["", "Step, s", "Range of rounds, s", "Ratio", "Peak PSS, GB", "To first step, s"]]
    for result in results:
        step = median_after_first(result.rounds)
        by_round = [median_after_first([run]) for run in result.rounds]
        start = statistics.median(run.seconds_to_first_step for run in result.rounds)
        rows.append(
            [
                result.name,
                f"{step:.2f}",
                f"{min(by_round):.2f} to {max(by_round):.2f}",
                f"{step / base:.2f}x",
                f"{result.peak_bytes / 1e9:.2f}",
                f"{start:.1f}",
            ]
        )
    return table(rows)


def phases(result: Result) -> str:
    names = [phase for phase in PHASES if f"time/{phase}" in result.rounds[0].steps[0]]
    seconds = [f"{median_after_first(result.rounds, f'time/{name}'):.3f}" for name in names]
    return table([["Phase", *names], [f"{result.name}, s", *seconds]])


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    name = re.search(r"^model name\s*: (.*)", info, re.MULTILINE)
    vectors = "AVX-512, " if " avx512f" in info else "AVX2, " if " avx2" in info else ""
    return (
        f"{name[1] if name else platform.machine()}, {vectors}{len(os.sched_getaffinity(0))} CPUs"
    )


def peer_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("trl", "transformers", "torch"))
