"""What a run leaves when it is ended from outside or gives up, and that the next start goes on."""

import signal

import psutil
import pytest

from support.faulty_runs import Scenario
from support.live_runs import LiveRun, dpo, is_gone
from support.watched_runs import ONLINE, count_rows, history, read_rows, wait_until

pytest_plugins = ["support.telemetry_fixtures"]


@pytest.fixture(scope="module")
def scenario(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ended")
    return Scenario(program, folder, dpo(folder))


def test_a_frozen_actor_with_no_restart_left_is_named(scenario):
    settings = ["cluster.max_restarts=0", "cluster.heartbeat_timeout=2"]
    last = scenario.run("policy step 2 before stop", *settings, status=1).errors.splitlines()[-1]
    assert last.startswith("error: step 2: the policy (rank 0, process ")
    assert "was silent for 2 s" in last


def test_a_kill_during_a_save_leaves_the_only_kept_checkpoint(scenario):
    fault = "policy checkpoint 2 during kill_scheduler"
    killed = scenario.run(fault, "checkpoint.keep=1", status=-signal.SIGKILL)
    resumed = scenario.run(fault, "checkpoint.keep=1")
    assert f"{killed.output}/checkpoint-2\n" in resumed.errors
    scenario.check(resumed)
    assert [path.name for path in resumed.output.glob("checkpoint-*")] == ["checkpoint-5"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_scheduler_alone_frees_actors_and_folder(program, tmp_path, number):
    settings, output = dpo(tmp_path), tmp_path / "run"
    with LiveRun(program, output, [*settings, "steps=1000000"]) as run:
        wait_until(lambda: count_rows(output) > 1)
        actors = psutil.Process(run.process.pid).children()
        run.process.send_signal(number)
        run.finish()
    assert len(actors) == 2 and all(map(is_gone, actors))
    stopped = read_rows(output)[-1]["step"]
    with LiveRun(program, output, [*settings, f"steps={stopped + 1}"]) as run:
        assert f"checkpoint-{stopped}\n" in run.finish()
    assert read_rows(output)[-1]["step"] == stopped + 1


def test_steps_lost_to_a_kill_are_logged_again_in_the_same_wandb_run(scenario, server, tmp_path):
    output = tmp_path / "run"
    settings = [*scenario.settings, *ONLINE, "steps=15", "checkpoint.every=10"]
    env = server.env | {"TROUPE_FAULT": "policy step 15 before hang"}
    with LiveRun(scenario.program, output, settings, env):
        wait_until(lambda: server.runs and len(server.run.rows()) == 15)
        wait_until((output / "checkpoint-10").is_dir)
    with LiveRun(scenario.program, output, settings, server.env) as run:
        run.finish()
    assert len(server.runs) == 1
    assert [row["step"] for row in history(server.run)] == [*range(15), *range(11, 16)]
    assert [row["_step"] for row in server.run.rows()] == [*range(20)]
    assert [row["step"] for row in read_rows(output)] == [*range(16)]
