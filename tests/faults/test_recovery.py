"""Any process may die or freeze at any point, and the run ends in the same bits."""

import signal

import pytest

from support.faulty_runs import Scenario, for_each
from support.live_runs import PPO, LiveRun, dpo, outcome
from support.rewards import RewardServer

# Of five steps, with evaluations at 0, 2, 4 and 5 and checkpoints at 2, 4 and 5.
POLICY_POINTS = [
    "policy load 1 after",
    "policy loss 2 before",
    "policy step 4 after",
    "policy checkpoint 1 during",
    "policy checkpoint 3 after",
    "policy save 1 during",
    "policy read_out 1 before",
]
ONLINE_POINTS = [
    *POLICY_POINTS,
    "policy loss 7 after",
    "policy publish 4 after",
    "critic read_out 3 before",
    "critic loss 6 after",
    "critic step 10 after",
    "critic checkpoint 2 during",
    "critic save 1 during",
    "generator load 1 before",
    "generator generate 3 after",
    "generator generate 4 before",
    "reference read_out 5 before",
    "reward score 2 after",
]
OFFLINE_POINTS = [*POLICY_POINTS, "reference load 1 before", "reference read_out 2 after"]
SCHEDULER_FAULTS = [
    "policy load 1 before kill_scheduler",
    "policy loss 2 after kill_scheduler",
    "policy step 5 after kill_scheduler",
    "policy checkpoint 2 during kill_scheduler",
    "policy read_out 1 after kill_scheduler",
    "scheduler commit 2 before kill",
    "scheduler commit 3 before kill",
    "scheduler prune 2 before kill",
]


def unsanitized(value):
    return pytest.param(value, marks=pytest.mark.unsanitized)


@pytest.fixture(scope="module")
def scenarios(program, tmp_path_factory):
    made = {}

    def get(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            stale = ["rl.max_staleness=1"] if name == "stale" else []
            made[name] = Scenario(program, folder, dpo(folder) if name == "dpo" else PPO + stale)
        return made[name]

    return get


@pytest.mark.parametrize("harm", ["kill", unsanitized("stop")])
@pytest.mark.parametrize("name", [unsanitized("ppo"), "dpo", "stale"])
def test_a_lost_actor_changes_nothing(scenarios, name, harm):
    scenario = scenarios(name)
    cause = "was killed by signal 9" if harm == "kill" else "was silent for 2 s"

    def check(point):
        impatience = ["cluster.heartbeat_timeout=2"] if harm == "stop" else []
        run = scenario.run(f"{point} {harm}", *impatience)
        assert f"the {point.split()[0]} (rank 0" in run.errors and cause in run.errors, point
        scenario.check(run)

    for_each(check, OFFLINE_POINTS if name == "dpo" else ONLINE_POINTS, 5 if harm == "stop" else 2)


@pytest.mark.parametrize("name", [unsanitized("ppo"), "dpo", unsanitized("stale")])
def test_a_killed_scheduler_is_resumed_by_the_same_command(scenarios, name):
    scenario = scenarios(name)

    def check(fault):
        scenario.run(fault, status=-signal.SIGKILL)
        scenario.check(scenario.run(fault))

    for_each(check, SCHEDULER_FAULTS, 2)


def test_a_model_that_a_killed_continuation_left_is_not_taken_for_the_result(scenarios):
    scenario = scenarios("dpo")
    fault = "policy save 2 after kill_scheduler"
    with LiveRun(
        scenario.program, scenario.folder / fault.replace(" ", "-"), scenario.settings
    ) as run:
        run.finish()
    scenario.run(fault, "steps=6", status=-signal.SIGKILL)
    assert outcome(run.output)["model"] != scenario.expected["model"]
    scenario.check(scenario.run(fault))


def test_a_stop_that_is_cut_short_has_its_checkpoint_before_its_model(scenarios):
    scenario = scenarios("ppo")
    settings = [
        *scenario.settings,
        "steps=100000",
        "checkpoint.every=0",
        "checkpoint.best.metric=null",
    ]
    env = {"TROUPE_FAULT": "policy save 1 during kill_scheduler"}
    with LiveRun(scenario.program, scenario.folder / "cut", settings, env) as run:
        run.await_status(lambda status: status["step"] >= 1)
        run.process.terminate()
        run.finish(-signal.SIGKILL)
    assert (run.output / f"checkpoint-{len(outcome(run.output)['metrics']) - 1}").is_dir()
    assert not (run.output / "model").exists()


def test_stop_fails_if_the_checkpoint_does(scenarios):
    scenario = scenarios("ppo")
    settings = [*scenario.settings, "steps=100000", "checkpoint.every=0"]
    env = {"TROUPE_FAULT": "policy checkpoint 1 before full"}
    with LiveRun(scenario.program, scenario.folder / "unsaved", settings, env) as run:
        run.await_status(lambda status: status["step"] >= 1)
        stop = run.command("stop")
        run.finish(status=1)
    assert stop.returncode == 1 and "no checkpoint of that step" in stop.stderr
    assert (run.output / "model").is_dir()


def test_an_actor_that_hangs_with_a_heartbeat_is_restarted(scenarios):
    scenario = scenarios("ppo")

    def check(point):
        run = scenario.run(f"{point} hang", "cluster.stall_timeout=2")
        assert "made no progress for 2 s" in run.errors
        scenario.check(run)

    for_each(check, ["generator generate 3 before", "critic step 7 after"], 2)


def test_a_lost_trainer_goes_back_only_to_the_last_checkpoint(scenarios):
    run = scenarios("ppo").run("critic loss 9 before kill")
    assert f"going back to {run.output}/checkpoint-4" in run.errors


def test_those_that_map_a_lost_base_restart_with_its_owner(program, tmp_path):
    lora = ["policy.lora.rank=2", "critic.lora.rank=2", "generator.replicas=2"]
    scenario = Scenario(program, tmp_path, PPO + lora)
    for fault in ["policy step 7 after kill", "reference read_out 3 before kill"]:
        scenario.check(scenario.run(fault))


@pytest.mark.parametrize(("point", "step"), [("policy loss 1", 1), ("generator generate 1", 0)])
def test_restarts_are_bounded_and_the_error_says_all(scenarios, point, step):
    scenario = scenarios("ppo")
    fault = f"{point} after kill"
    errors = scenario.run(fault, "cluster.max_restarts=2", status=1, once=False).errors
    last = errors.splitlines()[-1]
    assert errors.count("restarting it") == 2
    assert last.startswith(f"error: step {step}: the {point.split()[0]} (rank 0, process ")
    assert "was killed by signal 9" in last and "cluster.max_restarts (2)" in last


def test_a_run_that_loses_its_generator_for_good_keeps_its_steps(scenarios):
    scenario = scenarios("ppo")
    fault = "generator generate 6 before kill"
    run = scenario.run(fault, "cluster.max_restarts=0", status=1)
    assert (run.output / "checkpoint-3").is_dir()
    scenario.check(scenario.run(fault))


def test_a_failed_checkpoint_costs_neither_the_run_nor_the_one_before(scenarios):
    scenario = scenarios("ppo")
    run = scenario.run("critic checkpoint 2 before full", "checkpoint.keep=1")
    assert "warning: checkpoint-4 was not saved: critic: " in run.errors
    scenario.check(run)

    fault = "policy checkpoint 3 before full"
    run = scenario.run(fault, "checkpoint.keep=1", status=1)
    assert [path.name for path in run.output.glob("checkpoint-*")] == ["checkpoint-4"]
    scenario.check(scenario.run(fault, "checkpoint.keep=1"))


@pytest.mark.parametrize("staleness", [0, 2])
def test_a_replay_asks_a_service_nothing_twice(program, tmp_path, staleness):
    with RewardServer(lambda body: {"rewards": [len(text) for text in body["query"]]}) as server:
        service = ["reward.rule=null", f"reward.url={server.url}", f"rl.max_staleness={staleness}"]
        scenario = Scenario(program, tmp_path, PPO + service)
        asked = len(server.requests)
        scenario.check(scenario.run("policy step 8 after kill"))
        assert len(server.requests) == 2 * asked


def test_a_chunk_that_is_drawn_again_differently_is_scored_again(program, tmp_path):
    with RewardServer(lambda body: {"rewards": [len(text) for text in body["query"]]}) as server:
        service = ["reward.rule=null", f"reward.url={server.url}", "batch_size=40"]
        scenario = Scenario(program, tmp_path, [*PPO, *service, "generator.max_sequences=5"])
        scenario.check(scenario.run("generator generate 2 after differ"))
