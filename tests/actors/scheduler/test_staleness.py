"""rl.max_staleness: the schedule alone decides which weights draw a batch."""

import random
import threading
import time

import pytest

from support.commands import Commands
from support.live_runs import PPO, outcome
from support.rewards import RewardServer
from support.watched_runs import read_rows

PLAIN = [*PPO, "logging.samples=all", "rl.minibatch_size=all", "policy.lr=0.02"]


def lengths(body):
    return {"rewards": [len(text) for text in body["query"]]}


@pytest.mark.parametrize("lag", [1, 2])
def test_a_batch_is_drawn_by_the_weights_that_many_steps_back(troupe, tmp_path, lag):
    settings = [*PLAIN, f"rl.max_staleness={lag}", "checkpoint.every=1", "checkpoint.keep=all"]
    troupe("run", *settings, f"output={tmp_path}")
    rows = read_rows(tmp_path)[1:]
    assert [row["train/staleness"] for row in rows] == [min(step, lag) for step in range(5)]
    assert ["train/logprob_gap" in row for row in rows] == [True] + [False] * 4
    for step in (4, 5):
        samples = [s for s in read_rows(tmp_path, "samples.jsonl") if s["step"] == step]
        sequences = [{"ids": s["prompt_ids"] + s["response_ids"]} for s in samples]
        scored = Commands(troupe, tmp_path).score(
            tmp_path / f"checkpoint-{step - 1 - lag}", sequences
        )
        for sample, row in zip(samples, scored, strict=True):
            assert row["logprobs"][len(sample["prompt_ids"]) - 1 :] == sample["logprobs"]


def test_the_order_of_arrival_changes_nothing(troupe, tmp_path):
    delays = random.Random(0)

    def slowly(body):
        time.sleep(delays.uniform(0, 0.08))
        return lengths(body)

    outcomes, batches = [], []
    for answer, replicas in [(lengths, 1), (slowly, 3)]:
        with RewardServer(answer) as server:
            service = ["reward.rule=null", f"reward.url={server.url}", "reward.batch_size=4"]
            output = tmp_path / str(replicas)
            ahead = ["rl.max_staleness=2", f"generator.replicas={replicas}"]
            troupe("run", *PLAIN, *service, *ahead, f"output={output}")
        outcomes.append(outcome(output))
        batches.append(sorted(body["query"] for body in server.bodies))
    assert outcomes[0] == outcomes[1]
    assert batches[0] == batches[1]


def test_two_batches_wait_for_their_scores_at_once(troupe, tmp_path):
    both = threading.Barrier(2, timeout=60)

    def in_pairs(body):
        if len(body["query"]) == 6:
            both.wait()
        return lengths(body)

    with RewardServer(in_pairs) as server:
        service = ["reward.rule=null", f"reward.url={server.url}", "reward.max_attempts=1"]
        settings = [*PLAIN, *service, "steps=2", "checkpoint.keep=0", "rl.max_staleness=1"]
        troupe("run", *settings, f"output={tmp_path}")
    assert not both.broken


@pytest.mark.parametrize("algorithm", ["ppo", "remax"])
def test_more_steps_go_on_as_if_they_had_been_asked_for_at_first(troupe, tmp_path, algorithm):
    settings = [*PLAIN, f"algorithm={algorithm}", "rl.max_staleness=2"]
    troupe("run", *settings, f"output={tmp_path / 'whole'}")
    for steps in (2, 4, 5, 5):  # The last finds nothing left to do.
        troupe("run", *settings, f"steps={steps}", f"output={tmp_path / 'parts'}")
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")
