"""Replicas on emulated GPUs: the results of one replica, on cards no larger than their plan."""

import json
import os
import subprocess
import time

import pytest

from support.commands import Commands
from support.emulator import emulated, needs_emulator
from support.tiny_tokenizers import prompt_of
from support.training_checks import remax

pytest_plugins = ["support.fixtures"]
pytestmark = needs_emulator

ROWS = [{"prompt": prompt_of(3)}, {"prompt": prompt_of(5)}]
WORKSPACE_BYTES = 32 << 20  # What the module takes beside its context.
TWO = {"generator.replicas": 2}


@pytest.fixture(scope="module")
def settings(zoo):
    changes = {"steps": 2, "batch_size": 2, "generator.max_new_tokens": 2, "rl.kl_coef": 0}
    # An arena that dwarfs the rounding of allocations, but that the run hardly touches.
    changes |= {"generator.micro_batch_tokens": 65536, "policy.micro_batch_tokens": 64}
    return remax(zoo.language_model("llama", num_hidden_layers=1), changes)


@pytest.fixture(scope="module")
def single(troupe, settings, tmp_path_factory):
    return Commands(troupe, tmp_path_factory.mktemp("single")).train(ROWS, settings, emulated())


def plan_of(troupe, config, env, *overrides):
    return json.loads(troupe("check", config, "--json", *overrides, env=env).stdout)


def just_enough(troupe, run, changes, tmp_path, gpus=1):
    """Cards on which processes take their whole allowance and the margin, but for some rounding."""
    overrides = [f"{key}={value}" for key, value in changes.items()]
    plan = plan_of(troupe, run.folder.with_suffix(".json"), emulated(gpus=gpus), *overrides)
    planned = max(card["planned_bytes"] for card in plan["gpus"])
    memory, policy = int(planned / 0.97) + 1000, plan["actors"][0]
    generator = plan["actors"][-1]
    allowance = generator["bytes_per_rank"] - generator["state_bytes"] - generator["work_bytes"]
    processes = 1 + generator["replicas"]
    slack = 20 << 20
    assert generator["work_bytes"] > slack and policy["devices"] == ["0:0"]
    context = allowance - WORKSPACE_BYTES + (memory - planned - slack) // processes
    return emulated(gpus=gpus, memory=memory, context=context, ledger=tmp_path / "ledger")


def assert_alike(run, expected):
    assert run.weight_bytes() == expected.weight_bytes() and run.samples == expected.samples
    assert any(run.series("train/grad_norm"))


@pytest.mark.parametrize(
    ("gpus", "changes"),
    [(1, {"generator.offload": "none"}), (2, {}), (1, {"generator.offload": "idle"})],
    ids=["one_card", "two_cards", "offload"],
)
def test_two_generators_match_one(cli, troupe, settings, single, tmp_path, gpus, changes):
    env = just_enough(troupe, single, TWO | changes, tmp_path, gpus)
    run = cli.train(ROWS, settings | TWO | changes, env)
    assert_alike(run, single)
    asked, saved = run.folder.with_suffix(".json"), run.folder / "config.yaml"
    plan = plan_of(troupe, saved, env)
    assert plan == plan_of(troupe, asked, env)
    assert plan["actors"][-1]["devices"] == ["0:0", f"0:{gpus - 1}"]
    logs = "".join(log.read_text() for log in (run.folder / "logs").glob("generator*"))
    assert ("offloaded" in logs) == ("idle" in changes.values())


@pytest.mark.parametrize(
    "changes", [{"policy.lora.rank": 2}, {"rl.max_staleness": 1, "steps": 3}], ids=["lora", "stale"]
)
def test_they_match_with_other_routes(cli, troupe, settings, tmp_path, changes):
    one = cli.train(ROWS, settings | changes, emulated())
    beside_and_apart = TWO | {"policy.devices": 0, "generator.devices": "0-1"}
    env = just_enough(troupe, one, beside_and_apart, tmp_path, gpus=2)
    assert_alike(cli.train(ROWS, settings | changes | beside_and_apart, env), one)


def test_a_live_run_takes_only_the_replicas_that_fit(troupe, program, single, tmp_path):
    env, folder = just_enough(troupe, single, TWO, tmp_path), tmp_path / "live"
    words = [program, "run", single.folder.with_suffix(".json"), f"output={folder}", "steps=100000"]

    def generators():
        actors = json.loads(troupe("status", folder, "--json").stdout)["actors"]
        return [a for a in actors if a["role"] == "generator" and a["state"] in ("idle", "busy")]

    def wait_for(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert run.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)

    with subprocess.Popen(words, env=os.environ | env) as run:
        try:
            wait_for(lambda: (folder / "address.json").exists() and generators())
            refusal = troupe("scale", folder, "generator=3", status=2).stderr
            assert "GPU 0 would need" in refusal and "the most that fits is generator=2" in refusal
            troupe("scale", folder, "generator=2")
            wait_for(lambda: len(generators()) == 2)
            troupe("stop", folder)
            assert run.wait(300) == 0
        finally:
            run.kill()
