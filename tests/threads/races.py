"""Runs that keep every thread busy, for a program built with the thread sanitizer.

Only tests/threads.sh collects this file."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.live_runs import PPO, LiveRun, actors_of
from support.rewards import Raw, RewardServer
from support.watched_runs import ONLINE, read_rows, wait_until

pytest_plugins = ["support.telemetry_fixtures"]

COPIES = [*ONLINE, "logging.tensorboard=true", "logging.trace=true"]
SOON = {"Retry-After": "0.01"}
FAULTS = {3: Raw(429, "", SOON), 6: "reset", 9: Raw(503, "", SOON), 12: "stall"}


@pytest.fixture(autouse=True)
def no_reports(tmp_path, monkeypatch):
    """Each process writes its own file, so an actor that is restarted hides nothing."""
    options = f"suppressions={Path(__file__).with_suffix('.supp')} log_path={tmp_path / 'race'}"
    monkeypatch.setenv("TSAN_OPTIONS", f"{options} exitcode=0 second_deadlock_stack=1")
    yield
    reports = "".join(path.read_text() for path in tmp_path.glob("race.*"))
    if reports:
        pytest.fail(reports, pytrace=False)


@pytest.fixture
def rewards():
    with RewardServer(lambda body: {"rewards": [len(q) for q in body["query"]]}, FAULTS) as service:
        sources = [
            {"url": service.url, "batch_size": 2, "concurrency": 3, "timeout": 3},
            {"python": "examples/reward_function.py:score", "concurrency": 2},
            {"rule": "length"},
        ]
        yield ["reward=null", f"reward.sources={json.dumps(sources)}"]


@pytest.mark.parametrize("staleness", [0, 2])
def test_a_whole_run_and_its_resumption(program, tmp_path, server, rewards, staleness):
    faults = iter([None, None, 500, None, "reset", None, 429, "lost reply"])
    server.fault = lambda _: next(faults, None)
    settings = [*PPO, *rewards, *COPIES, f"rl.max_staleness={staleness}"]
    for steps in (5, 8):
        with LiveRun(program, tmp_path / "run", [*settings, f"steps={steps}"], server.env) as run:
            run.finish()
    assert server.run.rows()[-1]["step"] == 8


def test_scaling_lost_actors_and_ctrl_c(program, tmp_path, server, rewards):
    settings = [*PPO, *rewards, *COPIES, "rl.max_staleness=1", "steps=1000000"]
    with LiveRun(program, tmp_path / "run", settings, server.env) as run:
        run.await_status(lambda status: status["step"] > 1)
        assert run.command("listen", "127.0.0.1:0").returncode == 0
        for count in (2, 1):
            assert run.command("scale", f"generator={count}").returncode == 0
            run.await_status(lambda s, count=count: len(actors_of(s, "generator")) == count)
        for role in ("generator", "policy"):
            status = run.await_status(lambda status, role=role: actors_of(status, role))
            os.kill(actors_of(status, role)[0]["pid"], signal.SIGKILL)
            run.await_status(lambda later, step=status["step"]: later["step"] > step + 2)
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.finish().count("restarting it") == 2


def test_leaving_a_stalled_wandb_behind(program, tmp_path, server):
    settings = [*PPO, *COPIES, "steps=1000000", "logging.wandb.finish_timeout=0.2"]
    with LiveRun(program, tmp_path / "run", settings, server.env) as run:
        wait_until(lambda: server.runs and server.run.rows())
        server.fault = lambda _: "stall"
        steps = len(read_rows(run.output))
        run.await_status(lambda status: status["step"] > steps + 3)
        assert run.command("stop").returncode == 0
        run.finish()


def test_a_service_that_ends_the_run(program, tmp_path, server):
    def answer(body):
        return Raw(401) if len(service.requests) > 12 else {"rewards": [1] * len(body["query"])}

    with RewardServer(answer) as service:
        reward = ["reward=null", f"reward.url={service.url}", "reward.batch_size=2"]
        settings = [*PPO, *reward, *COPIES, "rl.max_staleness=1", "steps=100"]
        with LiveRun(program, tmp_path / "run", settings, server.env) as run:
            assert "401" in run.finish(status=1)
