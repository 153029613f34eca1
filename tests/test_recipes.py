"""The shipped recipes run as they are, on their real models."""

import json
import math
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


def test_dpo(troupe, tmp_path):
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text(json.dumps({"prompt": "It was", "chosen": " a joy.", "rejected": " dull."}))
    output = f"output={tmp_path / 'run'}"
    troupe("run", "configs/dpo.yaml", f"data={{train: {pairs}, eval: {pairs}}}", output)
    metrics = last_metrics(tmp_path / "run")
    assert metrics["train/loss"] == pytest.approx(math.log(2), abs=1e-7)
    assert metrics["eval/margin"] > 0
