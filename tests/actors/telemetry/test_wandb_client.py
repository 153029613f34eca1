"""Troupe beside W&B's own client, on one strict server."""

import json
import subprocess

import pytest
import yaml

from support.wandb_server import DEFAULT_ENTITY, HISTORY, SYSTEM
from support.watched_runs import (
    AWKWARD_TEXT,
    ONLINE,
    ROOT,
    awkward_data,
    count_rows,
    history,
    own_values,
    read_rows,
    real_wandb,
    wait_until,
)

pytestmark = pytest.mark.unsanitized

pytest_plugins = ["support.telemetry_fixtures"]

CLIENT = """
import json, sys, wandb

config, rows, best = json.load(open(sys.argv[1]))
quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_save_requirements=False)
with wandb.init(project="tests", id="theirs", config=config, settings=quiet) as run:
    for key in {key: None for row in rows for key in row if key != "step"}:
        run.define_metric(key, step_metric="step", step_sync=False, summary=best.get(key))
    for row in rows:
        run.log(row, step=row["step"])
with wandb.init(project="tests", id="ours", resume="must", settings=quiet) as run:
    run.log({"theirs": float("nan"), "text": 'a "NaN"'})
"""
BEST = {
    "train/reward": "max,last",
    "eval/reward": "max,last",
    "train/loss": "min,last",
    "eval/perplexity": "min,last",
}


def definitions(run):
    """For each metric, its x axis and what its summary keeps."""
    listed = run.config["_wandb"]["m"]
    return {m["1"]: (listed[m["5"] - 1]["1"], sorted(m.get("7", []))) for m in listed if "5" in m}


def contents(run):
    rows = [(row["_step"], own_values(row)) for row in run.rows()]
    return own_values(run.config), definitions(run), rows, own_values(run.summary)


def test_the_real_client_sends_the_same_run_and_each_resumes_the_other(
    watched, server, troupe, tmp_path
):
    watched(*ONLINE, "logging.wandb.id=ours")
    ours, rows = server.run, read_rows(tmp_path / "run")
    sent = contents(ours)

    config = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    plan = json.loads(troupe("check", tmp_path / "run" / "config.yaml", "--json").stdout)
    head = subprocess.run(
        ["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True, check=False
    )
    config["git_commit"] = head.stdout.strip() if head.returncode == 0 else None
    config["parameters"] = next(a["parameters"] for a in plan["actors"] if a["role"] == "policy")
    config["troupe_version"] = troupe("--version").stdout.split()[1]
    sources = {key: "max,last" for row in rows for key in row if "/reward/" in key}
    (tmp_path / "run.json").write_text(json.dumps([config, rows, BEST | sources]))
    real_wandb(server, tmp_path / "home", "-c", CLIENT, tmp_path / "run.json")
    theirs = server.runs[DEFAULT_ENTITY, "tests", "theirs"]
    assert sent == contents(theirs)
    assert ours.exit_code == theirs.exit_code == 0
    assert ours.fields.get("commit") == config["git_commit"]

    assert "NaN" in ours.lines[HISTORY][-1]
    watched(*ONLINE, "logging.wandb.id=ours", "logging.wandb.resume=must", name="again")
    assert [row["_step"] for row in ours.rows()] == list(range(11))
    assert [row.get("step") for row in ours.rows()] == [0, 1, 2, 3, 4, None, 0, 1, 2, 3, 4]
    assert ours.summary["text"] == 'a "NaN"'


def sync(server, tmp_path, *advice):
    """Does what the runs' last lines say."""
    commands = [text.splitlines()[-1].split(": wandb ")[1].split() for text in advice]
    real_wandb(
        server, tmp_path / "home", "-m", "wandb", *commands[0], *(c[-1] for c in commands[1:])
    )


def test_wandb_sync_uploads_what_an_online_run_sends(watched, server, tmp_path):
    # Long notes make the first record span three of the file's blocks.
    env = {
        "WANDB_NOTES": "é" * 40000,
        "WANDB_TAGS": "a,b",
        "WANDB_NAME": "n",
        "WANDB_RUN_GROUP": "g",
    }
    settings = [*ONLINE, *awkward_data(tmp_path), "logging.wandb.job_type=j"]
    advice = watched(*settings, name="offline", env={**env, "WANDB_MODE": "offline"})
    assert server.bodies == []
    sync(server, tmp_path, advice)
    synced = server.run
    server.runs.clear()
    watched(*settings, name="online", env=env)
    online = server.run

    assert history(synced) == read_rows(tmp_path / "offline")
    assert [row["_step"] for row in synced.rows()] == [row["_step"] for row in online.rows()]
    assert own_values(synced.config) == own_values(online.config) | {
        "output": str(tmp_path / "offline")
    }
    assert definitions(synced) == definitions(online)
    assert set(synced.summary) == set(online.summary)
    for key, value in own_values(online.summary).items():
        assert key.startswith(("time/", "perf/")) or synced.summary[key] == value
    for field in "displayName", "groupName", "jobType", "notes", "tags", "host", "commit":
        assert synced.fields.get(field) == online.fields.get(field)
    for name in "samples", "eval_samples":
        assert synced.table(name) == online.table(name)
        assert {row["prompt"] for row in synced.table(name)} == {AWKWARD_TEXT}
    assert synced.console == (tmp_path / "offline/logs/scheduler.log").read_text().splitlines()[:-1]
    assert synced.rows(SYSTEM)[0]["system.proc.memory.rssMB"] > 0
    assert synced.exit_code == 0


def test_wandb_sync_adds_what_an_outage_held_back_and_continues_a_run(
    watched, endless, server, tmp_path
):
    process = endless("logging.wandb.finish_timeout=0.2")
    wait_until(lambda: server.runs and server.run.lines[HISTORY])
    with server.lock:
        server.fault, run = lambda kind: 503, server.run
        delivered = len(run.lines[HISTORY])
    wait_until(lambda: count_rows(tmp_path / "run") > delivered)
    process.terminate()
    assert process.wait() == 0 and run.exit_code is None
    more = watched(
        *ONLINE, "logging.wandb.mode=offline", env={"WANDB_RUN_ID": run.fields["name"]}, name="more"
    )
    absent = watched(*ONLINE, "logging.wandb.finish_timeout=0", "logging.wandb.id=new", name="new")

    server.fault = lambda kind: None
    sync(server, tmp_path, (tmp_path / "stderr").read_text(), more, absent)
    assert history(run) == read_rows(tmp_path / "run") + read_rows(tmp_path / "more")
    assert history(server.runs[DEFAULT_ENTITY, "tests", "new"]) == read_rows(tmp_path / "new")
    assert run.exit_code == 0
