"""Runs PPO at ten times the batch, the data set, the steps and the length, one at a time.

Prints how the work, the time and the memory grow. Exits with 1 if a peak is above its plan.
"""

import argparse
import json
import random
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

from bench.measure import measure
from bench.memory_plan import planned_bytes
from bench.report import table
from bench.scaling import PROGRAM, write_shape

SHAPE = {
    "model_type": "llama",
    "vocab_size": 2048,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 8192,
}
WORDS = ["the", "cat", "dog", "ran", "was", "good"]
NEW_TOKENS = 16


@dataclass(frozen=True)
class Case:
    folder: Path
    batch_size: int = 8
    rows: int = 20_000
    steps: int = 10
    length: int = 32

    def prompts(self) -> Path:
        path, rng = self.folder / f"{self.rows}x{self.length}.jsonl", random.Random(0)
        if not path.exists():
            texts = (rng.choices(WORDS, k=self.length - NEW_TOKENS) for _ in range(self.rows))
            lines = (json.dumps({"prompt": " ".join(words)}) + "\n" for words in texts)
            path.write_text("".join(lines), encoding="utf-8")
        return path

    def command(self, output: Path, steps: int) -> list[str]:
        config = {
            "algorithm": "ppo",
            "output": str(output),
            "device": "cpu",
            "steps": steps,
            "batch_size": self.batch_size,
            "checkpoint": {"keep": 0},
            "data": {"train": str(self.prompts()), "max_length": self.length},
            "policy": {"model": str(self.folder / "model"), "init": "random"},
            "generator": {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS},
            "reward": {"rule": "length"},
        }
        path = output.with_suffix(".json")
        path.write_text(json.dumps(config), encoding="utf-8")
        return [str(PROGRAM), "run", str(path)]

    def environment(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class Cost:
    flops: float
    seconds: float
    start_seconds: float


def cost_of(case: Case) -> Cost:
    run = measure(case, case.steps, case.folder)
    warm = run.steps[1:]  # The first pays for allocation.
    return Cost(
        case.steps * mean(row["perf/flops_per_second"] * row["time/step"] for row in warm),
        case.steps * mean(row["time/step"] for row in warm),
        run.seconds_to_first_step,
    )


def compare(base: Case, cases: dict[str, Case]) -> tuple[list[list[str]], bool]:
    rows, fits = [], True
    for name, case in ({f"length {base.length}": base} | cases).items():
        # The base runs on both sides of each case, because a shared machine's speed drifts.
        before, cost, after = map(cost_of, (base, case, base))
        peak = measure(case, case.steps, case.folder, memory=True).peak_bytes
        planned = planned_bytes(case, case.folder, case.steps)
        fits &= peak <= planned
        work, time = cost.flops / before.flops, cost.seconds / mean((before.seconds, after.seconds))
        cells = f"{work:.1f}x", f"{time:.1f}x", f"{cost.start_seconds:.2f}"
        rows.append([name, *cells, f"{peak / 1e6:.0f}", f"{planned / 1e6:.0f}"])
    return rows, fits


def main() -> int:
    argparse.ArgumentParser("bench/run.sh growth", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        base = Case(Path(scratch))
        write_shape(base.folder / "model", SHAPE)
        sizes, fits = compare(
            base,
            {
                "10x the batch": replace(base, batch_size=80),
                "10x the data": replace(base, rows=200_000),
                "10x the steps": replace(base, steps=100),
            },
        )
        # From a length that fills a micro-batch, below which memory does not follow the length.
        long = replace(base, batch_size=2, rows=8, steps=4, length=512)
        lengths, long_fits = compare(
            long, {f"length {n}": replace(long, length=n) for n in (2816, 5120)}
        )
    print(table([["", "Work", "Time", "Start, s", "Peak, MB", "Plan, MB"], *sizes, *lengths]))
    return 0 if fits and long_fits else 1


if __name__ == "__main__":
    sys.exit(main())
