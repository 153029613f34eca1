"""Times what replicas, staleness, restarts and checkpoints gain or cost, on distilgpt2."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean, median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / "build" / "troupe"
MODEL = "distilbert/distilgpt2"
Row = dict[str, Any]


def write_shape(folder: Path, shape: Row) -> Path:
    """A model for `init: random`, with the tiny recipe's tokenizer."""
    shutil.copytree(ROOT / "configs" / "tiny_model", folder)
    (folder / "config.json").write_text(json.dumps(shape), encoding="utf-8")
    return folder


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.runs = folder, 0
        prompts = folder / "prompts.jsonl"
        lines = (json.dumps({"prompt": f"Review {i}: I thought the film was"}) for i in range(999))
        prompts.write_text("\n".join(lines), encoding="utf-8")
        config = {
            "algorithm": "ppo",
            "device": "cpu",
            "data": {"train": str(prompts)},
            "policy": {"model": MODEL},
            "generator": {"min_new_tokens": 32, "max_new_tokens": 32},
            "reward": {"rule": "length"},
            "checkpoint": {"keep": 0},
        }
        (folder / "run.json").write_text(json.dumps(config), encoding="utf-8")

    def start(self, *settings: str) -> tuple["subprocess.Popen[bytes]", Path]:
        self.runs += 1
        output = self.folder / f"run{self.runs}"
        command = [str(PROGRAM), "run", str(self.folder / "run.json"), f"output={output}"]
        with output.with_suffix(".log").open("wb") as log:
            return subprocess.Popen([*command, *settings], stderr=log), output

    def run(self, *settings: str) -> list[Row]:
        process, output = self.start(*settings)
        if process.wait():
            raise SystemExit(output.with_suffix(".log").read_text(encoding="utf-8"))
        lines = (output / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        shutil.rmtree(output)
        return [json.loads(line) for line in lines]


def await_generator(output: Path, condition: Callable[[Row], bool]) -> Row:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        command = [str(PROGRAM), "status", str(output), "--json"]
        status = json.loads(subprocess.run(command, capture_output=True).stdout or "{}")
        actors: list[Row] = status.get("actors", [])
        for actor in actors:
            if actor["role"] == "generator" and condition(actor):
                return actor
        time.sleep(0.02)
    raise SystemExit(f"the run in {output} is stuck")


def restart(bench: Bench, rounds: int) -> str:
    """From SIGKILL in mid-request until a new generator has answered that request."""
    process, output = bench.start("steps=1000", "batch_size=4")
    serving, answered = [], []
    try:
        for _ in range(max(rounds, 5)):
            lost = await_generator(output, lambda a: a["serving"] == "generate")["pid"]
            os.kill(lost, signal.SIGKILL)
            killed = time.monotonic()

            def is_new(actor: Row, lost: int = lost) -> bool:
                return actor["pid"] != lost and actor["state"] in ("busy", "idle")

            await_generator(output, is_new)
            serving.append(time.monotonic() - killed)
            await_generator(output, lambda a: a["requests"] > 0)
            answered.append(time.monotonic() - killed)
    finally:
        process.kill()
        process.wait()
    return (
        f"A killed generator serves again after {median(serving):.2f} s (worst {max(serving):.2f}),"
        f" and has redone its 4 replies after {median(answered):.2f} s (worst {max(answered):.2f})"
    )


def replicas(bench: Bench, rounds: int) -> str:
    """With no reference and no critic, so that the rest of the step is short."""
    settings = ["algorithm=reinforce_pp", "rl.kl_coef=0", "steps=3", "batch_size=64"]
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(rounds):
        for n, times in seconds.items():
            rows = bench.run(*settings, "generator.threads=1", f"generator.replicas={n}")
            times += [row["time/generate"] for row in rows[1:]]
    one, two = median(seconds[1]), median(seconds[2])
    return f"64 replies take one generator {one:.2f} s and two {two:.2f} s: {one / two:.2f}x"


class SlowService(BaseHTTPRequestHandler):
    wait = 0.0

    def do_POST(self) -> None:
        queries = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["query"]
        time.sleep(self.wait if len(queries) > 2 else 0)  # The trial at the start has two.
        body = json.dumps({"rewards": [len(query) / 100 for query in queries]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def staleness(bench: Bench, rounds: int) -> str:
    """Whole runs, with the first step, in which nothing overlaps."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowService)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    service = ["reward.rule=null", f"reward.url=http://127.0.0.1:{server.server_port}"]
    settings = [*service, "batch_size=8"]
    SlowService.wait = fmean(row["time/step"] for row in bench.run(*settings, "steps=4")[1:])
    seconds: dict[int, list[float]] = {0: [], 1: []}
    for _ in range(rounds):
        for lag, times in seconds.items():
            rows = bench.run(*settings, "steps=20", f"rl.max_staleness={lag}")
            times.append(fmean(row["time/step"] for row in rows))
    server.shutdown()
    plain, ahead = median(seconds[0]), median(seconds[1])
    return (
        f"With a service that waits {SlowService.wait:.2f} s, a step takes {plain:.2f} s, and "
        f"{ahead:.2f} s with max_staleness 1: {100 * ahead / plain:.0f}%"
    )


def checkpoints(bench: Bench, rounds: int) -> str:
    """Steps 3, 5 and 7 run while a checkpoint of policy and critic is written."""
    settings = ["batch_size=16", "steps=7", "checkpoint.keep=1", "checkpoint.every=2"]
    rows = [row for _ in range(rounds) for row in bench.run(*settings)[1:]]
    quiet, saving = (median(r["time/step"] for r in rows if r["step"] % 2 == i) for i in (0, 1))
    return f"A step takes {quiet:.2f} s, and {saving:.2f} s while a checkpoint is written"


def main() -> None:
    parts = {part.__name__: part for part in (restart, replicas, staleness, checkpoints)}
    parser = argparse.ArgumentParser("bench/run.sh scaling", description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name in arguments.only or parts:
            print(parts[name](bench, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
