"""The keys top_p_decay, top_p_min and add_bos."""

import math

from tokenizers import Tokenizer

from support.tiny_models import editing_json
from support.tiny_tokenizers import EOS, EOS_TEXT, PAD, PAD_TEXT, byte_level, listed
from support.tokenizer_families import template

pytest_plugins = ["support.fixtures"]


def tokens_by_position(cli, zoo, **keys):
    folder = zoo.with_fixed_logits(listed("abcd"), [-50, *map(math.log, (0.4, 0.3, 0.2, 0.1))])
    rows = cli.generate(folder, ["a"] * 200, **keys)
    return [
        "".join(sorted(set(drawn)))
        for drawn in zip(*(row["response"] for row in rows), strict=True)
    ]


def test_top_p_decays_to_its_minimum(cli, zoo):
    keys = {"top_p": 0.95, "top_p_decay": 0.8, "max_new_tokens": 6}  # 0.76, 0.61, 0.49, 0.39, 0.31
    assert tokens_by_position(cli, zoo, **keys) == ["abcd", "abc", "ab", "ab", "a", "a"]
    assert tokens_by_position(cli, zoo, **keys, top_p_min=0.5) == ["abcd", "abc", *["ab"] * 4]


def test_the_likeliest_token_outlasts_any_decay(cli, zoo):
    assert tokens_by_position(cli, zoo, top_p_decay=1e-30, max_new_tokens=15)[1:] == ["a"] * 14


def prompt_ids(cli, folder, prompts, **keys):
    return [row["prompt_ids"] for row in cli.generate(folder, prompts, max_new_tokens=1, **keys)]


def test_bos_is_added_once_if_the_model_has_one(cli, zoo, editable):
    folder, ids = editable(zoo.language_model("gpt2")), byte_level().encode("The").ids
    assert "names no BOS token" in cli.error("generate", folder, "add_bos=true")
    with editing_json(folder / "config.json") as config:
        config["bos_token_id"] = EOS
    prompts = ["The", EOS_TEXT + "The"]
    assert prompt_ids(cli, folder, [*prompts, ""], add_bos=True) == [[EOS, *ids]] * 2 + [[EOS]]
    assert prompt_ids(cli, folder, prompts, add_bos=False) == [ids, [EOS, *ids]]


def test_the_tokenizers_bos_can_be_left_out(cli, zoo, editable):
    folder, ids = editable(zoo.language_model("gpt2")), byte_level().encode("The").ids
    tokenizer = Tokenizer.from_str(byte_level().to_str())
    tokenizer.post_processor = template(tokenizer, f"{PAD_TEXT} $A")
    tokenizer.save(str(folder / "tokenizer.json"))
    for choice, expected in (("auto", [PAD, *ids]), (True, [PAD, *ids]), (False, ids)):
        assert prompt_ids(cli, folder, ["The"], add_bos=choice) == [expected]
