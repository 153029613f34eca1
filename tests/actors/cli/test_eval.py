"""`troupe eval` gives a run's own held-out figures, with less, and leaves nothing behind."""

import fcntl
import json
import os
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from support.commands import parse_lines
from support.emulator import emulated, needs_emulator
from support.training_checks import PAIRS, PROMPTS, dpo, ppo, remax

pytest_plugins = ["support.fixtures"]

ROOT = Path(__file__).resolve().parents[3]
TINY = "configs/ppo_tiny.yaml"


def figures(metrics):
    found = {key: value for key, value in metrics.items() if key.startswith("eval/")}
    assert len(found) >= 4
    return found


def everything_in(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def planned(stderr):
    """Each actor's gigabytes of state, from the plan's table."""
    rows = re.findall(r"^(\w+) +(?:cpu|GPU \d) +\w+ +[\d.]+M +\d+ +([\d.]+)", stderr, re.MULTILINE)
    return {role: float(state) for role, state in rows}


@pytest.fixture
def compare(cli, troupe, tmp_path):
    """Trains, then evaluates the start and the result apart. Returns the actors that it used."""

    def compare(rows, settings, env=None):
        held_out, temporary = tmp_path / "held_out.json", tmp_path / "t"
        held_out.write_text(json.dumps(rows[::-1]))
        temporary.mkdir()
        env = {**(env or {}), "TMPDIR": str(temporary)}
        changes = {"steps": 2, "data.eval": held_out, "eval.max_rows": 4, "eval.at_start": True}
        run = cli.train(rows, settings | changes, env)
        first, *_, last = parse_lines((run.folder / "metrics.jsonl").read_text())
        assert figures(first) != figures(last)

        before, config = everything_in(run.folder), run.folder.with_suffix(".json")
        assert figures(json.loads(troupe("eval", config, env=env).stdout)) == figures(first)
        models = [f"policy.model={run.folder}", f"reference.model={settings['policy.model']}"]
        for source in (config, run.folder / "config.yaml"):
            with (run.folder / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # As a live run holds it.
                result = troupe("eval", source, *models, env=env)
            assert figures(json.loads(result.stdout)) == figures(last)
            assert "set reference.model" not in result.stderr
        assert everything_in(run.folder) == before
        assert not any(temporary.iterdir())
        return list(planned(result.stderr))

    return compare


def test_ppo(compare, zoo):
    changes = {
        "reward.model": zoo.classifier("roberta"),
        "critic.model": zoo.classifier("gpt2", n_positions=22),  # Too short for two prompts.
        "data.overlong": "keep_end",
        "eval.generator.temperature": 0.7,
    }
    actors = compare(PROMPTS, ppo(zoo.language_model("mistral"), changes))
    assert actors == ["reference", "reward", "generator"]


def test_dpo(compare, zoo):
    assert compare(PAIRS, dpo(zoo.language_model("llama"))) == ["policy", "reference"]


@needs_emulator
def test_remax_in_bf16_on_the_emulator(compare, zoo):
    settings = remax(zoo.language_model("mistral"), {"device": "cuda", "precision": "bf16"})
    assert compare(PROMPTS, settings, emulated()) == ["reference", "generator"]


def test_the_policy_takes_no_more_than_its_weights(troupe, tmp_path):
    """With a model too large to load, the refusal counts two sets of weights and no more."""
    model, pairs = tmp_path / "model", tmp_path / "pairs.json"
    model.mkdir()
    for file in (ROOT / "configs/tiny_model").iterdir():
        (model / file.name).write_bytes(file.read_bytes())
    config = json.loads((model / "config.json").read_text())
    sizes = {"hidden_size": 16384, "intermediate_size": 1 << 20, "num_hidden_layers": 64}
    sizes |= {"model_type": "llama", "architectures": None, "num_attention_heads": 128}
    (model / "config.json").write_text(json.dumps(config | sizes))
    pairs.write_text('[{"prompt": "good", "chosen": " good", "rejected": " good good"}]')
    settings = [f"policy.model={model}", "policy.init=random", f"data.train={pairs}"]
    settings += [f"data={{eval: {pairs}, split: null}}"]
    result = troupe("eval", "configs/dpo.yaml", *settings, status=2)
    state = planned(result.stderr)
    assert state["policy"] == state["reference"] > 1000
    assert "the weights need" in result.stderr


def test_a_run_from_random_weights(troupe, tmp_path):
    run = tmp_path / "run"
    troupe("run", TINY, f"output={run}", "steps=2", "batch_size=8")
    last = parse_lines((run / "metrics.jsonl").read_text())[-1]
    unused = tmp_path / "unused"
    settings = [f"output={unused}", f"policy.model={run}"]
    warnings = troupe("eval", TINY, *settings).stderr
    assert "set policy.init=pretrained" in warnings
    assert "set reference.model" in warnings
    start = ["reference.model=configs/tiny_model", "reference.init=random"]
    result = troupe("eval", TINY, *settings, "policy.init=pretrained", *start)
    assert figures(json.loads(result.stdout)) == figures(last)
    assert not unused.exists()


def test_without_held_out_data(troupe):
    result = troupe("eval", TINY, "data.eval=null", status=2)
    assert "set data.eval" in result.stderr
    assert result.stdout == ""


def test_a_lost_actors_log_is_printed(program, tmp_path):
    prompts, temporary = tmp_path / "many.jsonl", tmp_path / "t"
    prompts.write_text('{"prompt": "good"}\n' * 20000)
    temporary.mkdir()
    settings = [f"data.eval={prompts}", "eval.max_rows=20000", "generator.max_sequences=1"]
    settings.append("cluster.max_restarts=0")
    with subprocess.Popen(
        [program, "eval", TINY, *settings],
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        text=True,
    ) as command:
        assert any("held-out rows" in line for line in command.stderr)
        actors = {child.cmdline()[2]: child for child in psutil.Process(command.pid).children()}
        actors["generator"].kill()
        errors = command.stderr.read()
    assert command.returncode == 1
    assert sorted(actors) == ["generator", "reference", "reward"]
    assert re.search(r"its tensors take.*the generator .* killed.*its log above", errors, re.DOTALL)
    assert not any(actor.is_running() for actor in actors.values())
    assert not any(temporary.iterdir())
