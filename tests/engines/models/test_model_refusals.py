"""A model that cannot be run exactly is refused, with the cause."""

import math

import pytest
import torch

from support.tiny_models import ENCODERS, editing_json, editing_tensors

pytest_plugins = ["support.fixtures"]

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
WINDOW = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 0}
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("llama", {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "mamba"),
        ("llama", {"rope_parameters": {**YARN, "rope_theta": 1e4}}, "yarn"),
        ("llama", {"rope_parameters": None, "rope_scaling": YARN}, "yarn"),
        ("llama", {"rope_parameters": None, "rope_scaling": {"type": "dynamic"}}, "dynamic"),
        ("llama", {"quantization_config": {"quant_method": "gptq", "bits": 4}}, "quantiz"),
        ("llama", {"hidden_act": "mish"}, "mish"),
        ("llama", {"num_key_value_heads": 3}, "heads"),
        ("llama", {"head_dim": 1 << 24}, "head_dim is above 4096"),
        ("llama", {"rms_norm_eps": 1e39}, "rms_norm_eps is 1e+39, outside the range"),
        ("gpt2", {"layer_norm_epsilon": 1e-60}, "layer_norm_epsilon is 1e-60, outside the range"),
        ("bert", {"id2label": None, "num_labels": 1 << 24}, "num_labels gives 16777216 labels"),
        ("qwen2", {**WINDOW, "layer_types": None}, "sliding"),
        ("qwen3", {**WINDOW, "layer_types": ["full_attention", "sliding_attention"]}, "sliding"),
        ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("mistral", {"sliding_window": 0}, "sliding_window"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("roberta", {"architectures": ["RobertaForMaskedLM"]}, "robertaformaskedlm"),
        ("roberta", {"pad_token_id": None}, "pad_token_id"),
        ("roberta", {"max_position_embeddings": 2}, "pad_token_id"),
    ],
)
def test_unsupported_config(cli, zoo, editable, name, changes, cause):
    folder = editable(zoo.classifier(name) if name in ENCODERS else zoo.language_model(name))
    with editing_json(folder / "config.json") as config:
        config.update(changes)
    message = cli.error("score", folder)
    assert str(folder) in message
    assert cause in message.replace(str(folder), "").lower()


@pytest.mark.parametrize(
    ("tensor", "change"),
    [
        pytest.param(UP, None, id="missing"),
        pytest.param("lm_head.weight", None, id="missing untied head"),
        pytest.param("model.layers.2.mlp.up_proj.weight", lambda up: up.clone(), id="extra layer"),
        pytest.param("model.layers.1.mlp.up_proj.bias", lambda up: up[:, 0] + 1, id="extra bias"),
        pytest.param(UP, lambda up: up.T, id="transposed"),
        pytest.param(UP, lambda up: up[:-1], id="a row short"),
        pytest.param(UP, lambda up: up.to(torch.int8), id="integers"),
        pytest.param(UP, lambda up: up.where(up != up.max(), math.nan), id="one NaN"),
        pytest.param(UP, lambda up: up.where(up != up.max(), math.inf).half(), id="one infinity"),
    ],
)
def test_bad_tensor(cli, zoo, editable, tensor, change):
    folder = editable(zoo.language_model("llama"))
    with editing_tensors(folder) as tensors:
        if change:
            tensors[tensor] = change(tensors[UP]).contiguous()
        else:
            del tensors[tensor]
    message = cli.error("score", folder)
    assert str(folder) in message
    assert tensor.removeprefix("model.") in message


@pytest.mark.parametrize(("ids", "cause"), [([5] * 513, "at most 512"), ([5, 301], "id 301")])
def test_row_that_the_model_cannot_take(cli, zoo, ids, cause):
    message = cli.error("score", zoo.language_model("gpt2"), row={"ids": ids})
    assert ".jsonl:1" in message
    assert cause in message


@pytest.mark.parametrize("call", [["score"], ["generate"], ["generate", "temperature=0"]], ids=str)
def test_logits_that_overflow_are_an_error(cli, zoo, editable, call):
    folder = editable(zoo.language_model("gpt2"))
    with editing_tensors(folder) as tensors:
        tensors["transformer.ln_f.weight"] *= 1e38
        tensors["transformer.wte.weight"] *= 100
    assert "NaN" in cli.error(call[0], folder, *call[1:], status=1)
