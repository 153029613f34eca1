"""Beam search returns the sequences of transformers."""

import json
import random

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, T5Config

from support.tiny_tokenizers import (
    EOS,
    EOS_TEXT,
    VOCAB,
    byte_level,
    listed,
    prompt_of,
    save_tokenizer,
)
from support.tokenizer_families import template
from support.torch_models import assert_near, load_language_model, reply_logprobs

pytest_plugins = ["support.fixtures"]

PROMPTS = [prompt_of(length) for length in (1, 15, 16, 16, 37)]
TRANSLATIONS = ["translate English to German: Good morning.", "translate English to French: A cat"]


def searched(model, row, **keys):
    ids = torch.tensor([row["prompt_ids"]])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **keys)
    return output[0, 1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist()


@pytest.mark.parametrize("seed", range(6))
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


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("t5"), Tokenizer.from_str(byte_level().to_str())
    sizes = {"d_model": 40, "d_kv": 12, "d_ff": 52, "num_heads": 4, "num_layers": 2}
    ids = {"eos_token_id": EOS, "pad_token_id": 1, "decoder_start_token_id": 2}
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(T5Config(vocab_size=VOCAB, **sizes, **ids))
    for name, weight in model.named_parameters():
        weight.data.normal_(1 if "norm" in name else 0, 0.3)
    model.save_pretrained(folder)
    tokenizer.post_processor = template(tokenizer, f"$A {EOS_TEXT}")
    save_tokenizer(tokenizer, folder)
    return folder


@pytest.mark.parametrize("num_beams", [1, 3])
def test_t5(cli, t5, num_beams):
    model, stops = AutoModelForSeq2SeqLM.from_pretrained(t5), list(range(5, VOCAB, 9))
    keys = {"num_beams": num_beams, "min_new_tokens": 4, "max_new_tokens": 20}
    rows = cli.generate(t5, PROMPTS, stop_token_ids=stops, temperature=0, **keys)
    for prompt, row in zip(PROMPTS, rows, strict=True):
        assert row["prompt_ids"] == [*byte_level().encode(prompt).ids, EOS]
        assert row["response_ids"] == searched(model, row, eos_token_id=[EOS, *stops], **keys)
        reply = torch.tensor([row["response_ids"]])
        logits = model(torch.tensor([row["prompt_ids"]]), labels=reply).logits.detach()
        assert_near(row["logprobs"], logits.log_softmax(-1).gather(2, reply[..., None]).flatten())


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_tensor_parallel_evaluation_searches_as_the_command_does(cli, zoo, t5, tmp_path, name):
    folder = t5 if name == "t5" else zoo.language_model(name)
    keys = {"num_beams": 3, "max_new_tokens": 18}
    rows = [{"prompt": prompt, "completion": " yes"} for prompt in PROMPTS]
    settings = {"algorithm": "sft", "policy.model": folder, "steps": 1, "batch_size": 2}
    (tmp_path / "eval.json").write_text(json.dumps(rows))
    settings |= {"data.eval": tmp_path / "eval.json", "eval.answers": True, "eval.at_start": True}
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
