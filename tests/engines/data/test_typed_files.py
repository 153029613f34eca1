"""Files as people and their programs write them give the same result, or name the cause."""

import json
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
RECIPE = ROOT / "configs" / "ppo_tiny.yaml"
TINY_MODEL = ROOT / "configs" / "tiny_model"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_from_windows(troupe, tmp_path, encoding):
    config = tmp_path / "config.yaml"
    config.write_text(RECIPE.read_text(), encoding=encoding, newline="\r\n")
    assert troupe("check", config, "--json").stdout == troupe("check", RECIPE, "--json").stdout


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (b'output: "C:\\Users\\me"', "'single quotes'"),
        (b'reward: {pattern: "\\d+"}', "'single quotes'"),
        (b"```yaml\nalgorithm: ppo\n```", "remove the lines of ```"),
        ("output: caf\u00e9s".encode("cp1252"), "save it as UTF-8"),
        (json.dumps({"output": "\U0001f600"}).encode(), "ensure_ascii=False"),
    ],
)
def test_a_config_that_cannot_be_read_says_what_to_do(troupe, tmp_path, text, advice):
    (tmp_path / "config.yaml").write_bytes(text)
    message = troupe("check", tmp_path / "config.yaml", status=2).stderr
    assert "config.yaml:1: " in message and advice in message


def test_curly_quotes_get_a_warning(troupe):
    assert "part of generator.stop" in troupe("check", RECIPE, "generator.stop=[“end”]").stderr
    assert "curly" not in troupe("check", RECIPE, "generator.stop='“end”'").stderr


def test_commas_in_a_file_named_tsv(troupe, tmp_path):
    (tmp_path / "rows.tsv").write_text("prompt,label\nthe cat,1\n")
    check = ["check", RECIPE, f"data.train={tmp_path / 'rows.tsv'}"]
    assert "set `delimiter`" in troupe(*check, status=2).stderr
    troupe(*check, "data.delimiter=','")


def test_a_models_json_in_utf_16(troupe, tmp_path):
    config = shutil.copytree(TINY_MODEL, tmp_path / "model") / "config.json"
    config.write_text(config.read_text(), encoding="utf-16")
    assert "UTF-16" in troupe("check", RECIPE, f"policy.model={config.parent}", status=2).stderr


@pytest.mark.parametrize("lines", ["0,3 set", "30% set", "0.3,set", "set", "weight path\r\n1 set"])
def test_a_miswritten_blend_is_not_trained_on_as_text(troupe, tmp_path, lines):
    (tmp_path / "words.txt").write_text("the cat sat\n" * 20)
    troupe("tokenize", TINY_MODEL, "--input", tmp_path / "words.txt", "--output", tmp_path / "set")
    (tmp_path / "blend.txt").write_text(f"{lines}\n" * 20)
    keys = [f"policy.model={TINY_MODEL}", f"data.train={tmp_path / 'blend.txt'}"]
    message = troupe("check", "configs/pretrain.yaml", *keys, status=2).stderr
    assert "blend.txt:1: a line of a blend is `weight prefix`" in message


def test_a_missing_file_says_where_it_was_looked_for(troupe):
    assert f"in {ROOT})" in troupe("check", RECIPE, "data.train=absent.jsonl", status=2).stderr
