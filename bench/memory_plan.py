"""Compares the memory plan with what a forced worst case takes on the CPU.

Run it as `python -m bench.memory_plan`. Five actors train by PPO on distinct prompts of one length,
whose replies all reach the limit, so that every micro-batch and the cache fill up. Exits with 1 if
the peak of the processes' summed proportional set size is above the plan, or the plan 15% above it.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.measure import BenchmarkError, Side, measure

TOLERANCE = 0.15
STEPS = 2  # The second holds all that the first step's update and sync touched.
WORDS = ["the", "of", "and", "to", "in", "is", "that", "for", "it", "with"]  # One token each.


@dataclass(frozen=True)
class WorstCase:
    args: argparse.Namespace
    prompts: Path

    def config(self, output: Path, steps: int) -> Path:
        new_tokens = self.args.new_tokens
        config = {
            "algorithm": "ppo",
            "output": str(output),
            "checkpoint": {"keep": 0},
            "steps": steps,
            "batch_size": self.args.batch_size,
            "device": "cpu",
            "data": {"train": str(self.prompts), "chat": False},
            "policy": {"model": self.args.model},
            "reward": {"model": self.args.reward, "label": self.args.label},
            "generator": {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens},
        }
        path = output.with_suffix(".json")
        path.write_text(json.dumps(config), encoding="utf-8")
        return path

    def command(self, output: Path, steps: int) -> list[str]:
        return [self.args.program, "run", str(self.config(output, steps)), *self.args.set]

    def environment(self) -> dict[str, str]:
        return {}


def planned_bytes(side: Side, scratch: Path, steps: int) -> int:
    program, _, *arguments = side.command(scratch / "check", steps)
    report = json.loads(subprocess.check_output([program, "check", *arguments, "--json"]))
    return int(report["host"]["planned_bytes"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--program", default=str(Path(__file__).parent.parent / "build/troupe"), help="to measure")
    add("--model", default="distilbert/distilgpt2", help="the policy, reference and critic")
    sentiment = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    add("--reward", default=sentiment, help="the reward model")
    add("--label", default="POSITIVE", help="its output that is the score")
    add("--batch-size", type=int, default=8, help="prompts a step")
    add("--prompt-tokens", type=int, default=8, help="of every prompt")
    add("--new-tokens", type=int, default=120, help="of every reply")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for the config")
    return parser.parse_args()


def write_prompts(path: Path, count: int, tokens: int) -> None:
    rng = random.Random(0)
    rows = [{"prompt": " ".join(rng.choices(WORDS, k=tokens))} for _ in range(count)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        case = WorstCase(args, Path(scratch, "prompts.jsonl"))
        write_prompts(case.prompts, STEPS * args.batch_size, args.prompt_tokens)
        planned = planned_bytes(case, Path(scratch), STEPS)
        peak = measure(case, STEPS, Path(scratch), memory=True).peak_bytes
    print(f"planned {planned / 1e9:.3f} GB, peak {peak / 1e9:.3f} GB, {planned / peak - 1:+.1%}")
    return 0 if peak <= planned <= peak * (1 + TOLERANCE) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
