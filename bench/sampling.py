"""Decoding alone: `troupe generate` beside llama.cpp's own benchmark, which draws no tokens."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.measure import BenchmarkError
from bench.workloads import Inputs, Workload

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
CONDA_LLAMA = CACHE / "troupe" / "llama.cpp" / "bin" / "llama-batched-bench"


def run(*command: object) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        raise BenchmarkError(f"{command[0]} failed:\n{result.stderr[-3000:]}")
    return result


def reported_seconds(generated: subprocess.CompletedProcess[str]) -> float:
    """What `troupe generate` took once its model was loaded."""
    return float(re.findall(r"tokens in (\S+) s", generated.stderr)[0])


def llama_version(program: Path) -> str:
    if not program.exists():
        raise BenchmarkError(f"{program} is missing: install micromamba, or give --llama")
    for record in program.parent.parent.glob("conda-meta/llama.cpp-*.json"):
        return record.stem
    return f"llama.cpp from {program}"


@dataclass(frozen=True)
class Sampling:
    workload: Workload
    inputs: Inputs
    program: Path
    llama: Path

    def generate_seconds(self, tokens: int) -> float:
        command = [self.program, "generate", self.inputs.model("policy"), "device=cpu"]
        command += ["--input", self.inputs.prompts]
        result = run(*command, f"min_new_tokens={tokens}", f"max_new_tokens={tokens}")
        lengths = [len(json.loads(line)["response_ids"]) for line in result.stdout.splitlines()]
        if lengths != [tokens] * self.workload.batch_size:
            raise BenchmarkError(f"Troupe's replies are not {tokens} tokens long")
        return reported_seconds(result)

    def troupe_seconds(self) -> float:
        """The first token comes with the prompts, so its time is taken off."""
        return self.generate_seconds(self.workload.new_tokens + 1) - self.generate_seconds(1)

    def llama_seconds(self, flash_attention: str) -> float:
        w, threads = self.workload, len(os.sched_getaffinity(0))
        text = run(
            *(self.llama, "--model", self.inputs.gguf),
            *("-npp", w.prompt_tokens, "-ntg", w.new_tokens, "-npl", w.batch_size),
            *("--ctx-size", 256 * w.batch_size, "--flash-attn", flash_attention),
            *("--cache-type-k", "f32", "--cache-type-v", "f32"),
            *("--threads", threads, "--threads-batch", threads, "--output-format", "jsonl"),
        ).stdout
        return float(json.loads(text[text.index("{") :].splitlines()[0])["t_tg"])
