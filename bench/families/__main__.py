"""Times pre-training, encoders, T5, experts and beam search beside transformers, in turns."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.families.tasks import BEAMS, LEARNING_RATE, TASKS
from bench.measure import BenchmarkError, Side, in_turns, measure, median_after_first
from bench.sampling import reported_seconds, run
from bench.trl_side import Tuning, peer_environment
from bench.workloads import Inputs

BUILD = Path(__file__).resolve().parents[2] / "build"
STEPS = 4


@dataclass(frozen=True)
class Troupe:
    name: str
    inputs: Inputs

    def command(self, output: Path, steps: int) -> list[str]:
        task = TASKS[self.name]
        config = {
            "algorithm": task.algorithm,
            "output": str(output),
            "steps": steps,
            "batch_size": task.rows,
            "device": "cpu",
            "checkpoint": {"keep": 0},
            "data": {
                "train": str(self.inputs.prompts),
                "max_length": task.tokens + task.reply_tokens,
            },
            "policy": {"model": self.inputs.model("policy"), "lr": LEARNING_RATE},
        }
        path = output.with_suffix(".json")
        path.write_text(json.dumps(config), encoding="utf-8")
        return [str(BUILD / "troupe"), "run", str(path)]

    def environment(self) -> dict[str, str]:
        return {}

    def search_seconds(self) -> float:
        length = TASKS[self.name].reply_tokens
        done = run(
            *(BUILD / "troupe", "generate", self.inputs.model("policy"), "device=cpu"),
            *("--input", self.inputs.prompts, f"num_beams={BEAMS}"),
            *(f"min_new_tokens={length}", f"max_new_tokens={length}"),
        )
        return reported_seconds(done)


@dataclass(frozen=True)
class Peer:
    name: str
    inputs: Inputs
    blas: str

    def command(self, output: Path, steps: int) -> list[str]:
        places = (str(self.inputs.folder), str(output))
        return [
            sys.executable,
            "-m",
            "bench.families.peer",
            self.name,
            *places,
            str(steps),
            self.blas,
        ]

    def environment(self) -> dict[str, str]:
        return peer_environment(Tuning(self.blas, TASKS[self.name].rows))


def compare(name: str, inputs: Inputs, rounds: int) -> str:
    def seconds(side: Side) -> float:
        if isinstance(side, Troupe) and TASKS[name].algorithm == "beams":
            return statistics.median(side.search_seconds() for _ in range(STEPS - 1))
        return median_after_first([measure(side, STEPS, inputs.folder)])

    peer = min((Peer(name, inputs, blas) for blas in ("mkl", "openblas")), key=seconds)
    own, theirs = in_turns(rounds, lambda: seconds(Troupe(name, inputs)), lambda: seconds(peer))
    ratios = [b / a for a, b in zip(own, theirs, strict=True)]
    a, b = statistics.median(own), statistics.median(theirs)
    by_round = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return f"| {name} | {a:.2f} / {b:.2f} | {b / a:.2f} | {by_round} | {peer.blas} |"


def main() -> None:
    parser = argparse.ArgumentParser("bench/run.sh families", description=__doc__)
    parser.add_argument("--task", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each side")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("needs at least 1 round")
    print("| Task | Troupe / peer, s | Times as fast | By round | BLAS |\n|---|---|---|---|---|")
    for name in args.task:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
            try:
                run(sys.executable, "-m", "bench.families.inputs", name, folder)
                print(compare(name, Inputs(Path(folder)), args.rounds), flush=True)
            except BenchmarkError as error:
                sys.exit(f"error: {name}: {error}")
    print(f"\n{report.machine()}; {report.peer_versions()}.")


if __name__ == "__main__":
    main()
