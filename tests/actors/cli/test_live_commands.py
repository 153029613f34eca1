"""status, scale, stop and listen."""

import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.live_runs import PPO, LiveRun, actors_of
from support.watched_runs import read_rows

ENDLESS = [*PPO, "steps=1000000", "eval.every=1000", "checkpoint.every=0"]
ROLES = ["critic", "generator", "policy", "reference", "reward"]


@pytest.fixture
def run(program, tmp_path):
    with LiveRun(program, tmp_path / "it's a run", ENDLESS) as live:
        live.await_status(lambda status: status["step"] > 0)
        yield live


def status_of(troupe, *target):
    return json.loads(troupe("status", *target, "--json").stdout)


def advice(text, command):
    (line,) = re.findall(rf"^  troupe ({command} .*)$", text, re.MULTILINE)
    return shlex.split(line)


def tcp_sockets(pid):
    links = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        try:
            links.add(os.readlink(fd))
        except FileNotFoundError:
            continue
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [row for row in rows if f"socket:[{row[9]}]" in links]


def test_status_shows_the_actors_and_a_scale_command_that_works(troupe, run):
    status = run.await_status(lambda status: status["bottleneck"])
    assert status["pid"] == run.process.pid
    assert sorted(actor["role"] for actor in status["actors"]) == ROLES
    assert all(a["host"] == socket.gethostname() and a["requests"] for a in status["actors"])

    table = troupe("status", run.output).stdout
    for actor in status["actors"]:
        assert re.search(rf"^{actor['role']} +0 +0 +{actor['pid']} ", table, re.MULTILINE)
        assert re.search(rf"^{actor['role']} +1 +0 +\d+% ", table, re.MULTILINE)
    assert advice(table, "listen") == ["listen", str(run.output), "0.0.0.0:7000"]
    scale = advice(table, "scale")
    role = scale[-1].removesuffix("=2")
    assert troupe(*scale).stdout == f"{role}: 2 replicas\n"
    run.await_status(lambda status: len(actors_of(status, role)) == 2)

    troupe("scale", run.output, "generator=1", "reference.replicas=1", "reward=1")
    run.await_status(lambda status: len(status["actors"]) == len(ROLES))
    assert "policy" in troupe("scale", run.output, "policy=2", status=2).stderr


def test_only_listen_opens_a_port_and_the_key_then_gives_control(troupe, run):
    before = status_of(troupe, run.output)
    assert before["address"] is None
    assert before["join"] is None
    for process in [before, *before["actors"]]:
        assert tcp_sockets(process["pid"]) == []
    assert "HOST:PORT" in troupe("listen", run.output, "7000", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"127.0.0.1:{holder.getsockname()[1]}"
        assert "another port" in troupe("listen", run.output, taken, status=2).stderr

    opened = troupe("listen", run.output, "127.0.0.1:0").stdout
    again = troupe("listen", run.output, "127.0.0.1:0").stdout
    # The role that it advises is whichever is slowest at that moment.
    assert again.splitlines()[0] == opened.splitlines()[0]
    assert advice(again, "actor")[-3:] == advice(opened, "actor")[-3:]
    assert len(tcp_sockets(run.process.pid)) == 1
    key = run.output / "cluster.key"
    *_, address, _, named_key = advice(opened, "actor")
    assert Path(named_key).samefile(key)
    remote = status_of(troupe, address, "--key-file", key)
    assert remote["pid"] == run.process.pid
    assert shlex.split(remote["join"])[3:] == ["--join", address, "--key-file", named_key]

    troupe("stop", address, "--key-file", key)
    run.finish()
    secret = key.read_bytes().strip()
    files = [path for path in run.output.rglob("*") if path.is_file()]
    assert [path for path in files if secret in path.read_bytes()] == [key]


def test_stop_returns_once_the_run_has_saved_and_exited(troupe, run):
    said = troupe("stop", run.output).stdout
    step = read_rows(run.output)[-1]["step"]
    assert said == f"stopped after step {step}, with checkpoint-{step}\n"
    status = status_of(troupe, run.output)
    assert (status["state"], status["step"], status["checkpoint"]) == ("not running", step, step)
    assert status["actors"] == []
    assert "no run folder" in troupe("status", run.output / f"checkpoint-{step}", status=2).stderr
    run.finish()
    assert (run.output / ".lock").read_text() == ""
    (run.output / ".lock").write_text("ending\n")
    with (run.output / ".lock").open() as lock:  # As while its last metrics are uploaded.
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert status_of(troupe, run.output)["state"] == "stopping"


def test_a_model_that_cannot_be_saved_costs_no_checkpoint(troupe, run):
    (run.output / "model").touch()
    assert "with checkpoint-" in troupe("stop", run.output).stdout
    run.finish(status=1)
    assert not (run.output / "model.partial").exists()


def test_a_resumed_run_is_not_taken_for_one_that_ends(program, run):
    run.command("stop")
    run.finish()
    (run.output / ".lock").write_text("ending\n")  # As a kill during the last upload leaves it.
    with LiveRun(program, run.output, ENDLESS) as again:
        again.await_status(lambda status: status["state"] == "training")
        (run.output / "address.json").unlink()  # As before it has published one.
        assert again.command("status").stdout.startswith("starting")


def test_a_copy_and_a_killed_run_are_not_live(troupe, run, tmp_path):
    copy = tmp_path / "copy"
    copy.mkdir()
    for name in ("address.json", ".lock"):
        shutil.copy(run.output / name, copy)
        assert "no run is live" in troupe("stop", copy, status=2).stderr

    run.process.kill()
    run.finish(status=-signal.SIGKILL)
    assert (run.output / "address.json").exists()
    assert troupe("status", run.output).stdout.startswith("not running, step ")
    for command, *more in (["stop"], ["scale", "generator=2"], ["listen", "127.0.0.1:0"]):
        assert "no run is live" in troupe(command, run.output, *more, status=2).stderr


def test_a_locked_folder_is_starting_and_commands_wait_for_it(troupe, program, tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 7}\n{"step": 8')
    with (tmp_path / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = subprocess.Popen([program, "stop", tmp_path], stderr=subprocess.PIPE, text=True)
        status = status_of(troupe, tmp_path)
        assert (status["state"], status["step"], status["actors"]) == ("starting", 7, [])
        assert waiting.poll() is None
    assert "no run is live" in waiting.communicate(timeout=120)[1]


def test_a_run_of_another_host_that_does_not_listen(troupe, tmp_path):
    record = {"pid": 1, "host": "far-away", "local": f"ipc://{tmp_path}/socket"}
    (tmp_path / "address.json").write_text(json.dumps(record))
    with (tmp_path / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        message = troupe("status", tmp_path, status=2).stderr
        assert "far-away" in message
        assert "troupe listen" in message
    assert status_of(troupe, tmp_path)["state"] == "not running"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("status", "RUN_DIR is missing"),
        ("status .", "is no run folder"),
        ("status absent", "neither a run folder nor an address"),
        ("status 127.0.0.1:7000", "needs --key-file"),
        ("stop 127.0.0.1:7000 --key-file absent", "cannot read the key file"),
        ("scale .", "ROLE=N is missing"),
        ("scale . generators=2", 'did you mean "generator"?'),
        ("scale . generator=-1", "whole number"),
        ("scale . generator", "whole number"),
        ("scale . reward=1 reward=2", "named twice"),
        ("listen .", "one HOST:PORT"),
    ],
)
def test_misuse_exits_2(troupe, tmp_path, args, message):
    result = troupe(*args.split(), status=2, cwd=tmp_path)
    assert message in result.stderr
    assert result.stdout == ""
