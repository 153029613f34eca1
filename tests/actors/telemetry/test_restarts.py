"""W&B and TensorBoard, when the run goes on from a checkpoint."""

import shutil

import numpy as np
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from support.wandb_server import DEFAULT_ENTITY
from support.watched_runs import ONLINE, history, read_rows, real_wandb

pytest_plugins = ["support.telemetry_fixtures"]


def steps(run):
    return [row["step"] for row in run.rows()]


def test_replayed_steps_arrive_in_the_same_run(watched, server, tmp_path):
    folder, settings = tmp_path / "run", [*ONLINE, "logging.wandb.resume=never"]
    watched(*settings, "checkpoint.every=2")
    first = read_rows(folder)
    shutil.rmtree(folder / "checkpoint-4")
    watched(*settings, "steps=5")
    run, second = server.run, read_rows(folder)
    assert history(run) == first + second[3:] and [row["step"] for row in second] == [*range(6)]
    assert [row["_step"] for row in run.rows()] == [*range(8)]
    assert sum(line.startswith("rows: ") for line in run.console) == 2
    assert [row["step"] for row in run.table("samples")] == sorted([1, 2, 3, 4, 5] * 4)

    shutil.rmtree(folder / "wandb")  # The checkpoint has the id, and W&B knows its last step.
    watched(*ONLINE, "steps=6")
    assert steps(server.run) == [0, 1, 2, 3, 4, 3, 4, 5, 6]


def test_rows_that_wandb_never_got_are_sent_after_the_restart(watched, server, tmp_path):
    watched(*ONLINE, "steps=2")
    server.fault = lambda kind: 503
    assert "wandb sync" in watched(*ONLINE, "logging.wandb.finish_timeout=0")
    server.fault = lambda kind: None
    watched(*ONLINE, "steps=5")
    assert history(server.run) == read_rows(tmp_path / "run")
    files = list(tmp_path.glob("run/wandb/*/*.wandb"))
    assert len(files) == 3 and all(file.with_suffix(".wandb.synced").exists() for file in files)


def test_offline_files_hold_each_start_once(watched, server, tmp_path):
    folder, offline = tmp_path / "run", [*ONLINE, "logging.wandb.mode=offline"]
    watched(*ONLINE, "steps=1")
    watched(*offline, "checkpoint.every=2")
    shutil.rmtree(folder / "checkpoint-4")
    watched(*offline, "steps=5")
    real_wandb(server, tmp_path / "home", "-m", "wandb", "sync", *sorted(folder.glob("*/offline*")))
    assert steps(server.run) == [0, 1, 2, 3, 4, 3, 4, 5]
    assert [row["_step"] for row in server.run.rows()] == [*range(8)]
    assert sum(line.startswith("rows: ") for line in server.run.console) == 3


def test_a_fork_has_a_wandb_run_of_its_own(watched, server, tmp_path):
    settings = [*ONLINE, "logging.wandb.id=parent"]
    watched(*settings, "checkpoint.every=2")
    for limit in 3, 4:
        watched(*settings, f"resume={tmp_path}/run/checkpoint-2", f"steps={limit}", name="fork")
    assert history(server.runs.pop((DEFAULT_ENTITY, "tests", "parent"))) == read_rows(
        tmp_path / "run"
    )
    assert history(server.run) == read_rows(tmp_path / "fork")


def test_tensorboard_shows_each_step_once(watched, tmp_path):
    folder, board = tmp_path / "run", str(tmp_path / "run" / "tensorboard")
    watched("steps=1")
    watched("logging.tensorboard=true", "checkpoint.every=2")
    watching = plugin_event_accumulator.EventAccumulator(board, {"tensors": 0}).Reload()
    times = [event.wall_time for event in watching.Tensors("time/step")]
    shutil.rmtree(folder / "checkpoint-4")
    watched("logging.tensorboard=true", "steps=5")

    events = event_accumulator.EventAccumulator(board).Reload().Scalars("time/step")
    expected = [(row["step"], np.float32(row["time/step"])) for row in read_rows(folder)[1:]]
    assert [(event.step, event.value) for event in events] == expected
    assert [event.wall_time for event in events[:2]] == times[:2]
    assert [event.step for event in watching.Reload().Tensors("time/step")] == [1, 2, 3, 4, 5]
