"""An actor as a group of processes: started by the scheduler, or by the user."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess

import psutil
import pytest

from support.live_runs import PPO, LiveRun, actors_of, dpo, is_gone, outcome
from support.watched_runs import wait_until

ENDLESS = ["steps=1000000", "eval.every=0", "checkpoint.every=0", "checkpoint.best.metric=null"]
DATA_PARALLEL = ["policy.parallel.data=2"]
# What a user's own mpiexec needs as root, and on one core.
MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def family_of(run):
    return psutil.Process(run.process.pid).children(recursive=True)


def test_ranks_are_shown_scaled_and_stopped_by_ctrl_c(program, troupe, tmp_path):
    settings = [*PPO, *ENDLESS, "algorithm=remax", "reference.parallel.tensor=2"]
    with LiveRun(program, tmp_path / "run", settings) as run:
        run.await_status(lambda status: status["step"] >= 1)
        assert run.command("scale", "reference=2").returncode == 0
        status = run.await_status(
            lambda status: sum(a["requests"] > 0 for a in actors_of(status, "reference")) == 4
        )
        rows = actors_of(status, "reference")
        assert [(a["replica"], a["rank"]) for a in rows] == [(0, 0), (0, 1), (1, 0), (1, 1)]
        family = family_of(run)
        assert len({a["pid"] for a in rows} & {process.pid for process in family}) == 4
        assert {a["host"] for a in rows} == {status["host"]}
        for name in ("reference", "reference-1"):
            assert "rank 0 of 2" in (run.output / "logs" / f"{name}.log").read_text()
            assert "rank 1 of 2" in (run.output / "logs" / f"{name}.rank1.log").read_text()
        refusal = troupe("actor", "reference", "--join", run.output, status=2).stderr
        assert "split over 2 ranks" in refusal

        assert run.command("scale", "reference=1").returncode == 0
        wait_until(lambda: not any(psutil.pid_exists(a["pid"]) for a in rows[2:]))
        os.killpg(run.process.pid, signal.SIGINT)
        assert "restarting" not in run.finish()
    assert (run.output / "model").is_dir() and all(map(is_gone, family))


def test_no_rank_outlives_a_killed_scheduler(program, tmp_path):
    settings = [*dpo(tmp_path), *ENDLESS, *DATA_PARALLEL]
    with LiveRun(program, tmp_path / "run", settings) as run:
        status = run.await_status(lambda status: status["step"] >= 1)
        family = family_of(run)
        os.kill(actors_of(status, "policy")[1]["pid"], signal.SIGSTOP)
    wait_until(lambda: all(map(is_gone, family)))


def test_eval_takes_a_layout(troupe, tmp_path):
    settings = [*dpo(tmp_path), f"output={tmp_path / 'run'}", "algorithm=sft"]
    alone, split = (
        json.loads(troupe("eval", *settings, f"policy.parallel.tensor={n}").stdout) for n in (1, 2)
    )
    assert split["eval/loss"] == pytest.approx(alone["eval/loss"], rel=1e-5)


def test_what_cannot_be_started_is_refused_first(program, tmp_path):
    without_modules = shutil.copy(program, tmp_path)
    output = tmp_path / "run"
    for setting, message in [(DATA_PARALLEL[0], "MPI"), ("cluster.launcher=slurm", "allocation")]:
        with LiveRun(without_modules, output, [*PPO, setting]) as run:
            assert message in run.finish(status=2).splitlines()[-1]
        assert not output.exists()


@contextlib.contextmanager
def started(command, program, folder):
    """Runs a command that a run has printed, away from the run's directory."""
    words = [str(program) if word == "troupe" else word for word in shlex.split(command)]
    with subprocess.Popen(
        words, cwd=folder, env=os.environ | MPI, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_run_waits_for_the_ranks_that_the_user_starts(program, troupe, tmp_path):
    settings = [*dpo(tmp_path), *DATA_PARALLEL]
    troupe("run", *settings, f"output={tmp_path / 'local'}")
    faulty = program.parent / "tests" / "faults" / "troupe_faulty"
    output = tmp_path / "by hand"
    with LiveRun(program, output, [*settings, "cluster.launcher=external"]) as run:
        wait_until(lambda: run.errors.count("start it with") == 2)
        awaited = json.loads(run.command("status", "--json").stdout)["awaited"]
        commands = {entry["role"]: entry["command"] for entry in awaited}
        assert commands["policy"].endswith(f" -n 2 troupe actor policy --join '{output}'")
        assert commands["policy"] in run.errors and not family_of(run)
        assert "has 2 ranks" in troupe("actor", "policy", "--join", output, status=2).stderr
        with started(f"{commands['policy']} micro_batch_tokens=32", program, tmp_path) as slip:
            assert slip.wait(timeout=120) != 0
        wait_until(
            lambda: (
                "turned away: the run has planned this policy" in run.errors.replace("rank 1: ", "")
            )
        )
        asked = run.errors.count("start it with")

        with started(commands["reference"], program, tmp_path) as reference:
            struck = f"env 'TROUPE_FAULT=policy:1 loss 5 before kill' {commands['policy']}"
            with started(struck, faulty, tmp_path) as policy:
                assert policy.wait(timeout=120) != 0
            wait_until(lambda: run.errors.count("start it with") > asked)
            with started(commands["policy"], program, tmp_path) as policy:
                errors = run.finish()
                assert (policy.wait(timeout=120), reference.wait(timeout=120)) == (0, 0)
    assert "the policy (rank 1, process " in errors and "was killed by signal 9" in errors
    assert f"going back to {output}/checkpoint-2" in errors
    assert outcome(output) == outcome(tmp_path / "local")


def test_a_run_does_not_wait_for_ever(troupe, tmp_path):
    settings = [*dpo(tmp_path), "cluster.launcher=external", "cluster.stall_timeout=0.2"]
    errors = troupe("run", *settings, f"output={tmp_path / 'run'}", status=1).stderr
    assert "no policy joined within 0.2 s" in errors
