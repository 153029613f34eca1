"""Beam search returns the sequences of transformers."""

import random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from support.tiny_tokenizers import EOS, VOCAB, listed, prompt_of
from support.torch_models import assert_near, load_language_model, reply_logprobs

pytest_plugins = ["support.fixtures"]

PROMPTS = [prompt_of(length) for length in (1, 15, 16, 16, 37)]
TRANSLATIONS = ["translate English to German: Good morning.", "translate English to French: A cat"]


def searched(model, row, **keys):
    ids = torch.tensor([row["prompt_ids"]])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **keys)
    return output[0, 1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist()


@pytest.mark.parametrize("seed", range(9))
def test_random_settings(cli, zoo, seed):
    rng, folder = random.Random(seed), zoo.language_model(["gpt2", "qwen3"][seed % 2])
    model, stops = load_language_model(folder), rng.sample(range(2, VOCAB), rng.choice([3, 30]))
    keys = {
        "num_beams": rng.randint(2, 6),
        "length_penalty": rng.choice([-0.5, 0.0, 1.0, 1.2, 2.0]),
        "early_stopping": [False, True, "never"][seed % 3],
        "min_new_tokens": rng.choice([0, 0, 5]),
        "max_new_tokens": 20,
    }
    for row in cli.generate(folder, PROMPTS, stop_token_ids=stops, **keys):
        reply = row["response_ids"]
        assert reply == searched(model, row, eos_token_id=[EOS, *stops], **keys)
        assert row["finish"] == ("stop" if reply[-1] in [EOS, *stops] else "length")
        assert_near(row["logprobs"], reply_logprobs(model, row["prompt_ids"], reply, 1.0))


@pytest.mark.parametrize("num_beams", [2, 8])
def test_stop_strings_and_more_beams_than_tokens(cli, zoo, num_beams):
    folder = zoo.over(listed("abcdef"), "llama")
    model, keys = load_language_model(folder), {"num_beams": num_beams, "max_new_tokens": 12}
    stops, tokenizer = ["a", "c", "f"], AutoTokenizer.from_pretrained(folder)
    for row in cli.generate(folder, ["b", "d", "e", "bed", "deed"], stop=stops, **keys):
        expected = searched(model, row, stop_strings=stops, tokenizer=tokenizer, **keys)
        assert row["response_ids"] == expected
        assert not set(row["response"]) & set(stops)


def test_tensor_parallel_evaluation_searches_as_the_command_does(cli, zoo):
    folder, keys = zoo.language_model("llama"), {"num_beams": 3, "max_new_tokens": 18}
    rows = [{"prompt": prompt, "completion": " yes"} for prompt in PROMPTS]
    settings = {"algorithm": "sft", "policy.model": folder, "steps": 1, "batch_size": 2}
    settings |= {"data.eval": cli._file(rows), "eval.answers": True, "eval.at_start": True}
    run = cli.train(rows, settings | {"eval.generator": keys, "generator.parallel.tensor": 2})
    answers = [row for row in run.answers if row["step"] == 0]
    for answer, row in zip(answers, cli.generate(folder, PROMPTS, **keys), strict=True):
        assert answer["response_ids"] == row["response_ids"]
        assert_near(answer["logprobs"], torch.tensor(row["logprobs"]))


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("name", "kind", "prompts", "stop"),
    [
        ("distilbert/distilgpt2", AutoModelForCausalLM, ["The ship sailed", "I think"], ["."]),
        ("google-t5/t5-small", AutoModelForSeq2SeqLM, TRANSLATIONS, []),
    ],
    ids=["distilgpt2", "t5-small"],
)
def test_published_model(cli, name, kind, prompts, stop):
    model, tokenizer = kind.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    keys = {"num_beams": 4, "max_new_tokens": 14, "length_penalty": 1.5}
    for prompt, row in zip(prompts, cli.generate(name, prompts, stop=stop, **keys), strict=True):
        assert row["prompt_ids"] == tokenizer(prompt).input_ids
        expected = searched(model, row, stop_strings=stop or None, tokenizer=tokenizer, **keys)
        assert row["response_ids"] == expected
