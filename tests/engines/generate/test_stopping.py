"""Where a reply ends, on a model that recites a known script."""

import pytest

from support.tiny_models import editing_json
from support.tiny_tokenizers import EOS, byte_level, listed

pytest_plugins = ["support.fixtures"]

TOKENIZER = listed(["?", "he", "llo", " wor", "ld", "!"])
SCRIPT = [2, 3, 4, 5, 6, EOS]  # "hello world!"


@pytest.fixture(scope="module")
def reciter(zoo):
    return zoo.reciting(TOKENIZER, SCRIPT)


def reply(cli, folder, **keys):
    [row] = cli.generate(folder, ["?"], **{"max_new_tokens": 20, **keys})
    assert len(row["logprobs"]) == len(row["response_ids"])
    return row["response_ids"], row["response"], row["finish"]


@pytest.mark.parametrize(
    ("keys", "length", "text", "finish"),
    [
        ({}, 6, "hello world!", "stop"),
        ({"max_new_tokens": 6}, 6, "hello world!", "stop"),
        ({"max_new_tokens": 5}, 5, "hello world!", "length"),
        ({"max_new_tokens": 1}, 1, "he", "length"),
        ({"stop": ["llo"]}, 2, "he", "stop"),
        ({"stop": ["wo"]}, 3, "hello ", "stop"),
        ({"stop": ["lo worl"]}, 4, "hel", "stop"),
        ({"stop": ["he"]}, 1, "", "stop"),
        ({"stop": ["!", "or", " w"]}, 3, "hello", "stop"),
        ({"stop": ["world"], "max_new_tokens": 4}, 4, "hello ", "stop"),
        ({"stop": ["worlds"]}, 6, "hello world!", "stop"),
        ({"stop": ["?he"]}, 6, "hello world!", "stop"),  # The prompt is no part of a match.
    ],
    ids=str,
)
def test_reply_ends(cli, reciter, keys, length, text, finish):
    assert reply(cli, reciter, **keys) == (SCRIPT[:length], text, finish)


def test_stop_token_is_the_last_of_the_ids(cli, reciter):
    ids, _, finish = reply(cli, reciter, stop_token_ids=[6, 4])
    assert (ids, finish) == (SCRIPT[:3], "stop")


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
@pytest.mark.parametrize(("eos", "length"), [(4, 3), ([1, 5], 4), (1, 6)])
def test_every_file_adds_its_end_tokens(cli, reciter, editable, file, eos, length):
    folder = editable(reciter)
    for name in ("config.json", "generation_config.json"):
        with editing_json(folder / name) as config:
            config["eos_token_id"] = eos if name == file else None
    ids, _, finish = reply(cli, folder)
    assert (ids, finish) == (SCRIPT[:length], "stop")


def test_stop_string_of_a_character_split_across_tokens(cli, zoo):
    script = byte_level().encode("a€b").ids
    assert len(script) == 5
    assert reply(cli, zoo.reciting(byte_level(), script), stop=["€"]) == (script[:4], "a", "stop")


def test_reply_is_cut_at_the_models_last_position(cli, zoo):
    folder = zoo.language_model("gpt2", n_positions=20)
    [row] = cli.generate(folder, ["a"], min_new_tokens=30, max_new_tokens=30)
    assert (len(row["prompt_ids"] + row["response_ids"]), row["finish"]) == (20, "length")
