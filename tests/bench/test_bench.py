"""The benchmark's own measuring and arithmetic."""

import sys
from dataclasses import dataclass

import pytest

from bench import report
from bench.measure import BenchmarkError, Run, measure
from bench.trl_side import Tuning, fastest_tuning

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
    def result(name, *rounds):
        runs = [Run([{"time/step": step} for step in steps], 0.5, 0) for steps in rounds]
        return report.Result(name, runs, 2 * 10**9)

    table = report.comparison([result("a", [90, 1, 2], [90, 2, 3]), result("b", [90, 5])])
    assert table.splitlines()[2:] == [
        "| a | 2.00 | 1.50 to 2.50 | 1.00x | 2.00 | 0.5 |",
        "| b | 5.00 | 5.00 to 5.00 | 2.50x | 2.00 | 0.5 |",
    ]
