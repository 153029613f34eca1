"""Times Troupe beside TRL on the same models, prompts and cores, and prints a Markdown report.

First searches for TRL's fastest settings, then runs each side once to sample its memory, then
times the sides in turn for several rounds. To use fewer cores, start it under taskset.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import report
from bench.measure import BenchmarkError, Run, Side, measure, median_after_first
from bench.trl_side import Trl, Tuning, fastest_tuning
from bench.troupe_side import Troupe
from bench.workloads import WORKLOADS, Inputs, Workload

BUILD = Path(__file__).resolve().parent.parent / "build"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/run.sh", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workload", choices=WORKLOADS, default="P", help="what to time")
    add("--rounds", type=int, default=3, help="timed runs of each side")
    add("--steps", type=int, default=4, help="steps in a run; the first is not counted")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for Troupe's config")
    libraries = ["openblas", "mkl"]
    add("--blas", nargs="+", choices=libraries, default=libraries, help="libraries to try for TRL")
    add("--micro-batch", nargs="+", type=int, help="sizes to try for TRL, if not all")
    add("--rollout-batch", nargs="+", type=int, help="the same for its PPO rollouts")
    args = parser.parse_args()
    if args.rounds < 1 or args.steps < 2:
        parser.error("needs at least 1 round of 2 steps")
    workload = WORKLOADS[args.workload]
    batch_size, online = workload.batch_size, not workload.pair_lengths
    if args.rollout_batch and not online:
        parser.error(f"workload {workload.name} has no rollouts")
    args.micro_batch = args.micro_batch or ([16, 8, 4] if online else [1, 2, 4, 8])
    args.rollout_batch = args.rollout_batch or ([16, 8] if online else [])
    if any(size < 1 or batch_size % size for size in args.micro_batch + args.rollout_batch):
        parser.error(f"batch sizes must divide {batch_size}")
    return args


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def tune_peer(workload: Workload, inputs: Inputs, args: argparse.Namespace) -> Tuning:
    def seconds(tuning: Tuning) -> float:
        run = measure(Trl(workload, inputs, tuning), args.steps, inputs.folder)
        # Noise only ever adds time, so the fastest step ranks settings best.
        fastest = min(float(row["time/step"]) for row in run.steps[1:])
        say(f"TRL with {tuning.describe()}: {fastest:.2f} s a step")
        return fastest

    names = ("blas", "micro_batch", "rollout_batch")
    return fastest_tuning(
        {name: getattr(args, name) for name in names if getattr(args, name)}, seconds
    )


def compare(sides: dict[str, Side], args: argparse.Namespace, scratch: Path) -> list[report.Result]:
    peaks = {}
    for name, side in sides.items():
        peaks[name] = measure(side, args.steps, scratch, memory=True).peak_bytes
        say(f"{name}: {peaks[name] / 1e9:.2f} GB at its peak")
    rounds: dict[str, list[Run]] = {name: [] for name in sides}
    for index in range(args.rounds):
        # The order alternates, so that a machine that drifts favours no side.
        for name in reversed(sides) if index % 2 else sides:
            run = measure(sides[name], args.steps, scratch)
            rounds[name].append(run)
            say(f"Round {index + 1}, {name}: {median_after_first([run]):.2f} s a step")
    return [report.Result(name, rounds[name], peaks[name]) for name in sides]


def benchmark(workload: Workload, inputs: Inputs, args: argparse.Namespace) -> str:
    troupe = Troupe(workload, inputs, BUILD / "troupe", args.set)
    say("Making the models and prompts")
    make_inputs = [sys.executable, "-m", "bench.make_inputs", workload.name, str(inputs.folder)]
    subprocess.run(make_inputs, check=True)
    # Also brings a bad override to light before the long search.
    if measure(troupe, 1, inputs.folder).steps[0].get("train/length", 0) != workload.new_tokens:
        raise BenchmarkError(f"Troupe's replies are not {workload.new_tokens} tokens long")
    tuning = tune_peer(workload, inputs, args)
    sides: dict[str, Side] = {
        "Troupe": troupe,
        "TRL at its best": Trl(workload, inputs, tuning),
        "TRL plain": Trl(workload, inputs, None),
    }
    results = compare(sides, args, inputs.folder)
    notes = [
        f"Machine: {report.machine()}.",
        f"Versions: {' '.join([troupe.version(), *args.set])}; {report.peer_versions()}.",
        f"Steps: the median of {args.rounds} interleaved runs of {args.steps} steps, without the "
        "first of each. Memory: the peak of a further run, summed over its processes.",
        f"TRL at its best: {tuning.describe()}, SDPA, fused GELU and AdamW, no gradient "
        "checkpointing, glibc keeping freed memory on huge pages.",
    ]
    return "\n\n".join(
        [
            f"Workload {workload.name}: {workload.describe()}.",
            report.comparison(results),
            report.phases(results[0]),
            "\n".join(f"- {note}" for note in notes),
        ]
    )


def main() -> None:
    args = parse_arguments()
    # Not in /tmp, which may be held in memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        try:
            print(benchmark(WORKLOADS[args.workload], Inputs(Path(folder)), args))
        except (BenchmarkError, subprocess.CalledProcessError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
