"""The benchmark's own measuring and arithmetic."""

import sys
from dataclasses import dataclass

import pytest

from bench import report
from bench.measure import BenchmarkError, Run, measure, read_steps
from bench.trl_side import Tuning, fastest_tuning
from bench.useful_work import Shape
from bench.workloads import WORKLOADS
from support.live_runs import ROOT

pytestmark = pytest.mark.unsanitized

MB = 1 << 20

# Holds 100 MB that a forked child shares, and 100 MB more in that child alone.
FORKING_TRAINER = """
import os, sys, time
shared = b"s" * (100 << 20)
if os.fork() == 0:
    own = b"o" * (100 << 20)
    time.sleep(1)
    os._exit(0)
os.wait()
os.mkdir(sys.argv[1])
with open(sys.argv[1] + "/metrics.jsonl", "w") as file:
    file.write('{"step": 0}\\n{"step": 1, "time/step": 1}\\n')
"""


@dataclass
class Script:
    source: str

    def command(self, output, steps):
        return [sys.executable, "-c", self.source, str(output)]

    def environment(self):
        return {}


def test_memory_covers_children_and_counts_shared_pages_once(tmp_path):
    run = measure(Script(FORKING_TRAINER), 1, tmp_path, memory=True)
    assert 200 * MB < run.peak_bytes < 290 * MB
    assert [row["step"] for row in run.steps] == [1]


@pytest.mark.parametrize("status", [0, 3])
def test_a_run_that_ends_early_is_an_error_with_its_log(tmp_path, status):
    with pytest.raises(BenchmarkError, match=f"exited with {status} after 0 of 2 steps:\n42"):
        measure(Script(f"print(6 * 7); exit({status})"), 2, tmp_path)


def test_the_search_keeps_each_fastest_setting_and_times_none_twice():
    tried = []

    def seconds(tuning):
        tried.append(tuning)
        return (tuning.blas != "mkl") + abs(tuning.micro_batch - 8) + 1 / tuning.rollout_batch

    choices = {"blas": ["openblas", "mkl"], "micro_batch": [16, 8, 4], "rollout_batch": [16, 8]}
    assert fastest_tuning(choices, seconds) == Tuning("mkl", 8, 16)
    assert len(tried) == len(set(tried)) == 5


def test_the_table_leaves_out_first_steps():
    def result(*rounds):
        rows = [[{"time/step": s, "time/update": s / 2} for s in steps] for steps in rounds]
        return report.Result([Run(steps, 0.5, 0) for steps in rows], 2 * 10**9)

    sides = {"Troupe": result([90, 1, 2], [90, 2, 3]), "best": result([90, 3], [90, 10])}
    training = report.Training(WORKLOADS["D"], sides | {"plain": result([1, 8])}, 100, 75, "")
    decoding = report.Decoding(WORKLOADS["S1"], [1, 2, 4], [3, 3, 3], "")
    assert report.render([training, decoding]).splitlines()[2:4] == [
        "| D | 2.00 | 6.50 | 3.25 | 2.00 to 4.00 | 2 | 4.00 | 75% | 2.00 / 2.00 | 0.5 / 0.5 |",
        "| S1 | 2.00 | 3.00 | 1.50 | 0.75 to 3.00 | 1 |  |  |  |  |",
    ]


def test_useful_work_is_what_the_program_counts(troupe, tmp_path):
    """One counts from the shapes, and the other kernel by kernel."""
    rows = tmp_path / "rows.jsonl"
    rows.write_text('{"prompt": "the cat ran", "chosen": " was good", "rejected": " dog ran"}')
    settings = ["algorithm=dpo", f"data.train={rows}", "data.eval=null", "batch_size=1", "steps=1"]
    troupe("run", "configs/ppo_tiny.yaml", *settings, f"output={tmp_path / 'run'}")
    [row] = read_steps(tmp_path / "run")
    forward = Shape.read(str(ROOT / "configs" / "tiny_model")).forward(3, 3, 2)
    assert row["perf/flops_per_second"] * row["time/step"] == pytest.approx(4 * forward, rel=0.01)
