"""TensorBoard's events and the Chrome trace."""

import itertools
import json
from collections import Counter

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.watched_runs import read_rows

pytest_plugins = ["support.telemetry_fixtures"]


def test_tensorboards_reader_finds_every_metric(watched, tmp_path):
    watched("logging.tensorboard=true")
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    found = {
        (tag, e.step): e.value for tag in events.Tags()["scalars"] for e in events.Scalars(tag)
    }
    rows = read_rows(tmp_path / "run")
    assert found == {
        (k, row["step"]): np.float32(v) for row in rows for k, v in row.items() if k != "step"
    }
    assert events.file_version == 2 and found["eval/kl", 0] == 0


def test_a_copy_that_cannot_be_written_does_not_end_the_run(watched, tmp_path):
    (tmp_path / "run").mkdir()
    for name in "tensorboard", "wandb":
        (tmp_path / "run" / name).touch()
    said = watched("logging.tensorboard=true", "logging.wandb.project=p")
    assert "without TensorBoard" in said and "without W&B" in said
    assert len(read_rows(tmp_path / "run")) == 5


def test_the_trace_has_a_lane_for_each_actor(watched, tmp_path):
    watched("logging.trace=true", "rl.passes=1", "rl.minibatch_size=all")
    events = json.loads((tmp_path / "run" / "trace.json").read_text())
    lanes = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    assert set(lanes) == {"policy", "critic", "reference", "reward", "generator"}
    spans = {
        role: [e for e in events if e["ph"] == "X" and e["tid"] == lane]
        for role, lane in lanes.items()
    }
    for lane in spans.values():
        assert lane[0]["name"] == "load"
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(lane))
    assert Counter(e["name"] for e in spans["critic"])["optimizer step"] == 4

    marks = {e["name"]: e["ts"] for e in events if e["ph"] == "i"}
    (span,) = [e for e in spans["generator"] if marks["step 1"] <= e["ts"] < marks["step 2"]]
    assert (span["name"], span["args"]) == ("generate", {"samples": 4, "version": 0})
    assert 0 < span["dur"] <= read_rows(tmp_path / "run")[1]["time/generate"] * 1e6 + 1
