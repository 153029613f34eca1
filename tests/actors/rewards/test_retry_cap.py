"""Retries count against a service's `concurrency`, as first attempts do."""

import time

from support.rewards import ROWS, Raw, RewardServer, echo_labels, settings


def test_retries_stay_under_the_cap(commands):
    def slowly(body):
        time.sleep(0.02)  # So that retries fall due while other calls are under way.
        return echo_labels(body)

    soon = {"Retry-After": "0.01"}
    faults = {1: Raw(429, "", soon), 2: Raw(503, "", soon), 3: Raw(503, "", soon), 5: "reset"}
    with RewardServer(slowly, faults) as server:
        reward = {"url": server.url, "batch_size": 1, "concurrency": 2}
        run = commands.train(ROWS, settings(reward, steps=1))
    assert len(server.requests) == 1 + 6 + len(faults) and server.most_in_flight <= 2
    assert [sample["reward"] for sample in run.samples] == [row["label"] for row in ROWS[:6]]
