"""Checks Troupe on a GPU and times it beside PyTorch, with random weights and no network.

Adds each part's results to those in the results folder, then prints them all as one table.
Exits with 1 if a check or a measurement in that table failed; a missed target is only shown.

parts (by default all):
  doctor     every kernel against the reference
  sanitizer  the kernels and a PPO run under compute-sanitizer
  checks     whole commands on small models
  sharded    layouts of two ranks against one rank, on one card if there is no second
  training   workload G: updates on sequences of 1,024, beside transformers
  sampling   workload G: 256 sequences of 256 + 256 tokens, beside transformers and vLLM
  ppo        workload G: a PPO step on that batch, beside TRL
  table      runs nothing
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from bench.gpu import kernel_checks, run_checks, score_checks, sharded_checks, speed, table
from bench.gpu.context import ROOT, Context
from bench.gpu.results import Results
from bench.gpu.shapes import WORKLOADS

CHECK_PARTS = {
    "doctor": [kernel_checks.doctor],
    "sanitizer": [kernel_checks.sanitizer],
    "checks": [score_checks.checks, run_checks.checks],
    "sharded": [sharded_checks.checks],
}
PARTS = [*CHECK_PARTS, *speed.PARTS]
MAX_SECONDS = 470


def default_program() -> Path:
    packed = ROOT / "bin" / "troupe"
    return packed if packed.exists() else ROOT / "build" / "troupe"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/gpu.sh", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def add(name: str, default: object, text: str, **options: object) -> None:
        shown = f" (default: {default})" if default else ""
        parser.add_argument(name, default=default, help=text + shown, **options)  # type: ignore[arg-type]

    parser.add_argument("parts", nargs="*", metavar="PART")
    add("--results", "runs/gpu", "the folder for results.json and log.txt", type=Path)
    add("--program", default_program(), "the program to run", type=Path)
    add("--shape", None, "only this shape; tiny also shrinks the checks", choices=WORKLOADS)
    add("--only", None, "times only this side", choices=["troupe", "peer"])
    add("--match", "", "runs only the checks whose names this finds", metavar="REGEX")
    add("--steps", 4, "steps to time; the first is not counted", type=int)
    add("--set", [], "an override for Troupe's timed runs", action="append", metavar="KEY=VALUE")
    add(
        "--eager", False, "spares the peers torch.compile, which takes minutes", action="store_true"
    )
    add("--limit", MAX_SECONDS, "seconds after which a part is stopped", type=int)
    add("--jobs", max(1, len(os.sched_getaffinity(0)) // 2), "checks at once", type=int)
    add("--device", "cuda", "the others rehearse", choices=["cuda", "cpu", "emulator"])
    args = parser.parse_intermixed_args()
    if unknown := set(args.parts) - {*PARTS, "table"}:
        parser.error(f"no part is named {unknown.pop()}; choose among {', '.join(PARTS)}")
    if args.steps < 2 or args.jobs < 1 or not 0 < args.limit <= MAX_SECONDS:
        parser.error(f"needs at least 2 steps, 1 job, and a limit from 1 to {MAX_SECONDS}")
    args.parts = [part for part in PARTS if part in (args.parts or PARTS)]
    if args.parts and not args.program.is_file():
        parser.error(f"there is no {args.program}; build it, or pass --program")
    if args.parts and args.device == "cuda" and not Context.find_card():
        parser.error("nvidia-smi finds no GPU; to rehearse, pass --device cpu --shape tiny")
    return args


def run_parts(context: Context) -> None:
    args = context.args
    for part in args.parts:
        if part in CHECK_PARTS:
            with context.part(part):
                checks = [check for source in CHECK_PARTS[part] for check in source(context)]
                context.run_checks(part, checks)
    for shape in [args.shape] if args.shape else ["0.5B", "1.5B"]:
        timer = speed.Timer(context, WORKLOADS[shape])
        for part in args.parts:
            if part in speed.PARTS:
                with context.part(f"{part} {shape}"):
                    speed.PARTS[part](timer)


def main() -> None:
    args = parse_arguments()
    results = Results(args.results)
    if args.parts:
        with tempfile.TemporaryDirectory(prefix="troupe-gpu-") as scratch:
            context = Context(args, results, Path(scratch))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: context.interrupt())
            run_parts(context)
    if not results.entries:
        sys.exit(f"error: there are no results in {args.results}")
    print(table.render(results.entries))
    sys.exit(any(entry.status == "FAIL" for entry in results.entries))


if __name__ == "__main__":
    main()
