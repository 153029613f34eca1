"""However many replicas serve a role, and whenever they come and go, the bits are the same."""

import os
import signal
import threading

import pytest

from support.live_runs import PPO, LiveRun, actors_of, dpo, outcome
from support.rewards import RewardServer

WIDE = [*PPO, "batch_size=41", "rl.minibatch_size=all", "generator.max_sequences=4"]


def finished(troupe, output, *settings):
    troupe("run", *settings, f"output={output}")
    return outcome(output)


def test_ppo_is_the_same_with_any_number_of_replicas(troupe, tmp_path):
    def run(n):
        replicas = [f"{role}.replicas={n}" for role in ("generator", "reference", "reward")]
        return finished(troupe, tmp_path / str(n), *WIDE, *replicas)

    assert run(1) == run(2) == run(3)


@pytest.mark.parametrize("algorithm", ["remax", "grpo"])
def test_chunks_may_cut_through_a_group(troupe, tmp_path, algorithm):
    sources = "reward={sources: [{rule: length}, {rule: regex, pattern: e}], rule: null}"
    settings = [*PPO, f"algorithm={algorithm}", "batch_size=2", "rl.samples_per_prompt=7", sources]
    replicas = ["generator.replicas=5", "reference.replicas=3", "reward.replicas=3"]
    alone = finished(troupe, tmp_path / "alone", *settings)
    assert finished(troupe, tmp_path / "many", *settings, *replicas) == alone


def test_dpo_is_the_same_with_three_references(troupe, tmp_path):
    settings = dpo(tmp_path)
    alone = finished(troupe, tmp_path / "alone", *settings)
    assert finished(troupe, tmp_path / "many", *settings, "reference.replicas=3") == alone


@pytest.mark.parametrize("staleness", [0, 1])
def test_scaling_up_and_down_changes_nothing(program, troupe, tmp_path, staleness):
    settings = [*WIDE, f"rl.max_staleness={staleness}", "checkpoint.every=0", "eval.every=0"]
    with LiveRun(program, tmp_path / "scaled", [*settings, "steps=100000"]) as run:
        run.await_status(lambda status: status["step"] >= 1)
        for role, n in [("generator", 3), ("reference", 2), ("generator", 1), ("generator", 2)]:
            assert run.command("scale", f"{role}={n}").returncode == 0
            run.await_status(
                lambda status, role=role, n=n: (
                    [actor["requests"] > 0 for actor in actors_of(status, role)] == [True] * n
                )
            )
        assert run.command("stop").returncode == 0
        assert "restarting" not in run.finish()
    scaled = outcome(run.output)
    plain = finished(troupe, tmp_path / "plain", *settings, f"steps={len(scaled['metrics']) - 1}")
    for part in ("model", "critic", "ema", "samples.jsonl"):
        assert scaled[part] == plain[part]


def test_a_replica_that_is_lost_while_it_drains_uses_no_restart(program, tmp_path):
    settings = [*WIDE, "steps=100000", "generator.replicas=2", "cluster.max_restarts=0"]
    with LiveRun(program, tmp_path / "run", [*settings, "cluster.heartbeat_timeout=300"]) as run:
        pid = actors_of(run.await_status(lambda status: status["step"] >= 1), "generator")[1]["pid"]
        os.kill(pid, signal.SIGSTOP)
        run.await_status(lambda s: [a["pid"] for a in s["actors"] if a["serving"]] == [pid])
        assert run.command("scale", "generator=1").returncode == 0
        os.kill(pid, signal.SIGKILL)
        step = run.await_status(lambda status: len(actors_of(status, "generator")) == 1)["step"]
        run.await_status(lambda status: status["step"] > step + 1)


def test_a_replica_that_joins_takes_up_the_step_under_way(program, troupe, tmp_path):
    settings = [*WIDE, "steps=1", "data.eval=null", "checkpoint.best.metric=null"]
    with LiveRun(program, tmp_path / "late", [*settings, "generator.replicas=0"]) as run:
        waiting = run.await_status(lambda status: status["bottleneck"] == "generator")
        assert waiting["step"] == 0 and not actors_of(waiting, "generator")
        assert run.command("scale", "generator=2").returncode == 0
        run.finish()
    assert outcome(run.output) == finished(troupe, tmp_path / "plain", *settings)


def test_a_role_that_nobody_serves_ends_the_run_in_time(troupe, tmp_path):
    settings = [*PPO, "reference.replicas=0", "cluster.stall_timeout=1", f"output={tmp_path}"]
    assert "no reference joined within 1 s" in troupe("run", *settings, status=1).stderr


def test_a_stop_does_not_wait_for_a_replica(program, troupe, tmp_path):
    with LiveRun(program, tmp_path / "run", [*PPO, "generator.replicas=0"]) as run:
        run.await_status(lambda status: status["bottleneck"] == "generator")
        run.process.terminate()
        assert "no generator has joined, so the run stops after step 0" in run.finish()
    assert finished(troupe, run.output, *PPO) == finished(troupe, tmp_path / "plain", *PPO)


def test_a_stop_with_no_replica_survives_the_loss_of_the_policy(program, tmp_path):
    faulty = program.parent / "tests" / "faults" / "troupe_faulty"
    env = {"TROUPE_FAULT": "policy save 1 before kill", "TROUPE_FAULT_MARK": str(tmp_path / "mark")}
    with LiveRun(faulty, tmp_path / "run", [*PPO, "generator.replicas=0"], env) as run:
        run.await_status(lambda status: status["bottleneck"] == "generator")
        run.process.terminate()
        assert f"going back to {run.output}/checkpoint-0" in run.finish()
    assert (run.output / "model").is_dir()


def test_a_stop_during_a_replay_says_which_step_it_saved(program, tmp_path):
    with LiveRun(program, tmp_path / "run", [*PPO, "steps=100000", "checkpoint.every=0"]) as run:
        run.await_status(lambda status: status["step"] >= 2)
        assert run.command("scale", "generator=0").returncode == 0
        [policy] = actors_of(run.await_status(lambda s: not actors_of(s, "generator")), "policy")
        os.kill(policy["pid"], signal.SIGKILL)
        run.await_status(lambda status: status["step"] == 0)
        run.process.terminate()
        assert "the saved model is that of step 0, though metrics.jsonl reaches" in run.finish()


def test_dpo_keeps_nothing_of_a_call_that_a_lost_policy_cut_short(program, troupe, tmp_path):
    settings = dpo(tmp_path)
    with LiveRun(program, tmp_path / "run", [*settings, "reference.replicas=0"]) as run:
        [policy] = actors_of(run.await_status(lambda s: s["bottleneck"] == "reference"), "policy")
        os.kill(policy["pid"], signal.SIGKILL)
        run.await_status(lambda s: [a["restarts"] for a in actors_of(s, "policy")] == [1])
        assert run.command("scale", "reference=1").returncode == 0
        run.finish()
    assert outcome(run.output) == finished(troupe, tmp_path / "plain", *settings)


def test_status_answers_while_a_service_keeps_the_run_waiting(program, tmp_path):
    gate = threading.Event()

    def answer(body):
        if len(body["query"]) > 2:  # Not the trial.
            gate.wait()
        return {"rewards": [1] * len(body["query"])}

    with RewardServer(answer) as server:
        settings = [*PPO, "reward.rule=null", f"reward.url={server.url}"]
        with LiveRun(program, tmp_path / "run", settings) as run:
            status = run.await_status(lambda status: status["state"] == "evaluating")
            [lost] = actors_of(status, "generator")
            os.kill(lost["pid"], signal.SIGKILL)
            run.await_status(lambda s: [a["restarts"] for a in actors_of(s, "generator")] == [1])
            gate.set()
            run.finish()
