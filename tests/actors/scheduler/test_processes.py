"""The run as a set of processes: deadlines, signals, and nothing left behind."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from threading import Thread

import numpy as np
import psutil
import pytest

from support.live_runs import is_gone

ROOT = Path(__file__).resolve().parents[3]
ROLES = ["policy", "reference", "reward", "critic", "generator"]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


class LiveRun:
    """An endless tiny run that has finished a step."""

    def __init__(self, program, folder, overrides):
        self.output = folder / "run"
        self.temporary = folder / "t"
        self.temporary.mkdir()
        self.errors = folder / "stderr"
        settings = [f"output={self.output}", "steps=1000000", "batch_size=4", *overrides]
        with self.errors.open("w") as errors:
            self.scheduler = subprocess.Popen(
                [program, "run", "configs/ppo_tiny.yaml", *settings],
                cwd=ROOT,
                env={**os.environ, "TMPDIR": str(self.temporary)},
                stderr=errors,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # Undoes nohup.
            )
        self.actors = {}

    def wait_for_first_step(self):
        wait_until(lambda: self.steps() > 1 or self.scheduler.poll() is not None)
        assert self.scheduler.poll() is None, self.errors.read_text()
        children = psutil.Process(self.scheduler.pid).children()
        self.actors = {child.cmdline()[2]: child for child in children}

    def steps(self):
        metrics = self.output / "metrics.jsonl"
        return metrics.read_text().count("\n") if metrics.exists() else 0

    def finish(self):
        status = self.scheduler.wait(timeout=60)
        wait_until(lambda: all(map(is_gone, self.actors.values())), seconds=5)
        assert not list(self.temporary.iterdir())
        return status, self.errors.read_text()


@pytest.fixture
def start(program, tmp_path):
    runs = []

    def start_run(*overrides):
        runs.append(LiveRun(program, tmp_path, overrides))
        runs[-1].wait_for_first_step()
        return runs[-1]

    yield start_run
    for run in runs:
        run.scheduler.kill()
        run.scheduler.wait()


def test_ppo_has_five_actors_and_opens_no_port(start):
    run = start()
    assert sorted(run.actors) == sorted(ROLES)
    for process in [psutil.Process(run.scheduler.pid), *run.actors.values()]:
        assert process.net_connections("inet") == []


def test_remax_has_no_critic(start):
    assert sorted(start("algorithm=remax").actors) == ["generator", "policy", "reference", "reward"]


def test_dpo_has_policy_and_reference_alone(start, tmp_path):
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text(json.dumps({"prompt": "the cat", "chosen": " sat", "rejected": " flew"}))
    run = start("algorithm=dpo", f"data.train={pairs}", f"data.eval={pairs}")
    assert sorted(run.actors) == ["policy", "reference"]


def test_suspending_the_whole_job_is_no_failure(start):
    run = start("cluster.heartbeat_timeout=2")
    os.killpg(run.scheduler.pid, signal.SIGSTOP)
    time.sleep(2.5)
    steps = run.steps()
    os.killpg(run.scheduler.pid, signal.SIGCONT)
    wait_until(lambda: run.steps() > steps + 3 or run.scheduler.poll() is not None)
    assert run.scheduler.poll() is None
    assert "restarting" not in run.errors.read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_group_finishes_the_step_and_saves(start, troupe, tmp_path, number):
    run = start()
    os.killpg(run.scheduler.pid, number)
    status, errors = run.finish()
    assert status == 0, errors
    assert f"stopped after step {run.steps() - 1} of " in errors
    assert "to continue, give the same command\n" in errors
    again = tmp_path / "again"
    settings = [f"output={again}", f"steps={run.steps() - 1}"]
    troupe("run", run.output / "config.yaml", *settings)
    weights = Path("model", "model.safetensors")
    assert (run.output / weights).read_bytes() == (again / weights).read_bytes()


def test_a_killed_scheduler_leaves_no_orphan_and_frees_its_folder(start, troupe):
    run = start()
    arguments = ["run", "configs/ppo_tiny.yaml", f"output={run.output}", "steps=1", "resume=never"]
    assert "another run is using" in troupe(*arguments, status=2).stderr
    run.actors["critic"].suspend()
    run.scheduler.kill()
    assert run.finish()[0] == -signal.SIGKILL
    troupe(*arguments)


def held_throughout(processes, run, steps=20):
    """Each one's least open files and memory over some steps, without what a step only borrows."""
    readings, last = [], run.steps() + steps
    while len(readings) < steps or run.steps() < last:
        assert run.scheduler.poll() is None
        readings.append([(p.num_fds(), p.memory_info().rss) for p in processes])
    return np.min(readings, axis=0).tolist()


@pytest.mark.unsanitized  # The sanitizer itself grows, by 190 bytes for each thread that has ended.
def test_memory_and_open_files_stay_flat(start):
    run = start("batch_size=1", "threads=1", "generator.max_new_tokens=3")
    processes = [psutil.Process(run.scheduler.pid), *run.actors.values()]
    readings = []
    for steps in (200, 2200):
        wait_until(lambda steps=steps: run.steps() > steps, seconds=300)
        readings.append(held_throughout(processes, run))
    for (files, memory), (later_files, later_memory) in zip(*readings, strict=True):
        assert later_files == files
        assert later_memory < memory + 1_000_000


def test_ctrl_c_behind_a_closed_pipe_still_saves(program, tmp_path):
    command = [program, "run", "configs/ppo_tiny.yaml", f"output={tmp_path}", "steps=1000000"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE) as scheduler:
        assert any(line.startswith(b"step 1/") for line in scheduler.stderr)
        scheduler.stderr.close()
        scheduler.send_signal(signal.SIGINT)
    assert scheduler.returncode == 0
    assert (tmp_path / "model" / "model.safetensors").exists()


def test_the_source_folder_may_move_during_the_run(start, tmp_path):
    source = shutil.copytree(ROOT / "configs" / "tiny_model", tmp_path / "source")
    run = start(f"policy.model={source}")
    source.rename(tmp_path / "moved")
    run.scheduler.terminate()
    assert run.finish()[0] == 0
    assert (run.output / "model" / "tokenizer.json").exists()


def answer_until(fifo, condition):
    while not condition():
        with contextlib.suppress(OSError):  # Nobody is reading.
            os.close(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK))
        time.sleep(0.01)


def test_a_live_actor_that_is_stuck_misses_its_deadline(troupe, tmp_path):
    stuck = shutil.copytree(ROOT / "configs" / "tiny_model", tmp_path / "stuck")
    os.mkfifo(stuck / "model.safetensors")  # Opens as slowly as a dead file server.
    is_planned = (tmp_path / "run" / "config.yaml").exists  # The plan looks at the weights' type.
    Thread(target=answer_until, args=(stuck / "model.safetensors", is_planned), daemon=True).start()
    settings = [f"output={tmp_path / 'run'}", f"reference.model={stuck}", "cluster.stall_timeout=2"]
    settings.append("cluster.max_restarts=0")
    errors = troupe("run", "configs/ppo_tiny.yaml", *settings, status=1).stderr
    assert "the reference" in errors and "made no progress for 2 s" in errors


def test_actors_get_every_core_under_openmp_binding(troupe, tmp_path):
    logs = []
    for binding in ("false", "true"):
        settings = [f"output={tmp_path / binding}", "steps=1", "batch_size=1"]
        troupe("run", "configs/ppo_tiny.yaml", *settings, env={"OMP_PROC_BIND": binding})
        logs.append((tmp_path / binding / "logs" / "policy.log").read_text())
    assert " threads" in logs[0] and logs[0] == logs[1]


def test_with_lora_four_actors_map_one_base(start):
    run = start("policy.lora.rank=2", "critic.lora.rank=2")

    def shared_files(actor):
        """The bytes and permissions of each shared file of weights that it maps, by inode."""
        lines = Path(f"/proc/{actor.pid}/maps").read_text().splitlines()
        fields = [line.replace("-", " ", 1).split() for line in lines if "troupe-weights" in line]
        return {f[5]: (int(f[1], 16) - int(f[0], 16), f[2]) for f in fields}

    mapped = {role: shared_files(actor) for role, actor in run.actors.items()}
    [(base, (size, permissions))] = mapped["reference"].items()
    assert permissions == "r--s"
    assert mapped["critic"] == mapped["reference"]
    assert mapped["generator"].keys() == mapped["policy"].keys() > {base}
    [adapter] = mapped["policy"].keys() - {base}
    assert mapped["policy"][adapter][0] < size / 2
