"""Times data parallelism, and measures each rank's memory under every layout, on the CPU."""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil

from bench.memory_plan import WORDS
from bench.scaling import PROGRAM, Bench, write_shape

# 110 million parameters, so that they dwarf the process, of which the embeddings are 1.9%.
SHAPE = {
    "model_type": "llama",
    "vocab_size": 1024,
    "hidden_size": 1024,
    "intermediate_size": 3360,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
}


def sft(bench: Bench, words: list[str], tokens: int) -> list[str]:
    rng = random.Random(0)
    rows = ({"text": " ".join(rng.choices(words, k=tokens - 1))} for _ in range(99))
    path = bench.folder / "texts.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return ["algorithm=sft", f"data.train={path}", "generator=null", "reward=null", "threads=1"]


def layout(**sizes: int) -> list[str]:
    return [f"policy.parallel.{name}={size}" for name, size in sizes.items()]


def speed(bench: Bench, rounds: int) -> None:
    """SFT of distilgpt2 on 32 rows of 128 tokens a step, with one thread a rank."""
    settings = [*sft(bench, WORDS, 128), "steps=3", "batch_size=32"]
    layouts = {
        "one rank": [],
        "data 2": layout(data=2),
        "data 2, zero 1": layout(data=2, zero=1),
        "data 2, zero 3": layout(data=2, zero=3),
        "tensor 2": layout(tensor=2),
        "context 2": layout(context=2),
        "pipeline 2": layout(pipeline=2),
    }
    seconds: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        for name, keys in layouts.items():
            seconds[name] += [row["time/step"] for row in bench.run(*settings, *keys)[1:]]
    for name, times in seconds.items():
        ratio = median(seconds["one rank"]) / median(times)
        print(f"{name}: {median(times):.2f} s a step, {ratio:.2f}x", flush=True)


def largest_rank(bench: Bench, settings: list[str]) -> int:
    """The most memory that any rank has resident after two steps."""
    process, output = bench.start(*settings)
    try:
        while process.poll() is None:
            time.sleep(0.5)
            command = [str(PROGRAM), "status", str(output), "--json"]
            status = json.loads(subprocess.run(command, capture_output=True).stdout or "{}")
            if status.get("step", 0) >= 2:
                return max(psutil.Process(a["pid"]).memory_info().rss for a in status["actors"])
    finally:
        process.kill()
        process.wait()
    raise SystemExit(output.with_suffix(".log").read_text(encoding="utf-8"))


def memory(bench: Bench, _rounds: int) -> None:
    """SFT with AdamW on rows so short that activations are negligible."""
    model = write_shape(bench.folder / "model", SHAPE)
    settings = [*sft(bench, ["good"], 4), f"policy.model={model}", "policy.init=random"]
    settings += ["steps=1000", "batch_size=4"]
    whole = largest_rank(bench, settings)
    print(f"one rank: {whole / 1e6:.0f} MB", flush=True)
    for n in (2, 4):
        for sizes in ({"data": n, "zero": 3}, {"tensor": n}, {"pipeline": n}):
            rank = largest_rank(bench, settings + layout(**sizes))
            print(f"{sizes}: {rank / 1e6:.0f} MB, {rank / whole:.3f} of one rank's", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory)}
    parser = argparse.ArgumentParser("bench/run.sh sharding", description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name in arguments.only or parts:
            parts[name](bench, arguments.rounds)


if __name__ == "__main__":
    main()
