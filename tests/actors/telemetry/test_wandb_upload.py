"""What an online run sends, and what becomes of it when W&B fails."""

import base64
import os
import random
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support.wandb_server import HISTORY, KEY, SYSTEM
from support.watched_runs import (
    AWKWARD_TEXT,
    ONLINE,
    awkward_data,
    count_rows,
    history,
    read_rows,
    wait_until,
)

pytest_plugins = ["support.telemetry_fixtures"]

COLUMNS = ["step", "prompt", "response", "reward", "label", "finish"]


def table_of(folder, name):
    return [
        {column: row[column] for column in COLUMNS} for row in read_rows(folder, f"{name}.jsonl")
    ]


def test_a_run_arrives_whole_and_its_text_stays_text(watched, server, tmp_path):
    said = watched(*ONLINE, *awkward_data(tmp_path), env={"WANDB_NOTES": os.fsdecode(b'<b>"\xff')})
    run, folder = server.run, tmp_path / "run"
    assert history(run) == read_rows(folder)
    for name in "samples", "eval_samples":
        assert run.table(name) == table_of(folder, name)
        assert {row["label"] for row in run.table(name)} == {AWKWARD_TEXT}
        assert any("\ufffd" in row["response"] for row in run.table(name))
        assert any(name in row for row in run.rows())
    assert run.fields["notes"] == '<b>"\ufffd'
    assert run.console and run.console == said.splitlines()[: len(run.console)]
    assert any(line.startswith("saved the policy") for line in run.console)
    assert f"W&B: {server.url}/default%20team/tests/runs/{run.fields['name']}" in said
    assert run.exit_code == 0 and "warning: W&B" not in said


def test_a_long_table_spans_the_run(watched, server, tmp_path):
    watched(
        *ONLINE,
        "algorithm=remax",
        "batch_size=400",
        "logging.samples=all",
        "generator.max_new_tokens=1",
    )
    table, everything = server.run.table("samples"), iter(table_of(tmp_path / "run", "samples"))
    assert 500 < len(table) <= 1000 and {row["step"] for row in table} == {1, 2, 3, 4}
    assert all(row in everything for row in table)


def test_with_wandb_down_for_the_middle_of_a_run_every_row_arrives_once(endless, server, tmp_path):
    process, folder = endless(), tmp_path / "run"
    wait_until(lambda: server.runs and server.run.lines[HISTORY])
    faults = ["lost reply", 503, "reset", "html", 429]
    # The last one repeats until training has gone on without W&B.
    server.fault = lambda kind: None if kind != "stream" else faults.pop(0) if faults else 429
    wait_until(lambda: not faults)
    delivered = len(server.run.lines[HISTORY])
    wait_until(lambda: count_rows(folder) > delivered + 5)
    server.fault = lambda kind: None
    wait_until(lambda: len(server.run.lines[HISTORY]) > delivered + 5)

    for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children()]:
        assert KEY not in " ".join(member.cmdline())
    server.run.stopped = True
    assert process.wait(timeout=120) == 0
    assert history(server.run) == read_rows(folder)
    assert server.run.exit_code == 0 and (folder / "model").is_dir()
    said = (tmp_path / "stderr").read_text()
    assert said.count("W&B will get its rows later") == said.count("W&B has caught up") == 1
    assert "stopped from W&B" in said

    readings = server.run.rows(SYSTEM)
    assert 0 < max(row.get("system.cpu", 0) for row in readings) <= 100
    assert readings[0]["system.proc.cpu.threads"] >= 6  # The actors count too.
    assert readings[0]["system.memory_percent"] == pytest.approx(
        psutil.virtual_memory().percent, abs=25
    )


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_passing_faults_loses_nothing(watched, server, tmp_path, seed):
    draw, faults = (
        random.Random(seed).choice,
        [None] * 5 + [500, 429, "reset", "lost reply", "html"],
    )
    server.fault = lambda kind: None if kind == "put" else draw(faults)
    watched(*ONLINE)
    assert history(server.run) == read_rows(tmp_path / "run")
    assert server.run.exit_code == 0


def test_a_broken_wandb_changes_no_result(watched, server, tmp_path):
    def results(name):
        steps = [row["step"] for row in read_rows(tmp_path / name)]
        return steps, (tmp_path / name / "model" / "model.safetensors").read_bytes()

    watched(name="alone")
    assert server.bodies == [] and not (tmp_path / "alone" / "wandb").exists()
    for fault in "reset", "stall", 500, 403:
        server.fault = lambda kind, fault=fault: fault
        # Only giving up can end a stall of a day.
        said = watched(
            *ONLINE,
            "logging.wandb.finish_timeout=0.1",
            name=str(fault),
            env={"WANDB_HTTP_TIMEOUT": "86400"},
        )
        assert results(str(fault)) == results("alone")
        assert Path(said.split("wandb sync ")[1].strip()).is_dir()


@pytest.mark.parametrize("status", [302, 307, 308])
def test_a_request_follows_a_redirect_only_on_its_own_host(watched, server, status):
    faults = iter([status])
    server.fault = lambda kind: next(faults, None)
    said = watched(*ONLINE, "steps=1")
    if status == 308:
        assert server.run.exit_code == 0
    else:
        assert f"{status} redirects to {server.storage_url}" in said and len(server.bodies) == 1


def test_broken_storage_holds_back_neither_rows_nor_the_exit_status(watched, server, tmp_path):
    server.fault = lambda kind: 503 if kind == "put" else None
    said = watched(*ONLINE)
    assert history(server.run) == read_rows(tmp_path / "run") and server.run.exit_code == 0
    assert "W&B misses media/table/samples" in said and "signed" not in said


def test_a_failed_run_reports_its_status_and_cause(endless, server, tmp_path):
    process = endless("cluster.max_restarts=0")
    wait_until(lambda: count_rows(tmp_path / "run") > 1)
    (critic,) = [c for c in psutil.Process(process.pid).children() if "critic" in c.cmdline()]
    critic.send_signal(signal.SIGKILL)
    assert process.wait(timeout=120) == server.run.exit_code == 1
    assert history(server.run) == read_rows(tmp_path / "run")
    assert server.run.console[-1] == (tmp_path / "stderr").read_text().splitlines()[-1]
    assert "the critic" in server.run.console[-1] and (tmp_path / "run" / "report.html").exists()


def test_the_id_in_the_run_folder_continues_the_run(watched, server, tmp_path):
    watched(*ONLINE)
    run, first = server.run, read_rows(tmp_path / "run")
    lines = len(run.console)
    (tmp_path / "later" / "wandb").mkdir(parents=True)
    (tmp_path / "later/wandb/run_id").write_bytes((tmp_path / "run/wandb/run_id").read_bytes())
    watched(*ONLINE, "generator.max_new_tokens=1", name="later")
    second = read_rows(tmp_path / "later")
    assert history(server.run) == first + second and len(run.console) > lines
    assert [row["_step"] for row in run.rows()] == list(range(10))
    runtimes = [row["_runtime"] for row in run.rows()]
    assert runtimes == sorted(runtimes) and run.summary["_step"] == 9
    best = max(row["eval/reward"] for row in first[::2])
    assert best > max(row["eval/reward"] for row in second[::2])
    assert run.summary["eval/reward"] == {"max": best, "last": second[-1]["eval/reward"]}

    never = {"WANDB_RUN_ID": run.fields["name"], "WANDB_RESUME": "never"}
    assert "exists, and resume is never" in watched(*ONLINE, name="never", env=never)
    assert "resume is must" in watched(*ONLINE, "logging.wandb.resume=must", name="must")
    assert len(server.run.rows()) == 10


@pytest.mark.parametrize("key", [KEY, "wrong" * 8])
def test_the_key_is_written_nowhere(watched, server, tmp_path, key):
    said = watched(
        *ONLINE, "logging.tensorboard=true", "logging.trace=true", env={"WANDB_API_KEY": key}
    )
    if key != KEY:
        assert "401; check WANDB_API_KEY" in said and len(server.bodies) == 1
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for content in [said.encode(), *files, *server.bodies]:
        assert (
            key.encode() not in content and base64.b64encode(f"api:{key}".encode()) not in content
        )


NVML = """
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, long *d) { *d = i; return i < 2 ? 0 : 2; }
int nvmlDeviceGetUtilizationRates(long d, unsigned *u) { u[0] = 90 + d; u[1] = 40; return 0; }
int nvmlDeviceGetMemoryInfo(long d, long long *m) { m[0] = 8LL << 32; m[2] = 2LL << 32; return 0; }
int nvmlDeviceGetTemperature(long d, int sensor, unsigned *t) { *t = 60; return 0; }
int nvmlDeviceGetPowerUsage(long d, unsigned *p) { *p = 250500; return d ? 3 : 0; }
"""


def test_gpus_are_read_from_a_stand_in_for_the_drivers_library(watched, server, tmp_path):
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NVML.encode(), check=True
    )
    watched(*ONLINE, env={"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"})
    row = server.run.rows(SYSTEM)[0]
    first = {
        key.removeprefix("system.gpu.0."): value for key, value in row.items() if ".gpu.0." in key
    }
    assert first == {
        "gpu": 90,
        "memory": 40,
        "memoryAllocated": 25,
        "memoryAllocatedBytes": 2 << 32,
        "temp": 60,
        "powerWatts": 250.5,
    }
    assert row["system.gpu.1.gpu"] == 91 and "system.gpu.1.powerWatts" not in row
