"""Generation against transformers, and its independence from how the work is batched."""

import pytest
import torch

from support.tiny_models import FAMILIES, editing_json
from support.tiny_tokenizers import VOCAB, byte_level, prompt_of
from support.torch_models import assert_near, load_language_model, reply_logprobs

pytest_plugins = ["support.fixtures"]

PROMPTS = [prompt_of(length) for length in (1, 15, 16, 17, 200, 3, 63, 3)]
RAGGED = {"max_new_tokens": 40, "stop_token_ids": list(range(3, VOCAB, 25))}


def assert_reply_logprobs_match(model, rows, temperature):
    for row in rows:
        expected = reply_logprobs(model, row["prompt_ids"], row["response_ids"], temperature)
        assert_near(row["logprobs"], expected)


@pytest.mark.parametrize("name", [*FAMILIES, "llama3-rope"])
def test_greedy_matches_transformers(cli, zoo, name):
    folder = zoo.language_model(name)
    model = load_language_model(folder)
    rows = cli.generate(folder, PROMPTS[:5], temperature=0, max_new_tokens=20)
    for prompt, row in zip(PROMPTS, rows, strict=False):
        ids = torch.tensor([byte_level().encode(prompt).ids])
        output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=20)
        assert row["prompt_ids"] + row["response_ids"] == output[0].tolist()
        assert row["response"] == byte_level().decode(row["response_ids"])
    assert_reply_logprobs_match(model, rows, 1.0)


@pytest.mark.parametrize(
    "keys",
    [
        {"temperature": 0.6},
        {"temperature": 1.5},
        {"temperature": 0.8, "top_k": 5, "top_p": 0.9, "min_new_tokens": 10},
    ],
    ids=str,
)
def test_logprobs_follow_the_temperature_alone(cli, zoo, keys):
    folder = zoo.language_model("llama")
    rows = cli.generate(folder, PROMPTS, **RAGGED, **keys)
    assert_reply_logprobs_match(load_language_model(folder), rows, keys["temperature"])


@pytest.mark.parametrize("name", FAMILIES)
def test_decoding_gives_the_bits_of_scoring(cli, zoo, name):
    folder = zoo.language_model(name)
    rows = cli.generate(folder, PROMPTS, max_new_tokens=70)
    scored = cli.score(folder, [{"ids": row["prompt_ids"] + row["response_ids"]} for row in rows])
    for row, whole in zip(rows, scored, strict=True):
        assert row["logprobs"] == whole["logprobs"][len(row["prompt_ids"]) - 1 :]


@pytest.mark.parametrize(
    "keys",
    [
        {"max_sequences": 1},
        {"max_sequences": 3},
        {"cache_tokens": 320},  # The longest row needs 240, so the others must wait their turn.
        {"micro_batch_tokens": 16},
        {"micro_batch_tokens": 37, "max_sequences": 5, "cache_tokens": 384},
        {"threads": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_batching_changes_nothing(cli, zoo, name, keys):
    folder = zoo.language_model(name)
    usual = cli.generate(folder, PROMPTS * 2, **RAGGED)
    assert {row["finish"] for row in usual} == {"stop", "length"}
    assert cli.generate(folder, PROMPTS * 2, **RAGGED, **keys) == usual


def test_each_seed_and_row_draws_its_own_reply(cli, zoo):
    folder = zoo.language_model("gpt2")
    runs = [cli.generate(folder, ["The"] * 4, max_new_tokens=12, seed=seed) for seed in (1, 2)]
    assert len({tuple(row["response_ids"]) for rows in runs for row in rows}) == 8


def test_sampling_settings_in_the_model_folder_are_ignored(cli, zoo, editable):
    plain = zoo.language_model("gpt2")
    opinionated = editable(plain)
    with editing_json(opinionated / "generation_config.json") as config:
        config.update(do_sample=True, temperature=0.3, top_k=2, top_p=0.5, repetition_penalty=2.0)
    assert cli.generate(opinionated, PROMPTS, **RAGGED) == cli.generate(plain, PROMPTS, **RAGGED)
