"""bench/gpu.sh: a rehearsal on the CPU, its verdicts on stand-in tools, and its arithmetic."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
import transformers

from bench.gpu import table
from bench.gpu.results import Entry
from bench.gpu.shapes import WORKLOADS
from support.emulator import needs_emulator

pytestmark = pytest.mark.unsanitized

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "gpu.sh"
NVIDIA_SMI = """
case "$*" in
*memory.used*) cat "$(dirname "$0")/used" ;;
*) echo "Stand-in, 1.0" ;;
esac"""


def bench(folder, *arguments, status=0):
    """Programs in the folder take the place of the host's. Returns the table's rows by name."""
    path = f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        [SCRIPT, "--results", folder / "results", *arguments],
        env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == status, result.stderr
    return cells(result.stdout)


def cells(text):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return {row[0]: dict(zip(table.HEADER, row, strict=True)) for row in rows[2:]}


@pytest.fixture
def stand_in(tmp_path):
    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    write("nvidia-smi", NVIDIA_SMI)
    return write


def test_a_rehearsal_passes_and_fills_the_table(program, tmp_path):
    def rehearse(name, *arguments):
        options = ("--program", program, "--device", "cpu", "--shape", "tiny", "--eager")
        return bench(tmp_path / name, *options, *arguments)

    with ThreadPoolExecutor(2) as pool:
        timing = pool.submit(rehearse, "timed", "training", "sampling", "ppo", "--steps", "2")
        # Checks that differ only in what needs a GPU are left out.
        match = "^(?!.*(fp16|racecheck|initcheck|synccheck|fp32 kernels))"
        checked = rehearse("checked", "doctor", "sanitizer", "checks", "--match", match)
    skipped = ("sanitizer:", "checks: learns", "checks: memory", "checks: same weights: offload")
    card, *names = checked
    assert card == "No GPU: a rehearsal on the cpu" and len(names) > 25
    for name in names:
        assert checked[name]["Result"] == ("skipped" if name.startswith(skipped) else "pass")
    timed = timing.result()
    for name in ("training", "sampling"):
        assert timed[f"tiny: {name}, against transformers"]["Ratio"].endswith("x")
    assert timed["tiny: ppo, against TRL"]["Ratio"].endswith("x")
    assert timed["tiny: sampling, against vLLM"]["Peer"] == "not installed"
    assert timed["tiny: ppo, log-probability gap"]["Troupe"] == "0"
    assert bench(tmp_path / "timed", "table") == timed


@needs_emulator
def test_two_ranks_share_one_emulated_card(program, tmp_path):
    rows = bench(
        tmp_path, "sharded", "--program", program, "--device", "emulator", "--shape", "tiny"
    )
    _, *checks = rows.values()
    assert len(checks) == 21
    assert all(row["Result"] == "pass" and "one card" in row["Notes"] for row in checks)


def test_each_sanitizer_finding_fails_alone_until_it_is_run_again(program, tmp_path, stand_in):
    stand_in(
        "compute-sanitizer",
        """case $2 in
        racecheck) echo "== RACECHECK SUMMARY: 2 hazards displayed (0 errors, 2 warnings)" ;;
        initcheck) echo "== ERROR SUMMARY: 0 errors" && exit "$4" ;;
        memcheck) echo "== ERROR SUMMARY: 0 errors" ;;
        esac""",
    )
    rows = bench(tmp_path, "sanitizer", "--program", program, status=1)
    passed = {name for name, row in rows.items() if row["Result"] == "pass"}
    assert passed == {name for name in rows if "memcheck" in name} and len(passed) == 4
    assert "2 hazards" in rows["sanitizer: racecheck, bf16 kernels"]["Notes"]
    stand_in("compute-sanitizer", 'echo "== ERROR SUMMARY: 0 errors"')
    again = bench(tmp_path, "sanitizer", "--program", program, "--match", "race|init|sync")
    assert again.keys() == rows.keys()


def test_the_limit_ends_a_hung_program_and_its_children(tmp_path, stand_in):
    script = f'[ "$1" = --version ] && exit; sleep 600 & echo $! >{tmp_path}/child; wait'
    rows = bench(
        tmp_path, "doctor", "--program", stand_in("hung", script), "--limit", "1", status=1
    )
    assert "limit of 1 s" in rows["doctor: every kernel matches the reference"]["Notes"]
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"


@pytest.mark.parametrize(("peak", "status"), [(700, 0), (701, 1)])
def test_memory_is_the_rise_against_the_summed_plan(tmp_path, stand_in, peak, status):
    (tmp_path / "used").write_text("500")
    plan = json.dumps({"actors": [{"bytes_per_rank": 100 << 20}] * 2})
    script = f"""case $1 in
    check) echo '{plan}' ;;
    run) cd {tmp_path} && echo {peak} >new && mv new used
        cd "$(dirname "$2")" && mkdir run && printf '{{"step": %d}}\\n' 1 2 >run/metrics.jsonl ;;
    esac"""
    options = ("--program", stand_in("troupe", script), "--shape", "tiny", "--match", "memory")
    rows = bench(tmp_path, "checks", *options, status=status)
    notes = rows["checks: memory is within the plan"]["Notes"]
    assert notes == f"used {peak - 500} MiB of 200 planned"


@pytest.mark.parametrize("name", WORKLOADS)
def test_parameter_counts_are_those_of_transformers(name):
    shape = WORKLOADS[name].shape
    config = transformers.AutoConfig.for_model(**shape.config())
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert shape.parameters() == model.num_parameters()


def test_the_table_compares_within_a_card_only():
    def entry(name, figures, card="H100"):
        return Entry(card, "", "0.5B", name, "pass", "", figures)

    entries = [
        entry("training, Troupe", {"time/update": 0.4}),
        entry("training, transformers", {"seconds": 0.5}),
        entry("training, transformers", {"seconds": 0.1}, card="H200"),
        entry("sampling, Troupe", {"time/generate": 0.4}),
        entry("prompts, Troupe", {"time/generate": 0.1}),
        entry("sampling, transformers", {"seconds": 4.0, "bandwidth": 3e12}),
    ]
    rows = cells(table.render(entries).split("| H200")[0])
    assert [(row["Result"], row["Troupe"], row["Ratio"]) for row in rows.values()][1:] == [
        ("missed", "163,840 tokens/s", "1.25x"),
        ("met", "163,840 tokens/s", ""),
        ("met", "163,840 tokens/s", "10.00x"),
        ("", "163,840 tokens/s", ""),
        # 255 passes read 0.988 GB of weights and 256 x 384 tokens of 12,288 bytes: 0.187 s.
        ("missed", "0.400 s", "47%"),
        ("met", "0.300 s", "62%"),
    ]
