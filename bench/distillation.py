"""Trains one small student with and without a teacher, and measures how close to it each ends.

The runs share their start, batches and optimizer. Troupe only trains; transformers reads the
exports and computes the figures on the last tenth of the text, which no run has seen.
"""

import argparse
import json
import math
import resource
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "troupe"
TEACHER = "distilbert/distilgpt2"
LENGTH = 64
HELD_OUT_WINDOWS = 32
TAUGHT = {"algorithm": "distill", "reference": {"model": TEACHER}}
RUNS: dict[str, dict[str, Any]] = {
    "pretrain": {"algorithm": "pretrain"},
    "top_256": TAUGHT | {"distill": {"top_k": 256}},
    "exact": TAUGHT,
}


def write_student(folder: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(
        TEACHER, n_embd=64, n_head=2, n_layer=2, n_positions=LENGTH
    )
    config.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(TEACHER).save_pretrained(folder)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train(name: str, args: argparse.Namespace) -> float:
    """Returns the CPU seconds of all the run's processes."""
    settings = RUNS[name] | {
        "output": str(args.output / name),
        "resume": "never",
        "seed": args.seed,
        "steps": args.steps,
        "batch_size": 4,
        "threads": 1,
        "data": {"train": str(args.output / "train.txt"), "max_length": LENGTH},
        "policy": {"model": str(args.output / "student"), "init": "random", "lr": 5e-3},
    }
    config = args.output / f"{name}.json"
    config.write_text(json.dumps(settings))
    start = children_seconds()
    subprocess.run([PROGRAM, "run", config], check=True)
    return children_seconds() - start


def held_out_windows(text: str) -> torch.Tensor:
    """Spread evenly over the text."""
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(TEACHER)(text)["input_ids"])
    windows = ids.unfold(0, LENGTH + 1, LENGTH)
    return windows[:: max(1, len(windows) // HELD_OUT_WINDOWS)][:HELD_OUT_WINDOWS]


def measure(folders: list[str], windows: torch.Tensor) -> list[tuple[float, float]]:
    """Each model's KL from the first, in nats a token, and its perplexity."""
    load: Any = transformers.AutoModelForCausalLM.from_pretrained
    models = [load(folder, dtype="float32") for folder in folders]
    totals = torch.zeros(len(models), 2, dtype=torch.float64)
    for window in windows:
        logprobs = [model(window[None, :-1]).logits[0].log_softmax(-1) for model in models]
        for total, own in zip(totals, logprobs, strict=True):
            total[0] += (logprobs[0].exp() * (logprobs[0] - own)).sum(-1).mean()
            total[1] -= own.gather(1, window[1:, None]).mean()
    return [(kl, math.exp(loss)) for kl, loss in (totals / len(windows)).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser("bench/run.sh distillation", description=__doc__)
    parser.add_argument("text", type=Path, help="a plain text file, such as Tiny Shakespeare")
    parser.add_argument("output", type=Path, help="a folder for the runs")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    text = args.text.read_text(encoding="utf-8")
    cut = text.index("\n", len(text) * 9 // 10) + 1
    write_student(args.output / "student")
    (args.output / "train.txt").write_text(text[:cut], encoding="utf-8")
    seconds = [f"{train(name, args):.0f}" for name in RUNS]
    folders = [TEACHER, *(str(args.output / name / "model") for name in RUNS)]
    results = measure(folders, held_out_windows(text[cut:]))
    print("| Model | KL from the teacher | Perplexity | CPU seconds |\n|---|---|---|---|")
    for name, (kl, perplexity), taken in zip(
        ["teacher", *RUNS], results, ["", *seconds], strict=True
    ):
        print(f"| {name} | {kl:.3f} | {perplexity:.0f} | {taken} |")


if __name__ == "__main__":
    main()
