"""One rank may die, freeze or fail, and the run ends in the same bits."""

import pytest

from support.faulty_runs import Scenario, for_each
from support.live_runs import PPO

SHARDED = ["policy.parallel.data=2", "policy.parallel.zero=3", "generator.parallel.tensor=2"]


@pytest.fixture(scope="module")
def scenario(program, tmp_path_factory):
    return Scenario(program, tmp_path_factory.mktemp("ranks"), PPO + SHARDED)


def test_a_lost_rank_restarts_its_actor_and_changes_nothing(scenario):
    def check(case):
        fault, step, cause = case
        role, rank = fault.split()[0].split(":")
        impatience = ["cluster.heartbeat_timeout=5"] if fault.endswith("stop") else []
        run = scenario.run(fault, *impatience)
        [loss] = [line for line in run.errors.splitlines() if "restarting it" in line]
        assert f"step {step}: the {role} (rank {rank}, process " in loss and cause in loss, loss
        assert f"logs/{role}.rank1.log" in loss if rank == "1" else f"logs/{role}.log" in loss
        assert ("going back to" in run.errors) == (role == "policy")
        reference_log = (run.output / "logs" / "reference.log").read_text()
        assert reference_log.count(" kernels on ") == 1
        scenario.check(run)

    cases = [
        ("policy:1 step 7 before kill", 4, "was killed by signal 9"),
        ("generator:0 generate 2 before stop", 1, "was silent for 5 s"),
        ("policy:1 loss 1 before fail", 1, "failed: struck by a fault"),
    ]
    for_each(check, cases, 2)  # More, under sanitizers, start too slowly for that timeout.


def test_a_load_that_fails_on_one_rank_ends_the_run_with_its_message(scenario):
    errors = scenario.run("policy:1 load 1 before fail", status=1).errors
    assert errors.splitlines()[-1] == "error: policy: rank 1: struck by a fault"
    assert "restarting" not in errors
