"""PEFT adapters as models, and the adapters and settings that are refused."""

import pytest
import torch
from safetensors.torch import save_file

from support.hub_server import REPO, Hub
from support.peft_models import adapter_tensors, save_adapter
from support.tiny_models import editing_json
from support.tiny_tokenizers import prompt_of
from support.torch_models import (
    assert_logits_match,
    assert_logprobs_match,
    assert_near,
    class_logits,
    load_classifier,
    load_critic,
    load_language_model,
    reply_logprobs,
)
from support.training_checks import PAIRS, PROMPTS, dpo, remax

pytest_plugins = ["support.fixtures"]

TEXT = [{"text": prompt_of(30)}]


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("gpt2", {}),
        ("qwen2", {"use_rslora": True, "lora_dropout": 0.1}),
        ("llama", {"target_modules": r".*\.0\..*(k|gate)_proj"}),
    ],
)
def test_an_adapter_scores_and_generates_as_in_peft(cli, zoo, tmp_path, name, config):
    adapted = save_adapter(load_language_model(zoo.language_model(name)), tmp_path / "a", **config)
    [row] = cli.score(tmp_path / "a", TEXT)
    assert_logprobs_match(adapted, [row])
    [reply] = cli.generate(tmp_path / "a", [TEXT[0]["text"]], max_new_tokens=5)
    assert_near(reply["logprobs"], reply_logprobs(adapted, row["ids"], reply["response_ids"]))


@pytest.mark.parametrize("name", ["llama", "bert", "roberta", "distilbert"])
def test_a_classifier_adapter_brings_its_head(cli, zoo, tmp_path, name):
    if name == "llama":
        model = load_critic(zoo.language_model(name))
    else:
        model = load_classifier(zoo.classifier(name, labels=3))
    targets = {"llama": "all-linear", "distilbert": ["q_lin", "lin2"]}.get(name, ["query", "value"])
    adapted = save_adapter(model, tmp_path / "a", task_type="SEQ_CLS", target_modules=targets)
    assert_logits_match(adapted, cli.score(tmp_path / "a", TEXT))


def test_an_adapter_is_the_reward_model_that_its_merged_form_is(cli, zoo, tmp_path):
    base = zoo.language_model("llama")
    adapted = save_adapter(load_critic(base), tmp_path / "a", task_type="SEQ_CLS")
    run = cli.train(PROMPTS, remax(base, {"reward.model": tmp_path / "a", "steps": 1}))
    for sample in run.samples:
        ids = sample["prompt_ids"] + sample["response_ids"]
        assert_near(sample["reward"], class_logits(adapted, ids)[0])


def test_training_an_adapter_whole_starts_from_the_merged_model(cli, zoo, tmp_path):
    adapted = save_adapter(load_language_model(zoo.language_model("llama")), tmp_path / "a")
    run = cli.train(PAIRS, dpo(tmp_path / "a", {"policy.lr": 0, "steps": 1}))
    assert_logprobs_match(adapted, cli.score(run.folder, TEXT))


@pytest.fixture
def adapter(zoo, tmp_path):
    save_adapter(load_language_model(zoo.language_model("llama")), tmp_path / "a")
    return tmp_path / "a"


def test_what_is_not_computed_is_refused_by_name(cli, adapter):
    path = adapter / "adapter_config.json"
    sound = path.read_text()
    for key, value, words in [
        ("use_dora", True, "use_dora is not supported"),
        ("rank_pattern", {"q_proj": 2}, "rank_pattern"),
        ("alpha_pattern", {"q_proj": 2}, "alpha_pattern"),
        ("bias", "all", 'bias "all"'),
        ("peft_type", "IA3", '"IA3"'),
        ("init_lora_weights", "pissa_niter_4", "pissa_niter_4"),
        ("r", 4, "has shape [3, 40], but its rank and the base model imply [4, 40]"),
        ("r", -1, "r must be a positive number"),
        ("base_model_name_or_path", None, "base_model_name_or_path: it is not set"),
        ("base_model_name_or_path", "/no/such/base", "/no/such/base: no such folder"),
        ("base_model_name_or_path", str(adapter), "is an adapter too"),
    ]:
        with editing_json(path) as config:
            config[key] = value
        assert words in cli.error("score", adapter)
        path.write_text(sound)


def test_every_tensor_of_an_adapter_is_accounted_for(cli, zoo, adapter):
    sound = {name: tensor.clone() for name, tensor in adapter_tensors(adapter).items()}
    b = "base_model.model.model.layers.0.mlp.up_proj.lora_B.weight"
    stray = "base_model.model.model.embed_tokens.lora_embedding_A"
    settings = dpo(zoo.language_model("llama"), {"policy.lora.adapter": adapter})
    for tensors, words in [
        ({name: t for name, t in sound.items() if name != b}, f"lacks tensor {b}"),
        (sound | {stray: torch.ones(3, 301)}, f"unexpected tensor {stray}"),
        (sound | {b: sound[b] / 0}, "NaN or infinite"),
    ]:
        save_file(tensors, adapter / "adapter_model.safetensors")
        assert words in cli.error("score", adapter)
        assert words in cli.train(PAIRS, settings, status=2).stderr


def test_settings_that_cannot_hold_are_refused(cli, zoo, adapter):
    base = zoo.language_model("llama")
    for changes, words in [
        ({"lora.rank": 2, "lora.targets": ["q_prj"]}, "q_prj is no linear layer"),
        ({"lora.rank": 2, "lora.targets": "lm_head"}, "some of q_proj, k_proj, v_proj, o_proj"),
        ({"lora.alpha": 32}, "lora needs a rank"),
        ({"lora.adapter": adapter, "lora.rank": 4}, "rank differs"),
        ({"lora.adapter": adapter, "lora.targets": "q_proj"}, "targets differs"),
        ({"lora.adapter": base}, "is no PEFT adapter"),
        ({"lora.adapter": adapter, "model": zoo.language_model("gpt2")}, "adapts no layer"),
        ({"lora.rank": 2, "model": adapter}, "give it as lora.adapter"),
    ]:
        settings = dpo(base, {f"policy.{key}": value for key, value in changes.items()})
        assert words in cli.train(PAIRS, settings, status=2).stderr


def test_an_encoder_is_not_trained_as_a_reward_model(cli, zoo):
    settings = {"algorithm": "reward_model", "policy.model": zoo.classifier("bert")}
    assert "this is a BertForSequenceClassification" in cli.train(PAIRS, settings, status=2).stderr


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    server.use(monkeypatch, tmp_path)
    yield server
    server.close()


def test_an_adapter_and_its_base_come_from_the_hub(cli, zoo, adapter, hub):
    wanted = cli.score(adapter, TEXT)
    with editing_json(adapter / "adapter_config.json") as config:
        config |= {"base_model_name_or_path": REPO, "revision": "base"}
    for branch, folder in {"base": zoo.language_model("llama"), "main": adapter}.items():
        hub.publish({path.name: path.read_bytes() for path in folder.iterdir()}, branch)
    assert cli.score(REPO, TEXT) == wanted
    assert cli.score(REPO, TEXT, {"HF_HUB_OFFLINE": "1"}) == wanted

    changes = {"policy.revision": "base", "policy.lora.adapter": REPO, "policy.lr": 0, "steps": 1}
    run = cli.train(PAIRS, dpo(REPO, changes))
    assert cli.score(run.folder / "adapter", TEXT) == wanted


def test_a_classifiers_adapter_is_refused_for_a_policy_before_the_run(cli, zoo):
    base = zoo.language_model("llama")
    settings = {"algorithm": "reward_model", "steps": 1, "policy.model": base}
    trained = cli.train(PAIRS, settings | {"policy.lora.rank": 2})
    run = cli.train(PAIRS, dpo(base, {"policy.lora.adapter": trained.folder}), status=2)
    assert "is a classifier's adapter" in run.stderr
    assert not run.folder.exists()


def test_two_labels_have_the_names_that_transformers_gives_them(cli, zoo):
    model = zoo.classifier("llama", labels=2)
    assert "id2label" not in (model / "config.json").read_text()
    changes = {"steps": 1, "reward.rule": None, "reward.model": model}
    rewards = [
        cli.train(
            PROMPTS, remax(zoo.language_model("llama"), changes | {"reward.label": label})
        ).series("train/reward")
        for label in (load_classifier(model).config.id2label[1], "1", "0")
    ]
    assert rewards[0] == rewards[1] != rewards[2]


def test_an_adapter_is_not_added_to_the_model_that_holds_it(cli, troupe, zoo, adapter):
    changes = {"steps": 1, "policy.lora.adapter": adapter, "data.split": "1,1"}
    run = cli.train(PAIRS, dpo(zoo.language_model("llama"), changes))
    config = run.folder / "config.yaml"
    for model in (run.folder, run.folder / "adapter"):
        assert "in it already" in troupe("eval", config, f"policy.model={model}", status=2).stderr
    troupe("eval", config, f"policy.model={run.folder}", "policy.lora.adapter=null")
    troupe("eval", config, f"policy.lora.adapter={run.folder}")
