"""Tiny runs for the tests of telemetry."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer, decoders, models
from tokenizers.pre_tokenizers import ByteLevel

from support.commands import parse_lines

ROOT = Path(__file__).resolve().parents[2]
TINY_RUN = ["run", "configs/ppo_tiny.yaml", "steps=4", "batch_size=4", "threads=1", "eval.every=2"]
TINY_RUN += ["eval.max_rows=2", "reward.rule=length", "reward.pattern=null"]
ONLINE = ["logging.wandb.project=tests", "logging.wandb.interval=0.1"]
AWKWARD_TEXT = "</td><script>alert('x')</script> \"q\" &amp; \\ \x00\x1b é 😀 NaN"


def read_rows(folder, name="metrics.jsonl"):
    return parse_lines((folder / name).read_text(encoding="utf-8"))


def awkward_data(folder):
    """Overrides for a run whose text would break a careless page or request. Its model
    replies with random bytes, which are seldom UTF-8."""
    vocabulary = ["<eos>", *sorted(ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    tokenizer.add_special_tokens(["<eos>"])
    model = folder / "bytes"
    model.mkdir()
    tokenizer.save(str(model / "tokenizer.json"))
    shape = {"n_embd": 16, "n_head": 1, "n_layer": 1, "n_positions": 128, "vocab_size": 257}
    (model / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "eos_token_id": 0, **shape})
    )
    path = folder / "awkward.jsonl"
    path.write_text(4 * (json.dumps({"prompt": AWKWARD_TEXT, "label": AWKWARD_TEXT}) + "\n"))
    return [f"data.train={path}", f"data.eval={path}", f"policy.model={model}"]


def own_values(row):
    """A row of W&B's history or summary, without W&B's counters and the tables."""
    return {k: v for k, v in row.items() if k[0] != "_" and not k.endswith("samples")}


def history(run):
    return [own_values(row) for row in run.rows()]


def count_rows(folder):
    path = folder / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def real_wandb(server, home, *arguments):
    """Runs Python for W&B's own client, which has no way to any host but the test server."""
    home.mkdir(exist_ok=True)
    proxies = {"HTTP_PROXY": server.url, "HTTPS_PROXY": server.url, "NO_PROXY": "127.0.0.1"}
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "WANDB_ERROR_REPORTING": "false"}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**env, **proxies, **server.env},
        cwd=home,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr + str(server.violations)
    return result.stdout + result.stderr
