"""Where W&B's settings come from, and which are refused."""

import pytest

from support.wandb_server import DEFAULT_ENTITY, KEY, StoredRun
from support.watched_runs import ONLINE

pytest_plugins = ["support.telemetry_fixtures"]

VARIABLES = {
    "WANDB_PROJECT": "my projéct",
    "WANDB_ENTITY": "lab",
    "WANDB_RUN_ID": "run 1",
    "WANDB_NAME": "first",
    "WANDB_RUN_GROUP": "sweep",
    "WANDB_JOB_TYPE": "train",
    "WANDB_TAGS": "a, b c,,",
    "WANDB_NOTES": "notes",
    "WANDB_HOST": "node",
    "WANDB_GIT_COMMIT": "abc",
    "WANDB_CONSOLE": "off",
    "WANDB_API_KEY": f"{KEY}\r\n",
}


def test_variables_alone_turn_it_on_and_the_config_outranks_them(watched, server, tmp_path):
    watched(env={**VARIABLES, "WANDB_BASE_URL": f"{server.url}/", "WANDB_DIR": str(tmp_path)})
    run = server.runs["lab", "my projéct", "run 1"]
    fields = ["displayName", "groupName", "jobType", "tags", "notes", "host", "commit"]
    assert [run.fields[f] for f in fields] == [
        "first",
        "sweep",
        "train",
        ["a", "b c"],
        "notes",
        "node",
        "abc",
    ]
    assert run.console == [] and len(list(tmp_path.glob("wandb/run-*-run 1/*.wandb.synced"))) == 1

    given = "project: p, entity: e, id: i, name: n, group: g, job_type: j, tags: [t], notes: o"
    watched(
        f"logging.wandb={{{given}, mode: online}}",
        name="second",
        env={**VARIABLES, "WANDB_MODE": "disabled"},
    )
    run = server.runs["e", "p", "i"]
    assert [run.fields[f] for f in fields[:5]] == ["n", "g", "j", ["t"], "o"]


@pytest.mark.parametrize(
    "text",
    [
        "machine {host}\n  login user\n  password {key}\n",
        '\ufeffmachine {host} login password password "{key}"\r\ndefault password other',
        "# machine {host} password old\nmachine x password y\tmachine {host} password {key}",
    ],
)
def test_the_key_may_be_in_netrc(watched, server, tmp_path, text):
    (tmp_path / ".netrc").write_bytes(text.format(host=server.url[7:], key=KEY).encode())
    watched(*ONLINE, "steps=1", env={"WANDB_API_KEY": "", "NETRC": "", "HOME": str(tmp_path)})
    assert server.run.exit_code == 0


def test_what_the_client_has_saved_counts(watched, server, tmp_path):
    (tmp_path / "settings").write_text(f"[default]\nbase_url = {server.url}\nentity = lab\n")
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb" / "settings").write_text("[default]\nmode = offline\n")
    env = {"WANDB_CONFIG_DIR": str(tmp_path), "WANDB_DIR": str(tmp_path)}
    assert "W&B is offline, as mode in" in watched(*ONLINE, "steps=1", env=env)
    assert server.bodies == []
    watched(*ONLINE, "steps=1", name="second", env={**env, "WANDB_MODE": "online"})
    assert [entity for entity, _, _ in server.runs] == ["lab"]


def test_a_run_made_ready_is_new_and_odd_replies_lose_nothing(watched, server):
    run = server.runs[DEFAULT_ENTITY, "tests", "ready"] = StoredRun()
    run.fields = {"name": "ready", "config": "{}"}
    faults = [499]
    server.fault = lambda kind: (faults.pop() if faults else "empty") if kind == "stream" else None
    watched(*ONLINE, "steps=1", env={"WANDB_RUN_ID": "ready", "WANDB_RESUME": "never"})
    assert run.exit_code == 0 and [row["step"] for row in run.rows()] == [0, 1]


def test_other_hosts_passwords_are_not_sent(watched, server, tmp_path):
    (tmp_path / "keys").write_text("machine 127.0.0.1:1 password one\ndefault password two\n")
    said = watched(*ONLINE, env={"WANDB_API_KEY": "", "NETRC": str(tmp_path / "keys")})
    assert "offline for want of a key" in said and server.bodies == []
    assert len(list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))) == 1


@pytest.mark.parametrize("env", [{"WANDB_MODE": "Disabled"}, {"WANDB_DISABLED": "true"}])
def test_disabled_does_nothing(watched, server, tmp_path, env):
    watched(*ONLINE, "steps=1", env=env)
    assert server.bodies == [] and not (tmp_path / "run" / "wandb").exists()


def test_settings_without_a_project_are_named_in_a_warning(watched):
    assert "logging.wandb is not used until" in watched("logging.wandb.name=x", "steps=1")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WANDB_MODE", "ofline"),
        ("WANDB_RESUME", "maybe"),
        ("WANDB_PROJECT", "team/project"),
        ("WANDB_PROJECT", "p" * 129),
        ("WANDB_RUN_ID", "../elsewhere"),
        ("WANDB_TAGS", "t" * 65),
        ("WANDB_HTTP_TIMEOUT", "soon"),
        ("WANDB_BASE_URL", "127.0.0.1:{port}"),
        ("WANDB_BASE_URL", "http://me:secret@127.0.0.1:{port}"),
    ],
)
def test_a_bad_variable_is_refused_before_anything_is_written(
    watched, server, tmp_path, name, value
):
    value = value.format(port=server.url.split(":")[2])
    said = watched(env={"WANDB_PROJECT": "p", name: value}, status=2)
    assert name in said and "secret" not in said and not (tmp_path / "run").exists()


def test_check_reads_the_settings_too(troupe, server):
    env = {**server.env, "WANDB_PROJECT": "p", "WANDB_MODE": "ofline"}
    assert "WANDB_MODE" in troupe("check", "configs/ppo_tiny.yaml", env=env, status=2).stderr
