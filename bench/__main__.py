"""Times Troupe beside its peers on the same models, prompts and cores, and prints one table.

For each workload it searches for the peer's fastest settings, runs each side once to sample its
memory, then times the sides in turn for several rounds. To use fewer cores, start it under taskset.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from bench import report
from bench.measure import BenchmarkError, Run, Side, in_turns, measure, median_after_first
from bench.sampling import CONDA_LLAMA, Sampling, llama_version
from bench.trl_side import Trl, Tuning, fastest_tuning, tuning_choices
from bench.troupe_side import Troupe
from bench.useful_work import update_flops
from bench.workloads import WORKLOADS, Inputs, Workload

BUILD = Path(__file__).resolve().parent.parent / "build"
TUNINGS = BUILD / "peer_tunings.json"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/run.sh", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="what to time")
    add("--rounds", type=int, default=3, help="timed runs of each side")
    add("--steps", type=int, default=3, help="steps in a run; the first is not counted")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for Troupe's training")
    add("--llama", type=Path, default=CONDA_LLAMA, help="llama.cpp's llama-batched-bench")
    add("--retune", action="store_true", help=f"search again, whatever {TUNINGS.name} has")
    args = parser.parse_args()
    if args.rounds < 1 or args.steps < 2:
        parser.error("needs at least 1 round of 2 steps")
    return args


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def tune_peer(workload: Workload, inputs: Inputs, retune: bool) -> Tuning:
    def seconds(tuning: Tuning) -> float:
        found = median_after_first([measure(Trl(workload, inputs, tuning), 2, inputs.folder)])
        say(f"TRL with {tuning.describe()}: {found:.2f} s a step")
        return found

    key = f"{workload.describe()}; {report.machine()}; {report.peer_versions()}"
    known = json.loads(TUNINGS.read_text(encoding="utf-8")) if TUNINGS.exists() else {}
    if retune or key not in known:
        known[key] = asdict(fastest_tuning(tuning_choices(workload), seconds))
        TUNINGS.write_text(json.dumps(known, indent=1), encoding="utf-8")
    return Tuning(**known[key])


def ceiling() -> float:
    return float(subprocess.check_output([BUILD / "ceiling"]))


def time_training(workload: Workload, inputs: Inputs, args: argparse.Namespace) -> report.Training:
    troupe = Troupe(workload, inputs, BUILD / "troupe", args.set)
    # Also brings a bad override to light before the long search.
    if measure(troupe, 1, inputs.folder).steps[0].get("train/length", 0) != workload.new_tokens:
        raise BenchmarkError(f"Troupe's replies are not {workload.new_tokens} tokens long")
    tuning = tune_peer(workload, inputs, args.retune)
    sides: dict[str, Side] = {"Troupe": troupe, "best": Trl(workload, inputs, tuning)}
    if workload.algorithm == "ppo":
        sides["ReMax"] = Troupe(workload, inputs, BUILD / "troupe", [*args.set, "algorithm=remax"])
    if " avx512_bf16" in report.cpu_info():
        sides["bf16"] = Troupe(workload, inputs, BUILD / "troupe", [*args.set, "precision=bf16"])
    peaks = {
        k: measure(side, 2, inputs.folder, memory=True).peak_bytes for k, side in sides.items()
    }
    rounds: dict[str, list[Run]] = {name: [] for name in sides}
    ceilings = []
    for index in range(args.rounds):
        ceilings.append(ceiling())
        # The order alternates, so that a machine that drifts favours no side.
        for name in reversed(sides) if index % 2 else sides:
            rounds[name].append(measure(sides[name], args.steps, inputs.folder))
            say(f"Round {index + 1}, {name}: {median_after_first(rounds[name][-1:]):.2f} s a step")
    results = {name: report.Result(rounds[name], peaks[name]) for name in sides}
    results["plain"] = report.Result([measure(Trl(workload, inputs, None), 2, inputs.folder)])
    note = f"TRL with {tuning.describe()}" + "".join(f"; Troupe with {x}" for x in args.set)
    return report.Training(workload, results, max(ceilings), update_flops(workload, inputs), note)


def time_decoding(workload: Workload, inputs: Inputs, args: argparse.Namespace) -> report.Decoding:
    sampling = Sampling(workload, inputs, BUILD / "troupe", args.llama)
    version, flash = llama_version(args.llama), min(("on", "off"), key=sampling.llama_seconds)
    own, peer = in_turns(
        args.rounds, sampling.troupe_seconds, lambda: sampling.llama_seconds(flash)
    )
    return report.Decoding(workload, own, peer, f"{version} with flash attention {flash}")


def benchmark(workload: Workload, args: argparse.Namespace) -> report.Training | report.Decoding:
    say(f"Workload {workload.name}: {workload.describe()}")
    # Not in /tmp, which may be held in memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        subprocess.run(
            [sys.executable, "-m", "bench.make_inputs", workload.name, folder], check=True
        )
        timer = time_decoding if workload.algorithm == "sampling" else time_training
        result = timer(workload, Inputs(Path(folder)), args)
    say(f"{result.cells()}; {result.details()}")
    return result


def main() -> None:
    args = parse_arguments()
    try:
        results = [benchmark(WORKLOADS[name], args) for name in args.workload]
    except (BenchmarkError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    own = subprocess.check_output([BUILD / "troupe", "--version"], text=True).strip()
    print(report.render(results))
    print(f"- {report.machine()}; {own}; {report.peer_versions()}.")


if __name__ == "__main__":
    main()
