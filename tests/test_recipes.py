"""The shipped recipes run as they are, on their real models."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
pytestmark = pytest.mark.real_models


@pytest.fixture(autouse=True)
def optimized_build_only(program):
    if program != (ROOT / "build" / "troupe").resolve():
        pytest.skip("the recipes use build/troupe")


def last_metrics(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])


def test_quickstart(tmp_path):
    settings = ["output=run", "steps=2", "batch_size=2", "eval.max_rows=2"]
    command = [ROOT / "examples" / "quickstart.sh", *settings]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert printed.returncode == 0, printed.stderr
    assert printed.stdout.count("[reward ") == 4
    assert "  before " in printed.stdout and "  after " in printed.stdout
    metrics = last_metrics(tmp_path / "run")
    assert (metrics["step"], metrics["train/logprob_gap"]) == (2, 0)


@pytest.mark.parametrize("recipe", ["remax", "grpo", "rloo", "reinforce_pp"])
def test_sentiment_recipes(troupe, tmp_path, recipe):
    settings = ["steps=1", "batch_size=1", "eval.max_rows=1", "eval.at_start=false"]
    # These differ from the quickstart's recipe in the algorithm alone, so the tiny model will do.
    settings += ["policy={model: configs/tiny_model, init: random}", f"output={tmp_path / 'run'}"]
    assert "warning" not in troupe("run", f"configs/{recipe}_sentiment.yaml", *settings).stderr
    assert last_metrics(tmp_path / "run")["train/logprob_gap"] == 0


def test_pipeline(program, tmp_path):
    settings = ["steps=1", "batch_size=1", "eval.max_rows=1", "eval.at_start=false"]
    settings.append("checkpoint.keep=0")  # They would take 6 GB, and the quickstart writes one.
    environment = os.environ | {"OUTPUT": "it's: here", "MODEL": "distilbert/distilgpt2"}
    environment["TROUPE"] = str(program)
    command = [ROOT / "examples" / "pipeline.sh", *settings]
    printed = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert printed.returncode == 0, printed.stderr
    stages = {run.name: last_metrics(run) for run in (tmp_path / "it's: here").iterdir()}
    assert stages.keys() == {"sft", "reward_model", "ppo", "dpo"}
    assert stages["dpo"]["train/loss"] == pytest.approx(math.log(2), abs=1e-7)
    assert stages["ppo"]["train/logprob_gap"] == 0


@pytest.mark.parametrize(("recipe", "gpus"), [("grpo_gsm8k_1gpu", 1), ("ppo_gsm8k_8gpu", 8)])
def test_gpu_recipes_check_on_rows_of_gsm8ks_shape(troupe, tmp_path, recipe, gpus):
    rows = tmp_path / "rows.jsonl"
    rows.write_text(json.dumps({"question": "What is 2 + 3?", "answer": "2 + 3 = 5\n#### 5"}))
    settings = ["data.train=null", "data.eval=null", f"data={{train: {rows}, eval: {rows}}}"]
    settings += ["policy.model=distilbert/distilgpt2", "--gpus", gpus, "--gpu-memory", 80, "--json"]
    report = json.loads(troupe("check", f"configs/{recipe}.yaml", *settings).stdout)
    assert report["data"]["used"] == 1 and "after ####" in report["sample"]["text"]
