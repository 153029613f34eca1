"""`troupe fetch` against a loopback Hub: after it, the run needs no network."""

import json
from pathlib import Path

import pytest

from support.hub_server import REPO, Hub

pytest_plugins = ["support.fixtures"]

WEIGHTS = "model.safetensors"


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Hub()
    hub.use(monkeypatch, tmp_path)
    yield hub
    hub.close()


@pytest.fixture
def config(tmp_path):
    def config(**sections):
        rows, path = tmp_path / "rows.jsonl", tmp_path / "config.json"
        rows.write_text('{"prompt": "The film"}\n')
        settings = {
            "algorithm": "ppo",
            "output": tmp_path / "run",
            "steps": 1,
            "batch_size": 2,
            "data": {"train": rows},
            "generator": {"max_new_tokens": 4},
            "reward": {"rule": "length"},
        }
        path.write_text(json.dumps(settings | sections, default=str))
        return path

    return config


def folders(result):
    return {role: Path(path) for role, path in map(str.split, result.stdout.splitlines())}


def test_the_run_then_starts_offline(troupe, zoo, hub, config):
    commits = {
        "policy": hub.publish(files_of(zoo.language_model("gpt2"))),
        "reference": hub.publish(files_of(zoo.language_model("llama")), "old"),
        "reward": hub.publish(files_of(zoo.classifier("bert")), "judges/v1"),
        "critic": hub.publish(files_of(zoo.classifier("gpt2")), "critic"),
    }
    path = config(
        policy={"model": REPO},
        reference={"model": REPO, "revision": commits["reference"]},
        reward={"model": REPO, "revision": "judges/v1"},
        critic={"model": REPO, "revision": "critic", "init": "random"},
    )
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "forbids a download" in troupe("run", path, env=offline, status=2).stderr

    fetched = folders(troupe("fetch", path, "device=cuda"))  # On a host without a GPU.
    assert {role: folder.name for role, folder in fetched.items()} == commits
    assert len(hub.downloads(WEIGHTS)) == 3
    assert not (fetched["critic"] / WEIGHTS).exists()
    assert not (path.parent / "run").exists()

    hub.requests.clear()
    assert folders(troupe("fetch", path)) == fetched
    assert not hub.downloads()

    hub.close()
    assert folders(troupe("fetch", path, env=offline)) == fetched
    troupe("run", path, env=offline)
    assert (path.parent / "run/model" / WEIGHTS).exists()


def test_a_random_policy_does_not_hide_its_pretrained_reference(troupe, zoo, hub, config):
    hub.publish(files_of(zoo.language_model("gpt2")))
    path = config(policy={"model": REPO, "init": "random"})
    troupe("fetch", path)
    assert not hub.downloads(WEIGHTS)
    troupe("fetch", path, "reference.init=pretrained")
    assert len(hub.downloads(WEIGHTS)) == 1


def test_folders_need_nothing_and_no_size_is_too_large(troupe, zoo, editable, hub, config):
    folder = editable(zoo.language_model("llama"))
    shape = json.loads((folder / "config.json").read_text()) | {"intermediate_size": 1 << 24}
    (folder / "config.json").write_text(json.dumps(shape | {"num_hidden_layers": 4096}))
    result = troupe("fetch", config(policy={"model": folder}), "data.train=elsewhere.jsonl")
    assert folders(result) == dict.fromkeys(["policy", "reference", "critic"], folder)
    assert not hub.requests


@pytest.mark.parametrize(
    ("reward", "message"),
    [({"revision": "typo"}, "typo"), ({}, "a reward model must be a GPT2ForSequence")],
)
def test_a_model_that_the_run_could_not_use(troupe, zoo, hub, config, reward, message):
    hub.publish(files_of(zoo.language_model("gpt2")))
    path = config(policy={"model": REPO}, reward={"model": REPO, **reward})
    errors = troupe("fetch", path, status=2).stderr
    assert "reward: " in errors
    assert message in errors
