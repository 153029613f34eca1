"""Log-probabilities and class logits of tiny random models, against transformers."""

import random

import pytest
import torch

from support.tiny_models import DECODERS, ENCODERS, FAMILIES, editing_json, editing_tensors
from support.tiny_tokenizers import EOS, PAD, SENTENCES, VOCAB, load_tokenizer
from support.torch_models import (
    assert_logits_match,
    assert_logprobs_match,
    load_classifier,
    load_language_model,
)

pytest_plugins = ["support.fixtures"]

# Around the edges of attention's key blocks, and across many of them.
LENGTHS = [2, 15, 16, 17, 63, 64, 65, 333]


def random_rows(lengths=LENGTHS):
    rng = random.Random(0)
    return [{"ids": [rng.randrange(4, 180) for _ in range(n)]} for n in lengths]


def model_of(zoo, name):
    return zoo.classifier(name, labels=2) if name in ENCODERS else zoo.language_model(name)


def assert_outputs_match(folder, rows):
    if "logits" in rows[0]:
        assert_logits_match(load_classifier(folder), rows)
    else:
        assert_logprobs_match(load_language_model(folder), rows)


@pytest.mark.parametrize("name", [*DECODERS, *ENCODERS])
def test_outputs_match_transformers(cli, zoo, name):
    folder, rows = model_of(zoo, name), random_rows()
    scored = cli.score(folder, rows)
    assert [row["ids"] for row in scored] == [row["ids"] for row in rows]
    assert_outputs_match(folder, scored)


@pytest.mark.parametrize("name", [*FAMILIES, *ENCODERS])
def test_reference_kernels_match_transformers(cli, zoo, name):
    folder = model_of(zoo, name)
    scored = cli.score(folder, random_rows([2, 17, 65]), env={"TROUPE_KERNELS": "reference"})
    assert_outputs_match(folder, scored)


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_text_rows_get_the_tokenizers_ids(cli, zoo, name):
    folder = model_of(zoo, name)
    scored = cli.score(folder, [{"text": text} for text in SENTENCES])
    tokenizer = load_tokenizer(folder)
    assert [row["ids"] for row in scored] == [tokenizer.encode(text).ids for text in SENTENCES]
    assert_outputs_match(folder, scored)


@pytest.mark.parametrize("labels", [1, 3])
@pytest.mark.parametrize("name", [*FAMILIES, "mistral"])
def test_decoder_classifiers_match_transformers(cli, zoo, name, labels):
    folder = zoo.classifier(name, labels)
    scored = cli.score(folder, random_rows([1, *LENGTHS]))
    assert_logits_match(load_classifier(folder), scored)


@pytest.mark.parametrize("pad", [PAD, EOS, None])
def test_decoder_classifier_reads_the_last_token_that_is_not_padding(cli, zoo, pad):
    folder = zoo.classifier("gpt2", pad_token_id=pad)
    rows = [[9, 8, EOS], [9, EOS, 8, 7], [9, EOS, 8, EOS, EOS], [9, PAD, 8, PAD], [EOS, EOS]]
    assert_logits_match(load_classifier(folder), cli.score(folder, [{"ids": r} for r in rows]))


def test_first_and_last_ids_and_positions(cli, zoo):
    folder = zoo.language_model("gpt2")
    rows = [{"ids": [0, VOCAB - 1] * 256}]
    assert_logprobs_match(load_language_model(folder), cli.score(folder, rows))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("name", "shard_size"), [("gpt2", "1GB"), ("qwen3", "20KB")])
def test_weight_formats(cli, zoo, editable, name, shard_size, dtype):
    folder = editable(zoo.language_model(name))
    (folder / "model.safetensors").unlink()
    model = load_language_model(zoo.language_model(name), dtype)
    model.save_pretrained(folder, max_shard_size=shard_size)
    assert (folder / "model.safetensors.index.json").exists() == (shard_size == "20KB")
    # Widening is exact, so narrow files earn no wider tolerance.
    assert_logprobs_match(load_language_model(folder), cli.score(folder, random_rows([40])))


@pytest.mark.parametrize(
    ("name", "type_key"),
    [("llama3-rope", "rope_type"), ("llama-linear-rope", "type"), ("qwen2", None)],
)
def test_old_config_layout_gives_the_same_bits(cli, zoo, editable, name, type_key):
    new = zoo.language_model(name)
    old = editable(new)
    with editing_json(old / "config.json") as config:
        rope = config.pop("rope_parameters")
        config["rope_theta"], kind = rope.pop("rope_theta"), rope.pop("rope_type")
        config["rope_scaling"] = {type_key: kind, **rope} if type_key else None
        config["torch_dtype"] = config.pop("dtype")
        if name == "qwen2":  # Released Qwen2 models name a window and switch it off.
            del config["layer_types"]
            config.update(sliding_window=32, use_sliding_window=False)
    rows = random_rows([100])
    assert cli.score(old, rows) == cli.score(new, rows)


def test_gpt2_with_its_original_tensor_names(cli, zoo, editable):
    new = zoo.language_model("gpt2")
    old = editable(new)
    with editing_tensors(old) as tensors:
        for name in list(tensors):
            tensors[name.removeprefix("transformer.")] = tensors.pop(name)
        for layer in range(2):
            tensors[f"h.{layer}.attn.bias"] = torch.ones(1, 1, 512, 512).tril()
            tensors[f"h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    rows = random_rows([20])
    assert cli.score(old, rows) == cli.score(new, rows)


@pytest.mark.parametrize("name", [*FAMILIES, *ENCODERS])
def test_a_row_does_not_depend_on_its_neighbours(cli, zoo, name):
    folder, rows = model_of(zoo, name), random_rows([17, 500, 5, 16])
    together = cli.score(folder, rows, micro_batch_tokens=1024, threads=2)
    assert together == [cli.score(folder, [row])[0] for row in rows]


@pytest.mark.parametrize("name", ["gpt2", "qwen3", "bert"])
def test_portable_kernels_give_the_bits_of_the_fastest(cli, zoo, name):
    folder, rows = model_of(zoo, name), random_rows([2, 17, 65])
    assert cli.score(folder, rows, env={"TROUPE_KERNELS": "portable"}) == cli.score(folder, rows)


@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_null_key_heads_means_one_for_each_query_head(cli, zoo, editable, name):
    folder = editable(zoo.language_model(name, num_key_value_heads=4))
    with editing_json(folder / "config.json") as config:
        config["num_key_value_heads"] = None
    assert_outputs_match(folder, cli.score(folder, random_rows([17])))
