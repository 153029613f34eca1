"""Shipped recipes run from any working directory."""

import json
import subprocess
from pathlib import Path

import pytest

CONFIGS = Path(__file__).resolve().parents[3] / "configs"


@pytest.fixture
def check(program, tmp_path):
    def run(*words, status=0):
        command = [program, "check", *words, "--json"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stderr
        return result.stderr if status else json.loads(result.stdout)["data"]["rows"]

    return run


def test_a_recipe_finds_its_files_by_name_or_by_path(check, tmp_path):
    (tmp_path / "ppo_tiny").mkdir()
    rows = len((CONFIGS / "data/tiny_prompts.jsonl").read_text().splitlines())
    assert check("ppo_tiny") == check(CONFIGS / "ppo_tiny.yaml") == rows


def test_a_users_paths_start_at_the_working_directory(check, tmp_path):
    (tmp_path / "configs/data").mkdir(parents=True)
    (tmp_path / "configs/data/tiny_prompts.jsonl").write_text('{"prompt": "the cat"}\n')
    assert check("ppo_tiny") > 1
    assert check("ppo_tiny", "data.train=configs/data/tiny_prompts.jsonl") == 1


def test_a_file_comes_before_the_recipe_of_its_name(check, tmp_path):
    (tmp_path / "ppo_tiny").write_text("algorithm: mine\n")
    assert "mine" in check("ppo_tiny", status=2)


@pytest.mark.parametrize(
    ("operand", "advice"),
    [
        ("ppo_tniy", 'did you mean the recipe "ppo_tiny"?'),
        ("configs/ppo_tiny.yaml", 'did you mean the recipe "ppo_tiny"?'),
        ("dpo.yaml", 'did you mean the recipe "dpo"?'),
        ("my_experiment.yaml", "`troupe run --help` lists"),
    ],
)
def test_a_missing_config_is_never_replaced_by_a_recipe(check, operand, advice):
    error = check(operand, status=2)
    assert f"{operand}: No such file" in error and advice in error


def test_the_help_lists_every_recipe(troupe):
    listed = troupe("run", "--help").stdout.split("Recipes:\n")[1].split("\n\n")[0]
    assert sorted(listed.split()) == sorted(path.stem for path in CONFIGS.glob("*.yaml"))
