"""Published training files and chat templates, as they are."""

import json
import subprocess

import pytest

from support.chat_templates import chat_cases, rendered_by_transformers, rendered_by_troupe
from support.real_data import DATA, needs_data
from support.rows import data_templates

pytest_plugins = ["support.chat_fixtures"]
pytestmark = [pytest.mark.unsanitized, needs_data]

PROMPTS, EXAMPLES, PAIRS = ["remax"], ["remax", "sft"], ["remax", "sft", "dpo"]
TABLE = ["data.header=false", "data.fields.text=0"]
# The algorithms that a file serves, its rows, and any settings.
FILES = {
    "chat/gsm8k_train.messages.jsonl": (EXAMPLES, 449),
    "chat/task_dialogues.messages.jsonl": (EXAMPLES, 58),
    "chat/toy_chat_fine_tuning.messages.jsonl": (EXAMPLES, 5),
    "gsm8k/test.jsonl": (EXAMPLES, 1319),
    "gsm8k/train.jsonl": (EXAMPLES, 1500),
    "gsm8k/test.verl.parquet": (PROMPTS, 1319),
    "instructions/alpaca_en_demo.json": (EXAMPLES, 697),
    "instructions/instruction_data.json": (EXAMPLES, 850),
    "preference/dpo_en_demo.sharegpt.json": (PAIRS, 198),
    "preference/hh_harmless_base_test.jsonl": (PAIRS, 221),
    "preference/hh_helpful_base_test.text_score.json": (PAIRS, 1599),
    "preference/hh_helpful_base_train.prompt_chosen_rejected.jsonl": (PAIRS, 150),
    "preference/instruction_data_with_preference.json": (PAIRS, 850),
    "preference/orca_dpo_pairs.openai.jsonl": (PAIRS, 198),
    "preference/v1_dpo_demo.message_lists.jsonl": (PAIRS, 10),
    "sentiment/sst2_dev.tsv": (EXAMPLES, 872, *TABLE),
    "sentiment/sst2_train.tsv": (EXAMPLES, 6920, *TABLE),
    "text/tinyshakespeare.txt": (EXAMPLES, None),
}


def test_no_file_is_left_out():
    folders = {path.name for path in DATA.iterdir()} - {"megatron", "models", "tokenizer_vectors"}
    assert {str(p.relative_to(DATA)) for f in folders for p in DATA.glob(f"{f}/*")} == set(FILES)


@pytest.fixture(scope="module")
def config(chat_model, tmp_path_factory):
    """For a model with Qwen2.5's template and room for the longest row."""
    folder, source = tmp_path_factory.mktemp("long"), chat_model("qwen2_5").folder
    for path in source.iterdir():
        (folder / path.name).write_bytes(path.read_bytes())
    shape = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(shape | {"n_positions": 32768}))
    (folder / "model.safetensors").unlink()
    policy = {"model": str(folder), "init": "random"}
    settings = {"output": str(folder / "run"), "policy": policy, "data": {"max_length": 32768}}
    (folder / "run.json").write_text(json.dumps(settings))
    return folder / "run.json"


@pytest.mark.parametrize(("name", "algorithm"), [(n, a) for n, f in FILES.items() for a in f[0]])
def test_a_file_loads(program, config, name, algorithm):
    _, n_rows, *keys = FILES[name]
    if algorithm == "remax":
        keys += ["reward.rule=number" if name.startswith("gsm8k") else "reward.rule=length"]
    keys += [f"algorithm={algorithm}", f"data.train={DATA / name}"]
    command = [program, "check", config, "--json", *keys]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if "needs DuckDB" in result.stderr:
        pytest.skip("needs libduckdb")
    assert result.returncode == 0, result.stderr
    counts = json.loads(result.stdout)["data"]
    assert n_rows is None or counts["rows"] == n_rows
    n_identical = 6 if "with_preference" in name and algorithm == "dpo" else 0
    assert counts["dropped"] == n_identical and counts["used"] == counts["rows"] - n_identical > 0


@pytest.mark.parametrize("name", sorted(data_templates()))
def test_a_template_renders_as_in_transformers(program, name):
    cases = chat_cases(data_templates()[name])
    expected = [rendered_by_transformers(*case) for case in cases]
    assert [answer.get("text") for answer in rendered_by_troupe(program, cases)] == expected
    assert sum(text is not None for text in expected) >= len(cases) / 2
